"""The net as a regressor, for the callbacks that score it."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from sklearn.utils import Tags
from torch import Tensor

from .callbacks import RowsDataset
from .model import Model
from .net import Net
from .rows import Rows


class RegressionNet(Net):
    """Trains on scaled targets, and shows targets and predictions in the user's units."""

    def __init__(
        self, module: Model, *, in_units: Callable[..., np.ndarray], **settings: Any
    ) -> None:
        super().__init__(module, predict_nonlinearity=None, **settings)
        self.in_units = in_units

    def predict(self, X: Any) -> np.ndarray:
        return self.forward(X).numpy()

    def _scores(self, logits: Tensor, batch: Any) -> dict[str, float]:
        return {}

    def _outputs(self, outputs: Tensor) -> Tensor:
        return torch.from_numpy(self.in_units(outputs.cpu().double().numpy()))

    def _targets(self, batch: Any) -> Tensor:
        return self._outputs(batch.target[0])

    def _dataset(self, rows: Rows) -> RowsDataset:
        assert rows.target is not None
        return RowsDataset(rows, self._outputs(rows.target).numpy())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "regressor"
        return tags
