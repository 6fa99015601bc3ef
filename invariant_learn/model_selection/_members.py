"""A worker's job: fit some (candidate, split) pairs, stacked where possible, and score them."""

import traceback
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

import numpy as np
from sklearn.base import clone

from .._base.sklearn_api import take_rows
from .._network.steps import fitting
from .._training.stack import Job, Paused, train_stack
from ..metrics import InvarianceScorer
from ._scoring import score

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


class _Member:
    """One model on its way through fitting. ``job`` is what it waits to have trained."""

    def __init__(self, spec: SearchSpec, pair: Pair) -> None:
        self.spec, self.outcome, self.split = spec, Outcome(pair), spec.splits[pair[1]]
        self.model = spec.model(pair[0])
        X, y, groups, weight = spec.rows(self.split.train)
        people = None if spec.people is None else spec.people[self.split.train]
        metadata = {"groups": groups, "sample_weight": weight, "people": people}
        self.stages = fitting(self.model, X, y, metadata)
        self.job: Job | None = None

    def advance(self) -> None:
        self.job = None
        with _guarded([self], "fit_time"):
            self.job = next(self.stages, None)
        if self.job is None and self.outcome.error is None:
            self.outcome.fitted = True
            self._score()

    def _score(self) -> None:
        for name, scorer in self.spec.scorers.items():
            with _guarded([self], "score_time"):
                probing = isinstance(scorer, InvarianceScorer)
                parts = {"test": self.split.probe if probing else self.split.test}
                if self.spec.train_score:
                    parts["train"] = self.split.train
                for part, index in parts.items():
                    found = score(name, scorer, self.model, *self.spec.rows(index))
                    self.outcome.values |= {f"{part}_{key}": v for key, v in found.items()}


@contextmanager
def _guarded(members: Sequence[_Member], clock: str) -> Iterator[None]:
    """Share the block's time among the members, and charge an error in it to them."""
    start = perf_counter()
    try:
        yield
    except Exception:
        if members[0].spec.raise_errors:
            raise
        for member in members:
            member.outcome.error = traceback.format_exc()
    for member in members:
        member.outcome.values[clock] += (perf_counter() - start) / len(members)


def evaluate(spec: SearchSpec, pairs: dict[Pair, Paused | None], share: float) -> list[Outcome]:
    """Fit and score the pairs, never holding more members than the memory budget allows.

    Each goes on from where it was paused, if it was, up to a ``share`` of its training.
    """
    outcomes, waiting, held = [], list[_Member](), 0
    for pair, paused in pairs.items():
        member = _Member(spec, pair)
        member.outcome.paused = paused
        outcomes.append(member.outcome)
        member.advance()
        if member.job is None:
            continue
        needed = member.job.bytes_needed()
        if held + needed > spec.memory_budget:
            _train(waiting, share)
            waiting, held = [], 0
        waiting.append(member)
        held += needed
    _train(waiting, share)
    return outcomes


def _train(members: list[_Member], share: float) -> None:
    while members := [member for member in members if member.job is not None]:
        stacks: dict[Hashable, list[tuple[_Member, Job]]] = {}
        for member in members:
            assert member.job is not None
            key = member.job.stack_key(), member.outcome.paused and member.outcome.paused.steps
            stacks.setdefault(key, []).append((member, member.job))
        for stack in stacks.values():
            together, jobs = zip(*stack, strict=True)
            states, paused = {}, [m.outcome.paused for m in together if m.outcome.paused]
            with _guarded(together, "fit_time"):
                states = train_stack(jobs, share, paused)
            for position, member in enumerate(together):
                member.job, member.outcome.paused = None, states.get(position)
                if member.outcome.error is None:
                    member.advance()
