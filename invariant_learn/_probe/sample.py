"""The rows that a probe works on."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import PredefinedSplit, check_cv

from .._base.wrapping import feature_steps, group_step, groups_in, through
from .._data.attributes import which_continuous
from .._data.columns import without
from .._data.folds import splits_of
from .._data.inputs import read_inputs
from .._data.tables import Table, as_table, is_text, take
from .guesses import Splits, dealt_folds, subsample
from .matrix import as_matrix
from .targets import Target


def features_of(transformer: Any, X: Any) -> Any:
    """Return a transformer's output, or what a pipeline gives to a last step that has none."""
    return X if transformer is None else through(feature_steps(transformer), X)


def group_column_of(X: Any, transformer: Any) -> pd.DataFrame | None:
    return None if transformer is None else groups_in(feature_steps(transformer), X)


def read_groups(X: Any, groups: Any, transformer: Any) -> Any:
    """Return the attributes to probe for, as a DataFrame. Some values may be missing."""
    options: Any = {"in_column": group_column_of(X, transformer), "complete": False}
    return read_inputs(X, None, groups, columns="The probe", needs=("groups",), **options).groups


def quantities(
    frame: pd.DataFrame, continuous: Any, transformer: Any, by_name: bool = False
) -> list[bool]:
    """Say which columns are continuous. With "auto", those that were so in the fit stay so."""
    if not (isinstance(continuous, str) and continuous == "auto"):
        return which_continuous(frame, continuous)
    fitted = list(getattr(group_step(transformer), "bin_edges_", ()))
    if not by_name and len(fitted) == frame.shape[1] == 1 and 0 in (*fitted, *frame.columns):
        fitted = list(frame.columns)  # one of the two has no name
    return [
        (name in fitted and not is_text(column)) or which_continuous(column.to_frame(), "auto")[0]
        for name, column in frame.items()
    ]


@dataclass(frozen=True)
class ProbedRows:
    """The probed ``rows`` of X, their features, and the targets, whose rows are among those.

    Several columns give the combinations of the categorical ones, and then each on its own.
    """

    n_rows: int
    rows: np.ndarray
    targets: list[Target]
    X: Table
    features: Any
    caveats: list[str]

    @classmethod
    def draw(
        cls,
        X: Any,
        groups: pd.DataFrame,
        continuous: list[bool],
        transformer: Any,
        cv: Any,
        max_rows: int | None,
        seed: int,
    ) -> "ProbedRows":
        if max_rows is not None and not (isinstance(max_rows, Integral) and int(max_rows) > 0):
            raise ValueError(f"max_rows must be a positive integer or None, not {max_rows!r}.")
        table, caveats = as_table(X), list[str]()
        targets = [
            Target.read(name, groups.iloc[:, [i]], continuous[i], "groups")
            for i, name in enumerate(groups.columns)
        ]
        if continuous.count(False) > 1:
            together = Target.read(None, groups.loc[:, ~np.array(continuous)], False, "groups")
            targets = [together] * bool(np.sum(np.bincount(together.values) > 1) > 1) + targets
        if missing := int(groups.isna().any(axis=1).sum()):
            caveats.append(f"{missing:,} rows with a missing group or attribute were left out.")
        drawn = [_subsample(target, max_rows, seed, caveats) for target in targets]
        targets = targets if isinstance(cv, list) else drawn
        rows = np.unique(np.concatenate([target.rows for target in targets]))
        part = table.iloc[rows] if isinstance(table, pd.DataFrame) else table[rows]
        features = as_matrix(features_of(transformer, part), keep_sparse=True)
        targets = [target.among(rows) for target in targets]
        return cls(len(groups), rows, targets, part, features, caveats)

    def raw(self, raw: Any, group_columns: list[Any]) -> Any:
        """Return the probed rows of the raw input (by default X), without the group column."""
        table = self.X
        if raw is not None:
            table = as_table(raw)
            if table.shape[0] != self.n_rows:
                raise ValueError(f"raw has {table.shape[0]:,} rows and X has {self.n_rows:,}.")
            table = take(table, self.rows)
        return without(table, group_columns)

    def splits(self, target: Target, cv: Any, seed: int) -> Splits:
        """Return splits of the target's own rows."""
        if cv is None:
            return dealt_folds(np.arange(len(target.rows)), target.strata, seed)
        if not isinstance(cv, list):
            # A splitter by group is given these groups, and `guess` then explains why it is wrong.
            splitter = check_cv(cv, target.strata, classifier=True)
            return splits_of(splitter, self.features[target.rows], target.strata, target.strata)
        own = np.full(self.n_rows, -1)
        own[self.rows[target.rows]] = np.arange(len(target.rows))
        given = ((own[train], own[test]) for train, test in cv)
        return [(train[train >= 0], test[test >= 0]) for train, test in given]


def reusable(cv: Any) -> Any:
    """Return splits that are given by position as a list, which every target can go through."""
    if isinstance(cv, PredefinedSplit):
        return list(cv.split())
    return list(cv) if isinstance(cv, Iterable) and not isinstance(cv, str) else cv


def _subsample(target: Target, max_rows: int | None, seed: int, caveats: list[str]) -> Target:
    if target.continuous:
        if len(target.rows) < 10:
            raise ValueError("A continuous attribute cannot be probed on under 10 rows. Pass more.")
        order = np.random.default_rng(seed).permutation(len(target.rows))
        return target.only(np.sort(order[:max_rows]))
    drawn, counts = (
        target.only(subsample(target.values, max_rows, seed)),
        np.bincount(target.values),
    )
    rare = counts[counts < 5].sum()
    if rare > 0.1 * len(target.rows):
        caveats.append(
            f"{rare:,} of {len(target.rows):,} rows are in groups of under five rows, which an "
            "attacker can hardly learn, so the leak may be far larger. Pass more rows, merge rare "
            "values, or set continuous=True if the attribute is a quantity."
        )
    return drawn
