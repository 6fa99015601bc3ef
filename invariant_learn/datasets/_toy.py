"""The paper's toy data."""

from typing import Any

import numpy as np
from sklearn.utils import Bunch


def make_toy_gaussians(
    n_per_group: int = 500, *, sigma: float = 0.2, random_state: Any = None
) -> Bunch:
    """Draw three groups of points around (sin(i pi/3), cos(i pi/3)), i = 1, 2, 3.

    Returns
    -------
    Bunch
        ``data`` of shape (3 * n_per_group, 2), and ``groups`` from 0 to 2.

    Examples
    --------
    >>> make_toy_gaussians(10, random_state=0).data.shape
    (30, 2)
    """
    groups = np.repeat(np.arange(3), n_per_group)
    angle = (groups + 1) * np.pi / 3
    means = np.column_stack([np.sin(angle), np.cos(angle)])
    data = np.random.default_rng(random_state).normal(means, sigma)
    return Bunch(data=data.astype(np.float32), groups=groups)
