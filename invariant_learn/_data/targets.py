"""Labels, groups and weights, checked and turned into integer codes or floats.

`as_columns` reads any of them, from any container, as a DataFrame. The ``encode_`` functions give
each row's position among the sorted distinct values, and `recode` translates those positions to
the values that an earlier fit saw.
"""

from collections.abc import Mapping
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from sklearn.exceptions import DataConversionWarning

from .._warnings import warn
from .preprocessing import MISSING_CODES, is_missing_code, plausible_range
from .spelling import match_spellings, merge_spellings, normalize_id, normalize_text
from .tables import (
    as_array,
    is_blank,
    is_text,
    is_time,
    numbers,
    parse_text,
    to_pandas,
)

# The inputs in which letter case and stray spaces make no new value.
_MERGED = {"y", "y_true", "y_pred", "groups", "people", "split_groups", "all_groups", "recordings"}


def as_columns(values: Any, name: str, n_rows: int, *, complete: bool = True) -> pd.DataFrame:
    """Return one or more columns of the right length, by default with no missing value."""
    values = to_pandas(as_array(values))
    if isinstance(values, str) or np.isscalar(values):
        fix = (
            f"To take them from a column of X, set group_column= on the estimator. If all rows "
            f"are one group's, pass [{values!r}] * len(X)."
            if name == "groups"
            else "Pass the column itself, and not its name."
        )
        raise ValueError(f"{name} must hold one value for each row, not {values!r}. {fix}")
    if isinstance(values, pd.MultiIndex):
        values = values.to_frame(index=False)
    elif isinstance(values, Mapping):  # paired by position, like everything else
        columns = {key: as_columns(v, name, n_rows, complete=False) for key, v in values.items()}
        values = {key: column.iloc[:, 0].array for key, column in columns.items()}
    elif not isinstance(values, pd.DataFrame | pd.Series | pd.Index | pd.Categorical | list):
        values = np.asarray(values)
    frame = pd.DataFrame(values, copy=False)
    if len(frame) != n_rows:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: X has {n_rows:,} rows "
            f"and {name} has {len(frame):,}. Pass one value for each row."
        )
    frame = _without_blanks(frame) if name in _MERGED else frame
    missing = frame.isna().to_numpy().any(1)
    if complete and missing.any():
        raise ValueError(
            f"Input {name} contains NaN: {missing.sum():,} missing values (or such as 'n/a' or "
            f"-999), the first in row {missing.argmax()}. Drop those rows, or give them a value of "
            "their own."
        )
    if np.isinf(frame.select_dtypes("floating").to_numpy(dtype=float, na_value=0)).any():
        raise ValueError(f"Input {name} contains infinity. Drop those rows.")
    frame = frame.infer_objects()
    for position, (_, column) in enumerate(frame.items() if name in _MERGED else ()):
        if is_text(column):
            normalize = normalize_text if name.startswith("y") else normalize_id
            frame.isetitem(position, merge_spellings(column, name, normalize))
    return frame.infer_objects()


def _without_blanks(frame: pd.DataFrame) -> pd.DataFrame:
    """Make "n/a" missing, and -999 among numbers that are not negative. Categoricals are meant."""
    frame = frame.copy(deep=False)
    for position, (_, column) in enumerate(frame.items()):
        blanks: list[Any] = []
        if column.dtype.kind in "if" and (column < 0).any():
            negative = column[column < 0].unique().tolist()
            blanks = negative if set(negative) <= set(MISSING_CODES[MISSING_CODES <= -99]) else []
        elif column.dtype.kind == "O" and not isinstance(column.dtype, pd.CategoricalDtype):
            with suppress(TypeError):  # lists and the like, which the caller refuses
                blanks = list(filter(is_blank, column.unique()))
        if blanks:
            frame.isetitem(position, column.mask(column.isin(blanks)))
    return frame


def check_aligned(*columns: Any) -> None:
    """Refuse pandas objects with the same index in different orders.

    Either pairing may be meant: by index if one was sorted, by position if one's index was reset.
    """
    indexes = [column.index for column in columns if isinstance(column, pd.DataFrame | pd.Series)]
    for first, other in pairwise(indexes):
        if len(first) == len(other) and not first.equals(other) and first.isin(other).all():
            raise ValueError(
                "These pandas inputs have the same index in different orders. To pair their rows "
                "by index, align them, as in y.loc[X.index]. To pair them by position, pass "
                "y.to_numpy(), and likewise the groups."
            )


def _factorize(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's position in the sorted distinct values, and those values."""
    codes, distinct = pd.factorize(column)
    values = np.asarray(distinct)
    if values.dtype == object:
        values = np.asarray(pd.Series(values).infer_objects())
    try:
        order = np.argsort(values)
    except TypeError:  # mixed types have no order of their own
        order = np.argsort([repr(value) for value in values])
    return np.argsort(order).astype(np.int32)[codes], values[order]


def is_fractional(values: np.ndarray) -> bool:
    """Say whether any value is not a whole number."""
    return values.dtype.kind == "f" and bool((values != values.round()).any())


def too_varied(values: np.ndarray, n_rows: int) -> bool:
    """Say whether these distinct values are too many to be the categories of so many rows."""
    nearly_all = n_rows >= 50 and len(values) > 0.8 * n_rows
    return nearly_all or (is_fractional(values) and len(values) > min(50, max(n_rows / 5, 5)))


def encode_labels(y: Any, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's position in the sorted classes, and those classes."""
    frame = as_columns(y, "y", n_rows)
    if frame.shape[1] != 1:
        raise ValueError(f"y should be a 1d array of labels, got shape {frame.shape} instead.")
    _warn_if_column(y)
    codes, classes = _factorize(frame.iloc[:, 0])
    if is_fractional(classes):
        raise ValueError(
            "Unknown label type: continuous. y must hold classes: use a regressor, bin it with "
            "pd.qcut(y, 4, labels=False), or pass it as strings if these numbers are classes."
        )
    return codes, classes


def _warn_if_column(y: Any) -> None:
    if getattr(y, "ndim", None) == 2 or (isinstance(y, list) and isinstance(y[0], list)):
        warn(
            "A column-vector y was passed when a 1d array was expected. Please change the "
            "shape of y to (n_samples,), for example using ravel().",
            DataConversionWarning,
        )


def numeric_targets(frame: pd.DataFrame, refuse_codes: bool = True) -> np.ndarray:
    """Return a regressor's y, from `as_columns`, as floats."""
    for name, column in frame.items():
        with suppress(ValueError):
            parsed = parse_text(column) if is_text(column) else column
            column = parsed if parsed.count() == column.count() else column
        if column.notna().any() and (is_text(column) or is_time(column)):
            raise ValueError(
                f"y must hold numbers, and its column {name!r} holds {column.dtype} values such as "
                f"{column.iloc[0]!r}. Convert them to numbers, or use a classifier."
            )
    values = numbers(frame)
    coded = is_missing_code(values, plausible_range(values)) & (np.abs(values) >= 99)
    if refuse_codes and len(values) >= 20 and coded.any():
        raise ValueError(
            f"y holds {values[coded][0]:g}, far from its other values, like a code for a missing "
            "one. Leave those rows out. If it is a true value, change it a little."
        )
    return values


def one_target(y: Any, n_rows: int, complete: bool = True) -> np.ndarray:
    """Return a number for each row. Unless it must be ``complete``, a missing one is NaN."""
    frame = as_columns(y, "y", n_rows, complete=complete)
    if frame.shape[1] != 1:
        raise ValueError(
            f"y should be a 1d array, got shape {frame.shape} instead. Fit a model to each target."
        )
    _warn_if_column(y)
    return numeric_targets(frame)[:, 0]


def encode_groups(
    groups: Any, n_rows: int, name: str = "groups", check: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's position in the sorted groups, and those groups.

    Several columns stand for their combinations, which come back as tuples. ``check``
    refuses a column that looks continuous.
    """
    columns = [_factorize(column) for _, column in as_columns(groups, name, n_rows).items()]
    for codes, values in columns if check else ():
        if too_varied(values, n_rows) and np.bincount(codes).min() == 1:
            cure = (
                "Bin it, for example with pd.qcut(a, 5), or pass it as strings if the values name "
                "groups of several rows."
            )
            if isinstance(values[0], str):
                cure = "A group needs several rows. Pass something that rows share, such as a site."
            raise ValueError(
                f"{name} has {len(values):,} different values in {n_rows:,} rows, like a "
                f"continuous attribute or a row number. {cure}"
            )
    if len(columns) == 1:
        return columns[0]
    combinations, codes = np.unique(
        np.column_stack([c for c, _ in columns]), axis=0, return_inverse=True
    )
    parts = [values[combinations[:, i]].tolist() for i, (_, values) in enumerate(columns)]
    return codes.astype(np.int32).ravel(), np.fromiter(zip(*parts, strict=True), dtype=object)


def row_codes(frame: pd.DataFrame) -> np.ndarray:
    """Return a code for each distinct row. A missing value is a value like any other."""
    columns = np.column_stack([pd.factorize(column)[0] for _, column in frame.items()])
    return np.unique(columns, axis=0, return_inverse=True)[1].ravel()


def positions_in(known: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return where each value stands among the known ones, in whatever spelling, or -1."""
    return match_spellings(values.tolist(), known.tolist())


def spelled_as(classes: np.ndarray, y: Any) -> Any:
    """Return true labels as a metric should get them: each spelled as it is among ``classes``."""
    y = to_pandas(as_array(y))
    if not len(classes) or not isinstance(classes[0], str) or np.ndim(y) != 1:
        return y
    codes, given = pd.factorize(np.asarray(y, dtype=object), use_na_sentinel=False)
    positions = positions_in(classes, given)
    if (positions < 0).all() and not any(isinstance(label, str) for label in given):
        raise ValueError(
            f"y holds {given[:5].tolist()}, and the model's classes are {classes[:20].tolist()}. "
            "Pass labels like those that it learned."
        )
    return np.where(positions < 0, given, classes[positions])[codes]


def declared(values: Any, name: str) -> np.ndarray:
    """Return the ``classes`` or ``all_groups`` of ``partial_fit``, sorted as a fit sorts them."""
    if values is None:
        return np.empty(0)
    values = as_array(values)
    values = values if hasattr(values, "shape") and values.ndim > 1 else list(values)
    return encode_groups(values, len(values), name, check=False)[1]


def recode(codes: np.ndarray, values: np.ndarray, known: np.ndarray, name: str) -> np.ndarray:
    """Turn positions in ``values`` into positions in ``known``. Refuse a value not known."""
    positions = positions_in(known, values)
    if (positions < 0).any():
        raise ValueError(
            f"{name} holds {values[positions < 0][:5].tolist()}, which the first fit did not see "
            "or declare. Fit afresh, or make every value known to the first fit."
        )
    return positions[codes]


def check_weights(sample_weight: Any, n_rows: int) -> np.ndarray | None:
    """Return the weights as floats, or None for equal weights."""
    if sample_weight is None:
        return None
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    frame = as_columns(sample_weight, "sample_weight", n_rows)
    weight = frame.to_numpy(dtype=np.float64)
    if weight.shape[1] != 1 or (weight < 0).any():
        raise ValueError("sample_weight must hold one number for each row, none negative.")
    if not weight.any():
        raise ValueError("Sample weights must contain at least one non-zero number.")
    return weight[:, 0]
