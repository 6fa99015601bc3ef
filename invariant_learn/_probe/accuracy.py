"""How well an attacker's guesses did, with a 95% interval."""

from typing import NamedTuple

import numpy as np

from .._data.people import cells, pairs
from .._stats.intervals import clopper_pearson
from .._stats.means import PeopleInCells

ONE_GROUP = (
    "The scored rows hold fewer than two groups with at least two rows each. An attacker that "
    "has one group to choose from is always right, so its accuracy says nothing. This is what "
    "a LeaveOneGroupOut test fold looks like: score held-out rows of several groups instead, "
    "as InvariantSearchCV does."
)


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
    # The number of trials that gives a plain mean the same variance: a unit counts by its share.
    shares = 1 / (len(present) * np.bincount(codes)[codes])
    trials = 1 / np.sum(np.bincount(np.unique(units, return_inverse=True)[1], shares) ** 2)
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
    named, summed, turn = map(np.concatenate, zip(*scored, strict=True))
    return balanced_accuracy(named, summed, pairs(named, turn))


def r_squared(truth: np.ndarray, guess: np.ndarray, units: np.ndarray) -> Accuracy:
    """Return R2, with a 95% interval that holds for new units."""
    if not np.ptp(truth):
        raise ValueError("The attribute has one value in the scored rows. Pass rows that differ.")
    errors, squares = (truth - guess) ** 2, (truth - truth.mean()) ** 2
    if not (left := float(errors.sum() / squares.sum())):
        return Accuracy(1.0, 1.0, 1.0, 0.0)
    # To first order, the error of log(1 - R2) is that of the mean of these terms.
    terms = errors / errors.mean() - squares / squares.mean()
    people = PeopleInCells.of(np.zeros(len(truth), dtype=int), 1, units, np.ones(len(truth)))
    with np.errstate(over="ignore"):
        least, most = left * np.exp(people.jackknife(terms[:, None]).interval(0.95)).ravel()
    return Accuracy(1 - left, float(1 - most), float(1 - least), 0.0)
