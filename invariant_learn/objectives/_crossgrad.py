"""Cross-gradient training (Shankar et al. 2018)."""

from typing import Any

import torch
from torch import Tensor, nn

from ..backbones._stacked import StackedLinear
from ._base import Batch, Objective, Setup, cross_entropy


class CrossGrad(Objective):
    """Train a label network and a group network, each on inputs that confuse the other."""

    stackable = True
    alpha: Tensor
    epsilon: Tensor

    def __init__(self, setup: Setup, *, alpha: float = 0.5, epsilon: float = 1.0) -> None:
        super().__init__(setup)
        self.group_network = nn.Sequential(
            setup.make_encoder(), StackedLinear(setup.n_features, setup.n_groups, setup.generator)
        )
        self.register_buffer("alpha", torch.tensor([float(alpha)]).float(), persistent=False)
        self.register_buffer("epsilon", torch.tensor([float(epsilon)]).float(), persistent=False)

    def encode(self, encoder: nn.Module, batch: Batch) -> Tensor:
        return encoder(batch.X.requires_grad_())

    def _moved(self, X: Tensor, logits: Tensor, target: Tensor) -> Tensor:
        # Each row follows the gradient of its own loss, so the batch size does not matter.
        loss = cross_entropy(logits, target, self.epsilon[:, None]).sum()
        return X.detach() + torch.autograd.grad(loss, X, retain_graph=True)[0]

    def losses(
        self, network: Any, features: Tensor, logits: Tensor, batch: Batch
    ) -> dict[str, Tensor]:
        group_logits = self.group_network(batch.X)
        other_group = self._moved(batch.X, group_logits, batch.groups)
        other_label = self._moved(batch.X, logits, batch.y)
        label = cross_entropy(logits, batch.y, batch.label_weight)
        penalty = cross_entropy(network(other_group), batch.y, batch.label_weight)
        group = torch.lerp(
            cross_entropy(group_logits, batch.groups, batch.weight),
            cross_entropy(self.group_network(other_label), batch.groups, batch.weight),
            self.alpha,
        )
        return {
            "train_loss": (1 - self.alpha) * label + self.lambda_ * self.alpha * penalty + group,
            "label_loss": label,
            "penalty": penalty,
            "adversary_loss": group,
        }
