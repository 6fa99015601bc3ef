"""What the benchmarks share: their options, their data, and fairlearn's network."""

import argparse
from pathlib import Path
from time import process_time
from typing import Any

import numpy as np
from fairlearn.adversarial import AdversarialFairnessClassifier

from invariant_learn.datasets import load_watch

WEARABLE = ("watch", "hapt", "motionsense", "usc_had")


def parser(description: str | None) -> argparse.ArgumentParser:
    """Return a parser with the options that every benchmark has."""
    options = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawTextHelpFormatter
    )
    options.add_argument("--data", type=Path, default=Path("data"), help="see docs/data.md")
    options.add_argument("--out", type=Path, default=Path("results"), help="for figures and caches")
    options.add_argument("--quick", action="store_true", help="a tiny case, to check the script")
    return options


def load(name: str, folder: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return X, y and the wearers. "watch" falls back on the table in the package."""
    path = folder / f"{name}.npz"
    if path.exists():
        stored = np.load(path)
        return stored["X"].astype(np.float32), stored["y"], stored["groups"]
    if name != "watch":
        raise SystemExit(f"There is no {path}. See docs/data.md, or choose --sets watch.")
    watch = load_watch()
    return watch.data, watch.target, watch.groups


def fairlearn_network(epochs: int, **settings: Any) -> AdversarialFairnessClassifier:
    """Return fairlearn's adversarial model with our default layers and batch size."""
    return AdversarialFairnessClassifier(
        backend="torch",
        predictor_model=[256, "relu", 16, "relu"],
        adversary_model=[128, "relu"],
        batch_size=128,
        epochs=epochs,
        shuffle=True,
        **settings,
    )


def cpu_time(call: Any, *arguments: Any, **options: Any) -> float:
    """Return the CPU seconds that this process spends on one call."""
    start = process_time()
    call(*arguments, **options)
    return process_time() - start
