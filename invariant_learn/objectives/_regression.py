"""A regressor's label losses, on scaled targets."""

from dataclasses import dataclass

from torch import Tensor

from ._base import RegressionBatch

LOSSES = ("squared_error", "huber", "absolute_error")


@dataclass(frozen=True)
class RegressionLoss:
    """The mean over the targets. Huber's equals the squared error for errors up to 1."""

    kind: str

    def __call__(self, outputs: Tensor, batch: RegressionBatch) -> Tensor:
        error = outputs - batch.target
        if self.kind == "squared_error":
            each = error.square()
        elif self.kind == "absolute_error":
            each = error.abs()
        else:
            near = error.clamp(-1, 1)
            each = near * (2 * error - near)
        return (each.mean(2) * batch.label_weight).sum(1)
