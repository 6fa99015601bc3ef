"""The net as a regressor, for the callbacks that score it."""

from typing import Any

import numpy as np
from sklearn.utils import Tags
from torch import Tensor

from .callbacks import RowsDataset
from .model import Model
from .net import Net
from .rows import Rows


class RegressionNet(Net):
    """Trains on scaled targets, and shows targets and predictions in the user's units."""

    def __init__(
        self, module: Model, *, centre: np.ndarray, scale: np.ndarray, flat: bool, **settings: Any
    ) -> None:
        super().__init__(module, predict_nonlinearity=None, **settings)
        self.centre, self.scale, self.flat = centre, scale, flat

    def predict(self, X: Any) -> np.ndarray:
        return self.forward(X).numpy()

    def _scores(self, logits: Tensor, batch: Any) -> dict[str, float]:
        return {}

    def _outputs(self, outputs: Tensor) -> Tensor:
        outputs = outputs.cpu().double()
        outputs = outputs * outputs.new_tensor(self.scale) + outputs.new_tensor(self.centre)
        return outputs[:, 0] if self.flat else outputs

    def _targets(self, batch: Any) -> Tensor:
        return self._outputs(batch.target[0])

    def _dataset(self, rows: Rows) -> RowsDataset:
        assert rows.target is not None
        return RowsDataset(rows, self._outputs(rows.target).numpy())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "regressor"
        return tags
