"""Turn decoded rows back into the input's own columns, units and types."""

from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from .._inputs.preprocessing import Preprocessor
from .._inputs.tables import Table, category_names, numbers, take

_SAMPLE_VALUES = 2**21
_FEW = 5  # rows: a value that fewer share is somebody's own, and is never released


def describe(X: Table, preprocessor: Preprocessor) -> dict[str, Any]:
    """Return what `restore` needs to know about the input, as plain data."""
    count = min(X.shape[0], _SAMPLE_VALUES // int(np.prod(X.shape[1:])) + 2 * _FEW)
    sample = take(X, np.linspace(0, X.shape[0] - 1, count).astype(int))
    columns = None
    if isinstance(X, pd.DataFrame):
        columns = [
            _describe_column(X.iloc[:, i], preprocessor.categories.get(i))
            for i in range(X.shape[1])
        ]
        sample = numbers(sample.iloc[:, preprocessor.numeric])
    # Numbers stay within what was seen, short of the extremes. NaN is sorted last.
    ordered = np.sort(np.asarray(sample, dtype=float), axis=0)
    present = np.count_nonzero(~np.isnan(ordered), axis=0)
    margin = np.clip(np.maximum(present // 200, _FEW - 1), 0, (count - 1) // 2)
    low, high = (np.take_along_axis(ordered, i[None], 0)[0] for i in (margin, present - 1 - margin))
    return {"columns": columns, "low": np.where(present > 2 * margin, low, np.nan), "high": high}


def _describe_column(column: pd.Series, names: list[str] | None) -> dict[str, Any]:
    described: dict[str, Any] = {"dtype": str(column.dtype), "holds": types.infer_dtype(column)}
    if names is not None:
        counts = column.value_counts()
        common = counts.index[counts >= _FEW]
        value_of = dict(zip(category_names(pd.Series(common)), common.tolist(), strict=True))
        described["values"] = [value_of.get(name) for name in names]
        if isinstance(column.dtype, pd.CategoricalDtype):
            known = column.dtype.categories
            described["categories"] = known[known.isin(common)].tolist(), column.dtype.ordered
    return described


def restore(
    scaled: np.ndarray, like: Table, preprocessor: Preprocessor, described: dict[str, Any]
) -> Any:
    """Return scaled rows as a DataFrame with the index and columns of ``like``, or as an array."""
    numeric, start = preprocessor.numeric, len(preprocessor.numeric)
    values = scaled[:, :start]
    if preprocessor.enabled:
        values = values * preprocessor.scale + preprocessor.mean
    values = values.clip(described["low"], described["high"])
    if described["columns"] is None and not isinstance(like, pd.DataFrame):
        return values.astype(like.dtype if like.dtype == np.float32 else np.float64)
    kinds = described["columns"] or [{"dtype": "float64", "holds": "floating"}] * len(numeric)
    columns = {i: _typed(column, **kinds[i]) for i, column in zip(numeric, values.T, strict=True)}
    for position, names in preprocessor.categories.items():
        kind, chosen = kinds[position], scaled[:, start : start + len(names)].argmax(1)
        dtype = pd.CategoricalDtype(*kind["categories"]) if "categories" in kind else kind["dtype"]
        columns[position] = pd.Series(np.array(kind["values"], dtype=object)[chosen], dtype=dtype)
        start += len(names)
    frame = pd.DataFrame(dict(sorted(columns.items())))
    if not isinstance(like, pd.DataFrame):
        return frame.to_numpy()
    return frame.set_axis(like.index).set_axis(like.columns, axis=1)


def _typed(values: np.ndarray, dtype: str, holds: str) -> pd.Series:
    """Undo `numbers` for a column of this dtype, which held values of pandas' kind ``holds``."""
    column = pd.Series(values)
    if holds in ("date", "datetime", "datetime64"):
        zone = getattr(types.pandas_dtype(dtype), "tz", None)
        column = pd.to_datetime(column.round(), unit="s", utc=True).dt.tz_convert(zone)
        column = column.dt.date if holds == "date" else column
    elif holds == "timedelta64":
        column = pd.to_timedelta(column.round(3), unit="s")
    elif holds in ("boolean", "integer"):
        column = column.round().astype("boolean" if holds == "boolean" else "Int64")
    return column.astype(dtype)
