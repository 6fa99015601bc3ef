"""Get groups, weights and people to the parts of a user's estimator that take them.

The estimator may be a pipeline, a search or an ensemble, from any library, and needs no base
class. The first functions find its parts and call their methods. `fit` passes the metadata as
plain keywords where those reach, and otherwise through scikit-learn's metadata routing.
"""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import pandas as pd
from sklearn import config_context, get_config
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.ensemble import StackingClassifier, StackingRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import get_scorer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import Tags, get_tags
from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object

from .._data.inputs import has_columns
from .._data.tables import column_names, to_pandas


def steps_of(model: Any, fitted: bool = False) -> list[Any]:
    """Return the estimators that the rows pass through, in order, out of nested pipelines.

    In a ``fitted`` model, a search stands for its best estimator, and a ``FrozenEstimator`` for
    the estimator inside it.
    """
    if fitted and isinstance(model, FrozenEstimator):
        return steps_of(model.estimator, fitted)
    if fitted and hasattr(model, "best_estimator_"):
        return steps_of(model.best_estimator_, fitted)
    # A subclass may fit its steps in its own way.
    if not (isinstance(model, Pipeline) if fitted else type(model) is Pipeline):
        return [model]
    steps = [step for _, step in model.steps if step is not None and step != "passthrough"]
    return [inner for step in steps for inner in steps_of(step, fitted)]


def network_steps(model: Any, fitted: bool = False) -> list[Any]:
    """Return `steps_of`, and look inside a last one that only rescales a network's predictions.

    A calibrated classifier has a network for each of its folds, and the first stands for all.
    """
    steps = steps_of(model, fitted)
    last, suffix = (steps or [None])[-1], "_" * fitted
    if isinstance(last, CalibratedClassifierCV):
        inner = (last.calibrated_classifiers_[0] if fitted else last).estimator
    elif isinstance(last, TransformedTargetRegressor):
        inner = getattr(last, f"regressor{suffix}")
    elif hasattr(last, "response_method"):  # a fixed or tuned threshold
        inner = getattr(last, f"estimator{suffix}", None)
    else:
        return steps
    inside = network_steps(inner, fitted)
    return [*steps[:-1], *inside] if any(map(has_invariant_features, inside)) else steps


def has_invariant_features(step: Any) -> bool:
    """Say whether a step is a network that is trained to hide the groups."""
    return hasattr(step, "lambda_") and hasattr(step, "transform")


def runs_users_code(model: Any) -> bool:
    """Say whether any part is from elsewhere, and so may have a use of its own for a column."""
    return any(
        isinstance(part, FunctionTransformer)
        or not type(part).__module__.startswith(("sklearn.", "invariant_learn."))
        for part in within(model)
    )


def chooses_columns(model: Any) -> bool:
    """Say whether any part takes columns by their names or positions."""
    return any(isinstance(part, ColumnTransformer) for part in within(model))


def within(model: Any) -> list[Any]:
    """Return the model and every estimator inside it."""
    inner = model.get_params(deep=True).values() if hasattr(model, "get_params") else ()
    return [model, *(e for e in inner if hasattr(e, "fit") and not isinstance(e, type))]


def nested_estimators(value: Any, seen: set[int]) -> Iterator[Any]:
    """Yield the estimators in a value, also those that are frozen or in a search's grid."""
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from nested_estimators(item, seen)
    elif hasattr(value, "fit") and not isinstance(value, type) and id(value) not in seen:
        seen.add(id(value))
        yield value
        yield from nested_estimators(list(getattr(value, "__dict__", {}).values()), seen)


def setting_of(model: Any, name: str, default: Any = None) -> Any:
    """Return a parameter, such as ``continuous``, from the last step that has it set."""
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
    metadata = {"groups": groups} if groups is not None and takes(step, method, "groups") else {}
    return getattr(step, method)(X, *arguments, **metadata | keywords)


def through(steps: Sequence[Any], X: Any, groups: Any = None) -> Any:
    """Return X after these fitted steps. One without ``transform``, a resampler, is passed over."""
    for step in steps:
        X = call(step, "transform", X, groups) if hasattr(step, "transform") else X
    return X


def feature_steps(model: Any) -> list[Any]:
    """Return the steps that make a fitted model's features: all but a last that only predicts."""
    steps = network_steps(model, True)
    steps = steps if hasattr(steps[-1], "transform") else steps[:-1]
    if not steps:
        raise TypeError(
            f"{type(model).__name__} has no transform, so it has no features to probe. Pass "
            "the features themselves as X."
        )
    return steps


def group_step(model: Any) -> Any:
    """Return the last step of a fitted model that has seen groups, or else the very last."""
    steps = network_steps(model, True)
    return next((step for step in reversed(steps) if hasattr(step, "groups_")), steps[-1])


def group_columns(model: Any) -> list[Any]:
    """Return the columns from which any part of the model reads its groups."""
    parts = (part for step in steps_of(model, True) for part in within(step))
    columns = (column_names(getattr(part, "group_column", None)) for part in parts)
    return list(dict.fromkeys(name for names in columns for name in names))


def groups_in(steps: Sequence[Any], X: Any, fitted: bool = True) -> pd.DataFrame | None:
    """Return the group column of the last of these steps that takes groups, if X brings it."""
    for position, step in reversed(list(enumerate(steps))):
        # A fitted wrapper's _columns say whether it used the group column of its inner estimator.
        columns = vars(step).get("_columns") if hasattr(step, "group_column") else None
        names = column_names(step.group_column if columns else setting_of(step, "group_column"))
        names = names or (columns.group_columns if columns else [])
        if names or columns or len(getattr(step, "groups_", ())):
            if names and fitted and not has_columns(X, names):
                X = through(steps[:position], X)  # which may make or rename it
            return to_pandas(X[names]) if has_columns(X, names) else None
    return None


def fit(
    model: Any, X: Any, y: Any, metadata: dict[str, Any], method: str = "fit", **keywords: Any
) -> Any:
    """Fit, giving the metadata to each estimator that takes it and has not declined it.

    Plain keywords are used where they reach, since not every library supports metadata routing.
    Otherwise routing is switched on for this call alone. ``keywords`` are passed as they are.
    """
    metadata = {name: value for name, value in metadata.items() if value is not None}
    user_routes = keywords or any(getattr(p, "transform_input", None) for p in within(model))
    routed = bool(
        ("groups" in metadata and any(map(_hides_groups, steps_of(model))))
        or ("sample_weight" in metadata and takes_weights(model) and _hides_weights(model))
        or (user_routes and _members(model) and get_config()["enable_metadata_routing"])
    )
    with config_context(enable_metadata_routing=routed):
        metadata = _requested(model, metadata, method) if routed else addressed(model, metadata)
        with _shielded_final_estimators(model) if routed else nullcontext():
            return getattr(model, method)(X, y, **metadata | keywords)


class _Shield(BaseEstimator):
    """Stands for a stack's last model, which gets all metadata whether it takes it or not."""

    def __init__(self, estimator: Any, default: Any) -> None:
        self.estimator, self.default = estimator, default

    def fit(self, X: Any, y: Any, **metadata: Any) -> "_Shield":
        self.fitted_ = clone(self.default if self.estimator is None else self.estimator)
        fit(self.fitted_, X, y, metadata)
        return self

    def __getattr__(self, name: str) -> Any:
        if name not in ("predict", "predict_proba", "decision_function"):
            raise AttributeError(name)
        unfitted = self.default if self.estimator is None else self.estimator
        return getattr(vars(self).get("fitted_", unfitted), name)

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self.default)


@contextmanager
def _shielded_final_estimators(model: Any) -> Iterator[None]:
    """Put a `_Shield` around the last model of each stack, for the length of a fit."""
    stacks = [p for p in within(model) if isinstance(p, StackingClassifier | StackingRegressor)]
    for stack in stacks:
        default = LogisticRegression() if is_classifier(stack) else RidgeCV()
        stack.final_estimator = _Shield(stack.final_estimator, default)
    try:
        yield
    finally:
        _remove_shields(model)


def _remove_shields(model: Any) -> None:
    """Put the true models back, also in the clones that a search or an ensemble has made."""
    for part in nested_estimators(model, set()):
        if isinstance(shield := getattr(part, "__dict__", {}).get("final_estimator"), _Shield):
            part.final_estimator = shield.estimator
        if isinstance(shield := getattr(part, "__dict__", {}).get("final_estimator_"), _Shield):
            part.final_estimator_ = shield.fitted_


def _requested(model: Any, metadata: dict[str, Any], method: str) -> dict[str, Any]:
    """Make every part ask for the metadata that it has not declined, and return what is wanted."""
    for part in within(model):
        if not hasattr(part, "get_metadata_routing") and any(
            takes(part, "fit", n) for n in metadata
        ):
            raise ValueError(
                f"{type(part).__name__} does not support metadata routing, so "
                f"{type(model).__name__} cannot pass it {list(metadata)}. "
                "Use it outside of that estimator."
            )
        scores_by_name = isinstance(getattr(part, "scoring", None), str)
        if scores_by_name and "sample_weight" in metadata and not takes(part, "fit", "groups"):
            # A scorer's name cannot carry a request.
            part.scoring = get_scorer(part.scoring).set_score_request(sample_weight=True)
        for name in ("fit", "score"):
            requests = _requests(part, name)
            if unset := {key: True for key in metadata if requests.get(key, False) is None}:
                getattr(part, f"set_{name}_request")(**unset)
    return {n: metadata[n] for n in get_routing_for_object(model).consumes(method, list(metadata))}


def addressed(model: Any, metadata: dict[str, Any]) -> dict[str, Any]:
    """Return the keywords for ``fit`` without routing, where a Pipeline takes ``step__name``."""
    if isinstance(model, Pipeline):
        return {
            f"{step_name}__{name}": value
            for step_name, step in model.steps
            for name, value in addressed(step, metadata).items()
        }
    if _forwards(model):
        return addressed(model.estimator, {k: v for k, v in metadata.items() if k != "groups"})
    taken = {name: _accepts(model, name) for name in ("groups", "people")}
    taken["sample_weight"] = takes_weights(model)
    return {name: value for name, value in metadata.items() if taken[name]}


def takes_weights(model: Any) -> bool:
    """Say whether `fit` gets weights to all the estimators that make the predictions."""
    if takes(model, "fit", "sample_weight"):
        return _accepts(model, "sample_weight")
    hands_on = any(takes(model, "fit", name) for name in ("params", "fit_params"))
    return hands_on and bool(_members(model)) and all(map(takes_weights, _members(model)))


def _members(model: Any) -> list[Any]:
    """Return the estimators whose predictions a pipeline or a meta-estimator passes on."""
    if isinstance(model, Pipeline):
        return [model[-1]]
    listed = [member for _, member in getattr(model, "estimators", ())]
    return [m for m in (getattr(model, "estimator", None), *listed) if hasattr(m, "fit")]


def _forwards(model: Any) -> bool:
    """Say whether keywords go on unchanged to ``estimator``, as in scikit-learn's searches."""
    is_search = hasattr(model, "error_score") and hasattr(model, "estimator")
    return is_search and not takes(model, "fit", "groups")


def _hides_groups(step: Any) -> bool:
    """Say whether something inside a step takes groups, which the step itself does not name."""
    return not takes(step, "fit", "groups") and (
        _requests(getattr(step, "cv", None), "split").get("groups") is True
        or any(takes(inner, "fit", "groups") for inner in within(step))
    )


def _hides_weights(model: Any) -> bool:
    """Say whether a keyword would fail to reach a member, as a pipeline in a vote."""
    members = _members(model)
    if isinstance(model, Pipeline) or _forwards(model):
        return _hides_weights(members[0])
    if takes(model, "fit", "groups") or not all(map(takes_weights, members)):
        return False
    passed = takes(model, "fit", "sample_weight") or hasattr(model, "estimators")
    return not all(passed and takes(member, "fit", "sample_weight") for member in members)


def _accepts(estimator: Any, name: str) -> bool:
    """Say whether ``fit`` names this metadata, and the user has not declined it."""
    return takes(estimator, "fit", name) and _requests(estimator).get(name) is not False


def _requests(estimator: Any, method: str = "fit") -> dict[str, Any]:
    """Return what a method has asked routing for: True, False, None (unset) or an alias."""
    try:
        routing = get_routing_for_object(estimator)
    except NotImplementedError:  # AdaBoost raises this
        return {}
    return getattr(routing, method).requests if isinstance(routing, MetadataRequest) else {}
