"""Turn decoded rows back into the input's own columns, units and types."""

from typing import Any

import numpy as np
import pandas as pd

from .._inputs.preprocessing import Preprocessor
from .._inputs.tables import MISSING, Table, category_names, numbers, take

_SAMPLE_VALUES = 2**21


def describe(X: Table, preprocessor: Preprocessor) -> dict[str, Any]:
    """Return what `restore` needs to know about the input, as plain data."""
    count = min(X.shape[0], _SAMPLE_VALUES // int(np.prod(X.shape[1:])) + 2)
    sample = take(X, np.linspace(0, X.shape[0] - 1, count).astype(int))
    originals = {}
    for position, names in preprocessor.categories.items():
        column = X.iloc[:, position].drop_duplicates()
        value_of = dict(zip(category_names(column), column, strict=True)) | {MISSING: None}
        originals[position] = [value_of[name] for name in names]
    dtypes = None
    if isinstance(X, pd.DataFrame):
        dtypes, sample = list(map(str, X.dtypes)), numbers(sample.iloc[:, preprocessor.numeric])
    # Output is kept within what was seen, short of the extremes, which belong to someone.
    flat = pd.DataFrame(np.reshape(sample, (count, -1)), dtype=float)
    low, high = (flat.quantile(q).to_numpy().reshape(sample.shape[1:]) for q in (0.005, 0.995))
    return {"dtypes": dtypes, "originals": originals, "low": low, "high": high}


def restore(
    scaled: np.ndarray, like: Table, preprocessor: Preprocessor, described: dict[str, Any]
) -> Any:
    """Return scaled rows as a DataFrame with the index and columns of ``like``, or as an array."""
    numeric, start = preprocessor.numeric, len(preprocessor.numeric)
    values = scaled[:, :start]
    if preprocessor.enabled:
        values = values * preprocessor.scale + preprocessor.mean
    values = values.clip(described["low"], described["high"])
    if described["dtypes"] is None and not isinstance(like, pd.DataFrame):
        return values.astype(like.dtype if like.dtype == np.float32 else np.float64)
    dtypes = described["dtypes"] or ["float64"] * len(numeric)
    columns = {i: _typed(column, dtypes[i]) for i, column in zip(numeric, values.T, strict=True)}
    for position, originals in described["originals"].items():
        chosen = scaled[:, start : start + len(originals)].argmax(1)
        dtype, start = dtypes[position], start + len(originals)
        if dtype == "category":
            dtype = pd.CategoricalDtype([value for value in originals if value is not None])
        columns[position] = pd.Series(np.array(originals, dtype=object)[chosen], dtype=dtype)
    frame = pd.DataFrame(dict(sorted(columns.items())))
    if not isinstance(like, pd.DataFrame):
        return frame.to_numpy()
    return frame.set_axis(like.index).set_axis(like.columns, axis=1)


def _typed(values: np.ndarray, name: str) -> pd.Series:
    dtype, column = pd.api.types.pandas_dtype(name), pd.Series(values)
    if dtype.kind == "M":
        times = pd.to_datetime(column.round(), unit="s", utc=True)
        return times.dt.tz_convert(getattr(dtype, "tz", None)).astype(dtype)
    if dtype.kind == "m":
        return pd.to_timedelta(column.round(3), unit="s").astype(dtype)
    return (column.round() if dtype.kind in "biu" else column).astype(dtype)
