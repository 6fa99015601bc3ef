"""Random numbers from the operating system.

Whoever can regenerate the draws can work back from the released rows to the fitted model, and
undo a shuffle. So nothing that is released depends on a seed.
"""

import os

import numpy as np
from scipy.special import ndtri


def uniform(size: int) -> np.ndarray:
    bits = np.frombuffer(os.urandom(8 * size), dtype=np.uint64) >> np.uint64(12)
    return (bits + 0.5) / 2**52


def normal(n_rows: int, n_columns: int) -> np.ndarray:
    return ndtri(uniform(n_rows * n_columns)).reshape(n_rows, n_columns)


def permutation(size: int) -> np.ndarray:
    return np.argsort(uniform(size))


def choice(shares: np.ndarray, size: int) -> np.ndarray:
    """Return independent draws of a position, in proportion to ``shares``."""
    edges = shares.cumsum()
    return np.searchsorted(edges[:-1], uniform(size) * edges[-1], "right")


def pseudonyms(size: int) -> np.ndarray:
    """Return names that no reader of a CSV file takes for numbers."""
    return np.array([f"p{os.urandom(8).hex()}" for _ in range(size)], dtype=object)
