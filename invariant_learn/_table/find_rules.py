"""Choose the rules of a fit: those that the user states, and with "auto" those that are found.

This file searches for the rules between two columns: orders, and lookups such as a code and its
name, a date and its weekday, or a number and its bin. patterns.py looks for the longer ones. Each
search first rules out most candidates on a few rows, and tests the rest with `Evidence`.
"""

from collections import defaultdict
from collections.abc import Collection
from math import lgamma
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from .._data.kinds import Category, Time
from .._data.people import pairs
from .._warnings import warn_data, warn_result
from .column import Column
from .enforcing import ImpossibleRulesError, check_feasible
from .patterns import Evidence, bounded_sums, find_equalities
from .rules import (
    CALENDAR,
    Linear,
    Lookup,
    Rule,
    are_shared,
    calendar,
    comparable,
    parse_rules,
    rule_text,
)

_SCREENING_ROWS = 64  # rows on which all pairs of columns are compared
_NEAREST = 32  # of the columns above one, so many are compared on all rows

_MAX_BINS = 32  # a column with more values is not taken for the bins of a quantity
_MAX_KEYS = 2  # lookups that determine one column
_MARGIN = 3  # further log odds, as the entries are fitted to the same rows
_SCREENING_PAIRS = (16, 256)  # so many pairs of rows are compared, before all are


def choose_rules(
    setting: Any,
    sample: pd.DataFrame,
    people: np.ndarray,
    min_people: int,
    columns: list[Column],
    tolerance: float,
    hidden: Collection[int],
) -> list[Rule]:
    """Return rules that can hold together. ``hidden`` has the positions of the identifiers."""
    auto, texts = split_auto(setting)
    names = sample.columns.tolist()
    empty = {*hidden, *(i for i, column in enumerate(columns) if column.limits is None)}
    stated = parse_rules(texts, names)
    check_kinds(stated, columns, names, empty)
    stated = [r.learned(sample, people, min_people) if isinstance(r, Lookup) else r for r in stated]
    for rule in stated:
        if (share := rule.broken(sample).mean()) > tolerance:
            warn_data(
                f"{share:.2%} of the real rows break the rule {rule_text(rule, names)!r}. It "
                "will hold in every released row all the same: check that it is the one you mean."
            )
    detected = find_rules(sample, people, min_people, tolerance, empty) if auto else []
    rules = [
        rule for rule in detected if not any(_is_replaced_by(rule, given) for given in stated)
    ] + stated
    while True:
        try:
            check_feasible(columns, rules)
            return rules
        except ImpossibleRulesError as error:
            droppable = [rule for rule in error.rules if rule not in stated]
            culprits = [
                rule for rule in droppable if not can_hold(columns, [*stated, rule])
            ] or droppable
            if not culprits or not can_hold(columns, stated):
                raise ValueError(
                    f"The rules {[rule_text(rule, names) for rule in stated]} cannot all hold "
                    f"among the values that {min_people} people share. Drop or correct one."
                ) from None
            rules = [rule for rule in rules if rule not in culprits]
            warn_result(
                f"The real rows keep the rules {[rule_text(r, names) for r in culprits][:10]}, "
                f"and released rows may not: they cannot hold among the values that {min_people} "
                "people share, or beside the rules that you stated."
            )


def split_auto(setting: Any) -> tuple[bool, list[Any]]:
    """Return whether a parameter is "auto" or lists it, and whatever else it lists."""
    items = [setting] if isinstance(setting, str) else list(setting)
    others = [item for item in items if not (isinstance(item, str) and item == "auto")]
    return len(others) < len(items), others


def check_kinds(
    rules: list[Rule], columns: list[Column], names: list[Any], empty: Collection[int] = ()
) -> None:
    """Refuse a stated rule that makes no sense for the kinds of its columns."""
    for rule in rules:
        kinds = [columns[i].kind for i in rule.columns]
        if set(rule.columns) & set(empty):
            problem = "names a column that is released blank"
        elif isinstance(rule, Linear) and any(isinstance(kind, Category) for kind in kinds):
            problem = "compares text. Convert it with pd.to_numeric or pd.to_datetime"
        elif isinstance(rule, Lookup) and rule.part and not isinstance(kinds[0], Time):
            problem = f"takes the {rule.part} of a column that holds no times"
        else:
            continue
        raise ValueError(f"The rule {rule_text(rule, names)!r} {problem}.")


def can_hold(columns: list[Column], rules: list[Rule]) -> bool:
    """Say whether some row within the columns' limits keeps all the rules."""
    try:
        check_feasible(columns, rules)
    except ImpossibleRulesError:
        return False
    return True


def _is_replaced_by(detected: Rule, stated: Rule) -> bool:
    """Say whether a stated rule takes the place of a found one."""
    return type(detected) is type(stated) and set(detected.columns) == set(stated.columns)


def find_rules(
    table: pd.DataFrame,
    people: np.ndarray,
    min_people: int,
    tolerance: float = 0.0,
    skip: Collection[int] = (),
) -> list[Rule]:
    """Return the rules that all rows keep, but for a share of ``tolerance``.

    Each has ``min_people`` people behind it. None names a column whose position is in ``skip``.
    """
    if table.shape[1] < 2 or not len(table):
        return []
    rows = Evidence(table, people, min_people, tolerance, skip)
    equalities = find_equalities(rows)
    determined = _find_lookups(rows, equalities)
    orders = _find_orders(rows)
    bounded = bounded_sums(rows, orders, equalities)
    implied = {frozenset(rule.columns) for rule in determined}
    for rule in equalities + bounded:
        if not rule.bound:
            implied |= _parts_under_total(rows, rule)
    orders = [rule for rule in orders if frozenset(rule.columns) not in implied]
    return [*orders, *bounded, *equalities, *determined]


def _parts_under_total(rows: Evidence, rule: Linear) -> set[frozenset[int]]:
    """Return the pairs whose order follows from a sum of parts that are positive and there."""
    implied = set()
    for side in (1, -1):
        totals = [
            c for c, weight in zip(rule.columns, rule.weights, strict=True) if weight * side > 0
        ]
        parts = set(rule.columns) - set(totals)
        unsure = {part for part in parts if rows.lows[part] < 0 or not rows.complete[part]}
        if len(totals) == 1:
            implied |= {frozenset([*totals, part]) for part in parts if unsure <= {part}}
    return implied


def _find_orders(rows: Evidence) -> list[Linear]:
    """Return the orders between columns whose ranges overlap, less those that follow from two."""
    columns = rows.varying[np.argsort(rows.means[rows.varying], kind="stable")]
    values, families = rows.values[columns], rows.families[columns]
    if len(columns) < 2:
        return []
    wrong = np.zeros((len(columns),) * 2, dtype=np.uint8)
    for row in values.T[:_SCREENING_ROWS]:
        wrong += row[:, None] > row
    possible = np.triu(wrong <= np.ceil(5 * rows.tolerance * _SCREENING_ROWS), 1)
    kinds = pd.factorize(families)[0]
    possible &= (kinds[:, None] == kinds) & _overlap(values)
    holds = np.zeros_like(possible)
    for i, above in enumerate(possible):
        near = np.flatnonzero(above)[:_NEAREST]
        known = (rows.present[columns[near]] & rows.present[columns[i]]).sum(1)
        holds[i, near] = (values[i] > values[near]).sum(1) <= rows.tolerance * known
    steps = sparse.csr_array(holds).astype(np.int32)
    complete = np.flatnonzero(rows.complete[columns])
    holds &= (steps[:, complete] @ steps[complete]).toarray() == 0
    rules = []
    for i, j in np.argwhere(holds):
        pair = [int(columns[i]), int(columns[j])]
        strict = Linear(pair, [1.0, -1.0], "<")
        could_tie = np.isin(values[i], values[j]).sum() >= rows.min_people
        rule = strict if could_tie and rows.holds(strict) else Linear(pair, [1.0, -1.0], "<=")
        if rows.supports(rule):
            rules.append(rule)
    return rules


def _overlap(values: np.ndarray) -> np.ndarray:
    """Say of each pair of columns whether their ranges overlap enough for an order to be news.

    Of n rows, the root of n values of one column must reach into the other's range.
    """
    ordered, counts = np.sort(values, axis=1), (~np.isnan(values)).sum(1)
    each, depth = np.arange(len(values)), np.sqrt(counts).astype(int)
    top, high = ordered[each, counts - 1], ordered[each, counts - depth]
    return (high[:, None] >= ordered[:, 0]) | (top[:, None] >= ordered[each, depth - 1])


def _find_lookups(rows: Evidence, known: list[Linear]) -> list[Lookup]:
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
        [np.bincount(other[other >= 0], minlength=1).argmax() for other in map(np.asarray, codes)]
    )
    few_valued = np.flatnonzero((sizes > 1) & (sizes <= _MAX_BINS))
    by_row, complete = np.ascontiguousarray(codes.T), np.asarray((codes >= 0).all(1))
    equal = {frozenset(rule.columns) for rule in known}
    sources: defaultdict[int, list[int]] = defaultdict(list)
    rules = []
    for column, part, key in sorted(keys, key=lambda entry: (entry[2].max(), entry[0])):
        targets = _agreeing_columns(rows, by_row, key, np.flatnonzero(sizes > 1), modes)
        if not part and rows.families[column] != "text" and sizes[column] > 2:
            # If people seldom share a value of a quantity, it can determine only its bins.
            if targets and not are_shared(key, rows.people, rows.min_people):
                targets &= set(few_valued.tolist())
            targets |= _binned_columns(rows, by_row, column, few_valued, sizes)
        above = {column}
        while more := {source for other in above for source in sources[other]} - above:
            above |= more
        for target in sorted(targets - above):
            implied = [
                other for other in sources[target] if other in targets | above and complete[other]
            ]
            if implied or len(sources[target]) >= _MAX_KEYS or {column, target} in equal:
                continue
            rule = Lookup([column, target], part).learned(rows.table, rows.people, rows.min_people)
            if _is_supported(rows, rule, key, codes[target]):
                sources[target].append(column)
                rules.append(rule)
    return rules[::-1]


def _agreeing_columns(
    rows: Evidence, by_row: np.ndarray, key: np.ndarray, targets: np.ndarray, modes: np.ndarray
) -> set[int]:
    """Return the columns that agree where two people's keys do, and not only on their mode."""
    known = np.flatnonzero(key >= 0)
    first = known[np.unique(key[known], return_index=True)[1]][key[known]]
    others = rows.people[known] != rows.people[first]
    known, first = known[others], first[others]
    for size in _SCREENING_PAIRS:
        ours, theirs = by_row[known[:size]][:, targets], by_row[first[:size]][:, targets]
        both = (ours >= 0) & (theirs >= 0)
        wrong = (both & (ours != theirs)).sum(0)
        telling = (both & (ours == theirs) & (ours != modes[targets])).any(0)
        kept = wrong <= np.ceil(4 * rows.tolerance * size)
        targets, telling = targets[kept], telling[kept]
    return set(targets[telling].tolist())


def _binned_columns(
    rows: Evidence, by_row: np.ndarray, column: int, targets: np.ndarray, sizes: np.ndarray
) -> set[int]:
    """Return the columns of few values that take each over one stretch of a quantity."""
    known = np.flatnonzero(rows.present[column])
    for size in (2 * _MAX_BINS, _SCREENING_PAIRS[-1], len(known)):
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
    log_odds = -np.log(np.bincount(value[units])[value[units]] / len(units))
    if rule.ranged:
        ends = pd.Series(rows.values[rule.columns[0], known]).groupby(value).agg(["min", "max"])
        lows, highs = ends.sort_values("min").to_numpy().T
        steady = np.mean(pd.Series(value).groupby(people).transform("first") == value)
        n_effective = rows.effective_rows(known, rows.icc[rule.columns[0]] * steady)
        odds = min(n_effective, len(units)) * log_odds.mean() - lgamma(len(lows) + 1)
        return bool((lows[1:] > highs[:-1]).all() and odds > rows.log_odds_needed(2) + _MARGIN)
    counts = pd.DataFrame({"key": key, "value": value}).value_counts()
    wrong = len(value) - counts.groupby("key").max().sum()
    allowed = min(rows.tolerance * len(value), (len(value) - np.bincount(value).max()) / 20)
    odds = log_odds[pd.Series(key[units]).duplicated().to_numpy()].sum()
    return wrong <= allowed and odds > rows.log_odds_needed(2) + _MARGIN
