"""What the user has declared of each column. No row is seen here, except one value at a time.

pandas infers a dtype from all rows: one person's gap turns integers into floats, and one typo
turns them into text. So a column's type follows from its domain, and a value is read by itself.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from ..._data.kinds import SECOND, Boolean, Category, Number, Time
from ..._data.preprocessing import MISSING_CODES, is_missing_code, plausible_around
from ..._data.spelling import normalize_text
from ..._data.tables import is_missing_word
from ..._table.column import Column

MOST_COLUMNS, MOST_VALUES = 100, 2000
_DIGITS = 6  # of a range, which numbers that are not whole are rounded to
_MOST_DECIMAL_STEPS = 3000  # among more, rounded values form no piles worth asking about
_CODES = frozenset(MISSING_CODES.tolist())
_LARGEST = 2.0**53
_TIME_STEPS = 86_400, 3600, 60
_DATES, _DURATIONS = (date, np.datetime64), (timedelta, np.timedelta64)
_HOW = "Give a tuple (low, high) for a range, or a list of the possible values."


def as_number(value: Any) -> float:
    """Return a value as a float, also from text, or NaN."""
    if isinstance(value, str):
        value = {"true": 1, "false": 0}.get(value.strip().lower(), value)
    if isinstance(value, str | Real | Decimal | np.bool_) and not isinstance(value, _DURATIONS):
        with suppress(ValueError, OverflowError):
            return float(value)
    return np.nan


def as_time(value: Any) -> Any:
    """Return a value as a Timestamp or a Timedelta, also from ISO text, or None."""
    if not np.isnan(as_number(value)):  # "20240105" must be read as 20240105 is
        return None
    with suppress(ValueError, OverflowError):
        value = datetime.fromisoformat(value.strip()) if isinstance(value, str) else value
        if isinstance(value, _DATES + _DURATIONS) and not pd.isna(value):
            return pd.Timestamp(value) if isinstance(value, _DATES) else pd.Timedelta(value)
    return None


def _as_date(value: Any) -> Any:
    """Return `as_time` for a column of times, where 20240105 is a date, as a number or as text."""
    number = as_number(value)
    if not 10**7 <= number < 10**8 or number % 1:
        return as_time(value)
    with suppress(ValueError, OverflowError):
        return pd.Timestamp(datetime.strptime(f"{number:.0f}", "%Y%m%d"))
    return None


def _key(value: Any) -> Any:
    """Return what is the same for 1, 1.0, True and "1", and for a date and its text."""
    number = as_number(value)
    if number == number:
        return number
    time = as_time(value)
    if getattr(time, "tz", None) is not None:
        time = time.tz_convert("UTC")
    return str(value).strip() if time is None else str(time)


@dataclass(frozen=True)
class Declared:
    """A column's domain, as a grid. A value is held as its tick: so many steps above the lowest.

    The floats of ``column`` are numbers, or seconds on the wall clock, or positions among text.
    """

    column: Column
    values: list[Any] | None  # those of a list, in the order of their ticks
    step: float
    coarser: list[float]  # the steps that the values may turn out to keep, the widest first

    @classmethod
    def of(cls, name: Any, given: Any) -> "Declared":
        """Read one entry of ``domain``."""
        if isinstance(given, tuple):
            return _range(name, given)
        if isinstance(given, list | range | np.ndarray | pd.Index | pd.Categorical):
            return _choices(name, given)
        raise ValueError(f"domain[{name!r}] is {given!r}. {_HOW}")

    @property
    def limits(self) -> tuple[float, float]:
        assert self.column.limits is not None
        return self.column.limits

    @property
    def size(self) -> int:
        """How many ticks there are."""
        low, high = self.limits
        return len(self.values) if self.values else round((high - low) / self.step) + 1

    @property
    def nominal(self) -> bool:
        return isinstance(self.column.kind, Category) and not self.column.kind.ordered

    @property
    def takes_numbers(self) -> bool:
        """Whether `read` returns a finite number as `without_codes` does."""
        return not self.values and not isinstance(self.column.kind, Time)

    def read(self, value: Any) -> float:
        """Return the float of one value: NaN if it is missing, and -inf if it cannot be read."""
        if not pd.api.types.is_scalar(value):
            return -np.inf
        if value.is_nan() if isinstance(value, Decimal) else pd.isna(value):
            return np.nan
        unread = np.nan if is_missing_word(value) else -np.inf
        if self.values:
            key = _key(_as_date(value) if isinstance(self.column.kind, Time) else value)
            ticks = vars(self)["_ticks"]
            return ticks.get(key, ticks.get(normalize_text(key), unread))
        if isinstance(kind := self.column.kind, Time):
            seconds = _seconds(_as_date(value), kind)
            return seconds if np.isfinite(seconds) else unread
        number = as_number(value)
        if number in _CODES:
            return float(self.without_codes(np.array([number]))[0])
        return number if np.isfinite(number) else unread

    def without_codes(self, numbers: np.ndarray) -> np.ndarray:
        """Make a code such as -999 missing, if it lies far outside the declared range."""
        return np.where(is_missing_code(numbers, plausible_around(*self.limits)), np.nan, numbers)

    def __post_init__(self) -> None:
        exact = {_key(value): i for i, value in enumerate(self.values or ())}
        vars(self)["_ticks"] = {normalize_text(key): i for key, i in exact.items()} | exact

    def outside(self, read: np.ndarray) -> np.ndarray:
        """Say which of `read`'s floats the domain does not have."""
        low, high = (0, np.inf) if self.values else self.limits
        return (read < low - self.step / 2) | (read > high + self.step / 2)

    def ticks(self, read: np.ndarray) -> np.ndarray:
        """Return the nearest ticks of `read`'s floats, or NaN."""
        read = np.where(np.isinf(read), np.nan, read / (1 if self.values else self.column.scale))
        if self.values:
            return read
        return np.rint((read.clip(*self.limits) - self.limits[0]) / self.step)

    def as_read(self, ticks: np.ndarray) -> np.ndarray:
        """Undo `ticks`."""
        return ticks if self.values else (self.limits[0] + ticks * self.step) * self.column.scale

    def floats(self, ticks: np.ndarray) -> np.ndarray:
        """Return ticks as the floats of ``column``, which rules are enforced on."""
        if (levels := self.column.levels) is not None:
            return np.append(levels, np.nan)[np.nan_to_num(ticks, nan=-1).astype(int)]
        return self.column.snap(self.limits[0] + ticks * self.step)

    def coarsened(self, step: float) -> "Declared":
        """Return the domain of only the multiples of one of the ``coarser`` steps."""
        low, high = np.round(np.divide(self.limits, step), 9)
        limits, kind = (float(np.ceil(low)), float(np.floor(high))), self.column.kind
        if step < 1:
            each = round(1 / step)
            limits, decimals = (limits[0] / each, limits[1] / each), round(np.log10(each))
            return Declared(Column(kind, limits, decimals=decimals), None, step, [])
        if isinstance(kind, Time):
            column = Column(replace(kind, step=int(step) * SECOND), limits)
        else:
            column = Column(Number("int64", whole=True), limits)
        return Declared(column, None, 1.0, [])

    def as_time(self) -> "Declared":
        """Return the domain of a time column. Listed texts are a schedule, in that order."""
        if not isinstance(kind := self.column.kind, Category):
            return self
        kind = replace(kind, dtype="category", ordered=True)
        return replace(self, column=replace(self.column, kind=kind))

    def with_gaps(self) -> "Declared":
        """Return the domain with a dtype that has room for missing values."""
        kind = self.column.kind
        if str(kind.dtype) in ("int64", "bool"):
            kind = replace(kind, dtype="float64" if kind.dtype == "int64" else "boolean")
        return replace(self, column=replace(self.column, kind=kind, has_gaps=True))


def declare(domain: Any, names: list[Any], has_names: bool) -> list[Declared]:
    """Return the domain of each named column. An array's columns may be named by position."""
    if len(names) > MOST_COLUMNS:
        raise ValueError(
            f"X has {len(names)} columns, and with epsilon the limit is {MOST_COLUMNS}, as they "
            "all share one budget. Select the columns that matter."
        )
    given: Mapping[Any, Any] = domain or {}
    if not has_names:
        given = {f"x{key}" if f"x{key}" in names else key: own for key, own in given.items()}
    if lacking := [name for name in names if name not in given]:
        template = "".join(f"        {name!r}: ...,\n" for name in lacking)
        raise ValueError(
            f"With epsilon, domain must describe every column, and it lacks {lacking}. Fill in:\n\n"
            f"    domain={{\n{template}    }}\n\n{_HOW} For example (0, 100), ('2024-01-01', "
            "'2024-12-31') or ['f', 'm']. Take them from the protocol or from common knowledge, "
            "and never from the data: its extremes and rare values are somebody's own."
        )
    return [Declared.of(name, given[name]) for name in names]


def _seconds(time: Any, kind: Time) -> float:
    """Return a time on the wall clock of a kind's zone. Without one, that is UTC.

    Some readers turn a column of zoned times into UTC, unless a typo leaves it as text.
    """
    if not isinstance(time, pd.Timedelta if "delta" in str(kind.clock) else pd.Timestamp):
        return np.nan
    with suppress(ValueError, OverflowError, NotImplementedError):
        if isinstance(time, pd.Timestamp) and time.tz is not None:
            time = time.tz_convert(getattr(kind.clock, "tz", "UTC")).tz_localize(None)
        return float(time.as_unit("s").asm8.astype(np.int64))
    return np.nan


def _time_kind(given: Any, time: Any) -> Time:
    clock: Any = "timedelta64[us]" if isinstance(time, pd.Timedelta) else "datetime64[us]"
    if getattr(time, "tz", None) is not None:
        clock = pd.DatetimeTZDtype("us", time.tz)
    is_date = type(given) is date
    return Time("object" if is_date else clock, clock, is_date, on_wall=True)


def _range(name: Any, ends: tuple[Any, ...]) -> Declared:
    times = [as_time(end) for end in ends]
    timed = len(ends) == 2 and all(time is not None for time in times)
    kind = _time_kind(ends[0], times[0]) if timed else Number()
    if isinstance(kind, Time):
        floats = [_seconds(time, kind) for time in times]
    else:
        floats = [np.nan if isinstance(end, str) else as_number(end) for end in ends]
    if len(floats) != 2 or not -_LARGEST < floats[0] <= floats[1] < _LARGEST:
        raise ValueError(
            f"domain[{name!r}] is {ends!r}, which is no range: that takes two finite numbers under "
            f"2**53, dates or durations, the lower one first. {_HOW}"
        )
    low, high = floats
    if isinstance(kind, Time):
        steps = [float(step) for step in _TIME_STEPS if np.ceil(low / step) <= high / step]
        return Declared(Column(kind, (low, high)), None, 1.0, steps)
    decimals = _DIGITS - int(np.floor(np.log10(high - low or abs(high) or 1)))
    decimals = max(0, min(decimals, 14 - int(np.log10(max(abs(low), abs(high), 1e-200)))))
    step = 10.0**-decimals
    first, last = (float(np.round(end, decimals)) for end in floats)
    first, last = first + step * (first < low), last - step * (last > high)
    limits = float(np.round(first, decimals)), float(np.round(last, decimals))
    if low == high:
        return _choices(name, [ends[0]])
    whole = all(isinstance(end, Integral) for end in ends)
    fine = [each for each in (0.1, 0.01) if 10 <= (high - low) / each <= _MOST_DECIMAL_STEPS]
    return Declared(Column(kind, limits, decimals=decimals), None, step, [1.0] * whole + fine)


def _choices(name: Any, given: Any) -> Declared:
    if not 0 < len(given) <= MOST_VALUES:
        raise ValueError(f"domain[{name!r}] must list 1 to {MOST_VALUES} values. {_HOW}")
    values = pd.Series(list(given), dtype=object).dropna()
    if values.empty or not all(map(pd.api.types.is_scalar, values)):
        raise ValueError(f"domain[{name!r}] must list single values that are not missing. {_HOW}")
    values = values.drop_duplicates().infer_objects()
    if len(set(map(_key, values))) < len(values):
        raise ValueError(
            f"domain[{name!r}] lists values such as '1.1' and '1.10' that are equal as numbers or "
            "dates, so how a file was read would decide between them. Put a letter before each."
        )
    kind: Number | Time | Category
    if (
        values.dtype.kind in "bif"
        and np.abs(levels := values.to_numpy(dtype=float)).max() < _LARGEST
    ):
        kind = (Boolean if values.dtype == bool else Number)(
            str(values.dtype), values.dtype != float
        )
    elif all(isinstance(value, _DATES + _DURATIONS) for value in values):
        kind = _time_kind(values.iloc[0], as_time(values.iloc[0]))
        levels = np.array([_seconds(as_time(value), kind) for value in values])
    else:
        kind = Category.of(values)
        return Declared(Column(kind, (0.0, len(kind.values) - 1.0)), kind.values, 1.0, [])
    order = np.argsort(levels)
    column = Column(kind, (levels.min(), levels.max()), levels[order])
    return Declared(column, values.iloc[order].tolist(), 1.0, [])
