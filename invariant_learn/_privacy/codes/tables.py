"""Turn decoded rows back into the input's own columns, units and types."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from ..._data.preprocessing import Preprocessor
from ..._data.tables import MISSING, Table, category_names, numbers, take
from ..._network.data import Data

_SAMPLE_VALUES = 2**21
_FEW = 5  # rows: a value that fewer share is somebody's own, and is never released


@dataclass(frozen=True)
class Layout:
    """The types of a DataFrame's columns, and the limits of its numbers. It is plain data."""

    columns: list[dict[str, Any]] | None
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, data: Data, preprocessor: Preprocessor) -> "Layout":
        X = data.X
        rows = np.arange(X.shape[0]) if data.weight is None else np.flatnonzero(data.weight)
        count = min(len(rows), _SAMPLE_VALUES // int(np.prod(X.shape[1:])) + 4 * _FEW)
        sample = take(X, rows[np.linspace(0, len(rows) - 1, count).astype(int)])
        columns = None
        if isinstance(X, pd.DataFrame):
            columns = [
                _describe_column(X.iloc[rows, i], preprocessor.categories.get(i))
                for i in range(X.shape[1])
            ]
            sample = numbers(sample.iloc[:, preprocessor.numeric])
        values = np.asarray(sample, dtype=float)
        return cls(columns, _lower_limit(values), -_lower_limit(-values))

    def restore(self, scaled: np.ndarray, like: Table, preprocessor: Preprocessor) -> Any:
        """Return scaled rows as a DataFrame with the index and columns of ``like``, or an array."""
        scaled = scaled.reshape(-1, *preprocessor.shape)
        numeric, start = preprocessor.numeric, len(preprocessor.numeric)
        values = scaled[:, :start]
        if preprocessor.enabled:
            values = values * preprocessor.scale + preprocessor.true_mean
        values = values.clip(self.low, self.high)
        if self.columns is None and not isinstance(like, pd.DataFrame):
            return values.astype(like.dtype if like.dtype == np.float32 else np.float64)
        kinds = self.columns or [{"dtype": "float64", "holds": "floating"}] * len(numeric)
        # Some of Arrow's types cannot be made from their names, so those of X stand in.
        given = {str(d): d for d in getattr(like, "dtypes", ()) if isinstance(d, pd.ArrowDtype)}
        columns = {
            i: _typed(column, given.get(kinds[i]["dtype"], kinds[i]["dtype"]), kinds[i]["holds"])
            for i, column in zip(numeric, values.T, strict=True)
        }
        for position, names in preprocessor.categories.items():
            kind, chosen = kinds[position], scaled[:, start : start + len(names)].argmax(1)
            dtype = given.get(kind["dtype"], kind["dtype"])
            dtype = pd.CategoricalDtype(*kind["categories"]) if "categories" in kind else dtype
            column = pd.Series(kind["values"], dtype=object).iloc[chosen].reset_index(drop=True)
            columns[position] = _as_type(column, dtype)
            start += len(names)
        frame = pd.DataFrame(dict(sorted(columns.items())))
        if not isinstance(like, pd.DataFrame):
            return frame.to_numpy()
        return frame.set_axis(like.index).set_axis(like.columns, axis=1)


def _lower_limit(values: np.ndarray) -> np.ndarray:
    """Return a mean of several low values, short of the lowest: it is no single row's own."""
    ordered, present = np.sort(values, axis=0), np.count_nonzero(~np.isnan(values), axis=0)
    margin = np.clip(np.maximum(present // 200, _FEW - 1), 0, (len(values) - 1) // 2)
    steps = np.arange(_FEW - 1).reshape(-1, *[1] * present.ndim)
    positions = np.minimum(margin + steps, np.maximum(present // 2, margin))
    limit = np.take_along_axis(ordered, positions, 0).mean(0)
    return np.where(present > 2 * margin, limit, np.nan)


def _describe_column(column: pd.Series, names: list[str] | None) -> dict[str, Any]:
    described: dict[str, Any] = {"dtype": str(column.dtype), "holds": types.infer_dtype(column)}
    if names is not None:
        found, first, counts = np.unique(
            category_names(column), return_index=True, return_counts=True
        )
        shared = (counts >= _FEW) & (found != MISSING)
        common = column.iloc[first[shared]].tolist()
        value_of = dict(zip(found[shared], common, strict=True))
        described["values"] = [value_of.get(name) for name in names]
        if isinstance(column.dtype, pd.CategoricalDtype):
            known = column.dtype.categories
            described["categories"] = known[known.isin(common)].tolist(), column.dtype.ordered
    return described


def _as_type(column: pd.Series, dtype: Any) -> pd.Series:
    if isinstance(dtype, pd.CategoricalDtype):
        codes = dtype.categories.astype(object).get_indexer(column)
        return pd.Series(pd.Categorical.from_codes(codes, dtype=dtype))
    return pd.Series(column.to_numpy(dtype=object), dtype=dtype)


def _typed(values: np.ndarray, dtype: Any, holds: str) -> pd.Series:
    """Undo `numbers` for a column of this dtype, which held values of pandas' kind ``holds``."""
    column = pd.Series(values)
    if holds in ("date", "datetime", "datetime64"):
        dtype = types.pandas_dtype(dtype)
        zone = getattr(getattr(dtype, "pyarrow_dtype", dtype), "tz", None)
        column = pd.to_datetime(column.round(), unit="s", utc=True).dt.tz_convert(zone)
        column = column.dt.date if holds == "date" else column
    elif holds in ("timedelta", "timedelta64"):
        column = pd.to_timedelta(column.round(0 if "[s]" in str(dtype) else 3), unit="s")
    elif holds == "boolean":
        column = column.round().astype("boolean")
    elif holds == "integer":  # through Python's integers, which hold any size
        column = pd.Series([None if np.isnan(v) else round(v) for v in values], dtype=object)
    elif holds == "decimal":
        digits = getattr(getattr(dtype, "pyarrow_dtype", None), "scale", 6)
        column = column.map(lambda value: round(Decimal(value), digits), na_action="ignore")
    return column.astype(dtype)
