"""Scale, impute and encode a table, a chunk at a time."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np
import pandas as pd
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from .tables import MISSING, Table, category_names, is_text, numbers, take

CLIP = 8.0
MAX_CATEGORIES = 256
_CHUNK_VALUES = 2**18


@dataclass
class Preprocessor:
    """What scikit-learn's scaler and encoder learned, as arrays that outlive their versions.

    The output has the numeric columns first and then a one-hot block for each text column.
    Windows and images are scaled by channel. A missing number becomes its column's mean.
    """

    input_shape: tuple[int, ...]
    enabled: bool
    categories: dict[int, list[str]] = field(default_factory=dict)
    mean: np.ndarray = field(default_factory=lambda: np.zeros(0))
    scale: np.ndarray = field(default_factory=lambda: np.ones(0))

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
                self.categories[position] = _categories(
                    column if rows is None else column.iloc[rows]
                )
        if not enabled or not self.numeric:
            return self
        scaler = StandardScaler()
        for part in chunks(X.shape[0] if rows is None else len(rows), self.input_shape):
            values = self._numbers(take(X, part if rows is None else rows[part]))
            values = np.moveaxis(values, 1, -1).reshape(-1, values.shape[1])
            weights = None if weight is None else weight[part].repeat(prod(self.input_shape[1:]))
            _update(scaler, values, weights)
        self.mean, self.scale = (
            statistic.reshape(-1, *[1] * (len(self.input_shape) - 1))
            for statistic in (scaler.mean_, scaler.scale_)
        )
        return self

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
        values = self._numbers(part)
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

    def _warn_if_new(self, part: pd.DataFrame, names: np.ndarray, one_hot: np.ndarray) -> None:
        sizes = [len(known) for known in self.categories.values()]
        blocks = np.split(one_hot, np.cumsum(sizes)[:-1], axis=1)
        for position, block, values in zip(self.categories, blocks, names.T, strict=True):
            new = block.sum(1) == 0
            if len(new) >= 20 and block.shape[1] < MAX_CATEGORIES and new.mean() > 0.5:
                warnings.warn(
                    f"Most values of column {part.columns[position]!r}, such as "
                    f"{values[new][0]!r}, were not seen in fit and are ignored. Check their "
                    "spelling and spaces.",
                    stacklevel=2,
                )

    def _numbers(self, part: Any) -> np.ndarray:
        names = None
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
        return values


def _update(scaler: StandardScaler, values: np.ndarray, weights: np.ndarray | None) -> None:
    """Call ``partial_fit``, which leaves NaN for good where a column has no value in a chunk."""
    empty = np.isnan(values).all(0)
    before = [np.copy(getattr(scaler, name, 0)) for name in ("mean_", "var_")]
    with np.errstate(invalid="ignore", divide="ignore"):
        scaler.partial_fit(values, sample_weight=weights)
    if empty.any():
        scaler.mean_ = np.where(empty, before[0], scaler.mean_)
        scaler.var_ = np.where(empty, before[1], scaler.var_)
        scaler.scale_[empty] = np.sqrt(np.where(scaler.var_ > 0, scaler.var_, 1))[empty]


def chunks(n_rows: int, shape: tuple[int, ...]) -> Iterator[slice]:
    """Yield slices that cover the rows, each a few megabytes."""
    size = max(8, _CHUNK_VALUES // prod(shape))
    return (slice(start, start + size) for start in range(0, n_rows, size))


def _categories(column: pd.Series) -> list[str]:
    counts = pd.Series(category_names(column), dtype=object).value_counts().sort_index()
    values = counts.drop(MISSING, errors="ignore")
    numeric = pd.to_numeric(values.index, errors="coerce").notna()
    mostly_numbers = len(values) > 10 and numeric.mean() > 0.8
    advice = "If it holds numbers or dates, convert it with pd.to_numeric or pd.to_datetime."
    if mostly_numbers and not numeric.all():
        advice = (
            f"Most of its values are numbers, but {values.index[~numeric][0]!r} is not: convert "
            "it with pd.to_numeric(column, errors='coerce')."
        )
    if values.sum() >= 20 and len(values) > 0.8 * values.sum():
        raise ValueError(
            f"Text column {column.name!r} has {len(values):,} different values in "
            f"{values.sum():,} rows, nearly one a row. If it is an identifier, drop it. {advice}"
        )
    if mostly_numbers and not isinstance(column.dtype, pd.CategoricalDtype):
        warnings.warn(
            f"Column {column.name!r} is text, so its values are read as categories with no "
            f"order. {advice} If they are categories, say so with astype('category').",
            stacklevel=2,
        )
    return sorted(counts.nlargest(MAX_CATEGORIES).index)
