"""The folds over which a fair rule's models are cross-fitted."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import PredefinedSplit, check_cv
from sklearn.utils.metadata_routing import get_routing_for_object

from .._base.warnings import warn_data, warn_result
from .._base.wrapper import Recipe
from .._data.copies import find_units
from .._data.folds import deal, splits_of
from .._data.people import pairs


def units_of(recipe: Recipe) -> np.ndarray:
    """Number what is independent: people, or else rows with their copies. No weight gives -1."""
    X, counted, unit = recipe.inputs.X, recipe.inputs.counted, np.full(recipe.inputs.n_rows, -1)
    if recipe.inputs.people is not None:
        unit[counted] = pd.factorize(recipe.inputs.people[counted])[0]
        return unit
    outcome = pairs(recipe.labels.codes, recipe.groups.codes)[counted]
    unit[counted] = find_units(X if counted.all() else X[counted], outcome)
    return unit


def is_listed(cv: Any) -> bool:
    """Say whether the user has placed each row in a fold."""
    return isinstance(cv, Iterable | PredefinedSplit)


def _asked(recipe: Recipe, cv: Any) -> np.ndarray:
    """Return each row's fold according to a splitter or a list of splits."""
    splitter, people = check_cv(cv), recipe.inputs.people
    if people is None and get_routing_for_object(splitter).consumes("split", ["groups"]):
        raise ValueError(
            f"cv={cv!r} needs groups to split by, and those of fit are the ones to treat "
            "alike. Pass its splits, or better, people= to fit."
        )
    tests = [test for _, test in splits_of(splitter, recipe.X, recipe.labels.codes, people)]
    fold = np.full(recipe.inputs.n_rows, -1)
    if not np.array_equal(np.sort(np.concatenate(tests)), np.arange(len(fold))):
        raise ValueError("cv must test every row exactly once, as KFold does.")
    for k, test in enumerate(tests):
        fold[test] = k
    return fold


def folds_of(
    recipe: Recipe, unit: np.ndarray, cv: Any, random: np.random.RandomState
) -> np.ndarray:
    """Return each row's fold, numbered without holes. A row of no weight is in none: -1."""
    y, group, by_person = recipe.labels.codes, recipe.groups.codes, recipe.inputs.people is not None
    counted, fold, unit = unit >= 0, np.full(len(y), -1), unit[unit >= 0]
    # A person has many labels and mostly one group, so people are shared out by group first.
    strata = (pairs(group, y) if by_person else pairs(y, group))[counted]
    if cv is None or isinstance(cv, int | np.integer):
        found = deal(strata, int(cv or 5), random, unit)
    else:
        asked = _asked(recipe, cv)[counted]
        found = asked[np.unique(unit, return_index=True)[1]][unit]
        if by_person and (found != asked).any():
            found = deal(strata, asked.max() + 1, random, unit)
            if is_listed(cv):
                warn_data("The splits of cv part a person's rows, so people were dealt anew.")
    fold[~counted] = -1
    fold[counted] = np.unique(found, return_inverse=True)[1]
    for k in range(fold.max() + 1):
        rest = counted & (fold != k)
        if len(np.unique(y[rest])) < 2 or not (group[rest] >= 0).any():
            raise ValueError(
                f"Without one of the folds, the {unit.max() + 1:,} "
                f"{'people' if by_person else 'distinct rows'} hold one class or no known group. "
                "Pass more of the rarer class, or another cv."
            )
    trial = unit if by_person else np.arange(len(unit))
    if any(_uneven(codes[counted], fold[counted], trial) for codes in (y, group)):
        warn_result(
            "Some classes or groups lie mostly in one fold of cv, so the folds' models are "
            "unlike the final one, and gap_ and its interval cannot be believed. Use cv=5, or "
            "shuffle the rows."
        )
    return fold


def _uneven(codes: np.ndarray, fold: np.ndarray, trial: np.ndarray) -> bool:
    """Say whether leaving out some fold changes the share of a common value by a quarter."""
    kept = (codes >= 0) & ~pd.Index(pairs(trial, codes)).duplicated()
    counts = pd.crosstab(fold[kept], codes[kept]).to_numpy()
    total = counts.sum(0)
    expected = np.outer(counts.sum() - counts.sum(1), total / counts.sum())
    lacking = expected - (total - counts)
    return bool(((lacking > expected / 4) & (lacking > 3 * np.sqrt(total))).any())
