"""Normal regression of a variable that may be known only to lie in an interval."""

import numpy as np
from scipy.special import log_ndtr

from .variables import Scores

LOG_SPREADS = -5.5, 1.5  # the least and the most
_POINT = 0.02  # an interval that is narrower counts as its middle
_STEPS, _STEPS_FOR_POINTS = 8, 2


def truncated_moments(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and variance of a standard normal within intervals."""
    sign = np.where(low + high > 0, -1.0, 1.0)  # the lower tail keeps its digits
    low, high = np.minimum(sign * low, sign * high), np.maximum(sign * low, sign * high)
    upper = log_ndtr(high)
    log_mass = upper + np.log1p(-np.exp(log_ndtr(low) - upper).clip(max=1 - 1e-12))
    at_low, at_high = np.exp(-(np.array([low, high]) ** 2) / 2 - log_mass) / np.sqrt(2 * np.pi)
    mean = (at_low - at_high).clip(low, high)
    return sign * mean, (1 + low * at_low - high * at_high - mean**2).clip(0, 1)


def regress(
    X: np.ndarray, scale: np.ndarray, target: Scores, copies: int, noise: float, binary: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights of ``X`` in the mean, and of ``scale`` in the log of the spread.

    Both begin with a column of ones. Each real row is there ``copies`` times. The fit is that to
    variables of which the share ``noise`` is independent noise.
    """
    n_rows, wide = len(X), np.flatnonzero(target.high - target.low > _POINT)
    slopes = np.arange(X.shape[1]) > 0
    ridge = np.diag(slopes * n_rows * noise / (1 - noise))
    prior = np.diag(np.where(slopes, 0.25, 0.01) * copies)
    weights = np.linalg.solve(X.T @ X + ridge + prior, X.T @ target.mean)
    spreads = np.zeros(scale.shape[1])
    if not binary:  # whose spread cannot be told from its weights
        spreads[0] = np.log(np.std(target.mean - X @ weights) + 1e-3)
    scale_prior = np.diag(np.where(np.arange(len(spreads)) > 0, 4.0, 0.01) * copies)

    def residuals() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        mean, spread = X @ weights.astype(X.dtype), np.exp((scale @ spreads).clip(*LOG_SPREADS))
        error, variance = (target.mean - mean) / spread, np.zeros(n_rows)
        ends = ((end[wide] - mean[wide]) / spread[wide] for end in (target.low, target.high))
        error[wide], variance[wide] = truncated_moments(*ends)
        return error, variance, spread

    for _ in range(_STEPS if len(wide) > n_rows / 10 else _STEPS_FOR_POINTS):
        error, variance, spread = residuals()
        if not binary:
            curvature = (scale.T * (1.1 - variance + error**2)) @ scale
            slope = scale.T @ (error**2 + variance - 1) - scale_prior @ spreads
            spreads += np.linalg.solve(curvature + scale_prior, slope).clip(-1, 1)
            error, variance, spread = residuals()
        precision = (1.001 - variance) / spread**2
        penalty = prior + ridge * precision.mean()
        weighted = X * np.sqrt(precision).astype(X.dtype)[:, None]
        curvature = (weighted.T @ weighted).astype(float)
        curvature[np.diag_indices_from(curvature)] *= 1.00001  # more than float32 can have lost
        slope = X.T @ (error / spread).astype(X.dtype) - penalty @ weights
        weights += np.linalg.solve(curvature + penalty, slope)
    if noise and not binary:
        added = noise * (1 + weights[1:] @ weights[1:])
        spreads[0] = np.log((1 - noise) * np.exp(2 * spreads[0]) + added) / 2
    return weights, spreads
