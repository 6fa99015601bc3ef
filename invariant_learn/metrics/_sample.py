"""The rows that a probe works on."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import PredefinedSplit, check_cv
from sklearn.pipeline import Pipeline

from .._inputs.splitting import splits_of
from .._inputs.tables import Table, as_table, category_names, column_names, is_text, numbers, take
from .._inputs.targets import encode_groups, warn_if_misaligned
from ._probe import Splits, dealt_folds, subsample


def final_step(estimator: Any) -> Any:
    """Return the innermost estimator of a search or pipeline that has seen groups, or the last."""
    estimator = getattr(estimator, "best_estimator_", estimator)
    if not isinstance(estimator, Pipeline):
        return estimator
    steps = [final_step(step) for _, step in estimator.steps]
    return next((step for step in reversed(steps) if hasattr(step, "groups_")), steps[-1])


def apply(transformer: Any, X: Any) -> Any:
    """Return a transformer's output, or what a pipeline gives to a last step that has none."""
    transformer = getattr(transformer, "best_estimator_", transformer)
    if hasattr(transformer, "transform"):
        return transformer.transform(X)
    if isinstance(transformer, Pipeline) and len(transformer) > 1:
        return apply(transformer[:-1], X)
    raise TypeError(
        f"{type(transformer).__name__} has no transform, so it has no features to probe. Pass "
        "the features themselves as X."
    )


def group_column_of(X: Any, transformer: Any) -> Any:
    """Return the transformer's ``group_column`` of X, or None."""
    names = column_names(getattr(final_step(transformer), "group_column", None))
    return X.get(names) if names and isinstance(X, pd.DataFrame) else None


def groups_for(X: Any, groups: Any, transformer: Any) -> Any:
    """Return the groups that were passed, or else the transformer's ``group_column`` of X."""
    warn_if_misaligned(X, groups)
    groups = group_column_of(X, transformer) if groups is None else groups
    if groups is None:
        raise ValueError(
            "Invariance cannot be scored without groups. Pass groups=a; a scorer gets them only "
            "after sklearn.set_config(enable_metadata_routing=True)."
        )
    return groups


def as_matrix(X: Any) -> np.ndarray:
    """Return all that a table holds as finite floats, including where values are missing."""
    X = take(as_table(X), slice(None))
    blocks = []
    if isinstance(X, pd.DataFrame):
        text = np.array([is_text(column) for _, column in X.items()])
        for _, column in X.loc[:, text].items():
            names = pd.Series(category_names(column))
            common = names.value_counts().index[:1024]
            blocks.append(pd.get_dummies(names.where(names.isin(common))).to_numpy(dtype=float))
        X = numbers(X.loc[:, ~text])
    values = np.array(X, dtype=np.float64).reshape(len(X), int(np.prod(X.shape[1:])))
    if np.isinf(values).any():
        raise ValueError("The features contain infinity. Replace it with a finite value or NaN.")
    missing = np.isnan(values)
    means = np.nansum(values, 0) / np.maximum((~missing).sum(0), 1)
    return np.hstack([np.where(missing, means, values), missing[:, missing.any(0)], *blocks])


@dataclass(frozen=True)
class Sample:
    """The probed rows of X: their positions, their groups and their features."""

    n_rows: int
    rows: np.ndarray
    codes: np.ndarray
    groups: np.ndarray
    X: Table
    features: np.ndarray

    @classmethod
    def draw(
        cls, X: Any, groups: Any, transformer: Any, cv: Any, max_rows: int | None, seed: int
    ) -> "Sample":
        if max_rows is not None and not (isinstance(max_rows, Integral) and int(max_rows) > 0):
            raise ValueError(f"max_rows must be a positive integer or None, not {max_rows!r}.")
        table = as_table(X)
        codes, found = encode_groups(groups_for(X, groups, transformer), table.shape[0])
        rows = subsample(codes, max_rows, seed)
        by_position = isinstance(cv, Iterable | PredefinedSplit)
        rows = np.arange(len(codes)) if by_position else rows
        part = table.iloc[rows] if isinstance(table, pd.DataFrame) else table[rows]
        features = part if transformer is None else apply(transformer, part)
        return cls(len(codes), rows, codes[rows], found, part, as_matrix(features))

    def raw(self, raw: Any, group_column: Any) -> Any:
        """Return the probed rows of the raw input (by default X), without the group column."""
        table = self.X
        if raw is not None:
            table = as_table(raw)
            if table.shape[0] != self.n_rows:
                raise ValueError(f"raw has {table.shape[0]:,} rows and X has {self.n_rows:,}.")
            table = take(table, self.rows)
        if not isinstance(table, pd.DataFrame):
            return table
        return table.drop(columns=column_names(group_column), errors="ignore")

    def splits(self, cv: Any, seed: int) -> Splits:
        if cv is None:
            return dealt_folds(np.arange(len(self.rows)), self.codes, seed)
        splitter = check_cv(cv, self.codes, classifier=True)
        # A splitter by group is given these groups, and `guess` then explains why it is wrong.
        return splits_of(splitter, self.features, self.codes, groups=self.codes)
