"""Deal rows or people to folds, or ask a user's splitter to."""

from math import ceil
from typing import Any

import numpy as np


def splits_of(splitter: Any, X: Any, y: Any, groups: Any) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the splits, withholding groups from a splitter that says it has no use for them.

    scikit-learn's own splitters warn when they are given groups in vain.
    """
    routing = getattr(splitter, "get_metadata_routing", None)
    wanted = routing is None or routing().consumes("split", ["groups"])
    return list(splitter.split(X, y, groups if wanted else None))


def deal(
    strata: np.ndarray, n_folds: int, random: Any, units: np.ndarray | None = None
) -> np.ndarray:
    """Return each row's fold. Each fold gets its share of each stratum, in order of strata.

    The rows of a unit, such as a person, stay together. ``random`` is one of numpy's generators.
    """
    units = np.arange(len(strata)) if units is None else units
    _, first, unit_of_row = np.unique(units, return_index=True, return_inverse=True)
    order = np.lexsort((random.random(len(first)), strata[first]))
    return (np.argsort(order) % n_folds)[unit_of_row]


def hold_out(strata: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """Mark a random ``fraction`` of the rows, evenly over the strata, and never all of one."""
    order = np.lexsort((np.random.default_rng(seed).random(len(strata)), strata))
    spare = order[1:][np.diff(strata[order]) == 0]
    wanted = min(ceil(fraction * len(strata)), len(spare))
    held = np.zeros(len(strata), dtype=bool)
    held[spare[np.linspace(0, len(spare) - 1, wanted).astype(int)]] = True
    return held
