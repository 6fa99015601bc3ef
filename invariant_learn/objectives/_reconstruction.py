"""APM with a decoder, which makes the features keep more of the row than its label."""

from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..backbones._encoders import StackedMLP
from ._apm import APM
from ._base import Batch, Setup

NOISE = 0.6  # on features between -1 and 1
WEIGHT = 10.0  # of the mean squared error, against a label loss of weight 1


class Reconstruction(APM):
    """Rebuild x from noisy features and the group.

    The decoder is told the group, so the features gain nothing by carrying it, and the noise
    leaves them no room to spare.
    """

    random = True

    def __init__(self, setup: Setup, **matching: Any) -> None:
        super().__init__(setup, **matching)
        self.n_groups = setup.n_groups
        widths = [setup.n_features + setup.n_groups, 256, prod(setup.input_shape)]
        self.decoder = StackedMLP(widths, setup.generator)

    def encode(self, encoder: nn.Module, batch: Batch) -> Tensor:
        features = encoder(batch.X)
        return torch.add(features, torch.randn_like(features), alpha=NOISE)

    def _decode(self, features: Tensor, groups: Tensor) -> Tensor:
        one_hot = features.new_zeros(*groups.shape, self.n_groups)
        return self.decoder(torch.cat([features, one_hot.scatter_(2, groups[:, :, None], 1.0)], 2))

    def _error(self, features: Tensor, batch: Batch) -> Tensor:
        rebuilt = self._decode(features, batch.groups)
        return ((rebuilt - batch.X.flatten(2)).square().mean(2) * batch.weight).sum(1)

    @torch.no_grad()
    def rebuild(self, features: np.ndarray) -> np.ndarray:
        """Return scaled rows of nobody in particular: the mean over up to 32 groups."""
        z = torch.from_numpy(features)[None].float().to(self.lambda_.device)
        groups = np.unique(np.linspace(0, self.n_groups - 1, 32).round().astype(int))
        rows = (self._decode(z, z.new_full(z.shape[:2], g, dtype=torch.long)) for g in groups)
        return sum(rows, z.new_zeros(()))[0].cpu().double().numpy() / len(groups)

    def losses(
        self, network: Any, features: Tensor, logits: Tensor, batch: Batch
    ) -> dict[str, Tensor]:
        losses = super().losses(network, features, logits, batch)
        error = self._error(features, batch)
        total = torch.add(losses["train_loss"], error, alpha=WEIGHT)
        return losses | {"train_loss": total, "reconstruction_loss": error}

    def validation_loss(self, network: Any, logits: Tensor, batch: Batch) -> Tensor:
        error = self._error(network.encoder(batch.X), batch)
        return super().validation_loss(network, logits, batch) + WEIGHT * error
