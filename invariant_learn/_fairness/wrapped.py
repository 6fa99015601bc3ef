"""Fit and ask the user's classifier, whatever it is made of."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from .._inputs.tables import Table, as_array, as_table, column_names
from .._inputs.targets import positions_in
from .._sklearn import take_rows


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


def without(X: Any, names: list[Any]) -> Any:
    """Return a pandas or polars frame without those of the named columns that it has."""
    names = [name for name in names if name in list(getattr(X, "columns", ()))]
    if not names:
        return X
    return X.drop(columns=names) if isinstance(X, pd.DataFrame) else X.drop(names)


def own_group_columns(estimator: Any) -> list[Any]:
    """Return the columns from which the estimator, or a part of it, reads its groups."""
    estimator = estimator.estimator if isinstance(estimator, FrozenEstimator) else estimator
    parameters = estimator.get_params() if hasattr(estimator, "get_params") else {}
    found = [value for name, value in parameters.items() if name.split("__")[-1] == "group_column"]
    return list(dict.fromkeys(name for value in found for name in column_names(value)))


def _takers(estimator: Any, name: str) -> list[str]:
    """Return the keywords by which a fit takes metadata when routing is off."""
    if isinstance(estimator, Pipeline):
        steps = [(key, step) for key, step in estimator.steps if hasattr(step, "fit")]
        steps = steps[-1:] if name == "sample_weight" else steps
        return [f"{key}__{inner}" for key, step in steps for inner in _takers(step, name)]
    if has_fit_parameter(estimator, name):
        return [name]
    is_search = hasattr(estimator, "refit") and hasattr(estimator, "estimator")
    # A search keeps the keyword "groups" for its splitter, and passes the others on.
    return [k for k in _takers(estimator.estimator, name) if k != "groups"] if is_search else []


def unrouted(estimator: Any, groups: Any, weight: np.ndarray | None) -> dict[str, Any]:
    """Return the keywords that hand the groups and weights to the parts that take them."""
    keywords = dict.fromkeys(_takers(estimator, "groups"), groups)
    if weight is not None:
        if not (takers := _takers(estimator, "sample_weight")):
            warnings.warn(
                f"{type(estimator).__name__} takes no sample_weight, so it is trained without. "
                "The rule and its gap do use the weights.",
                stacklevel=4,
            )
        keywords |= dict.fromkeys(takers, weight)
    return keywords


@dataclass(frozen=True)
class Recipe:
    """An unfitted estimator and all that its fit takes."""

    estimator: Any
    X: Any
    y: np.ndarray
    keywords: dict[str, Any]

    def fit(self, rows: np.ndarray) -> Any:
        def cut(values: Any) -> Any:
            shape = (len(values),) if isinstance(values, list) else getattr(values, "shape", ())
            return take_rows(values, rows) if shape[:1] == self.y.shape else values

        model = clone(self.estimator)
        model.fit(cut(self.X), self.y[rows], **{k: cut(v) for k, v in self.keywords.items()})
        return model


def probabilities_of(model: Any, X: Any, classes: np.ndarray) -> np.ndarray:
    """Return ``predict_proba`` with a column for each class, even one that the model never saw."""
    found = np.asarray(model.predict_proba(X), dtype=np.float64)
    if not np.isfinite(found).all():
        raise ValueError(f"{type(model).__name__}.predict_proba returned NaN. Check it by itself.")
    probabilities = np.zeros((len(found), len(classes)))
    probabilities[:, positions_in(classes, np.asarray(getattr(model, "classes_", classes)))] = found
    return probabilities


def view_of(model: Any, X: Any, hidden: list[Any]) -> Table:
    """Return the features that the model's last step sees, less any group column.

    So the rule uses no column that a pipeline drops, and reads text as the pipeline does.
    """
    if isinstance(model, FrozenEstimator):
        return view_of(model.estimator, X, hidden)
    if hasattr(model, "best_estimator_"):
        return view_of(model.best_estimator_, X, hidden)
    if isinstance(model, Pipeline):
        for _, step in model.steps[:-1]:
            X = step.transform(X) if hasattr(step, "transform") else X  # or a resampler, or none
        return view_of(model[-1], X, hidden)
    return as_table(tabulated(without(X, hidden)))
