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
    table = datasets.window_features(windows).to_numpy()
    return {"X": table, "y": y, "groups": groups, "windows": windows.astype(np.float32)}


def usc_had(folder: Path) -> Arrays:
    found = datasets.read_usc_had(folder, size=256)  # halved to 128 samples at 50 Hz
    windows = decimate(found.data, 2, axis=2)
    return wearable(windows, found.target, found.groups) | {"recording": found.recordings}


def hapt(folder: Path) -> Arrays:
    """From UCI HAR, which holds the same recordings. Every second window does not overlap."""
    found = datasets.read_uci_har(folder)
    return wearable(found.data[::2, [0, 1, 2, 6, 7, 8]], found.target[::2], found.groups[::2])


def speech(folder: Path) -> Arrays:
    found = datasets.read_speech_commands(folder)
    rows = np.random.default_rng(0).permutation(len(found.target))[:4000]
    sounds = {"X": found.data[rows]} | {name: found.noises[name] for name in NOISES.values()}
    halved = {k: decimate(v, 2).clip(-32768, 32767).astype(np.int16) for k, v in sounds.items()}
    return halved | {"y": found.target[rows]}


def mnist_r(file: Path) -> Arrays:
    """From a mnist.npz with x_train and y_train: 100 of each digit, at 16 x 16."""
    mnist = np.load(file)
    rows = np.concatenate([np.flatnonzero(mnist["y_train"] == d)[:100] for d in range(10)])
    digits = torch.tensor(mnist["x_train"][rows, None] / 255)
    small = torch.nn.functional.interpolate(digits, 16, mode="bilinear", antialias=True)
    turned = datasets.rotate_images(small, mnist["y_train"][rows])
    return {"X": turned.data, "y": turned.target, "groups": turned.groups}


def pacs(folder: Path, network: Callable[[torch.Tensor], torch.Tensor] | None = None) -> Arrays:
    """The 512 pooled features of a frozen ResNet-18 on images of 224 x 224."""
    found = datasets.read_image_folders(folder, size=224)
    if network is None:
        import timm

        network = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    mean, spread = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).view(2, 3, 1, 1)
    with torch.no_grad():
        batches = torch.from_numpy(found.data).split(64)
        features = torch.cat([network((batch / 255 - mean) / spread) for batch in batches])
    return {"X": features.numpy(), "y": found.target, "groups": found.groups}


def watch(_: Path) -> Arrays:
    found = datasets.load_watch()
    return {
        "X": found.data,
        "y": found.target,
        "groups": found.groups,
        "recording": found.recordings,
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
