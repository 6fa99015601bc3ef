"""Readers for downloaded sensors, images and speech, and the paper's domains made from them.

A reader takes the folder that the user unpacked, and returns a ``Bunch``. It says what it expected
if the folder is the wrong one, and names any file that it cannot read.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import ndimage
from scipy.io import loadmat, wavfile
from sklearn.utils import Bunch

from .._base.extras import require
from ._windows import make_windows

Folder = str | PathLike[str]

_USC_ACTIVITIES = dict(
    enumerate(
        (
            *(f"walking_{way}" for way in ("forward", "left", "right", "upstairs", "downstairs")),
            *("running_forward", "jumping_up", "sitting", "standing", "sleeping"),
            *("elevator_up", "elevator_down"),
        ),
        start=1,
    )
)
# Opportunity: a gesture's code is 40, a digit for the verb, and three for the object.
_OPENED = {516: "door_1", 517: "door_2", 520: "fridge", 505: "dishwasher"}
_OPENED |= {519: "drawer_1", 511: "drawer_2", 508: "drawer_3"}
_GESTURES = {
    0: "null",
    408512: "clean_table",
    407521: "drink_from_cup",
    405506: "toggle_switch",
    **{406000 + code: f"open_{name}" for code, name in _OPENED.items()},
    **{404000 + code: f"close_{name}" for code, name in _OPENED.items()},
}
# Columns 1 to 133 are worn on the body. Five inertial units of 13 columns start at 37, and
# the last four of each are quaternions, which the gesture task leaves out.
_WORN = [i for i in range(1, 134) if not (37 <= i < 102 and (i - 37) % 13 >= 9)]
_HAR_SIGNALS = [f"{s}_{axis}" for s in ("total_acc", "body_acc", "body_gyro") for axis in "xyz"]
_IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff")
_SPEECH_RATE = 16_000  # samples a second
_COMMANDS = ("yes", "no", "up", "down", "left", "right", "on", "off", "stop", "go")


def _find(
    folder: Folder, pattern: str, expected: str, suffixes: tuple[str, ...] = ()
) -> list[Path]:
    """Return the matching files, without the hidden ones that archivers and systems add."""
    root = Path(folder).expanduser()
    files = sorted(
        path
        for path in root.glob(pattern)
        if path.is_file()
        and (not suffixes or path.suffix.lower() in suffixes)
        and not any(part.startswith((".", "__MACOSX")) for part in path.relative_to(root).parts)
    )
    if not files:
        contents = sorted(p.name for p in root.iterdir())[:8] if root.is_dir() else None
        problem = "is not a folder" if contents is None else f"holds {contents}"
        raise FileNotFoundError(
            f"Expected {expected}, but {root} {problem}. Pass the folder that you unpacked."
        )
    return files


@contextmanager
def _reading(path: Path, expected: str) -> Iterator[None]:
    """Turn a parser's error into one that names the file and its format."""
    try:
        yield
    except Exception as error:
        raise ValueError(
            f"Cannot read {path}: expected {expected} ({error}). Use the file as published."
        ) from error


def _read_numbers(path: Path, columns: int) -> np.ndarray:
    with _reading(path, f"{columns} numbers on each line, separated by spaces"):
        values = np.loadtxt(path, ndmin=2, dtype=np.float32, encoding="utf-8-sig")
        if values.shape[1] != columns:
            raise ValueError(f"found {values.shape[1]}")
    return values


def _join_recordings(parts: list[tuple[np.ndarray, np.ndarray, int]], sample_rate: int) -> Bunch:
    """Join the windows, labels and wearer of each recording into one data set."""
    windows, labels, wearers = zip(*parts, strict=True)
    counts = [len(part) for part in windows]
    return Bunch(
        data=np.concatenate(windows).astype(np.float32, copy=False),
        target=np.concatenate(labels),
        groups=np.repeat(wearers, counts),
        recordings=np.repeat(np.arange(len(parts)), counts),
        sample_rate=sample_rate,
    )


def read_usc_had(folder: Folder, *, size: int = 30, stride: int | None = None) -> Bunch:
    """Read USC-HAD: ``Subject<n>/a<activity>t<trial>.mat``, at 100 Hz.

    Parameters
    ----------
    folder : path
        The unpacked folder, or one above it.
    size, stride : int
        As for `make_windows`. The paper uses 30 and 15.

    Returns
    -------
    Bunch
        ``data`` (windows, 6, size): acceleration in g, then rotation in degrees a second.
        Also ``target``, ``groups`` (the wearer), ``recordings`` and ``sample_rate``.
    """
    parts = []
    for path in _find(folder, "**/Subject*/a*t*.mat", "files such as Subject1/a1t1.mat"):
        with _reading(path, "Subject<n>/a<1 to 12>t<n>.mat with six columns of sensor_readings"):
            activity = _USC_ACTIVITIES[int(path.stem[1:].partition("t")[0])]
            wearer = int(path.parent.name.removeprefix("Subject"))
            windows = make_windows(loadmat(path)["sensor_readings"], size, stride)
            if windows.shape[1] != 6:
                raise ValueError(f"found {windows.shape[1]}")
        parts.append((windows, np.full(len(windows), activity), wearer))
    return _join_recordings(parts, 100)


def read_opportunity(folder: Folder, *, size: int = 30, stride: int | None = None) -> Bunch:
    """Read Opportunity's gesture task: ``S<n>-ADL<run>.dat`` and ``S<n>-Drill.dat``, at 30 Hz.

    Parameters
    ----------
    folder : path
        The unpacked folder, or one above it.
    size, stride : int
        As for `make_windows`. The paper uses 30 and 15.

    Returns
    -------
    Bunch
        ``data`` (windows, 113, size), with NaN where a sensor dropped out; ``target``, the
        gesture at each window's last sample (17 and "null"); ``groups`` (the wearer),
        ``recordings`` and ``sample_rate``.
    """
    parts = []
    for path in _find(folder, "**/S[0-9]*-[AD]*.dat", "files such as dataset/S1-ADL1.dat"):
        values = _read_numbers(path, 250)
        with _reading(path, "one of the 17 gesture codes, or 0, in the last column"):
            codes = make_windows(values[:, -1], size, stride)[:, 0, -1]
            labels = np.array([_GESTURES[int(code)] for code in codes], dtype=str)
        wearer = int(re.findall(r"\d+", path.name)[0])
        parts.append((make_windows(values[:, _WORN], size, stride), labels, wearer))
    return _join_recordings(parts, 30)


def read_uci_har(folder: Folder) -> Bunch:
    """Read UCI HAR (Human Activity Recognition Using Smartphones), both of its splits.

    Its windows overlap by half, so a random split flatters any probe.

    Parameters
    ----------
    folder : path
        ``UCI HAR Dataset``, or the folder above it.

    Returns
    -------
    Bunch
        ``data`` (windows, 9, 128): total and body acceleration, then rotation. ``features``
        is the published table of 561 columns. Also ``target``, ``groups`` (the wearer),
        ``split`` ("train" or "test") and ``sample_rate``.
    """
    legend = _find(folder, "**/activity_labels.txt", "activity_labels.txt, train/ and test/")[0]
    with _reading(legend, "a number and a name on each line"):
        names = pd.read_csv(legend, sep=r"\s+", header=None, index_col=0)[1]
    widths = {"X": 561, "y": 1, "subject": 1} | {f"Inertial Signals/{s}": 128 for s in _HAR_SIGNALS}
    splits = []
    for split in ("train", "test"):
        files = {f"{split}/{stem}_{split}.txt": width for stem, width in widths.items()}
        tables = [_read_numbers(_find(legend.parent, f, f)[0], width) for f, width in files.items()]
        with _reading(legend.parent / split, "files of equal length, with labels in the legend"):
            if len({len(table) for table in tables}) > 1:
                raise ValueError(f"found {dict(zip(files, map(len, tables), strict=True))} lines")
            features, y, wearers, *signals = tables
            target = names.loc[y[:, 0].astype(int)].to_numpy(dtype=str)
        groups = wearers[:, 0].astype(int)
        splits.append((np.stack(signals, 1), features, target, groups, np.full(len(y), split)))
    keys = ("data", "features", "target", "groups", "split")
    return Bunch(
        **dict(zip(keys, map(np.concatenate, zip(*splits, strict=True)), strict=True)),
        sample_rate=50,
    )


def _eight_bits(grey: np.ndarray) -> np.ndarray:
    """Scale a grey image of 16 bits, or of floats from 0 to 1, to 8 bits."""
    white = 1 if grey.dtype.kind == "f" else 2**16 - 1
    if not 0 <= grey.min() <= grey.max() <= white:
        raise ValueError(f"its {grey.dtype} values should lie from 0 to {white}")
    return (grey * (255 / white)).round().astype(np.uint8)


def read_image_folders(folder: Folder, *, size: int = 224) -> Bunch:
    """Read images laid out as PACS is: ``<domain>/<class>/<image>``. Needs pillow.

    Parameters
    ----------
    folder : path
        The folder that holds the domains.
    size : int, default=224
        Each image is turned upright by its EXIF tag and resized to a square of this side.
        Grey images of 16 bits, or of floats from 0 to 1, are scaled to 8 bits.

    Returns
    -------
    Bunch
        ``data`` (rows, 3, size, size) as uint8 RGB, ``target``, ``groups`` (the domain) and
        ``files``.
    """
    pillow, operations = (require(f"PIL.{m}", "pillow", "images") for m in ("Image", "ImageOps"))
    files = _find(
        folder, "*/*/*", "<domain>/<class>/<image>, such as photo/dog/1.jpg", _IMAGE_SUFFIXES
    )
    data = np.empty((len(files), 3, size, size), dtype=np.uint8)
    for row, path in zip(data, files, strict=True):
        with _reading(path, "an image"), pillow.open(path) as image:
            upright = operations.exif_transpose(image)
            if upright.mode.startswith(("I", "F")):  # convert would clip these at 255
                upright = pillow.fromarray(_eight_bits(np.asarray(upright)))
            upright = upright.convert("RGBA")
        # On white, or a sketch drawn on a transparent sheet would come out all black.
        sheet = pillow.alpha_composite(pillow.new("RGBA", upright.size, "white"), upright)
        row[:] = np.asarray(sheet.convert("RGB").resize((size, size))).transpose(2, 0, 1)
    return Bunch(
        data=data,
        target=np.array([path.parent.name for path in files]),
        groups=np.array([path.parent.parent.name for path in files]),
        files=np.array([str(path) for path in files]),
    )


def read_speech_commands(folder: Folder, *, words: Sequence[str] = _COMMANDS) -> Bunch:
    """Read Speech Commands: ``<word>/<speaker>_nohash_<n>.wav``.

    Parameters
    ----------
    folder : path
        The folder that holds one folder for each word.
    words : sequence of str
        The words to read. The default is the ten commands.

    Returns
    -------
    Bunch
        ``data`` (clips, 16000) as int16, padded with silence to one second, ``target``,
        ``groups`` (the speaker), ``sample_rate``, and ``noises``, a dict of the recordings
        in ``_background_noise_``.
    """
    layout = "{0}/<speaker>_nohash_<n>.wav (or choose others with words=)"
    files = [path for w in words for path in _find(folder, f"{w}/*_nohash_*.wav", layout.format(w))]
    data = np.zeros((len(files), _SPEECH_RATE), dtype=np.int16)
    for row, path in zip(data, files, strict=True):
        clip = _read_wave(path)[:_SPEECH_RATE]
        row[: len(clip)] = clip
    noises = sorted(Path(folder).expanduser().glob("_background_noise_/[!.]*.wav"))
    return Bunch(
        data=data,
        target=np.array([path.parent.name for path in files]),
        groups=np.array([path.name.partition("_nohash_")[0] for path in files]),
        sample_rate=_SPEECH_RATE,
        noises={path.stem: _read_wave(path) for path in noises},
    )


def _read_wave(path: Path) -> np.ndarray:
    with _reading(path, "a mono 16-bit WAVE file at 16 kHz"):
        rate, samples = wavfile.read(path)
        if (rate, samples.dtype, samples.ndim) != (_SPEECH_RATE, np.int16, 1):
            raise ValueError(f"found {samples.dtype} of shape {samples.shape} at {rate} Hz")
    return samples


def rotate_images(images: Any, y: Any, angles: Sequence[float] = (0, 15, 30, 45, 60, 75)) -> Bunch:
    """Make one domain for each angle, in degrees anticlockwise, as MNIST-R does.

    Parameters
    ----------
    images : array-like of shape (n, height, width) or (n, channels, height, width)
    y : array-like of shape (n,)
    angles : sequence of float

    Returns
    -------
    Bunch
        ``data`` (rows, channels, height, width), ``target``, ``groups`` (the angle) and
        ``image_id``. Every image appears at every angle: split by ``image_id`` where rows
        must be independent.

    Examples
    --------
    >>> rotate_images(np.ones((5, 16, 16)), range(5), angles=(0, 30)).data.shape
    (10, 1, 16, 16)
    """
    images, y = np.asarray(images, dtype=np.float32), np.asarray(y)
    if images.ndim not in (3, 4) or len(images) != len(y):
        raise ValueError(
            "Expected images of shape (n, height, width) or (n, channels, height, width) and n "
            f"labels, got {images.shape} and {len(y)}. Reshape flat images first."
        )
    images = images[:, None] if images.ndim == 3 else images
    rotated = [ndimage.rotate(images, a, axes=(2, 3), reshape=False, order=1) for a in angles]
    return Bunch(
        data=np.concatenate(rotated),
        target=np.tile(y, len(angles)),
        groups=np.repeat(angles, len(y)),
        image_id=np.tile(np.arange(len(y)), len(angles)),
    )


def _as_float(samples: Any) -> np.ndarray:
    """Return int16 or float samples as floats between -1 and 1."""
    samples = np.asarray(samples)
    return samples.astype(np.float32) / (2**15 if samples.dtype == np.int16 else 1)


def mix_noise(
    clips: Any, noise: Any, volume: tuple[float, float] = (0.0, 0.1), *, random_state: Any = None
) -> np.ndarray:
    """Add a random stretch of a noise recording to each clip.

    Parameters
    ----------
    clips : array-like of shape (n, samples)
    noise : array-like of shape (more samples,)
        Both at the same rate, as int16 or as floats between -1 and 1.
    volume : (float, float), default=(0.0, 0.1)
        Each clip's noise is multiplied by a number drawn evenly from this range.
    random_state : int or numpy Generator, optional

    Returns
    -------
    ndarray of float32 between -1 and 1

    Examples
    --------
    >>> mix_noise(np.zeros((1, 2)), np.ones(9), volume=(0.5, 0.5)).tolist()
    [[0.5, 0.5]]
    """
    clips, noise = _as_float(clips), _as_float(noise)
    if clips.ndim != 2 or noise.ndim != 1 or len(noise) < clips.shape[1]:
        raise ValueError(
            "Expected clips of shape (n, samples) and one channel of noise at least as long, "
            f"got {clips.shape} and {noise.shape}."
        )
    if max(np.abs(clips).max(), np.abs(noise).max()) > 2:
        raise ValueError("Samples must be int16, or floats between -1 and 1. Scale them first.")
    rng = np.random.default_rng(random_state)
    stretches = np.lib.stride_tricks.sliding_window_view(noise, clips.shape[1])
    added = stretches[rng.integers(len(stretches), size=len(clips))]
    added *= rng.uniform(*volume, size=(len(clips), 1)).astype(np.float32)
    return np.clip(clips + added, -1, 1)


def mfcc(clips: Any, sample_rate: int) -> np.ndarray:
    """Return 40 MFCC for each 30 ms of each clip, as `SpeechCNN` takes them. Needs librosa.

    Parameters
    ----------
    clips : array-like of shape (n, samples)
        As int16 or as floats between -1 and 1.
    sample_rate : int

    Returns
    -------
    ndarray of shape (n, 1, frames, 40)
        One second gives 33 frames.
    """
    librosa, clips = require("librosa", "librosa", "audio"), _as_float(clips)
    if clips.ndim != 2:
        raise ValueError(f"clips must have the shape (n, samples), not {clips.shape}.")
    frame = round(0.03 * sample_rate)
    mel = librosa.feature.melspectrogram(
        y=clips, sr=sample_rate, n_fft=frame, hop_length=frame, center=False, n_mels=40
    )
    # No top_db: it would set every clip's floor by the loudest clip in the call.
    cepstra = librosa.feature.mfcc(S=librosa.power_to_db(mel, top_db=None), n_mfcc=40)
    return np.ascontiguousarray(cepstra.transpose(0, 2, 1)[:, None], dtype=np.float32)
