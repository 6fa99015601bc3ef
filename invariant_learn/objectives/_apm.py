"""Attribute perception matching (APM), its variant with a decoder, and activation matching (AM).

Y. Iwasawa, K. Akuzawa and Y. Matsuo, "Invariant Feature Learning by Attribute Perception Matching".

A row (x, y, a) has the features z = E(x), and the discriminator's perception of it is D(z). Each
cell (y, j) of a label and a group has a centroid C[y, j]: the moving mean of its rows' perceptions.

    penalty = mean over the groups j other than a of k(C[y, j], D(z))
    C[y, j] <- gamma * C[y, j] + (1 - gamma) * the cell's mean perception in the batch

k is the KL divergence between the softmaxes, or the squared distance. With ``conditional=False``
all rows count as having one label. No gradient flows into a centroid.
"""

from collections.abc import Iterable, Sequence
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..backbones._encoders import StackedMLP
from ._base import Batch, Objective, Setup

MAX_ENTRIES = 100_000_000
_DECODER_NOISE = 0.6  # on features between -1 and 1
_DECODER_WEIGHT = 10.0  # of the mean squared error, against a label loss of weight 1


class TableTooLarge(ValueError):
    """The estimator adds the fix, since that depends on its parameters."""


class Centroids(nn.Module):
    """A table of centroids whose cost for a step does not depend on its size.

    Up to a constant, a row's mean distance to the other groups' centroids is its distance
    to their mean (for KL, the mean of their softmaxes). So the table keeps each label's
    total, and a step touches only the cells in its batch.
    """

    rate: Tensor
    table: Tensor
    present: Tensor
    totals: Tensor
    share: Tensor

    def __init__(self, setup: Setup, width: int, gamma: float, conditional: bool, kl: bool) -> None:
        super().__init__()
        self.conditional, self.kl, self.n_groups = conditional, kl, setup.n_groups
        n_labels = setup.n_classes if conditional else 1
        cells = n_labels * setup.n_groups
        if cells * width > MAX_ENTRIES:
            raise TableTooLarge(
                f"The centroid table would hold {n_labels:,} labels x {setup.n_groups:,} groups "
                f"x {width:,} values, and the limit is {MAX_ENTRIES:,} entries."
            )
        self.register_buffer("rate", torch.tensor([[[1.0 - gamma]]]).float(), persistent=False)
        self.register_buffer("table", torch.zeros(1, width, cells, dtype=torch.float32))
        self.register_buffer("present", torch.zeros(1, cells, dtype=torch.bool))
        # Updated by differences, so float32 would drift over a long fit.
        self.register_buffer("totals", torch.zeros(1, width, n_labels, dtype=torch.float64))
        # One over the number of other groups in a label, or 0 where there is none.
        self.register_buffer("share", torch.zeros(1, n_labels, dtype=torch.float32))

    def locate(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return each row's label, and the position of its (label, group) cell in the table."""
        label = batch.y if self.conditional else torch.zeros_like(batch.y)
        return label, torch.add(batch.groups, label, alpha=self.n_groups)

    def _target(self, centroids: Tensor) -> Tensor:
        """Return what rows are compared with. Centroids average logits; the softmax comes after."""
        return centroids.softmax(1) if self.kl else centroids

    @torch.no_grad()
    def start(self, chunks: Iterable[tuple[Tensor, Batch]]) -> None:
        """Set each empty cell that has rows to their mean."""
        sums, mass = torch.zeros_like(self.table), torch.zeros_like(self.table[:, 0])
        for values, batch in chunks:
            cell = self.locate(batch)[1]
            weighted = values.mT * batch.weight[:, None]
            sums.scatter_add_(2, cell[:, None].expand_as(weighted), weighted)
            mass.scatter_add_(1, cell, batch.weight)
        new = (mass > 0) & ~self.present
        torch.where(new[:, None], sums.div_(mass[:, None]), self.table, out=self.table)
        self.present |= new
        added = (self._target(self.table) * new[:, None]).unflatten(2, (-1, self.n_groups))
        self.totals += added.sum(3, dtype=self.totals.dtype)
        others = self.present.unflatten(1, (-1, self.n_groups)).sum(2) - 1
        self.share.copy_(torch.where(others > 0, 1 / others.float(), 0))

    @torch.no_grad()
    def update(self, values: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """Move the centroids of the batch's cells. ``values`` is (members, width, batch).

        Return, for each row, the mean of its label's other cells after the move, and one over
        their number (0 if there is none).
        """
        label, cell = self.locate(batch)
        cells, labels = cell[:, None].expand_as(values), label[:, None].expand_as(values)
        cell_weight = values.new_zeros(self.present.shape).scatter_add_(1, cell, batch.weight)
        in_cell = (batch.weight / cell_weight.gather(1, cell))[:, None]  # sums to 1 in each cell
        # C <- C + (1 - gamma) * (batch mean - C). A cell that is not in the batch keeps its value.
        old = self.table.gather(2, cells)
        self.table.scatter_add_(2, cells, (values - old).mul_(in_cell * self.rate))
        own = self._target(self.table.gather(2, cells))
        change = (own - self._target(old)).mul_(in_cell)
        self.totals.scatter_add_(2, labels, change.to(self.totals.dtype))
        # mean over the other groups = (the label's total - the row's own cell) / their number
        share = self.share.gather(1, label)[:, None]
        return self.totals.float().gather(2, labels).sub_(own).mul_(share), share

    def forward(self, values: Tensor, batch: Batch) -> Tensor:
        """Move the batch's centroids, then return each member's mean distance to the others."""
        values = values.mT.contiguous()  # see cross_entropy
        others, share = self.update(values, batch)
        if self.kl:
            # mean_j KL(p_j || q) = -sum(mean_j(p_j) * log q) + const, with p_j = softmax(C[y, j])
            return (values.log_softmax(1) * others.mul_(-batch.weight[:, None])).sum((1, 2))
        # mean_j |v - C[y, j]|^2 = |v - mean_j(C[y, j])|^2 + const
        return ((values - others).square() * (batch.weight[:, None] * (share > 0))).sum((1, 2))


class APM(Objective):
    """Make the discriminator perceive each row as it perceives the other groups."""

    stackable = True
    adversary: StackedMLP

    def __init__(
        self,
        setup: Setup,
        *,
        gamma: float = 0.7,
        kappa: int = 1,
        conditional: bool = True,
        distance: str = "kl",
        perception: str = "output",
        hidden: Sequence[int] = (128,),
    ) -> None:
        super().__init__(setup)
        self.kappa, self.on_output = kappa, perception == "output"
        widths = [setup.n_features, *hidden, setup.n_groups]
        width = widths[-1 if self.on_output else -2]
        self.centroids = Centroids(setup, width, gamma, conditional, kl=distance == "kl")
        self.adversary = StackedMLP(widths, setup.generator)

    def perceive(self, features: Tensor) -> Tensor:
        """Return D(z): the discriminator's logits, or its last hidden layer."""
        return self.adversary(features) if self.on_output else self.adversary.hidden(features)

    def start(self, chunks: Iterable[tuple[Tensor, Batch]]) -> None:
        self.centroids.start((self.perceive(features), batch) for features, batch in chunks)

    def penalty(self, features: Tensor, batch: Batch) -> Tensor:
        # mean over the other groups j of k(C[y, j], D(z))
        return self.centroids(self.perceive(features), batch)


class AM(Objective):
    """Pull each row's features towards the other groups' centroids."""

    stackable = True

    def __init__(self, setup: Setup, *, gamma: float = 0.7, conditional: bool = True) -> None:
        super().__init__(setup)
        self.centroids = Centroids(setup, setup.n_features, gamma, conditional, kl=False)

    def start(self, chunks: Iterable[tuple[Tensor, Batch]]) -> None:
        self.centroids.start(chunks)

    def penalty(self, features: Tensor, batch: Batch) -> Tensor:
        # mean over the other groups j of |z - C[y, j]|^2
        return self.centroids(features, batch)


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
        return torch.add(features, torch.randn_like(features), alpha=_DECODER_NOISE)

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
        total = torch.add(losses["train_loss"], error, alpha=_DECODER_WEIGHT)
        return losses | {"train_loss": total, "reconstruction_loss": error}

    def validation_loss(self, network: Any, logits: Tensor, batch: Batch) -> Tensor:
        error = self._error(network.encoder(batch.X), batch)
        return super().validation_loss(network, logits, batch) + _DECODER_WEIGHT * error
