"""Fit a user's estimator with groups, weights and people, with or without metadata routing."""

from typing import Any

from sklearn import config_context, get_config
from sklearn.metrics import get_scorer
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object

from .wrapping import steps_of, takes, within


def fit(
    model: Any, X: Any, y: Any, metadata: dict[str, Any], method: str = "fit", **keywords: Any
) -> Any:
    """Fit, giving the metadata to each estimator that takes it and has not declined it.

    Plain keywords are used where they reach, since not every library knows routing. Otherwise
    it is switched on for this call alone. ``keywords`` are passed as they are.
    """
    metadata = {name: value for name, value in metadata.items() if value is not None}
    relied_on = keywords or any(getattr(part, "transform_input", None) for part in within(model))
    routed = bool(
        ("groups" in metadata and any(map(_hides_groups, steps_of(model))))
        or ("sample_weight" in metadata and takes_weights(model) and _hides_weights(model))
        or (relied_on and _members(model) and get_config()["enable_metadata_routing"])
    )
    with config_context(enable_metadata_routing=routed):
        given = _requested(model, metadata, method) if routed else addressed(model, metadata)
        return getattr(model, method)(X, y, **given | keywords)


def _requested(model: Any, metadata: dict[str, Any], method: str) -> dict[str, Any]:
    """Make every part ask for the metadata that it has not declined, and return what is wanted."""
    for part in within(model):
        if not hasattr(part, "get_metadata_routing") and any(
            takes(part, "fit", n) for n in metadata
        ):
            raise ValueError(
                f"{type(part).__name__} knows no metadata routing, which {type(model).__name__} "
                f"needs here to hand it {list(metadata)}. Use it outside of that estimator."
            )
        named = isinstance(getattr(part, "scoring", 0), str) and not takes(part, "fit", "groups")
        if named and "sample_weight" in metadata:  # a scorer's name cannot carry a request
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
    taken = {name: _takes(model, name) for name in ("groups", "people")}
    taken["sample_weight"] = takes_weights(model)
    return {name: value for name, value in metadata.items() if taken[name]}


def takes_weights(model: Any) -> bool:
    """Say whether `fit` gets weights to all the estimators that make the predictions."""
    if takes(model, "fit", "sample_weight"):
        return _takes(model, "sample_weight")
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


def _takes(estimator: Any, name: str) -> bool:
    return takes(estimator, "fit", name) and _requests(estimator).get(name) is not False


def _requests(estimator: Any, method: str = "fit") -> dict[str, Any]:
    try:
        routing = get_routing_for_object(estimator)
    except NotImplementedError:  # as AdaBoost says
        return {}
    return getattr(routing, method).requests if isinstance(routing, MetadataRequest) else {}
