"""The ways to limit what a row's features carry: one class for each. They are plain data."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from ..._data import randomness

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
        return lambda features: decode(features + self.scale * randomness.normal(*features.shape))
