"""The folds over which a fair rule's models are cross-fitted."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import get_routing_for_object

from .._base.warnings import warn_result
from .._base.wrapper import Recipe
from .._data.copies import find_units
from .._data.folds import deal, splits_of
from .._data.people import pairs


def units_of(recipe: Recipe) -> np.ndarray:
    """Number the independent rows. Copies share a number, and a row of no weight has -1."""
    X, counted, unit = recipe.inputs.X, recipe.inputs.counted, np.full(recipe.inputs.n_rows, -1)
    outcome = pairs(recipe.labels.codes, recipe.groups.codes)[counted]
    unit[counted] = find_units(X if counted.all() else X[counted], outcome)
    return unit


def folds_of(
    recipe: Recipe, unit: np.ndarray, cv: Any, random: np.random.RandomState
) -> np.ndarray:
    """Return each row's fold, numbered without holes. A row of no weight is in none: -1."""
    y, group = recipe.labels.codes, recipe.groups.codes
    counted, fold, unit = unit >= 0, np.full(len(y), -1), unit[unit >= 0]
    if cv is None or isinstance(cv, int | np.integer):
        found = deal(pairs(y, group)[counted], int(cv or 5), random, unit)
    else:
        if get_routing_for_object(check_cv(cv)).consumes("split", ["groups"]):
            raise ValueError(
                f"cv={cv!r} needs groups to split by, and those of fit are the ones to treat "
                "alike. Pass its splits: cv=list(splitter.split(X, y, person))."
            )
        tests = [test for _, test in splits_of(check_cv(cv), recipe.X, y, None)]
        if not np.array_equal(np.sort(np.concatenate(tests)), np.arange(len(fold))):
            raise ValueError("cv must test every row exactly once, as KFold does.")
        for k, test in enumerate(tests):
            fold[test] = k
        found = fold[counted][np.unique(unit, return_index=True)[1]][unit]
    fold[~counted] = -1
    fold[counted] = np.unique(found, return_inverse=True)[1]
    for k in range(fold.max() + 1):
        rest = counted & (fold != k)
        if len(np.unique(y[rest])) < 2 or not (group[rest] >= 0).any():
            raise ValueError(
                f"Without one of the folds, the {unit.max() + 1:,} distinct rows hold one "
                "class or no known group. Pass more rows of the rarer class, or another cv."
            )
    if any(_uneven(codes, fold) for codes in (y, group)):
        warn_result(
            "Some classes or groups lie mostly in one fold of cv, so the folds' models are "
            "unlike the final one, and gap_ and its interval cannot be believed. Use cv=5, or "
            "shuffle the rows."
        )
    return fold


def _uneven(codes: np.ndarray, fold: np.ndarray) -> bool:
    """Say whether leaving out some fold changes the share of a common value by a quarter."""
    kept = (codes >= 0) & (fold >= 0)
    counts = pd.crosstab(fold[kept], codes[kept]).to_numpy()
    total = counts.sum(0)
    expected = np.outer(counts.sum() - counts.sum(1), total / counts.sum())
    lacking = expected - (total - counts)
    return bool(((lacking > expected / 4) & (lacking > 3 * np.sqrt(total))).any())
