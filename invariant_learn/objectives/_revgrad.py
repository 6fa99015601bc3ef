"""Gradient reversal (Ganin et al. 2016)."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from ..backbones._stacked import StackedMLP
from ._base import Batch, Objective, Setup, cross_entropy


class RevGrad(Objective):
    """AFL's game in one backward pass and one simultaneous update."""

    stackable = True

    def __init__(self, setup: Setup, *, hidden: Sequence[int] = (128,)) -> None:
        super().__init__(setup)
        widths = [setup.n_features, *hidden, setup.n_groups]
        self.discriminator = StackedMLP(widths, setup.generator)

    def losses(
        self, network: Any, features: Tensor, logits: Tensor, batch: Batch
    ) -> dict[str, Tensor]:
        # Equal to the features, with the gradient multiplied by minus lambda.
        fixed = features.detach()
        reversed_ = fixed - self.lambda_[:, None, None] * (features - fixed)
        group = cross_entropy(self.discriminator(reversed_), batch.groups, batch.weight)
        label = self._label_loss(logits, batch)
        return {
            "train_loss": label + group,
            "label_loss": label,
            "penalty": -group,
            "adversary_loss": group,
        }
