"""A running average of the weights over the last part of training."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

_HORIZON = 9


class Average:
    """Polynomial-decay averaging, which needs no knowledge of when training will end.

    Step t enters with weight 9 / (t + 8), so the last fifth of training carries about 87%.
    The model holds the average except inside ``latest``: validation, callbacks and
    checkpoints see the model that the user will get.
    """

    def __init__(self, weights: list[Tensor]) -> None:
        self.weights = [weight.detach() for weight in weights]
        self.spare = [weight.clone() for weight in self.weights]
        self.steps = 0

    def update(self) -> None:
        self.steps += 1
        for average, weight in zip(self.spare, self.weights, strict=True):
            average.lerp_(weight, _HORIZON / (self.steps + _HORIZON - 1))

    @contextmanager
    def latest(self) -> Iterator[None]:
        """Put the latest weights into the model for the length of the block."""
        self._swap()
        try:
            yield
        finally:
            self._swap()

    @contextmanager
    def following(self, parameters: list[Tensor]) -> Iterator[None]:
        """Let training go on from whatever the block changes or freezes in the model."""
        before = [parameter.detach().clone() for parameter in parameters]
        try:
            yield
        finally:
            after = [parameter.detach().clone() for parameter in parameters]
            with self.latest(), torch.no_grad():
                for parameter, old, new in zip(parameters, before, after, strict=True):
                    untouched = (new == old) & parameter.requires_grad
                    parameter.copy_(torch.where(untouched, parameter, new))

    @torch.no_grad()
    def _swap(self) -> None:
        for position, weight in enumerate(self.weights):
            held = weight.clone()
            weight.copy_(self.spare[position])
            self.spare[position] = held
