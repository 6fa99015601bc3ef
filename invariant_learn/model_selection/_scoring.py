"""A search's scorers, and how each is called."""

import inspect
from collections.abc import Mapping
from functools import partial
from typing import Any

import pandas as pd
from sklearn import config_context
from sklearn.metrics import check_scoring
from sklearn.utils.metadata_routing import get_routing_for_object

from .._base.routing import call, group_columns, steps_of, takes, through
from .._base.sklearn_api import is_default_scorer, knowing_classes, scorer_takes_weights
from .._data.inputs import without
from .._probe.matrix import label_matrix
from .._probe.report import LABEL, RAW
from ..metrics import InvarianceScorer, invariance_score

_PREDICTIONS = (
    "predict",
    "predict_proba",
    "predict_log_proba",
    "decision_function",
    "score",
    "transform",
)


NEW_INVARIANCE = "new_invariance"  # the metric's name in the results


class NewPeopleScorer(InvarianceScorer):
    """Scores invariance on a split's test rows, which are of people whom the model never saw."""


def named_scorers(estimator: Any, scoring: Any) -> dict[str, Any]:
    """Return the ``scoring`` parameter as scorers by name. A single one is "score"."""
    if isinstance(scoring, list | tuple | set):
        scoring = {
            name: name for name in (sorted(scoring) if isinstance(scoring, set) else scoring)
        }
    elif not isinstance(scoring, Mapping):
        scoring = {"score": scoring}
    return {
        name: InvarianceScorer() if how == "invariance" else check_scoring(estimator, how)
        for name, how in scoring.items()
    }


def invariance_name(scorers: dict[str, Any]) -> str | None:
    """Return the name of the scorer of the known people's invariance, if there is one."""
    names = (name for name, scorer in scorers.items() if is_of_known_people(scorer))
    return next(names, None)


def is_of_known_people(scorer: Any) -> bool:
    return isinstance(scorer, InvarianceScorer) and not isinstance(scorer, NewPeopleScorer)


def score(
    name: str, scorer: Any, model: Any, X: Any, y: Any, groups: Any, weight: Any
) -> dict[str, float]:
    """Return a scorer's metrics by name. Groups and weights go wherever they are taken."""
    weighted = weight is not None and scorer_takes_weights(scorer)
    given = {"sample_weight": weight} if weighted else {}
    wants_groups = groups is not None and _wants_groups(scorer)
    if wants_groups:
        given["groups"] = groups
    if not isinstance(scorer, InvarianceScorer):
        model = WithGroups.around(model, groups)
    # A scorer of scikit-learn's needs routing for groups, and a Pipeline none for plain weights.
    routing = {"enable_metadata_routing": wants_groups} if given else {}
    with config_context(**routing):
        result = knowing_classes(scorer, model)(model, X, y, **given)
    return {
        k: float(v) for k, v in (result if isinstance(result, Mapping) else {name: result}).items()
    }


def baselines(spec: Any, scorer: InvarianceScorer, continuous: Any) -> dict[str, float]:
    """Return the invariance of the raw input and of the label, on the first split's probed rows."""
    X, y, groups, _ = spec.rows(spec.splits[0].probe)
    X = without(X, group_columns(spec.estimator))
    sources = {RAW: X} | ({} if y is None else {LABEL: label_matrix(pd.DataFrame(y))[0]})
    options = {"continuous": continuous} | scorer.options
    return {name: invariance_score(rows, groups, **options) for name, rows in sources.items()}


def _wants_groups(scorer: Any) -> bool:
    if is_default_scorer(scorer):
        return False
    if hasattr(scorer, "get_metadata_routing"):
        return bool(get_routing_for_object(scorer).consumes("score", ["groups"]))
    return "groups" in inspect.signature(scorer).parameters


class WithGroups:
    """A fitted model that needs the scored rows' groups, as a scorer can call it: with X alone."""

    def __init__(self, model: Any, groups: Any) -> None:
        self._model, self._groups = model, groups

    @classmethod
    def around(cls, model: Any, groups: Any) -> Any:
        methods = "predict", "transform"
        needed = any(takes(step, name, "groups") for step in steps_of(model) for name in methods)
        return cls(model, groups) if needed and groups is not None else model

    def __getattr__(self, name: str) -> Any:
        result = getattr(self._model, name)
        if name not in _PREDICTIONS:
            return result
        method: Any = partial(self._call, name)
        method.__name__ = name  # scikit-learn's scorers go by it
        return method

    def _call(self, name: str, X: Any, *arguments: Any, **keywords: Any) -> Any:
        *front, last = steps_of(self._model)
        X = through(front, X, self._groups)
        return call(last, name, X, self._groups, *arguments, **keywords)
