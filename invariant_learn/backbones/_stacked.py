"""Layers with a leading member axis: tensors are (members, batch, features)."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn


class StackedLinear(nn.Module):
    """One linear layer for each member. It is built as a stack of one."""

    def __init__(self, n_in: int, n_out: int, generator: torch.Generator) -> None:
        super().__init__()

        def draw(rows: int) -> nn.Parameter:
            values = torch.empty(1, rows, n_out, dtype=torch.float32)
            return nn.Parameter(values.uniform_(-(n_in**-0.5), n_in**-0.5, generator=generator))

        self.weight, self.bias = draw(n_in), draw(1)

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, x, self.weight)

    def plain(self) -> nn.Linear:
        """Return a copy of the first member as an ordinary layer."""
        layer = nn.Linear(self.weight.shape[1], self.weight.shape[2], device="meta")
        layer.weight = nn.Parameter(self.weight[0].detach().T.clone().contiguous())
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
            x = layer(x).relu_()
        return x

    def forward(self, x: Tensor) -> Tensor:
        *_, last = self.layers
        return last(self.hidden(x))

    def plain(self) -> nn.Sequential:
        """Return a copy of the first member as ordinary layers."""
        layers: list[nn.Module] = []
        for layer in self.layers:
            assert isinstance(layer, StackedLinear)
            layers += [layer.plain(), nn.ReLU()]
        return nn.Sequential(*layers[:-1])
