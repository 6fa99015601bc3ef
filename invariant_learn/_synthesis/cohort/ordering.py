"""Read the time column, and sort the rows by person and time."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..._data.kinds import SECOND, Boolean, Category, Number, Time, describe
from ..._data.tables import is_text, refuse_infinity
from ..._data.text import parse_dates
from .series import Series
from .timeline import Timeline

_DAY = 86_400 * SECOND
_MOST_AT_A_VISIT = 24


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
            if parsed is None or parsed[1].count() < column.count():
                raise ValueError(
                    f"time_column={column.name!r} holds text that is not dates of one format. "
                    "Convert it with pd.to_datetime or pd.to_numeric, or to an ordered Categorical."
                )
            pattern, column = parsed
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
