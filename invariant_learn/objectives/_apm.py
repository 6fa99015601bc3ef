"""Attribute perception matching (Iwasawa, Akuzawa and Matsuo)."""

from collections.abc import Iterable, Sequence

from torch import Tensor

from ..backbones._stacked import StackedMLP
from ._base import Batch, Objective, Setup
from ._centroids import Centroids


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
        return self.adversary(features) if self.on_output else self.adversary.hidden(features)

    def start(self, chunks: Iterable[tuple[Tensor, Batch]]) -> None:
        self.centroids.start((self.perceive(features), batch) for features, batch in chunks)

    def penalty(self, features: Tensor, batch: Batch) -> Tensor:
        return self.centroids(self.perceive(features), batch)
