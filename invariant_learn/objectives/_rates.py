"""Centroid matching on the predictions, for fairness."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from ._apm import Centroids
from ._base import Batch, Objective, Setup


class RateMatching(Objective):
    """Pull each group's rates of predicted classes towards the other groups' rates.

    APM pulls every row towards the other groups. That is stronger than fairness asks, and
    with two groups it jumps from no effect to one class. Here only the centroids, which are
    moving rates, are matched: the gap falls smoothly as lambda grows. The rates count hard
    predictions, as the gap does, and the gradient passes through the probabilities.

    With ``only``, nothing is matched but the recall of the class at that position. ``offsets``,
    of shape (1, classes, cells), are added to the rates before they are compared.
    """

    stackable = True
    offsets: Tensor

    def __init__(
        self, setup: Setup, *, conditional: bool, gamma: float = 0.95, only: int | None = None
    ) -> None:
        super().__init__(setup)
        self.n_classes, self.only = setup.n_classes, only
        self.rates = Centroids(setup, setup.n_classes, gamma, conditional, kl=False)
        self.register_buffer("offsets", torch.zeros_like(self.rates.table), persistent=False)

    def start(self, chunks: Iterable[tuple[Tensor, Batch]]) -> None:
        even = 1 / self.n_classes
        self.rates.start((z.new_full((*z.shape[:2], self.n_classes), even), b) for z, b in chunks)

    def losses(
        self, network: Any, features: Tensor, logits: Tensor, batch: Batch
    ) -> dict[str, Tensor]:
        soft = logits.mT.softmax(1)
        hard = torch.zeros_like(soft).scatter_(1, logits.argmax(2)[:, None], 1.0)
        stratum, cell = (codes[:, None] for codes in self.rates.locate(batch))
        cells = cell.expand_as(hard)
        own = self.rates.table.gather(2, cells) + self.offsets.gather(2, cells)
        self.rates.update(hard, batch)
        weight = batch.weight[:, None]
        strata = stratum.expand_as(own)
        sums = own.new_zeros(*own.shape[:2], self.n_classes).scatter_add_(2, strata, own * weight)
        mass = own.new_zeros(len(own), 1, self.n_classes).scatter_add_(2, stratum, weight)
        overall = sums.gather(2, strata) / mass.gather(2, stratum)
        # Its gradient is that of half the variance of the rates between groups.
        pulls = soft * ((own - overall) * weight)
        if self.only is not None:
            pulls = pulls[:, self.only, None] * (stratum == self.only)
        return self._combine(self._label_loss(logits, batch), pulls.sum((1, 2)), self.lambda_)
