"""One case of release_scale.py. It also runs in SDV's environment, so it imports late."""

import json
import sys
from collections.abc import Callable
from threading import Event, Thread
from time import process_time
from typing import Any

import numpy as np
import pandas as pd
import psutil

COLUMNS, LABELS, PEOPLE = 100, 5, 101
Steps = dict[str, Callable[[], Any]]


def table(n_rows: int) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """Return correlated float32 columns, half of them skewed, that depend on label and person."""
    rng = np.random.default_rng(0)
    y, people = (rng.integers(size, size=n_rows, dtype=np.int8) for size in (LABELS, PEOPLE))
    label, person, mix = (rng.normal(size=(size, COLUMNS)) for size in (LABELS, PEOPLE, COLUMNS))
    X = np.empty((n_rows, COLUMNS), dtype=np.float32)
    for start in range(0, n_rows, 5000):
        rows = slice(start, start + 5000)
        part = rng.normal(size=X[rows].shape) @ mix / 10 + label[y[rows]] + person[people[rows]] / 2
        X[rows] = np.hstack([part[:, : COLUMNS // 2], np.exp(part[:, COLUMNS // 2 :] / 2)])
    return pd.DataFrame(X, columns=[f"x{i}" for i in range(COLUMNS)], copy=False), y, people


def ours(keep: str) -> Callable[..., Steps]:
    from invariant_learn import SurrogateAnonymizer

    def steps(X: pd.DataFrame, y: np.ndarray, people: np.ndarray) -> Steps:
        model, made = SurrogateAnonymizer(keep), []
        return {
            "fit": lambda: model.fit(X, y, people),
            "transform": lambda: model.transform(X, y, people),
            "release": lambda: made.append(model.release(X, y, people)),
            "audit": lambda: made[0].audit,
        }

    return steps


def diaries(n_rows: int) -> tuple[pd.DataFrame, None, np.ndarray]:
    """Return 100 days of 20 columns for each person."""
    rng, (people, day) = np.random.default_rng(0), np.divmod(np.arange(n_rows, dtype=np.int32), 100)
    levels, shared = rng.normal(size=(19, people[-1] + 1)), rng.normal(size=n_rows)
    columns = {
        f"x{i}": own[people] + shared + rng.normal(size=n_rows) for i, own in enumerate(levels)
    }
    return pd.DataFrame({"day": day.astype(int)} | columns, copy=False), None, people


def cohort(time_column: str) -> Callable[..., Steps]:
    from invariant_learn import CohortSynthesizer

    def steps(X: pd.DataFrame, y: None, people: np.ndarray) -> Steps:
        model = CohortSynthesizer(time_column)
        return {
            "fit": lambda: model.fit(X, groups=people),
            "sample": lambda: model.sample(model.n_people_),
        }

    return steps


def sdv(distribution: str) -> Callable[..., Steps]:
    from sdv.metadata import Metadata
    from sdv.single_table import GaussianCopulaSynthesizer

    def steps(X: pd.DataFrame, y: np.ndarray, people: np.ndarray) -> Steps:
        described = {"columns": {name: {"sdtype": "numerical"} for name in X}}
        metadata = Metadata.load_from_dict({"tables": {"table": described}})
        models = [
            GaussianCopulaSynthesizer(metadata, default_distribution=distribution)
            for _ in range(LABELS)
        ]
        return {
            "fit": lambda: [m.fit({"table": X[y == i]}) for i, m in enumerate(models)],
            "release": lambda: [m.sample(int((y == i).sum())) for i, m in enumerate(models)],
        }

    return steps


def main(library: str, setting: str, n_rows: str) -> None:
    """Print the CPU seconds of each step, and the peak memory with X as a multiple of X."""
    steps, process = (
        {"ours": ours, "sdv": sdv, "cohort": cohort}[library](setting),
        psutil.Process(),
    )
    samples, done = [process.memory_info().rss], Event()

    def watch() -> None:
        while not done.wait(0.02):
            samples.append(process.memory_info().rss)

    Thread(target=watch, daemon=True).start()
    figures = {}
    study = (diaries if library == "cohort" else table)(int(n_rows))
    for name, step in steps(*study).items():
        start = process_time()
        step()
        figures[name] = process_time() - start
    done.set()
    figures["peak / X"] = (max(samples) - samples[0]) / study[0].memory_usage().sum()
    print(json.dumps(figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
