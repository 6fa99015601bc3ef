"""Find the rules across a person's rows, and make invented rows keep them.

The rules are a value that ends the rows, a running total, a baseline, a copy from the row before,
and a column that keeps step with the time, as an age does. One is kept if the real people keep it,
and chance does not explain that.

The columns are floats as the schema encodes them, and rows are in order of person and time.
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
PREVIOUS, IN_STEP = "previous", "keeps step with"
_ORDINALS = "first", "second"  # the rows that may be the baseline: a screening may come before it
_TEXT = re.compile(
    r".+ (never (falls|rises)|== (first|second|previous)\(.+\)|keeps step with .+)|nothing after .+"
)
_GLANCE = 50  # rows, which tell most columns apart
_MOST_SLACK = 0.25  # of a column in step, as a share of a usual person's whole change
_BY_CHANCE = np.log(1e-4)
_MOST_LEVELS = 12  # of a column in which a value may end the rows


@dataclass(frozen=True)
class SeriesRule:
    """``other`` is the value that ends the rows, or the column of the copy or of the time."""

    kind: str
    column: int
    other: float = 0.0
    label: str = ""  # the ending value, as the user knows it
    whole_visit: bool = False  # whether the rows end only after all of that visit's
    row: int = 0  # which of a person's rows the baseline is
    rate: float = 0.0  # of a column in step with the time: its change in one unit of that
    slack: float = 0.0  # and the width of the band about that line in which a person stays

    def text(self, names: list[Any]) -> str:
        name = names[self.column]
        if self.kind == ENDS:
            return f"nothing after {name} == {self.label}"
        if self.kind in (BASELINE, PREVIOUS):
            which = PREVIOUS if self.kind == PREVIOUS else _ORDINALS[self.row]
            return f"{names[int(self.other)]} == {which}({name})"
        if self.kind == IN_STEP:
            return f"{name} {IN_STEP} {names[int(self.other)]}"
        return f"{name} {self.kind}"

    @property
    def changes(self) -> list[int]:
        """The columns that it may set."""
        if self.kind == PREVIOUS:
            return [self.column, int(self.other)]
        return [] if self.kind == ENDS else [self.column]


def is_series_rule(rule: Any) -> bool:
    return isinstance(rule, str) and bool(_TEXT.fullmatch(rule))


def declarable_rules(i: int, column: Column, values: np.ndarray) -> list[SeriesRule]:
    """Return the rules on column i that need nothing of the data. It may take these values."""
    labels = map(str, column.kind.decode(values))
    endings = [
        SeriesRule(ENDS, i, float(v), label) for v, label in zip(values, labels, strict=True)
    ]
    return [SeriesRule(FALLS, i), SeriesRule(RISES, i), *endings]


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
    columns = schema.columns
    released = {i for i, column in enumerate(columns) if column.limits is not None}
    varying, constants = ([i for i in own if i in released] for own in (varying, constants))
    visits = series.visits(None if time is None else floats[:, time])
    for i in varying:
        yield from _endings(floats[:, i], i, columns[i], series, visits, min_people)
        for rule, clear in _directions(floats[:, i], i, columns[i], series, min_people):
            yield rule, clear
            if time is not None and clear:
                in_step = _in_step(floats, i, time, columns[i].grid, series, min_people)
                yield from [(in_step, True)] if in_step else []
    if time is None:
        return
    firsts, later = series.firsts(floats), np.flatnonzero(series.index > 0)
    for row in range(len(_ORDINALS)):
        rows = np.flatnonzero(series.index == row)
        copies = _copies(columns, floats[rows], varying, firsts[series.people[rows]], constants)
        yield from ((SeriesRule(BASELINE, i, j, row=row), clear) for i, j, clear in copies)
    changing = [*varying, time]
    copies = _copies(columns, floats[later - 1], changing, floats[later], changing)
    yield from ((SeriesRule(PREVIOUS, i, j), clear) for i, j, clear in copies if i != j)


def _endings(
    values: np.ndarray, i: int, column: Column, series: Series, visits: np.ndarray, min_people: int
) -> Iterator[tuple[SeriesRule, bool]]:
    """Yield the values of column i that come only at a person's last visit."""
    distinct = np.unique(values[~np.isnan(values)])
    if len(distinct) > _MOST_LEVELS:
        return
    is_last = series.index == series.lengths[series.people] - 1
    number = visits - visits[series.starts][series.people]  # of each row's visit, from 0
    last_number = number[is_last]
    # By chance a visit is the last as one of the person's own, or as it is for others at that one.
    ending = np.bincount(last_number)
    chances = 1 / (1 + last_number), (ending / ending[::-1].cumsum()[::-1])[last_number]
    for value in distinct:
        rows = values == value
        if (number[rows] == last_number[series.people[rows]]).all():
            ended = np.unique(series.people[rows])
            clear = min(np.log(chance[ended]).sum() for chance in chances) < _BY_CHANCE
            label = str(column.kind.decode(np.array([value])).iloc[0])
            rule = SeriesRule(ENDS, i, float(value), label, whole_visit=not is_last[rows].all())
            yield rule, clear and len(ended) >= min_people


def _directions(
    values: np.ndarray, i: int, column: Column, series: Series, min_people: int
) -> Iterator[tuple[SeriesRule, bool]]:
    """Yield the rule that column i never falls, or that it never rises."""
    if isinstance(kind := column.kind, Category) and not kind.ordered and _n_distinct(values) > 2:
        return
    steps = pd.Series(values).groupby(series.people).ffill().groupby(series.people).diff()
    for name, sign in (FALLS, 1), (RISES, -1):
        if not (sign * steps < 0).any():
            movers = np.unique(series.people[sign * steps > 0])
            clear = (steps.abs() > 0).sum() * np.log(0.5) < _BY_CHANCE
            yield SeriesRule(name, i), clear and len(movers) >= min_people


def _n_distinct(values: np.ndarray) -> int:
    return len(np.unique(values[~np.isnan(values)]))


def _copies(
    columns: list[Column],
    left: np.ndarray,
    of_left: list[int],
    right: np.ndarray,
    of_right: list[int],
) -> Iterator[tuple[int, int, bool]]:
    """Yield each column of ``left`` with one of ``right`` that equals it, and if that is clear."""
    for i in (i for i in of_left if not isinstance(columns[i].kind, Category)):
        differs = np.abs(right[:_GLANCE, of_right] - left[:_GLANCE, i : i + 1]) > 0
        for j in np.compress(~differs.any(0), of_right).tolist():
            both = ~np.isnan(left[:, i] + right[:, j])
            alike = type(columns[i].kind) is type(columns[j].kind)
            alike = alike and columns[i].scale == columns[j].scale
            if alike and both.any() and np.array_equal(left[both, i], right[both, j]):
                shares = np.unique(left[both, i], return_counts=True)[1] / both.sum()
                yield i, j, both.sum() * np.log(shares @ shares) < _BY_CHANCE


def _in_step(
    floats: np.ndarray, column: int, time: int, grid: float, series: Series, min_people: int
) -> SeriesRule | None:
    """Return the rule that a column changes at one rate for everybody, if it does.

    Rounding, as of an age to whole years, and visits that come some days early leave it some slack.
    """
    values = floats[:, column]
    times = series.centred(np.where(np.isnan(values), np.nan, floats[:, time]))
    spans = series.ranges(times)
    if np.count_nonzero(spans) < min_people or _n_distinct(values) < 3:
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
    time: int,
    times: np.ndarray,
) -> np.ndarray:
    """Change drawn floats in place to keep the rules, and return a mask of the rows to keep."""
    in_step = {rule.column: rule for rule in rules if rule.kind == IN_STEP}
    for i, rule in in_step.items():
        drawn[:, i] = _put_in_step(rule, columns[i], drawn[:, i], times, series)
    for rule in (rule for rule in rules if rule.kind in (FALLS, RISES)):
        # Sorting a person's values keeps their distribution, which a running maximum would not.
        rows = np.flatnonzero(~np.isnan(drawn[:, rule.column]))
        values = drawn[rows, rule.column]
        order = np.lexsort((values if rule.kind == FALLS else -values, series.people[rows]))
        drawn[rows, rule.column] = values[order]
    for rule in (rule for rule in rules if rule.kind == BASELINE):
        values, baseline = drawn[:, rule.column], drawn[:, int(rule.other)]
        at = series.index == rule.row
        shifts = series.means(np.where(at, baseline - values, np.nan))[series.people]
        known = ~np.isnan(shifts)
        if rule.column in in_step:  # the other rows follow the baseline
            values[known] = columns[rule.column].snap(values + shifts)[known]
        values[known & at] = baseline[known & at]
        for name, sign in (FALLS, 1), (RISES, -1):
            if SeriesRule(name, rule.column) in rules:
                crossed = sign * (values - baseline) * (series.index - rule.row) < 0
                values[known & crossed] = baseline[known & crossed]
    for rule in (rule for rule in rules if rule.kind == PREVIOUS):
        source, copy = drawn[:, rule.column], drawn[:, int(rule.other)]
        rows = np.flatnonzero(~np.isnan(series.before(source) + copy))
        if rule.other == time:  # which stays as it is
            source[rows - 1] = times[rows]
        else:
            copy[rows] = (times if rule.column == time else source)[rows - 1]
    kept = np.ones(len(drawn), dtype=bool)
    for rule in (rule for rule in rules if rule.kind == ENDS):
        ended = drawn[:, rule.column] == rule.other
        visits = series.visits(times if rule.whole_visit else None)
        is_final = np.bincount(visits, ended) > 0
        drawn[is_final[visits], rule.column] = rule.other
        earlier = (is_final.cumsum() - is_final)[visits]
        kept &= earlier == earlier[series.starts][series.people]
    return kept
