"""Find the rules that a real table's rows keep, and that chance would not explain."""

from collections.abc import Collection

import numpy as np
import pandas as pd
from scipy import sparse

from . import sums
from .evidence import Evidence
from .forms import Linear, Rule
from .lookups import lookups

_GLANCE = 64  # rows on which all pairs of columns are compared
_NEAREST = 32  # of the columns above one, so many are compared on all rows


def find_rules(
    table: pd.DataFrame,
    people: np.ndarray,
    least: int,
    tolerance: float = 0.0,
    skip: Collection[int] = (),
) -> list[Rule]:
    """Return the rules that all rows keep, but for a share of ``tolerance``.

    Each has ``least`` people behind it. None names a column whose position is in ``skip``.
    """
    if table.shape[1] < 2 or not len(table):
        return []
    rows = Evidence(table, people, least, tolerance, skip)
    equalities = sums.equalities(rows)
    determined = lookups(rows, equalities)
    orders = _orders(rows)
    bounded = sums.bounded_sums(rows, orders, equalities)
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
        could_tie = np.isin(values[i], values[j]).sum() >= rows.least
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
