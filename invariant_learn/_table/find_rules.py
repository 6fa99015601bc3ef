"""The rules of a fit: those that the user states, and with "auto" those that are found."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from .._data.kinds import Category, Time
from .._warnings import warn_data, warn_result
from .column import Column
from .enforcing import ImpossibleRulesError, check_feasible
from .patterns import Evidence, bounded_sums, find_equalities, lookups
from .rules import Linear, Lookup, Rule, parse_rules, rule_text

# --- Find the rules that a real table's rows keep, and that chance would not explain.

_GLANCE = 64  # rows on which all pairs of columns are compared
_NEAREST = 32  # of the columns above one, so many are compared on all rows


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
    determined = lookups(rows, equalities)
    orders = _orders(rows)
    bounded = bounded_sums(rows, orders, equalities)
    implied = {frozenset(rule.columns) for rule in determined}
    for rule in equalities + bounded:
        if not rule.bound:
            implied |= _parts_under_total(rows, rule)
    orders = [rule for rule in orders if frozenset(rule.columns) not in implied]
    return [*orders, *bounded, *equalities, *determined]


def _parts_under_total(rows: Evidence, rule: Linear) -> set[frozenset[int]]:
    """Return the pairs whose order follows from a sum of parts that are positive and there."""
    pairs = set()
    for side in (1, -1):
        own = [c for c, weight in zip(rule.columns, rule.weights, strict=True) if weight * side > 0]
        parts = set(rule.columns) - set(own)
        unsure = {part for part in parts if rows.lows[part] < 0 or not rows.complete[part]}
        if len(own) == 1:
            pairs |= {frozenset([*own, part]) for part in parts if unsure <= {part}}
    return pairs


def _orders(rows: Evidence) -> list[Linear]:
    """Return the orders between columns whose ranges overlap, less those that follow from two."""
    columns = rows.varying[np.argsort(rows.means[rows.varying], kind="stable")]
    values, families = rows.values[columns], rows.families[columns]
    if len(columns) < 2:
        return []
    wrong = np.zeros((len(columns),) * 2, dtype=np.uint8)
    for row in values.T[:_GLANCE]:
        wrong += row[:, None] > row
    possible = np.triu(wrong <= np.ceil(5 * rows.tolerance * _GLANCE), 1)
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
    found = []
    for i, j in np.argwhere(holds):
        pair = [int(columns[i]), int(columns[j])]
        strict = Linear(pair, [1.0, -1.0], "<")
        could_tie = np.isin(values[i], values[j]).sum() >= rows.min_people
        rule = strict if could_tie and rows.holds(strict) else Linear(pair, [1.0, -1.0], "<=")
        if rows.supports(rule):
            found.append(rule)
    return found


def _overlap(values: np.ndarray) -> np.ndarray:
    """Say of each pair whether chance could put the first column above the second in a few rows.

    That takes as many pairs of values as there are rows, so the root of that on one side.
    """
    ordered, counts = np.sort(values, axis=1), (~np.isnan(values)).sum(1)
    each, depth = np.arange(len(values)), np.sqrt(counts).astype(int)
    top, high = ordered[each, counts - 1], ordered[each, counts - depth]
    return (high[:, None] >= ordered[:, 0]) | (top[:, None] >= ordered[each, depth - 1])


def split_auto(setting: Any) -> tuple[bool, list[Any]]:
    """Return whether a parameter is "auto" or lists it, and whatever else it lists."""
    items = [setting] if isinstance(setting, str) else list(setting)
    others = [item for item in items if not (isinstance(item, str) and item == "auto")]
    return len(others) < len(items), others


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
    found = find_rules(sample, people, min_people, tolerance, empty) if auto else []
    rules = [rule for rule in found if not any(_same(rule, own) for own in stated)] + stated
    while True:
        try:
            check_feasible(columns, rules)
            return rules
        except ImpossibleRulesError as error:
            spare = [rule for rule in error.rules if rule not in stated]
            culprits = [rule for rule in spare if not can_hold(columns, [*stated, rule])] or spare
            if not culprits or not can_hold(columns, stated):
                raise ValueError(
                    f"The rules {[rule_text(rule, names) for rule in stated]} cannot all hold "
                    f"among the values that {min_people} people are behind. Drop or correct one."
                ) from None
            rules = [rule for rule in rules if rule not in culprits]
            warn_result(
                f"The real rows keep the rules {[rule_text(r, names) for r in culprits][:10]}, "
                f"and released rows may not: they cannot hold among the values that {min_people} "
                "people are behind, or beside the rules that you stated."
            )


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


def _same(found: Rule, stated: Rule) -> bool:
    """Say whether a stated rule takes the place of a found one."""
    return type(found) is type(stated) and set(found.columns) == set(stated.columns)


def can_hold(columns: list[Column], rules: list[Rule]) -> bool:
    try:
        check_feasible(columns, rules)
    except ImpossibleRulesError:
        return False
    return True
