"""The kinds of column (`Number`, `Boolean`, `Time`, `Category`), and which one some text holds.

A type encodes a column's values as floats, with NaN for a missing one, and decodes floats to a
column of the original dtype. `describe` finds the type of a column that is not text. Which values
to keep, and how to scale them, is up to the caller.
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

from .spelling import merge_spellings
from .tables import (
    MISSING,
    as_times,
    category_names,
    is_text,
    is_time,
    numbers,
    parse_text,
    positions,
    unpacked,
    without_missing_words,
)

SECOND = 10**9  # steps of time are in nanoseconds
NANOSECONDS = {"s": SECOND, "ms": 10**6, "us": 10**3, "ns": 1}
_STEPS = [86_400 * SECOND, 3600 * SECOND, 60 * SECOND, *NANOSECONDS.values()]  # coarsest first
_YEAR_10000 = 253_402_300_800 * SECOND
_LAST_TICK = 2**63 - 2048  # a float that cannot round past the end of int64
_LONG_INTEGER = 2**45  # beyond this, a float64 has under eight bits to spare for fractions
MAX_CATEGORIES = 2048
_MANY_CATEGORIES = 256  # among more, a value of a single row gets no column of its own
_FEW_VALUES = 10  # so few whole numbers in a text column are codes
_LONG_CODE = 5  # digits
# What pandas cannot read without being told how: '1,250', '$ 12', '5%', '<0.5', '12 kg', '8:30'.
_NUMBER_IN_DRESS = r"[<>~$€£]?=? ?[-+]?\d+(?:[.,' :]\d+)* ?(?:%|[$€£]|°?[a-zA-Zµ/]{1,6})?"
_DATE_IN_DRESS = r"\d{1,4}([-/. ])(?:\d{1,2}|[a-zA-Z]{3,9})\1\d{1,4}(?:[ T].*)?"


@dataclass(frozen=True)
class Number:
    """Numbers.

    Integers too long for a float are encoded as their distance from ``origin``. ``digits`` is the
    number of decimal places of a column of ``Decimal``.
    """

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
            largest = {"i": 2**63 - 1, "u": 2**64 - 1}.get(pandas_dtype(self.dtype).kind, np.inf)
            exact = [None if np.isnan(v) else min(round(v) + self.origin, largest) for v in values]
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
    """Times, dates or durations, encoded as a count of steps, such as days since 1970.

    ``clock`` is a numpy or pandas dtype with their unit and time zone. With ``on_wall`` the steps
    are counted in local time, in which every midnight is a whole number of days, and else in UTC.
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
        ticks_per_step = self.step // tick
        last_step = _LAST_TICK // ticks_per_step
        steps, fraction = np.divmod(np.nan_to_num(values).clip(-last_step, last_step), 1)
        ticks = steps.astype(np.int64) * ticks_per_step
        ticks += np.rint(fraction * ticks_per_step).astype(np.int64)
        ticks[ticks == _YEAR_10000 // tick] -= 1  # a float rounds datetime.max up to it
        times = pd.Series(ticks.view(clock.base)).mask(np.isnan(values))
        if zone := getattr(clock, "tz", None):
            is_dst = np.ones(len(times), dtype=bool)
            times = times.dt.tz_localize(zone if self.on_wall else "UTC", is_dst, "shift_forward")
            times = times.dt.tz_convert(zone)
        return (times.dt.date if self.is_date else times).astype(self.dtype)


@dataclass(frozen=True)
class Category:
    """Categories, encoded as their positions in ``names``, or NaN for any other.

    ``values`` are the original objects, in the order of the column's dtype. Callers may reorder
    ``names``, which are the `category_names` of those values.
    """

    dtype: Any
    values: list[Any]
    names: list[str]
    ordered: bool

    @classmethod
    def of(cls, column: pd.Series) -> "Category":
        """Describe the values that a column holds, and no others that its dtype lists."""
        column = column.dropna()
        distinct = column[~pd.Index(category_names(column)).duplicated()]
        distinct = (
            distinct.sort_values() if isinstance(distinct.dtype, pd.CategoricalDtype) else distinct
        )
        ordered = bool(getattr(distinct.dtype, "ordered", False))
        return cls(
            _portable(distinct.dtype), distinct.tolist(), list(category_names(distinct)), ordered
        )

    def encode(self, column: pd.Series) -> np.ndarray:
        codes = positions(column, self.names, any_spelling=True)
        return np.where(codes < 0, np.nan, codes)

    def decode(self, values: np.ndarray) -> pd.Series:
        value_names = category_names(pd.Series(self.values, dtype=object))
        codes = np.append(positions(pd.Series(self.names), value_names), -1)
        codes = codes[np.nan_to_num(values, nan=-1).astype(int)]
        if str(self.dtype) == "category":
            return pd.Series(pd.Categorical.from_codes(codes, pd.Index(self.values), self.ordered))
        return pd.Series(
            pd.Series([*self.values, np.nan], dtype=object).to_numpy()[codes], dtype=self.dtype
        )


ColumnType = Number | Boolean | Time | Category


def describe(column: pd.Series) -> Number | Time:
    """Return the type of a column that is not text."""
    inferred, dtype = infer_dtype(column, skipna=True), _portable(column.dtype)
    if is_time(column):
        times, plain = as_times(column).dropna(), unpacked(column)
        clock = plain.dtype
        if clock.kind == "O":  # Python's own times, each with a zone of its own
            zones = {
                repr(zone): zone for zone in (getattr(v, "tzinfo", None) for v in plain.dropna())
            }
            zone = zones.popitem()[1] if len(zones) == 1 else "UTC"
            clock = times.dtype if times.dtype.kind == "m" else times.tz_convert(zone).dtype
        if clock.kind == "M":
            times = times.tz_convert(getattr(clock, "tz", "UTC")).tz_localize(None)
        tick = NANOSECONDS[times.unit]
        step = next(s for s in _STEPS if s == tick or not (times.asi8 % (s // tick)).any())
        return Time(dtype, _portable(clock), inferred == "date", step, on_wall=True)
    if column.dtype.kind == "b" or inferred == "boolean":
        return Boolean(dtype, whole=True)
    values = Number().encode(column)
    whole = bool(((values == values.round()) | np.isnan(values)).all())
    digits = getattr(getattr(column.dtype, "pyarrow_dtype", None), "scale", None)
    return Number(dtype, whole, origin_of(column, 1) if whole else 0, digits)


def origin_of(column: pd.Series, ratio: int) -> int:
    """Return what to subtract from long integers so that floats can tell them apart, or else 0.

    That is their minimum, if they lie more than ``ratio`` times their range away from zero.
    """
    values = column.dropna()
    if not len(values) or infer_dtype(values) not in ("integer", "decimal"):
        return 0
    low, high = int(values.min()), int(values.max())
    return low if min(abs(low), abs(high)) > max(ratio * (high - low), _LONG_INTEGER) else 0


def _portable(dtype: Any) -> Any:
    """Return a dtype's name, which other versions of pandas can unpickle, or else the dtype.

    The name is used only if pandas rebuilds the same dtype from it.
    """
    dtype = dtype.subtype if isinstance(dtype, pd.SparseDtype) else dtype
    with suppress(TypeError, NotImplementedError):
        rebuilt = pandas_dtype(str(dtype))
        zones = {repr(getattr(each, "tz", None)) for each in (dtype, rebuilt)}
        if str(dtype) == "category" or (rebuilt == dtype and len(zones) == 1):
            return str(dtype)
    return dtype


def spelled_numbers(names: Any) -> np.ndarray:
    """Return the finite number that each text spells, or NaN."""
    values = np.asarray(pd.to_numeric(names, errors="coerce"), dtype=float)
    return np.where(np.isfinite(values), values, np.nan)


def mostly(numeric: np.ndarray, share: float) -> bool:
    """Say whether a text column has over ten distinct values, of which over ``share`` are numbers.

    ``numeric`` has a flag for each distinct value.
    """
    return len(numeric) > _FEW_VALUES and bool(numeric.mean() > share)


def holds_quantities(column: pd.Series, refuse_codes: bool = True) -> bool:
    """Say whether a column of text holds numbers, dates or durations that `parse_text` reads.

    Numbers or dates in any other form are refused: as categories they would lose their order. So
    are long whole numbers of one length, which may be either, unless ``refuse_codes`` is False.
    A categorical column always holds categories.
    """
    if isinstance(column.dtype, pd.CategoricalDtype):
        return False
    distinct = pd.Series(pd.unique(category_names(column.dropna())), dtype=object)
    texts = without_missing_words(distinct).dropna()
    if texts.empty or texts.str.fullmatch(r"0\d+").any():  # a leading zero marks codes
        return False
    advice = "If they are categories, say so with astype('category')."
    try:
        parse_text(texts)
    except ValueError:
        dressed = texts.str.fullmatch(_NUMBER_IN_DRESS) | texts.str.fullmatch(_DATE_IN_DRESS)
        unread = np.isnan(spelled_numbers(texts))
        if not mostly(dressed.to_numpy(dtype=bool) | ~unread, 0.8):
            return False
        raise ValueError(
            f"Column {column.name!r} is text that mostly looks like numbers or dates, and "
            f"{texts[unread].iloc[0]!r} cannot be read as one. Convert it with pd.to_numeric or "
            f"pd.to_datetime, or read the file with decimal= or thousands=. {advice}"
        ) from None
    if not texts.str.fullmatch(r"\d+").all():
        return True
    if len(texts) <= _FEW_VALUES:
        return len(texts) < len(distinct)  # a word for "missing" is why they are text
    if texts.str.len().nunique() > 1 or len(texts.iloc[0]) < _LONG_CODE:
        return True
    if refuse_codes:
        raise ValueError(
            f"Column {column.name!r} is text such as {texts.iloc[0]!r}, which may be numbers, "
            f"dates or codes. Convert it with pd.to_numeric or pd.to_datetime. {advice} If it is "
            "an identifier, drop it."
        )
    return False


def with_text_read(table: pd.DataFrame, as_given: list[Any]) -> pd.DataFrame:
    """Return a table with its text as numbers or dates, or else in one spelling of each value."""
    table = table.copy(deep=False)
    for position, (name, column) in enumerate(table.items()):
        if name in as_given or not is_text(column):
            continue
        if holds_quantities(column, refuse_codes=False):
            table.isetitem(position, parse_text(column))
        else:
            table.isetitem(position, merge_spellings(column, f"Column {name!r}"))
    return table


def categories_of(column: pd.Series) -> list[str]:
    """Return the names of a column's categories, sorted. Refuse an identifier."""
    column = merge_spellings(column, f"Column {column.name!r}")
    counts = pd.Series(category_names(column), dtype=object).value_counts()
    values = counts.drop(MISSING, errors="ignore")
    if values.sum() >= 20 and len(values) > 0.8 * values.sum():
        raise ValueError(
            f"Text column {column.name!r} has {len(values):,} different values in "
            f"{values.sum():,} rows, nearly one a row. If it is an identifier, drop it. If it "
            "holds numbers or dates, convert it with pd.to_numeric or pd.to_datetime."
        )
    counts = counts[counts > 1] if len(counts) > _MANY_CATEGORIES else counts
    if len(counts) > MAX_CATEGORIES:
        raise ValueError(
            f"Text column {column.name!r} has {len(counts):,} values that repeat, and the limit is "
            f"{MAX_CATEGORIES:,}. If it is an identifier, drop it. Otherwise merge rare values, or "
            "encode it with scikit-learn's TargetEncoder."
        )
    return sorted(counts.index)


def parse_dates(column: pd.Series) -> tuple[str, pd.Series] | None:
    """Return the pattern that most of the texts have, and their dates. The others are missing.

    Where day and month could change places, the reading with the shorter range is taken.
    """
    texts = column.dropna().astype(str)
    examples = texts.iloc[[0, -1]] if len(texts) else ()
    readings = []
    for pattern in dict.fromkeys(pattern for text in examples for pattern in _patterns(text)):
        utc = "%z" in pattern and texts.str[-5:].nunique() > 1  # the clocks changed
        readings.append((pattern, pd.to_datetime(column, format=pattern, errors="coerce", utc=utc)))

    def rank(reading: tuple[str, pd.Series]) -> tuple[int, Any]:
        dates = reading[1]
        return -dates.count(), dates.max() - dates.min()

    return min(readings, key=rank, default=None)


def _patterns(text: str) -> list[str]:
    """Return the formats that a date may have: two, if its day and month could be swapped."""
    with warnings.catch_warnings(action="ignore"):  # that the day came first
        pattern = guess_datetime_format(text)
    if pattern is None or pattern.startswith("%Y"):
        return [pattern] if pattern else []
    return [pattern, "%m".join(part.replace("%m", "%d") for part in pattern.split("%d"))]
