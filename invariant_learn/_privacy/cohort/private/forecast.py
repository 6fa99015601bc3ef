"""What error to expect of a private fit, from the shape of the study alone."""

import numpy as np

MOSTLY_NOISE = 0.15  # the error of a distribution from which a fit warns
# Fitted to the curves of examples/benchmarks/private.py.
_DISTRIBUTIONS, _WORST, _CORRELATIONS = 4.0, 0.5, 1.2


def distribution_error(noise: float, n_people: float, n_columns: int) -> float:
    """Return the Kolmogorov-Smirnov distance that noise adds to a column, on average."""
    return float(_WORST / (1 + _WORST * n_people / _per_person(noise, n_columns)))


def correlation_error(noise: float, n_people: float, n_columns: int) -> float:
    """Return the noise in a correlation between people. Weaker ones are lost."""
    return float(min(1, _CORRELATIONS * noise * n_columns / n_people))


def people_needed(noise: float, error: float, n_columns: int) -> int:
    """Return how many people bring both errors down to ``error``."""
    for_distributions = _per_person(noise, n_columns) * (1 / error - 1 / _WORST)
    return int(np.ceil(max(for_distributions, _CORRELATIONS * noise * n_columns / error)))


def _per_person(noise: float, n_columns: int) -> float:
    return _DISTRIBUTIONS * noise * np.sqrt(n_columns + 2)
