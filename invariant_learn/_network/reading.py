"""From checked inputs to a network's coded targets and groups. Nothing is set."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._base.sklearn_api import validate
from .._base.warnings import warn_data
from .._data import targets
from .._data.attributes import Attributes
from .._data.columns import Columns
from .._data.inputs import Inputs, read_inputs
from .data import Data, Schema
from .network import FittedNetwork
from .tasks import ReadTargets, Task


@dataclass(frozen=True)
class PartialFit:
    """What ``partial_fit`` declares about the data beyond the piece that it was given."""

    all_groups: Any
    task: Task | None = None


def read_data(
    estimator: Any,
    given: tuple[Any, ...],
    read_targets: ReadTargets,
    needs_groups: bool = True,
    piece: PartialFit | None = None,
) -> tuple[Data, FittedNetwork | None]:
    """Return X, y, groups, weights and any people as data, and the network to go on from."""
    validate(estimator)
    earlier = vars(estimator).get("_network") if estimator.warm_start or piece else None
    known, owner = earlier and earlier.schema, type(estimator).__name__
    columns = known.columns if known else Columns.learn(given[0], estimator.group_column, owner)
    inputs = read_inputs(*given, columns=columns, needs=("y", "groups")[: 1 + needs_groups])
    before = known or piece
    task, encoded = read_targets(inputs.y, inputs.n_rows, inputs.weight, before and before.task)
    if inputs.n_rows == 1 and piece is None:
        raise ValueError("X holds one sample. Pass the rows of several groups and labels.")

    continuous = getattr(estimator, "continuous", False)
    attributes, codes = _coded_groups(inputs, continuous, known, piece, needs_groups)
    if inputs.groups is not None:
        targets.warn_if_group_is_a_column(inputs.X, inputs.groups)
    if needs_groups and np.count_nonzero(np.bincount(codes, inputs.weight)) < 2:
        problem = "The rows hold one group, so there is no difference between groups to remove."
        if piece is None or len(attributes.groups) < 2:
            raise ValueError(f"{problem} Pass rows of at least two groups.")
        warn_data(f"{problem} Mix the groups in each piece.")
    schema = Schema(columns, task, attributes)
    return Data(schema, inputs.X, encoded, codes, inputs.weight, inputs.people), earlier


def _coded_groups(
    inputs: Inputs, continuous: Any, schema: Schema | None, piece: PartialFit | None, needed: bool
) -> tuple[Attributes, np.ndarray]:
    known, frame = schema.attributes if schema else Attributes.none(), inputs.groups
    all_groups = piece and piece.all_groups
    if frame is None and all_groups is not None and not len(known.groups):
        known = Attributes([], {}, targets.declared(all_groups, "all_groups"))
    # A plain network that is fed in pieces, and was told of no groups, has no use for them.
    untold = piece and all_groups is None and not len(known.groups)
    if frame is None or (untold and not needed):
        return known, np.zeros(inputs.n_rows, dtype=np.int32)
    if len(known.groups):
        if all_groups is not None and not known.edges:
            check_declared(targets.declared(all_groups, "all_groups"), known.groups)
        return known, known.encode(frame)
    if piece is None or (schema and all_groups is None):
        return Attributes.learn(frame, continuous, inputs.weight)
    attributes = Attributes.declare(frame, continuous, inputs.weight, all_groups)
    return attributes, attributes.encode(frame)


def check_declared(new: np.ndarray, old: np.ndarray) -> None:
    """Refuse classes or groups that differ from those declared at the first call."""
    if new.tolist() != old.tolist():
        raise ValueError(f"{new} is not the same as at the first call, which had {old}.")
