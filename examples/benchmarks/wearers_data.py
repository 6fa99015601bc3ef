"""The data of wearers.py, and the ways in which it hands a wearer's rows over."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from common import load


@dataclass(frozen=True)
class Wearers:
    name: str
    X: np.ndarray
    y: np.ndarray
    groups: np.ndarray
    recording: np.ndarray | None = None


def load_wearers(name: str, folder: Path) -> Wearers:
    if name == "wisdm":
        table = pd.read_csv(folder / "wisdm.csv.gz")
        y, groups = table.pop("activity").to_numpy(dtype=str), table.pop("user").to_numpy()
        return Wearers(name, table.to_numpy(dtype=np.float32), y, groups)
    path = folder / f"{name}.npz"
    recording = np.load(path).get("recording") if path.exists() else None
    return Wearers(name, *load(name, folder), recording)


def calls(y: np.ndarray, seed: int) -> dict[str, list[np.ndarray]]:
    """Return, for each scenario, which of a wearer's shuffled rows go into each call."""
    rng = np.random.default_rng(seed)
    shuffled, activities = rng.permutation(len(y)), rng.permutation(np.unique(y))

    def by_activity(at_a_time: int) -> list[np.ndarray]:
        together = np.array_split(activities, len(activities) // at_a_time or 1)
        return [shuffled[np.isin(y[shuffled], some)] for some in together]

    # A few activities make up most of a real day.
    rates = rng.exponential(size=len(activities)) ** 2
    kept = rng.random(len(y)) < (rates / rates.max())[np.unique(y, return_inverse=True)[1]]
    return {
        "all": [shuffled],
        "twenty": np.array_split(shuffled, len(y) // 20 or 1),
        "two": by_activity(2),
        "one": by_activity(1),
        "uneven": [shuffled[kept[shuffled]]],
    }


def first_recordings(y: np.ndarray, recording: np.ndarray) -> np.ndarray:
    """Return a mask of the rows in each activity's first recording."""
    return recording == pd.Series(recording).groupby(y).transform("min").to_numpy()
