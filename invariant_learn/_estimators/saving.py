"""The saved form of a model: a format number, parameters and arrays. See docs/saving.md."""

import copy
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from .._inputs.preprocessing import Preprocessor
from .._training.devices import choose_device
from .._training.state import export_state, import_state

if TYPE_CHECKING:
    from .base import NetworkEstimator

FORMAT = 1


def check_format(state: dict[str, Any]) -> None:
    """Refuse a state that a later release wrote."""
    if state["format"] > FORMAT:
        raise ValueError(
            f"This model was saved in format {state['format']}, and this release of "
            f"invariant_learn reads formats up to {FORMAT}. Upgrade invariant_learn."
        )


def _on_cpu(values: dict[str, Any]) -> dict[str, Any]:
    backbone = values.get("backbone")
    if isinstance(backbone, nn.Module) and any(t.is_cuda for t in backbone.state_dict().values()):
        return values | {"backbone": copy.deepcopy(backbone).cpu()}
    return values


def save(estimator: "NetworkEstimator") -> dict[str, Any]:
    attributes = _on_cpu(dict(vars(estimator)))
    state: dict[str, Any] = {"format": FORMAT, "attributes": attributes}
    if "net_" in attributes:
        state["net"] = export_state(attributes.pop("net_"))
        state["preprocessor"] = asdict(attributes.pop("_preprocessor"))
        state["fitted_with"] = _on_cpu(attributes.pop("_fitted_with"))
    return state


def load(estimator: "NetworkEstimator", state: dict[str, Any]) -> None:
    check_format(state)
    estimator.__dict__.update(state["attributes"])
    if "net" not in state:
        return
    estimator._preprocessor = Preprocessor(**state["preprocessor"])
    estimator._fitted_with = state["fitted_with"]
    as_fitted = estimator._as_fitted()
    try:
        device = choose_device(as_fitted.device)
    except ValueError:
        device = torch.device("cpu")
    estimator.net_ = as_fitted._make_net(device)
    import_state(estimator.net_, state["net"])
