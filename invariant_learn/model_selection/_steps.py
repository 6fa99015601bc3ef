"""Fit an estimator or pipeline step by step, handing groups to the steps that take them."""

from collections.abc import Iterator
from typing import Any

from sklearn.pipeline import Pipeline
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


def fitting(model: Any, X: Any, y: Any, metadata: dict[str, Any], stack: bool) -> Iterator[Job]:
    """Fit the model. With ``stack``, yield each job that can be stacked for the caller to train."""
    steps = steps_of(model)
    for position, step in enumerate(steps, 1):
        last = position == len(steps)
        if stack and can_stage(step):
            staged = step._stage(X, y, metadata["groups"], metadata["sample_weight"])
            if staged.job.stack_key() is None:
                staged.job.run()
            else:
                yield staged.job
            staged.finish()
            X = None if last else step.transform(X)
            continue
        taken = {k: v for k, v in metadata.items() if v is not None and has_fit_parameter(step, k)}
        if last:
            step.fit(X, y, **taken)
        elif hasattr(step, "fit_transform"):
            X = step.fit_transform(X, y, **taken)
        else:
            X = step.fit(X, y, **taken).transform(X)


def group_columns(model: Any) -> list[Any]:
    """Return the ``group_column`` names of the first step that has any."""
    named = (column_names(getattr(step, "group_column", None)) for step in steps_of(model))
    return next(filter(None, named), [])
