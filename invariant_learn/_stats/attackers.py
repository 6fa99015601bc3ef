"""The models that try to recover an attribute: classifiers, or regressors for a quantity."""

import warnings
from collections.abc import Mapping
from math import ceil
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import f_classif
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.utils import get_tags

from .._data.attributes import quantile_edges

_TREES = 80
_FOREST_VALUES = 50_000_000
_WIDE = 32  # more columns than this can drown out one that leaks
_FEWEST_KEPT, _MOST_KEPT = 2, 256


def standardised(X: Any, train: np.ndarray, test: np.ndarray) -> tuple[Any, Any]:
    scaler = StandardScaler(with_mean=not sparse.issparse(X)).set_output(transform="default")
    return scaler.fit_transform(X[train]), scaler.transform(X[test])


def classifiers(attackers: Any, X: Any, codes: np.ndarray, seed: int) -> dict[str, Any]:
    """Return fresh classifiers by name for these standardised training rows."""
    if attackers is not None:
        return _given(attackers, is_classifier, "classifiers, such as LogisticRegression()")
    n_rows, n_groups = len(codes), len(np.unique(codes))
    # Each node of a tree holds a number for each group, so many groups need smaller trees.
    leaves = _FOREST_VALUES // (2 * _TREES * n_groups)
    forest = {"max_leaf_nodes": max(leaves, 2) if leaves < n_rows else None, "random_state": seed}
    found = {
        "linear": make_pipeline(_whitening(X), LogisticRegression(max_iter=200)),
        "MLP": MLPClassifier(**_network(n_rows, seed)),
        "neighbours": KNeighborsClassifier(min(10, ceil(n_rows / n_groups)), weights="distance"),
        "trees": ExtraTreesClassifier(_TREES, **forest),
    }
    return found | _on_best_columns(X, codes, ExtraTreesClassifier(_TREES // 2, **forest))


def regressors(attackers: Any, X: Any, values: np.ndarray, seed: int) -> dict[str, Any]:
    """Return fresh regressors by name for these standardised training rows."""
    if attackers is not None:
        return _given(attackers, is_regressor, "regressors, such as Ridge(), for a quantity")
    n_rows = len(values)
    forest = {"min_samples_leaf": 3, "max_features": 0.5 if X.shape[1] < 100 else "sqrt"}
    ridge = Ridge() if sparse.issparse(X) else RidgeCV(np.logspace(-3, 4, 8))
    found = {
        "linear": make_pipeline(_whitening(X), ridge),
        "MLP": TransformedTargetRegressor(
            MLPRegressor(**_network(n_rows, seed)), transformer=StandardScaler()
        ),
        "neighbours": KNeighborsRegressor(min(10, n_rows), weights="distance"),
        "trees": ExtraTreesRegressor(_TREES, **forest, random_state=seed),
    }
    bins = np.searchsorted(quantile_edges(values, None, 4), values)
    trees = ExtraTreesRegressor(_TREES // 2, min_samples_leaf=3, random_state=seed)
    return found | _on_best_columns(X, bins, trees)


def _given(attackers: Any, is_of_kind: Any, kind: str) -> dict[str, Any]:
    """Return clones of the user's attackers of one kind. A list may hold both kinds."""
    if not isinstance(attackers, Mapping):
        listed = list(attackers) if isinstance(attackers, list | tuple) else [attackers]
        attackers = {f"{i}: {type(a).__name__}": a for i, a in enumerate(listed, 1)}
    models = all(
        hasattr(a, "fit") and (is_classifier(a) or is_regressor(a)) for a in attackers.values()
    )
    chosen = {str(name): clone(a) for name, a in attackers.items() if models and is_of_kind(a)}
    if not chosen:
        raise ValueError(f"attackers must be scikit-learn {kind}, or None for the built-in ones.")
    return chosen


def _network(n_rows: int, seed: int) -> dict[str, Any]:
    batch = min(n_rows, 128)
    return {
        "hidden_layer_sizes": (128,),
        "learning_rate_init": 3e-3,
        "batch_size": batch,
        "max_iter": min(200, ceil(1500 * batch / n_rows)),
        "random_state": seed,
    }


def _whitening(X: Any) -> FunctionTransformer:
    """Scale every direction up, since a group can hide in a tiny difference of two columns."""
    if sparse.issparse(X):
        return FunctionTransformer()
    _, spread, directions = np.linalg.svd(X, full_matrices=False)
    spread = np.maximum(spread / np.sqrt(len(X)), 1e-6)
    return FunctionTransformer(lambda rows: np.asarray(rows) @ (directions.T / spread))


def _on_best_columns(X: Any, codes: np.ndarray, model: Any) -> dict[str, Any]:
    """Return, for wide rows, an attacker on the columns whose mean or spread tells most."""
    if X.shape[1] <= _WIDE:
        return {}
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):  # constant columns
        strength, p = np.nan_to_num(
            [f_classif(rows, codes) for rows in (X, abs(X))], nan=-1
        ).swapaxes(0, 1)
    telling = np.count_nonzero(((p >= 0) & (p < 0.1 / X.shape[1])).any(0))
    order = np.argsort(-strength.max(0), kind="stable")
    # Where most columns tell, the other attackers do well: this one then tries the very best.
    kept = order[: np.clip(telling if telling < X.shape[1] / 2 else 8, _FEWEST_KEPT, _MOST_KEPT)]
    pick = FunctionTransformer(
        lambda rows: rows[:, kept].toarray() if sparse.issparse(rows) else rows[:, kept]
    )
    return {"trees on the best columns": make_pipeline(pick, model)}


def trained(attacker: Any, X: Any, target: np.ndarray, X_test: Any) -> tuple[Any, Any]:
    """Train an attacker, and return it with the test rows in the form that it takes."""
    if sparse.issparse(X) and not get_tags(attacker).input_tags.sparse:
        X, X_test = X.toarray(), X_test.toarray()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes is greater")
        # The MLP swallows Ctrl-C, and a half-trained attacker would overstate invariance.
        warnings.filterwarnings("error", "Training interrupted by user")
        try:
            return attacker.fit(X, target), X_test
        except UserWarning as warning:
            raise KeyboardInterrupt if "interrupted" in str(warning) else warning from None


def probabilities(
    attacker: Any, X: Any, codes: np.ndarray, X_test: Any, n_groups: int
) -> np.ndarray:
    """Train a classifier, and return its probability of each group for each test row."""
    result = np.zeros((X_test.shape[0], n_groups), dtype=np.float32)
    if hasattr(attacker, "predict_proba"):
        attacker, X_test = trained(attacker, X, codes, X_test)
        result[:, np.unique(codes)] = attacker.predict_proba(X_test)
        return result
    # A bare guess cannot be corrected for the groups' sizes afterwards, so even them out first.
    own = [np.flatnonzero(codes == code) for code in np.unique(codes)]
    size = min(max(map(len, own)), 4 * len(codes) // len(own))
    rows = np.sort(np.concatenate([np.resize(part, max(size, len(part))) for part in own]))
    attacker, X_test = trained(attacker, X[rows], codes[rows], X_test)
    result[np.arange(len(result)), attacker.predict(X_test)] = 1
    return result
