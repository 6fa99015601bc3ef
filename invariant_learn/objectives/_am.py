"""Activation matching: APM's matching on the features themselves."""

from collections.abc import Iterable

from torch import Tensor

from ._base import Batch, Objective, Setup
from ._centroids import Centroids


class AM(Objective):
    """Pull each row's features towards the other groups' centroids."""

    stackable = True

    def __init__(self, setup: Setup, *, gamma: float = 0.7, conditional: bool = True) -> None:
        super().__init__(setup)
        self.centroids = Centroids(setup, setup.n_features, gamma, conditional, kl=False)

    def start(self, chunks: Iterable[tuple[Tensor, Batch]]) -> None:
        self.centroids.start(chunks)

    def penalty(self, features: Tensor, batch: Batch) -> Tensor:
        return self.centroids(features, batch)
