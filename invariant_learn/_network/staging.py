"""A fit in stages, so that a search can train many of them in one stack."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._base.warnings import warn_result
from .._data.preprocessing import Preprocessor
from .._data.randomness import draw_seed
from .._training.callbacks import want_validation
from .._training.devices import choose_device, plain_torch
from .._training.rows import Rows, Schedule
from .._training.stack import Job
from .._training.state import export_state, import_state
from . import data as data_module
from .building import Method
from .data import Data
from .fingerprints import Fingerprints
from .network import FittedNetwork
from .parameters import Settings


@dataclass(frozen=True)
class StagedFit:
    """A fit that has read its inputs and built its net, and has not changed its estimator.

    Train ``job``, alone or in a stack, then call ``finish`` to check and commit the result.
    """

    job: Job
    finish: Callable[[], None]

    def run(self) -> None:
        self.job.run()
        self.finish()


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
        validation_share = 0.1 if want_validation(estimator.callbacks) else 0.0
    train, valid = data.split(validation_share, seed)
    weight = data.weight_of(train)
    if earlier:
        preprocessor = earlier.preprocessor
    else:
        preprocessor = Preprocessor.fit(data.X, train, weight, estimator.preprocess)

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
        epochs = data_module.auto_epochs(len(rows), batch_size)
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
    return network.schema.task.collapse(network.head_function()(features))


def stage(
    estimator: Any,
    data: Data,
    earlier: FittedNetwork | None,
    one_epoch: bool,
    after_training: Callable[[FittedNetwork, Rows], None] | None = None,
) -> StagedFit:
    """Return the staged fit of a classifier or regressor with a ``lambda_``."""
    attributes, penalised = data.schema.attributes, estimator.lambda_ > 0
    weights = attributes.weights(estimator.attribute_weights) if penalised else None
    if penalised and weights is None and earlier is None:
        attributes.warn_if_one_decides()
    method = Method.at(estimator.lambda_, weights)
    network, job = prepare(estimator, data, method, earlier, epochs=1 if one_epoch else None)

    def finish() -> None:
        network.net.check_finite()
        if after_training:
            after_training(network, job.schedule.rows)
        # One epoch on one piece is too little to judge a collapse by.
        estimator._commit(checked(network, job, collapse=not one_epoch))

    return StagedFit(job, finish)
