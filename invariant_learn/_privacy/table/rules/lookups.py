"""Find columns that determine others: a code its name, a date its weekday, a number its bin."""

from collections import defaultdict
from math import lgamma

import numpy as np
import pandas as pd

from ...._data.people import pairs
from .evidence import Evidence
from .forms import CALENDAR, Linear, Lookup, are_shared, calendar, comparable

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
                key, rows.people, rows.least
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
            rule = Lookup([column, target], part).learned(rows.table, rows.people, rows.least)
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
