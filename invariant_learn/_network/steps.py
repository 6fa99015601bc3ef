"""Fit a model in stages, so that its network can train in a stack."""

from collections.abc import Iterator
from typing import Any

from sklearn.pipeline import Pipeline

from .._base.routing import addressed, fit
from .._base.wrapping import steps_of, within
from .._training.stack import Job
from .base import can_stage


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
