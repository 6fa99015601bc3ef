"""Clip, scale, impute and one-hot encode a table, a chunk of rows at a time.

`Preprocessor` learns each numeric column's mean and spread, and each text column's categories.
It never holds all of X as floats, so X may be sparse, or a memory map larger than memory.

A few wild values would flatten a scaled column, so they are clipped. The ordinary values are the
stretch that grows from the middle of the sorted column until it meets a wide gap. What lies beyond
is wild if it is rare, or just a few distinct values. So a long tail, which has no gap, is not wild,
and nor is a second mode, which has many values.
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.preprocessing import StandardScaler

from .._warnings import warn_data
from .kinds import Number, categories_of, holds_quantities, origin_of
from .tables import Table, is_text, is_time, numbers, parse_text, positions, refuse_infinity, take

_GAP = 3  # the empty stretch before a wild value, in ranges of the ordinary ones
_FLATTENED = 2  # how many times the wild values must multiply the spread to matter
_FEWEST_ROWS = 50  # with fewer, gaps occur by chance

_NINES = [-1, -9, *(sign * (10**n - 1) for n in range(2, 8) for sign in (1, -1))]
# Beside 999, these say why a value is missing: 998, 997, 888 and 777. Alone, they are values.
_NEIGHBOURS = [
    sign * code
    for nines in (10**n - 1 for n in range(2, 8))
    for code in (nines - 1, nines - 2, nines // 9 * 8, nines // 9 * 7)
    for sign in (1, -1)
]
MISSING_CODES = np.array([*_NINES, *(code for code in _NEIGHBOURS if not 0 < code < 99)])
_FEW_VALUES = 25  # so few may be a list of prices, in which 99 is just another
_UNIT_RATIOS = np.array([60, 100, 1000, 3600, 60_000, 86_400, 1e6, 1e9])
CLIP = 8.0  # scaled values are clipped at this many standard deviations
_UNUSUAL = 3.0  # standard deviations
_CHUNK_VALUES = 2**18  # in a chunk of rows: 2 MB of float64
_SAMPLE_VALUES = 2**19  # in the sample of rows that is searched for outliers
_LONG_RATIO = 2**40  # integers this many times their range from zero get an origin
_MANY_ROWS = 20  # to tell that a whole column is unlike the one in fit


def plausible_range(sample: np.ndarray) -> np.ndarray:
    """Return the limits, as (2, columns), beyond which -999 or the like means "missing"."""

    def without(codes: list[int]) -> np.ndarray:
        values = np.where(np.isin(sample, codes), np.nan, sample)
        return plausible_around(np.fmin.reduce(values, axis=0), np.fmax.reduce(values, axis=0))

    narrow = without(_NINES + _NEIGHBOURS)
    is_coded = ((sample < narrow[0]) | (sample > narrow[1])) & np.isin(sample, _NINES[2:])
    return np.where(is_coded.any(0), narrow, without(_NINES))


def _doubtful_code(values: np.ndarray, limit: float, up_to: float = 0) -> float:
    """Return a column's largest code above its limit that may be a true value, or else 0.

    It may if it is not far larger than the other values, and those are few or it is ``up_to`` this.
    """
    others, codes = np.unique(values[values <= limit]), values[values > limit]
    largest = np.inf if len(others) <= _FEW_VALUES else up_to
    return codes[codes <= min(largest, 100 * others.max(initial=0))].max(initial=0)


def plausible_around(low: Any, high: Any) -> np.ndarray:
    """Return the `plausible_range` of columns whose true values reach from low to high."""
    with np.errstate(over="ignore", invalid="ignore"):
        gap = np.where(high > low, _GAP * (high - low), np.inf)
        # Where no value is negative, -99 or -77 is a code however wide the column is.
        lowest = np.where((low >= 0) & (high > low), np.maximum(low - gap, -76), low - gap)
        return np.array([np.fmax(lowest, -np.inf), np.fmin(high + gap, np.inf)])


def is_missing_code(values: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Mark the values that are one of `MISSING_CODES`, outside their `plausible_range`."""
    marked = (values < limits[0]) | (values > limits[1])
    marked[marked] = np.isin(values[marked], MISSING_CODES)
    return marked


def missing_codes(X: Table) -> dict[int, np.ndarray]:
    """Return a mask of the codes such as -999, for the position of each column that has any."""
    frame = pd.DataFrame(X, copy=False) if isinstance(X, np.ndarray) and X.ndim == 2 else X
    if not isinstance(frame, pd.DataFrame) or len(frame) < _MANY_ROWS:
        return {}
    numeric, masks = np.array([dtype.kind in "iuf" for dtype in frame.dtypes]), {}
    plain = numeric & [isinstance(dtype, np.dtype) for dtype in frame.dtypes]
    part = frame if plain.all() else frame.iloc[:, plain]
    numeric[plain] = part.min().isin(MISSING_CODES) | part.max().isin(MISSING_CODES)  # or has none
    for position in np.flatnonzero(numeric).tolist():
        values = numbers(frame.iloc[:, [position]])
        masks[position] = is_missing_code(values, plausible_range(values))[:, 0]
    return {position: mask for position, mask in masks.items() if mask.any()}


def without_missing_codes(X: Table, as_given: Collection[Any]) -> Table:
    """Return X with its plain codes such as -999 missing, except in the columns ``as_given``."""
    masks = {i: mask for i, mask in missing_codes(X).items() if _names(X)[i] not in as_given}
    if not masks:
        return X
    frame = pd.DataFrame(X, copy=False).copy(deep=False)
    for position, mask in masks.items():
        values = numbers(frame.iloc[:, [position]])
        doubtful = _doubtful_code(values, plausible_range(values)[1, 0])
        mask = mask & ~((values > 0) & (values <= doubtful))[:, 0]
        frame.isetitem(position, frame.iloc[:, position].mask(mask))
    return frame if isinstance(X, pd.DataFrame) else frame.to_numpy()


def fences(sample: np.ndarray, spread: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's limits for ordinary values. They are infinite if none is wild.

    ``spread`` is the standard deviation over all rows, of which the sample may lack the wild ones.
    """
    low, high = np.full((2, sample.shape[1]), [[-np.inf], [np.inf]])
    ordered, n_present = np.sort(sample, axis=0), np.count_nonzero(~np.isnan(sample), axis=0)
    middle_fifth = np.take_along_axis(ordered, np.outer([2, 3], n_present) // 5, 0)
    # A cheap test that nearly all ordinary columns pass. NaN, from an overflow, fails it.
    is_compact = spread <= 4 * np.ptp(middle_fifth, axis=0)
    for column in np.flatnonzero(~is_compact & (n_present >= _FEWEST_ROWS)):
        values = ordered[: n_present[column], column]
        first, last = _ordinary_range(values)
        is_ordinary = (values >= first) & (values <= last)
        n_below = len(np.unique(values[values < first]))
        n_above = len(np.unique(values[values > last]))
        share = 1 - is_ordinary.mean()
        are_few = (
            max(n_below, n_above) <= 1 or share <= 0.01 or (n_below + n_above <= 4 and share <= 0.1)
        )
        if len(np.unique(values[is_ordinary])) == 2 and (first % 1 or last % 1) and share > 0.01:
            continue  # a rating, and the mean that was imputed beside it
        # If the sample shows no wild value, only a far larger spread over all rows is evidence.
        ordinary_spread = values[is_ordinary].std() * (10 if is_ordinary.all() else 1)
        if are_few and last > first and not spread[column] <= _FLATTENED * ordinary_spread:
            low[column], high[column] = first - _GAP * (last - first), last + _GAP * (last - first)
    return low, high


def _ordinary_range(values: np.ndarray) -> tuple[float, float]:
    """Return the ends of the stretch of sorted values that grows from their middle with no gap."""
    distinct = np.unique(values)
    low, high = np.searchsorted(distinct, values[[2 * len(values) // 5, 3 * len(values) // 5]])
    while True:
        widest_gap = _GAP * (distinct[high] - distinct[low])
        if low == high:  # one value fills the middle: its nearest neighbour sets the scale
            widest_gap = np.abs(np.delete(distinct, low) - distinct[low]).min(initial=np.inf)
        wider = (
            np.count_nonzero(distinct[low] - distinct > widest_gap),
            np.count_nonzero(distinct - distinct[high] <= widest_gap) - 1,
        )
        if wider == (low, high):
            return distinct[low], distinct[high]
        low, high = wider


@dataclass
class Preprocessor:
    """The scaling and the categories of a table, as plain values.

    The output has the numeric columns first and then a one-hot block for each text column.
    Windows and images are scaled by channel. A missing number becomes its column's mean.
    ``categories`` and ``origins`` are keyed by the position of a column. An origin is subtracted
    from integers that are too long for a float, before they are scaled.

    A column that must not count has no categories, and one that did not vary has an infinite
    scale, so neither affects the output. ``times`` are the positions of dates and durations; it is
    None in a model of format 3 or earlier, which matches categories by their exact spelling.
    ``limits`` is a table's `plausible_range`, widened to take in a code that may be a true value.
    ``lowest`` is the first percentile of each of its numeric columns.
    """

    input_shape: tuple[int, ...]
    enabled: bool
    categories: dict[int, list[str]] = field(default_factory=dict)
    mean: np.ndarray = field(default_factory=lambda: np.zeros(0))
    scale: np.ndarray = field(default_factory=lambda: np.ones(0))
    origins: dict[int, int] = field(default_factory=dict)
    times: list[int] | None = None
    limits: np.ndarray | None = None
    lowest: np.ndarray | None = None

    _added: ClassVar[dict[str, Any]] = {"times": None, "limits": None, "lowest": None}

    @classmethod
    def fit(
        cls,
        X: Table,
        rows: np.ndarray | None = None,
        weight: np.ndarray | None = None,
        enabled: bool = True,
        unused: Collection[int] = (),
    ) -> "Preprocessor":
        """Learn from the given rows of X (default all), but not from the ``unused`` columns."""
        self = cls(tuple(X.shape[1:]), enabled, times=[])
        self._learn_types(X, rows, unused)
        if enabled and self.numeric:
            self._learn_scaling(X, rows, weight)
        return self

    def extended(self, X: Table) -> "Preprocessor":
        """Return a copy that also scales the columns which did not vary before, and do in X."""
        if not (idle := np.isinf(self.scale)).any():
            return self
        later = replace(self)
        later._learn_scaling(X, None, None)
        return replace(
            self,
            mean=np.where(idle, later.mean, self.mean),
            scale=np.where(idle, later.scale, self.scale),
        )

    def _learn_types(self, X: Table, rows: np.ndarray | None, unused: Collection[int]) -> None:
        assert self.times is not None
        if unused and (not self.enabled or len(unused) == X.shape[1]):
            raise ValueError(
                f"Column {_names(X)[min(unused)]!r} of X holds the groups or a saved row number, "
                "which must not be a feature. Drop it, or name it with group_column=."
            )
        self.categories = {position: [] for position in unused}
        for position, (name, column) in enumerate(X.items() if hasattr(X, "columns") else ()):
            if position in unused:
                continue
            if is_text(column) and not holds_quantities(column):
                if not self.enabled:
                    raise ValueError(
                        f"Column {name!r} holds text or categories, which preprocess=False "
                        "leaves unencoded. Encode it yourself, or set preprocess=True."
                    )
                self.categories[position] = categories_of(
                    column if rows is None else column.iloc[rows]
                )
            elif _holds_times(column):
                self.times.append(position)
        varied = self.numeric or any(len(names) > 1 for names in self.categories.values())
        self.categories = {
            position: [] if len(names) == 1 and varied else names
            for position, names in sorted(self.categories.items())
        }

    def _learn_scaling(self, X: Table, rows: np.ndarray | None, weight: np.ndarray | None) -> None:
        index = np.arange(X.shape[0]) if rows is None else rows
        count = min(len(index), max(64, _SAMPLE_VALUES // prod(self.input_shape)))
        sample = take(X, np.sort(np.random.default_rng(0).choice(index, count, replace=False)))
        self.origins, self.limits = origins_of(sample, self.numeric), None
        top = self._learn_limits(self.numbers(sample)) if X.ndim == 2 else np.inf

        def moments(low: Any = -np.inf, high: Any = np.inf) -> tuple[np.ndarray, np.ndarray]:
            scaler = StandardScaler()
            for part in chunks(len(index), self.input_shape):
                values = _by_column(self.numbers(take(X, part if rows is None else rows[part])))
                values[(values < low) | (values > np.minimum(high, top))] = np.nan
                values_per_channel = prod(self.input_shape[1:])
                _update(
                    scaler,
                    values,
                    None if weight is None else weight[part].repeat(values_per_channel),
                )
            spread = np.sqrt(scaler.var_)
            return scaler.mean_, np.where(spread <= 1e-14 * abs(scaler.mean_), np.inf, spread)

        mean, scale = moments()
        values = _by_column(self.numbers(sample))
        low, high = fences(np.where(values > top, np.nan, values), scale)
        if np.isfinite(low).any():
            mean, scale = moments(low, high)
            wild = [_names(X)[self.numeric[i]] for i in np.flatnonzero(np.isfinite(low))]
            warn_data(
                f"The columns {wild} hold a few values very far from all others. They were left "
                "out of the scaling, and are clipped. If they are errors, make them NaN."
            )
        self.mean, self.scale = (
            statistic.reshape(-1, *[1] * (len(self.input_shape) - 1)) for statistic in (mean, scale)
        )

    def _learn_limits(self, sample: np.ndarray) -> np.ndarray:
        """Learn ``limits`` and ``lowest``. Return the largest value to scale each column by.

        A doubtful code is left out of the scaling and then clipped. So it stays apart from the
        other values and does not flatten them, which is right whether or not it is a true one.
        """
        self.limits, top = plausible_range(sample), np.full(sample.shape[1], np.inf)
        for i in np.flatnonzero((sample > self.limits[1]).any(0)):
            if doubtful := _doubtful_code(sample[:, i], self.limits[1, i], up_to=99):
                top[i], self.limits[1, i] = self.limits[1, i], doubtful
        ordered = np.sort(np.where(is_missing_code(sample, self.limits), np.nan, sample), axis=0)
        self.lowest = ordered[(~np.isnan(ordered)).sum(0) // 100, np.arange(sample.shape[1])]
        return top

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
        self._check_types_and_units(part, values)
        if not self.enabled and np.isnan(values).any():
            raise ValueError("X contains NaN. Impute it yourself, or set preprocess=True.")
        values, blocks = self.scaled(values) if self.enabled else values, self.one_hot(part)
        for position, block in zip(self.categories, blocks, strict=True):
            new = block.sum(1) == 0
            if len(new) >= _MANY_ROWS and block.size and new.mean() > 0.5:
                column = pd.DataFrame(part).iloc[new, position]
                warn_data(
                    f"Most values of column {column.name!r}, such as {str(column.iloc[0])!r}, "
                    "were not seen in fit, and count as none of its categories."
                )
        return np.hstack([values, *blocks]) if blocks else values

    def _check_types_and_units(self, part: Any, values: np.ndarray) -> None:
        """Refuse a numeric column that has plainly come back as something else than in fit."""
        if self.limits is None or self.times is None:
            return
        names, used = _names(part), np.isfinite(self.scale)
        n_present = (~np.isnan(values)).sum(0)
        with np.errstate(invalid="ignore", over="ignore"):
            distance = np.abs(values - self.mean) / self.scale
            is_far = ((values < self.limits[0]) | (values > self.limits[1])) & (distance > CLIP)
        all_far = is_far.sum(0) > 0.9 * n_present
        shrunk = self._in_a_larger_unit(values)
        unusual, rescaled = used & (shrunk | ((distance > _UNUSUAL).sum(0) > 0.9 * n_present)), []
        for i in np.flatnonzero(unusual):
            position, column = self.numeric[i], values[~np.isnan(values[:, i]), i]
            holds_times = hasattr(part, "columns") and _holds_times(part.iloc[:, position])
            if all_far[i] and holds_times != (position in self.times):
                then, now = ("numbers", "times") if holds_times else ("times", "numbers")
                raise ValueError(
                    f"Column {names[position]!r} held {then} in fit, and now holds {now} that do "
                    "not match them. Convert it, as with pd.to_datetime and its unit= and origin=."
                )
            if not holds_times and (
                shrunk[i] or _is_rescaled(column, self.mean[i], self.scale[i], all_far[i])
            ):
                rescaled.append(i)
        # Among many unusual columns, as in a new activity, a few look rescaled by chance.
        if rescaled and (4 * len(rescaled) > unusual.sum() or self._share_a_unit(values)):
            i = rescaled[0]
            raise ValueError(
                f"Column {names[self.numeric[i]]!r} seems to be in another unit than in fit: its "
                f"values are about {np.nanmedian(values[:, i]):.3g}, and were {self.mean[i]:.3g} "
                f"give or take {self.scale[i]:.3g}. Convert it, or fit again."
            )

    def _share_a_unit(self, values: np.ndarray) -> bool:
        """Say whether one ratio of units, as of g to m/s², makes many columns ordinary again."""
        frame, ratios = pd.DataFrame(values), np.r_[9.81, _UNIT_RATIOS, 1 / _UNIT_RATIOS][:, None]
        shift = np.abs(frame.mean().to_numpy() / ratios - self.mean) / self.scale
        spread = frame.std().to_numpy() / ratios / self.scale
        restored = (shift < 0.5) & (spread > 1 / 1.5) & (spread < 1.5)
        return bool(restored.mean(1).max() > 0.25)

    def _in_a_larger_unit(self, values: np.ndarray) -> np.ndarray:
        """Mark the columns that lie below all of fit, by the ratio of two units such as ms and s.

        A wearer at rest has small values too, but in several columns and by no such ratio. So none
        is marked unless the ratio explains every column that has fallen so far.
        """
        shrunk = np.zeros(values.shape[1], dtype=bool)
        if self.lowest is not None and len(values) >= _MANY_ROWS:
            shrunk = (np.fmax.reduce(values) < self.lowest) & (self.lowest > 0)
            shrunk &= np.isfinite(self.scale)
        for i in np.flatnonzero(shrunk):
            column = values[~np.isnan(values[:, i]), i]
            shift = np.abs(_UNIT_RATIOS * column.mean() - self.mean[i]) / self.mean[i]
            spread = _UNIT_RATIOS * column.std() / self.scale[i]
            matches = (shift < 0.2) & (spread > 1 / 1.5) & (spread < 1.5)
            if not matches.any() or len(np.unique(column)) < _MANY_ROWS:
                return np.zeros_like(shrunk)
        return shrunk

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
            self._positions(part, position)[:, None] == np.arange(len(names))
            for position, names in self.categories.items()
        ]

    def _positions(self, part: Any, position: int) -> np.ndarray:
        column, names = pd.DataFrame(part).iloc[:, position], self.categories[position]
        if not names:
            return np.full(len(column), -1)
        return positions(column, names, any_spelling=self.times is not None)

    def as_numbers(self, part: Any) -> np.ndarray:
        """Return rows from `take` unscaled, with each category as its position, or -1, or NaN."""
        values = np.empty(part.shape)
        values[:, self.numeric] = floats(part, self.numeric, {})
        for position in self.categories:
            missing = pd.DataFrame(part).iloc[:, position].isna()
            values[:, position] = np.where(missing, np.nan, self._positions(part, position))
        return values

    def numbers(self, part: Any) -> np.ndarray:
        """Return the numeric columns of rows from `take` as float64, with NaN for -999."""
        values = floats(part, self.numeric, self.origins)
        if self.limits is not None:
            values[is_missing_code(values, self.limits)] = np.nan
        return values


def _is_rescaled(values: np.ndarray, mean: float, scale: float, far: bool) -> bool:
    """Say whether unusual values are in another unit than those of this mean and scale.

    Another unit changes the spread with the size. A drift or an offset does not. Unless the values
    are ``far`` from all that fit saw, both must change by one factor, and not as a counter's do.
    """
    spread, n_distinct = values.std() / scale, len(np.unique(values))
    if len(values) < _MANY_ROWS or n_distinct < (3 if far else _MANY_ROWS):
        return False
    if far:
        return spread > 1.5 if np.abs(values).mean() > abs(mean) else spread < 1 / 1.5
    if mean < _UNUSUAL * scale or values.min() <= 0 or (np.diff(values) >= 0).all():
        return False
    factor = values.mean() / mean
    return abs(np.log(factor)) > np.log(1.5) > abs(np.log(spread / factor))


def _names(X: Any) -> Any:
    return getattr(X, "columns", range(X.shape[1]))


def _holds_times(column: pd.Series) -> bool:
    return is_time(parse_text(column) if is_text(column) else column)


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
