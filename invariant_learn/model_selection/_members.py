"""A worker's job: fit some (candidate, split) pairs, stacked where possible, and score them."""

import traceback
from contextlib import suppress
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

import numpy as np
from sklearn.base import clone

from .._base.sklearn_api import take_rows
from .._network.scheduler import StagedFit, fit_steps, fit_together
from .._network.tuning import Memo
from .._training.devices import plain_torch
from .._training.stack import Paused
from .._warnings import quiet
from ._scoring import is_of_known_people, score

Pair = tuple[int, int]  # (candidate, split)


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
