"""A net's whole state as plain arrays, for saving and for training on."""

import copy
from typing import Any

import numpy as np
import torch
from skorch.callbacks import LRScheduler
from skorch.history import History

from .._base.saving import check_keys
from .._warnings import warn_result
from .callbacks import has
from .devices import plain_torch
from .model import Model
from .net import Net

_KEYS = "weights", "optimizer", "moments", "schedule", "latest", "averaged_steps", "history"


def _array(value: Any) -> Any:
    return value.detach().cpu().numpy().copy() if isinstance(value, torch.Tensor) else value


def _tensor(value: Any) -> Any:
    return torch.tensor(value) if isinstance(value, np.ndarray) else value


def _on_cpu(value: Any) -> Any:
    """Return a copy of a module's extra state, which may be anything."""
    if type(value) is dict:
        return {key: _on_cpu(item) for key, item in value.items()}
    return value.detach().cpu().clone() if isinstance(value, torch.Tensor) else copy.deepcopy(value)


def _kind(net: Net) -> str:
    return net.optimizer if isinstance(net.optimizer, str) else repr(type(net.optimizer_))


def export_state(net: Net) -> dict[str, Any]:
    """Return a copy of the weights, the optimizers' state and the history."""
    schedule = net.schedule_
    if has(net.callbacks, LRScheduler):
        group = net.optimizer_.param_groups[0]
        settings = {key: _array(value) for key, value in group.items() if key != "params"}
        schedule = {"learning_rate": net.lr, "settings": settings}
    return {
        "weights": {
            name: _array(value) if isinstance(value, torch.Tensor) else _on_cpu(value)
            for name, value in net.module_.state_dict().items()
        },
        "optimizer": _kind(net),
        "moments": [
            [
                {key: _array(value) for key, value in optimizer.state.get(p, {}).items()}
                for group in optimizer.param_groups
                for p in group["params"]
            ]
            for optimizer in (net.optimizer_, *net.adversary_optimizers_)
        ],
        "schedule": schedule,
        "latest": net.average_ and [_array(weight) for weight in net.average_.spare],
        "averaged_steps": net.average_.steps if net.average_ else 0,
        "history": [dict(row) for row in net.history],
    }


@plain_torch()
def import_state(net: Net, state: dict[str, Any], *, strict: bool = False) -> None:
    """Load an exported state into a new net.

    Encoder and head must have the saved shapes. If the objective or the optimizer is another
    one now, as when a plain network goes on with a penalty, that part starts afresh. With
    ``strict`` the net is meant to be the saved one, so that is never passed over in silence.
    """
    check_keys(state, _KEYS, "net")
    same = _load_weights(net.module_, state["weights"], strict) and _kind(net) == state["optimizer"]
    net.history = History([dict(row) for row in state["history"]])
    if same:
        optimizers = [net.optimizer_, *net.adversary_optimizers_]
        for optimizer, moments in zip(optimizers, state["moments"], strict=True):
            _load_moments(optimizer, moments)
    schedule = net.schedule_ = state["schedule"] if same else None
    if schedule and has(net.callbacks, LRScheduler) and schedule["learning_rate"] == net.lr:
        net.optimizer_.param_groups[0] |= {k: _tensor(v) for k, v in schedule["settings"].items()}
    for group in net.optimizer_.param_groups:
        group.setdefault("initial_lr", group["lr"])  # a resumed schedule asks for it
    if net.average_:
        net.average_.spare = [weight.clone() for weight in net.average_.weights]
    if net.average_ and same and state["latest"]:
        # Frozen weights come last, and either net may have left them out.
        for spare, weight in zip(net.average_.spare, state["latest"], strict=False):
            spare.copy_(_tensor(weight))
        net.average_.steps = state["averaged_steps"]


def _load_weights(model: Model, saved: dict[str, Any], strict: bool) -> bool:
    """Load the weights, and say whether the objective's were among them."""
    current = model.state_dict()

    def fits(name: str) -> bool:
        if name not in current or name not in saved:
            return False
        return name.endswith("_extra_state") or np.shape(saved[name]) == current[name].shape

    differing = sorted(name for name in current.keys() | saved.keys() if not fits(name))
    in_network = any(not name.startswith("objective.") for name in differing)
    if strict and differing:
        problem = f"The saved weights {differing[:5]} do not match the network that is built now."
        if in_network or model.built_in:
            raise ValueError(f"{problem} The file is damaged, or a class that it uses was edited.")
        warn_result(
            f"{problem} The objective's class has changed, so it starts afresh if training goes "
            "on. Predictions and features are as they were."
        )
    if in_network:
        raise ValueError(
            "The network's shape has changed since the last fit, so training cannot go on from "
            "it. Restore the earlier parameters, or fit afresh with warm_start=False."
        )
    for name, value in saved.items():
        if not (differing and name.startswith("objective.")):
            if isinstance(current[name], torch.Tensor):  # cast on the CPU: mps has no float64
                current[name] = _tensor(value).to(current[name].dtype)
            else:
                current[name] = copy.deepcopy(value)
    model.load_state_dict(current)
    return not differing


def _load_moments(optimizer: torch.optim.Optimizer, moments: list[dict[str, Any]]) -> None:
    groups, first = [], 0
    for group in optimizer.param_groups:
        groups.append(group | {"params": list(range(first, first + len(group["params"])))})
        first += len(group["params"])
    state = {i: {k: _tensor(v) for k, v in own.items()} for i, own in enumerate(moments) if own}
    optimizer.load_state_dict({"state": state, "param_groups": groups})
