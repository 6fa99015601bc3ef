"""One person's regressor as a torch module, for its ONNX file."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..._network.chain import Chain, chain_input
from ..._network.export import ExportGraph, ExportInput, OnnxExport
from ..._network.plain import constant
from ..export import PERSONAL_DATA
from .process import Posterior
from .residuals import Residuals
from .space import Space


class Ranks(nn.Module):
    """`Space.read` and `ranked`. ONNX cannot interpolate, so each rank is a sum of ramps."""

    def __init__(self, space: Space) -> None:
        super().__init__()
        self.centre, self.spread = space.centre, space.spread
        self.projection = None if space.projection is None else constant(space.projection)
        size = max(2, *map(len, space.knots))
        knots, ranks = (
            np.array([np.pad(own, (0, size - len(own)), "edge") for own in each])
            for each in (space.knots, space.ranks)
        )
        self.starts, self.widths = constant(knots[:, :-1]), constant(np.diff(knots).clip(1e-6))
        self.lowest, self.rises = constant(ranks[:, 0]), constant(np.diff(ranks))

    def forward(self, table: Tensor, predicted: Tensor) -> Tensor:
        columns = table if self.projection is None else table @ self.projection
        last = ((predicted - self.centre) / self.spread).float()
        points = torch.cat([columns, last[:, None]], 1)[:, :, None]
        return self.lowest + (((points - self.starts) / self.widths).clamp(0, 1) * self.rises).sum(
            2
        )


class Corrected(nn.Module):
    """`Residuals.predict`. Without a posterior, it gives the inner model's predictions."""

    def __init__(self, chain: Chain, residuals: Residuals, posterior: Posterior | None) -> None:
        super().__init__()
        self.chain, self.scale = chain, residuals.scale
        self.process = None if posterior is None else posterior.process
        if posterior is not None:
            self.ranks, self.weights = Ranks(residuals.space), constant(posterior.process.weights)
            self.anchors, self.whitening, self.whitened = map(
                constant, (posterior.anchors, posterior.whitening, posterior.whitened)
            )

    def forward(self, X: Tensor) -> Tensor:
        predicted, table = self.chain(X)
        predicted = predicted.flatten()
        if self.process is None:
            return predicted
        rows = self.ranks(table, predicted) * self.weights
        covariances = self.whitening @ self.process.covariance(self.anchors, rows)
        return predicted + self.scale * self.process.predicted(rows, covariances, self.whitened)[0]


class RegressorExport(OnnxExport):
    """The export of `PersonalRegressor`."""

    def _export_input(self: Any) -> ExportInput:
        return chain_input(self._adapter, self._adapter._residuals.space.preprocessor)

    def _export_graph(self: Any) -> ExportGraph:
        residuals, posterior = self._adapter._residuals, self._fitted()
        module = Corrected(Chain(self._adapter, residuals.space.preprocessor), residuals, posterior)
        said = {"personal_data": PERSONAL_DATA, "adapted": posterior is not None}
        return ExportGraph(module, ["prediction"], self.predict, said)
