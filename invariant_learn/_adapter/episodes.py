"""Hold out folds of the training groups, and simulate adapting to them in episodes."""

from dataclasses import dataclass, replace

import numpy as np

from .._base.sklearn_api import take_rows
from .._base.wrapper import FitSpec, FittedEstimator
from .._data.people import group_indices
from .._data.sampling import assign_folds
from .._data.targets import positions_in
from .._warnings import quiet
from .evidence import Support
from .population import MAX_SAMPLE, UNLABELLED, Points, Population, Projector

# A sample is used on its own rows, on later rows, or on later rows with the help of labels.
USES = ("own", "later", "labelled")
# How often each kind of episode is drawn. The shares were found by trial.
_OTHER_SESSION = 0.6  # later rows unlike the sample
_UNEVEN, _SOME_CLASSES = 0.55, 0.6  # an uneven mix; of those, one that lacks whole classes
_WHOLE_UNEVEN, _WHOLE_EVEN = 0.35, 0.15  # all rows, and not a number drawn at random
_EVERY_CLASS, _LABELS_ONLY = 0.7, 0.5  # labels for every class; no unlabelled rows beside them
_MAX_LABELS = 20  # of a class

MAX_GROUPS = 100  # in each fold; more would hardly improve the weights


@dataclass(frozen=True)
class Fold:
    """The rows of some held-out groups, the other rows, and the model fitted on those."""

    test: np.ndarray
    train: np.ndarray
    model: FittedEstimator


@dataclass(frozen=True)
class HeldOutGroup:
    """One group's rows with their true labels, and out-of-fold points and probabilities."""

    population: Population
    rows: Points
    fold: int


@dataclass(frozen=True)
class Episode:
    """One simulated use of the adapter: a sample to adapt to, and the rows to be scored."""

    support: Support
    scored: Points
    fold: int
    uneven: bool


def split_groups(
    spec: FitSpec, n_folds: int, rng: np.random.Generator
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return each fold's test and training rows, or no folds if there are too few groups."""
    y, rows = spec.labels.codes, np.flatnonzero(spec.groups.codes >= 0)
    groups = spec.groups.codes
    if len(spec.groups.values) < 3:
        return []

    def usable(train: np.ndarray) -> bool:
        # A frozen model would predict a class that these rows cannot describe.
        min_classes = len(spec.labels.values) if spec.frozen else 2
        return spec.regression or (
            len(np.unique(y[train])) >= min_classes and np.ptp(groups[train])
        )

    # Stratified by size, each fold gets its share of the groups and of the large ones.
    folds = assign_folds(-np.bincount(groups[rows])[groups[rows]], n_folds, rng, groups[rows])
    splits = [(rows[folds == k], rows[folds != k]) for k in np.unique(folds)]
    return [(test, train) for test, train in splits if usable(train)]


def held_out_groups(
    spec: FitSpec, folds: list[Fold], rng: np.random.Generator
) -> list[HeldOutGroup]:
    """Compute out-of-fold points and probabilities for each training group of a classifier.

    The list is empty if there are too few groups.
    """
    y, groups, held_out = spec.labels.codes, spec.groups.codes, list[HeldOutGroup]()
    for number, fold in enumerate(folds):
        test = rng.permutation(fold.test[np.isin(y[fold.test], y[fold.train])])
        chosen = [
            test[rows[: 2 * MAX_SAMPLE]] for rows in group_indices(groups[test]) if len(rows) > 1
        ]
        with quiet():  # the fit on all rows gives the warnings that concern the user's data
            projector = Projector.learn(fold.model, spec, fold.train, rng)
            labels = positions_in(projector.inner.classes, spec.labels.values)[y]
            for rows in (chosen[i] for i in rng.permutation(len(chosen))[:MAX_GROUPS]):
                points = replace(projector.read(take_rows(spec.X, rows)), labels=labels[rows])
                held_out.append(HeldOutGroup(projector.population, points, number))
    # One fold alone could not both choose weights and judge them.
    return held_out if len({group.fold for group in held_out}) > 1 else []


def draw(group: HeldOutGroup, use: str, n_scored: int, rng: np.random.Generator) -> Episode:
    """Draw an episode with any number of rows, of any classes, in any proportions."""
    rows = group.rows[rng.permutation(len(group.rows))]
    later = None
    if use != "own":
        # Later rows may be of any class, whatever the sample holds.
        aside = np.arange(len(rows)) < min(n_scored, len(rows) // 2)
        if rng.random() < _OTHER_SESSION and (session := _other_session(rows, rng)).any():
            aside = session
        later, rows = rows[aside][:n_scored], rows[~aside]
    uneven = rng.random() < _UNEVEN
    rows = rows[_uneven(rows.labels, rng)] if uneven else rows
    labels = np.full(len(rows), UNLABELLED)
    if use == "labelled":
        each = int(_log_uniform(1, _MAX_LABELS, rng))
        classes = np.unique(rows.labels)
        for label in classes if rng.random() < _EVERY_CLASS else _some(classes, rng):
            labels[np.flatnonzero(rows.labels == label)[:each]] = label
    size = min(len(rows), MAX_SAMPLE)
    if rng.random() >= (_WHOLE_UNEVEN if uneven else _WHOLE_EVEN):
        size = int(_log_uniform(2, size + 1, rng))
    if use == "labelled" and rng.random() >= 1 - _LABELS_ONLY:
        size = 0
    kept = (np.arange(len(rows)) < size) | (labels != UNLABELLED)
    support = Support(group.population, replace(rows, labels=labels)[kept].sample())
    return Episode(support, later or rows[: min(size, n_scored)], group.fold, uneven)


def _other_session(rows: Points, rng: np.random.Generator) -> np.ndarray:
    """Return a mask of one half of each class, cut across the direction in which it varies most.

    Rows of one recording resemble each other more than later rows will. ``fit`` is not told
    the recordings, but where they differ, this cut tends to separate them.
    """
    aside = np.zeros(len(rows), dtype=bool)
    for label in np.unique(rows.labels):
        members = np.flatnonzero(rows.labels == label)
        centred = rows.points[members] - rows.points[members].mean(0)
        along = centred @ (centred.T @ (centred @ centred[rng.integers(len(members))]))
        aside[members] = along > np.median(along)
    return aside


def _uneven(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a mask that keeps only some classes, or thins them all unequally."""
    classes, codes = np.unique(labels, return_inverse=True)
    if rng.random() < _SOME_CLASSES:
        return np.isin(labels, _some(classes, rng))
    rates = rng.exponential(size=len(classes)) ** 2
    return rng.random(len(labels)) < (rates / rates.max())[codes]


def _some(classes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return rng.permutation(classes)[: int(_log_uniform(1, len(classes) + 1, rng))]


def _log_uniform(low: float, high: float, rng: np.random.Generator) -> float:
    return low * (high / low) ** rng.random()
