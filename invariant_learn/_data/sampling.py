"""Random choices: seeded ones for fitting, and secure ones for whatever is released.

Folds, held-out rows and the seed of a fit follow ``random_state``, so a fit can be repeated.
Released data must not be repeatable: whoever can regenerate its draws can subtract the noise, undo
a shuffle, and work back to the fitted model. So `uniform`, and the functions built on it, draw
from the operating system and depend on no seed.
"""

import os
from math import ceil
from numbers import Integral
from typing import Any

import numpy as np
from scipy.special import ndtri

_MANTISSA = 2**52  # how many evenly spaced floats a uniform draw chooses among


def splits_of(splitter: Any, X: Any, y: Any, groups: Any) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the splits, withholding groups from a splitter that says it has no use for them.

    scikit-learn's own splitters warn when they are given groups in vain.
    """
    routing = getattr(splitter, "get_metadata_routing", None)
    uses_groups = routing is None or routing().consumes("split", ["groups"])
    return list(splitter.split(X, y, groups if uses_groups else None))


def assign_folds(
    strata: np.ndarray, n_folds: int, random: Any, units: np.ndarray | None = None
) -> np.ndarray:
    """Return a random fold for each row, such that each stratum is spread evenly over the folds.

    The rows of a unit, such as a person, stay together. ``random`` is one of numpy's generators.
    """
    units = np.arange(len(strata)) if units is None else units
    _, first, unit_of_row = np.unique(units, return_index=True, return_inverse=True)
    order = np.lexsort((random.random(len(first)), strata[first]))
    return (np.argsort(order) % n_folds)[unit_of_row]


def hold_out(strata: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """Mark a random ``fraction`` of the rows, evenly over the strata, and never all of one."""
    order = np.lexsort((np.random.default_rng(seed).random(len(strata)), strata))
    spare = order[1:][np.diff(strata[order]) == 0]  # all but the first row of each stratum
    n_held_out = min(ceil(fraction * len(strata)), len(spare))
    held_out = np.zeros(len(strata), dtype=bool)
    held_out[spare[np.linspace(0, len(spare) - 1, n_held_out).astype(int)]] = True
    return held_out


def draw_seed(random_state: Any) -> int:
    """Return a seed. None takes it from the system and leaves numpy's global state alone."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    return int(np.random.default_rng(random_state).integers(2**31))


def as_seed(random_state: Any) -> int:
    """Return an integer as it is, and otherwise a seed that is drawn."""
    return int(random_state) if isinstance(random_state, Integral) else draw_seed(random_state)


def uniform(size: int) -> np.ndarray:
    """Return secure draws strictly between 0 and 1."""
    bits = np.frombuffer(os.urandom(8 * size), dtype=np.uint64) >> np.uint64(12)
    return (bits + 0.5) / _MANTISSA


def normal(n_rows: int, n_columns: int) -> np.ndarray:
    """Return secure draws from the standard normal distribution."""
    return ndtri(uniform(n_rows * n_columns)).reshape(n_rows, n_columns)


def permutation(size: int) -> np.ndarray:
    """Return a secure random order of ``size`` positions."""
    return np.argsort(uniform(size))


def choice(shares: np.ndarray, size: int) -> np.ndarray:
    """Return secure, independent draws of a position, in proportion to ``shares``."""
    edges = shares.cumsum()
    return np.searchsorted(edges[:-1], uniform(size) * edges[-1], "right")


def draw_pseudonyms(size: int) -> np.ndarray:
    """Return random names. They start with a letter, so no CSV reader takes one for a number."""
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
        return (self._rng.integers(_MANTISSA, size=shape) + 0.5) / _MANTISSA

    def normal(self, *shape: int) -> np.ndarray:
        """Return draws from the standard normal distribution."""
        return ndtri(self.uniform(*shape))
