"""Run a trained model on rows, and export it as a plain module."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .._inputs.preprocessing import CLIP, Preprocessor
from .._inputs.tables import Table, take
from .._training.model import Model
from .._training.rows import chunk_rows
from ..backbones._encoders import TableEncoder


def feature_function(model: Model) -> Callable[[np.ndarray], np.ndarray]:
    """Return the function from scaled rows to float64 features.

    The built-in MLP runs in float64, so that a row's result does not depend on which rows
    come with it.
    """
    encoder, device = model.eval().encoder, model.head.weight.device
    plain = encoder.plain().double() if isinstance(encoder, TableEncoder) else None

    @torch.no_grad()
    def features(rows: np.ndarray) -> np.ndarray:
        X = torch.from_numpy(rows).to(device)
        output = encoder(X.float()[None])[0] if plain is None else plain(X.double())
        if not output.isfinite().all():
            raise ValueError(
                "The network's output is not finite for some rows. They are far outside the "
                "range that it was trained on, or training diverged: check X, then refit with "
                "a lower learning_rate or lambda_."
            )
        return output.double().cpu().numpy()

    return features


def linear_function(layer: nn.Linear) -> Callable[[np.ndarray], np.ndarray]:
    """Return a layer as a function of float64 arrays."""
    # Through torch: alternating with numpy's own threads would make both wait.
    layer = layer.cpu().double().requires_grad_(False)
    return lambda rows: layer(torch.from_numpy(rows)).numpy()


def scaled_chunks(X: Table, preprocessor: Preprocessor) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield the rows of X in order, ready for the network."""
    size = chunk_rows(preprocessor.shape)
    for start in range(0, X.shape[0], size):
        part = slice(start, start + size)
        yield part, preprocessor.transform(take(X, part))


def map_rows(
    function: Callable[[np.ndarray], np.ndarray], X: Table, preprocessor: Preprocessor, dtype: Any
) -> np.ndarray:
    """Apply a function of scaled rows to X, holding no more than a chunk besides the result."""
    result = np.empty(0)
    for part, rows in scaled_chunks(X, preprocessor):
        values = function(rows)
        if part.start == 0:
            result = np.empty((X.shape[0], *values.shape[1:]), dtype=dtype)
        result[part] = values
    return result


class Standardize(nn.Module):
    """`Preprocessor.transform` for numeric rows, as a module."""

    mean: Tensor
    scale: Tensor

    def __init__(self, preprocessor: Preprocessor) -> None:
        super().__init__()
        # float64, or a column such as a timestamp would lose its digits to the subtraction.
        self.register_buffer("mean", torch.tensor(preprocessor.mean))
        self.register_buffer("scale", torch.tensor(preprocessor.scale))

    def forward(self, X: Tensor) -> Tensor:
        return ((X - self.mean) / self.scale).clamp(-CLIP, CLIP).nan_to_num(0.0).float()
