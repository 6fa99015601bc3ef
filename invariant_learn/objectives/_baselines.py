"""The methods that APM is compared with: AFL, RevGrad, CORAL and CrossGrad.

z = E(x) are a row's features, a is its group, and q_D is the discriminator's softmax.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..backbones._encoders import StackedLinear, StackedMLP
from ._base import Batch, Objective, Setup, cross_entropy


class AFL(Objective):
    """Adversarial feature learning (Xie et al. 2017): maximise the discriminator's loss."""

    stackable = True

    def __init__(self, setup: Setup, *, kappa: int = 1, hidden: Sequence[int] = (128,)) -> None:
        super().__init__(setup)
        self.kappa = kappa
        self.adversary = StackedMLP([setup.n_features, *hidden, setup.n_groups], setup.generator)

    def penalty(self, features: Tensor, batch: Batch) -> Tensor:
        # log q_D(a | z), which has no lower bound
        return -self.adversary_loss(features, batch)


class RevGrad(Objective):
    """Gradient reversal (Ganin et al. 2016): AFL's game in one simultaneous update."""

    stackable = True

    def __init__(self, setup: Setup, *, hidden: Sequence[int] = (128,)) -> None:
        super().__init__(setup)
        widths = [setup.n_features, *hidden, setup.n_groups]
        self.discriminator = StackedMLP(widths, setup.generator)

    def losses(
        self, network: Any, features: Tensor, logits: Tensor, batch: Batch
    ) -> dict[str, Tensor]:
        # loss = -log q_M(y | z) - log q_D(a | R(z)), where R(z) = z and dR/dz = -lambda
        fixed = features.detach()
        label = self._label_loss(logits, batch)
        reversed_ = fixed - self._weight(label, batch)[:, None, None] * (features - fixed)
        group = cross_entropy(self.discriminator(reversed_), batch.groups, batch.weight)
        return {
            "train_loss": label + group,
            "label_loss": label,
            "penalty": -group,
            "adversary_loss": group,
        }


class CORAL(Objective):
    """Deep CORAL (Sun and Saenko 2016): match the means and covariances of the batch's groups.

    The penalty is the mean squared difference of the means' entries plus that of the
    covariances' entries, averaged over pairs of groups. It is worked out from products
    between rows, so its cost does not depend on the number of groups.
    """

    stackable = True

    def penalty(self, features: Tensor, batch: Batch) -> Tensor:
        # mean over pairs of groups (i, j) of |mean_i - mean_j|^2 / d + |cov_i - cov_j|^2 / d^2
        same = (batch.groups[:, :, None] == batch.groups[:, None, :]).to(features.dtype)
        part = batch.weight / (same * batch.weight[:, None]).sum(2)
        # Differences ignore a common shift, and products of centred rows lose fewer digits.
        features = features - features.mean(1, keepdim=True)
        centred = features - same @ (part[:, :, None] * features)
        width = features.shape[2]
        means = _pair_mean(features @ features.mT, same, part)
        has_covariance = same.sum(2) > 1
        covariances = _pair_mean((centred @ centred.mT).square(), same, part * has_covariance)
        return means / width + covariances / width**2


def _pair_mean(products: Tensor, same: Tensor, part: Tensor) -> Tensor:
    """Return the mean over pairs of groups of the squared distance between their moments."""
    n = part.sum(1).round()
    pairs = part[:, :, None] * part[:, None, :] * (n[:, None, None] * same - 1)
    return 2 * (pairs * products).sum((1, 2)) / (n * (n - 1)).clamp_min(1)


class CrossGrad(Objective):
    """Cross-gradient training (Shankar et al. 2018), of a label network and a group network.

    With L_y and L_a their losses, each also trains on inputs that confuse the other:

        label network: (1 - alpha) * L_y(x) + lambda * alpha * L_y(x + epsilon * dL_a/dx)
        group network: (1 - alpha) * L_a(x) + alpha * L_a(x + epsilon * dL_y/dx)
    """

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
