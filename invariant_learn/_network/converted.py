"""A scikit-learn step inside an exported graph, by way of skl2onnx."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .._base.extras import require

ADVICE = (
    "Use one of this package's networks as the estimator, with no steps before it: it scales, "
    "imputes and encodes text itself."
)
NO_TEXT = (
    "X holds text or categories, which an ONNX export can encode only for this package's "
    f"networks. {ADVICE} Or encode the columns as numbers before fit."
)
OPSET = 18  # one that both torch and skl2onnx write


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
