"""Turn any table into a matrix of finite numbers for an attacker, losing nothing that may leak.

A model's own preprocessing may drop what it does not need. An attacker must not: a group can show
in which values are missing, in the digits inside a text, or in small differences beside one huge
value. Each of those gets columns of its own here.
"""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.stats import rankdata
from sklearn.feature_extraction.text import HashingVectorizer

from .._data.preprocessing import floats, origins_of
from .._data.tables import as_table, category_names, is_text, take
from .._data.targets import row_codes
from .._data.text import spelled_numbers

_MAX_DENSE_VALUES = 2**21  # a larger sparse matrix stays sparse
_MAX_INDICATORS = 1024  # for one text column
_FEW_CATEGORIES = 10  # up to this many, a text column's indicators say all there is to say
_MAX_CLASSES = 50  # numeric labels with more values are a regression's targets
_MAX_NUMBERS_IN_TEXT = 6  # enough for a date and a time
_HUGE = 1e100  # values are clipped to this, whose square still fits in a float


def as_matrix(X: Any, *, keep_sparse: bool = False) -> Any:
    """Return the table's numbers and encoded text, indicators of missing values, and some ranks."""
    X = as_table(X)
    if keep_sparse and sparse.issparse(X) and np.prod(X.shape) > _MAX_DENSE_VALUES:
        return _sparse_matrix(X)
    X = take(X, slice(None))
    X = X if isinstance(X, pd.DataFrame) else X.reshape(len(X), -1)
    columns = enumerate(X.items() if isinstance(X, pd.DataFrame) else ())
    text = {i: _encode_text(column) for i, (_, column) in columns if is_text(column)}
    numeric = [i for i in range(X.shape[1]) if i not in text]
    values = np.hstack([floats(X, numeric, origins_of(X, numeric)), *text.values()])
    missing = np.isnan(values)
    ranks = [rankdata(np.nan_to_num(values[:, i], nan=-np.inf)) for i in _heavy_tailed(values)]
    values = values.clip(-_HUGE, _HUGE)
    means = np.nansum(values, 0) / np.maximum((~missing).sum(0), 1)
    return np.column_stack([np.where(missing, means, values), missing[:, missing.any(0)], *ranks])


def label_matrix(y: pd.DataFrame) -> tuple[np.ndarray, np.ndarray | None]:
    """Return labels as an attacker's input, and their class codes (None for a regression)."""
    codes = row_codes(y)
    if codes.max() >= _MAX_CLASSES and not any(is_text(column) for _, column in y.items()):
        return as_matrix(y), None
    return pd.get_dummies(codes).to_numpy(dtype=float), codes


def _sparse_matrix(X: Any) -> Any:
    """Return a sparse matrix with NaN set to 0, and an indicator for each column that had one."""
    X = sparse.csr_array(X, dtype=np.float64, copy=True)
    if np.isinf(X.data).any():
        raise ValueError("The features contain infinity. Replace it with a finite value or NaN.")
    missing = X.copy()
    missing.data, X.data = np.isnan(X.data).astype(float), np.nan_to_num(X.data)
    missing.eliminate_zeros()
    return sparse.csr_matrix(sparse.hstack([X, missing[:, np.unique(missing.indices)]]))


def _heavy_tailed(values: np.ndarray) -> list[int]:
    """Return the columns in which a few far values would hide the rest after standardising."""
    filled = np.nan_to_num(values).clip(-_HUGE, _HUGE)
    low, high = np.quantile(filled, [0.4, 0.6], axis=0)
    positions = []
    # First a cheap test: the standard deviation dwarfs the width of the central fifth.
    for position in np.flatnonzero(filled.std(0) > 20 * (high - low)):
        distinct = np.unique(filled[:, position])
        if len(distinct) > 2:
            typical_gap = np.quantile(np.diff(distinct), 0.5, method="lower")
            range_if_evenly_spaced = len(distinct) * typical_gap
            if filled[:, position].std() > 3 * range_if_evenly_spaced:
                positions.append(int(position))
    return positions


def _encode_text(column: pd.Series) -> np.ndarray:
    """Return an indicator for each repeated value and, if there are many values, their content.

    The content is a value's place in the alphabet, its length, and the number that it spells.
    Where many spell none, it is also the numbers and the date inside, and the letter trigrams.
    """
    names = pd.Series(category_names(column), dtype=object)
    counts = names.value_counts()
    repeated = counts.index[counts > 1][:_MAX_INDICATORS]
    blocks = [pd.get_dummies(names.where(names.isin(repeated))).to_numpy(dtype=float)]
    if len(counts) <= _FEW_CATEGORIES and len(repeated) == len(counts):
        return blocks[0]
    codes, distinct = pd.factorize(names, sort=True)
    text = pd.Series(distinct, dtype=object)
    number = spelled_numbers(text.str.replace(",", "."))
    content = [np.arange(len(text)), text.str.len(), number]
    if np.isnan(number).mean() > 0.1:
        first_number = text.str.extract(r"(-?\d+(?:[.,]\d+)?)", expand=False).str.replace(",", ".")
        digit_runs = text.str.findall(r"[0-9]{1,18}")
        with warnings.catch_warnings(action="ignore"):  # about formats and time zones
            times = pd.to_datetime(text, errors="coerce", format="mixed", utc=True)
        integers = (digit_runs.str[i] for i in range(_MAX_NUMBERS_IN_TEXT))
        content += [first_number, *integers, times.rank()]
        mostly_unique, mostly_dates = len(repeated) < len(counts) / 2, times.notna().mean() >= 0.9
        if mostly_unique and not mostly_dates:
            trigrams = HashingVectorizer(analyzer="char", ngram_range=(3, 3), n_features=128)
            blocks.append(trigrams.transform(text).toarray()[codes])
    parsed = np.column_stack([spelled_numbers(values) for values in content])
    return np.hstack([*blocks, parsed[codes][:, ~np.isnan(parsed).all(0)]])
