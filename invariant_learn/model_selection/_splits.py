"""A search's inputs, and the rows that each of its splits trains, tests and probes on."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    LeaveOneGroupOut,
    PredefinedSplit,
    check_cv,
)
from sklearn.pipeline import Pipeline
from sklearn.utils import indexable

from .._base.routing import chooses_columns, group_columns, groups_in, runs_users_code, steps_of
from .._data.attributes import Attributes
from .._data.inputs import read_inputs, stray_columns
from .._data.people import count_people
from .._data.sampling import assign_folds, hold_out, splits_of
from .._data.tables import as_array, is_text, to_pandas, unused
from .._data.targets import as_columns, check_aligned, encode_groups, row_codes
from ._members import Split

_LEAK_FOLDS, _LEAK_FOLDS_USED = 3, 2
FEWEST_ROWS = 5  # of a group, for an attacker to learn from


def search_inputs(
    estimator: Any, X: Any, y: Any, groups: Any, split_groups: Any, sample_weight: Any, people: Any
) -> list[Any]:
    """Return X, y, both kinds of groups, weights and people, in forms whose rows can be picked."""
    check_aligned(X, y, groups, split_groups, sample_weight, people)
    (X,) = indexable(to_pandas(as_array(X)))
    if (column := groups_in(steps_of(estimator), X, fitted=False)) is not None:
        groups, split_groups = column, groups if split_groups is None else split_groups
    inputs: Any = read_inputs(
        X, y, groups, sample_weight, people, columns="The search", needs=("groups",)
    )
    if y is not None:
        labels = as_columns(y, "y", inputs.n_rows)
        if labels.shape[1] == 1 and is_text(labels.iloc[:, 0]):
            y = labels.iloc[:, 0]  # in one spelling, for the scorers too
    groups = inputs.groups.squeeze(axis=1)
    return [X, *indexable(as_array(y)), groups, split_groups, inputs.weight, inputs.people]


def without_stray_columns(estimator: Any, X: Any, groups: Any) -> Any:
    """Return a pipeline with a new first step, if X holds the groups or a saved row number.

    Its own steps would disguise them. One that may choose its columns itself is left as it is.
    """
    if not isinstance(estimator, Pipeline) or not isinstance(X, pd.DataFrame):
        return estimator
    reads_first = hasattr(steps_of(estimator)[0], "group_column")  # and leaves them out itself
    if reads_first or chooses_columns(estimator) or runs_users_code(estimator):
        return estimator
    stray = [name for name in stray_columns(X, groups) if name not in group_columns(estimator)]
    if not stray or not all(isinstance(name, str) for name in X):
        return estimator
    drop = ColumnTransformer(
        [("stray", "drop", stray)], remainder="passthrough", verbose_feature_names_out=False
    ).set_output(transform="pandas")
    model = clone(estimator)
    return model.set_params(steps=[(unused("drop", model.named_steps), drop), *model.steps])


def people_cv(cv: Any, groups: Any, people: np.ndarray) -> Any:
    """Turn a number of folds into folds of people, each with its share of every group."""
    if cv is not None and not isinstance(cv, Integral):
        return cv
    n_folds, strata = 5 if cv is None else int(cv), row_codes(pd.DataFrame(groups))
    if n_folds < 2 or not people.any():
        raise ValueError("A search by people needs two folds or more, and as many people.")
    return PredefinedSplit(assign_folds(strata, n_folds, np.random.default_rng(0), people))


@dataclass(frozen=True)
class Grouping:
    """Each row's ``attribute``, as a group or a bin, and the ``unit`` that splits go by.

    The units are the ``split_groups`` if there are any, and else the attribute's own groups.
    """

    attribute: np.ndarray
    unit: np.ndarray
    is_binned: bool
    has_own_units: bool

    @classmethod
    def of(cls, groups: Any, split_groups: Any, continuous: Any) -> "Grouping":
        attributes, codes = Attributes.learn(pd.DataFrame(groups), continuous, None)
        by, name = (groups, "groups") if split_groups is None else (split_groups, "split_groups")
        unit = encode_groups(by, len(groups), name, check=False)[0]
        return cls(codes, unit, bool(attributes.edges), split_groups is not None)

    def splits(self, cv: Any, X: Any, y: Any) -> list[Split]:
        """Return the splits that ``cv`` asks for."""
        if cv is not None and not isinstance(cv, Integral):
            splitter = check_cv(cv)
        elif self.is_binned and not self.has_own_units:  # a quantity has no groups to leave out
            splitter = KFold(cv or 5, shuffle=True, random_state=0)
        elif not self.has_own_units and self.attribute.max() < 2:
            raise ValueError(
                f"With {self.attribute.max() + 1} groups, leaving one out leaves nothing to tell "
                "apart. Pass split_groups= to split by something else, or cv=KFold(5, "
                "shuffle=True); for classes, StratifiedKFold is better."
            )
        else:
            splitter = LeaveOneGroupOut() if cv is None else GroupKFold(cv)
        rows = np.arange(len(self.unit))
        splits = [
            Split(rows[a], rows[b], rows[:0]) for a, b in splits_of(splitter, X, y, self.unit)
        ]
        if not splits:
            raise ValueError(
                "cv gave no splits. If it is a generator it may be used up: pass a list."
            )
        return splits

    def with_probes(self, splits: list[Split], share: float) -> list[Split]:
        """Return the splits with a share of each training group's rows set aside, to be probed."""
        held = [hold_out(self.attribute[split.train], share, seed=0) for split in splits]
        return [Split(s.train[~h], s.test, s.train[h]) for s, h in zip(splits, held, strict=True)]

    def can_probe(self, share: float = 1.0, rows: Any = slice(None)) -> bool:
        """Say whether a share of these rows holds several groups that an attacker can learn."""
        counts = np.bincount(self.attribute[rows])
        enough = counts[counts * share >= FEWEST_ROWS]
        return len(enough) >= 2 and enough.sum() >= counts.sum() / 2

    def tests_new_people(self, splits: list[Split]) -> bool:
        """Say whether each split's test rows can show the leak of people new to its model."""
        if self.is_binned and not self.has_own_units:
            return False
        return all(
            not np.isin(self.unit[split.test], self.unit[split.train]).any()
            and self.can_probe(rows=split.test)
            and np.ptp(self.attribute[split.train]) > 0
            for split in splits
        )

    def leak_splits(self) -> list[Split]:
        """Return splits that each leave out several people, or none if there are too few.

        A `LeaveOneGroupOut` fold holds one person, so an attacker there has nobody to confuse
        them with. Nor can folds be pooled: each has its own model, which would name its person.
        """
        rng, rows = np.random.default_rng(0), np.arange(len(self.unit))
        is_personal = count_people(self.unit, self.attribute).max() == 1 and self.has_own_units
        strata = self.attribute if is_personal else np.zeros_like(self.unit)
        for n_folds in _LEAK_FOLDS, 2:
            fold = assign_folds(strata, n_folds, rng, self.unit)
            tested = [fold == k for k in range(_LEAK_FOLDS_USED)]
            splits = [Split(rows[~test], rows[test], rows[:0]) for test in tested]
            if all(len(s.train) and len(s.test) for s in splits) and self.tests_new_people(splits):
                return splits
        return []
