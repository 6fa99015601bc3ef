"""Open an anonymizer that was saved with ``output="table"``, in formats 1 to 3.

Such a model decoded each code into a row in the columns of X. It opens as an anonymizer of codes,
and this file rebuilds those rows, one for each code, as its ``table_``. No fit makes a `Layout`.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import pandas_dtype

from .._base.saving import plain
from .._data.kinds import Boolean, Category, ColumnType, Number, Time
from .._data.tables import category_names
from .._network.network import FittedNetwork


@dataclass(frozen=True)
class Layout:
    """The types of the columns of X, and the limits that its decoded numbers are clipped to."""

    columns: list[ColumnType]  # empty if X was an array of numbers
    low: np.ndarray
    high: np.ndarray

    @staticmethod
    def upgraded(saved: dict[str, Any], version: int) -> dict[str, Any]:
        """Formats 1 and 2 held each column's dtype, and what ``infer_dtype`` called its values."""
        if version > 2:
            return saved
        columns = [_column_type(**column) for column in saved["columns"] or ()]
        return saved | {"columns": plain(list[ColumnType], columns)}

    def decode(self, codes: np.ndarray, network: FittedNetwork) -> pd.DataFrame | np.ndarray:
        """Return the row that the network's decoder gives for each code, in the units of X."""
        objective: Any = network.net.module_.objective
        preprocessor = network.preprocessor
        # A scaled row holds the numeric columns first, and then each category one-hot.
        scaled = objective.rebuild(codes).reshape(-1, *preprocessor.shape)
        start = len(preprocessor.numeric)
        numbers = scaled[:, :start]
        if preprocessor.enabled:
            numbers = numbers * preprocessor.scale + preprocessor.true_mean
        numbers = numbers.clip(self.low, self.high)
        if not self.columns:
            return numbers

        columns = {}
        for i, values in zip(preprocessor.numeric, numbers.T, strict=True):
            column_type = self.columns[i]
            if isinstance(column_type, Time):  # whole seconds, or milliseconds of a duration
                values = values.round(3 if str(column_type.clock).startswith("timedelta") else 0)
            columns[i] = column_type.decode(values)
        for i, names in preprocessor.categories.items():
            likeliest = scaled[:, start : start + len(names)].argmax(1)
            columns[i] = self.columns[i].decode(self.columns[i].encode(pd.Series(names))[likeliest])
            start += len(names)
        table = pd.DataFrame(dict(sorted(columns.items())))
        return table.set_axis(network.schema.columns.names or table.columns, axis=1)


def _column_type(dtype: str, holds: str, values: Any = None, categories: Any = None) -> ColumnType:
    """Return the type of a column as formats 1 and 2 described it."""
    column_type: ColumnType
    if values is not None:
        known, ordered = categories or ([value for value in values if value is not None], False)
        names = list(category_names(pd.Series(known, dtype=object)))
        column_type = Category(dtype, known, names, ordered)
    elif holds.startswith("date"):
        clock = "datetime64[s, UTC]" if "," in dtype else "M8[s]"
        column_type = Time(dtype, clock, holds == "date")
    elif holds.startswith("timedelta"):
        column_type = Time(dtype, "timedelta64[s]" if "[s]" in dtype else "timedelta64[ms]")
    elif holds == "boolean":
        column_type = Boolean(dtype)
    else:
        scale = dtype.partition(",")[2].partition(")")[0]  # the 2 of "decimal128(9, 2)"
        digits = int(scale or 6) if holds == "decimal" else None
        column_type = Number(dtype, holds == "integer", 0, digits)
    try:
        pandas_dtype(dtype)
    except (TypeError, NotImplementedError):  # pandas cannot make some Arrow types from a name
        return replace(column_type, dtype="object")
    return column_type
