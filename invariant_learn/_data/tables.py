"""Tables and their columns, whatever container they came in.

`as_table` brings X into one of three forms without copying it, and `take` returns some of its
rows. The other functions look at one pandas column: they say whether it holds numbers, times or
text, and return it as floats or as names of categories that do not depend on its dtype.
"""

from numbers import Number
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types
from scipy import sparse

from .spelling import match_spellings

Table = Any  # an ndarray (perhaps memory-mapped), a DataFrame or a CSR matrix
MISSING = "<missing>"  # the name of the category of missing values

# What pandas' infer_dtype calls a column of Python objects that are numbers, or times.
_NUMBERS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
_TIMES = {"datetime", "datetime64", "date", "timedelta", "timedelta64"}
_DURATION = r"-?\d+ days \+?\d\d:\d\d:\d\d(?:\.\d+)?|P-?\d+DT\d+H\d+M[\d.]+S"  # as pandas writes
_BLANKS = {"", "n/a", "n.a.", "#n/a", "<na>", "null"}
_MISSING_WORDS = [
    *("", "-", "--", "?", ".", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "none"),
    *("missing", "unknown", "not available", "not done", "not measured", "not recorded"),
]


def as_array(values: Any) -> Any:
    """Return a torch tensor as an array, and anything else as it is."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        return (values.float() if "bfloat" in str(values.dtype) else values).numpy()
    return values


def to_pandas(values: Any) -> Any:
    """Return a polars or Arrow table or column as pandas', and anything else as it is."""
    if not hasattr(values, "to_pandas"):
        return values
    if not any(base.__module__.startswith("polars") for base in type(values).__mro__):
        return values.to_pandas()
    # polars' own conversion needs pyarrow, which polars does not install.
    if hasattr(values, "columns"):
        return pd.DataFrame({column.name: to_pandas(column) for column in values}, copy=False)
    dtype = values.dtype
    items = values.to_list() if dtype.is_nested() else values.to_numpy(writable=True)
    column = pd.Series(items, name=values.name, copy=False)
    if zone := getattr(dtype, "time_zone", None):
        return column.dt.tz_localize("UTC").dt.tz_convert(zone)
    if type(dtype).__name__ == "Enum":
        return column.astype(pd.CategoricalDtype(dtype.categories.to_list(), ordered=True))
    return column.astype("category") if type(dtype).__name__ == "Categorical" else column


def as_table(X: Any) -> Table:
    """Return X as a `Table` with at least one row and one column."""
    X = to_pandas(as_array(X))
    if sparse.issparse(X):
        X = sparse.csr_array(X)
    elif not isinstance(X, pd.DataFrame):
        array = np.asarray(X)
        # In a list of mixed rows, numpy would turn the numbers into text.
        X = np.asarray(X, dtype=object) if array.dtype.kind in "US" else array
    if X.ndim < 2:
        raise ValueError(
            f"Expected 2D array, got {X.ndim}D array instead. Reshape your data with "
            "X.reshape(-1, 1) if it has one column, or X.reshape(1, -1) if it is one row."
        )
    if 0 in X.shape:
        axis = "sample" if X.shape[0] == 0 else "feature"
        raise ValueError(
            f"Found array with 0 {axis}(s) (shape={X.shape}) while a minimum of 1 is required."
        )
    if isinstance(X, pd.DataFrame) and X.columns.has_duplicates:
        repeated = X.columns[X.columns.duplicated()].unique().tolist()
        raise ValueError(f"X has several columns named {repeated}. Rename or drop them.")
    dtypes = set(X.dtypes) if isinstance(X, pd.DataFrame) else {X.dtype}
    if any(dtype.kind == "c" for dtype in dtypes):
        raise ValueError("Complex data not supported. Pass real and imaginary parts as columns.")
    if isinstance(X, np.ndarray) and X.dtype.kind in "OMm" and X.ndim == 2:
        return pd.DataFrame(X)
    return X


def take(X: Table, rows: np.ndarray | slice) -> Any:
    """Return some rows, as a DataFrame or a dense array."""
    if isinstance(X, pd.DataFrame):
        return X.iloc[rows]
    return X[rows].toarray() if sparse.issparse(X) else X[rows]


def column_names(names: Any) -> list[Any]:
    """Return a parameter that names no column, one or several as a list."""
    return [] if names is None else list(names) if isinstance(names, list | tuple) else [names]


def unused(name: Any, taken: Any) -> Any:
    """Return ``name``, with underscores appended until it is not among the ``taken`` names."""
    while name in taken:
        name = f"{name}_"
    return name


def is_text(column: pd.Series) -> bool:
    """Say whether a column holds categories rather than quantities."""
    if column.dtype != object:
        return column.dtype.kind not in "biufMm" and not types.is_numeric_dtype(column)
    return types.infer_dtype(column, skipna=True) not in _NUMBERS | _TIMES


def is_time(column: pd.Series) -> bool:
    """Say whether a column holds times, dates or durations."""
    return column.dtype.kind in "Mm" or types.infer_dtype(column, skipna=True) in _TIMES


def unpacked(column: pd.Series) -> pd.Series:
    """Return the values of a categorical or sparse column, or Arrow's times, in a plain dtype."""
    if isinstance(column.dtype, np.dtype):
        return column
    values = column.array
    if isinstance(column.dtype, pd.ArrowDtype) and column.dtype.kind not in "biuf":
        values = values.__arrow_array__().to_pandas(date_as_object=False).array
    if isinstance(values, pd.Categorical):
        values = values.categories.array.take(values.codes, allow_fill=True)
    elif isinstance(column.dtype, pd.SparseDtype):
        values = values.to_dense()
    return pd.Series(values, name=column.name, copy=False)


def as_times(column: pd.Series) -> Any:
    """Return an index of durations, or of times in UTC. It keeps their unit, and so their range."""
    column = unpacked(column)
    column = parse_text(column) if is_text(column) else column
    if types.infer_dtype(column, skipna=True).startswith("timedelta"):
        return pd.TimedeltaIndex(column)
    return pd.DatetimeIndex(pd.to_datetime(column, utc=True, cache=False))


def is_missing_word(value: Any) -> bool:
    """Say whether a value, in a column of numbers or dates, is a text such as "unknown"."""
    return isinstance(value, str) and value.strip().lower() in _MISSING_WORDS


def is_blank(value: Any) -> bool:
    """Say whether a text cannot even be a label or an id. "none", "NA" and "Nan" can."""
    return isinstance(value, str) and (value.strip().lower() in _BLANKS or value in ("nan", "NaN"))


def without_missing_words(column: pd.Series) -> pd.Series:
    """Return a column as trimmed text, in which "n/a" and the like are missing."""
    texts = column.astype(object).map(lambda value: str(value).strip(), na_action="ignore")
    return texts.mask(texts.isna() | texts.astype(str).str.lower().isin(_MISSING_WORDS))


def parse_text(column: pd.Series) -> pd.Series:
    """Return a column of text as numbers, durations or ISO dates. Raise if it is none of them."""
    texts = without_missing_words(column)
    try:
        return pd.to_numeric(texts)
    except ValueError as error:
        if texts.dropna().str.fullmatch(_DURATION).all():
            return pd.to_timedelta(texts)
        if not texts.dropna().str.match(r"\d{4}-\d\d-\d\d").all():
            raise error
    zoned = texts.dropna().str.contains(r":\d\d(?:\.\d+)? ?(?:Z|[-+]\d\d:?\d*)$").any()
    return pd.to_datetime(texts, format="ISO8601", utc=bool(zoned))


def numbers(frame: pd.DataFrame) -> np.ndarray:
    """Return columns as floats, with NaN where a value is missing and times in seconds."""
    if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in set(frame.dtypes)):
        return frame.to_numpy(dtype=np.float64, copy=True)
    return np.column_stack([_column_numbers(column) for _, column in frame.items()])


def _column_numbers(column: pd.Series) -> np.ndarray:
    column = unpacked(column)
    try:
        column = parse_text(column) if is_text(column) else column
    except ValueError as error:
        raise ValueError(
            f"Column {column.name!r} held numbers in fit and now holds text ({error}). Convert "
            "it with pd.to_numeric, and leave missing values as NaN."
        ) from error
    if is_time(column):
        times = as_times(column)
        ticks_per_second = np.timedelta64(1, "s") / np.timedelta64(1, times.unit)
        return np.where(times.isna(), np.nan, times.asi8 / ticks_per_second)
    return column.to_numpy(dtype=np.float64, na_value=np.nan)


def refuse_infinity(values: np.ndarray, names: Any) -> None:
    """Raise if ``values`` holds infinity. ``names`` are the names of its columns."""
    if np.isinf(values).any():
        raise ValueError(
            f"X contains infinity in column {list(names)[np.argwhere(np.isinf(values))[0, 1]]!r}. "
            "Replace it with a finite value, or with NaN."
        )


def positions(column: pd.Series, names: Any, any_spelling: bool = False) -> np.ndarray:
    """Return the position of each row's category in ``names``, or -1 if it is not there."""
    if not any_spelling:
        return pd.Index(names, dtype=object).get_indexer(category_names(column))
    codes, given = pd.factorize(category_names(column))
    return match_spellings(given, names)[codes]


def category_names(column: pd.Series) -> np.ndarray:
    """Return a column as strings that do not depend on the dtype that pandas chose for it."""
    try:
        codes, values = pd.factorize(column)
    except TypeError as error:
        raise TypeError(
            f"Column {column.name!r} holds lists or other containers, but each argument must be "
            "a string or a number. Spread them over several columns."
        ) from error
    return np.array([*map(_name, values), MISSING], dtype=object)[codes]


def _name(value: Any) -> str:
    # One missing value turns a column of integers into floats.
    return str(value).removesuffix(".0") if isinstance(value, Number) else str(value)
