"""A search's inputs, and the rows that each of its splits trains, tests and probes on."""

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import GroupKFold, KFold, LeaveOneGroupOut, PredefinedSplit, check_cv
from sklearn.utils import indexable

from .._base.wrapping import groups_in, steps_of
from .._data.attributes import Attributes
from .._data.folds import deal, hold_out, splits_of
from .._data.inputs import read_inputs
from .._data.tables import as_array, to_pandas
from .._data.targets import as_columns, encode_groups, row_codes, warn_if_misaligned
from ._members import Split


def search_inputs(
    estimator: Any, X: Any, y: Any, groups: Any, split_groups: Any, sample_weight: Any, people: Any
) -> list[Any]:
    """Return X, y, both kinds of groups, weights and people, in forms whose rows can be picked."""
    warn_if_misaligned(X, groups, split_groups)
    (X,) = indexable(to_pandas(as_array(X)))
    if (column := groups_in(steps_of(estimator), X, fitted=False)) is not None:
        groups, split_groups = column, groups if split_groups is None else split_groups
    inputs: Any = read_inputs(
        X, y, groups, sample_weight, people, columns="The search", needs=("groups",)
    )
    if y is not None:
        as_columns(y, "y", inputs.n_rows)
    groups = inputs.groups.squeeze(axis=1)
    return [X, *indexable(as_array(y)), groups, split_groups, inputs.weight, inputs.people]


def people_cv(cv: Any, groups: Any, people: np.ndarray) -> Any:
    """Turn a number of folds into folds of people, each with its share of every group."""
    if cv is not None and not isinstance(cv, Integral):
        return cv
    n_folds, strata = 5 if cv is None else int(cv), row_codes(pd.DataFrame(groups))
    if n_folds < 2 or not people.any():
        raise ValueError("A search by people needs two folds or more, and as many people.")
    return PredefinedSplit(deal(strata, n_folds, np.random.default_rng(0), people))


def make_splits(
    cv: Any, X: Any, y: Any, groups: Any, split_groups: Any, continuous: Any, probe_share: float
) -> list[Split]:
    """Return the splits, each with ``probe_share`` of its training rows set aside."""
    attributes, codes = Attributes.learn(pd.DataFrame(groups), continuous, None)
    by, name = (groups, "groups") if split_groups is None else (split_groups, "split_groups")
    by = encode_groups(by, len(groups), name, check=False)[0]
    if cv is not None and not isinstance(cv, Integral):
        splitter = check_cv(cv)
    elif split_groups is None and attributes.edges:  # a quantity has no groups to leave out
        splitter = KFold(cv or 5, shuffle=True, random_state=0)
    elif split_groups is None and len(attributes.groups) < 3:
        raise ValueError(
            f"With {len(attributes.groups)} groups, leaving one out leaves nothing to tell apart. "
            "Pass split_groups= to split by something else, or cv=KFold(5, shuffle=True); for "
            "classes, StratifiedKFold is better."
        )
    else:
        splitter = LeaveOneGroupOut() if cv is None else GroupKFold(cv)
    splits, rows = [], np.arange(len(groups))
    for train, test in splits_of(splitter, X, y, by):
        held = hold_out(codes[train], probe_share, seed=0)
        splits.append(Split(rows[train][~held], rows[test], rows[train][held]))
    if not splits:
        raise ValueError("cv gave no splits. If it is a generator it may be used up: pass a list.")
    return splits
