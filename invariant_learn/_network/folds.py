"""Fit a wrapper's models: the final one, and one for each fold."""

from collections.abc import Hashable, Iterator
from math import ceil
from typing import Any

import numpy as np
from joblib import effective_n_jobs
from sklearn.pipeline import Pipeline
from sklearn.utils.parallel import Parallel, delayed
from tqdm.auto import tqdm

from .._base.routing import addressed, fit, steps_of, within
from .._base.wrapper import FitSpec, FittedEstimator
from .._training.stack import Job, train_stack
from .._warnings import quiet
from .base import can_stage

# --- Fit a model in stages, so that its network can train in a stack.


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
    taken = addressed(step, metadata)
    for jobs in step._fit_steps(X, y, taken.get("groups"), taken.get("sample_weight")):
        for job in jobs:
            if job.stack_key() is None:
                job.run()
            else:
                yield job
    if after:
        yield from fitting(_joined(after), step.transform(X), y, metadata)


def _joined(steps: list[Any]) -> Pipeline:
    return Pipeline([(f"step{position}", step) for position, step in enumerate(steps)])


_STACK_BYTES = 2**29


def fit_folds(
    recipe: FitSpec, rows: np.ndarray, folds: list[np.ndarray], n_jobs: int | None, verbose: int
) -> tuple[FittedEstimator, Iterator[FittedEstimator]]:
    """Return the model of ``rows``, and those of each fold's training rows, fitted on demand.

    The first is fitted here and alone, just as the user would fit it. Only it gives our warnings.
    """
    workers = 1 if recipe.frozen else min(effective_n_jobs(n_jobs), max(len(folds), 1))
    size = max(ceil(len(folds) / workers), 1) if _stacks(recipe) else 1
    tasks = (delayed(_fit)(recipe, folds[at : at + size]) for at in range(0, len(folds), size))

    def models() -> Iterator[FittedEstimator]:
        with tqdm(desc="Fitting", total=len(folds) + 1, unit="fit", disable=not verbose) as bar:
            final = recipe.fit(rows)
            bar.update()
            yield final
            for found in Parallel(workers, return_as="generator")(tasks):
                bar.update(len(found))
                yield from found

    return next(stream := models()), stream


def _stacks(recipe: FitSpec) -> bool:
    """Say whether the estimator is, or ends in, one of our networks, and needs nothing special."""
    if recipe.frozen or recipe.keywords:
        return False
    return can_stage(steps_of(recipe.estimator)[-1])


@quiet()
def _fit(recipe: FitSpec, folds: list[np.ndarray]) -> list[FittedEstimator]:
    """Fit a model to each set of rows. Networks of one shape train as a stack, memory allowing."""
    if len(folds) == 1:
        return [recipe.fit(folds[0])]
    models, waiting = [], list[tuple[Iterator[Job], Job]]()
    for rows in folds:
        inner, arguments = recipe.unfitted(rows)
        models.append(inner)
        stages = fitting(inner.model, *arguments)
        waiting += [(stages, job)] if (job := next(stages, None)) else []
        if sum(job.bytes_needed() for _, job in waiting) > _STACK_BYTES:
            _train(waiting)
    _train(waiting)
    return models


def _train(waiting: list[tuple[Iterator[Job], Job]]) -> None:
    """Take the fits that wait for these jobs to their end, and empty the list."""
    while waiting:
        stacks: dict[Hashable, list[Job]] = {}
        for _, job in waiting:
            stacks.setdefault(job.stack_key(), []).append(job)
        for jobs in stacks.values():
            train_stack(jobs)
        waiting[:] = [(stages, later) for stages, _ in waiting if (later := next(stages, None))]
