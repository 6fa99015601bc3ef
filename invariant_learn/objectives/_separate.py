"""Several attributes, each removed by an objective of its own."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ._base import Batch, Objective, Setup


class Separate(Objective):
    """The label loss plus lambda times the weighted sum of one penalty for each attribute.

    ``values`` holds, as (groups, attributes), each group's value of each attribute. A part sees
    those as its groups. The parts' whole losses are averaged, so that any method can be a part,
    and each part's lambda is raised to make up for that.
    """

    values: Tensor

    def __init__(
        self,
        setup: Setup,
        values: Tensor,
        weights: Sequence[float],
        make_part: Callable[..., Objective],
    ) -> None:
        super().__init__(setup)
        self.weights = list(weights)
        self.register_buffer("values", values.T[None].contiguous(), persistent=False)
        parts = [
            make_part(lambda_=setup.lambda_ * weight * len(weights), n_groups=int(own.max()) + 1)
            for weight, own in zip(weights, values.T, strict=True)
        ]
        self.parts: Any = nn.ModuleList(parts)
        adversaries = [part.adversary for part in parts if part.adversary is not None]
        self.adversary = nn.ModuleList(adversaries) if adversaries else None
        self.kappa = parts[0].kappa

    @property
    def stackable(self) -> bool:  # type: ignore[override]
        return all(part.stackable for part in self.parts)

    @property
    def random(self) -> bool:  # type: ignore[override]
        return any(part.random for part in self.parts)

    def _view(self, batch: Batch, position: int) -> Batch:
        return batch._replace(groups=self.values[:, position].gather(1, batch.groups))

    def _each(self, batch: Batch) -> Iterator[tuple[Objective, Batch]]:
        return ((part, self._view(batch, i)) for i, part in enumerate(self.parts))

    def start(self, chunks: Iterable[tuple[Tensor, Batch]]) -> None:
        for position, part in enumerate(self.parts):
            part.start((features, self._view(batch, position)) for features, batch in chunks)

    def encode(self, encoder: nn.Module, batch: Batch) -> Tensor:
        return self.parts[0].encode(encoder, self._view(batch, 0))

    def adversary_loss(self, features: Tensor, batch: Batch) -> Tensor:
        return torch.stack([p.adversary_loss(features, own) for p, own in self._each(batch)]).sum(0)

    def losses(
        self, network: Any, features: Tensor, logits: Tensor, batch: Batch
    ) -> dict[str, Tensor]:
        each = [part.losses(network, features, logits, own) for part, own in self._each(batch)]
        losses = {name: torch.stack([own[name] for own in each]).mean(0) for name in each[0]}
        if "penalty" not in losses:
            return losses
        penalties = {f"penalty_{i}": own["penalty"] for i, own in enumerate(each)}
        weighted = [
            w * penalty for w, penalty in zip(self.weights, penalties.values(), strict=True)
        ]
        return losses | {"penalty": torch.stack(weighted).sum(0)} | penalties

    def validation_loss(self, network: Any, logits: Tensor, batch: Batch) -> Tensor:
        return self.parts[0].validation_loss(network, logits, self._view(batch, 0))
