"""See the training groups as models that were fitted without them do."""

from dataclasses import replace

import numpy as np

from .._base.sklearn_api import take_rows
from .._base.warnings import quiet
from .._base.wrapper import Recipe
from .._data.folds import deal
from .._data.people import cells
from .._data.targets import positions_in
from .episodes import HeldOut
from .points import MAX_SAMPLE
from .view import View

_GROUPS = 100  # enough to rehearse on in each fold


def held_out(recipe: Recipe, n_folds: int, rng: np.random.Generator) -> list[HeldOut]:
    """Return each fold's groups, or none if there are too few."""
    y, rows = recipe.labels.codes, np.flatnonzero(recipe.groups.codes >= 0)
    groups, found = recipe.groups.codes, list[HeldOut]()
    if len(recipe.groups.values) < 3:
        return found
    # Dealt out by size, each fold gets its share of the groups and of the large ones.
    folds = deal(-np.bincount(groups[rows])[groups[rows]], n_folds, rng, groups[rows])
    for fold in np.unique(folds):
        others, held = rows[folds != fold], rows[folds == fold]
        if not (np.ptp(y[others]) and np.ptp(groups[others])):
            continue
        if recipe.frozen and len(np.unique(y[others])) < len(recipe.labels.values):
            continue  # it would predict a class that these rows cannot describe
        held = rng.permutation(held[np.isin(y[held], y[others])])
        chosen = [held[own[: 2 * MAX_SAMPLE]] for own in cells(groups[held]) if len(own) > 1]
        with quiet():  # the fit on all rows gives the warnings that concern the user's data
            view = View.learn(recipe.fit(others), recipe, others, rng)
            labels = positions_in(view.inner.classes, recipe.labels.values)[y]
            for own in (chosen[i] for i in rng.permutation(len(chosen))[:_GROUPS]):
                seen = replace(view.read(take_rows(recipe.X, own)), labels=labels[own])
                found.append(HeldOut(view.population, seen, fold))
    # One fold alone could not both choose weights and judge them.
    return found if len({group.fold for group in found}) > 1 else []
