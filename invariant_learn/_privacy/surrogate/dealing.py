"""Draw rows for strata, hand them out to real rows, and collect them in a table."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from ..._data import randomness
from ..._data.kinds import ColumnType, Number
from ..._data.people import cells
from .generator import Generator
from .schema import ReleaseSchema

_BATCH_VALUES = 2**19
_BLOCK = 256  # assignment is cubic, so a person's rows of a stratum are matched so many at a time


def draws(
    generator: Generator, schema: ReleaseSchema, strata: np.ndarray, order: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield batches of positions, each with as many fresh rows of their stratum.

    No real row comes in here. That is the guarantee: whatever follows only reorders the draws.
    """
    width = len(schema.discrete)
    for part in cells(strata[order]):
        for batch in np.array_split(
            order[part], -(-len(part) // max(_BLOCK, _BATCH_VALUES // width))
        ):
            drawn = generator.draw(strata[batch[0]], randomness.normal(len(batch), width))
            yield batch, schema.settle(drawn)


def hand_out(real: np.ndarray, drawn: np.ndarray, people: np.ndarray) -> np.ndarray:
    """Return the order of the draws that best follows each person's rows. None changes owner."""
    order = np.arange(len(real))
    for own in cells(people):
        for block in np.array_split(own, -(-len(own) // _BLOCK)) if len(own) > 1 else ():
            agreement = _standard(real[block]) @ _standard(drawn[block]).T
            order[block] = block[linear_sum_assignment(_cost(agreement))[1]]
    return order


def _standard(rows: np.ndarray) -> np.ndarray:
    missing = np.isnan(rows)
    rows = np.where(missing, 0, rows)
    rows -= rows.sum(0) / np.maximum((~missing).sum(0), 1)
    rows[missing] = 0
    rows /= np.abs(rows).max(0).clip(1e-300)  # or squares may overflow
    return rows / np.linalg.norm(rows, axis=0).clip(1e-300)


def _cost(agreement: np.ndarray) -> np.ndarray:
    """Return costs with the same best assignment, which the solver finds sooner."""
    return agreement.max(0) - agreement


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

    def put(self, positions: np.ndarray, rows: np.ndarray) -> None:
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
