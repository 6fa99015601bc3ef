"""Refuse a fitted estimator that a wrapper would judge on the rows it was trained on.

A wrapper measures its inner model on rows that the model did not see, by fitting it on folds. A
frozen model cannot be fitted again, so the user must bring other rows. This package's networks
know their rows. For any other model, the sign is an error far below what its kind can reach.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from .._base.routing import steps_of, through
from .._base.sklearn_api import take_rows
from .._base.wrapper import FitSpec, FittedEstimator
from .._warnings import quiet, warn_result
from .base import NetworkEstimator

_FEWEST_ROWS, _MOST_ROWS = 200, 6000
_SUSPICIOUS_ERROR = 0.1  # a share of the rows, or of the target's variance
_ADVICE = "Pass rows of other people, or the unfitted estimator."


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
