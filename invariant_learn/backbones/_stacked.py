"""Layers with a leading member axis: tensors are (members, batch, features)."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

_NARROW = 64


class StackedLinear(nn.Module):
    """One linear layer for each member. It is built as a stack of one."""

    def __init__(self, n_in: int, n_out: int, generator: torch.Generator) -> None:
        super().__init__()
        # A narrow output is laid out in memory with the batch axis last. On a CPU the
        # softmax that follows then vectorises over rows and is about ten times as fast.
        self.narrow = n_out < _NARROW
        bound = n_in**-0.5
        weight = torch.empty(1, n_in, n_out).uniform_(-bound, bound, generator=generator)
        bias = torch.empty(1, 1, n_out).uniform_(-bound, bound, generator=generator)
        self.weight = nn.Parameter(weight.mT.contiguous() if self.narrow else weight)
        self.bias = nn.Parameter(bias.view(1, n_out, 1) if self.narrow else bias)

    def forward(self, x: Tensor) -> Tensor:
        if self.narrow:
            return torch.baddbmm(self.bias, self.weight, x.mT).mT
        return torch.baddbmm(self.bias, x, self.weight)

    def plain(self) -> nn.Linear:
        """Return a copy of the first member as an ordinary layer."""
        weight = self.weight[0] if self.narrow else self.weight[0].T
        layer = nn.Linear(weight.shape[1], weight.shape[0], device="meta")
        layer.weight = nn.Parameter(weight.detach().clone().contiguous())
        layer.bias = nn.Parameter(self.bias[0].detach().flatten().clone())
        return layer


class StackedMLP(nn.Module):
    """Linear layers of the given widths, with a ReLU after each but the last."""

    def __init__(self, widths: Sequence[int], generator: torch.Generator) -> None:
        super().__init__()
        self.layers = nn.ModuleList(StackedLinear(a, b, generator) for a, b in pairwise(widths))

    def hidden(self, x: Tensor) -> Tensor:
        """Return the input of the last layer."""
        *layers, _ = self.layers
        for layer in layers:
            x = layer.forward(x)
            x = x.relu() if layer.narrow else x.relu_()  # in place on a view is slow
        return x

    def forward(self, x: Tensor) -> Tensor:
        *_, last = self.layers
        return last.forward(self.hidden(x))

    def plain(self) -> nn.Sequential:
        """Return a copy of the first member as ordinary layers."""
        layers: list[nn.Module] = []
        for layer in self.layers:
            assert isinstance(layer, StackedLinear)
            layers += [layer.plain(), nn.ReLU()]
        return nn.Sequential(*layers[:-1])
