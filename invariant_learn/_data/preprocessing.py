"""Scale, impute and encode a table, a chunk at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from .._base.warnings import warn_data
from .categories import MAX_CATEGORIES, categories_of
from .outliers import fences
from .tables import MISSING, Table, category_names, is_text, numbers, take

CLIP = 8.0
_CHUNK_VALUES, _SAMPLE_VALUES = 2**18, 2**19


@dataclass
class Preprocessor:
    """What scikit-learn's scaler and encoder learned, as arrays that outlive their versions.

    The output has the numeric columns first and then a one-hot block for each text column.
    Windows and images are scaled by channel. A missing number becomes its column's mean.
    ``origins`` holds, by position, what is first taken off integers too long for a float.
    """

    input_shape: tuple[int, ...]
    enabled: bool
    categories: dict[int, list[str]] = field(default_factory=dict)
    mean: np.ndarray = field(default_factory=lambda: np.zeros(0))
    scale: np.ndarray = field(default_factory=lambda: np.ones(0))
    origins: dict[int, int] = field(default_factory=dict)

    @classmethod
    def fit(
        cls,
        X: Table,
        rows: np.ndarray | None = None,
        weight: np.ndarray | None = None,
        enabled: bool = True,
    ) -> "Preprocessor":
        """Learn from the given rows of X (default all), which have the given weights."""
        self = cls(tuple(X.shape[1:]), enabled)
        if isinstance(X, pd.DataFrame):
            for position, (name, column) in enumerate(X.items()):
                if not is_text(column):
                    continue
                if not enabled:
                    raise ValueError(
                        f"Column {name!r} holds text or categories, which preprocess=False "
                        "leaves unencoded. Encode it yourself, or set preprocess=True."
                    )
                self.categories[position] = categories_of(
                    column if rows is None else column.iloc[rows]
                )
        if not enabled or not self.numeric:
            return self
        index = np.arange(X.shape[0]) if rows is None else rows
        count = min(len(index), max(64, _SAMPLE_VALUES // prod(self.input_shape)))
        sample = take(X, np.sort(np.random.default_rng(0).choice(index, count, replace=False)))
        self.origins = origins_of(sample, self.numeric)

        def moments(low: Any = -np.inf, high: Any = np.inf) -> tuple[np.ndarray, np.ndarray]:
            scaler = StandardScaler()
            for part in chunks(len(index), self.input_shape):
                values = _by_column(self.numbers(take(X, part if rows is None else rows[part])))
                values[(values < low) | (values > high)] = np.nan
                each = prod(self.input_shape[1:])
                _update(scaler, values, None if weight is None else weight[part].repeat(each))
            # scikit-learn takes a small spread far from zero for rounding error.
            spread = np.sqrt(scaler.var_)
            return scaler.mean_, np.where(spread > 1e-14 * abs(scaler.mean_), spread, scaler.scale_)

        mean, scale = moments()
        low, high = fences(_by_column(self.numbers(sample)), scale)
        if np.isfinite(low).any():
            mean, scale = moments(low, high)
            names = X.columns if isinstance(X, pd.DataFrame) else range(self.input_shape[0])
            warn_data(
                f"The columns {[names[self.numeric[i]] for i in np.flatnonzero(np.isfinite(low))]} "
                "hold a few values very far from all others. They were left out of the scaling, "
                "and are clipped. If they stand for a missing value, as -999 may, make them NaN."
            )
        self.mean, self.scale = (
            statistic.reshape(-1, *[1] * (len(self.input_shape) - 1)) for statistic in (mean, scale)
        )
        return self

    @property
    def true_mean(self) -> np.ndarray:
        """The mean in the input's own units."""
        return (
            self.mean + [float(self.origins.get(i, 0)) for i in self.numeric]
            if self.origins
            else self.mean
        )

    @property
    def numeric(self) -> list[int]:
        """The positions of the numeric columns."""
        return [i for i in range(self.input_shape[0]) if i not in self.categories]

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one row of output."""
        width = self.input_shape[0] + sum(len(names) - 1 for names in self.categories.values())
        return width, *self.input_shape[1:]

    def transform(self, part: Any) -> np.ndarray:
        """Return rows from `take` as float64."""
        if self.categories:
            part = pd.DataFrame(part)
        values = self.numbers(part)
        if self.enabled:
            values -= self.mean
            values /= self.scale
            np.clip(values, -CLIP, CLIP, out=values)
            values[np.isnan(values)] = 0
        elif np.isnan(values).any():
            raise ValueError("X contains NaN. Impute it yourself, or set preprocess=True.")
        if not self.categories:
            return values
        names = np.column_stack([category_names(part.iloc[:, i]) for i in self.categories])
        encoder = OneHotEncoder(
            categories=list(self.categories.values()), handle_unknown="ignore", sparse_output=False
        ).set_output(transform="default")
        one_hot = encoder.fit_transform(names)
        self._warn_if_new(part, names, one_hot)
        return np.hstack([values, one_hot])

    def as_numbers(self, part: Any) -> np.ndarray:
        """Return rows from `take` unscaled, with each category as its position, or -1, or NaN."""
        values = np.empty(part.shape)
        part = pd.DataFrame(part) if self.categories else part
        values[:, self.numeric] = replace(self, origins={}).numbers(part)
        for position, known in self.categories.items():
            names = category_names(part.iloc[:, position])
            values[:, position] = np.where(
                names == MISSING, np.nan, pd.Index(known).get_indexer(names)
            )
        return values

    def _warn_if_new(self, part: pd.DataFrame, names: np.ndarray, one_hot: np.ndarray) -> None:
        sizes = [len(known) for known in self.categories.values()]
        blocks = np.split(one_hot, np.cumsum(sizes)[:-1], axis=1)
        for position, block, values in zip(self.categories, blocks, names.T, strict=True):
            new = block.sum(1) == 0
            if len(new) >= 20 and block.shape[1] < MAX_CATEGORIES and new.mean() > 0.5:
                warn_data(
                    f"Most values of column {part.columns[position]!r}, such as "
                    f"{values[new][0]!r}, were not seen in fit and are ignored. Check their "
                    "spelling and spaces."
                )

    def numbers(self, part: Any) -> np.ndarray:
        """Return the numeric columns of rows from `take` as float64, less their origins."""
        names = None
        if self.origins:
            part = pd.DataFrame(part).copy(deep=False)
            for position, origin in self.origins.items():
                exact = part.iloc[:, position].astype(object)
                part.isetitem(position, exact.where(exact.notna(), np.nan) - origin)
        if isinstance(part, pd.DataFrame):
            part = part.iloc[:, self.numeric] if self.categories else part
            values, names = numbers(part), part.columns
        else:
            values = np.array(part, dtype=np.float64)
        if np.isinf(values).any():
            column = int(np.argwhere(np.isinf(values))[0, 1])
            raise ValueError(
                f"X contains infinity in column {column if names is None else names[column]!r}. "
                "Replace it with a finite value, or with NaN to have it imputed."
            )
        # Sums round by the layout, and training would amplify that between a frame and an array.
        return np.ascontiguousarray(values)


def _by_column(values: np.ndarray) -> np.ndarray:
    """Return a table as it is, and windows or images with one column for each channel."""
    return np.moveaxis(values, 1, -1).reshape(-1, values.shape[1])


def origins_of(sample: Any, numeric: list[int]) -> dict[int, int]:
    """Return a typical value of each column of integers whose differences a float would blur."""
    if sample.ndim != 2 or (isinstance(sample, np.ndarray) and sample.dtype.kind not in "iu"):
        return {}
    frame, origins = pd.DataFrame(sample), {}
    dtypes = frame.dtypes.tolist()
    for position in (i for i in numeric if dtypes[i].kind in "iuO"):
        values = frame.iloc[:, position].dropna()
        if len(values) and infer_dtype(values) in ("integer", "decimal"):
            low, high = int(values.min()), int(values.max())
            if min(abs(low), abs(high)) > max(2**40 * (high - low), 2**45):
                origins[position] = low
    return origins


def _update(scaler: StandardScaler, values: np.ndarray, weights: np.ndarray | None) -> None:
    """Call ``partial_fit``, which leaves NaN for good where a column has no value in a chunk."""
    empty = np.isnan(values).all(0)
    before = [np.copy(getattr(scaler, name, 0)) for name in ("mean_", "var_")]
    with np.errstate(all="ignore"):
        scaler.partial_fit(values, sample_weight=weights)
    if empty.any():
        scaler.mean_ = np.where(empty, before[0], scaler.mean_)
        scaler.var_ = np.where(empty, before[1], scaler.var_)
        scaler.scale_[empty] = np.sqrt(np.where(scaler.var_ > 0, scaler.var_, 1))[empty]


def chunks(n_rows: int, shape: tuple[int, ...]) -> Iterator[slice]:
    """Yield slices that cover the rows, each a few megabytes."""
    size = max(8, _CHUNK_VALUES // prod(shape))
    return (slice(start, start + size) for start in range(0, n_rows, size))
