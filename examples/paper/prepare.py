"""Turn downloaded data sets into the files that run.py and the benchmarks read.

python examples/paper/prepare.py usc_had downloads/USC-HAD
python examples/paper/prepare.py pacs downloads/PACS      # needs: pip install timm
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from data import NOISES, path_of
from scipy.signal import decimate

from invariant_learn import datasets

Arrays = dict[str, np.ndarray]


def wearable(windows: np.ndarray, y: np.ndarray, groups: np.ndarray) -> Arrays:
    """Return the arrays of a wearable set: the windows, and a table of their statistics."""
    table = datasets.window_features(windows).to_numpy()
    return {"X": table, "y": y, "groups": groups, "windows": windows.astype(np.float32)}


def usc_had(folder: Path) -> Arrays:
    download = datasets.read_usc_had(folder, size=256)  # halved to 128 samples at 50 Hz
    windows = decimate(download.data, 2, axis=2)
    return wearable(windows, download.target, download.groups) | {"recording": download.recordings}


def hapt(folder: Path) -> Arrays:
    """From UCI HAR, which holds the same recordings. Its windows overlap, so half are kept."""
    download = datasets.read_uci_har(folder)
    channels = [0, 1, 2, 6, 7, 8]  # three of acceleration and three of rotation
    return wearable(download.data[::2, channels], download.target[::2], download.groups[::2])


def speech(folder: Path) -> Arrays:
    """From Speech Commands: 4,000 random clips and two background noises, halved to 8 kHz."""
    download = datasets.read_speech_commands(folder)
    rows = np.random.default_rng(0).permutation(len(download.target))[:4000]
    sounds = {"X": download.data[rows]} | {name: download.noises[name] for name in NOISES.values()}
    halved = {k: decimate(v, 2).clip(-32768, 32767).astype(np.int16) for k, v in sounds.items()}
    return halved | {"y": download.target[rows]}


def mnist_r(file: Path) -> Arrays:
    """From a mnist.npz with x_train and y_train: 100 of each digit, at 16 x 16."""
    mnist = np.load(file)
    rows = np.concatenate([np.flatnonzero(mnist["y_train"] == d)[:100] for d in range(10)])
    digits = torch.tensor(mnist["x_train"][rows, None] / 255)
    small = torch.nn.functional.interpolate(digits, 16, mode="bilinear", antialias=True)
    rotated = datasets.rotate_images(small, mnist["y_train"][rows])
    return {"X": rotated.data, "y": rotated.target, "groups": rotated.groups}


def pacs(folder: Path, network: Callable[[torch.Tensor], torch.Tensor] | None = None) -> Arrays:
    """The 512 pooled features of a frozen ResNet-18 on images of 224 x 224."""
    download = datasets.read_image_folders(folder, size=224)
    if network is None:
        import timm

        network = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    # The mean and standard deviation of ImageNet's colours, which the network was trained with.
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).view(2, 3, 1, 1)
    with torch.no_grad():
        batches = torch.from_numpy(download.data).split(64)
        features = torch.cat([network((batch / 255 - mean) / std) for batch in batches])
    return {"X": features.numpy(), "y": download.target, "groups": download.groups}


def watch(_: Path) -> Arrays:
    """From the table that ships with the package."""
    table = datasets.load_watch()
    return {
        "X": table.data,
        "y": table.target,
        "groups": table.groups,
        "recording": table.recordings,
    }


def main() -> None:
    makers = {make.__name__: make for make in (watch, usc_had, hapt, speech, mnist_r, pacs)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("name", choices=makers)
    parser.add_argument("source", type=Path, nargs="?", default=Path(), help="what you downloaded")
    parser.add_argument("--data", type=Path, default=Path("data"), help="the data folder")
    args = parser.parse_args()
    args.data.mkdir(parents=True, exist_ok=True)
    np.savez_compressed(path_of(args.name, args.data), **makers[args.name](args.source))
    print(f"Wrote {path_of(args.name, args.data)}")


if __name__ == "__main__":
    main()
