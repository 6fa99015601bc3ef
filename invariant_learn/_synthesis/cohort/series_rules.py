"""Find the rules across a person's rows, and make invented rows keep them.

The rules are a value that ends the rows, a running total, a baseline, and a column that keeps step
with the time, as an age does. One is kept if the real people keep it, and chance does not explain
that. The columns are floats as the schema encodes them, and rows are in order of person and time.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..._data.kinds import Category
from ..._table.column import Column
from ..._table.schema import ReleaseSchema
from .series import Series

FALLS, RISES, ENDS, BASELINE = "never falls", "never rises", "ends", "baseline"
IN_STEP = "keeps step with"
_TEXT = re.compile(r".+ (never (falls|rises)|== first\(.+\)|keeps step with .+)|nothing after .+")
_MOST_SLACK = 0.25  # of a column in step, as a share of a usual person's whole change
_BY_CHANCE = np.log(1e-4)
_MOST_LEVELS = 12  # of a column in which a value may end the rows


@dataclass(frozen=True)
class SeriesRule:
    """``other`` is the value that ends the rows, or the column of the baseline or of the time."""

    kind: str
    column: int
    other: float = 0.0
    label: str = ""  # the ending value, as the user knows it
    whole_visit: bool = False  # whether the rows end only after all of that visit's
    rate: float = 0.0  # of a column in step with the time: its change in one unit of that
    slack: float = 0.0  # and the width of the band about that line in which a person stays

    def text(self, names: list[Any]) -> str:
        name = names[self.column]
        if self.kind == ENDS:
            return f"nothing after {name} == {self.label}"
        if self.kind == BASELINE:
            return f"{names[int(self.other)]} == first({name})"
        if self.kind == IN_STEP:
            return f"{name} {IN_STEP} {names[int(self.other)]}"
        return f"{name} {self.kind}"


def is_series_rule(rule: Any) -> bool:
    return isinstance(rule, str) and bool(_TEXT.fullmatch(rule))


def series_rules(
    schema: ReleaseSchema,
    floats: np.ndarray,
    series: Series,
    time: int | None,
    varying: list[int],
    constants: list[int],
    min_people: int,
) -> Iterator[tuple[SeriesRule, bool]]:
    """Yield each rule that the real rows keep, and whether that is more than chance."""
    columns = [i for i, column in enumerate(schema.columns) if column.limits is not None]
    is_last = series.index == series.lengths[series.people] - 1
    visits = series.visits(None if time is None else floats[:, time])
    in_last_visit = visits == visits[is_last][series.people]
    n_visits, firsts = visits[is_last] - visits[series.starts] + 1, series.firsts(floats)
    for i in (i for i in varying if i in columns):
        values, kind = floats[:, i], schema.columns[i].kind
        distinct = np.unique(values[~np.isnan(values)])
        for value in distinct if len(distinct) <= _MOST_LEVELS else ():
            if in_last_visit[values == value].all():
                ended = np.unique(series.people[values == value])
                clear = -np.log(n_visits[ended]).sum() < _BY_CHANCE and len(ended) >= min_people
                label = str(kind.decode(np.array([value])).iloc[0])
                whole_visit = not is_last[values == value].all()
                yield SeriesRule(ENDS, i, float(value), label, whole_visit), clear
        if isinstance(kind, Category) and not kind.ordered and len(distinct) > 2:
            continue
        steps = pd.Series(values).groupby(series.people).ffill().groupby(series.people).diff()
        for name, sign in (FALLS, 1), (RISES, -1):
            if not (sign * steps < 0).any():
                movers = np.unique(series.people[sign * steps > 0])
                clear = (steps.abs() > 0).sum() * np.log(0.5) < _BY_CHANCE
                clear = clear and len(movers) >= min_people
                yield SeriesRule(name, i), clear
                if time is not None and len(movers) >= min_people and len(distinct) > 2:
                    rule = _in_step(floats, i, time, schema.columns[i].grid, series, min_people)
                    yield from [(rule, clear)] if rule else []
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


def _in_step(
    floats: np.ndarray, column: int, time: int, grid: float, series: Series, min_people: int
) -> SeriesRule | None:
    """Return the rule that a column changes at one rate for everybody, if it does.

    Rounding, as of an age to whole years, and visits that come some days early leave it some slack.
    """
    values = floats[:, column]
    times = series.centred(np.where(np.isnan(values), np.nan, floats[:, time]))
    spans = series.ranges(times)
    if np.count_nonzero(spans) < min_people:
        return None
    rate = np.nansum(times * series.centred(values)) / np.nansum(times**2)
    slack = np.sort(series.ranges(values - rate * times))[-min_people]  # no one person's
    if slack > grid + _MOST_SLACK * abs(rate) * np.median(spans[spans > 0]):
        return None
    return SeriesRule(IN_STEP, column, time, rate=float(rate), slack=float(slack))


def _put_in_step(
    rule: SeriesRule, column: Column, values: np.ndarray, times: np.ndarray, series: Series
) -> np.ndarray:
    """Draw the values of each person who strays too far towards the line through their mean."""
    line = rule.rate * series.centred(np.where(np.isnan(values), np.nan, times))
    strays = series.centred(values) - line
    ranges = series.ranges(strays)
    too_far = ranges > rule.slack + 1e-6 * column.grid
    shares = max(rule.slack - column.grid, 0) / np.where(too_far, ranges, 1)  # rounding adds a step
    moved = values - strays * (1 - shares[series.people])
    # Clipping at a limit would stop the clock, so the whole series moves inside.
    (least, greatest), (low, high) = series.bounds(moved), column.limits or (-np.inf, np.inf)
    moved += ((low - least).clip(0) - (greatest - high).clip(0))[series.people]
    moved += 1e-3 * column.grid  # halves would round to even numbers, now up and now down
    return np.where(too_far[series.people], column.postprocess(column.warp(moved)), values)


def enforce_series_rules(
    rules: list[SeriesRule],
    columns: list[Column],
    drawn: np.ndarray,
    series: Series,
    times: np.ndarray | None,
) -> np.ndarray:
    """Change drawn floats in place to keep the rules, and return a mask of the rows to keep."""
    kept, baselines = np.ones(len(drawn), dtype=bool), [r for r in rules if r.kind == BASELINE]
    in_step = {rule.column: rule for rule in rules if rule.kind == IN_STEP}
    for i, rule in in_step.items():
        assert times is not None
        drawn[:, i] = _put_in_step(rule, columns[i], drawn[:, i], times, series)
    for rule in (rule for rule in rules if rule.kind in (FALLS, RISES)):
        # Sorting a person's values keeps their distribution, which a running maximum would not.
        rows = np.flatnonzero(~np.isnan(drawn[:, rule.column]))
        values = drawn[rows, rule.column]
        order = np.lexsort((values if rule.kind == FALLS else -values, series.people[rows]))
        drawn[rows, rule.column] = values[order]
    for rule in baselines:
        first, baseline = drawn[series.starts, rule.column], drawn[:, int(rule.other)]
        known = ~np.isnan(first + baseline[series.starts])
        if rule.column in in_step:  # the later rows follow the first
            shifts = np.nan_to_num(baseline[series.starts] - first)[series.people]
            drawn[:, rule.column] = columns[rule.column].snap(drawn[:, rule.column] + shifts)
        drawn[series.starts[known], rule.column] = baseline[series.starts[known]]
        for name, bound in (FALLS, np.maximum), (RISES, np.minimum):
            if SeriesRule(name, rule.column) in rules:
                rows = known[series.people]
                drawn[rows, rule.column] = bound(drawn[rows, rule.column], baseline[rows])
    for rule in (rule for rule in rules if rule.kind == ENDS):
        ended = drawn[:, rule.column] == rule.other
        visits = series.visits(times if rule.whole_visit else None)
        is_final = np.bincount(visits, ended) > 0
        drawn[is_final[visits], rule.column] = rule.other
        earlier = (is_final.cumsum() - is_final)[visits]
        kept &= earlier == earlier[series.starts][series.people]
    return kept
