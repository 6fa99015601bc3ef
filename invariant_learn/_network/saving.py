"""A fitted network as plain values and arrays."""

from dataclasses import replace
from typing import Any

from .._base.saving import check_keys, on_cpu, plain, restored
from .._data.attributes import Attributes
from .._data.columns import Columns
from .._data.preprocessing import Preprocessor
from .._training.devices import usable_device
from .._training.state import export_state, import_state
from .building import Method
from .data import Schema
from .fingerprints import Fingerprints
from .network import FittedNetwork
from .parameters import Settings
from .regression import Regression
from .tasks import Classification

_PARTS = {
    "method": Method,
    "columns": Columns,
    "task": Classification | Regression,
    "attributes": Attributes,
    "preprocessor": Preprocessor,
    "fingerprints": Fingerprints,
    "seed": int,
}


def save(network: FittedNetwork) -> dict[str, Any]:
    parts = vars(network) | vars(network.schema)
    settings = {name: on_cpu(value) for name, value in network.settings.parameters.items()}
    rest = {"settings": settings | {"callbacks": None}, "net": export_state(network.net)}
    return {name: plain(hint, parts[name]) for name, hint in _PARTS.items()} | rest


def load(saved: dict[str, Any], now: Settings, version: int) -> FittedNetwork:
    """Return the network of an estimator whose settings are ``now``, or refuse a damaged one."""
    check_keys(saved, [*_PARTS, "settings", "net"], "network")
    part = {name: restored(hint, saved[name], version) for name, hint in _PARTS.items()}
    schema = Schema(part["columns"], part["task"], part["attributes"])
    settings = replace(now, parameters=now.parameters | saved["settings"])
    device = usable_device(settings.estimator().device)
    values = settings, part["method"], schema, part["preprocessor"], part["seed"], device
    network = FittedNetwork.build(*values)
    import_state(network.net, saved["net"], strict=True)
    return replace(network, fingerprints=part["fingerprints"])
