"""Fit the user's estimator, and get at the features that its classifier works on."""

from typing import Any

import pandas as pd
from sklearn import config_context, get_config
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from .._inputs.tables import Table, as_table, column_names


def group_columns(estimator: Any) -> list[Any]:
    """Return the columns from which the estimator, or any part of it, reads its groups."""
    values = [v for k, v in estimator.get_params().items() if k.split("__")[-1] == "group_column"]
    return list(dict.fromkeys(name for value in values for name in column_names(value)))


def fitted(estimator: Any, X: Table, y: Any, groups: Any, sample_weight: Any) -> Any:
    """Return a fitted clone, having given the groups and weights to each part that takes them."""
    given = {"groups": groups, "sample_weight": sample_weight}
    keywords = {name: _keywords(estimator, name) for name in given if given[name] is not None}
    if keywords.get("sample_weight") == []:
        raise ValueError(f"{type(estimator).__name__} takes no sample_weight. Leave it out.")
    wanted = {name for name, found in keywords.items() if found}
    if get_config()["enable_metadata_routing"] and _consumed(estimator, wanted) == wanted:
        return clone(estimator).fit(X, y, **{name: given[name] for name in wanted})
    # A step that takes groups but has not requested them can only be reached by its name.
    with config_context(enable_metadata_routing=False):
        return clone(estimator).fit(X, y, **{k: given[n] for n in wanted for k in keywords[n]})


def _keywords(estimator: Any, name: str) -> list[str]:
    """Return the arguments of ``fit`` by which ``name`` gets through with routing off."""
    if isinstance(estimator, Pipeline):
        steps = [(title, step) for title, step in estimator.steps if hasattr(step, "fit")]
        return [f"{title}__{key}" for title, step in steps for key in _keywords(step, name)]
    if has_fit_parameter(estimator, name) or _consumed(estimator, {name}):
        return [name]
    # A search passes on what it is given.
    return _keywords(estimator.estimator, name) if hasattr(estimator, "refit") else []


def _consumed(estimator: Any, names: set[str]) -> set[str]:
    try:
        return get_routing_for_object(estimator).consumes("fit", names)
    except NotImplementedError:  # AdaBoost, for one, has no routing
        return set()


def features(estimator: Any, X: Table) -> Table:
    """Return the table that reaches a fitted classifier, or for windows the one that it makes.

    So a column that a pipeline drops, such as a time stamp, plays no part in adaptation.
    """
    if isinstance(estimator, Pipeline):
        before = [step for _, step in estimator.steps[:-1] if hasattr(step, "transform")]
        for step in before:
            X = step.transform(X)
        return features(estimator[-1], as_table(X))
    if isinstance(getattr(estimator, "best_estimator_", None), Pipeline):
        return features(estimator.best_estimator_, X)
    if X.ndim > 2:
        X = as_table(estimator.transform(X)) if hasattr(estimator, "transform") else X
        return X if X.ndim == 2 else X.reshape(len(X), -1)
    if isinstance(X, pd.DataFrame) and (names := group_columns(estimator)):
        return X.drop(columns=names, errors="ignore")
    return X
