"""Scale, impute and one-hot encode a table, a chunk of rows at a time.

`Preprocessor` learns each numeric column's mean and spread, and each text column's categories.
It never holds all of X as floats, so X may be sparse, or a memory map larger than memory.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np
import pandas as pd
from sklearn.preprocessing import StandardScaler

from .._warnings import warn_data
from .kinds import Number, origin_of
from .outliers import fences
from .tables import Table, is_text, numbers, positions, refuse_infinity, take
from .text import MAX_CATEGORIES, categories_of

CLIP = 8.0  # scaled values are clipped at this many standard deviations
_CHUNK_VALUES = 2**18  # in a chunk of rows: 2 MB of float64
_SAMPLE_VALUES = 2**19  # in the sample of rows that is searched for outliers
_LONG_RATIO = 2**40  # integers this many times their range from zero get an origin


@dataclass
class Preprocessor:
    """The scaling and the categories of a table, as plain values.

    The output has the numeric columns first and then a one-hot block for each text column.
    Windows and images are scaled by channel. A missing number becomes its column's mean.
    ``categories`` and ``origins`` are keyed by the position of a column. An origin is subtracted
    from integers that are too long for a float, before they are scaled.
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
                values_per_channel = prod(self.input_shape[1:])
                _update(
                    scaler,
                    values,
                    None if weight is None else weight[part].repeat(values_per_channel),
                )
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
        origins = [float(self.origins.get(i, 0)) for i in self.numeric]
        return self.mean + origins if self.origins else self.mean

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
        values = self.numbers(part)
        if not self.enabled and np.isnan(values).any():
            raise ValueError("X contains NaN. Impute it yourself, or set preprocess=True.")
        values, blocks = self.scaled(values) if self.enabled else values, self.one_hot(part)
        for position, block in zip(self.categories, blocks, strict=True):
            new = block.sum(1) == 0
            if len(new) >= 20 and block.shape[1] < MAX_CATEGORIES and new.mean() > 0.5:
                column = pd.DataFrame(part).iloc[new, position]
                warn_data(
                    f"Most values of column {column.name!r}, such as {str(column.iloc[0])!r}, "
                    "were not seen in fit and are ignored. Check their spelling and spaces."
                )
        return np.hstack([values, *blocks]) if blocks else values

    def scaled(self, values: np.ndarray) -> np.ndarray:
        """Scale, clip and impute the result of `numbers`, in place."""
        values -= self.mean
        values /= self.scale
        np.clip(values, -CLIP, CLIP, out=values)
        values[np.isnan(values)] = 0
        return values

    def one_hot(self, part: Any) -> list[np.ndarray]:
        """Return a block of flags for each text column. An unknown category sets none."""
        return [
            positions(pd.DataFrame(part).iloc[:, i], names)[:, None] == np.arange(len(names))
            for i, names in self.categories.items()
        ]

    def as_numbers(self, part: Any) -> np.ndarray:
        """Return rows from `take` unscaled, with each category as its position, or -1, or NaN."""
        values = np.empty(part.shape)
        values[:, self.numeric] = floats(part, self.numeric, {})
        for position, names in self.categories.items():
            column = pd.DataFrame(part).iloc[:, position]
            values[:, position] = np.where(column.isna(), np.nan, positions(column, names))
        return values

    def numbers(self, part: Any) -> np.ndarray:
        """Return the numeric columns of rows from `take` as float64, less their origins."""
        return floats(part, self.numeric, self.origins)


def floats(part: Any, numeric: list[int], origins: dict[int, int]) -> np.ndarray:
    """Return some columns of rows from `take` as float64, less their origins."""
    if isinstance(part, pd.DataFrame) or origins or len(numeric) < part.shape[1]:
        part = less_origins(pd.DataFrame(part), origins)
        part = part.iloc[:, numeric] if len(numeric) < part.shape[1] else part
        values = numbers(part)
    else:
        values = np.array(part, dtype=np.float64)
    refuse_infinity(values, getattr(part, "columns", numeric))
    # Sums round by the layout, and training would amplify that between a frame and an array.
    return np.ascontiguousarray(values)


def less_origins(frame: pd.DataFrame, origins: dict[int, int]) -> pd.DataFrame:
    """Return a table with the origins taken off the columns at their positions."""
    frame = frame.copy(deep=False)
    for position, origin in origins.items():
        frame.isetitem(position, Number(origin=origin).encode(frame.iloc[:, position]))
    return frame


def _by_column(values: np.ndarray) -> np.ndarray:
    """Return a table as it is, and windows or images with one column for each channel."""
    return np.moveaxis(values, 1, -1).reshape(-1, values.shape[1])


def origins_of(sample: Any, numeric: Iterable[int]) -> dict[int, int]:
    """Return, by position, the origin of each column of integers too long for a float."""
    if sample.ndim != 2 or (isinstance(sample, np.ndarray) and sample.dtype.kind not in "iu"):
        return {}
    frame = pd.DataFrame(sample)
    dtype_kinds = [dtype.kind for dtype in frame.dtypes]
    origins = {
        i: origin_of(frame.iloc[:, i], _LONG_RATIO) for i in numeric if dtype_kinds[i] in "iuO"
    }
    return {i: origin for i, origin in origins.items() if origin}


def _update(scaler: StandardScaler, values: np.ndarray, weights: np.ndarray | None) -> None:
    """Add a chunk to a scaler, and keep the statistics of a column that is empty in this chunk.

    ``partial_fit`` alone would turn those into NaN, and no later chunk would mend them.
    """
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
