"""A worker's job: fit some (candidate, split) pairs, stacked where possible, and score them."""

import inspect
import traceback
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd
from sklearn import config_context
from sklearn.base import clone
from sklearn.metrics import check_scoring
from sklearn.utils.metadata_routing import get_routing_for_object

from .._base.routing import call, group_columns, steps_of, takes, through
from .._base.sklearn_api import is_default_scorer, knowing_classes, scorer_takes_weights, take_rows
from .._data.inputs import without
from .._network.scheduler import StagedFit, fit_steps, fit_together
from .._network.tuning import Memo
from .._probe.report import LABEL, RAW
from .._probe.sample import label_matrix
from .._training.devices import plain_torch
from .._training.stack import Paused
from .._warnings import quiet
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
Pair = tuple[int, int]  # (candidate, split)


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


@dataclass(frozen=True)
class Split:
    """Row positions. ``probe`` is held out of the training groups to score invariance on."""

    train: np.ndarray
    test: np.ndarray
    probe: np.ndarray


@dataclass(frozen=True, eq=False)
class SearchSpec:
    """Everything that a worker needs. A cluster gets it once."""

    estimator: Any
    candidates: list[dict[str, Any]]
    X: Any
    y: Any
    groups: Any
    sample_weight: Any
    people: np.ndarray | None
    splits: list[Split]
    scorers: dict[str, Any]
    train_score: bool
    raise_errors: bool
    memory_budget: float
    stack_size: int | None

    def model(self, candidate: int) -> Any:
        return clone(self.estimator).set_params(**clone(self.candidates[candidate], safe=False))

    def rows(self, index: np.ndarray) -> list[Any]:
        """Return X, y, groups and weights at these positions."""
        columns = self.X, self.y, self.groups, self.sample_weight
        return [None if column is None else take_rows(column, index) for column in columns]


@dataclass
class Outcome:
    """A pair's scores and times by name, or the error that it met."""

    pair: Pair
    values: dict[str, float] = field(default_factory=lambda: {"fit_time": 0.0, "score_time": 0.0})
    error: str | None = None
    fitted: bool = False
    paused: Paused | None = None  # if it was scored before the end of its training


def evaluate(
    spec: SearchSpec, pairs: dict[Pair, Paused | None], share: float, memo: Memo
) -> list[Outcome]:
    """Fit and score the pairs, in stacks where they allow it. What they tune is added to ``memo``.

    Each goes on from where it was paused, if it was, up to a ``share`` of its training.
    """
    fits = (_staged_fit(spec, pair, paused, memo) for pair, paused in pairs.items())
    ended = fit_together(fits, spec.memory_budget, share, spec.raise_errors)
    outcomes = {staged.label: _scored(spec, staged) for staged in ended}
    return [outcomes[pair] for pair in pairs]


def tune(spec: SearchSpec, pair: Pair) -> Memo:
    """Run a fit only as far as its training, and return what it has tuned by then."""
    memo: Memo = {}
    with quiet(), plain_torch(), suppress(Exception):  # the real fit reports all that
        next(_staged_fit(spec, pair, None, memo).steps, None)
    return memo


def _staged_fit(spec: SearchSpec, pair: Pair, paused: Paused | None, memo: Memo) -> StagedFit:
    model, train = spec.model(pair[0]), spec.splits[pair[1]].train
    X, y, groups, weight = spec.rows(train)
    people = None if spec.people is None else spec.people[train]
    metadata = {"groups": groups, "sample_weight": weight, "people": people}
    return StagedFit(model, fit_steps(model, X, y, metadata, memo), pair, paused)


def _scored(spec: SearchSpec, staged: StagedFit) -> Outcome:
    """Return the scores of a fit that has ended. One scorer's error does not stop the others."""
    split, start, fitted = spec.splits[staged.label[1]], perf_counter(), staged.error is None
    outcome = Outcome(staged.label, error=staged.error, fitted=fitted, paused=staged.paused)
    for name, scorer in spec.scorers.items() if fitted else ():
        parts = {"test": split.probe if is_of_known_people(scorer) else split.test}
        if spec.train_score:
            parts["train"] = split.train
        try:
            for part, index in parts.items():
                scores = score(name, scorer, staged.model, *spec.rows(index))
                outcome.values |= {f"{part}_{key}": value for key, value in scores.items()}
        except Exception:
            if spec.raise_errors:
                raise
            outcome.error = traceback.format_exc()
    outcome.values |= {"fit_time": staged.seconds, "score_time": perf_counter() - start}
    return outcome
