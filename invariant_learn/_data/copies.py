"""Tell copies of a row from rows that agree by chance."""

import numpy as np
import pandas as pd
from scipy import sparse

from .people import count_people, pairs, turns
from .preprocessing import chunks
from .tables import Table, take

_FEW_VALUES = 50
_ENOUGH_FOR_A_PATTERN = 30


def find_units(X: Table, outcome: np.ndarray) -> np.ndarray:
    """Number the rows, with one number for all copies of a row.

    ``outcome`` codes each row's label and group. Equal rows of X are taken for copies, unless
    the table is so coarse that different people must coincide. That shows in equal rows with
    different outcomes, or in a few columns of few values. There, rows are copies only as far as
    the whole table repeats.
    """
    row = pd.factorize(_hashes(X))[0]
    whole = pd.factorize(pairs(row, outcome))[0]
    repeated = np.bincount(row)[row] > 1
    if not repeated.any():
        return row
    mixed = count_people(row, outcome)[row] > 1
    if mixed[repeated].mean() <= 0.5 and not _is_small_grid(X, row):
        return row
    counts = np.bincount(whole)
    times = np.gcd.reduce(counts) if len(counts) >= _ENOUGH_FOR_A_PATTERN else 1
    occurrence = turns(whole) // times
    return pd.factorize(pairs(occurrence, whole))[0]


def _hashes(X: Table) -> np.ndarray:
    if isinstance(X, pd.DataFrame):
        text = {name: str for name, dtype in X.dtypes.items() if dtype.kind == "O"}
        return pd.util.hash_pandas_object(X.astype(text), index=False).to_numpy()
    if sparse.issparse(X):
        X = X.sorted_indices()
        X.eliminate_zeros()
        spans = map(slice, X.indptr, X.indptr[1:])
        return np.array([hash((X.indices[s].tobytes(), X.data[s].tobytes())) for s in spans])
    parts = (X[part] for part in chunks(len(X), X.shape[1:]))
    return np.array([hash(row.tobytes()) for part in parts for row in part])


def _is_small_grid(X: Table, row: np.ndarray) -> bool:
    """Say whether the columns' values have fewer combinations than there are rows."""
    if np.prod(X.shape[1:]) > _FEW_VALUES:
        return False
    rows = take(X, np.unique(row, return_index=True)[1])
    frame = rows.astype(str) if isinstance(X, pd.DataFrame) else rows.reshape(len(rows), -1)
    values = pd.DataFrame(frame).nunique(dropna=False).to_numpy(dtype=float)
    return bool(values.max() <= _FEW_VALUES and values.prod() <= X.shape[0])
