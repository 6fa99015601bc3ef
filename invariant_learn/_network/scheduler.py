"""Fit many models at once, so that their networks train in stacks.

A network estimator's fit is a generator that yields its training as a `Job`. `fit_together` runs
many such fits up to their jobs, trains the jobs of one shape as one stack, and resumes the fits.
The search and the wrappers' cross-fitting both go through it.
"""

import traceback
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from time import perf_counter
from typing import Any

from sklearn.pipeline import Pipeline

from .._base.routing import addressed, fit, steps_of, within
from .._training.devices import plain_torch
from .._training.stack import Job, Paused, train_stack
from .base import can_stage
from .tuning import Memo


def fit_steps(
    model: Any, X: Any, y: Any, metadata: dict[str, Any], memo: Memo | None = None
) -> Iterator[Job]:
    """Fit any estimator or pipeline, and yield each job that can be stacked, to be trained."""
    steps = steps_of(model)
    position = next((i for i, step in enumerate(steps) if can_stage(step)), None)
    pipelines = (estimator for estimator in within(model) if isinstance(estimator, Pipeline))
    if position is None or any(p.memory is not None or p.transform_input for p in pipelines):
        fit(model, X, y, metadata)
        return
    before, network, after = steps[:position], steps[position], steps[position + 1 :]
    if before:
        X = fit(_pipeline(before), X, y, metadata, "fit_transform")
    taken = addressed(network, metadata)
    for job in network._fit_steps(X, y, taken.get("groups"), taken.get("sample_weight"), memo):
        if job.stack_key() is None:
            job.run()
        else:
            yield job
    if after:
        yield from fit_steps(_pipeline(after), network.transform(X), y, metadata, memo)


def _pipeline(steps: list[Any]) -> Pipeline:
    return Pipeline([(f"step{position}", step) for position, step in enumerate(steps)])


@dataclass(eq=False)
class StagedFit:
    """One model on its way through `fit_steps`."""

    model: Any
    steps: Iterator[Job]
    label: Any = None  # the caller's name for it
    paused: Paused | None = None  # where its training goes on from, and then where it stopped
    job: Job | None = None  # what it waits to have trained
    seconds: float = 0.0
    error: str | None = None  # the traceback, if it failed


def fit_together(
    fits: Iterable[StagedFit], memory_budget: float, share: float = 1, raise_errors: bool = True
) -> Iterator[StagedFit]:
    """Yield each fit when it has ended, with never more jobs waiting than the budget allows.

    With a ``share`` below 1, training stops after that share of its steps, and ``paused`` is set.
    """
    waiting, held_bytes = list[StagedFit](), 0
    for staged in fits:
        _advance(staged, raise_errors)
        if staged.job is None:
            yield staged
            continue
        needed = staged.job.bytes_needed()
        if held_bytes + needed > memory_budget:
            yield from _finish(waiting, share, raise_errors)
            waiting, held_bytes = [], 0
        waiting.append(staged)
        held_bytes += needed
    yield from _finish(waiting, share, raise_errors)


def _finish(fits: list[StagedFit], share: float, raise_errors: bool) -> Iterator[StagedFit]:
    """Train the jobs in stacks and resume the fits, until none waits any more."""
    while fits := [staged for staged in fits if staged.job is not None]:
        stacks: dict[Hashable, list[tuple[StagedFit, Job]]] = {}
        for staged in fits:
            assert staged.job is not None
            key = staged.job.stack_key(), staged.paused and staged.paused.steps
            stacks.setdefault(key, []).append((staged, staged.job))
        for stack in stacks.values():
            members, jobs = zip(*stack, strict=True)
            states = {}
            with _timed(members, raise_errors):
                states = train_stack(jobs, share, [m.paused for m in members if m.paused])
            for position, staged in enumerate(members):
                staged.job, staged.paused = None, states.get(position)
                if staged.error is None:
                    _advance(staged, raise_errors)
                if staged.job is None:
                    yield staged


def _advance(staged: StagedFit, raise_errors: bool) -> None:
    """Run a fit up to its next job, or to its end."""
    with _timed([staged], raise_errors), plain_torch():
        staged.job = next(staged.steps, None)


@contextmanager
def _timed(fits: Sequence[StagedFit], raise_errors: bool) -> Iterator[None]:
    """Share the block's time among the fits, and charge an error in it to all of them."""
    start = perf_counter()
    try:
        yield
    except Exception:
        if raise_errors:
            raise
        for staged in fits:
            staged.error = traceback.format_exc()
    for staged in fits:
        staged.seconds += (perf_counter() - start) / len(fits)
