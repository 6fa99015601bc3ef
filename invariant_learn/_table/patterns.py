"""Find columns that add up to another or to a constant, or whose sum has a bound."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from math import comb, lgamma, log

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.linalg import qr, solve_triangular
from scipy.special import rel_entr

from .._data.people import count_people, pairs
from .._data.tables import is_text, is_time, numbers
from .rules import CALENDAR, Linear, Lookup, are_shared, calendar, comparable, precision_of

# --- The real rows that rules are looked for in, and the test that tells a rule from chance.

_VALUES, _ROWS = 2**21, (2000, 50_000)
_SHUFFLED_ROWS = 6000
_FALSE_ALARMS = 0.02  # of finding a rule of one shape among independent columns
_CONTRAST = 5  # chance must break a rule so many times as often as the real rows do


class Evidence:
    """A bounded sample of rows in random order.

    ``values`` has a row of floats for each column, all NaN for text and for columns to skip.
    """

    def __init__(
        self,
        table: pd.DataFrame,
        people: np.ndarray,
        min_people: int,
        tolerance: float,
        skip: Collection[int],
    ) -> None:
        self.rng, self.min_people, self.tolerance = np.random.default_rng(0), min_people, tolerance
        rows = self.rng.permutation(len(table))[: int(np.clip(_VALUES / table.shape[1], *_ROWS))]
        self.table, self.people = table.iloc[rows], pd.factorize(people[rows])[0]
        self.dtypes = table.dtypes.to_numpy()
        self.families = np.array([_family(column) for _, column in self.table.items()])
        self.families[list(skip)] = ""
        numeric = np.flatnonzero(~np.isin(self.families, ["", "text"]))
        self.values = np.full((table.shape[1], len(rows)), np.nan)
        if len(numeric):
            self.values[numeric] = numbers(self.table.iloc[:, numeric]).T
        self.values[np.isinf(self.values)] = np.nan
        self.lows, self.highs = np.fmin.reduce(self.values, 1), np.fmax.reduce(self.values, 1)
        self.varying = np.flatnonzero(self.lows < self.highs)
        self.present = ~np.isnan(self.values)
        self.complete = np.asarray(self.present.all(1))
        counts = self.present.sum(1).clip(1)
        self.means = np.nansum(self.values, 1) / counts
        ranges = np.where(self.lows < self.highs, self.highs - self.lows, 1)[:, None]
        centred = np.nan_to_num((self.values - self.means[:, None]) / ranges)
        self.directions = centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(1e-300)
        self.steadiness = self._steadiness(counts)

    def _steadiness(self, counts: np.ndarray) -> np.ndarray:
        """Return the share of each column's variance that lies between people."""
        n_rows = len(self.people)
        members = sparse.csr_array((np.ones(n_rows), (self.people, np.arange(n_rows))))
        sizes, totals = members @ self.present.T, members @ self.directions.T
        within = 1 - (totals**2 / sizes.clip(1)).sum(0)
        return (1 - within * (counts - 1) / (counts - (sizes > 0).sum(0)).clip(1)).clip(0, 1)

    def independent_rows(self, rows: np.ndarray, steadiness: float) -> float:
        """Return what some rows are worth, when so much of them repeats within a person."""
        sizes = np.bincount(self.people[rows])
        if np.count_nonzero(sizes) < self.min_people:
            return 0
        return sizes.sum() / (1 + (sizes @ sizes / sizes.sum() - 1) * steadiness)

    def needed(self, n_columns: int) -> float:
        """Return the log odds against chance that a rule among so many columns must reach."""
        tried = comb(np.count_nonzero(self.families != ""), min(n_columns, 3))
        return log(max(tried, 1) / _FALSE_ALARMS)

    def holds(self, rule: Linear) -> bool:
        """Say whether the rows keep a rule, within the tolerance."""
        known = self.present[rule.columns].all(0).sum()
        return self._fails(rule, self.values[rule.columns]).sum() <= self.tolerance * known

    def supports(self, rule: Linear, shuffled: Collection[int] = ()) -> bool:
        """Say whether the rows keep a rule, which they would not with these columns shuffled.

        By default all its columns are shuffled.
        """
        rows = np.asarray(self.present[rule.columns].all(0))
        worth = self.independent_rows(rows, np.sort(self.steadiness[rule.columns])[-2:].prod())
        if not worth or not self.holds(rule):
            return False
        real = self.values[rule.columns][:, rows]
        mixed = real[:, np.arange(max(_SHUFFLED_ROWS, rows.sum())) % rows.sum()]
        for values, column in zip(mixed, rule.columns, strict=True):
            if column in (shuffled or rule.columns[1:]):
                self.rng.shuffle(values)
        seen = self._fails(rule, real).mean()
        chance = min(self._fails(rule, mixed).mean(), 1 - 1 / (worth + 1))
        surprise = worth * (rel_entr(seen, chance) + rel_entr(1 - seen, 1 - chance))
        return chance > _CONTRAST * seen and surprise > self.needed(len(rule.columns))

    def _fails(self, rule: Linear, values: np.ndarray) -> np.ndarray:
        return rule.fails(values, precision_of(self.dtypes[rule.columns]))


def _family(column: pd.Series) -> str:
    """Return a name that columns share if they can be compared."""
    if is_text(column):
        return "text"
    if not is_time(column):
        return "number"
    return "duration" if pd.api.types.infer_dtype(column).startswith("timedelta") else "time"


# --- Find columns that determine others: a code its name, a date its weekday, a number its bin.

_MOST_BINS, _MOST_KEYS = 32, 2
_MARGIN = 3  # further log odds, as the entries are fitted to the same rows
_GLANCES = (16, 256)  # so many pairs of rows are compared, before all are


def lookups(rows: Evidence, known: list[Linear]) -> list[Lookup]:
    """Return the lookups that do not follow from each other, those of the finest keys first."""
    codes = np.full(rows.values.shape, -1, dtype=np.int32)
    keys = []
    for column in [*rows.varying.tolist(), *np.flatnonzero(rows.families == "text").tolist()]:
        is_number = rows.families[column] == "number"
        values = rows.values[column] if is_number else comparable(rows.table.iloc[:, column])
        if not max(rows.highs[column], -rows.lows[column]) > 2**53:  # floats merge longer ones
            codes[column] = pd.factorize(values)[0]
            keys.append((column, "", codes[column]))
        if rows.families[column] == "time":
            keys += [(column, part, pd.factorize(calendar(values, part))[0]) for part in CALENDAR]
    sizes = codes.max(1) + 1
    modes = np.array(
        [np.bincount(own[own >= 0], minlength=1).argmax() for own in map(np.asarray, codes)]
    )
    few = np.flatnonzero((sizes > 1) & (sizes <= _MOST_BINS))
    by_row, complete = np.ascontiguousarray(codes.T), np.asarray((codes >= 0).all(1))
    equal = {frozenset(rule.columns) for rule in known}
    sources: defaultdict[int, list[int]] = defaultdict(list)
    found = []
    for column, part, key in sorted(keys, key=lambda entry: (entry[2].max(), entry[0])):
        targets = _repeated(rows, by_row, key, np.flatnonzero(sizes > 1), modes)
        if not part and rows.families[column] != "text" and sizes[column] > 2:
            if targets and not are_shared(
                key, rows.people, rows.min_people
            ):  # then only bins can follow
                targets &= set(few.tolist())
            targets |= _binned(rows, by_row, column, few, sizes)
        above = {column}
        while more := {source for own in above for source in sources[own]} - above:
            above |= more
        for target in sorted(targets - above):
            through = [own for own in sources[target] if own in targets | above and complete[own]]
            if through or len(sources[target]) >= _MOST_KEYS or {column, target} in equal:
                continue
            rule = Lookup([column, target], part).learned(rows.table, rows.people, rows.min_people)
            if _is_supported(rows, rule, key, codes[target]):
                sources[target].append(column)
                found.append(rule)
    return found[::-1]


def _repeated(
    rows: Evidence, by_row: np.ndarray, key: np.ndarray, targets: np.ndarray, modes: np.ndarray
) -> set[int]:
    """Return the columns that agree where two people's keys do, and not only on their mode."""
    known = np.flatnonzero(key >= 0)
    first = known[np.unique(key[known], return_index=True)[1]][key[known]]
    others = rows.people[known] != rows.people[first]
    known, first = known[others], first[others]
    for size in _GLANCES:
        ours, theirs = by_row[known[:size]][:, targets], by_row[first[:size]][:, targets]
        both = (ours >= 0) & (theirs >= 0)
        wrong = (both & (ours != theirs)).sum(0)
        telling = (both & (ours == theirs) & (ours != modes[targets])).any(0)
        kept = wrong <= np.ceil(4 * rows.tolerance * size)
        targets, telling = targets[kept], telling[kept]
    return set(targets[telling].tolist())


def _binned(
    rows: Evidence, by_row: np.ndarray, column: int, targets: np.ndarray, sizes: np.ndarray
) -> set[int]:
    """Return the columns of few values that take each over one stretch of a quantity."""
    known = np.flatnonzero(rows.present[column])
    for size in (2 * _MOST_BINS, _GLANCES[-1], len(known)):
        order = known[:size][np.argsort(rows.values[column, known[:size]], kind="stable")]
        ordered = by_row[np.ix_(order, targets)]
        changes = (ordered[1:] != ordered[:-1]) & (ordered[1:] >= 0) & (ordered[:-1] >= 0)
        targets = targets[changes.sum(0) < sizes[targets]]
    return set(targets.tolist())


def _is_supported(rows: Evidence, rule: Lookup, key: np.ndarray, value: np.ndarray) -> bool:
    """Say whether the rows keep a lookup, and are too many for its entries to have fitted them."""
    known = (key >= 0) & (value >= 0)
    if len(set(rule.values)) < 2:
        return False
    key, value, people = key[known], value[known], rows.people[known]
    units = np.unique(pairs(key, people), return_index=True)[1]  # a person's repeats prove nothing
    surprise = -np.log(np.bincount(value[units])[value[units]] / len(units))
    if rule.ranged:
        ends = pd.Series(rows.values[rule.columns[0], known]).groupby(value).agg(["min", "max"])
        lows, highs = ends.sort_values("min").to_numpy().T
        steady = np.mean(pd.Series(value).groupby(people).transform("first") == value)
        worth = rows.independent_rows(known, rows.steadiness[rule.columns[0]] * steady)
        odds = min(worth, len(units)) * surprise.mean() - lgamma(len(lows) + 1)
        return bool((lows[1:] > highs[:-1]).all() and odds > rows.needed(2) + _MARGIN)
    counts = pd.DataFrame({"key": key, "value": value}).value_counts()
    wrong = len(value) - counts.groupby("key").max().sum()
    allowed = min(rows.tolerance * len(value), (len(value) - np.bincount(value).max()) / 20)
    odds = surprise[pd.Series(key[units]).duplicated().to_numpy()].sum()
    return wrong <= allowed and odds > rows.needed(2) + _MARGIN


_SPARE_ROWS = 10  # beyond one for each column, or any column is a sum of the others
_WINDOWS = (8, 48)  # widths of the runs of neighbours that are tried where rows are too few
_MOST_SEEDS = 64
# Shares, percentages, and the units in an hour, a day or a week.
_NATURAL_BOUNDS = (1, 7, 24, 60, 100, 168, 1440, 3600, 10_080, 86_400, 604_800)


def find_equalities(rows: Evidence) -> list[Linear]:
    """Return sums with whole weights, none of which follows from the earlier ones."""
    found: list[Linear] = []
    tried: set[frozenset[int]] = set()
    follows: set[int] = set()
    for columns, weights in _candidates(rows, follows):
        if frozenset(columns) not in tried and columns[-1] not in follows:
            rule = _tidy(rows, columns, weights)
            if rule is not None:
                tried.add(frozenset(columns))
                if rows.supports(rule):
                    found.append(rule)
                    follows.add(columns[-1])
    return found


def _candidates(rows: Evidence, follows: set[int]) -> Iterator[tuple[list[int], np.ndarray]]:
    """Yield columns, and weights with which they may add up to a constant."""
    columns = rows.varying
    blocks = [columns]
    if not rows.complete[columns].all():
        blocks.append(columns[rows.complete[columns]])
    if rows.tolerance or rows.present[columns].all(0).sum() < 2 * len(columns) + _SPARE_ROWS:
        for width in _WINDOWS:
            starts = range(0, len(columns) - width // 2, width // 2)
            blocks += [columns[start : start + width] for start in starts]
    for block in blocks:
        block = np.array([column for column in block if column not in follows], dtype=int)
        known, few = np.flatnonzero(rows.present[block].all(0)), len(block) + 2 * _SPARE_ROWS
        if len(block) < 2 or len(known) < len(block) + _SPARE_ROWS:
            continue
        yield from _dependent(rows, block, known[: max(2000, few)])
        if rows.tolerance and len(block) <= max(_WINDOWS):  # some short run has no wild value
            for start in range(0, min(len(known) - few, 4 * few), few):
                yield from _dependent(rows, block, known[start : start + few])
    if len(rows.people) < len(columns) + _SPARE_ROWS:
        yield from _triples(rows, columns[rows.complete[columns]])


def _dependent(
    rows: Evidence, block: np.ndarray, chosen: np.ndarray
) -> Iterator[tuple[list[int], np.ndarray]]:
    """Yield each column that is a linear function of earlier ones, last among them."""
    values = rows.values[np.ix_(block, chosen)]
    values -= values[:, :1].copy()
    values -= values.mean(1, keepdims=True)
    scales = np.abs(values).max(1)
    block, values, scales = block[scales > 0], values[scales > 0], scales[scales > 0]
    if len(block) < 2:
        return
    triangle = qr((values / scales[:, None]).T, mode="r", check_finite=False)[0][: len(block)]
    faint = max(10 * precision_of(rows.dtypes[block]), 1e-8)
    free = np.abs(triangle.diagonal()) > faint * np.linalg.norm(triangle, axis=0)
    if free.all():
        return
    solved = solve_triangular(triangle[np.ix_(free, free)], triangle[np.ix_(free, ~free)])
    for column, scale, shares in zip(block[~free], scales[~free], solved.T, strict=True):
        used = np.abs(shares) > 10 * faint
        weights = np.append(-shares[used] * scale / scales[free][used], 1)
        yield [*block[free][used].tolist(), int(column)], weights


def _triples(rows: Evidence, columns: np.ndarray) -> Iterator[tuple[list[int], np.ndarray]]:
    """Yield columns that are the sum of two others, by matching a random projection of each."""
    keys = rows.values[columns] @ rows.rng.standard_normal(len(rows.people))
    order = np.argsort(keys)
    columns, keys = columns[order], keys[order]
    for i, key in enumerate(keys):
        totals = key + keys[i + 1 :]
        margin = 1e-12 * (abs(key) + np.abs(keys[i + 1 :]))
        match = np.searchsorted(keys, totals - margin).clip(max=len(keys) - 1)
        for j in np.flatnonzero(np.abs(keys[match] - totals) <= margin)[:2]:
            trio = np.unique(columns[[i, i + 1 + j, match[j]]])
            if len(trio) == 3:
                yield trio.tolist(), np.where(trio == columns[match[j]], 1.0, -1.0)


def _tidy(rows: Evidence, columns: list[int], weights: np.ndarray) -> Linear | None:
    """Return the rule with whole weights and any total first, or None if it has no such form.

    Other weights would fit the values of a few people, and so tell of them.
    """
    weights = weights / np.abs(weights).min()
    if len(columns) < 2 or not np.allclose(weights, weights.round(), rtol=1e-4, atol=0):
        return None
    weights = weights.round() * (1 if (weights > 0).sum() <= (weights < 0).sum() else -1)
    weights = weights if (weights > 0).any() else -weights
    order = np.argsort(weights < 0, kind="stable")
    rule = Linear([columns[i] for i in order], weights[order].tolist(), "==")
    rest = rule.excess(rows.values[rule.columns])
    digits = 3 if precision_of(rows.dtypes[columns]) > 1e-9 else 6
    bound = round(float(np.nanmedian(rest)), digits) + 0.0
    return Linear(rule.columns, rule.weights, "==", bound)


def bounded_sums(rows: Evidence, orders: list[Linear], known: list[Linear]) -> list[Linear]:
    """Return sums of parts that stay under a round or shared number, or under another column.

    Such parts crowd each other out, so a search starts from columns that fall as another rises.
    """
    parts = rows.varying[(rows.lows[rows.varying] >= 0) & (rows.families[rows.varying] != "time")]
    parts = parts[np.argsort(-rows.means[parts], kind="stable")]
    if len(parts) < 2:
        return []
    values = np.nan_to_num(rows.values[parts])
    crowding = (rows.directions[parts] @ rows.directions[parts].T).min(1)
    seeds = np.sort(np.argsort(crowding)[:_MOST_SEEDS])
    found: list[Linear] = []

    def is_new(columns: list[int]) -> bool:
        return not any(set(columns) <= set(rule.columns) for rule in known + found)

    for seed in seeds[crowding[seeds] < -2 / np.sqrt(len(rows.people))]:
        for bound in _bounds(rows, parts, values, seed):
            columns = _under_number(rows, parts, values, seed, bound)
            rule = Linear(columns, [1.0] * len(columns), "<=", bound)
            if len(columns) > 1 and is_new(columns) and rows.supports(rule):
                found.append(rule)
    for order in [rule for rule in orders if np.isin(rule.columns, parts).all()][:_MOST_SEEDS]:
        rule = _under_column(rows, parts, values, order, is_new)
        if len(rule.columns) > 2:
            found.append(rule)
    return found


def _bounds(rows: Evidence, parts: np.ndarray, values: np.ndarray, seed: int) -> list[float]:
    """Return the bounds worth trying: natural ones, and a highest sum that people share."""
    high = rows.highs[parts[seed]]
    usual = np.quantile(values[seed], 1 - rows.tolerance)
    bounds = [float(b) for b in _NATURAL_BOUNDS if usual <= b <= 10 * high]
    total, left = values[seed], np.arange(len(parts)) != seed
    spreads = values.var(1)
    for _ in range(min(len(parts) - 1, 12)):
        change = np.where(left, spreads + 2 * values @ (total - total.mean()) / len(total), 0)
        if change.min() >= 0:
            break
        total, left[change.argmin()] = total + values[change.argmin()], False
    top = round(float(total.max()), 6)
    at_top = np.where(np.isclose(total, top), 0, -1)
    shared = (
        count_people(at_top, rows.people, 1)[0] >= rows.min_people and np.mean(at_top == 0) > 0.02
    )
    return sorted({*bounds, top}) if shared else bounds


def _fitting(rows: Evidence, values: np.ndarray, room: np.ndarray, margin: float) -> np.ndarray:
    """Return the parts that may fit in the room, judging by the rows that have least of it."""
    tight = np.argsort(room)[int(rows.tolerance * len(room)) :][:32]
    return np.flatnonzero((values[:, tight] > room[tight] + margin).mean(1) <= 25 * rows.tolerance)


def _under_number(
    rows: Evidence, parts: np.ndarray, values: np.ndarray, seed: int, bound: float
) -> list[int]:
    """Add parts, largest first, while they fit under the bound and seem to belong."""
    members, room, margin = [int(parts[seed])], bound - values[seed], bound * 1e-6
    for _ in range(2):  # a part may become a neighbour of a later one
        for i in _fitting(rows, values, room, margin)[: 4 * _MOST_SEEDS]:
            column, left = int(parts[i]), room - values[i]
            if column in members or np.mean(left < -margin) > rows.tolerance:
                continue
            if (
                bound > _NATURAL_BOUNDS[1] and np.isin(values[i], (0, 1)).all()
            ):  # a flag fits anywhere
                continue
            centred = room - room.mean()
            crowds = rows.directions[column] @ centred > 3 * centred.std()
            fills = (
                np.sum(np.abs(left) <= margin) > np.sum(np.abs(room) <= margin) + rows.min_people
            )
            beside = {column - 1, column + 1} & {*members} and (rows.highs[column] > 1) == (
                bound > 1
            )
            if (crowds or fills or beside) and rows.families[column] == rows.families[members[0]]:
                members, room = [*members, column], left
    return sorted(members) if room.min() < 0.1 * bound else []


def _under_column(
    rows: Evidence, parts: np.ndarray, values: np.ndarray, rule: Linear, is_new: Callable[..., bool]
) -> Linear:
    """Add parts to the lower side of an order, while each one clearly has to fit under it."""
    whole = rule.columns[-1]
    room = np.nan_to_num(-rule.excess(rows.values[rule.columns]), nan=np.inf)
    for column in parts[_fitting(rows, values, room, 0)][:_MOST_SEEDS].tolist():
        columns = [*sorted([*rule.columns[:-1], column]), whole]
        if column not in rule.columns and rows.families[column] == rows.families[whole]:
            longer = Linear(columns, [1.0, *rule.weights], "<=")
            if rows.holds(longer) and is_new(columns) and rows.supports(longer, [column]):
                rule = longer
    return rule
