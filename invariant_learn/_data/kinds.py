"""One type for each kind of column, which turns its values into floats and floats back.

A missing value is NaN. Which values to keep, and how to scale them, is up to the caller.
"""

import warnings
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, pandas_dtype
from pandas.tseries.api import guess_datetime_format

from .._warnings import warn_data
from .tables import MISSING, as_times, category_names, is_time, numbers, positions, unpacked

SECOND = 10**9  # steps of time are in nanoseconds
NANOSECONDS = {"s": SECOND, "ms": 10**6, "us": 10**3, "ns": 1}
_STEPS = [86_400 * SECOND, 3600 * SECOND, 60 * SECOND, *NANOSECONDS.values()]
_YEAR_10000 = 253_402_300_800 * SECOND
_LAST_TICK = 2**63 - 2048  # a float that cannot round past the end of int64


@dataclass(frozen=True)
class Number:
    """Numbers, less an ``origin`` if they are too long for floats. Decimals have ``digits``."""

    dtype: Any = "float64"
    whole: bool = False
    origin: int = 0
    digits: int | None = None

    def encode(self, column: pd.Series) -> np.ndarray:
        if self.origin:
            exact = column.astype(object)
            column = exact.where(exact.notna(), np.nan) - self.origin
        return numbers(column.to_frame())[:, 0]

    def decode(self, values: np.ndarray) -> pd.Series:
        column = pd.Series(values + float(self.origin))
        if self.whole:  # through Python's integers, which hold any size
            top = {"i": 2**63 - 1, "u": 2**64 - 1}.get(pandas_dtype(self.dtype).kind, np.inf)
            exact = [None if np.isnan(v) else min(round(v) + self.origin, top) for v in values]
            column = pd.Series(exact, dtype=object)
        elif self.digits is not None:
            column = column.map(lambda v: Decimal(f"{v:.{self.digits}f}"), na_action="ignore")
        return column.astype(self.dtype)


@dataclass(frozen=True)
class Boolean(Number):
    """False and True as 0 and 1."""

    def decode(self, values: np.ndarray) -> pd.Series:
        flags = pd.Series(values.round()).astype("boolean").astype(self.dtype)
        return flags.where(~np.isnan(values), np.nan) if flags.dtype == object else flags


@dataclass(frozen=True)
class Time:
    """Times, dates or durations, counted in steps. ``clock`` is a dtype with their unit and zone.

    The count follows the wall clock, on which midnight is a whole day, or else UTC.
    """

    dtype: Any
    clock: Any
    is_date: bool = False
    step: int = SECOND
    on_wall: bool = False

    def encode(self, column: pd.Series) -> np.ndarray:
        times, zone = as_times(column), getattr(pandas_dtype(self.clock), "tz", None)
        if self.on_wall and zone is not None:
            times = times.tz_convert(zone).tz_localize(None)
        return np.where(times.isna(), np.nan, times.asi8 / (self.step / NANOSECONDS[times.unit]))

    def decode(self, values: np.ndarray) -> pd.Series:
        clock = pandas_dtype(self.clock)
        tick = NANOSECONDS[np.datetime_data(clock.base)[0]]
        each = self.step // tick
        last = _LAST_TICK // each
        steps, part = np.divmod(np.nan_to_num(values).clip(-last, last), 1)
        ticks = steps.astype(np.int64) * each + np.rint(part * each).astype(np.int64)
        ticks[ticks == _YEAR_10000 // tick] -= 1  # a float rounds datetime.max up to it
        times = pd.Series(ticks.view(clock.base)).mask(np.isnan(values))
        if zone := getattr(clock, "tz", None):
            summer = np.ones(len(times), dtype=bool)
            times = times.dt.tz_localize(zone if self.on_wall else "UTC", summer, "shift_forward")
            times = times.dt.tz_convert(zone)
        return (times.dt.date if self.is_date else times).astype(self.dtype)


@dataclass(frozen=True)
class Category:
    """Categories as their positions in ``names``, or NaN. ``values`` are in their own order."""

    dtype: Any
    values: list[Any]
    names: list[str]
    ordered: bool

    @classmethod
    def of(cls, column: pd.Series) -> "Category":
        """Describe the values that a column holds, and no others that its dtype lists."""
        column = column.dropna()
        first = column[~pd.Index(category_names(column)).duplicated()]
        first = first.sort_values() if isinstance(first.dtype, pd.CategoricalDtype) else first
        ordered = bool(getattr(first.dtype, "ordered", False))
        return cls(_portable(first.dtype), first.tolist(), list(category_names(first)), ordered)

    def encode(self, column: pd.Series) -> np.ndarray:
        codes = positions(column, self.names)
        return np.where(codes < 0, np.nan, codes)

    def decode(self, values: np.ndarray) -> pd.Series:
        own = category_names(pd.Series(self.values, dtype=object))
        codes = np.append(positions(pd.Series(self.names), own), -1)
        codes = codes[np.nan_to_num(values, nan=-1).astype(int)]
        if str(self.dtype) == "category":
            return pd.Series(pd.Categorical.from_codes(codes, pd.Index(self.values), self.ordered))
        return pd.Series(
            pd.Series([*self.values, np.nan], dtype=object).to_numpy()[codes], dtype=self.dtype
        )


ColumnType = Number | Boolean | Time | Category


def describe(column: pd.Series) -> Number | Time:
    """Return the type of a column that is not text."""
    holds, dtype = infer_dtype(column, skipna=True), _portable(column.dtype)
    if is_time(column):
        times, held = as_times(column).dropna(), unpacked(column)
        clock = held.dtype
        if clock.kind == "O":  # Python's own times, each with a zone of its own
            zones = {
                repr(zone): zone for zone in (getattr(v, "tzinfo", None) for v in held.dropna())
            }
            zone = zones.popitem()[1] if len(zones) == 1 else "UTC"
            clock = times.dtype if times.dtype.kind == "m" else times.tz_convert(zone).dtype
        if clock.kind == "M":
            times = times.tz_convert(getattr(clock, "tz", "UTC")).tz_localize(None)
        tick = NANOSECONDS[times.unit]
        step = next(s for s in _STEPS if s == tick or not (times.asi8 % (s // tick)).any())
        return Time(dtype, _portable(clock), holds == "date", step, on_wall=True)
    if column.dtype.kind == "b" or holds == "boolean":
        return Boolean(dtype, whole=True)
    values = Number().encode(column)
    whole = bool(((values == values.round()) | np.isnan(values)).all())
    digits = getattr(getattr(column.dtype, "pyarrow_dtype", None), "scale", None)
    return Number(dtype, whole, origin_of(column, 1) if whole else 0, digits)


def origin_of(column: pd.Series, ratio: int) -> int:
    """Return the lowest of long integers that lie ``ratio`` times their range from 0, or else 0."""
    values = column.dropna()
    if not len(values) or infer_dtype(values) not in ("integer", "decimal"):
        return 0
    low, high = int(values.min()), int(values.max())
    return low if min(abs(low), abs(high)) > max(ratio * (high - low), 2**45) else 0


def _portable(dtype: Any) -> Any:
    """Return a dtype's name, which outlives pandas' versions, if pandas rebuilds it from that."""
    dtype = dtype.subtype if isinstance(dtype, pd.SparseDtype) else dtype
    with suppress(TypeError, NotImplementedError):
        rebuilt = pandas_dtype(str(dtype))
        zones = {repr(getattr(one, "tz", None)) for one in (dtype, rebuilt)}
        if str(dtype) == "category" or (rebuilt == dtype and len(zones) == 1):
            return str(dtype)
    return dtype


# --- Choose a text column's categories, and notice text that should have been numbers.

MAX_CATEGORIES = 256
# Digits with any separators, perhaps with a currency or a unit: '1,25', '$ 1 200', '5%', a date.
_NUMBER_LIKE = r"\W{0,3}\d[\d\W]*(?:T\d[\d\W]*)?(?:[eE][-+]?\d+)?\s?[^\d\s]{0,5}"


def spelled_numbers(names: Any) -> np.ndarray:
    """Return the finite number that each text spells, or NaN."""
    values = np.asarray(pd.to_numeric(names, errors="coerce"), dtype=float)
    return np.where(np.isfinite(values), values, np.nan)


def mostly(numeric: np.ndarray, share: float) -> bool:
    """Say whether a column is numbers stored as text, given which of its distinct values are."""
    return len(numeric) > 10 and bool(numeric.mean() > share)


def categories_of(column: pd.Series) -> list[str]:
    """Return the commonest values as sorted text."""
    counts = pd.Series(category_names(column), dtype=object).value_counts().sort_index()
    values = counts.drop(MISSING, errors="ignore")
    numeric = ~np.isnan(spelled_numbers(values.index))
    number_like = numeric | values.index.astype(str).str.fullmatch(_NUMBER_LIKE)
    mostly_numbers = mostly(number_like, 0.8)
    advice = "If it holds numbers or dates, convert it with pd.to_numeric or pd.to_datetime."
    if mostly_numbers and numeric.mean() <= 0.8:
        advice = (
            f"Its values, such as {values.index[number_like & ~numeric][0]!r}, look like numbers "
            "or dates: read it with decimal=',' or thousands=, strip its unit, or use "
            "pd.to_datetime."
        )
    elif mostly_numbers and not numeric.all():
        advice = (
            f"Most of its values are numbers, but {values.index[~numeric][0]!r} is not: convert "
            "it with pd.to_numeric(column, errors='coerce')."
        )
    if values.sum() >= 20 and len(values) > 0.8 * values.sum():
        raise ValueError(
            f"Text column {column.name!r} has {len(values):,} different values in "
            f"{values.sum():,} rows, nearly one a row. If it is an identifier, drop it. {advice}"
        )
    if mostly_numbers and not isinstance(column.dtype, pd.CategoricalDtype):
        warn_data(
            f"Column {column.name!r} is text, so its values are read as categories with no "
            f"order. {advice} If they are categories, say so with astype('category')."
        )
    return sorted(counts.nlargest(MAX_CATEGORIES).index)


# --- Read a column of dates that came as text.


def parse_dates(column: pd.Series) -> tuple[str, pd.Series] | None:
    """Return the pattern that most of the texts have, and their dates. The others are missing.

    Where day and month could change places, the reading with the shorter range is taken.
    """
    texts, found = column.dropna().astype(str), []
    examples = texts.iloc[[0, -1]] if len(texts) else ()
    for pattern in dict.fromkeys(pattern for text in examples for pattern in _patterns(text)):
        utc = "%z" in pattern and texts.str[-5:].nunique() > 1  # the clocks changed
        found.append((pattern, pd.to_datetime(column, format=pattern, errors="coerce", utc=utc)))
    return min(found, key=lambda f: (-f[1].count(), f[1].max() - f[1].min()), default=None)


def _patterns(text: str) -> list[str]:
    with warnings.catch_warnings(action="ignore"):  # that the day came first
        pattern = guess_datetime_format(text)
    if pattern is None or pattern.startswith("%Y"):
        return [pattern] if pattern else []
    return [pattern, "%m".join(part.replace("%m", "%d") for part in pattern.split("%d"))]
