"""The checks that all measures of predictions share."""

from typing import Any

from .._data.inputs import Coded, Inputs, read_inputs
from .._data.targets import encode_groups


def check_confidence(confidence: float) -> None:
    if not 0 < confidence < 1:
        raise ValueError(f"confidence must lie between 0 and 1, not {confidence!r}.")


def read_grouped(
    y_true: Any, y_pred: Any, groups: Any, sample_weight: Any, people: Any = None
) -> tuple[Inputs, Coded]:
    """Return the inputs, and the groups of all rows, also of those that have no weight."""
    inputs = read_inputs(y_pred, y_true, groups, sample_weight, people, columns="The measure")
    group = Coded(*encode_groups(groups, inputs.n_rows))
    if not group.codes.any():
        raise ValueError("The rows hold one group, so there is no gap to measure. Pass several.")
    return inputs, group
