"""Look inside a user's estimator, whatever it is made of, and fit it with groups and weights."""

from typing import Any

import pandas as pd
from sklearn import config_context, get_config
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from .._data.tables import column_names


def steps_of(model: Any) -> list[Any]:
    """Return the estimators that the rows pass through, in order."""
    if type(model) is not Pipeline:  # a subclass may fit its steps in its own way
        return [model]
    own = [step for _, step in model.steps if step is not None and step != "passthrough"]
    return [inner for step in own for inner in steps_of(step)]


def within(model: Any) -> list[Any]:
    """Return the model and every estimator inside it."""
    inner = model.get_params(deep=True).values() if hasattr(model, "get_params") else ()
    return [model, *(e for e in inner if hasattr(e, "fit") and not isinstance(e, type))]


def setting_of(model: Any, name: str, default: Any = None) -> Any:
    """Return a parameter, such as ``continuous``, of the first estimator that sets it."""
    values = (getattr(estimator, name, None) for estimator in within(model))
    return next((value for value in values if value is not None), default)


def group_columns(model: Any) -> list[Any]:
    """Return the columns from which the model, or any part of it, reads its groups."""
    model = model.estimator if isinstance(model, FrozenEstimator) else model
    found = (column_names(getattr(part, "group_column", None)) for part in within(model))
    return list(dict.fromkeys(name for names in found for name in names))


def outermost_group_columns(model: Any) -> list[Any]:
    """Return the group columns of the first part that has any, which a search goes by."""
    return column_names(setting_of(model, "group_column"))


def without(X: Any, names: list[Any]) -> Any:
    """Return a pandas or polars frame without those of the named columns that it has."""
    names = [name for name in names if name in list(getattr(X, "columns", ()))]
    if not names:
        return X
    return X.drop(columns=names) if isinstance(X, pd.DataFrame) else X.drop(names)


def last_step(model: Any, X: Any) -> tuple[Any, Any]:
    """Return the estimator that makes a fitted model's predictions, and X as it gets there."""
    if isinstance(model, FrozenEstimator):
        return last_step(model.estimator, X)
    if hasattr(model, "best_estimator_"):
        return last_step(model.best_estimator_, X)
    if hasattr(model, "calibrated_classifiers_"):
        return last_step(model.calibrated_classifiers_[0].estimator, X)
    if not isinstance(model, Pipeline):
        return model, X
    for _, step in model.steps[:-1]:
        X = step.transform(X) if hasattr(step, "transform") else X  # or a resampler, or none
    return last_step(model[-1], X)


def takes_weights(model: Any) -> bool:
    """Say whether `fit` gets weights to the estimator that makes the predictions."""
    if isinstance(model, Pipeline):
        return takes_weights(model[-1])
    return bool(addressed(model, {"sample_weight": None}))


def fit(
    model: Any, X: Any, y: Any, metadata: dict[str, Any], method: str = "fit", **keywords: Any
) -> Any:
    """Fit, giving the metadata to each estimator that takes it and has not declined it.

    Only routing reaches into a FeatureUnion or another meta-estimator. If one needs it, it is
    switched on for this call alone. ``keywords`` are passed as they are.
    """
    metadata = {name: value for name, value in metadata.items() if value is not None}
    hidden = "groups" in metadata and any(_hides_groups(step) for step in steps_of(model))
    if not hidden and not (isinstance(model, Pipeline) and get_config()["enable_metadata_routing"]):
        return getattr(model, method)(X, y, **addressed(model, metadata) | keywords)
    with config_context(enable_metadata_routing=True):
        for estimator in within(model):
            requests = _requests(estimator)
            if unset := {name: True for name in metadata if requests.get(name, False) is None}:
                estimator.set_fit_request(**unset)
        wanted = get_routing_for_object(model).consumes(method, list(metadata))
        return getattr(model, method)(X, y, **{name: metadata[name] for name in wanted} | keywords)


def _hides_groups(step: Any) -> bool:
    """Say whether something inside a step takes groups, which the step itself does not name."""
    splitter = getattr(step, "cv", None)
    return not has_fit_parameter(step, "groups") and (
        _requests(splitter, "split").get("groups") is True
        or any(has_fit_parameter(inner, "groups") for inner in within(step))
    )


def _requests(estimator: Any, method: str = "fit") -> dict[str, Any]:
    try:
        routing = get_routing_for_object(estimator)
    except NotImplementedError:  # as AdaBoost says
        return {}
    return getattr(routing, method).requests if isinstance(routing, MetadataRequest) else {}


def addressed(model: Any, metadata: dict[str, Any]) -> dict[str, Any]:
    """Return the keywords for ``fit`` without routing, where a Pipeline takes ``step__name``."""
    if isinstance(model, Pipeline):
        return {
            f"{step_name}__{name}": value
            for step_name, step in model.steps
            for name, value in addressed(step, metadata).items()
        }
    taken = [name for name in metadata if has_fit_parameter(model, name)]
    if not taken and hasattr(model, "refit") and hasattr(model, "estimator"):  # a search
        return addressed(model.estimator, {k: v for k, v in metadata.items() if k != "groups"})
    return {name: metadata[name] for name in taken if _requests(model).get(name) is not False}
