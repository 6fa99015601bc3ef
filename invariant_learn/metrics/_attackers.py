"""The classifiers that try to recover the group."""

import warnings
from collections.abc import Mapping
from math import ceil
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

_TREES = 80
_FOREST_VALUES = 50_000_000


def choose_attackers(attackers: Any, X: np.ndarray, codes: np.ndarray, seed: int) -> dict[str, Any]:
    """Return fresh attackers by name for these standardised training rows."""
    if attackers is None:
        return _four_families(X, len(np.unique(codes)), seed)
    if not isinstance(attackers, Mapping):
        listed = list(attackers) if isinstance(attackers, list | tuple) else [attackers]
        attackers = {f"{i}: {type(a).__name__}": a for i, a in enumerate(listed, 1)}
    if not attackers or not all(hasattr(a, "fit") and is_classifier(a) for a in attackers.values()):
        raise ValueError(
            "attackers must be scikit-learn classifiers, such as LogisticRegression(), or None "
            "for the built-in ones."
        )
    return {str(name): clone(attacker) for name, attacker in attackers.items()}


def _four_families(X: np.ndarray, n_groups: int, seed: int) -> dict[str, Any]:
    batch = min(len(X), 128)
    # Each node of a tree holds a number for each group, so many groups need smaller trees.
    leaves = _FOREST_VALUES // (2 * _TREES * n_groups)
    return {
        "linear": make_pipeline(_whitening(X), LogisticRegression(max_iter=200)),
        "MLP": MLPClassifier(
            (128,),
            learning_rate_init=3e-3,
            batch_size=batch,
            max_iter=min(200, ceil(1500 * batch / len(X))),
            random_state=seed,
        ),
        "neighbours": KNeighborsClassifier(min(10, ceil(len(X) / n_groups)), weights="distance"),
        "trees": ExtraTreesClassifier(
            _TREES, max_leaf_nodes=max(leaves, 2) if leaves < len(X) else None, random_state=seed
        ),
    }


def _whitening(X: np.ndarray) -> FunctionTransformer:
    """Scale every direction up, since a group can hide in a tiny difference of two columns."""
    _, spread, directions = np.linalg.svd(X, full_matrices=False)
    spread = np.maximum(spread / np.sqrt(len(X)), 1e-6)
    return FunctionTransformer(lambda rows: np.asarray(rows) @ (directions.T / spread))


def probabilities(
    attacker: Any, X: np.ndarray, codes: np.ndarray, X_test: np.ndarray, n_groups: int
) -> np.ndarray:
    """Train an attacker, and return its probability of each group for each test row."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes is greater")
        # The MLP swallows Ctrl-C, and a half-trained attacker would overstate invariance.
        warnings.filterwarnings("error", "Training interrupted by user")
        try:
            attacker.fit(X, codes)
        except UserWarning as warning:
            raise KeyboardInterrupt if "interrupted" in str(warning) else warning from None
    result = np.zeros((len(X_test), n_groups), dtype=np.float32)
    if hasattr(attacker, "predict_proba"):
        result[:, np.unique(codes)] = attacker.predict_proba(X_test)
    else:
        result[np.arange(len(X_test)), attacker.predict(X_test)] = 1
    return result
