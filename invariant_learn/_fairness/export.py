"""The fair rule as a torch module, for its ONNX file."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from .._data.tables import category_names
from .._network.chain import Chain, chain_input
from .._network.export import ExportGraph, ExportInput, OnnxExport
from .._network.plain import constant
from .membership import LABEL, LEAST_PROBA, LOG_SCALE

_INFERS_GROUP = (
    "This rule infers each row's group from the other columns, and moves its scores accordingly. "
    "The weights that do so are in this file. Decide by the highest score; it is no probability."
)


class FairScores(nn.Module):
    """`FairThresholdClassifier._adjusted`, with the folds' networks side by side as one."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        membership, strata = model._membership, model._candidates.strata
        self.chain = Chain(model, membership.preprocessor, membership.kept)
        self.power = model._rules.power
        first, bias, second, last_bias = zip(*membership.networks, strict=True)
        weights, counted = np.hstack(first), np.flatnonzero(strata >= 0)
        self.first = constant(weights[: -len(strata)])
        self.bias = constant(np.hstack(bias) + LABEL * weights[-len(strata) :][counted])
        self.second = constant(np.vstack(second) / len(second))
        self.last_bias = constant(np.mean(last_bias, axis=0))
        prices = model._rules.prices[model._rule].reshape(strata.max() + 1, -1, len(strata))
        self.counted = torch.tensor(counted)
        self.prices = constant(prices[strata[counted]].reshape(-1, len(strata)))

    def forward(self, X: Tensor) -> Tensor:
        probabilities, table = self.chain(X)
        label = (self.power * (probabilities + LEAST_PROBA).log()).softmax(1)
        inputs = torch.cat([table, 2 * label, label.clamp(min=LEAST_PROBA).log() / LOG_SCALE], 1)
        hidden = ((inputs @ self.first)[:, None] + self.bias).relu()  # (rows, labels, units)
        group = (hidden @ self.second + self.last_bias).softmax(2)
        joint = label.index_select(1, self.counted)[:, :, None] * group
        return label - joint.flatten(1) @ self.prices


class FairExport(OnnxExport):
    """The export of `FairThresholdClassifier`."""

    def _export_input(self: Any) -> ExportInput:
        check_is_fitted(self)
        return chain_input(self, self._membership.preprocessor)

    def _export_graph(self: Any) -> ExportGraph:
        names = category_names(pd.Series(np.array(self.groups_.tolist(), dtype=object).ravel()))
        said = {"infers_group": _INFERS_GROUP}
        return ExportGraph(FairScores(self), ["scores"], self._adjusted, said, frozenset(names))
