"""A search's inputs, and the rows that each of its splits trains, tests and probes on."""

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import GroupKFold, KFold, LeaveOneGroupOut, check_cv
from sklearn.utils import indexable

from .._base.wrapping import outermost_group_columns
from .._data.attributes import Attributes
from .._data.folds import hold_out, splits_of
from .._data.tables import as_array, to_pandas
from .._data.targets import as_columns, check_weights, encode_groups, warn_if_misaligned
from ._members import Split


def read_inputs(
    estimator: Any, X: Any, y: Any, groups: Any, split_groups: Any, sample_weight: Any
) -> list[Any]:
    """Return X, y, both kinds of groups and the weights, in forms whose rows can be picked."""
    warn_if_misaligned(X, y, groups, split_groups, sample_weight)
    (X,) = indexable(to_pandas(as_array(X)))
    n_rows, names = (
        X.shape[0] if hasattr(X, "shape") else len(X),
        outermost_group_columns(estimator),
    )
    if names and isinstance(X, pd.DataFrame) and set(names) <= set(X.columns):
        groups, split_groups = X[names], groups if split_groups is None else split_groups
    if groups is None:
        raise ValueError(
            "InvariantSearchCV got no groups. Call fit(X, y, groups=a), or give the estimator a "
            "group_column that X holds."
        )
    if y is not None:
        as_columns(y, "y", n_rows)
    groups = as_columns(groups, "groups", n_rows)
    groups = groups if groups.shape[1] > 1 else groups.iloc[:, 0]
    return [X, *indexable(as_array(y)), groups, split_groups, check_weights(sample_weight, n_rows)]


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
