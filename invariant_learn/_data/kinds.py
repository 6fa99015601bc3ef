"""Turn one column of any type into floats, and floats back into that type."""

from typing import Any, TypedDict

import numpy as np
import pandas as pd
from pandas.api import types

from .tables import category_names, numbers

_EXACT = 2**52  # floats hold whole numbers up to here
_STEPS = [86_400 * 10**9, 3600 * 10**9, 60 * 10**9, 10**9, 10**6, 10**3, 1]  # in nanoseconds
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


class Column(TypedDict, total=False):
    """What a fit learned of one column, as plain data."""

    kind: str  # "number", "boolean", "time", "date", "duration" or "text"
    dtype: str
    whole: bool  # whether the floats are whole numbers
    origin: int  # taken from integers that are too large for floats
    unit: str  # of a time, which is counted in steps of so many units, in a zone or none
    step: int
    zone: str | None
    values: list[Any]  # the categories that may be released, in their own order
    names: list[str]  # their names and their positions in `values`, in the order of their codes
    positions: np.ndarray
    ordered: bool
    limits: tuple[float, float] | None  # None if no value may be released
    levels: np.ndarray | None  # the only numbers that it takes, if they are few
    has_gaps: bool
    about_row: bool  # False for what describes the person, or is an identifier


def describe(column: pd.Series) -> Column:
    """Return the type of a column that is not text."""
    holds, dtype = types.infer_dtype(column, skipna=True), column.dtype
    found = Column(kind="number", dtype=dtype_name(dtype), origin=0, whole=True)
    if dtype.kind in "Mm" or holds in ("date", "datetime", "datetime64"):
        times = _times(column)
        unit, zone = times.unit, getattr(times, "tz", None)
        steps = [s // _NANOSECONDS[unit] for s in _STEPS if s >= _NANOSECONDS[unit]]
        ticks = _ticks(times)[times.notna()]
        found["kind"] = "duration" if dtype.kind == "m" else "date" if holds == "date" else "time"
        found["step"] = next(step for step in steps if not (ticks % step).any())
        found["unit"], found["zone"] = unit, None if zone is None else str(zone)
        return found
    values = numbers(column.to_frame())[:, 0]
    values = values[~np.isnan(values)]
    found["whole"] = bool((values == values.round()).all())
    if dtype.kind == "b" or holds == "boolean":
        found["kind"] = "boolean"
    elif dtype.kind in "iu" and len(values) and np.ptp(values) < _EXACT < np.abs(values).max():
        found["origin"] = int(column.min())
    return found


def dtype_name(dtype: Any) -> str:
    """Return a name from which pandas rebuilds the dtype, or else its nearest plain kin."""
    if isinstance(dtype, pd.SparseDtype):
        return str(dtype.subtype)
    if isinstance(dtype, pd.ArrowDtype):
        name = str(dtype)
        if name.startswith(("decimal", "dictionary")):
            return "float64" if name.startswith("decimal") else "category"
        return "utf8[pyarrow]" if name == "string[pyarrow]" else name
    return f"string[{dtype.storage}]" if str(dtype) == "string" else str(dtype)


def is_plain(column: Column) -> bool:
    """Say whether numpy's own cast turns the column's floats into its values."""
    dtype = types.pandas_dtype(column["dtype"])
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf" and not column["origin"]


def _times(column: pd.Series) -> Any:
    if isinstance(column.dtype, pd.ArrowDtype):
        column = column.astype(object)
    if types.infer_dtype(column, skipna=True).startswith("timedelta"):
        return pd.TimedeltaIndex(column)
    zones = (
        {str(getattr(v, "tzinfo", None)) for v in column.dropna()} if column.dtype == object else ()
    )
    return pd.DatetimeIndex(pd.to_datetime(column, utc=len(zones) > 1))


def _ticks(times: Any) -> np.ndarray:
    """Return times as integers on the wall clock, where midnight is a whole day."""
    return (times.tz_localize(None) if isinstance(times, pd.DatetimeIndex) else times).asi8


def encode(values: pd.Series, column: Column) -> np.ndarray:
    """Return the values as floats. What is missing, or is no known category, is NaN."""
    if column["kind"] == "text":
        codes = pd.Index(column["names"], dtype=object).get_indexer(category_names(values))
        return np.where(codes < 0, np.nan, codes)
    if "step" in column:
        times = _times(values).as_unit(column["unit"])
        return np.where(times.isna(), np.nan, _ticks(times) / column["step"])
    if column["origin"] and values.dtype.kind in "iu":
        values = values.astype(object) - column["origin"]
        return values.to_numpy(dtype=np.float64, na_value=np.nan)
    return numbers(values.to_frame())[:, 0] - column["origin"]


def decode(values: np.ndarray, column: Column) -> pd.Series:
    """Undo `encode`. Whole numbers have been rounded already."""
    kind, missing = column["kind"], np.isnan(values)
    dtype = types.pandas_dtype(column["dtype"])
    if kind == "text":
        known = pd.Index(column["values"], dtype=None if dtype == "category" else object)
        codes = np.append(column["positions"], -1)[np.where(missing, -1, values).astype(int)]
        return pd.Series(pd.Categorical.from_codes(codes, known, column["ordered"])).astype(dtype)
    if "step" in column:
        return _decode_times(values, column).astype(dtype)
    if column["origin"] or (kind == "number" and column["whole"] and dtype == np.dtype(object)):
        exact = [None if np.isnan(v) else int(v) + column["origin"] for v in values.tolist()]
        return pd.Series(exact, dtype=dtype)
    if kind == "boolean":
        flags = pd.Series(values).astype("boolean")
        return (
            flags.astype(object).where(~missing, np.nan)
            if dtype.kind == "O"
            else flags.astype(dtype)
        )
    return pd.Series(values).astype(dtype)


def _decode_times(values: np.ndarray, column: Column) -> pd.Series:
    ticks = np.nan_to_num(values).astype(np.int64) * column["step"]
    kind = "m8" if column["kind"] == "duration" else "M8"
    times = pd.Series(ticks.view(f"{kind}[{column['unit']}]")).mask(np.isnan(values))
    if column["zone"] is not None:
        summer = np.ones(len(times), dtype=bool)
        times = times.dt.tz_localize(column["zone"], ambiguous=summer, nonexistent="shift_forward")
    return times.dt.date if column["kind"] == "date" else times
