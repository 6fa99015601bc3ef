"""Collect drawn floats in a table of the real columns' types."""

from typing import Any

import numpy as np
import pandas as pd

from ..._data.kinds import ColumnType, Number
from .schema import ReleaseSchema


def _plain_dtype(kind: ColumnType) -> np.dtype | None:
    """Return a column's dtype if numpy's own cast turns its floats into its values."""
    dtype = pd.api.types.pandas_dtype(kind.dtype)
    plain = isinstance(dtype, np.dtype) and dtype.kind in "biuf"
    return dtype if plain and isinstance(kind, Number) and not kind.origin else None


class Collector:
    """The released table, filled a batch at a time with no copy of it in floats."""

    def __init__(self, schema: ReleaseSchema, n_rows: int) -> None:
        self.columns = [column.kind for column in schema.columns]
        dtypes = [_plain_dtype(kind) for kind in self.columns]
        self.block = None
        if dtypes[0] is not None and len(set(map(str, dtypes))) == 1:
            self.block = np.empty((n_rows, len(dtypes)), dtype=dtypes[0])
        else:
            self.stores = [np.empty(n_rows, dtype=dtype) for dtype in dtypes]

    def put(self, positions: np.ndarray | slice, rows: np.ndarray) -> None:
        if self.block is not None:
            self.block[positions] = rows[:, : len(self.columns)]
        else:
            for store, values in zip(self.stores, rows.T, strict=False):
                store[positions] = values

    def frame(self) -> pd.DataFrame:
        if self.block is not None:
            return pd.DataFrame(self.block, copy=False)
        typed: dict[int, Any] = {}
        for i, column in enumerate(self.columns):
            store = self.stores.pop(0)
            typed[i] = column.decode(store) if _plain_dtype(column) is None else store
        return pd.DataFrame(typed, copy=False)

    def array(self) -> np.ndarray:
        return self.frame().to_numpy() if self.block is None else self.block
