"""Time in a study: where rows can lie, their order, and the basis functions of a course.

A time is a whole slot and a remainder. The slots are the study's own schedule of visits if it has
one, and else even steps. A person moves from slot to slot by gaps. Gaps are measured on a clock
that stops in the hours and weekdays that have no rows, so no synthetic row falls there.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from ..._data.kinds import (
    SECOND,
    Boolean,
    Category,
    Number,
    Time,
    describe,
    parse_dates,
    spelled_numbers,
)
from ..._data.people import clipping_bounds, count_people
from ..._data.roles import is_named_like_a_time, is_named_like_a_visit
from ..._data.tables import category_names, is_text, numbers, parse_text, refuse_infinity
from ..base import visit_column
from .series import Series

_ON_GRID = 0.98  # the share of the rows at times that several people have
_MOST_KNOTS, _FIRST_VISITS = 16, 10
_DAY = 86_400 * SECOND
_MOST_AT_A_VISIT = 24
_FEWEST_STEPS = 20  # from a row to the next, before their order is no chance


class Places(NamedTuple):
    """Where each row lies in time, and among its person's rows."""

    slot: np.ndarray
    first: np.ndarray  # the slot of the person's first row
    cumcount: np.ndarray  # how many earlier rows the person has
    length: np.ndarray  # how many rows the person has

    @classmethod
    def of(cls, series: Series, slots: np.ndarray, rows: np.ndarray) -> "Places":
        people = series.people[rows]
        starts = series.starts[people]
        return cls(slots[rows], slots[starts], rows - starts, series.lengths[people])

    def take(self, rows: np.ndarray | slice) -> "Places":
        return Places(*(each[rows] for each in self))

    @property
    def progress(self) -> np.ndarray:
        """From about -1 at a person's first row to about 1 at their last."""
        return ((2 * self.cumcount + 1) / self.length - 1).astype(np.float32)


@dataclass(frozen=True)
class Timeline:
    """The slots, the clock that measures gaps, and the knots of the splines over time."""

    per_unit: float  # times are counted in whole ticks: this many to one unit of the time column
    step: float  # the ticks in a slot
    grid: np.ndarray | None  # the tick of each slot, if they are not even steps
    week: np.ndarray  # the time that has passed at even points of a week, from 0 to 1
    week_slots: float  # the slots in a week
    last: float  # the last slot that enough people reach
    cycles: np.ndarray  # a row for each cycle, such as (the ticks in a day, 7)
    knots: np.ndarray  # of a linear spline in the slot
    elapsed_knots: np.ndarray  # of one in the slots since the person's first row
    repeats: bool = False  # whether a person may have several rows in one slot

    _added: ClassVar = {"repeats": False}

    @classmethod
    def learn(
        cls, times: np.ndarray, series: Series, day: float | None, min_people: int
    ) -> "Timeline":
        """Describe times that are in order for each person."""
        per_unit, people = _ticks_per_unit(times), series.people
        ticks, later = np.rint(times * per_unit), series.index > 0
        gaps = np.diff(ticks, prepend=0)[later]
        gaps = gaps[gaps > 0] if gaps.any() else np.ones(1)
        day = day and day * per_unit
        step = float(np.gcd.reduce(np.append(gaps, day or 0).astype(np.int64)))
        if day and np.quantile(gaps, 0.1) > day / 2:  # a date, and a time of that day
            step = day
        grid, none = _shared_grid(ticks, series, min_people), np.zeros(0)
        cycles = _cycles(ticks, day, per_unit, np.median(gaps))
        self = cls(per_unit, step, grid, np.array([0.0, 1.0]), 1.0, np.inf, cycles, none, none)
        slots = self.split(times)[0]
        if day and grid is None and np.ptp(ticks) >= 7 * day:
            regular = np.mean(np.rint(gaps / step) == 1) > 0.5
            week = _week(slots, people, day / step, regular, min_people)
            self = replace(self, week=week, week_slots=7 * day / step)
        first = slots[series.starts]
        n_knots = int(np.clip(len(first) // 4, 2, 8)) if np.ptp(first) else 0
        return replace(
            self,
            last=np.floor((clipping_bounds(slots, people, min_people) or (0, 0))[1]),
            knots=_knots(slots, n_knots),
            elapsed_knots=_knots(slots - first[people], _MOST_KNOTS),
        )

    def split(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the slot and the remainder of each time."""
        ticks = np.rint(times * self.per_unit)
        if self.grid is None:
            return np.divmod(ticks, self.step)
        slots = np.searchsorted(self.grid[:-1] / 2 + self.grid[1:] / 2, ticks)
        return slots.astype(float), np.zeros(len(ticks))

    def join(self, slots: np.ndarray, remainders: np.ndarray) -> np.ndarray:
        remainders = np.rint(np.nan_to_num(remainders)).clip(0, self.step - 1)
        return (self._ticks(slots) + remainders) / self.per_unit

    def gaps(self, places: Places, following: np.ndarray) -> np.ndarray:
        """Return how much time passes until the following slots, and NaN after a last row."""
        gaps = self._passed(following + 0.5) - self._passed(places.slot + 0.5)
        return np.where(places.cumcount + 1 < places.length, gaps.round(3), np.nan)

    def after(self, slots: np.ndarray, gaps: np.ndarray) -> np.ndarray:
        """Return the slots that follow these after about these gaps. Only repeats stay."""
        gaps = np.nan_to_num(gaps)
        if len(self.week) == 2:
            return slots + np.maximum(np.rint(gaps), 1 - self.repeats)
        passed = np.maximum(self._passed(slots + 0.5) + gaps, self._passed(slots + 1) + 1e-3)
        weeks, part = np.divmod(passed / self.week_slots, 1)
        within = np.interp(part, self.week, self._week_points)
        later = np.maximum(np.floor(weeks * self.week_slots + within), slots + 1)
        return np.where(self.repeats & (gaps < 1e-3), slots, later)

    def basis(self, places: Places) -> np.ndarray:
        """Return the regressors of a course: splines, and dummies of first visits and cycles."""
        ticks = self._ticks(places.slot)
        parts = [
            _hats(places.slot, self.knots),
            _hats(places.slot - places.first, self.elapsed_knots),
            places.cumcount[:, None] == np.arange(_FIRST_VISITS),
            *((ticks // each % count)[:, None] == np.arange(count) for each, count in self.cycles),
        ]
        return np.hstack(parts, dtype=np.float32)

    def room(self, places: Places) -> np.ndarray:
        """Return measures of how many rows are to come, and of the slots left for them."""
        left = places.length - 1 - places.cumcount
        spare = np.maximum(self.last - places.slot - left, 0)
        shares = 1 / (1 + left), 1 / (1 + spare), spare / (1 + spare + left), places.progress
        return np.column_stack(shares).astype(np.float32)

    @cached_property
    def _week_points(self) -> np.ndarray:
        return np.linspace(0, self.week_slots, len(self.week))

    def _passed(self, slots: np.ndarray) -> np.ndarray:
        weeks, within = np.divmod(slots, self.week_slots)
        return (weeks + np.interp(within, self._week_points, self.week)) * self.week_slots

    def _ticks(self, slots: np.ndarray) -> np.ndarray:
        if self.grid is None:
            return slots * self.step
        return self.grid[slots.clip(0, len(self.grid) - 1).astype(int)]


def _ticks_per_unit(times: np.ndarray) -> float:
    """Return the power of ten that makes the times whole, or as nearly as floats can count."""
    most = int(np.floor(np.log10(2.0**48 / max(np.abs(times).max(), 1e-3))))
    most = most if most < 0 or (times % 1).any() else 0
    some = times[:: max(1, len(times) // 100_000)]
    for digits in range(most):
        scaled = some * 10.0**digits
        if np.array_equal((np.rint(scaled) / 10.0**digits).astype("f4"), some.astype("f4")) and (
            np.abs(scaled - np.rint(scaled)).max() < 1e-3
        ):
            return 10.0**digits
    return 10.0**most


def _shared_grid(ticks: np.ndarray, series: Series, min_people: int) -> np.ndarray | None:
    """Return the times that enough people have, if people mostly go from each to the next."""
    codes, distinct = pd.factorize(ticks, sort=True)
    shared = count_people(codes, series.people, len(distinct)) >= min_people
    if shared[codes].mean() < _ON_GRID:
        return None
    moves = np.diff(shared.cumsum()[codes], prepend=0)[series.index > 0]
    return distinct[shared] if np.sum(moves == 1) >= np.sum(moves > 1) else None


def _cycles(ticks: np.ndarray, day: float | None, unit: float, gap: float) -> np.ndarray:
    """Return the hours and weekdays. Plain numbers may count days, hours or minutes."""
    if day:
        cycles = [(day, 7)] + [(day / 24, 24)] * bool((ticks % day).any())
    else:
        cycles = [(unit, 7), (unit, 24), (24 * unit, 7), (60 * unit, 24)]
        spans = [(each * count, (each, count)) for each, count in cycles]
        cycles = [cycle for span, cycle in spans if 2 * gap < span < np.ptp(ticks) / 1.5]
    return np.array(cycles).reshape(-1, 2)


def _week(
    slots: np.ndarray, people: np.ndarray, per_day: float, regular: bool, min_people: int
) -> np.ndarray:
    """Return `Timeline.week`. Between regular rows all open hours count alike."""
    parts = int(np.gcd(round(per_day), 24))
    slot_parts = (slots // (per_day / parts) % (7 * parts)).astype(int)
    weights = np.ones(1)
    for codes, size in ((slot_parts // parts, 7), (slot_parts % parts, parts)):
        backed = count_people(codes, people, size) >= min_people
        own = np.where(regular, 1, np.bincount(codes, minlength=size))
        weights = np.outer(weights, own * backed if backed.any() else np.ones(size)).ravel()
    return np.append(0, weights.cumsum() / weights.sum())


def _knots(values: np.ndarray, count: int) -> np.ndarray:
    some = values[:: max(1, len(values) // 100_003)]
    return np.unique(np.quantile(some, np.linspace(0.01, 0.99, count), method="nearest"))


def _hats(values: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Return the basis of a linear spline: a hat function for each knot."""
    if not len(knots):
        return np.zeros((len(values), 0), dtype=np.float32)
    position = np.interp(values, knots, np.arange(len(knots))).astype(np.float32)
    return np.maximum(0, 1 - np.abs(position[:, None] - np.arange(len(knots), dtype=np.float32)))


@dataclass(frozen=True)
class TimeType:
    """The type of the time column. Dates that came as text have a ``pattern``."""

    kind: Number | Time | Category
    pattern: str | None = None

    @classmethod
    def read(cls, column: pd.Series) -> tuple["TimeType", np.ndarray]:
        """Return the type, and the times as floats."""
        pattern = None
        if getattr(column.dtype, "ordered", False) and is_text(column):
            levels = Category.of(column)
            return cls(levels), levels.encode(column)
        if is_text(column) and column.notna().any():
            parsed = parse_dates(column)
            if parsed is not None and parsed[1].count() == column.count():
                pattern, column = parsed
            elif _spells_numbers(column):
                column = parse_text(column)
            else:
                raise ValueError(
                    f"time_column={column.name!r} holds text that is not dates of one format. "
                    "Convert it with pd.to_datetime or pd.to_numeric, or to an ordered Categorical."
                )
        kind = describe(column)
        times = kind.encode(column)
        refuse_infinity(times[:, None], [column.name])
        if np.isnan(times).all():
            raise ValueError(f"time_column={column.name!r} has no values.")
        return cls(Number(kind.dtype) if isinstance(kind, Boolean) else kind, pattern), times

    @property
    def day(self) -> float | None:
        """The length of a day, if the times are those of a calendar."""
        dated = isinstance(self.kind, Time) and str(self.kind.clock).startswith("datetime")
        return _DAY / self.kind.step if dated and isinstance(self.kind, Time) else None

    def as_text(self, dates: pd.Series) -> pd.Index:
        codes, distinct = pd.factorize(dates)
        return distinct.strftime(self.pattern)[codes]


def forgotten_time(table: pd.DataFrame, people: np.ndarray, by_name: bool) -> list[Any]:
    """Return the column that plainly numbers or dates the visits, in a list, or an empty list.

    A private fit goes ``by_name`` alone, since the choice must not depend on anybody's rows.
    """
    if by_name:
        names = [name for name in table.columns if is_named_like_a_visit(name)]
    elif (name := visit_column(table, people)) is not None:
        names, column = [name], table[name]
        unordered = is_text(column) and not getattr(column.dtype, "ordered", False)
        if unordered and parse_dates(column) is None and not _spells_numbers(column):
            raise ValueError(
                f"No person has a value of {name!r} twice, so it names their visits or rows, which "
                "invented people would repeat. Make it an ordered Categorical, and pass it as "
                "time_column."
            )
    else:
        names = [name for name, column in table.items() if _orders_rows(column, people)]
    lost = [name for name in table.index.names if is_named_like_a_time(name)]
    if lost and not names and not set(lost) & set(table.columns):
        raise ValueError(
            f"The index of X holds {lost[0]!r}, which would be lost, and with it the order of "
            f"people's rows. Use X.reset_index({lost[0]!r}); with drop=True if time is no matter."
        )
    return names[:1]


def _orders_rows(column: pd.Series, people: np.ndarray) -> bool:
    """Say whether a column is a visit's number, or a date that mostly differs from row to row."""
    dated = column.dtype.kind == "M"
    if not (dated or is_named_like_a_visit(column.name)) or is_text(column) or column.hasnans:
        return False
    steps = pd.Series(numbers(column.to_frame())[:, 0]).groupby(people).diff().dropna()
    if not dated:
        return bool(steps.any())
    in_order = len(steps) >= _FEWEST_STEPS and (steps >= 0).all()
    return bool((steps != 0).mean() > 0.25 and (in_order or is_named_like_a_time(column.name)))


def _spells_numbers(column: pd.Series) -> bool:
    return not np.isnan(spelled_numbers(category_names(column.dropna()))).any()


class Ordered(NamedTuple):
    """The positions of a table's rows, in order of person and time, and when each was."""

    rows: np.ndarray
    series: Series
    times: np.ndarray
    slots: np.ndarray
    kind: TimeType | None = None
    timeline: Timeline | None = None


def put_in_order(
    table: pd.DataFrame, time_column: Any, people: np.ndarray, min_people: int
) -> Ordered:
    """Sort the rows by person and time. None is left out."""
    if time_column is None:
        none = np.broadcast_to(0.0, len(people))
        return Ordered(np.argsort(people, kind="stable"), _series(people), none, none)
    kind, times = TimeType.read(table[time_column])
    if (undated := np.isnan(times)).any():
        raise ValueError(
            f"{undated.sum():,} rows have no {time_column!r}, so they have no place among their "
            "person's rows. Give them a time, or leave them out."
        )
    rows = np.lexsort((times, people))
    series = _series(people)
    repeats = bool(((np.diff(times[rows]) == 0) & (series.index[1:] > 0)).any())
    if repeats:
        rows = np.lexsort((_within_visit(table, times, people), times, people))
    times = times[rows]
    timeline = Timeline.learn(times, series, kind.day, min_people)
    slots = timeline.split(times)[0]
    if not repeats and _part_ties(parted := slots.copy(), series).all():
        return Ordered(rows, series, times, parted, kind, timeline)
    return Ordered(rows, series, times, slots, kind, replace(timeline, repeats=True))


def _within_visit(table: pd.DataFrame, times: np.ndarray, people: np.ndarray) -> np.ndarray:
    """Return codes of a column that tells the rows of one visit apart, as left and right do."""
    for _, column in table.items():
        counts = column.value_counts()
        if 1 < len(counts) <= _MOST_AT_A_VISIT:
            codes = counts.index.get_indexer(column)
            if (
                not pd.DataFrame({"person": people, "time": times, "code": codes})
                .duplicated()
                .any()
            ):
                return codes
    return np.zeros(len(times))


def _series(people: np.ndarray) -> Series:
    counts = np.bincount(people)
    return Series(counts[counts > 0])


def _part_ties(slots: np.ndarray, series: Series) -> np.ndarray:
    """Move the rows that share a slot to those after it, and return which got a free one."""
    new = np.diff(slots, prepend=0) != 0
    new[series.starts] = True
    if new.all():
        return new
    ties = Series(np.diff(np.flatnonzero(new), append=len(new)))
    free = np.diff(slots[new], append=0)
    last = np.searchsorted(ties.starts, series.starts)[1:] - 1
    free[[*last, -1]] = np.median(free[free > 0]) if (free > 0).any() else 1
    slots += ties.index
    return ties.index < free[ties.people]
