"""Run an ONNX model beside Python, before it is written."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from .._base.extras import require
from .._base.warnings import quiet, warn_result
from .._data.tables import Table, take
from .converted import ADVICE, Converted

_FEWEST_ROWS, _MOST_ROWS = 100, 2000
_AGREEING = 0.99
_TOLERANCE = 0.05  # of a class's score, or in standard deviations of a prediction


def chosen_rows(X: Table) -> Any:
    """Return the rows of X to check on, evenly spread if there are many."""
    n_rows = X.shape[0]
    if n_rows < _FEWEST_ROWS:
        raise ValueError(
            f"check_rows has {n_rows} rows. Pass {_FEWEST_ROWS} or more. They may be anybody's, "
            "such as the training rows."
        )
    return take(X, np.linspace(0, n_rows - 1, min(n_rows, _MOST_ROWS), dtype=int))


def check_agreement(
    proto: Any,
    rows: np.ndarray,
    X: Any,
    expected: Callable[[Any], np.ndarray],
    steps: list[Converted],
) -> None:
    """Refuse a model that differs from Python on X, of which ``rows`` is the encoding."""
    runtime = require("onnxruntime", "onnxruntime", "onnx")
    names = " and ".join(step.name for step in steps) or "this model"
    try:
        session = runtime.InferenceSession(proto.SerializeToString())
        found = session.run(None, {"X": rows})[0]
    except Exception as error:  # ONNX Runtime's errors have no narrower base
        raise ValueError(
            f"ONNX Runtime cannot run the export of {names}. {ADVICE} It said: {str(error)[:200]}"
        ) from error
    numeric = proto.graph.output[0].name == "prediction"
    if (share := _agreeing(found, expected(X), numeric)) < _AGREEING:
        raise ValueError(
            f"The ONNX export of {names} agrees with Python on only {share:.1%} of check_rows, so "
            "no file was written. " + (_causes(rows) if steps else "Try dtype='float64'.")
        )
    if not steps:
        return
    # skl2onnx sends a missing value down another branch of a forest than scikit-learn does.
    holes = np.random.default_rng(0).random(rows.shape) < 0.1
    try:
        with quiet():
            wanted = expected(_with_holes(X, holes))
    except ValueError:  # Python takes no such rows, so there is nothing to agree with
        return
    found = session.run(None, {"X": np.where(holes, np.nan, rows)})[0]
    if _agreeing(found, wanted, numeric) < _AGREEING:
        warn_result(
            f"On rows with missing values, the ONNX export of {names} decides otherwise than "
            "Python. Give the file no such rows, or fit again with a SimpleImputer as first step."
        )


def _causes(rows: np.ndarray) -> str:
    missing = "It may treat missing values otherwise: put a SimpleImputer first. "
    return f"skl2onnx converts it inexactly. {missing * bool(np.isnan(rows).any())}{ADVICE}"


def _with_holes(X: Any, holes: np.ndarray) -> Any:
    return X.mask(holes) if isinstance(X, pd.DataFrame) else np.where(holes, np.nan, X)


def _agreeing(found: np.ndarray, expected: np.ndarray, numeric: bool) -> float:
    """Return the share of rows with close outputs and, among classes, the same decision."""
    close = np.abs(found - expected) <= _TOLERANCE * (expected.std(0) if numeric else 1)
    close = close.reshape(len(close), -1).all(1)
    return float(np.mean(close if numeric else close & (found.argmax(1) == expected.argmax(1))))
