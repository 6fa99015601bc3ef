"""Fit and ask the user's classifier, whatever it is made of."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import SelectorMixin

from .._base.sklearn_api import take_rows
from .._base.warnings import warn_result
from .._base.wrapping import fit, last_step, within, without
from .._data.tables import Table, as_array, as_table
from .._data.targets import positions_in


def as_rows(X: Any) -> Any:
    """Return X in a form whose rows can be taken, and otherwise as the user's model expects it."""
    X = as_array(X)
    if sparse.issparse(X):
        return X.tocsr()
    return X if hasattr(X, "shape") or isinstance(X, list) else np.asarray(X)


def tabulated(X: Any) -> Any:
    """Return documents or dicts, which a pipeline may start from, as a column of text."""
    one_a_row = isinstance(X, list) or getattr(X, "ndim", 0) == 1 or hasattr(X, "to_frame")
    if one_a_row and isinstance(next(iter(X), None), str | dict):
        return np.array([str(row) for row in X], dtype=object)[:, None]
    return X


@dataclass(frozen=True)
class Recipe:
    """An unfitted estimator, metadata for the parts that take it, and keywords for its fit."""

    estimator: Any
    X: Any
    y: np.ndarray
    metadata: dict[str, Any]
    keywords: dict[str, Any]

    def fit(self, rows: np.ndarray) -> Any:
        def cut(values: Any) -> Any:
            shape = (len(values),) if isinstance(values, list) else getattr(values, "shape", ())
            return take_rows(values, rows) if shape[:1] == self.y.shape else values

        model = clone(self.estimator)
        metadata, keywords = (
            {name: cut(value) for name, value in given.items()}
            for given in (self.metadata, self.keywords)
        )
        fit(model, cut(self.X), self.y[rows], metadata, **keywords)
        return model


def probabilities_of(model: Any, X: Any, classes: np.ndarray) -> np.ndarray:
    """Return ``predict_proba`` with a column for each class, even one that the model never saw."""
    found = np.asarray(model.predict_proba(X), dtype=np.float64)
    if not np.isfinite(found).all():
        raise ValueError(f"{type(model).__name__}.predict_proba returned NaN. Check it by itself.")
    probabilities = np.zeros((len(found), len(classes)))
    probabilities[:, positions_in(classes, np.asarray(getattr(model, "classes_", classes)))] = found
    return probabilities


def warn_if_columns_are_dropped_unseen(model: Any, X: Any) -> None:
    """Warn of an ensemble whose members choose their columns, where `view_of` cannot follow."""
    step = last_step(model, take_rows(X, [0]))[0]
    if any(isinstance(part, ColumnTransformer | SelectorMixin) for part in within(step)):
        warn_result(
            f"Columns are chosen inside {type(step).__name__}, and the rule uses all that reach "
            "it, also those that its members drop. Drop from X any that must not count."
        )


def view_of(model: Any, X: Any, hidden: list[Any]) -> Table:
    """Return the features that the model's last step sees, less any group column.

    So the rule uses no column that a pipeline drops, and reads text as the pipeline does.
    """
    return as_table(tabulated(without(last_step(model, X)[1], hidden)))
