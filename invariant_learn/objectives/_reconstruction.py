"""APM with a decoder, which makes the features keep more than the label."""

from math import prod
from typing import Any

import torch
from torch import Tensor, nn

from ..backbones._stacked import StackedMLP
from ._apm import APM
from ._base import Batch, Setup


class Reconstruction(APM):
    """Rebuild x from noisy features and the group.

    The decoder is told the group, so the features gain nothing by carrying it, and the noise
    leaves them no room to spare.
    """

    random = True

    def __init__(self, setup: Setup, *, noise: float, weight: float = 10, width: int = 256, **matching: Any) -> None:
        super().__init__(setup, **matching)
        self.noise, self.weight = noise, weight
        self.n_groups = setup.n_groups
        widths = [setup.n_features + setup.n_groups, width, prod(setup.input_shape)]
        self.decoder = StackedMLP(widths, setup.generator)

    def encode(self, encoder: nn.Module, batch: Batch) -> Tensor:
        features = encoder(batch.X)
        return torch.add(features, torch.randn_like(features), alpha=self.noise)

    def _error(self, features: Tensor, batch: Batch) -> Tensor:
        group = features.new_zeros(*batch.groups.shape, self.n_groups)
        group.scatter_(2, batch.groups[:, :, None], 1.0)
        rebuilt = self.decoder(torch.cat([features, group], 2))
        return ((rebuilt - batch.X.flatten(2)).square().mean(2) * batch.weight).sum(1)

    def losses(
        self, network: Any, features: Tensor, logits: Tensor, batch: Batch
    ) -> dict[str, Tensor]:
        losses = super().losses(network, features, logits, batch)
        error = self._error(features, batch)
        total = torch.add(losses["train_loss"], error, alpha=self.weight)
        return losses | {"train_loss": total, "reconstruction_loss": error}

    def validation_loss(self, network: Any, logits: Tensor, batch: Batch) -> Tensor:
        error = self._error(network.encoder(batch.X), batch)
        return super().validation_loss(network, logits, batch) + self.weight * error
