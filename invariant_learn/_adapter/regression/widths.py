"""How wide an interval must be, by the errors on held-out people."""

from dataclasses import dataclass

import numpy as np

_LEVELS = np.sin(np.linspace(0, np.pi / 2, 201))  # closest together near 1
_N_BINS = 8


@dataclass(frozen=True)
class Errors:
    """The quantiles of some absolute errors, and how many independent ones they are worth."""

    quantiles: np.ndarray
    n_effective: float

    @classmethod
    def of(cls, errors: np.ndarray, people: np.ndarray, weights: np.ndarray) -> "Errors":
        """Describe errors that are alike within each of the ``people``."""
        order = np.argsort(errors, kind="stable")
        errors, people, weights = errors[order], people[order], weights[order] / weights.sum()
        shares = np.cumsum(weights)
        quantiles = errors[np.searchsorted(shares, _LEVELS).clip(max=len(errors) - 1)]
        # The mean of n independent ranks has the variance 1 / 12n. Here people are independent.
        centred = shares - weights / 2 - 0.5
        values, means = _tied(errors, centred, weights)
        centred = np.interp(errors, values, means)
        n_people = len(np.unique(people))
        variance = np.square(np.bincount(people, weights * centred)).sum()
        n_effective = (1 - 1 / n_people) / max(12 * variance, 1e-12)
        return cls(quantiles, float(np.clip(n_effective, n_people, len(errors))))

    @property
    def most_confidence(self) -> float:
        """How often a new error is within the largest of these."""
        return self.n_effective / (self.n_effective + 1)

    def bound(self, confidence: float) -> float:
        """Return the conformal quantile, which leaves room for one more error: the new one."""
        return float(np.interp(confidence / self.most_confidence, _LEVELS, self.quantiles))


def _tied(errors: np.ndarray, ranks: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the distinct errors, and the mean rank of each."""
    values, codes = np.unique(errors, return_inverse=True)
    return values, np.bincount(codes, weights * ranks) / np.bincount(codes, weights)


@dataclass(frozen=True)
class Widths:
    """The errors with no label, and with labels at each of some ``deviations`` of the process.

    The process only ranks the rows by how much is known of them. It need not be true.
    """

    unadapted: Errors
    deviations: np.ndarray
    adapted: list[Errors]

    @classmethod
    def of(
        cls, unadapted: Errors, errors: np.ndarray, deviations: np.ndarray, people: np.ndarray
    ) -> "Widths":
        """Sort rehearsed errors into bins. Each person must have brought as many as the others."""
        edges = np.quantile(deviations, np.arange(1, _N_BINS) / _N_BINS)
        which = np.searchsorted(edges, deviations)
        bins = [np.flatnonzero(which == one) for one in np.unique(which)]
        adapted = [Errors.of(errors[b], people[b], np.ones(len(b))) for b in bins]
        return cls(unadapted, np.array([np.median(deviations[b]) for b in bins]), adapted)

    def half(self, confidence: float, deviations: np.ndarray) -> np.ndarray:
        """Return half the interval. It grows with the deviation, up to that with no label."""
        bounds = np.maximum.accumulate([errors.bound(confidence) for errors in self.adapted])
        return np.interp(
            deviations, self.deviations, bounds.clip(0, self.unadapted.bound(confidence))
        )
