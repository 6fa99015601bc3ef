"""A search's inputs, and the rows that each of its splits trains, tests and probes on."""

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import GroupKFold, LeaveOneGroupOut, check_cv
from sklearn.utils import indexable

from .._estimators.data import hold_out
from .._inputs.splitting import splits_of
from .._inputs.tables import as_array
from .._inputs.targets import as_columns, check_weights, encode_groups, warn_if_misaligned
from ._members import Split
from ._steps import group_columns


def read_inputs(
    estimator: Any, X: Any, y: Any, groups: Any, split_groups: Any, sample_weight: Any
) -> list[Any]:
    """Return X, y, both kinds of groups and the weights, in forms whose rows can be picked."""
    warn_if_misaligned(X, y, groups, split_groups, sample_weight)
    (X,) = indexable(as_array(X))
    n_rows, names = X.shape[0] if hasattr(X, "shape") else len(X), group_columns(estimator)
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
    cv: Any, X: Any, y: Any, groups: Any, split_groups: Any, probe_share: float
) -> list[Split]:
    """Return the splits, each with ``probe_share`` of its training rows set aside."""
    codes, found = encode_groups(groups, len(groups))
    by = codes
    if split_groups is not None:
        by = encode_groups(split_groups, len(groups), "split_groups", check=False)[0]
    by_group = cv is None or isinstance(cv, Integral)
    if by_group and split_groups is None and len(found) < 3:
        raise ValueError(
            f"With {len(found)} groups, leaving one out leaves nothing to tell apart. Pass "
            "split_groups= to split by something else, or cv=StratifiedKFold(5, shuffle=True)."
        )
    splitter = LeaveOneGroupOut() if cv is None else GroupKFold(cv) if by_group else check_cv(cv)
    splits, rows = [], np.arange(len(groups))
    for train, test in splits_of(splitter, X, y, by):
        held = hold_out(codes[train], probe_share, seed=0)
        splits.append(Split(rows[train][~held], rows[test], rows[train][held]))
    if not splits:
        raise ValueError("cv gave no splits. If it is a generator it may be used up: pass a list.")
    return splits
