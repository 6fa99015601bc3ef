"""The optimizers behind the ``optimizer`` parameter, and the running average of the weights."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

SMOOTHING = 0.9
EPSILON = 1e-8


class FlatRMSprop(Optimizer):
    """RMSprop on one buffer that holds all parameters: five operations a step in all.

    Epsilon enters the running mean as its square. That also keeps the mean of an idle
    weight from decaying into denormal numbers, which are very slow on a CPU.
    """

    def __init__(self, parameters: list[nn.Parameter], lr: float) -> None:
        super().__init__(parameters, {"lr": lr, "momentum": 0.0})  # a cyclic schedule sets both
        self.flat = torch.cat([p.detach().flatten() for p in parameters])
        self.square = torch.zeros_like(self.flat)
        self.floor = self.flat.new_full((), (1 - SMOOTHING) * EPSILON**2)
        self.velocity: Tensor | None = None
        for parameter, values in zip(parameters, self.views(self.flat), strict=True):
            parameter.data = values
        self._keep_as("square_avg", self.square)

    def views(self, flat: Tensor) -> list[Tensor]:
        """Return a flat buffer's part for each parameter."""
        parameters = self.param_groups[0]["params"]
        pieces = flat.split([parameter.numel() for parameter in parameters])
        return [piece.view_as(p) for piece, p in zip(pieces, parameters, strict=True)]

    def _keep_as(self, name: str, flat: Tensor) -> Tensor:
        for parameter, view in zip(self.param_groups[0]["params"], self.views(flat), strict=True):
            self.state[parameter][name] = view
        return flat

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        # The inherited method imports torch's compiler: seconds in every new process.
        self.param_groups.append(self.defaults | param_group)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        # In place, because the state is a view of the flat buffer.
        group = self.param_groups[0]
        group |= state_dict["param_groups"][0] | {"params": group["params"]}
        if "momentum_buffer" in state_dict["state"].get(0, ()):
            self.velocity = self._keep_as("momentum_buffer", torch.zeros_like(self.flat))
        for position, saved in state_dict["state"].items():
            for name, view in self.state[group["params"][position]].items():
                view.copy_(saved[name])

    def step(self, closure: None = None) -> None:  # type: ignore[override]
        group = self.param_groups[0]
        gradient = torch.cat(
            [(torch.zeros_like(p) if p.grad is None else p.grad).flatten() for p in group["params"]]
        )
        torch.add(self.floor, self.square, alpha=SMOOTHING, out=self.square)
        self.square.addcmul_(gradient, gradient, value=1 - SMOOTHING)
        if not group["momentum"]:
            self.flat.addcdiv_(gradient, self.square.sqrt(), value=-group["lr"])
            return
        if self.velocity is None:
            self.velocity = self._keep_as("momentum_buffer", torch.zeros_like(self.flat))
        self.velocity.mul_(group["momentum"]).addcdiv_(gradient, self.square.sqrt())
        for parameter in group["params"]:
            if parameter.grad is None:  # frozen
                self.state[parameter]["momentum_buffer"].zero_()
        self.flat.add_(self.velocity, alpha=-group["lr"])


def make_optimizer(
    kind: str | Callable[..., Optimizer], parameters: list[nn.Parameter], lr: float, flat: bool
) -> Optimizer:
    """Return an optimizer. ``flat`` says that the parameters may be moved into one buffer."""
    if callable(kind):
        return _from_callable(kind, parameters, lr)
    if kind == "adam":
        return torch.optim.Adam(parameters, lr=lr, fused=flat or None)
    if kind == "sgd":
        return torch.optim.SGD(parameters, lr=lr)
    if flat:
        return FlatRMSprop(parameters, lr)
    return torch.optim.RMSprop(parameters, lr=lr, alpha=SMOOTHING, eps=EPSILON)


def _from_callable(
    make: Callable[..., Optimizer], parameters: list[nn.Parameter], lr: float
) -> Optimizer:
    advice = "Use another optimizer, such as 'adam' or torch.optim.AdamW."
    try:
        optimizer = make(parameters, lr=lr)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"optimizer={make!r} cannot be made from this network's parameters and lr "
            f"({error}). {advice}"
        ) from error
    name, closure = type(optimizer).__name__, inspect.signature(optimizer.step).parameters
    if "closure" in closure and closure["closure"].default is inspect.Parameter.empty:
        raise ValueError(
            f"{name} cannot be used: it evaluates the loss several times a step, and the penalty "
            f"moves with each evaluation. {advice}"
        )
    if isinstance(optimizer, torch.optim.SparseAdam):
        raise ValueError(f"{name} cannot be used: the head's gradients are dense. {advice}")
    return optimizer


def set_gradients(optimizer: Optimizer, loss: Tensor, own_memory: bool) -> None:
    """Give the optimizer's parameters, and no others, the gradient of the members' sum.

    Autograd may return a gradient transposed, expanded or shared with another. Fused optimizers
    and clipping in place need each in its ``own_memory``, laid out as its parameter is.
    """
    parameters = [p for group in optimizer.param_groups for p in group["params"]]
    for parameter in parameters:
        parameter.grad = None
    parameters = [parameter for parameter in parameters if parameter.requires_grad]
    if not parameters:
        return
    gradients = torch.autograd.grad(loss.sum(), parameters, materialize_grads=True)
    for parameter, gradient in zip(parameters, gradients, strict=True):
        dense = gradient.to_dense() if gradient.is_sparse else gradient
        parameter.grad = torch.empty_like(parameter).copy_(dense) if own_memory else dense


@torch.no_grad()
def decay_weights(optimizer: Optimizer, rate: float) -> None:
    """Shrink the weights that have a gradient, as AdamW does: w <- w * (1 - lr * rate)."""
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            if parameter.grad is not None:
                parameter.mul_(max(0.0, 1 - group["lr"] * rate))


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
