"""Find sums and bounds among the columns of the real rows, and tell such a rule from chance.

A rule is accepted if the rows keep it, and would often break it once its columns are shuffled. The
test counts a person's repeated rows as less than independent ones, and allows for the number of
rules that were tried.

An equality shows as a column that a QR decomposition finds to depend on earlier ones. A bounded
sum, such as the minutes of a day, is grown greedily from columns that are negatively correlated.
"""

from collections.abc import Callable, Collection, Iterator
from math import comb, log

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.linalg import qr, solve_triangular
from scipy.special import rel_entr

from .._data.people import count_people
from .._data.tables import is_text, is_time, numbers
from .rules import Linear, precision_of

_MAX_VALUES, _ROW_LIMITS = 2**21, (2000, 50_000)
_SHUFFLED_ROWS = 6000
_FALSE_ALARMS = 0.02  # of finding a rule of one shape among independent columns
_CONTRAST = 5  # chance must break a rule so many times as often as the real rows do
_SPARE_ROWS = 10  # beyond one for each column, or any column is a sum of the others
_WINDOWS = (8, 48)  # widths of the runs of neighbours that are tried where rows are too few
_MAX_STARTS = 64  # columns from which a bounded sum is grown
# Shares, percentages, and the units in an hour, a day or a week.
_NATURAL_BOUNDS = (1, 7, 24, 60, 100, 168, 1440, 3600, 10_080, 86_400, 604_800)


class Evidence:
    """A bounded sample of rows in random order.

    ``values`` has a row of floats for each column, all NaN for text and for columns to skip.
    ``directions`` has the same rows centred and of length 1, so their products are correlations.
    ``families`` says which columns can be compared, and is "" for those to skip.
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
        rows = self.rng.permutation(len(table))[
            : int(np.clip(_MAX_VALUES / table.shape[1], *_ROW_LIMITS))
        ]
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
        self.icc = self._intraclass_correlations(counts)

    def _intraclass_correlations(self, counts: np.ndarray) -> np.ndarray:
        """Return the share of each column's variance that lies between people."""
        n_rows = len(self.people)
        members = sparse.csr_array((np.ones(n_rows), (self.people, np.arange(n_rows))))
        sizes, totals = members @ self.present.T, members @ self.directions.T
        within = 1 - (totals**2 / sizes.clip(1)).sum(0)
        return (1 - within * (counts - 1) / (counts - (sizes > 0).sum(0)).clip(1)).clip(0, 1)

    def effective_rows(self, rows: np.ndarray, icc: float) -> float:
        """Return the effective sample size of some rows, given their intraclass correlation."""
        sizes = np.bincount(self.people[rows])
        if np.count_nonzero(sizes) < self.min_people:
            return 0
        return sizes.sum() / (1 + (sizes @ sizes / sizes.sum() - 1) * icc)

    def log_odds_needed(self, n_columns: int) -> float:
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
        n_effective = self.effective_rows(rows, np.sort(self.icc[rule.columns])[-2:].prod())
        if not n_effective or not self.holds(rule):
            return False
        real = self.values[rule.columns][:, rows]
        permuted = real[:, np.arange(max(_SHUFFLED_ROWS, rows.sum())) % rows.sum()]
        for values, column in zip(permuted, rule.columns, strict=True):
            if column in (shuffled or rule.columns[1:]):
                self.rng.shuffle(values)
        real_rate = self._fails(rule, real).mean()
        chance_rate = min(self._fails(rule, permuted).mean(), 1 - 1 / (n_effective + 1))
        log_odds = n_effective * (
            rel_entr(real_rate, chance_rate) + rel_entr(1 - real_rate, 1 - chance_rate)
        )
        return chance_rate > _CONTRAST * real_rate and log_odds > self.log_odds_needed(
            len(rule.columns)
        )

    def _fails(self, rule: Linear, values: np.ndarray) -> np.ndarray:
        return rule.fails(values, precision_of(self.dtypes[rule.columns]))


def _family(column: pd.Series) -> str:
    """Return a name that columns share if they can be compared."""
    if is_text(column):
        return "text"
    if not is_time(column):
        return "number"
    return "duration" if pd.api.types.infer_dtype(column).startswith("timedelta") else "time"


def find_equalities(rows: Evidence) -> list[Linear]:
    """Return sums with whole weights, none of which follows from the earlier ones."""
    rules: list[Linear] = []
    tried: set[frozenset[int]] = set()
    determined: set[int] = set()
    for columns, weights in _candidates(rows, determined):
        if frozenset(columns) not in tried and columns[-1] not in determined:
            rule = _whole_weight_rule(rows, columns, weights)
            if rule is not None:
                tried.add(frozenset(columns))
                if rows.supports(rule):
                    rules.append(rule)
                    determined.add(columns[-1])
    return rules


def _candidates(rows: Evidence, determined: set[int]) -> Iterator[tuple[list[int], np.ndarray]]:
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
        block = np.array([column for column in block if column not in determined], dtype=int)
        known, run_length = np.flatnonzero(rows.present[block].all(0)), len(block) + 2 * _SPARE_ROWS
        if len(block) < 2 or len(known) < len(block) + _SPARE_ROWS:
            continue
        yield from _dependent_columns(rows, block, known[: max(2000, run_length)])
        if rows.tolerance and len(block) <= max(_WINDOWS):  # some short run has no wild value
            for start in range(0, min(len(known) - run_length, 4 * run_length), run_length):
                yield from _dependent_columns(rows, block, known[start : start + run_length])
    if len(rows.people) < len(columns) + _SPARE_ROWS:
        yield from _triples(rows, columns[rows.complete[columns]])


def _dependent_columns(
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
    negligible = max(10 * precision_of(rows.dtypes[block]), 1e-8)
    independent = np.abs(triangle.diagonal()) > negligible * np.linalg.norm(triangle, axis=0)
    if independent.all():
        return
    solved = solve_triangular(
        triangle[np.ix_(independent, independent)], triangle[np.ix_(independent, ~independent)]
    )
    for column, scale, shares in zip(
        block[~independent], scales[~independent], solved.T, strict=True
    ):
        used = np.abs(shares) > 10 * negligible
        weights = np.append(-shares[used] * scale / scales[independent][used], 1)
        yield [*block[independent][used].tolist(), int(column)], weights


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


def _whole_weight_rule(rows: Evidence, columns: list[int], weights: np.ndarray) -> Linear | None:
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
    lowest_correlations = (rows.directions[parts] @ rows.directions[parts].T).min(1)
    starts = np.sort(np.argsort(lowest_correlations)[:_MAX_STARTS])
    rules: list[Linear] = []

    def is_new(columns: list[int]) -> bool:
        return not any(set(columns) <= set(rule.columns) for rule in known + rules)

    for start in starts[lowest_correlations[starts] < -2 / np.sqrt(len(rows.people))]:
        for bound in _candidate_bounds(rows, parts, values, start):
            columns = _under_number(rows, parts, values, start, bound)
            rule = Linear(columns, [1.0] * len(columns), "<=", bound)
            if len(columns) > 1 and is_new(columns) and rows.supports(rule):
                rules.append(rule)
    for order in [rule for rule in orders if np.isin(rule.columns, parts).all()][:_MAX_STARTS]:
        rule = _under_column(rows, parts, values, order, is_new)
        if len(rule.columns) > 2:
            rules.append(rule)
    return rules


def _candidate_bounds(
    rows: Evidence, parts: np.ndarray, values: np.ndarray, start: int
) -> list[float]:
    """Return the bounds worth trying: natural ones, and a highest sum that people share."""
    high = rows.highs[parts[start]]
    usual = np.quantile(values[start], 1 - rows.tolerance)
    bounds = [float(b) for b in _NATURAL_BOUNDS if usual <= b <= 10 * high]
    total, left = values[start], np.arange(len(parts)) != start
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


def _parts_that_fit(
    rows: Evidence, values: np.ndarray, room: np.ndarray, margin: float
) -> np.ndarray:
    """Return the parts that may fit in the room, judging by the rows that have least of it."""
    tight = np.argsort(room)[int(rows.tolerance * len(room)) :][:32]
    return np.flatnonzero((values[:, tight] > room[tight] + margin).mean(1) <= 25 * rows.tolerance)


def _under_number(
    rows: Evidence, parts: np.ndarray, values: np.ndarray, start: int, bound: float
) -> list[int]:
    """Add parts, largest first, while they fit under the bound and seem to belong."""
    members, room, margin = [int(parts[start])], bound - values[start], bound * 1e-6
    for _ in range(2):  # a part may become a neighbour of a later one
        for i in _parts_that_fit(rows, values, room, margin)[: 4 * _MAX_STARTS]:
            column, left = int(parts[i]), room - values[i]
            if column in members or np.mean(left < -margin) > rows.tolerance:
                continue
            # A flag fits under any large bound, which proves nothing.
            if bound > _NATURAL_BOUNDS[1] and np.isin(values[i], (0, 1)).all():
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
    for column in parts[_parts_that_fit(rows, values, room, 0)][:_MAX_STARTS].tolist():
        columns = [*sorted([*rule.columns[:-1], column]), whole]
        if column not in rule.columns and rows.families[column] == rows.families[whole]:
            longer = Linear(columns, [1.0, *rule.weights], "<=")
            if rows.holds(longer) and is_new(columns) and rows.supports(longer, [column]):
                rule = longer
    return rule
