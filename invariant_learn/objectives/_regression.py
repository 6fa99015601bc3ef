"""A regressor's label losses, and the penalties that fade as its predictions flatten."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ._apm import APM
from ._base import Objective, RegressionBatch
from ._baselines import AFL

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


class Fading(Objective):
    """Multiplies the penalty by the share of the targets' variance that the predictions keep.

    Where the target depends on the attribute, the variance explained and the leak shrink in
    step. Under a fixed weight one of them wins outright, so past some lambda the predictions
    jump to a constant. Under this one they settle between. No gradient passes through it.
    """

    def losses(
        self, network: Any, features: Tensor, logits: Tensor, batch: Any
    ) -> dict[str, Tensor]:
        # loss = label loss + lambda * min(1, var(prediction) / var(y)) * penalty
        with torch.no_grad():
            kept = _variance(logits, batch.weight) / (
                _variance(batch.target.clamp(-4, 4), batch.weight) + 1e-8
            )
        penalty = self.penalty(features, batch)
        label = self._label_loss(logits, batch)
        return self._combine(label, penalty * kept.clamp(max=1), self.lambda_) | {
            "penalty": penalty
        }


def _variance(values: Tensor, weight: Tensor) -> Tensor:
    share = (weight / weight.sum(1, keepdim=True))[:, :, None]
    return ((values - (values * share).sum(1, keepdim=True)).square() * share).sum((1, 2))


class FadingAPM(Fading, APM):
    pass


class FadingAFL(Fading, AFL):
    pass
