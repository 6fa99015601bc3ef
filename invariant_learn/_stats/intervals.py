"""Intervals for a share. Unlike those of ``scipy.stats.binomtest``, trials need not be whole."""

from typing import Any

import numpy as np
from scipy.special import ndtri
from scipy.stats import beta


def wilson(share: Any, trials: Any, confidence: float = 0.95) -> tuple[Any, Any]:
    """Return Wilson's interval, of numbers or of arrays. It is (0, 1) where there are no trials."""
    share, z = np.nan_to_num(share), -ndtri((1 - confidence) / 2)
    centre = (trials * share + z**2 / 2) / (trials + z**2)
    half = z * np.sqrt(trials * share * (1 - share) + z**2 / 4) / (trials + z**2)
    low, high = np.clip(centre - half, 0, share), np.clip(centre + half, share, 1)
    return (low, high) if np.ndim(low) else (float(low), float(high))


def clopper_pearson(hits: float, trials: float, tail: float = 0.025) -> tuple[float, float]:
    """Return exact limits, each of which fails with a probability of at most ``tail``."""
    low = beta.ppf(tail, hits, trials - hits + 1) if hits > 0 else 0
    high = beta.isf(tail, hits + 1, trials - hits) if hits < trials else 1
    return float(low), float(high)
