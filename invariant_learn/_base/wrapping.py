"""Look inside a user's estimator, whatever it is made of. It needs no base class."""

import inspect
from collections.abc import Sequence
from typing import Any

import pandas as pd
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from .._data.columns import has_columns
from .._data.tables import column_names, to_pandas


def steps_of(model: Any, fitted: bool = False) -> list[Any]:
    """Return the estimators that the rows pass through, in order, out of nested pipelines.

    Of a ``fitted`` model, a search is its winner and a frozen estimator what it holds.
    """
    if fitted and isinstance(model, FrozenEstimator):
        return steps_of(model.estimator, fitted)
    if fitted and hasattr(model, "best_estimator_"):
        return steps_of(model.best_estimator_, fitted)
    # A subclass may fit its steps in its own way.
    if not (isinstance(model, Pipeline) if fitted else type(model) is Pipeline):
        return [model]
    own = [step for _, step in model.steps if step is not None and step != "passthrough"]
    return [inner for step in own for inner in steps_of(step, fitted)]


def within(model: Any) -> list[Any]:
    """Return the model and every estimator inside it."""
    inner = model.get_params(deep=True).values() if hasattr(model, "get_params") else ()
    return [model, *(e for e in inner if hasattr(e, "fit") and not isinstance(e, type))]


def setting_of(model: Any, name: str, default: Any = None) -> Any:
    """Return a parameter, such as ``continuous``, of the last step in which something sets it."""
    parts = (part for step in reversed(steps_of(model, True)) for part in within(step))
    return next((v for part in parts if (v := getattr(part, name, None)) is not None), default)


def regresses(model: Any) -> bool:
    """Say whether a model predicts numbers: by its tags, or else by having no probabilities."""
    last = model.estimator if isinstance(model, FrozenEstimator) else model
    last = (steps_of(last) or [None])[-1]
    tagged = hasattr(last, "__sklearn_tags__") and not isinstance(last, type)
    kind = get_tags(last).estimator_type if tagged else getattr(last, "_estimator_type", None)
    if kind is not None:
        return kind == "regressor"
    return hasattr(last, "predict") and not hasattr(last, "predict_proba")


def takes(estimator: Any, method: str, name: str) -> bool:
    """Say whether a method exists and names this argument."""
    function = getattr(estimator, method, None)
    return function is not None and name in inspect.signature(function).parameters


def call(step: Any, method: str, X: Any, groups: Any, *arguments: Any, **keywords: Any) -> Any:
    """Call a fitted step's method, with the groups if it takes them."""
    given = {"groups": groups} if groups is not None and takes(step, method, "groups") else {}
    return getattr(step, method)(X, *arguments, **given | keywords)


def through(steps: Sequence[Any], X: Any, groups: Any = None) -> Any:
    """Return X after these fitted steps. One without ``transform``, a resampler, is passed over."""
    for step in steps:
        X = call(step, "transform", X, groups) if hasattr(step, "transform") else X
    return X


def feature_steps(model: Any) -> list[Any]:
    """Return the steps that make a fitted model's features: all but a last that only predicts."""
    steps = steps_of(model, True)
    steps = steps if hasattr(steps[-1], "transform") else steps[:-1]
    if not steps:
        raise TypeError(
            f"{type(model).__name__} has no transform, so it has no features to probe. Pass "
            "the features themselves as X."
        )
    return steps


def group_step(model: Any) -> Any:
    """Return the last step of a fitted model that has seen groups, or else the very last."""
    steps = steps_of(model, True)
    return next((step for step in reversed(steps) if hasattr(step, "groups_")), steps[-1])


def group_columns(model: Any) -> list[Any]:
    """Return the columns from which any part of the model reads its groups."""
    parts = (part for step in steps_of(model, True) for part in within(step))
    found = (column_names(getattr(part, "group_column", None)) for part in parts)
    return list(dict.fromkeys(name for names in found for name in names))


def groups_in(steps: Sequence[Any], X: Any, fitted: bool = True) -> pd.DataFrame | None:
    """Return the group column of the last of these steps that takes groups, if X brings it."""
    for position, step in reversed(list(enumerate(steps))):
        # A fitted wrapper has noted whether it went by the column of the estimator inside it.
        own = vars(step).get("_columns") if hasattr(step, "group_column") else None
        names = column_names(step.group_column if own else setting_of(step, "group_column"))
        names = names or (own.group_columns if own else [])
        if names or own or len(getattr(step, "groups_", ())):
            if names and fitted and not has_columns(X, names):
                X = through(steps[:position], X)  # which may make or rename it
            return to_pandas(X[names]) if has_columns(X, names) else None
    return None
