"""How groups differ: a hierarchical Gaussian model, and a user's rows as points of it.

A row of class k in group g is ``means[k] + offset[g] + shift[g, k] + noise``. A cell is the
rows of one class in one group. Arrays over classes are shaped (classes, rows, dimensions).
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import eigh
from scipy.spatial import KDTree
from sklearn.covariance import ledoit_wolf
from sklearn.utils.extmath import randomized_svd

from .._base.sklearn_api import take_rows
from .._base.wrapper import FitSpec, FittedEstimator
from .._data.preprocessing import Preprocessor, chunks
from .._data.tables import Table, as_table, take

# Sizes that bound the time of a fit. There are two more axes for each class.
_MIN_AXES, _MAX_AXES, _MAX_WHITENED = 24, 96, 600
_TINY, _MAX_SHARED = 1e-3, 0.98  # keep every variance above zero
MAX_SAMPLE = 2000
UNLABELLED = -1
# In float32, a network or a PCA rounds a row differently in each batch: less than this per axis.
ROUNDING = 3e-5
MAX_COLUMNS = 50_000
_BLOCK_VALUES = 2**22
_ROWS, _VALUES = 30_000, 2**24  # enough to learn a population from


@dataclass(frozen=True)
class Population:
    """The model, in axes along which the noise has variance 1 and offsets are uncorrelated."""

    projection: np.ndarray  # from scaled columns to those axes
    metric: np.ndarray  # from there to a space where two rows of one cell are about 1 apart
    means: np.ndarray
    offset_variance: np.ndarray
    shift_variance: np.ndarray
    # Each class also has axes of its own, from its own noise and its own spread over groups.
    class_axes: np.ndarray
    class_variance: np.ndarray
    class_log_scale: np.ndarray

    @classmethod
    def fit(cls, X: np.ndarray, y: np.ndarray, groups: np.ndarray) -> "Population":
        """Learn from scaled rows. Every code of ``y`` up to its largest must occur."""
        n_classes = y.max() + 1
        cells, cell = np.unique(groups.astype(np.int64) * n_classes + y, return_inverse=True)
        cell_group, cell_class = np.divmod(cells, n_classes)
        axes, signal = _discriminant_axes(X, cell, min(_MIN_AXES + 2 * n_classes, _MAX_AXES))
        rows = X @ axes
        centres = _means(rows, cell)
        means = _means(centres, cell_class)
        shifts = centres - means[cell_class]
        scatter = _scatter(shifts, n_classes) + _TINY * np.eye(len(signal))
        variance, rotation = np.linalg.eigh(scatter)  # scipy 1.12's fails on one column
        noise, shifts = (rows - centres[cell]) @ rotation, shifts @ rotation

        by_class = [
            _class_axes(shifts[cell_class == k], noise[y == k], variance) for k in range(n_classes)
        ]
        class_variance, class_axes = (np.array(part) for part in zip(*by_class, strict=True))
        metric = rotation.T * np.sqrt(signal / (1 + signal))
        within_distance = max(2 * np.square(noise @ metric).sum(1).mean(), _TINY)
        shared = _shared_fraction(shifts / np.sqrt(variance), cell_group)
        arrays = (
            metric / np.sqrt(within_distance),
            means @ rotation,
            variance * shared,
            variance * (1 - shared),
            class_axes,
            class_variance,
            np.linalg.slogdet(class_axes)[1],
        )
        return cls(axes @ rotation, *(array.astype(np.float32) for array in arrays))

    def project(self, X: np.ndarray) -> np.ndarray:
        """Return scaled rows as points. float32 hides rounding that depends on the batch."""
        return (X @ self.projection).astype(np.float32)

    def pooled(self, centred: np.ndarray, counts: np.ndarray, sums: np.ndarray) -> np.ndarray:
        """Return the log-density of each row in each class, given other rows of its group.

        ``centred`` is the rows less each class's mean. ``counts`` and ``sums`` describe the
        other rows, centred alike. Through the offset, one class's rows tell about the rest.
        """
        shrinkage = 1 / (1 + counts * self.shift_variance)
        variance = 1 / (1 / self.offset_variance + (counts * shrinkage).sum(0))
        offset = variance * (sums * shrinkage).sum(0)  # its posterior mean, with that variance
        error = centred - shrinkage * (offset + self.shift_variance * sums)
        return _log_density(error, 1 + shrinkage * (self.shift_variance + variance * shrinkage))

    def separate(self, rotated: np.ndarray, counts: np.ndarray, sums: np.ndarray) -> np.ndarray:
        """Like `pooled`, but with each class's own covariances and no shared offset.

        ``rotated`` and ``sums`` are given in ``class_axes``.
        """
        prior = self.class_variance[:, None]
        variance = prior / (1 + counts * prior)
        return _log_density(rotated - variance * sums, 1 + variance) + self.class_log_scale


def _log_density(error: np.ndarray, variance: np.ndarray) -> np.ndarray:
    squares = np.einsum("knd,knd->kn", error, error / variance)
    return -0.5 * (squares + np.einsum("knd->kn", np.log(variance))).T


def _discriminant_axes(
    X: np.ndarray, cell: np.ndarray, max_axes: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the LDA axes that separate the cells best, and their signal-to-noise ratios."""
    width, basis = min(_MAX_WHITENED, max(len(X) // 2, max_axes)), None
    if X.shape[1] > width:
        basis = randomized_svd(X - X.mean(0), width, n_iter=1, random_state=0)[2].T
        X = X @ basis
    centres = _means(X, cell)
    within = ledoit_wolf(X - centres[cell], assume_centered=True)[0]
    within = within * len(X) / max(len(X) - len(centres), 1) + _TINY * np.eye(len(within))
    between = np.atleast_2d(np.cov(centres.T))
    signal, axes = eigh(between, within)
    axes = axes[:, -max_axes:]
    return axes if basis is None else basis @ axes, np.maximum(signal[-max_axes:], _TINY)


def _means(rows: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return pd.DataFrame(rows).groupby(codes).mean().to_numpy()


def _scatter(rows: np.ndarray, n_means: int = 1) -> np.ndarray:
    return rows.T @ rows / max(len(rows) - n_means, 1)


def _class_axes(
    shifts: np.ndarray, noise: np.ndarray, pooled: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Return a class's variances over groups, and their axes, shrunk to the pooled ones."""
    n_rows, width = noise.shape
    within = (noise.T @ noise + width * np.eye(width)) / (n_rows + width)
    return eigh((_scatter(shifts) + np.diag(pooled)) / 2, within)


def _shared_fraction(shifts: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Return, for each axis, the correlation between two cells of one group."""
    sizes = np.unique(group, return_counts=True)[1]
    totals = _means(shifts, group) * sizes[:, None]
    products = np.square(totals).sum(0) - np.square(shifts).sum(0)
    squares = np.square(shifts).mean(0) + _TINY
    return np.clip(products / squares / max(sizes @ (sizes - 1), 1), _TINY, _MAX_SHARED)


@dataclass(frozen=True)
class Points:
    """Rows as points of a `Population`, with the inner model's probabilities and any label codes.

    A regressor's points lie in a `RankSpace`. They have no probabilities, and their labels are
    residuals, or NaN where there is none.
    """

    points: np.ndarray
    proba: np.ndarray
    labels: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: np.ndarray | slice) -> "Points":
        return Points(self.points[rows], self.proba[rows], self.labels[rows])

    def __add__(self, other: "Points") -> "Points":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Points(*(np.concatenate(pair) for pair in pairs))

    @property
    def labelled(self) -> np.ndarray:
        is_code = self.labels.dtype.kind != "f"
        return self.labels != UNLABELLED if is_code else ~np.isnan(self.labels)

    def keys(self) -> np.ndarray:
        """Return a number for each row that looks random and depends on its values alone.

        It is not a hash, so that rounding in the inner model's features hardly moves it.
        """
        direction = np.sqrt(np.arange(self.points.shape[1]) + np.pi)
        # Unlike a matrix product, this adds up every row in the same order.
        parts = np.array_split(self.points, len(self) // 2**14 + 1)
        return 16 * np.concatenate([(part * direction).sum(1) for part in parts]) % 1

    def sample(self) -> "Points":
        """Return at most ``MAX_SAMPLE`` distinct rows, the labelled ones first.

        The rows with the smallest keys are kept. So neither the order of the rows nor the
        pieces in which they arrived make a difference, except that a row's last label counts.
        """
        keys, labelled = self.keys(), self.labelled
        order = np.lexsort((-np.cumsum(labelled) * labelled, keys))
        order = order[np.diff(keys[order], prepend=-1) > 0]
        return self[order[np.argsort(~labelled[order], kind="stable")][:MAX_SAMPLE]]

    def aligned(self) -> "Points":
        """Make each row that differs from a labelled row only by rounding equal to that row."""
        labelled, points = self[self.labelled].sample().points, self.points.copy()
        near = KDTree(labelled).query_ball_point(points, ROUNDING * points.shape[1])
        for row in np.flatnonzero(near):
            points[row] = labelled[min(near[row])]
        return replace(self, points=points)


@dataclass(frozen=True)
class Projector:
    """Turns a user's rows into `Points`, through the inner model and a `Population`."""

    inner: FittedEstimator
    preprocessor: Preprocessor
    population: Population

    @classmethod
    def learn(
        cls, inner: FittedEstimator, spec: FitSpec, rows: np.ndarray, rng: np.random.Generator
    ) -> "Projector":
        """Fit the scaling and the population to the ``rows`` that ``inner`` was fitted on."""
        size = sample_size(inner, take_rows(spec.X, rows[:1]))
        y, groups = (np.unique(c.codes[rows], False, True)[1] for c in (spec.labels, spec.groups))
        kept = _stratified_sample(y, groups, size, rng)
        table = features(inner, take_rows(spec.X, rows[kept]))
        preprocessor = Preprocessor.fit(table)
        values = preprocessor.transform(take(table, slice(None)))
        return cls(inner, preprocessor, Population.fit(values, y[kept], groups[kept]))

    def read(self, X: Any) -> Points:
        """Return X as unlabelled rows."""
        points, proba = list[np.ndarray](), []
        for rows in blocks(X):
            proba.append(self.inner.probabilities(rows))
            points += map(self.population.project, scaled(self.inner, self.preprocessor, rows))
        unlabelled = np.full(sum(map(len, proba)), UNLABELLED)
        return Points(np.concatenate(points), np.concatenate(proba), unlabelled)


def features(inner: FittedEstimator, X: Any) -> Table:
    """Return the table that a model's last step gets or, for windows, that step's features."""
    last, X = inner.last_step(X)
    if X.ndim > 2 and hasattr(last, "transform"):
        X = as_table(last.transform(X))
    return X if X.ndim == 2 else X.reshape(len(X), -1)


def sample_size(inner: FittedEstimator, row: Any) -> int:
    """Return how many rows of this width to learn from. Refuse a table that is too wide."""
    width = features(inner, row).shape[1]
    if width > MAX_COLUMNS:
        raise ValueError(
            f"The inner model gets {width:,} columns, and GroupAdapter takes {MAX_COLUMNS:,}. "
            "Put a step that reduces them, such as TruncatedSVD, in a pipeline before it."
        )
    return int(np.clip(_VALUES // width, 1000, _ROWS))


def blocks(X: Any) -> Iterator[Any]:
    """Yield the rows of X in blocks that a model can take at once."""
    n_rows, *shape = X.shape if hasattr(X, "shape") else (len(X),)
    step = max(_BLOCK_VALUES // prod(shape), 256)
    for start in range(0, n_rows, step):
        yield X if n_rows <= step else take_rows(X, np.arange(start, min(start + step, n_rows)))


def scaled(inner: FittedEstimator, preprocessor: Preprocessor, X: Any) -> Iterator[np.ndarray]:
    """Yield the scaled `features` of X, a chunk at a time."""
    table = features(inner, X)
    for part in chunks(table.shape[0], preprocessor.shape):
        yield preprocessor.transform(take(table, part))


def _stratified_sample(
    y: np.ndarray, groups: np.ndarray, size: int, rng: np.random.Generator
) -> np.ndarray:
    """Return about ``size`` rows, taking 20 from each class of each group in turn."""
    rows = rng.permutation(len(y))
    y, groups = y[rows], rng.permutation(groups.max() + 1)[groups[rows]]
    batch = pd.Series(y).groupby([groups, y]).cumcount().to_numpy() // 20
    one_of_each_class = np.unique(y, return_index=True)[1]
    return rows[np.union1d(np.lexsort((groups, batch))[:size], one_of_each_class)]
