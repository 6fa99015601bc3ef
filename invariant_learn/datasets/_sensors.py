"""Readers for published recordings of body-worn sensors. Each returns windows."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.io import loadmat
from sklearn.utils import Bunch

from ._folders import Folder, find, reading
from ._windows import make_windows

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
# A gesture's code is 40, a digit for the verb, and three for the object.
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


def _read_numbers(path: Path, columns: int) -> np.ndarray:
    with reading(path, f"{columns} numbers on each line, separated by spaces"):
        values = np.loadtxt(path, ndmin=2, dtype=np.float32, encoding="utf-8-sig")
        if values.shape[1] != columns:
            raise ValueError(f"found {values.shape[1]}")
    return values


def _joined(parts: list[tuple[np.ndarray, np.ndarray, int]], sample_rate: int) -> Bunch:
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
    for path in find(folder, "**/Subject*/a*t*.mat", "files such as Subject1/a1t1.mat"):
        with reading(path, "Subject<n>/a<1 to 12>t<n>.mat with six columns of sensor_readings"):
            activity = _USC_ACTIVITIES[int(path.stem[1:].partition("t")[0])]
            wearer = int(path.parent.name.removeprefix("Subject"))
            windows = make_windows(loadmat(path)["sensor_readings"], size, stride)
            if windows.shape[1] != 6:
                raise ValueError(f"found {windows.shape[1]}")
        parts.append((windows, np.full(len(windows), activity), wearer))
    return _joined(parts, 100)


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
    for path in find(folder, "**/S[0-9]*-[AD]*.dat", "files such as dataset/S1-ADL1.dat"):
        values = _read_numbers(path, 250)
        with reading(path, "one of the 17 gesture codes, or 0, in the last column"):
            codes = make_windows(values[:, -1], size, stride)[:, 0, -1]
            labels = np.array([_GESTURES[int(code)] for code in codes], dtype=str)
        wearer = int(re.findall(r"\d+", path.name)[0])
        parts.append((make_windows(values[:, _WORN], size, stride), labels, wearer))
    return _joined(parts, 30)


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
    legend = find(folder, "**/activity_labels.txt", "activity_labels.txt, train/ and test/")[0]
    with reading(legend, "a number and a name on each line"):
        names = pd.read_csv(legend, sep=r"\s+", header=None, index_col=0)[1]
    wanted = {"X": 561, "y": 1, "subject": 1} | {f"Inertial Signals/{s}": 128 for s in _HAR_SIGNALS}
    splits = []
    for split in ("train", "test"):
        files = {f"{split}/{stem}_{split}.txt": width for stem, width in wanted.items()}
        tables = [_read_numbers(find(legend.parent, f, f)[0], width) for f, width in files.items()]
        with reading(legend.parent / split, "files of equal length, with labels in the legend"):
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
