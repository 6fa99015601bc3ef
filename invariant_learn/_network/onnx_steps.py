"""Put scikit-learn steps into an ONNX graph with skl2onnx, and check the result against Python."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from .._base.extras import require
from .._data.tables import Table, take
from .._warnings import quiet, warn_result

ADVICE = (
    "Use one of this package's networks as the estimator, with no steps before it: it scales, "
    "imputes and encodes text itself."
)
NO_TEXT = (
    "X holds text or categories, which an ONNX export can encode only for this package's "
    f"networks. {ADVICE} Or encode the columns as numbers before fit."
)
OPSET = 18  # one that both torch and skl2onnx write
_MIN_ROWS, _MAX_ROWS = 100, 2000
_MIN_AGREEMENT = 0.99
_TOLERANCE = 0.05  # of a class's score, or in standard deviations of a prediction


class Converted(nn.Module):
    """A placeholder for one method of a fitted step, which `splice` replaces in the file."""

    def __init__(self, step: Any, method: str, width: int, position: int) -> None:
        """``width`` is the number of columns that the method returns."""
        super().__init__()
        self.name, self.width, self.operator = type(step).__name__, width, f"Step{position}"
        if not hasattr(torch.onnx, "ops"):
            raise ValueError(f"Exporting {self.name} to ONNX needs torch 2.8 or later. Upgrade it.")
        skl2onnx = require("skl2onnx", "skl2onnx", "onnx")
        options = {"zipmap": False} if hasattr(step, "predict_proba") else None
        try:
            rows = np.zeros((1, step.n_features_in_), dtype=np.float32)
            model = skl2onnx.to_onnx(step, rows, options=options, target_opset={"": OPSET})
        except Exception as error:  # each converter fails in its own way
            raise ValueError(
                f"skl2onnx cannot convert {self.name} to ONNX, for rows that are one array of "
                f"numbers. {ADVICE} It said: {str(error)[:200]}"
            ) from error
        self.model = require("onnx", "onnx", "onnx").compose.add_prefix(model, f"{self.operator}_")
        self.output = self.model.graph.output[0 if method == "predict" else -1].name

    def forward(self, X: Tensor) -> Tensor:
        shape = X.shape[0], self.width
        return torch.onnx.ops.symbolic(
            f"converted::{self.operator}", [X.float()], dtype=torch.float32, shape=shape, version=1
        )


def splice(proto: Any, steps: list[Converted]) -> None:
    """Put each step's nodes in the place of its placeholder."""
    if not steps:
        return
    onnx = require("onnx", "onnx", "onnx")
    make_node = onnx.helper.make_node
    by_operator, nodes = {step.operator: step for step in steps}, []
    versions = {entry.domain: entry.version for entry in proto.opset_import}
    for node in proto.graph.node:
        if node.domain != "converted":
            nodes.append(node)
            continue
        step = by_operator[node.op_type]
        graph = step.model.graph
        nodes.append(make_node("Identity", node.input, [graph.input[0].name]))
        nodes += graph.node
        nodes.append(make_node("Cast", [step.output], node.output, to=onnx.TensorProto.FLOAT))
        proto.graph.initializer.extend(graph.initializer)
        for entry in step.model.opset_import:
            versions[entry.domain] = max(entry.version, versions.get(entry.domain, 0))
    del proto.graph.node[:], proto.opset_import[:], versions["converted"]
    proto.graph.node.extend(nodes)
    proto.opset_import.extend(onnx.helper.make_opsetid(*entry) for entry in versions.items())


def rows_to_check(X: Table) -> Any:
    """Return the rows of X to check on, evenly spread if there are many."""
    n_rows = X.shape[0]
    if n_rows < _MIN_ROWS:
        raise ValueError(
            f"check_rows has {n_rows} rows. Pass {_MIN_ROWS} or more. They may be anybody's, "
            "such as the training rows."
        )
    return take(X, np.linspace(0, n_rows - 1, min(n_rows, _MAX_ROWS), dtype=int))


def check_agreement(
    proto: Any,
    rows: np.ndarray,
    X: Any,
    expected: Callable[[Any], np.ndarray],
    steps: list[Converted],
) -> None:
    """Refuse a model that differs from Python on X, of which ``rows`` is the encoding."""
    runtime = require("onnxruntime", "onnxruntime", "onnx")
    names = " and ".join(step.name for step in steps) or "this model"
    try:
        session = runtime.InferenceSession(proto.SerializeToString())
        outputs = session.run(None, {"X": rows})[0]
    except Exception as error:  # ONNX Runtime's errors have no narrower base
        raise ValueError(
            f"ONNX Runtime cannot run the export of {names}. {ADVICE} It said: {str(error)[:200]}"
        ) from error
    numeric = proto.graph.output[0].name == "prediction"
    if (share := _agreement(outputs, expected(X), numeric)) < _MIN_AGREEMENT:
        raise ValueError(
            f"The ONNX export of {names} agrees with Python on only {share:.1%} of check_rows, so "
            "no file was written. " + (_causes(rows) if steps else "Try dtype='float64'.")
        )
    if not steps:
        return
    # skl2onnx sends a missing value down another branch of a forest than scikit-learn does.
    missing_mask = np.random.default_rng(0).random(rows.shape) < 0.1
    try:
        with quiet():
            wanted = expected(_with_missing(X, missing_mask))
    except ValueError:  # Python takes no such rows, so there is nothing to agree with
        return
    outputs = session.run(None, {"X": np.where(missing_mask, np.nan, rows)})[0]
    if _agreement(outputs, wanted, numeric) < _MIN_AGREEMENT:
        warn_result(
            f"On rows with missing values, the ONNX export of {names} decides otherwise than "
            "Python. Give the file no such rows, or fit again with a SimpleImputer as first step."
        )


def _causes(rows: np.ndarray) -> str:
    missing = "It may treat missing values otherwise: put a SimpleImputer first. "
    return f"skl2onnx converts it inexactly. {missing * bool(np.isnan(rows).any())}{ADVICE}"


def _with_missing(X: Any, missing_mask: np.ndarray) -> Any:
    return (
        X.mask(missing_mask) if isinstance(X, pd.DataFrame) else np.where(missing_mask, np.nan, X)
    )


def _agreement(outputs: np.ndarray, expected: np.ndarray, numeric: bool) -> float:
    """Return the share of rows with close outputs and, among classes, the same decision."""
    close = np.abs(outputs - expected) <= _TOLERANCE * (expected.std(0) if numeric else 1)
    close = close.reshape(len(close), -1).all(1)
    return float(np.mean(close if numeric else close & (outputs.argmax(1) == expected.argmax(1))))
