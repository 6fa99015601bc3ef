"""What the tests share: small estimators, a small table, and ways to run code and exports."""

import json
import math
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import onnxruntime
import torch

import invariant_learn as il

ROOT = Path(__file__).parents[1]
METHODS = [
    il.APMClassifier,
    il.AFLClassifier,
    il.RevGradClassifier,
    il.CrossGradClassifier,
    il.AMClassifier,
    il.CORALClassifier,
]
REGRESSORS = [il.APMRegressor, il.AFLRegressor]
ESTIMATORS = [*METHODS, *REGRESSORS, il.FairClassifier, il.Anonymizer]
# Features that leak without a penalty, to show what a penalty does.
RELU = {"bottleneck": "relu", "input_noise": 0, "group_shift": 0}


def small(kind=il.APMClassifier, **parameters):
    """Return a seeded estimator that learns `table()` in a fraction of a second."""
    quick = {"hidden_layer_sizes": (16,), "n_components": 8, "max_epochs": 10, "batch_size": 64}
    quick |= {"learning_rate": 0.01, "random_state": 0, "device": "cpu"}
    if issubclass(kind, il.InvariantClassifier | il.InvariantRegressor):  # spare the trials
        quick |= {"input_noise": 0.1, "group_shift": 0.3}
        quick |= {"temperature": 1.0} if issubclass(kind, il.InvariantClassifier) else {}
    if kind is il.FairClassifier:
        quick["max_gap"] = 0.5
    return kind(**quick | parameters)


def table(n=240, n_groups=4, n_classes=3, seed=0):
    """Column 0 tells the label, column 1 the group, and the rest are noise."""
    rng = np.random.default_rng(seed)
    y, groups = rng.integers(n_classes, size=n), rng.permutation(n) % n_groups
    X = rng.normal(size=(n, 5))
    X[:, 0] += 5 * y
    X[:, 1] += 5 * groups
    return X, y, groups


def python(code, *arguments, cwd=None):
    """Run code in a new process, and return what it printed."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True, cwd=cwd, check=False)
    assert process.returncode == 0, process.stderr
    return process.stdout


def run_onnx(path, rows):
    """Return a file's outputs in ONNX Runtime by name, and its metadata."""
    session = onnxruntime.InferenceSession(path)
    names = [output.name for output in session.get_outputs()]
    metadata = session.get_modelmeta().custom_metadata_map
    outputs = dict(zip(names, session.run(None, {"X": rows}), strict=True))
    return outputs, {key: json.loads(value) for key, value in metadata.items()}


def run_graph(model, X):
    """Return the first output of what `to_onnx` would write, without the seconds that takes."""
    with torch.no_grad():
        outputs = model._export_graph().module.eval()(torch.tensor(model.export_rows(X)))
    return (outputs[0] if isinstance(outputs, tuple) else outputs).numpy()


def shorten(monkeypatch, steps):
    """Cut max_epochs="auto" to so many steps, and all that a fit simulates or tries beforehand."""
    changes = {
        "_network.data.auto_epochs": lambda n, batch, _: math.ceil(steps / math.ceil(n / batch)),
        "_network.tuning._TRIAL_STEPS": 0,
        "_adapter.calibration.N_EPISODES": {"own": 100, "later": 40, "labelled": 40},
        "_synthesis.cohort.model._CANDIDATE_ROWS": 20_000,
        "model_selection._search.DEFAULT_LAMBDAS": [1],
        "model_selection._search.DEFAULT_GAMMAS": [0.5],
    }
    for name, value in changes.items():
        monkeypatch.setattr(f"invariant_learn.{name}", value)
