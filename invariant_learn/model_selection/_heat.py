"""A race's qualifying heat: train every network for a while, and let the best go on from there."""

from typing import Any

import numpy as np

from .._base.wrapping import steps_of
from .._network.base import can_stage
from ._dispatch import stack_size
from ._members import SearchSpec

SHARE = 0.2  # of each candidate's steps
# Splits, and the share of all candidates that go on. Three people alone can favour a poor one.
STAGES = ((3, 1 / 4), (10, 1 / 8))
_FEWEST_CANDIDATES, _FEWEST_EPOCHS = 6, 20


def has_heat(spec: SearchSpec) -> bool:
    """Say whether there are many candidates, each with one long training that a stack can pause."""

    def pauses(model: Any) -> bool:
        networks = [step for step in steps_of(model) if can_stage(step)]
        if len(networks) != 1 or stack_size(model, spec.X, 1) == 1:
            return False
        epochs = networks[0].max_epochs
        return networks[0].optimizer == "rmsprop" and (epochs == "auto" or epochs >= _FEWEST_EPOCHS)

    models = map(spec.model, range(len(spec.candidates)))
    return len(spec.candidates) >= _FEWEST_CANDIDATES and all(map(pauses, models))


def qualified(scores: np.ndarray, places: int) -> np.ndarray:
    """Return the best candidates of (candidates, splits), and all that the heat cannot judge."""
    means = scores[:, np.isfinite(scores).any(0)].sum(1)
    judged = np.sort(means[np.isfinite(means)])[::-1]
    last = judged[:places].min(initial=np.inf)
    return np.flatnonzero(~np.isfinite(means) | (means >= last))
