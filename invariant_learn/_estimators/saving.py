"""A network estimator's saved form: parameters, plain values and arrays. See docs/saving.md."""

import copy
import inspect
from dataclasses import asdict, replace
from itertools import chain
from typing import Any

import torch
from torch import nn

from .._inputs.attributes import Attributes
from .._inputs.columns import Columns
from .._inputs.preprocessing import Preprocessor
from .._saving import FORMAT, check_format, check_keys, restored
from .._training.devices import usable_device
from .._training.state import export_state, import_state
from . import format1
from .building import Method, snapshot
from .data import Schema
from .fingerprints import Fingerprints
from .network import FittedNetwork
from .regression import Regression
from .tasks import Classification

Results = dict[str, tuple[type, ...]]
_TASKS = Classification, Regression
_STATE = "format", "parameters", "network", "results", "extras"
_VALUES = {
    "method": Method,
    "columns": Columns,
    "attributes": Attributes,
    "preprocessor": Preprocessor,
    "fingerprints": Fingerprints,
}


def save(held: dict[str, Any], parameters: list[str], results: Results) -> dict[str, Any]:
    """Return the state of an estimator whose ``vars`` are ``held``.

    The extras are what others have set on it: a subclass, or ``set_output``.
    """
    extras = dict(held)
    state = {"format": FORMAT, "parameters": _taken(extras, parameters)}
    network = extras.pop("_network", None)
    if network is None:
        return state | {"network": None, "results": {}, "extras": extras}
    for name, value in network.attributes().items():
        if (
            name not in ("classes_", "groups_") or extras.get(name) is value
        ):  # a subclass may rename those
            extras.pop(name, None)
    fitted_with = _taken(dict(vars(network.settings)), parameters) | {"callbacks": None}
    values = vars(network) | vars(network.schema)
    return state | {
        "network": {name: asdict(values[name]) for name in _VALUES}
        | {
            "settings": fitted_with,
            "task": _plain(network.schema.task, _TASKS),
            "seed": network.seed,
            "net": export_state(network.net),
        },
        "results": {name: _plain(extras.pop(name), kinds) for name, kinds in results.items()},
        "extras": extras,
    }


def load(kind: type, state: dict[str, Any], results: Results) -> dict[str, Any]:
    """Return the ``vars`` of the saved estimator, or refuse a state that is not whole."""
    check_format(state)
    names = inspect.signature(kind).parameters
    if state["format"] == 1:
        state = format1.migrate(state, kind.__name__, list(names), list(results))
    check_keys(state, _STATE, kind.__name__)
    # A parameter that a later release adds defaults to the earlier behaviour.
    defaults = {name: p.default for name, p in names.items() if p.default is not p.empty}
    held = defaults | state["parameters"] | state["extras"]
    saved = state["network"]
    check_keys(state["results"], () if saved is None else results, f"results of {kind.__name__}")
    if saved is None:
        return held
    check_keys(saved, [*_VALUES, "settings", "task", "seed", "net"], "network")
    value: dict[str, Any] = {name: restored(cls, saved[name]) for name, cls in _VALUES.items()}
    schema = Schema(value["columns"], _value(saved["task"], _TASKS), value["attributes"])
    settings = snapshot(object.__new__(kind), **held | defaults | saved["settings"])
    parts = settings, value["method"], schema, value["preprocessor"], saved["seed"]
    network = FittedNetwork.build(*parts, usable_device(settings.device))
    import_state(network.net, saved["net"], strict=True)
    network = replace(network, fingerprints=value["fingerprints"])
    found = {name: _value(state["results"][name], kinds) for name, kinds in results.items()}
    return network.attributes() | held | found | {"_network": network}


def _taken(held: dict[str, Any], names: list[str]) -> dict[str, Any]:
    """Remove parameters from ``held``, and return them in a form that opens without a GPU."""
    return {name: _on_cpu(held.pop(name)) for name in names if name in held}


def _on_cpu(value: Any) -> Any:
    if not isinstance(value, nn.Module):
        return value
    tensors = chain(value.parameters(), value.buffers())
    elsewhere = any(tensor.device != torch.device("cpu") for tensor in tensors)
    return copy.deepcopy(value).cpu() if elsewhere else value


def _plain(value: Any, kinds: tuple[type, ...]) -> Any:
    """Return a dataclass of one of these kinds as its name and fields."""
    if not kinds or value is None:
        return value
    return {"kind": type(value).__name__, "fields": asdict(value)}


def _value(saved: Any, kinds: tuple[type, ...]) -> Any:
    if not kinds or saved is None:
        return saved
    check_keys(saved, ["kind", "fields"], kinds[0].__name__)
    by_name = {kind.__name__: kind for kind in kinds}
    check_keys({saved["kind"]: None} | by_name, by_name, kinds[0].__name__)
    return restored(by_name[saved["kind"]], saved["fields"])
