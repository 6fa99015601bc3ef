"""How well an attacker's guesses did, with a 95% interval."""

from typing import NamedTuple

import numpy as np

from .._data.people import cells, count_people
from .._stats.intervals import clopper_pearson

ONE_GROUP = (
    "The scored rows hold fewer than two groups with at least two rows each. An attacker that "
    "has one group to choose from is always right, so its accuracy says nothing. This is what "
    "a LeaveOneGroupOut test fold looks like: score held-out rows of several groups instead, "
    "as InvariantSearchCV does."
)
_RESAMPLES = 400


class Accuracy(NamedTuple):
    """Balanced accuracy, or R2."""

    value: float
    low: float
    high: float
    chance: float


def balanced_accuracy(truth: np.ndarray, evidence: np.ndarray, units: np.ndarray) -> Accuracy:
    """Score guesses among the groups present. Rows of one unit count as one independent trial."""
    present, codes = np.unique(truth, return_inverse=True)
    if len(present) < 2:
        raise ValueError(ONE_GROUP)
    hits = evidence[:, present].argmax(1) == codes
    value = float(np.mean(np.bincount(codes, hits) / np.bincount(codes)))
    # The number of trials that gives a plain mean the same variance.
    trials = len(present) ** 2 / np.sum(1 / count_people(codes, units))
    return Accuracy(value, *clopper_pearson(value * trials, trials), 1 / len(present))


def pooled_accuracy(
    rows: np.ndarray, truth: np.ndarray, evidence: np.ndarray, size: int, seed: int
) -> Accuracy | None:
    """Score an attacker that adds up its evidence over ``size`` rows of one group.

    Groups with fewer rows are left out. None means that fewer than two remain.
    """
    rng, once = np.random.default_rng(seed), np.unique(rows, return_index=True)[1]
    groups = [once[own] for own in cells(truth[once]) if len(own) >= size]
    if len(groups) < 2:
        return None
    orders = [rng.permutation(own) for own in groups for _ in range(10)]  # new bags steady the mean
    rounds = [order[: len(order) // size * size].reshape(-1, size) for order in orders]
    scored = [(truth[bags[:, 0]], evidence[bags].sum(1), np.arange(len(bags))) for bags in rounds]
    return balanced_accuracy(*map(np.concatenate, zip(*scored, strict=True)))


def r_squared(truth: np.ndarray, guess: np.ndarray, units: np.ndarray, seed: int) -> Accuracy:
    """Return R2, with a 95% interval from resampling the units."""
    if not np.ptp(truth):
        raise ValueError("The attribute has one value in the scored rows. Pass rows that differ.")
    unit = np.unique(units, return_inverse=True)[1]
    centred = truth - truth.mean()
    terms = np.ones(len(truth)), centred, centred**2, (truth - guess) ** 2
    sums = np.column_stack([np.bincount(unit, term) for term in terms])
    rng = np.random.default_rng(seed)
    drawn = [sums[rng.integers(len(sums), size=len(sums))].sum(0) for _ in range(_RESAMPLES)]
    count, total, squares, error = np.array([sums.sum(0), *drawn]).T
    found = 1 - error / np.maximum(squares - total**2 / count, 1e-12 * squares[0])
    low, high = np.quantile(found[1:], [0.025, 0.975])
    return Accuracy(float(found[0]), float(min(low, found[0])), float(max(high, found[0])), 0.0)
