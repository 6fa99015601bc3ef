"""The encoders E, and the layers that they are made of.

Every tensor has a leading axis of members, as (members, batch, features), so that many models can
train as one stack. A single model is a stack of one.
"""

import copy
from collections.abc import Sequence
from itertools import pairwise
from math import prod

import torch
from torch import Tensor, nn
from torch.nn.functional import hardtanh

from ._convolutional import SensorCNN, small_image_cnn


class StackedLinear(nn.Module):
    """One linear layer for each member. It is built as a stack of one."""

    def __init__(self, n_in: int, n_out: int, generator: torch.Generator) -> None:
        super().__init__()

        def draw(rows: int) -> nn.Parameter:
            values = torch.empty(1, rows, n_out, dtype=torch.float32)
            return nn.Parameter(values.uniform_(-(n_in**-0.5), n_in**-0.5, generator=generator))

        self.weight, self.bias = draw(n_in), draw(1)

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, x, self.weight)

    def plain(self) -> nn.Linear:
        """Return a copy of the first member as an ordinary layer."""
        layer = nn.Linear.__new__(nn.Linear)  # its constructor would draw weights, slowly
        nn.Module.__init__(layer)
        layer.in_features, layer.out_features = self.weight.shape[1:]
        layer.weight = nn.Parameter(self.weight[0].detach().T.clone().contiguous())
        layer.bias = nn.Parameter(self.bias[0].detach().flatten().clone())
        return layer


class StackedMLP(nn.Module):
    """Linear layers of the given widths, with a ReLU after each but the last."""

    def __init__(self, widths: Sequence[int], generator: torch.Generator) -> None:
        super().__init__()
        self.layers = nn.ModuleList(StackedLinear(a, b, generator) for a, b in pairwise(widths))

    def hidden(self, x: Tensor) -> Tensor:
        """Return the input of the last layer."""
        *layers, _ = self.layers
        for layer in layers:
            x = layer(x).relu_()
        return x

    def forward(self, x: Tensor) -> Tensor:
        *_, last = self.layers
        return last(self.hidden(x))

    def plain(self) -> nn.Sequential:
        """Return a copy of the first member as ordinary layers."""
        layers: list[nn.Module] = []
        for layer in self.layers:
            assert isinstance(layer, StackedLinear)
            layers += [layer.plain(), nn.ReLU()]
        return nn.Sequential(*layers[:-1])


# The noise and the gain of `Saturating`. A number needs finer features than a class does.
SATURATION = {"saturating": (0.5, 1.75), "saturating gently": (0.2, 1.0)}
_NOISE_ROWS = 1031  # a prime, so that a place in the batch meets them all


class Saturating(nn.Module):
    """The last activation: clip(u + noise, -1, 1) in training, and then clip(gain * u, -1, 1).

    The size of a ReLU feature tells who it was, however well the discriminator is fooled. Here
    the label loss pushes u out to where noise cannot reach, so most features end up exactly -1
    or 1, whoever the row is from.

    The noise is drawn once and gone through in a cycle. So each member has its own, and the step
    draws no random number.
    """

    noise: Tensor
    position: Tensor

    def __init__(self, width: int, generator: torch.Generator, spread: float, gain: float) -> None:
        super().__init__()
        self.gain = gain
        noise = torch.randn(1, _NOISE_ROWS, width, generator=generator, dtype=torch.float32)
        self.register_buffer("noise", spread * noise, persistent=False)
        self.register_buffer("position", torch.zeros(1, 1, dtype=torch.long))

    def forward(self, u: Tensor) -> Tensor:
        if not self.training:
            return hardtanh(self.gain * u)
        rows = (self.position + self.position.new_ones(1, u.shape[1]).cumsum(1)) % _NOISE_ROWS
        self.position.add_(u.shape[1])
        return hardtanh(u + self.noise.gather(1, rows[:, :, None].expand_as(u)))


class TableEncoder(StackedMLP):
    """The built-in MLP, the one encoder that stacks to more than one member."""

    activation: nn.Module

    def __init__(self, widths: Sequence[int], generator: torch.Generator, ending: str) -> None:
        super().__init__(widths, generator)
        self.width = widths[-1]
        if ending in SATURATION:
            self.activation = Saturating(self.width, generator, *SATURATION[ending])
        else:
            self.activation = nn.Tanh() if ending == "tanh" else nn.ReLU()

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(super().forward(x.flatten(2)))

    @torch.no_grad()
    def plain(self) -> nn.Sequential:
        layers = super().plain()
        if not isinstance(self.activation, Saturating):
            return nn.Sequential(nn.Flatten(), *layers, copy.copy(self.activation))
        for parameter in layers[-1].parameters():
            parameter.mul_(self.activation.gain)
        return nn.Sequential(nn.Flatten(), *layers, nn.Hardtanh())


class ModuleEncoder(nn.Module):
    """A private copy of any module, as a stack of one."""

    def __init__(self, backbone: nn.Module, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.backbone = copy.deepcopy(backbone).cpu().float().eval()
        try:
            with torch.no_grad():  # also gives lazy layers their size
                output = self.backbone(torch.zeros(2, *shape, dtype=torch.float32))
        except (RuntimeError, ValueError, TypeError, IndexError) as error:
            raise ValueError(
                f"The backbone cannot take float32 rows of shape {shape}, which is X after "
                f"encoding. Change its first layer, or make that layer lazy. It said: {error}"
            ) from error
        if not isinstance(output, Tensor) or output.ndim == 0 or len(output) != 2:
            raise ValueError(
                "The backbone must return one tensor with a row for each input row. Wrap it "
                "in a module that picks the features out of what it returns."
            )
        self.width = output[0].numel()

    def forward(self, x: Tensor) -> Tensor:
        return self.backbone(x[0]).reshape(1, x.shape[1], self.width)

    def plain(self) -> nn.Sequential:
        """Return a copy that takes and gives rows with no member axis."""
        return nn.Sequential(copy.deepcopy(self.backbone), *as_rows())


Encoder = TableEncoder | ModuleEncoder


def is_built_in_mlp(backbone: str | nn.Module, shape: tuple[int, ...]) -> bool:
    return not isinstance(backbone, nn.Module) and (backbone == "mlp" or len(shape) == 1)


def make_encoder(
    backbone: str | nn.Module,
    shape: tuple[int, ...],
    hidden: Sequence[int],
    n_components: int,
    generator: torch.Generator,
    ending: str = "relu",
) -> Encoder:
    """Return a new encoder for rows of the given shape.

    ``ending`` is the built-in MLP's last activation. "tanh" is added to any other encoder too.
    """
    if is_built_in_mlp(backbone, shape):
        return TableEncoder([prod(shape), *hidden, n_components], generator, ending)
    bounded = ending == "tanh"
    if not isinstance(backbone, nn.Module):
        backbone = _convolutional(shape, [*hidden] if bounded else [*hidden, n_components])
    if bounded:
        backbone = nn.Sequential(backbone, *as_rows(), nn.LazyLinear(n_components), nn.Tanh())
    return ModuleEncoder(backbone, shape)


def as_rows() -> list[nn.Module]:
    """Return layers that make any output two-dimensional, one of a single number included."""
    return [nn.Unflatten(0, (-1, 1)), nn.Flatten()]


def _convolutional(shape: tuple[int, ...], widths: list[int]) -> nn.Module:
    if len(shape) > 3:
        raise ValueError(
            f"backbone='auto' has no network for rows of shape {shape}. Pass your own "
            "nn.Module, or backbone='mlp' to flatten the rows."
        )
    if shape[-1] <= (4 if len(shape) == 3 else 12) and shape[0] > 2 * shape[-1]:
        raise ValueError(
            f"Rows of shape {shape} seem to have their channels last, and backbone='auto' reads "
            "them first. Use np.moveaxis(X, -1, 1), or pass a backbone if the order is right."
        )
    *hidden, last = widths or [64]
    if len(shape) == 2:
        return SensorCNN(last, hidden, dropout=0, pool_to=4)
    return small_image_cnn(shape, [*hidden, last])
