"""How groups differ: a hierarchical Gaussian model of the training rows.

A row of class k in group g is ``means[k] + offset[g] + shift[g, k] + noise``. A cell is the
rows of one class in one group. Arrays over classes are shaped (classes, rows, dimensions).
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.linalg import eigh
from sklearn.covariance import ledoit_wolf
from sklearn.utils.extmath import randomized_svd

# Sizes that bound the time of a fit. There are two more axes for each class.
_MIN_AXES, _MAX_AXES, _MAX_WHITENED = 24, 96, 600
_TINY, _MAX_SHARED = 1e-3, 0.98  # keep every variance above zero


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
        variance, rotation = eigh(_scatter(shifts, n_classes) + _TINY * np.eye(len(signal)))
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
