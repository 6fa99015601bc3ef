"""The optimizers behind the ``optimizer`` parameter."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

SMOOTHING = 0.9
EPSILON = 1e-8


class FlatRMSprop(Optimizer):
    """RMSprop on one buffer that holds all parameters: five operations a step in all.

    Epsilon enters the running mean as its square. That also keeps the mean of an idle
    weight from decaying into denormal numbers, which are very slow on a CPU.
    """

    def __init__(self, parameters: list[nn.Parameter], lr: float) -> None:
        super().__init__(parameters, {"lr": lr})
        self.flat = torch.cat([p.detach().flatten() for p in parameters])
        self.square = torch.zeros_like(self.flat)
        self.floor = self.flat.new_tensor((1 - SMOOTHING) * EPSILON**2)
        sizes = [p.numel() for p in parameters]
        pieces = zip(parameters, self.flat.split(sizes), self.square.split(sizes), strict=True)
        for parameter, values, square in pieces:
            parameter.data = values.view_as(parameter)
            self.state[parameter]["square_avg"] = square.view_as(parameter)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        # The inherited method imports torch's compiler: seconds in every new process.
        self.param_groups.append(self.defaults | param_group)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        # In place, because the state is a view of the flat buffer.
        self.param_groups[0]["lr"] = state_dict["param_groups"][0]["lr"]
        for position, parameter in enumerate(self.param_groups[0]["params"]):
            self.state[parameter]["square_avg"].copy_(state_dict["state"][position]["square_avg"])

    def step(self, closure: None = None) -> None:  # type: ignore[override]
        group = self.param_groups[0]
        gradient = torch.cat([p.grad.flatten() for p in group["params"]])
        torch.add(self.floor, self.square, alpha=SMOOTHING, out=self.square)
        self.square.addcmul_(gradient, gradient, value=1 - SMOOTHING)
        self.flat.addcdiv_(gradient, self.square.sqrt(), value=-group["lr"])


def make_optimizer(
    kind: str | Callable[..., Optimizer], parameters: list[nn.Parameter], lr: float, flat: bool
) -> Optimizer:
    """Return an optimizer. ``flat`` says that the parameters may be moved into one buffer."""
    if callable(kind):
        return kind(parameters, lr=lr)
    if kind == "adam":
        return torch.optim.Adam(parameters, lr=lr, fused=flat or None)
    if kind == "sgd":
        return torch.optim.SGD(parameters, lr=lr)
    if flat:
        return FlatRMSprop(parameters, lr)
    return torch.optim.RMSprop(parameters, lr=lr, alpha=SMOOTHING, eps=EPSILON)
