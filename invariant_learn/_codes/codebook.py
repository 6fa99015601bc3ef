"""The two ways to limit what a released row carries: snap it to a code, or add noise to it.

A codebook is a small set of feature vectors, learned by k-means within each predicted label. Its
size is given, or grown until more codes would add little signal or would start to name the group.
"""

from dataclasses import dataclass
from math import ceil

import numpy as np
from scipy.spatial.distance import cdist

from .._data.sampling import normal
from .._stats.clusters import k_means

# When `learn_sized` stops growing a codebook.
_ENOUGH_EXPLAINED = 0.9  # the share of the features' variance
_MAX_LEAK = 0.05  # the share of the way from what the label gives away to naming every group
_MIN_ROWS_PER_CODE = 20
_MAX_REJECTIONS = 3  # in a row. The estimate of the leak is noisy, so one does not end the search
_GROWTH = 1.2  # of the size, at each step


@dataclass(frozen=True)
class Codebook:
    """The codes. Each belongs to one predicted label, so snapping never changes a prediction."""

    vectors: np.ndarray
    labels: np.ndarray

    def encode(self, features: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """Return each row's nearest code among those of its label, or of all if that has none."""
        distances = cdist(features, self.vectors, "sqeuclidean")
        same_label = predicted[:, None] == self.labels
        allowed = same_label | ~same_label.any(1, keepdims=True)
        return np.where(allowed, distances, np.inf).argmin(1)

    def release(self, features: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """Return the vector of each row's code."""
        return self.vectors[self.encode(features, predicted)]


@dataclass(frozen=True)
class Noise:
    """Gaussian noise from the operating system: what a seed can regenerate can be subtracted."""

    scale: float

    @classmethod
    def relative_to(cls, features: np.ndarray, ratio: float) -> "Noise":
        """Return noise of ``ratio`` times the standard deviation of a feature that is ever used."""
        n_used = max(1, features.any(0).sum())
        return cls(float(ratio * np.sqrt(features.var(0).sum() / n_used)))

    def release(self, features: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """Return the features with fresh noise."""
        return features + self.scale * normal(*features.shape)


def learn(features: np.ndarray, predicted: np.ndarray, size: int, seed: int) -> Codebook:
    """Run k-means within each predicted label, with more codes where the features spread more."""
    labels = np.unique(predicted)
    by_label = [features[predicted == label] for label in labels]
    squared_errors = np.array([len(rows) * rows.var(0).sum() for rows in by_label])
    max_counts = np.array([max(1, len(rows) // 2) for rows in by_label])
    counts = np.ones(len(labels), dtype=int)
    for _ in range(min(size, max_counts.sum()) - len(labels)):
        # If k codes leave 1 / k of a label's error, one more gains about 1 / k^2 of it.
        counts[np.where(counts < max_counts, squared_errors / counts**2, -1).argmax()] += 1
    centres = [
        np.unique(k_means(rows, count, seed), axis=0)
        for rows, count in zip(by_label, counts, strict=True)
    ]
    return Codebook(np.vstack(centres), labels.repeat([len(vectors) for vectors in centres]))


def learn_sized(
    features: np.ndarray, predicted: np.ndarray, groups: np.ndarray, seed: int
) -> Codebook:
    """Grow a codebook until it explains the features, or until more codes would name the group.

    These are training rows, so the leak found here guides the size and certifies nothing.
    """
    chance = np.bincount(groups).max() / len(groups)
    unavoidable = max(_lookup_accuracy(predicted, groups), chance)
    standard_error = np.sqrt(unavoidable * (1 - unavoidable) / len(groups))
    max_accuracy = unavoidable + _MAX_LEAK * (1 - unavoidable) + standard_error
    size, accepted, n_rejections = len(np.unique(predicted)), None, 0
    while True:
        candidate = learn(features, predicted, size, seed)
        codes = candidate.encode(features, predicted)
        if accepted is None or _lookup_accuracy(codes, groups) <= max_accuracy:
            accepted, n_rejections = candidate, 0
        else:
            n_rejections += 1
        error = np.square(features - candidate.vectors[codes]).sum(1).mean()
        size = ceil(_GROWTH * size)
        if (
            error <= (1 - _ENOUGH_EXPLAINED) * features.var(0).sum()
            or n_rejections == _MAX_REJECTIONS
            or size * _MIN_ROWS_PER_CODE > len(features)
        ):
            return accepted


def _lookup_accuracy(codes: np.ndarray, groups: np.ndarray) -> float:
    """Return the held-out accuracy of guessing each code's commonest group, over ten splits."""
    rng, accuracies = np.random.default_rng(0), []
    for _ in range(10):
        train = rng.permutation(len(codes)) < 2 * len(codes) // 3
        counts = np.zeros((codes.max() + 1, groups.max() + 1))
        np.add.at(counts, (codes[train], groups[train]), 1)
        accuracies.append(np.mean(counts.argmax(1)[codes[~train]] == groups[~train]))
    return float(np.mean(accuracies))
