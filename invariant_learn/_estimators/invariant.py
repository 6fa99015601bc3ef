"""The staged fit that the classifiers and regressors share."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from .._sklearn import validate
from .building import Method
from .data import Data
from .fingerprints import Fingerprints
from .reading import Piece, Reader
from .staging import StagedFit, checked, prepare
from .tasks import ReadTargets


def stage(
    estimator: Any,
    inputs: tuple[Any, Any, Any, Any],
    read_targets: ReadTargets,
    check_targets: Callable[[Data], None],
    *,
    class_weight: Any = None,
    piece: Piece | None = None,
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
    if piece is None:
        return StagedFit(job, lambda: estimator._commit(checked(network, job)))
    # One epoch on one piece is too little to judge a collapse by.
    return StagedFit(
        job,
        lambda: estimator._commit(
            replace(network, fingerprints=Fingerprints.of(job.schedule.rows))
        ),
    )
