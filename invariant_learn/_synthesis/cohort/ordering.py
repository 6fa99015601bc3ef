"""Read the time column, and sort the rows by person and time."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..._data.kinds import SECOND, Boolean, Category, Number, Time, describe
from ..._data.tables import is_text, refuse_infinity
from ..._data.text import parse_dates
from ..._warnings import warn_data
from ..base import check_enough_people
from .series import Series
from .timeline import Timeline

_DAY = 86_400 * SECOND
_NOTICED = 0.01  # the share of the rows from which leaving them out deserves a warning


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


def put_in_order(column: pd.Series | None, people: np.ndarray, min_people: int) -> Ordered:
    """Leave out the rows that have no time, or one that cannot be made unique."""
    if column is None:
        none = np.broadcast_to(0.0, len(people))
        return Ordered(np.argsort(people, kind="stable"), _series(people), none, none)
    kind, times = TimeType.read(column)
    rows = np.lexsort((times, people))
    if (undated := np.isnan(times)).any():
        warn_data(f"{undated.sum():,} rows have no {column.name!r}, and are left out.")
        rows = rows[~undated[rows]]
    series, times = _series(people[rows]), times[rows]
    check_enough_people(series.people, min_people)
    timeline = Timeline.learn(times, series, kind.day, min_people)
    slots = timeline.split(times)[0]
    kept = _part_ties(slots, series)
    if kept.all():
        return Ordered(rows, series, times, slots, kind, timeline)
    if 1 - kept.mean() >= _NOTICED:
        warn_data(
            f"{1 - kept.mean():.0%} of the rows repeat their person's {column.name!r}, and are "
            "left out, since an invented person's times are unique. To keep them, pass a finer "
            "time, or no time_column."
        )
    series = _series(series.people[kept])
    return Ordered(rows[kept], series, times[kept], slots[kept], kind, timeline)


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
