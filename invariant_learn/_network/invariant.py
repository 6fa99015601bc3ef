"""The staged fit that the classifiers and regressors share."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from .._base.sklearn_api import validate
from .._training.rows import Rows
from .building import Method
from .data import Data
from .fingerprints import Fingerprints
from .network import FittedNetwork
from .reading import PartialFit, Reader
from .staging import StagedFit, checked, prepare
from .tasks import ReadTargets


def stage(
    estimator: Any,
    inputs: tuple[Any, Any, Any, Any],
    read_targets: ReadTargets,
    check_targets: Callable[[Data], None],
    *,
    class_weight: Any = None,
    after_training: Callable[[FittedNetwork, Rows], None] | None = None,
    piece: PartialFit | None = None,
) -> StagedFit:
    """Read X, y, groups and weights, and build the net. With a ``piece``, train for one epoch."""
    validate(estimator)
    earlier = estimator._earlier(estimator.warm_start or piece is not None)
    penalised = estimator.lambda_ > 0
    data = Reader(
        type(estimator).__name__,
        read_targets,
        estimator.group_column,
        needs_groups=penalised,
        continuous=estimator.continuous,
        known=earlier and earlier.schema,
        piece=piece,
    ).read(*inputs)
    check_targets(data)

    attributes = data.schema.attributes
    weights = attributes.weights(estimator.attribute_weights) if penalised else None
    if penalised and weights is None and earlier is None:
        attributes.warn_if_one_decides()
    method, epochs = Method.at(estimator.lambda_, weights), 1 if piece else None
    network, job = prepare(
        estimator, data, method, earlier, class_weight=class_weight, epochs=epochs
    )

    def finish() -> None:
        network.net.check_finite()
        if after_training:
            after_training(network, job.schedule.rows)
        if piece is None:
            estimator._commit(checked(network, job))
        else:  # one epoch on one piece is too little to judge a collapse by
            estimator._commit(replace(network, fingerprints=Fingerprints.of(job.schedule.rows)))

    return StagedFit(job, finish)
