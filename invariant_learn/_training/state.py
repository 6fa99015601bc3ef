"""A net's whole state as plain arrays, for saving and for training on."""

from typing import Any

import numpy as np
import torch
from skorch.history import History

from .net import Net


def _array(value: Any) -> Any:
    return value.detach().cpu().numpy().copy() if isinstance(value, torch.Tensor) else value


def _tensor(value: Any) -> Any:
    return torch.tensor(value) if isinstance(value, np.ndarray) else value


def export_state(net: Net) -> dict[str, Any]:
    """Return a copy of the weights, the optimizers' state and the history."""
    optimizers = [net.optimizer_, *net.adversary_optimizers_]
    return {
        "weights": {name: _array(value) for name, value in net.module_.state_dict().items()},
        "optimizer": net.optimizer if isinstance(net.optimizer, str) else repr(type(optimizers[0])),
        "moments": [
            [
                {key: _array(value) for key, value in optimizer.state.get(p, {}).items()}
                for group in optimizer.param_groups
                for p in group["params"]
            ]
            for optimizer in optimizers
        ],
        "latest": net.average_ and [_array(weight) for weight in net.average_.spare],
        "averaged_steps": net.average_.steps if net.average_ else 0,
        "history": [dict(row) for row in net.history],
    }


def import_state(net: Net, state: dict[str, Any]) -> None:
    """Load an exported state into a new net.

    Encoder and head must have the saved shapes. If the objective or the optimizer is another
    one now, as when a plain network goes on with a penalty, that part starts afresh.
    """
    model, saved = net.module_, state["weights"]
    current = model.state_dict()
    differing = {
        name
        for name in current.keys() | saved.keys()
        if np.shape(saved.get(name)) != getattr(current.get(name), "shape", None)
    }
    if any(not name.startswith("objective.") for name in differing):
        raise ValueError(
            "The network's shape has changed since the last fit, so training cannot go on from "
            "it. Restore the earlier parameters, or fit afresh with warm_start=False."
        )
    keep = {k: v for k, v in saved.items() if not (differing and k.startswith("objective."))}
    model.load_state_dict(current | {name: _tensor(value) for name, value in keep.items()})
    net.history = History([dict(row) for row in state["history"]])

    kind = net.optimizer if isinstance(net.optimizer, str) else repr(type(net.optimizer_))
    same = not differing and kind == state["optimizer"]
    if same:
        optimizers = [net.optimizer_, *net.adversary_optimizers_]
        for optimizer, moments in zip(optimizers, state["moments"], strict=True):
            _load_moments(optimizer, moments)
    if net.average_ and same and state["latest"]:
        net.average_.spare = [_tensor(weight).to(net.device) for weight in state["latest"]]
        net.average_.steps = state["averaged_steps"]
    elif net.average_:
        net.average_.spare = [weight.clone() for weight in net.average_.weights]


def _load_moments(optimizer: torch.optim.Optimizer, moments: list[dict[str, Any]]) -> None:
    groups, first = [], 0
    for group in optimizer.param_groups:
        group.setdefault("initial_lr", group["lr"])  # a resumed schedule asks for it
        groups.append(group | {"params": list(range(first, first + len(group["params"])))})
        first += len(group["params"])
    state = {i: {k: _tensor(v) for k, v in own.items()} for i, own in enumerate(moments) if own}
    optimizer.load_state_dict({"state": state, "param_groups": groups})
