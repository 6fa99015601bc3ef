"""Fit a wrapper's models, one for each fold, or check one that the user has fitted already.

A wrapper measures its inner model on rows that the model did not see, by fitting it on folds. A
frozen model cannot be fitted again, so the user must bring other rows. This package's networks
know their rows. For any other model, the sign is an error far below what its kind can reach.
"""

from collections.abc import Iterator
from dataclasses import replace
from math import ceil
from typing import Any

import numpy as np
from joblib import effective_n_jobs
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils.parallel import Parallel, delayed
from tqdm.auto import tqdm

from .._base.routing import steps_of, through
from .._base.sklearn_api import take_rows
from .._base.wrapper import FitSpec, FittedEstimator
from .._warnings import quiet, warn_result
from .base import NetworkEstimator, can_stage
from .scheduler import StagedFit, fit_steps, fit_together

_STACK_BYTES = 2**29
_FEWEST_ROWS, _MOST_ROWS = 200, 6000
_SUSPICIOUS_ERROR = 0.1  # a share of the rows, or of the target's variance
_ADVICE = "Pass rows of other people, or the unfitted estimator."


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


def check_not_trained_on(spec: FitSpec) -> None:
    """Raise if the estimator ends in a fitted model that has plainly seen these rows."""
    last = (steps_of(spec.estimator) or [None])[-1]
    if not spec.frozen:
        if isinstance(last, FrozenEstimator):
            warn_result(
                f"Nobody can be held out of the frozen {type(last.estimator).__name__}. If it was "
                f"trained on these people, what is measured of it is too good. {_ADVICE}"
            )
        return
    *front, last = steps_of(spec.estimator, fitted=True)
    if isinstance(last, NetworkEstimator):
        network = last._network
        X = network.schema.columns.read(through(front, spec.X))[0]
        if network.fingerprints.cover(X, network.preprocessor):
            raise ValueError(
                f"The fitted {type(last).__name__} was trained on these rows. {_ADVICE}"
            )
        return
    rows = np.random.default_rng(0).permutation(np.flatnonzero(spec.inputs.counted))[:_MOST_ROWS]
    if len(rows) < _FEWEST_ROWS:
        return
    own = _error(spec, spec.fit(rows), rows)
    if own <= _SUSPICIOUS_ERROR and (held_out := _held_out_error(spec, rows)) > 3 * own + 0.05:
        raise ValueError(
            f"The fitted estimator seems to have been trained on these rows: its error on them is "
            f"{own:.3f}, and that of a copy which did not see them is {held_out:.3f}. What is "
            f"measured on them would not hold for new rows. {_ADVICE}"
        )


def _held_out_error(spec: FitSpec, rows: np.ndarray) -> float:
    """Return the error on a quarter of the rows, of a copy that is fitted on the rest."""
    model: Any = spec.estimator
    test, train = np.sort(rows[: len(rows) // 4]), np.sort(rows[len(rows) // 4 :])
    try:
        unfitted = clone(model.estimator if isinstance(model, FrozenEstimator) else model)
        with quiet():
            return _error(spec, replace(spec, estimator=unfitted, frozen=False).fit(train), test)
    except Exception:  # a model from elsewhere may not be fit to be trained here
        warn_result(f"The fitted estimator is nearly always right, as if trained here. {_ADVICE}")
        return np.nan


def _error(spec: FitSpec, model: FittedEstimator, rows: np.ndarray) -> float:
    X, (codes, values) = take_rows(spec.X, rows), spec.labels
    if spec.regression:
        truth = values[codes[rows]]
        return float(np.mean((model.predictions(X) - truth) ** 2) / (truth.var() or 1))
    return float(np.mean(model.probabilities(X, values).argmax(1) != codes[rows]))
