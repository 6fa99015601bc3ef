"""Fit a wrapper's models: the final one, and one for each fold."""

from collections.abc import Iterator
from math import ceil

import numpy as np
from joblib import effective_n_jobs
from sklearn.utils.parallel import Parallel, delayed
from tqdm.auto import tqdm

from .._base.routing import steps_of
from .._base.wrapper import FitSpec, FittedEstimator
from .._warnings import quiet
from .base import can_stage
from .scheduler import StagedFit, fit_steps, fit_together

_STACK_BYTES = 2**29


def fit_folds(
    spec: FitSpec, rows: np.ndarray, folds: list[np.ndarray], n_jobs: int | None, verbose: int
) -> tuple[FittedEstimator, Iterator[FittedEstimator]]:
    """Return the model of ``rows``, and those of each fold's training rows, fitted on demand.

    The first is fitted here and alone, just as the user would fit it. Only it gives our warnings.
    """
    workers = 1 if spec.frozen else min(effective_n_jobs(n_jobs), max(len(folds), 1))
    size = max(ceil(len(folds) / workers), 1) if _stacks(spec) else 1
    tasks = (delayed(_fit)(spec, folds[at : at + size]) for at in range(0, len(folds), size))

    def models() -> Iterator[FittedEstimator]:
        with tqdm(desc="Fitting", total=len(folds) + 1, unit="fit", disable=not verbose) as bar:
            final = spec.fit(rows)
            bar.update()
            yield final
            for fitted in Parallel(workers, return_as="generator")(tasks):
                bar.update(len(fitted))
                yield from fitted

    return next(stream := models()), stream


def _stacks(spec: FitSpec) -> bool:
    """Say whether the estimator is, or ends in, one of our networks, and needs nothing special."""
    if spec.frozen or spec.keywords:
        return False
    return can_stage(steps_of(spec.estimator)[-1])


@quiet()
def _fit(spec: FitSpec, folds: list[np.ndarray]) -> list[FittedEstimator]:
    """Fit a model to each set of rows. Networks of one shape train as a stack, memory allowing."""
    if len(folds) == 1:
        return [spec.fit(folds[0])]
    fitted = []

    def staged_fits() -> Iterator[StagedFit]:
        for rows in folds:
            inner, arguments = spec.unfitted(rows)
            fitted.append(inner)
            yield StagedFit(inner.model, fit_steps(inner.model, *arguments))

    list(fit_together(staged_fits(), _STACK_BYTES))
    return fitted
