"""Rehearsals of prediction, drawn from training groups that a model has not seen."""

from dataclasses import dataclass, replace

import numpy as np

from .._base.sklearn_api import take_rows
from .._base.wrapper import FitSpec, FittedEstimator
from .._data.people import group_indices
from .._data.sampling import assign_folds
from .._data.targets import positions_in
from .._warnings import quiet
from .evidence import Support
from .population import MAX_SAMPLE, UNLABELLED, Points, Population, View

# A sample is used on its own rows, on later rows, or on later rows with the help of labels.
USES = ("own", "later", "labelled")
# How often each kind of episode is drawn. The shares were found by trial.
_OTHER_SESSION = 0.6  # later rows unlike the sample
_UNEVEN, _SOME_CLASSES = 0.55, 0.6  # an uneven mix; of those, one that lacks whole classes
_WHOLE_UNEVEN, _WHOLE_EVEN = 0.35, 0.15  # all rows, and not a number drawn at random
_EVERY_CLASS, _LABELS_ONLY = 0.7, 0.5  # labels for every class; no unlabelled rows beside them
_MOST_LABELS = 20  # of a class


@dataclass(frozen=True)
class HeldOut:
    """One group with its true labels, as seen by models that were fitted without it."""

    population: Population
    rows: Points
    fold: int


@dataclass(frozen=True)
class Episode:
    """One rehearsal: a sample to adapt to, and the rows to be scored."""

    support: Support
    scored: Points
    fold: int
    uneven: bool


def draw(group: HeldOut, use: str, n_scored: int, rng: np.random.Generator) -> Episode:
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
        each = int(_log_uniform(1, _MOST_LABELS, rng))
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
    the recordings, but where they differ, this cut tends to part them.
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


# --- See the training groups as models that were fitted without them do.

MOST_GROUPS = 100  # enough to rehearse on in each fold


@dataclass(frozen=True)
class Fold:
    """The rows of some groups, the other rows, and the model of those."""

    held: np.ndarray
    others: np.ndarray
    model: FittedEstimator


def split(
    recipe: FitSpec, n_folds: int, rng: np.random.Generator
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the held rows and the others of each fold of groups, or none if there are too few."""
    y, rows = recipe.labels.codes, np.flatnonzero(recipe.groups.codes >= 0)
    groups = recipe.groups.codes
    if len(recipe.groups.values) < 3:
        return []

    def usable(others: np.ndarray) -> bool:
        # A frozen model would predict a class that these rows cannot describe.
        least = len(recipe.labels.values) if recipe.frozen else 2
        return recipe.regression or (len(np.unique(y[others])) >= least and np.ptp(groups[others]))

    # Dealt out by size, each fold gets its share of the groups and of the large ones.
    folds = assign_folds(-np.bincount(groups[rows])[groups[rows]], n_folds, rng, groups[rows])
    found = [(rows[folds == k], rows[folds != k]) for k in np.unique(folds)]
    return [(held, others) for held, others in found if usable(others)]


def held_out(recipe: FitSpec, folds: list[Fold], rng: np.random.Generator) -> list[HeldOut]:
    """Return the groups of a classifier's folds, or none if there are too few."""
    y, groups, found = recipe.labels.codes, recipe.groups.codes, list[HeldOut]()
    for number, fold in enumerate(folds):
        held = rng.permutation(fold.held[np.isin(y[fold.held], y[fold.others])])
        chosen = [
            held[own[: 2 * MAX_SAMPLE]] for own in group_indices(groups[held]) if len(own) > 1
        ]
        with quiet():  # the fit on all rows gives the warnings that concern the user's data
            view = View.learn(fold.model, recipe, fold.others, rng)
            labels = positions_in(view.inner.classes, recipe.labels.values)[y]
            for own in (chosen[i] for i in rng.permutation(len(chosen))[:MOST_GROUPS]):
                seen = replace(view.read(take_rows(recipe.X, own)), labels=labels[own])
                found.append(HeldOut(view.population, seen, number))
    # One fold alone could not both choose weights and judge them.
    return found if len({group.fold for group in found}) > 1 else []
