"""Convolutional encoders: the paper's three, and the one that ``"auto"`` uses for images."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


def _dense(widths: Sequence[int]) -> list[nn.Module]:
    layers: list[nn.Module] = [nn.Flatten()]
    for width in widths:
        layers += [nn.LazyLinear(width), nn.ReLU()]
    return layers


def _average_to(x: Tensor, steps: int) -> Tensor:
    """Pool as ``AdaptiveAvgPool1d`` does, to the last digit. mps has it for whole factors only."""
    if steps == 1:
        return x.mean(2, keepdim=True)
    length = x.shape[2]
    bins = [
        x[:, :, i * length // steps : ((i + 1) * length - 1) // steps + 1] for i in range(steps)
    ]
    return torch.cat([torch.avg_pool1d(part, [part.shape[2]]) for part in bins], 2)


class ImageCNN(nn.Module):
    """The paper's MNIST-R encoder, for (rows, channels, height, width) of 10 x 10 or more.

    Parameters
    ----------
    n_components : int, default=100
        Width of the dense layer that gives the features.

    Examples
    --------
    >>> import torch
    >>> ImageCNN()(torch.zeros(3, 1, 16, 16)).shape
    torch.Size([3, 100])
    """

    def __init__(self, n_components: int = 100) -> None:
        super().__init__()
        self.first = nn.LazyConv2d(32, 5)
        self.rest = nn.Sequential(
            nn.ReLU(), nn.Conv2d(32, 48, 5), nn.MaxPool2d(2), nn.ReLU(), *_dense([n_components])
        )

    def forward(self, x: Tensor) -> Tensor:
        # Channels last in memory makes a CPU step about 1.5 times as fast.
        return self.rest(self.first(x.to(memory_format=torch.channels_last, copy=True)))


class SensorCNN(nn.Module):
    """The paper's encoder for sensor windows of shape (rows, channels, time).

    Parameters
    ----------
    n_components : int, default=400
        Width of the dense layer that gives the features.
    hidden_layer_sizes : sequence of int, default=()
        Dense layers before that one.
    dropout : float, default=0.5
        Dropout after the convolutions.
    pool_to : int, optional
        Pad the convolutions and average time down to this many steps, so that windows of
        any length fit. Without it a window needs at least 24 samples.

    Examples
    --------
    >>> import torch
    >>> SensorCNN()(torch.zeros(3, 6, 30)).shape
    torch.Size([3, 400])
    """

    def __init__(
        self,
        n_components: int = 400,
        hidden_layer_sizes: Sequence[int] = (),
        dropout: float = 0.5,
        pool_to: int | None = None,
    ) -> None:
        super().__init__()
        pad = 1 if pool_to else 0
        self.layers = nn.Sequential(
            nn.LazyConv1d(50, 5, padding=2 * pad),
            nn.MaxPool1d(2, ceil_mode=bool(pad)),
            nn.ReLU(),
            nn.Conv1d(50, 40, 5, padding=2 * pad),
            nn.MaxPool1d(2, ceil_mode=bool(pad)),
            nn.ReLU(),
            nn.Conv1d(40, 20, 3, padding=pad),
            nn.ReLU(),
            nn.AdaptiveAvgPool1d(pool_to) if pool_to else nn.Identity(),
            nn.Dropout(float(dropout)),
            *_dense([*hidden_layer_sizes, n_components]),
        )

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            # The pooling layer only holds its size, so a backbone of any age runs on mps.
            x = _average_to(x, layer.output_size) if hasattr(layer, "output_size") else layer(x)  # type: ignore[arg-type]
        return x


class SpeechCNN(nn.Module):
    """The paper's speech encoder, for MFCC of shape (rows, 1, frames, coefficients).

    Parameters
    ----------
    dropout : float, default=0.5
        Dropout on the first convolution. It follows the pooling here and precedes it in
        the paper, which draws four times as many random numbers.

    Examples
    --------
    >>> import torch
    >>> SpeechCNN()(torch.zeros(3, 1, 33, 40)).shape
    torch.Size([3, 640])
    """

    def __init__(self, dropout: float = 0.5) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(20, 64, (8, 1)),
            nn.MaxPool2d(2),
            nn.ReLU(),
            nn.Dropout(float(dropout)),
            nn.Conv2d(64, 64, (4, 10)),
            nn.ReLU(),
            nn.Flatten(),
        )

    def forward(self, x: Tensor) -> Tensor:
        # The 8 x 20 convolution of one channel, with its 20 taps along the coefficients
        # turned into channels, which a CPU runs much faster.
        taps = x.squeeze(1).unfold(2, 20, 1).contiguous()
        return self.layers(taps.permute(0, 3, 1, 2))


def small_image_cnn(shape: tuple[int, ...], widths: Sequence[int]) -> nn.Sequential:
    """Return a network that halves an image of any size until it is at most 4 x 4."""
    layers: list[nn.Module] = []
    side, channels = max(shape[1:]), 16
    while side > 4 or not layers:
        layers += [nn.LazyConv2d(channels, 3, padding=1), nn.MaxPool2d(2, ceil_mode=True)]
        layers.append(nn.ReLU())
        side, channels = (side + 1) // 2, min(2 * channels, 128)
    return nn.Sequential(*layers, *_dense(widths))
