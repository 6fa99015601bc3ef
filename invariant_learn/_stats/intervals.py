"""Intervals for a share. Unlike those of ``scipy.stats.binomtest``, trials need not be whole."""

from typing import Any

import numpy as np
from scipy.special import betaincinv, ndtri


def wilson(share: Any, trials: Any, confidence: float = 0.95) -> tuple[Any, Any]:
    """Return Wilson's interval, of numbers or of arrays. It is (0, 1) where there are no trials."""
    share, z = np.nan_to_num(share), -ndtri((1 - confidence) / 2)
    centre = (trials * share + z**2 / 2) / (trials + z**2)
    half = z * np.sqrt(trials * share * (1 - share) + z**2 / 4) / (trials + z**2)
    low, high = np.clip(centre - half, 0, share), np.clip(centre + half, share, 1)
    return (low, high) if np.ndim(low) else (float(low), float(high))


def clopper_pearson(hits: Any, trials: Any, tail: float = 0.025) -> tuple[Any, Any]:
    """Return exact limits, each of which fails with a probability of at most ``tail``."""
    misses = trials - hits
    low = np.where(hits > 0, betaincinv(np.maximum(hits, 1e-12), misses + 1, tail), 0)
    high = np.where(misses > 0, betaincinv(hits + 1, np.maximum(misses, 1e-12), 1 - tail), 1)
    return (low, high) if np.ndim(low) else (float(low), float(high))
