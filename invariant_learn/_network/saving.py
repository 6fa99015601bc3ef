"""Save a fitted network as plain values and arrays, and open those of every format.

The migrations work on plain data alone, so that they do not change when the classes do.
"""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from .._base.saving import check_keys, on_cpu, plain, restored
from .._data.attributes import Attributes
from .._data.inputs import Columns
from .._data.preprocessing import Preprocessor
from .._training.devices import usable_device
from .._training.state import export_state, import_state
from .data import Classification, Regression, Schema
from .fingerprints import Fingerprints
from .network import FittedNetwork, Method, Settings


def to_format3(
    state: dict[str, Any], owner: str, parameters: Collection[str], declared: Collection[str]
) -> dict[str, Any]:
    """Format 2 kept the network apart from the other results, and named the class of each."""
    if state.get("format") == 1:
        state = _to_format2(state, owner, parameters, [n for n in declared if n != "_network"])
    check_keys(state, ["format", "parameters", "network", "results", "extras"], owner)
    results = dict(state["results"], _network=state["network"])
    results |= {n: results[n]["fields"] for n in ("_layout", "_candidates") if results.get(n)}
    if state["network"] and "_target" in declared:  # a FairClassifier
        target = tuple(map(state["network"]["settings"].get, ["max_gap", "confidence"]))
        results |= {"_rule": results.pop("_chosen", None), "_target": target}
    kept = {name: state[name] for name in ("format", "parameters", "extras")}
    return kept | {"attributes": state["network"] and results}


def _to_format2(
    state: dict[str, Any], owner: str, parameters: Collection[str], results: list[str]
) -> dict[str, Any]:
    """Format 1 was an estimator's ``vars``. A result that it did not have is None."""
    extras, fitted = dict(state["attributes"]), "net" in state
    more = ("net", "preprocessor", "fitted_with") if fitted else ()
    check_keys(state, ["format", "attributes", *more], owner)
    given = {name: extras.pop(name) for name in parameters if name in extras}
    new = {"format": 2, "parameters": given, "network": None, "results": {}, "extras": extras}
    if not fitted:
        return new

    settings, group_column = state["fitted_with"], state["fitted_with"].get("group_column")
    lambda_ = settings.get("lambda_", extras.get("lambda_"))  # FairClassifier finds its own
    signal = False
    if "codebook_" in extras:  # an Anonymizer
        signal = settings["keep"] == "signal"
        lambda_ = (1.0 if signal else 3.0) if lambda_ == "auto" else lambda_
        extras.update(_release(extras))
    if not isinstance(group_column, list | tuple):
        group_column = [] if group_column is None else [group_column]
    names = extras.pop("feature_names_in_", None)
    checksums, n_rows = extras.pop("_fingerprints", ((), 0))
    extras.pop("n_features_in_")
    network = {
        "settings": settings | {"callbacks": None},
        "method": {
            "lambda_": float(lambda_),
            "plain": lambda_ == 0 and not signal,
            "bounded": signal,
            "attribute_weights": None,
        },
        "columns": {
            "owner": owner,
            "shape": tuple(state["preprocessor"]["input_shape"]),
            "names": None if names is None else names.tolist(),
            "group_columns": list(group_column),
        },
        "task": {"kind": "Classification", "fields": {"classes": extras.pop("classes_")}},
        "attributes": {"names": [], "edges": {}, "groups": extras.pop("groups_")},
        "preprocessor": state["preprocessor"] | {"origins": {}},
        "seed": extras.pop("_seed"),
        "net": state["net"] | {"schedule": None},
        "fingerprints": {
            "checksums": np.array(checksums, dtype=np.uint32),
            "n_rows": n_rows,
            "step": 0.0,
            "stride": 1,
            "chance": 0.0,
            "mean": None,
            "spread": None,
        },
    }
    return new | {"network": network, "results": {n: extras.pop(n, None) for n in results}}


def _release(extras: dict[str, Any]) -> dict[str, Any]:
    scale, labels = extras.pop("_noise_scale"), extras.pop("_code_labels", None)
    release = {"kind": "Noise", "fields": {"scale": scale}}
    if (vectors := extras.pop("codebook_")) is not None:
        release = {"kind": "Codebook", "fields": {"vectors": vectors, "labels": labels}}
    layout = extras.pop("_columns")
    return {
        "_release": release,
        "_layout": {"kind": "Layout", "fields": layout} if layout else None,
    }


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
