"""Rules across a person's rows: a value that ends them, a running total, and a baseline.

They are found if every real person keeps them, and chance does not explain that. The columns are
floats as the schema encodes them, in rows that are in order of person and time.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..._data.kinds import Category
from ..._table.schema import ReleaseSchema
from .series import Series

FALLS, RISES, ENDS, BASELINE = "never falls", "never rises", "ends", "baseline"
_TEXT = re.compile(r".+ never (falls|rises)|nothing after .+|.+ == first\(.+\)")
_BY_CHANCE = np.log(1e-4)
_MOST_LEVELS = 12  # of a column in which a value may end the rows


@dataclass(frozen=True)
class SeriesRule:
    """``other`` is the value that ends the rows, or the constant column that is the baseline."""

    kind: str
    column: int
    other: float = 0.0
    label: str = ""  # the ending value, as the user knows it

    def text(self, names: list[Any]) -> str:
        name = names[self.column]
        if self.kind == ENDS:
            return f"nothing after {name} == {self.label}"
        if self.kind == BASELINE:
            return f"{names[int(self.other)]} == first({name})"
        return f"{name} {self.kind}"


def is_series_rule(rule: Any) -> bool:
    return isinstance(rule, str) and bool(_TEXT.fullmatch(rule))


def series_rules(
    schema: ReleaseSchema,
    floats: np.ndarray,
    series: Series,
    varying: list[int],
    constants: list[int],
    min_people: int,
) -> Iterator[tuple[SeriesRule, bool]]:
    """Yield each rule that the real rows keep, and whether that is more than chance."""
    columns = [i for i, column in enumerate(schema.columns) if column.limits is not None]
    is_last = series.index == series.lengths[series.people] - 1
    firsts = series.firsts(floats)
    for i in (i for i in varying if i in columns):
        values, kind = floats[:, i], schema.columns[i].kind
        distinct = np.unique(values[~np.isnan(values)])
        for value in distinct if len(distinct) <= _MOST_LEVELS else ():
            if is_last[values == value].all():
                lengths = series.lengths[series.people[values == value]]
                clear = -np.log(lengths).sum() < _BY_CHANCE and len(lengths) >= min_people
                label = str(kind.decode(np.array([value])).iloc[0])
                yield SeriesRule(ENDS, i, float(value), label), clear
        if isinstance(kind, Category) and not kind.ordered and len(distinct) > 2:
            continue
        steps = pd.Series(values).groupby(series.people).ffill().groupby(series.people).diff()
        for name, sign in (FALLS, 1), (RISES, -1):
            if not (sign * steps < 0).any():
                movers = np.unique(series.people[sign * steps > 0])
                clear = (steps.abs() > 0).sum() * np.log(0.5) < _BY_CHANCE
                yield SeriesRule(name, i), clear and len(movers) >= min_people
        for j in (
            j for j in constants if j in columns and type(schema.columns[j].kind) is type(kind)
        ):
            if isinstance(kind, Category) or schema.columns[j].scale != schema.columns[i].scale:
                continue
            both = ~np.isnan(values[series.starts] + firsts[:, j])
            baseline = firsts[both, j]
            if both.any() and np.array_equal(baseline, values[series.starts][both]):
                shares = np.unique(baseline, return_counts=True)[1] / len(baseline)
                yield (
                    SeriesRule(BASELINE, i, j),
                    len(baseline) * np.log(shares @ shares) < _BY_CHANCE,
                )


def enforce_series_rules(rules: list[SeriesRule], drawn: np.ndarray, series: Series) -> np.ndarray:
    """Change drawn floats in place to keep the rules, and return a mask of the rows to keep."""
    kept, baselines = np.ones(len(drawn), dtype=bool), [r for r in rules if r.kind == BASELINE]
    for rule in (rule for rule in rules if rule.kind in (FALLS, RISES)):
        # Sorting a person's values keeps their distribution, which a running maximum would not.
        rows = np.flatnonzero(~np.isnan(drawn[:, rule.column]))
        values = drawn[rows, rule.column]
        order = np.lexsort((values if rule.kind == FALLS else -values, series.people[rows]))
        drawn[rows, rule.column] = values[order]
    for rule in baselines:
        first, baseline = drawn[series.starts, rule.column], drawn[:, int(rule.other)]
        known = ~np.isnan(first + baseline[series.starts])
        drawn[series.starts[known], rule.column] = baseline[series.starts[known]]
        for name, bound in (FALLS, np.maximum), (RISES, np.minimum):
            if SeriesRule(name, rule.column) in rules:
                rows = known[series.people]
                drawn[rows, rule.column] = bound(drawn[rows, rule.column], baseline[rows])
    for rule in (rule for rule in rules if rule.kind == ENDS):
        ended = drawn[:, rule.column] == rule.other
        earlier = ended.cumsum() - ended
        kept &= earlier == earlier[series.starts][series.people]
    return kept
