"""Scale, impute and encode a table, a chunk at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np
import pandas as pd
from sklearn.preprocessing import StandardScaler

from .._warnings import warn_data
from .kinds import MAX_CATEGORIES, Number, categories_of, origin_of
from .tables import Table, is_text, numbers, positions, refuse_infinity, take

# --- Find the few wild values, such as -999, that would flatten the rest of a column when scaled.

_GAP = 3  # the empty stretch before a wild value, in ranges of the ordinary ones
_FLATTENED = 2  # how many times the wild values must multiply the spread to matter
_FEWEST_ROWS = 50


def fences(sample: np.ndarray, spread: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's limits for ordinary values. They are infinite if none is wild.

    ``spread`` is the standard deviation over all rows, of which the sample may lack the wild ones.
    A long tail has no gap, and a second mode has many values: neither is wild.
    """
    low, high = np.full((2, sample.shape[1]), [[-np.inf], [np.inf]])
    ordered, present = np.sort(sample, axis=0), np.count_nonzero(~np.isnan(sample), axis=0)
    middle_fifth = np.take_along_axis(ordered, np.outer([2, 3], present) // 5, 0)
    # A cheap test that nearly all ordinary columns pass. NaN, from an overflow, fails it.
    calm = spread <= 4 * np.ptp(middle_fifth, axis=0)
    for column in np.flatnonzero(~calm & (present >= _FEWEST_ROWS)):
        values = ordered[: present[column], column]
        first, last = _ordinary(values)
        ordinary = (values >= first) & (values <= last)
        below, above = (
            len(np.unique(part)) for part in (values[values < first], values[values > last])
        )
        share = 1 - ordinary.mean()
        few = max(below, above) <= 1 or share <= 0.01 or (below + above <= 4 and share <= 0.1)
        if (
            few
            and last > first
            and not spread[column] <= _FLATTENED * _rough_spread(values, ordinary)
        ):
            low[column], high[column] = first - _GAP * (last - first), last + _GAP * (last - first)
    return low, high


def _rough_spread(values: np.ndarray, ordinary: np.ndarray) -> float:
    """Return the spread of the ordinary values, with a margin if the sample showed no others."""
    return float(values[ordinary].std()) * (1 if not ordinary.all() else 10)


def _ordinary(values: np.ndarray) -> tuple[float, float]:
    """Return the ends of the stretch of sorted values that grows from their middle with no gap."""
    distinct = np.unique(values)
    low, high = np.searchsorted(distinct, values[[2 * len(values) // 5, 3 * len(values) // 5]])
    while True:
        reach = _GAP * (distinct[high] - distinct[low])
        if low == high:  # one value fills the middle: its nearest neighbour sets the scale
            reach = np.abs(np.delete(distinct, low) - distinct[low]).min(initial=np.inf)
        wider = (
            np.count_nonzero(distinct[low] - distinct > reach),
            np.count_nonzero(distinct - distinct[high] <= reach) - 1,
        )
        if wider == (low, high):
            return distinct[low], distinct[high]
        low, high = wider


CLIP = 8.0
_CHUNK_VALUES, _SAMPLE_VALUES = 2**18, 2**19


@dataclass
class Preprocessor:
    """The scaling and the categories of a table, as plain values.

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
    """Return a typical value of each column of integers whose differences a float would blur."""
    if sample.ndim != 2 or (isinstance(sample, np.ndarray) and sample.dtype.kind not in "iu"):
        return {}
    frame = pd.DataFrame(sample)
    kinds = [dtype.kind for dtype in frame.dtypes]
    found = {i: origin_of(frame.iloc[:, i], 2**40) for i in numeric if kinds[i] in "iuO"}
    return {i: origin for i, origin in found.items() if origin}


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
