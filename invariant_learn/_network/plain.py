"""A fitted network and its preprocessing as plain torch modules, with nothing about the groups."""

from collections import OrderedDict

import numpy as np
import torch
from torch import Tensor, nn

from .._data.preprocessing import CLIP, MISSING_CODES, Preprocessor
from .._data.tables import MISSING
from .data import Regression
from .network import FittedNetwork

# float32 has seven digits. Beyond this many spreads from zero, fewer than four are left.
_FAR_FROM_ZERO = 1e3


def plain_network(network: FittedNetwork) -> nn.Sequential:
    """Return a copy of the network, from unscaled rows to logits or predictions."""
    preprocessor, model = network.preprocessor, network.net.module_
    head, task = network.plain_head(), network.schema.task
    parts = OrderedDict[str, nn.Module](
        scale=scaling(preprocessor, preprocessor.categories),
        encoder=model.encoder.plain(),
        head=_in_units(head, task) if isinstance(task, Regression) else head,
    )
    return nn.Sequential(parts).cpu().eval()


def scaling(preprocessor: Preprocessor, lists: dict[int, list[str]]) -> nn.Module:
    """Return `Preprocessor.transform` as a module. ``lists`` hold at least its categories."""
    if not preprocessor.enabled:
        return nn.Identity()
    return Encode(preprocessor, lists) if preprocessor.categories else Standardize(preprocessor)


class Standardize(nn.Module):
    """`Preprocessor.transform` for numeric rows, as a module."""

    mean: Tensor
    scale: Tensor
    codes: Tensor
    limits: Tensor | None

    def __init__(self, preprocessor: Preprocessor) -> None:
        super().__init__()
        self.clip = CLIP
        # float64, or a column such as a timestamp would lose its digits to the subtraction.
        self.register_buffer("mean", torch.tensor(preprocessor.true_mean))
        self.register_buffer("scale", torch.tensor(preprocessor.scale))
        limits = preprocessor.limits
        self.register_buffer("limits", None if limits is None else torch.tensor(limits))
        self.register_buffer("codes", torch.tensor(MISSING_CODES, dtype=torch.float64))

    def forward(self, X: Tensor) -> Tensor:
        X = X.to(self.mean.dtype)
        scaled = ((X - self.mean) / self.scale).float()
        missing = scaled.isnan()
        limits = self.limits
        if limits is not None:
            is_code = (X[:, :, None] == self.codes).float().sum(2) > 0
            missing = missing | (is_code & ((limits[0] > X) | (limits[1] < X)))
        return scaled.masked_fill(missing, 0.0).clamp(-self.clip, self.clip)


class Encode(nn.Module):
    """`Preprocessor.transform` for rows in which a category is its position in ``lists``."""

    numeric: Tensor
    source: Tensor
    code: Tensor
    missing: Tensor

    def __init__(self, preprocessor: Preprocessor, lists: dict[int, list[str]]) -> None:
        super().__init__()
        self.standardize = Standardize(preprocessor)
        flags = [(i, name) for i, names in preprocessor.categories.items() for name in names]
        source, code = [i for i, _ in flags], [lists[i].index(name) for i, name in flags]
        missing = [name == MISSING for _, name in flags]
        self.has_numbers = bool(preprocessor.numeric)
        self.register_buffer("numeric", torch.tensor(preprocessor.numeric, dtype=torch.long))
        self.register_buffer("source", torch.tensor(source, dtype=torch.long))
        self.register_buffer("code", torch.tensor(code, dtype=torch.float32))
        self.register_buffer("missing", torch.tensor(missing, dtype=torch.bool))

    def forward(self, X: Tensor) -> Tensor:
        if not len(self.source):
            return self.standardize(X.index_select(1, self.numeric))
        given = X.index_select(1, self.source).float()
        one_hot = ((given == self.code) | (given.isnan() & self.missing)).float()
        if not self.has_numbers:
            return one_hot
        return torch.cat([self.standardize(X.index_select(1, self.numeric)), one_hot], 1)


@torch.no_grad()
def _in_units(head: nn.Linear, task: Regression) -> nn.Module:
    """Fold the targets' scaling into the head."""
    wide = far_from_zero(task.centre, task.scale).any()
    head = head.double() if wide else head
    scale, centre = (head.bias.new_tensor(values) for values in (task.scale, task.centre))
    head.weight.mul_(scale[:, None])
    head.bias.mul_(scale).add_(centre)
    return WideHead(head) if wide else head


class WideHead(nn.Module):
    """A head whose weights and outputs are float64, for a target far from zero."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.linear = linear

    def forward(self, features: Tensor) -> Tensor:
        return self.linear(features.to(self.linear.weight.dtype))


def far_from_zero(
    centre: np.ndarray, scale: np.ndarray, ratio: float = _FAR_FROM_ZERO
) -> np.ndarray:
    return np.abs(centre) > ratio * scale


def constant(values: np.ndarray | list[np.ndarray]) -> Tensor:
    """Return a float32 copy of an array."""
    return torch.tensor(np.array(values, dtype=np.float32))
