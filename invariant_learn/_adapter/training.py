"""See the training groups as models that were fitted without them do."""

from dataclasses import dataclass, replace

import numpy as np

from .._base.sklearn_api import take_rows
from .._base.warnings import quiet
from .._base.wrapper import Inner, Recipe
from .._data.folds import deal
from .._data.people import cells
from .._data.targets import positions_in
from .episodes import HeldOut
from .points import MAX_SAMPLE
from .view import View

MOST_GROUPS = 100  # enough to rehearse on in each fold


@dataclass(frozen=True)
class Fold:
    """The rows of some groups, the other rows, and the model of those."""

    held: np.ndarray
    others: np.ndarray
    model: Inner


def split(
    recipe: Recipe, n_folds: int, rng: np.random.Generator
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
    folds = deal(-np.bincount(groups[rows])[groups[rows]], n_folds, rng, groups[rows])
    found = [(rows[folds == k], rows[folds != k]) for k in np.unique(folds)]
    return [(held, others) for held, others in found if usable(others)]


def held_out(recipe: Recipe, folds: list[Fold], rng: np.random.Generator) -> list[HeldOut]:
    """Return the groups of a classifier's folds, or none if there are too few."""
    y, groups, found = recipe.labels.codes, recipe.groups.codes, list[HeldOut]()
    for number, fold in enumerate(folds):
        held = rng.permutation(fold.held[np.isin(y[fold.held], y[fold.others])])
        chosen = [held[own[: 2 * MAX_SAMPLE]] for own in cells(groups[held]) if len(own) > 1]
        with quiet():  # the fit on all rows gives the warnings that concern the user's data
            view = View.learn(fold.model, recipe, fold.others, rng)
            labels = positions_in(view.inner.classes, recipe.labels.values)[y]
            for own in (chosen[i] for i in rng.permutation(len(chosen))[:MOST_GROUPS]):
                seen = replace(view.read(take_rows(recipe.X, own)), labels=labels[own])
                found.append(HeldOut(view.population, seen, number))
    # One fold alone could not both choose weights and judge them.
    return found if len({group.fold for group in found}) > 1 else []
