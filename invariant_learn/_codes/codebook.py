"""Learn the small set of vectors that every released row is snapped to."""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil

import numpy as np
from scipy.spatial.distance import cdist

from .._data.sampling import normal
from .._stats.clusters import k_means

# --- The ways to limit what a row's features carry: one class for each. They are plain data.

Function = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Codebook:
    """Each code belongs to one predicted label, so snapping never changes a prediction."""

    vectors: np.ndarray
    labels: np.ndarray

    def encode(self, features: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """Return each row's nearest code among those of its label, or of all if that has none."""
        distances = cdist(features, self.vectors, "sqeuclidean")
        own = predicted[:, None] == self.labels
        return np.where(own | ~own.any(1, keepdims=True), distances, np.inf).argmin(1)

    def code_function(self, head: Function) -> Function:
        """Return the function from features to codes."""
        return lambda features: self.encode(features, head(features).argmax(1))

    def function(self, head: Function, decode: Function) -> Function:
        """Return the function from features to released rows."""
        # Decoded once, so that rows with one code are equal to the last bit.
        code, released = self.code_function(head), decode(self.vectors)
        return lambda features: released[code(features)]


@dataclass(frozen=True)
class Noise:
    """Gaussian noise from the operating system: what a seed can regenerate can be subtracted."""

    scale: float

    @classmethod
    def relative_to(cls, features: np.ndarray, size: float) -> "Noise":
        variance = features.var(0).sum() / max(1, features.any(0).sum())  # of the live features
        return cls(float(size * np.sqrt(variance)))

    def code_function(self, head: Function) -> Function:
        raise ValueError(
            "A certificate needs discrete codes. Fit with release='codebook', or measure "
            "noisy features with invariance_report."
        )

    def function(self, head: Function, decode: Function) -> Function:
        return lambda features: decode(features + self.scale * normal(*features.shape))


_EXPLAINED = 0.9
_MOST_LEAK = 0.05
_ROWS_PER_CODE = 20


def learn(features: np.ndarray, predicted: np.ndarray, size: int, seed: int) -> Codebook:
    """Run k-means within each predicted label, with more codes where the features spread more."""
    labels = np.unique(predicted)
    parts = [features[predicted == label] for label in labels]
    spread = np.array([len(part) * part.var(0).sum() for part in parts])
    room = np.array([max(1, len(part) // 2) for part in parts])
    counts = np.ones(len(labels), dtype=int)
    for _ in range(min(size, room.sum()) - len(labels)):
        counts[np.where(counts < room, spread / counts**2, -1).argmax()] += 1
    found = [np.unique(k_means(p, n, seed), axis=0) for p, n in zip(parts, counts, strict=True)]
    return Codebook(np.vstack(found), labels.repeat([len(vectors) for vectors in found]))


def learn_sized(
    features: np.ndarray, predicted: np.ndarray, groups: np.ndarray, seed: int
) -> Codebook:
    """Grow a codebook until it explains the features, or until more codes would name the group.

    These are training rows, so the leak found here guides the size and certifies nothing.
    """
    floor = max(_lookup_accuracy(predicted, groups), np.bincount(groups).max() / len(groups))
    allowed = floor + _MOST_LEAK * (1 - floor) + np.sqrt(floor * (1 - floor) / len(groups))
    size, chosen, refused = len(np.unique(predicted)), None, 0
    while True:
        book = learn(features, predicted, size, seed)
        codes = book.encode(features, predicted)
        if chosen is None or _lookup_accuracy(codes, groups) <= allowed:
            chosen, refused = book, 0
        else:
            refused += 1  # the estimate is noisy, so one refusal does not end the search
        error = np.square(features - book.vectors[codes]).sum(1).mean()
        size = ceil(1.2 * size)
        explained = error <= (1 - _EXPLAINED) * features.var(0).sum()
        if explained or refused == 3 or size * _ROWS_PER_CODE > len(features):
            return chosen


def _lookup_accuracy(codes: np.ndarray, groups: np.ndarray) -> float:
    """Return the accuracy of guessing each code's commonest group, over repeated splits."""
    rng, hits = np.random.default_rng(0), []
    for _ in range(10):
        known = rng.permutation(len(codes)) < 2 * len(codes) // 3
        counts = np.zeros((codes.max() + 1, groups.max() + 1))
        np.add.at(counts, (codes[known], groups[known]), 1)
        hits.append(np.mean(counts.argmax(1)[codes[~known]] == groups[~known]))
    return float(np.mean(hits))
