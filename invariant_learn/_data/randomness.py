"""The seed of a fit, and secure draws from the operating system for whatever is released.

Whoever can regenerate the draws can work back from the released rows to the fitted model,
subtract noise, and undo a shuffle. So those depend on no seed.
"""

import os
from numbers import Integral
from typing import Any

import numpy as np
from scipy.special import ndtri


def draw_seed(random_state: Any) -> int:
    """Return a seed. None takes it from the system and leaves numpy's global state alone."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    return int(np.random.default_rng(random_state).integers(2**31))


def as_seed(random_state: Any) -> int:
    """Return an integer as it is, and otherwise a seed that is drawn."""
    return int(random_state) if isinstance(random_state, Integral) else draw_seed(random_state)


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


class Draws:
    """Random numbers from a seed if there is one, and otherwise from the operating system."""

    def __init__(self, random_state: Any = None) -> None:
        if isinstance(random_state, np.random.RandomState):
            random_state = draw_seed(random_state)
        self._rng = None if random_state is None else np.random.default_rng(random_state)

    def uniform(self, *shape: int) -> np.ndarray:
        """Return numbers strictly between 0 and 1."""
        if self._rng is None:
            return uniform(int(np.prod(shape))).reshape(shape)
        return (self._rng.integers(2**52, size=shape) + 0.5) / 2**52

    def normal(self, *shape: int) -> np.ndarray:
        return ndtri(self.uniform(*shape))
