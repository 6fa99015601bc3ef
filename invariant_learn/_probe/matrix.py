"""All that a table holds, as numbers that an attacker can use."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.stats import rankdata
from sklearn.feature_extraction.text import HashingVectorizer

from .._data.categories import spelled_numbers
from .._data.preprocessing import floats, origins_of
from .._data.tables import as_table, category_names, is_text, take
from .._data.targets import row_codes

_DENSE_VALUES = 2**21
_MOST_CATEGORIES, _MOST_CLASSES = 1024, 50
_HUGE = 1e100  # its square still fits in a float


def as_matrix(X: Any, *, keep_sparse: bool = False) -> Any:
    """Return finite floats that also say where values are missing, and what text spells out."""
    X = as_table(X)
    if keep_sparse and sparse.issparse(X) and np.prod(X.shape) > _DENSE_VALUES:
        return _sparse_matrix(X)
    X = take(X, slice(None))
    X = X if isinstance(X, pd.DataFrame) else X.reshape(len(X), -1)
    columns = enumerate(X.items() if isinstance(X, pd.DataFrame) else ())
    text = {i: _from_text(column) for i, (_, column) in columns if is_text(column)}
    numeric = [i for i in range(X.shape[1]) if i not in text]
    values = np.hstack([floats(X, numeric, origins_of(X, numeric)), *text.values()])
    missing = np.isnan(values)
    ranks = [rankdata(np.nan_to_num(values[:, i], nan=-np.inf)) for i in _flattened(values)]
    values = values.clip(-_HUGE, _HUGE)
    means = np.nansum(values, 0) / np.maximum((~missing).sum(0), 1)
    return np.column_stack([np.where(missing, means, values), missing[:, missing.any(0)], *ranks])


def label_matrix(y: pd.DataFrame) -> tuple[np.ndarray, np.ndarray | None]:
    """Return labels as an attacker's input, and as codes unless they are a regression's targets."""
    codes = row_codes(y)
    if codes.max() >= _MOST_CLASSES and not any(is_text(column) for _, column in y.items()):
        return as_matrix(y), None
    return pd.get_dummies(codes).to_numpy(dtype=float), codes


def _sparse_matrix(X: Any) -> Any:
    X = sparse.csr_array(X, dtype=np.float64, copy=True)
    if np.isinf(X.data).any():
        raise ValueError("The features contain infinity. Replace it with a finite value or NaN.")
    missing = X.copy()
    missing.data, X.data = np.isnan(X.data).astype(float), np.nan_to_num(X.data)
    missing.eliminate_zeros()
    return sparse.csr_matrix(sparse.hstack([X, missing[:, np.unique(missing.indices)]]))


def _flattened(values: np.ndarray) -> list[int]:
    """Return the columns in which scaling would let a few far values hide all the others."""
    filled = np.nan_to_num(values).clip(-_HUGE, _HUGE)
    low, high = np.quantile(filled, [0.4, 0.6], axis=0)
    found = []
    for position in np.flatnonzero(filled.std(0) > 20 * (high - low)):
        distinct = np.unique(filled[:, position])
        # The ordinary step between values, against their spread if they were evenly spaced.
        if len(distinct) > 2 and filled[:, position].std() > 3 * len(distinct) * _step(distinct):
            found.append(int(position))
    return found


def _step(distinct: np.ndarray) -> float:
    return float(np.quantile(np.diff(distinct), 0.5, method="lower"))


def _from_text(column: pd.Series) -> np.ndarray:
    """Return indicators of the repeated values and, if there are many values, their content."""
    names = pd.Series(category_names(column), dtype=object)
    counts = names.value_counts()
    repeated = counts.index[counts > 1][:_MOST_CATEGORIES]
    blocks = [pd.get_dummies(names.where(names.isin(repeated))).to_numpy(dtype=float)]
    if len(counts) <= 10 and len(repeated) == len(counts):
        return blocks[0]
    codes, values = pd.factorize(names, sort=True)
    text = pd.Series(values, dtype=object)
    number = spelled_numbers(text.str.replace(",", "."))
    content = [np.arange(len(text)), text.str.len(), number]  # first its place in the alphabet
    if np.isnan(number).mean() > 0.1:
        signed = text.str.extract(r"(-?\d+(?:[.,]\d+)?)", expand=False).str.replace(",", ".")
        runs = text.str.findall(r"[0-9]{1,18}")
        with warnings.catch_warnings(action="ignore"):  # about formats and time zones
            times = pd.to_datetime(text, errors="coerce", format="mixed", utc=True)
        content += [signed, *(runs.str[i] for i in range(6)), times.rank()]
        if len(repeated) < len(counts) / 2 and times.notna().mean() < 0.9:
            letters = HashingVectorizer(analyzer="char", ngram_range=(3, 3), n_features=128)
            blocks.append(letters.transform(text).toarray()[codes])
    parsed = np.column_stack([spelled_numbers(c) for c in content])
    return np.hstack([*blocks, parsed[codes][:, ~np.isnan(parsed).all(0)]])
