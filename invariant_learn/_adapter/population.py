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

MAX_DIMENSIONS = 96
_MAX_WHITENED = 600
_TINY = 1e-3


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
        counts = np.bincount(cell)
        # The mean of a very small cell is mostly noise, so it counts for less.
        weight = counts / (counts + 3)

        axes, signal = _telling_axes(X, cell, weight, min(24 + 2 * n_classes, MAX_DIMENSIONS))
        rows = X @ axes
        centres = _means(rows, cell)
        means = _means(centres * weight[:, None], cell_class) / _means(weight[:, None], cell_class)
        shifts = (centres - means[cell_class]) * np.sqrt(weight / weight.mean())[:, None]
        between = shifts.T @ shifts / max(len(cells) - n_classes, 1)
        variance, rotation = eigh(_towards_sphere(between, 0.1))
        noise, shifts = (rows - centres[cell]) @ rotation, shifts @ rotation

        own = [
            eigh(
                (_scatter(shifts[cell_class == k]) + np.diag(variance)) / 2,
                _noise_of_class(noise[y == k]),
            )
            for k in range(n_classes)
        ]
        class_variance, class_axes = (np.array(part) for part in zip(*own, strict=True))
        metric = rotation.T * np.sqrt(signal / (1 + signal))
        apart = max(2 * np.square(noise @ metric).sum(1).mean(), _TINY)
        shared = _shared_fraction(shifts / np.sqrt(variance), cell_group)
        small = (
            metric / np.sqrt(apart),
            means @ rotation,
            variance * shared,
            variance * (1 - shared),
            class_axes,
            class_variance,
            np.linalg.slogdet(class_axes)[1],
        )
        return cls(axes @ rotation, *(array.astype(np.float32) for array in small))

    def project(self, X: np.ndarray) -> np.ndarray:
        """Return scaled rows as points, rounded so that other rows leave no trace in them."""
        return (X @ self.projection).astype(np.float32)

    def pooled(self, centred: np.ndarray, counts: np.ndarray, sums: np.ndarray) -> np.ndarray:
        """Return the log-density of each row in each class, given other rows of its group.

        ``centred`` is the rows less each class's mean. ``counts`` and ``sums`` describe the
        other rows, centred alike. Through the offset, one class's rows tell about the rest.
        """
        doubt = 1 / (1 + counts * self.shift_variance)
        offset_doubt = 1 / (1 / self.offset_variance + (counts * doubt).sum(0))
        offset = offset_doubt * (sums * doubt).sum(0)
        error = centred - doubt * (offset + self.shift_variance * sums)
        return _log_density(error, 1 + doubt * (self.shift_variance + offset_doubt * doubt))

    def separate(self, turned: np.ndarray, counts: np.ndarray, sums: np.ndarray) -> np.ndarray:
        """Do as `pooled` with no offset and each class's own covariances, in ``class_axes``."""
        variance = self.class_variance[:, None]
        doubt = variance / (1 + counts * variance)
        return _log_density(turned - doubt * sums, 1 + doubt) + self.class_log_scale


def _log_density(error: np.ndarray, variance: np.ndarray) -> np.ndarray:
    squares = np.einsum("knd,knd->kn", error, error / variance)
    return -0.5 * (squares + np.einsum("knd->kn", np.log(variance))).T


def _telling_axes(
    X: np.ndarray, cell: np.ndarray, weight: np.ndarray, most: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the axes along which cells differ most against their noise, and by how much."""
    width, basis = min(_MAX_WHITENED, max(len(X) // 2, most)), None
    if X.shape[1] > width:
        basis = randomized_svd(X - X.mean(0), width, n_iter=1, random_state=0)[2].T
        X = X @ basis
    centres = _means(X, cell)
    within = ledoit_wolf(X - centres[cell], assume_centered=True)[0]
    within = within * len(X) / max(len(X) - len(centres), 1) + _TINY * np.eye(len(within))
    between = np.atleast_2d(np.cov(centres.T, aweights=weight))
    signal, axes = eigh(between, within)
    axes = axes[:, -most:]
    return axes if basis is None else basis @ axes, np.maximum(signal[-most:], _TINY)


def _means(rows: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return pd.DataFrame(rows).groupby(codes).mean().to_numpy()


def _scatter(rows: np.ndarray) -> np.ndarray:
    return rows.T @ rows / max(len(rows) - 1, 1)


def _towards_sphere(covariance: np.ndarray, share: float) -> np.ndarray:
    sphere = (np.trace(covariance) / len(covariance) + _TINY) * np.eye(len(covariance))
    return (1 - share) * covariance + share * sphere


def _noise_of_class(noise: np.ndarray) -> np.ndarray:
    """Return a class's covariance, as if it had one pooled row more for each dimension."""
    n_rows, width = noise.shape
    return _towards_sphere((noise.T @ noise + width * np.eye(width)) / (n_rows + width), 0.2)


def _shared_fraction(shifts: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Return, for each axis, the correlation between two cells of one group."""
    sizes = np.unique(group, return_counts=True)[1]
    totals = _means(shifts, group) * sizes[:, None]
    products = np.square(totals).sum(0) - np.square(shifts).sum(0)
    squares = np.square(shifts).mean(0) + _TINY
    return np.clip(products / squares / max(sizes @ (sizes - 1), 1), _TINY, 0.98)
