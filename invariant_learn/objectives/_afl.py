"""Adversarial feature learning (Xie et al. 2017)."""

from collections.abc import Sequence

from torch import Tensor

from ..backbones._stacked import StackedMLP
from ._base import Batch, Objective, Setup


class AFL(Objective):
    """Maximise the discriminator's loss. The penalty has no lower bound."""

    stackable = True

    def __init__(self, setup: Setup, *, kappa: int = 1, hidden: Sequence[int] = (128,)) -> None:
        super().__init__(setup)
        self.kappa = kappa
        self.adversary = StackedMLP([setup.n_features, *hidden, setup.n_groups], setup.generator)

    def penalty(self, features: Tensor, batch: Batch) -> Tensor:
        return -self.adversary_loss(features, batch)
