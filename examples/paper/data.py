"""The experiments' inputs: arrays from the data folder, or small stand-ins in quick mode."""

from functools import cache
from pathlib import Path

import numpy as np
from scipy.ndimage import zoom
from sklearn.datasets import load_digits

from invariant_learn import datasets

Arrays = tuple[np.ndarray, np.ndarray, np.ndarray]
# The data sets whose file is not NAME.npz.
FILES = {
    "pacs": "pacs_resnet18.npz",
    "speech": "speech_commands.npz",
    "usc_windows": "usc_had.npz",
    "opportunity": "OpportunityUCIDataset",
}
# A speech domain is one background noise in one range of volumes, such as "tap+".
NOISES = {"dishes": "doing_the_dishes", "tap": "running_tap"}
VOLUMES = {"": (0.0, 0.1), "+": (0.1, 0.2)}
WINDOW, STRIDE = 30, 15  # of the sensor data, in samples
MAX_WINDOWS = 12_000


def path_of(name: str, folder: Path) -> Path:
    return folder / FILES.get(name, f"{name}.npz")


@cache
def load(name: str, folder: Path | None) -> Arrays:
    """Return X, y and the domains. With no folder, return a stand-in of the same form."""
    if folder is None:
        return _stand_in(name)
    if name == "opportunity":
        windows = datasets.read_opportunity(path_of(name, folder), stride=STRIDE)
        return _subsample(windows.data, windows.target, windows.groups)
    stored = np.load(path_of(name, folder))
    if name == "speech":
        return _noise_domains(stored["X"], stored["y"], {k: stored[v] for k, v in NOISES.items()})
    if name == "usc_windows":
        # Each stored window of 128 samples is cut into several of the paper's length.
        short = np.stack([datasets.make_windows(w.T, WINDOW, STRIDE) for w in stored["windows"]])
        y, groups = (stored[key].repeat(short.shape[1]) for key in ("y", "groups"))
        return _subsample(short.reshape(-1, *short.shape[2:]), y, groups)
    return stored["X"].astype(np.float32), stored["y"], stored["groups"]


def _subsample(X: np.ndarray, y: np.ndarray, groups: np.ndarray) -> Arrays:
    keep = np.random.default_rng(0).permutation(len(y))[:MAX_WINDOWS]
    return X[keep].astype(np.float32), y[keep], groups[keep]


def _noise_domains(clips: np.ndarray, y: np.ndarray, noises: dict[str, np.ndarray]) -> Arrays:
    """Give each of the four domains its own quarter of the one-second clips."""
    rng = np.random.default_rng(0)
    groups = rng.permutation(np.resize([n + v for n in NOISES for v in VOLUMES], len(y)))
    X = np.empty((len(y), 1, 33, 40), dtype=np.float32)
    for name, noise in noises.items():
        for sign, volume in VOLUMES.items():
            in_domain = groups == name + sign
            mixed = datasets.mix_noise(clips[in_domain], noise, volume, random_state=rng)
            X[in_domain] = datasets.mfcc(mixed, sample_rate=clips.shape[1])
    return X, y, groups


def _stand_in(name: str) -> Arrays:
    """Return a few rows that need no download, shaped as the data set's network expects."""
    rng = np.random.default_rng(0)
    if name == "mnist_r":
        digits = load_digits()
        rotated = datasets.rotate_images(
            zoom(digits.images[:40], (1, 2, 2)), digits.target[:40] % 2
        )
        return rotated.data, rotated.target, rotated.groups
    if name == "speech":
        pitch = np.resize([300, 900], 96)
        clips = 0.3 * np.sin(2 * np.pi * pitch[:, None] * np.arange(8000) / 8000)
        return _noise_domains(clips, pitch, {n: rng.uniform(-1, 1, 9000) for n in NOISES})
    watch = datasets.load_watch()
    X, y, groups = watch.data[::6], watch.target[::6], watch.groups[::6]
    if name in ("usc_windows", "opportunity"):
        X = X[:, :60].reshape(-1, 2, WINDOW)
    return X, y, groups % 4
