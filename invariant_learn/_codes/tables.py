"""Turn decoded rows back into the input's own columns, units and types."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from .._base.saving import plain
from .._data.kinds import SECOND, Boolean, Category, ColumnType, Number, Time, describe
from .._data.preprocessing import Preprocessor, floats
from .._data.tables import Table, category_names, take
from .._network.data import Data

_SAMPLE_VALUES = 2**21
_FEW = 5  # rows: a value that fewer share is somebody's own, and is never released


@dataclass(frozen=True)
class Layout:
    """The types of a DataFrame's columns, and the limits of its numbers. It is plain data."""

    columns: list[ColumnType]  # none for an array
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, data: Data, preprocessor: Preprocessor) -> "Layout":
        X = data.X
        rows = np.arange(X.shape[0]) if data.weight is None else np.flatnonzero(data.weight)
        count = min(len(rows), _SAMPLE_VALUES // int(np.prod(X.shape[1:])) + 4 * _FEW)
        sample = take(X, rows[np.linspace(0, len(rows) - 1, count).astype(int)])
        items = (X.iloc[rows, i] for i in range(X.shape[1])) if isinstance(X, pd.DataFrame) else ()
        columns = [
            _shared(column) if i in preprocessor.categories else _in_own_units(column)
            for i, column in enumerate(items)
        ]
        values = floats(sample, preprocessor.numeric, {})
        return cls(columns, _lower_limit(values), -_lower_limit(-values))

    @staticmethod
    def upgraded(saved: dict[str, Any], version: int) -> dict[str, Any]:
        """Formats 1 and 2 held each column's dtype, and pandas' word for its values."""
        if version > 2:
            return saved
        columns = [_upgraded(**column) for column in saved["columns"] or ()]
        return saved | {"columns": plain(list[ColumnType], columns)}

    def restore(self, scaled: np.ndarray, like: Table, preprocessor: Preprocessor) -> Any:
        """Return scaled rows as a DataFrame with the index and columns of ``like``, or an array."""
        scaled = scaled.reshape(-1, *preprocessor.shape)
        numeric, start = preprocessor.numeric, len(preprocessor.numeric)
        values = scaled[:, :start]
        if preprocessor.enabled:
            values = values * preprocessor.scale + preprocessor.true_mean
        values = values.clip(self.low, self.high)
        if not self.columns and not isinstance(like, pd.DataFrame):
            return values.astype(like.dtype if like.dtype == np.float32 else np.float64)
        # Some of Arrow's types cannot be made from their names in format 2, so those of X stand in.
        given = {str(d): d for d in getattr(like, "dtypes", ()) if isinstance(d, pd.ArrowDtype)}
        kinds = [replace(kind, dtype=given.get(kind.dtype, kind.dtype)) for kind in self.columns]
        kinds, columns = kinds or [Number()] * len(numeric), {}
        for i, column in zip(numeric, values.T, strict=True):
            if isinstance(kind := kinds[i], Time):  # whole seconds, or milliseconds of a duration
                column = column.round(3 if str(kind.clock).startswith("timedelta") else 0)
            columns[i] = kind.decode(column)
        for i, names in preprocessor.categories.items():
            chosen = scaled[:, start : start + len(names)].argmax(1)
            columns[i] = kinds[i].decode(kinds[i].encode(pd.Series(names))[chosen])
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


def _shared(column: pd.Series) -> Category:
    codes = pd.factorize(category_names(column))[0]
    return Category.of(column[np.bincount(codes)[codes] >= _FEW])


def _in_own_units(column: pd.Series) -> ColumnType:
    """Return the type that decodes what the network reads: times are seconds in UTC."""
    kind, holds = describe(column), pd.api.types.infer_dtype(column)
    if isinstance(kind, Time):
        return replace(kind, step=SECOND, on_wall=False)
    digits = 6 if holds == "decimal" and kind.digits is None else kind.digits
    return replace(kind, whole=holds == "integer", origin=0, digits=digits)


def _upgraded(dtype: str, holds: str, values: Any = None, categories: Any = None) -> ColumnType:
    if values is not None:
        known, ordered = categories or ([value for value in values if value is not None], False)
        return Category(dtype, known, list(category_names(pd.Series(known, dtype=object))), ordered)
    if holds.startswith("date"):
        return Time(dtype, "datetime64[s, UTC]" if "," in dtype else "M8[s]", holds == "date")
    if holds.startswith("timedelta"):
        return Time(dtype, "timedelta64[s]" if "[s]" in dtype else "timedelta64[ms]")
    digits = int(dtype.partition(",")[2].partition(")")[0] or 6) if holds == "decimal" else None
    return Boolean(dtype) if holds == "boolean" else Number(dtype, holds == "integer", 0, digits)
