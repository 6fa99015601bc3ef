"""What error to expect of a private fit, from the shape of the study alone."""

import numpy as np

MOSTLY_NOISE = 0.15  # the error of a distribution from which a fit warns
# Both errors go with the noise times the columns, over the people. The factors and the worst error
# are fitted to the curves of examples/benchmarks/private.py.
_DISTRIBUTIONS, _CORRELATIONS, _WORST = 1.5, 1.2, 0.65


def distribution_error(noise: float, n_people: float, n_columns: int) -> float:
    """Return the Kolmogorov-Smirnov distance that noise adds to a column, on average."""
    return float(_WORST * np.tanh(_DISTRIBUTIONS * noise * n_columns / n_people / _WORST))


def correlation_error(noise: float, n_people: float, n_columns: int) -> float:
    """Return the noise in a correlation between people. Weaker ones are lost."""
    return float(min(1, _CORRELATIONS * noise * n_columns / n_people))


def people_needed(noise: float, error: float, n_columns: int) -> int:
    """Return how many people bring both errors down to ``error``."""
    return int(np.ceil(_DISTRIBUTIONS * noise * n_columns / error))
