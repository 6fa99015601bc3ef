"""Fit an estimator with its groups and weights: through scikit-learn, or in stages for a stack."""

from collections.abc import Iterator
from typing import Any

from sklearn import config_context, get_config
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from .._estimators.base import can_stage
from .._inputs.tables import column_names
from .._training.stack import Job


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
    """Return a parameter, such as ``group_column``, of the first estimator that sets it."""
    values = (getattr(estimator, name, None) for estimator in within(model))
    return next((value for value in values if value is not None), default)


def group_columns(model: Any) -> list[Any]:
    return column_names(setting_of(model, "group_column"))


def fit(model: Any, X: Any, y: Any, metadata: dict[str, Any], method: str = "fit") -> Any:
    """Fit, giving the metadata to each estimator that takes it and has not declined it.

    Only routing reaches into a FeatureUnion or another meta-estimator. If one needs it, it is
    switched on for this call alone.
    """
    metadata = {name: value for name, value in metadata.items() if value is not None}
    hidden = any(
        not has_fit_parameter(step, "groups")
        and any(has_fit_parameter(inner, "groups") for inner in within(step))
        for step in steps_of(model)
    )
    if not hidden and not (isinstance(model, Pipeline) and get_config()["enable_metadata_routing"]):
        return getattr(model, method)(X, y, **_addressed(model, metadata))
    with config_context(enable_metadata_routing=True):
        for estimator in within(model):
            requests = _requests(estimator)
            if unset := {name: True for name in metadata if requests.get(name, False) is None}:
                estimator.set_fit_request(**unset)
        wanted = get_routing_for_object(model).consumes(method, list(metadata))
        return getattr(model, method)(X, y, **{name: metadata[name] for name in wanted})


def _requests(estimator: Any) -> dict[str, Any]:
    try:
        routing = get_routing_for_object(estimator)
    except NotImplementedError:  # as AdaBoost says
        return {}
    return routing.fit.requests if isinstance(routing, MetadataRequest) else {}


def _addressed(model: Any, metadata: dict[str, Any]) -> dict[str, Any]:
    """Return the keywords for ``fit`` without routing, where a Pipeline takes ``step__name``."""
    if isinstance(model, Pipeline):
        return {
            f"{step_name}__{name}": value
            for step_name, step in model.steps
            for name, value in _addressed(step, metadata).items()
        }
    taken = [name for name in metadata if has_fit_parameter(model, name)]
    return {name: metadata[name] for name in taken if _requests(model).get(name) is not False}


def fitting(model: Any, X: Any, y: Any, metadata: dict[str, Any]) -> Iterator[Job]:
    """Fit the model, and yield for the caller to train each job that can be stacked."""
    steps = steps_of(model)
    position = next((i for i, step in enumerate(steps) if can_stage(step)), None)
    pipelines = (estimator for estimator in within(model) if isinstance(estimator, Pipeline))
    if position is None or any(p.memory is not None or p.transform_input for p in pipelines):
        fit(model, X, y, metadata)
        return
    before, step, after = steps[:position], steps[position], steps[position + 1 :]
    if before:
        X = fit(_joined(before), X, y, metadata, "fit_transform")
    taken = _addressed(step, metadata)
    staged = step._stage(X, y, taken.get("groups"), taken.get("sample_weight"))
    if staged.job.stack_key() is None:
        staged.job.run()
    else:
        yield staged.job
    staged.finish()
    if after:
        yield from fitting(_joined(after), step.transform(X), y, metadata)


def _joined(steps: list[Any]) -> Pipeline:
    return Pipeline([(f"step{position}", step) for position, step in enumerate(steps)])
