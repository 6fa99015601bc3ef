"""The steps of a fit that all network estimators share: read the data, prepare a job, check it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._base.sklearn_api import validate
from .._data import targets
from .._data.attributes import Attributes
from .._data.inputs import Columns, Inputs, read_inputs
from .._data.people import count_people
from .._data.preprocessing import Preprocessor
from .._data.roles import copies_of_groups, saved_indexes
from .._data.sampling import draw_seed
from .._training.callbacks import want_validation
from .._training.devices import choose_device, plain_torch
from .._training.rows import Rows, Schedule
from .._training.stack import Job
from .._training.state import export_state, import_state
from .._warnings import warn_data, warn_result
from ..backbones._encoders import is_built_in_mlp
from . import data as data_module
from .data import Data, ReadTargets, Schema, Task
from .fingerprints import Fingerprints
from .network import FittedNetwork, Method, Settings


@dataclass(frozen=True)
class PartialFit:
    """What ``partial_fit`` declares about the data beyond the piece that it was given."""

    all_groups: Any
    task: Task | None = None


def read_data(
    estimator: Any,
    given: tuple[Any, ...],
    read_targets: ReadTargets,
    penalised: bool = True,
    piece: PartialFit | None = None,
    complete: Callable[[Inputs], Inputs] = lambda inputs: inputs,
) -> tuple[Data, FittedNetwork | None]:
    """Return X, y, groups, weights and any people as data, and the network to go on from.

    ``complete`` may add to the checked inputs what the user left out.
    """
    validate(estimator)
    earlier = vars(estimator).get("_network") if estimator.warm_start or piece else None
    known, owner = earlier and earlier.schema, type(estimator).__name__
    columns = known.columns if known else Columns.learn(given[0], estimator.group_column, owner)
    inputs = read_inputs(*given, columns=columns, needs=("y", "groups"))
    inputs = complete(inputs)
    before = known or piece
    task, encoded = read_targets(inputs.y, inputs.n_rows, inputs.weight, before and before.task)
    if inputs.n_rows == 1 and piece is None:
        raise ValueError("X holds one sample. Pass the rows of several groups and labels.")

    continuous = getattr(estimator, "continuous", False)
    attributes, codes = _coded_groups(inputs, continuous, known, piece, penalised)
    if penalised and np.count_nonzero(np.bincount(codes, inputs.weight)) < 2:
        problem = "The rows hold one group, so there is no difference between groups to remove."
        if piece is None or len(attributes.groups) < 2:
            raise ValueError(f"{problem} Pass rows of at least two groups.")
        warn_data(f"{problem} Mix the groups in each piece.")
    schema = Schema(columns, task, attributes)
    unused: list[int] = []
    if not earlier:
        unused = [*saved_indexes(inputs.X), *copies_of_groups(inputs.X, inputs.groups)]
    return Data(schema, inputs.X, encoded, codes, inputs.weight, inputs.people, unused), earlier


def _coded_groups(
    inputs: Inputs, continuous: Any, schema: Schema | None, piece: PartialFit | None, needed: bool
) -> tuple[Attributes, np.ndarray]:
    known, frame = schema.attributes if schema else Attributes.none(), inputs.groups
    all_groups = piece and piece.all_groups
    assert frame is not None
    # A plain network that is fed in pieces, and got no all_groups, has no use for them.
    untold = piece and all_groups is None and not len(known.groups)
    if untold and not needed:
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


@plain_torch()
def prepare(
    estimator: Any,
    data: Data,
    method: Method,
    earlier: FittedNetwork | None,
    *,
    validation_share: float | None = None,
    epochs: int | None = None,
) -> tuple[FittedNetwork, Job]:
    """Return a network, new or going on from an earlier one, and the job that trains it.

    ``validation_share`` stands for ``validation_fraction="auto"``, ``epochs`` for ``max_epochs``.
    """
    device = choose_device(estimator.device)
    seed = earlier.seed if earlier else draw_seed(estimator.random_state)
    if not isinstance(estimator.validation_fraction, str):
        validation_share = estimator.validation_fraction
    elif validation_share is None:
        stops_early = getattr(estimator, "early_stopping", False)
        validation_share = 0.1 if stops_early or want_validation(estimator.callbacks) else 0.0
    train, valid = data.split(validation_share, seed)
    if valid is None and getattr(estimator, "early_stopping", False):
        raise ValueError(
            "early_stopping needs validation rows. Raise validation_fraction, or pass more rows."
        )
    weight = data.weight_of(train)
    if earlier:
        preprocessor = earlier.preprocessor.extended(data.X)
    else:
        preprocessor = Preprocessor.fit(
            data.X, train, weight, estimator.preprocess, set(data.unused)
        )

    network = FittedNetwork.build(
        Settings.of(estimator), method, data.schema, preprocessor, seed, device
    )
    if earlier:
        import_state(network.net, export_state(earlier.net))

    task: Any = data.schema.task
    stratum_weight = np.ones(task.n_strata)
    if (class_weight := getattr(estimator, "class_weight", None)) is not None:
        y = data.targets.strata
        stratum_weight = task.weights(class_weight, y if train is None else y[train], weight)
    shared = preprocessor, stratum_weight, device
    rows = data.rows(train, *shared, one_batch=estimator.batch_size)
    batch_size = min(int(estimator.batch_size), len(rows))
    if epochs is None and estimator.max_epochs == "auto":
        epochs = data_module.auto_epochs(len(rows), batch_size, method.saturating)
    first_epoch = len(network.net.history)
    schedule = Schedule(rows, batch_size, int(epochs or estimator.max_epochs), seed, first_epoch)
    return network, Job(network.net, schedule, None if valid is None else data.rows(valid, *shared))


def checked(network: FittedNetwork, job: Job, collapse: bool = True) -> FittedNetwork:
    """Refuse a trained network that diverged, warn if it collapsed, and note the rows it saw."""
    network.net.check_finite()
    if problem := collapse and _collapse(network, job.schedule.rows):
        warn_result(
            f"Training collapsed: {problem}. That looks perfectly invariant and is of no use. "
            f"Lower {network.net.suspects}, or train for longer."
        )
    return replace(network, fingerprints=Fingerprints.of(job.schedule.rows))


def _collapse(network: FittedNetwork, rows: Rows) -> str | None:
    features, _ = network.sample_features(rows, 2048)
    if np.ptp(features, axis=0).max() < 1e-6:
        return "the features are constant"
    # A rare class may rightly never be the likeliest. It is enough that it gets half-way there.
    allowance = np.array(network.method.log_prior or 0.0) / 2
    return network.schema.task.collapse(network.head_function()(features) - allowance)


def method_of(estimator: Any, data: Data, earlier: FittedNetwork | None) -> Method:
    """Return the method that an estimator's parameters ask for, before anything is tuned."""
    attributes, penalised = data.schema.attributes, estimator.lambda_ > 0
    weights = attributes.weights(estimator.attribute_weights) if penalised else None
    if penalised and weights is None and earlier is None:
        attributes.warn_if_one_decides()
    is_mlp = is_built_in_mlp(estimator.backbone, data.X.shape[1:])
    saturating = is_mlp and estimator.bottleneck == "saturating"
    if earlier and saturating != earlier.method.saturating:
        raise ValueError(
            "bottleneck has changed since the last fit, so training cannot go on from it. Restore "
            "it, or fit afresh with warm_start=False."
        )
    return replace(Method.at(estimator.lambda_, weights), saturating=saturating)


def check_penalty_can_act(data: Data, method: Method, fix: str) -> None:
    """Refuse to match rows within their labels, if no label has two groups to match."""
    counted = slice(None) if data.weight is None else data.weight > 0
    labels, groups = data.targets.strata[counted], data.groups[counted]
    attributes = [groups]
    if method.attribute_weights is not None:
        each = zip(data.schema.attributes.each().T, method.attribute_weights, strict=True)
        attributes = [values[groups] for values, weight in each if weight and values.any()]
    if any(count_people(labels, values).max() < 2 for values in attributes):
        raise ValueError(
            "No label is shared by two groups. The penalty is conditional: it matches a row only "
            f"to other groups' rows of the same label, so it could not act. {fix}"
        )
