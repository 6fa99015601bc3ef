"""The models with which the probe and the audit try to recover a group or a quantity.

`make_attackers` builds a set whose members fail in different ways: a linear model, an MLP, nearest
neighbours and extra trees. `predictions` and `probabilities` train any one of them.
"""

import warnings
from collections.abc import Mapping
from functools import partial
from math import ceil
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, sparse
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin, clone, is_classifier, is_regressor
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import f_classif
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.tree import ExtraTreeClassifier
from sklearn.utils import check_array, get_tags

from .._data.attributes import quantile_edges
from .._data.people import group_indices, pairs

_N_TREES, _N_TREES_ON_BEST_COLUMNS = 50, 30
_MAX_FOREST_VALUES = 50_000_000  # bounds a forest's memory
_WIDE = 32  # more columns than this can drown out one that leaks
_MIN_BEST_COLUMNS, _MAX_BEST_COLUMNS = 2, 256
_MLP_STEPS = 1500


def row_ids(X: np.ndarray) -> np.ndarray:
    """Return a code for each row, which equal rows share."""
    whole_rows = np.ascontiguousarray(X).view(np.dtype((np.void, X.itemsize * X.shape[1])))
    return np.unique(whole_rows.ravel(), return_inverse=True)[1]


class Forest(ClassifierMixin, BaseEstimator):
    """Grows the very trees of `ExtraTreesClassifier`, but checks the rows and settings only once.

    On the few hundred rows of a probe, making and checking each tree costs more than growing it.
    """

    def __init__(
        self,
        n_estimators: int,
        min_samples_split: int = 2,
        max_leaf_nodes: int | None = None,
        random_state: int = 0,
    ) -> None:
        self.n_estimators, self.random_state = n_estimators, random_state
        self.min_samples_split, self.max_leaf_nodes = min_samples_split, max_leaf_nodes

    def fit(self, X: Any, y: np.ndarray) -> "Forest":
        self.classes_, codes = np.unique(y, return_inverse=True)
        X, random = check_array(X, dtype=np.float32), np.random.RandomState(self.random_state)
        options = {
            "min_samples_split": self.min_samples_split,
            "max_leaf_nodes": self.max_leaf_nodes,
        }
        weight = None
        if self.min_samples_split == 2:  # then copies of a row act just as a weight does
            _, first, weight = np.unique(pairs(row_ids(X), codes), True, return_counts=True)
            X, codes = X[first], codes[first]
        self.trees_ = []
        with config_context(skip_parameter_validation=True):
            for seed in random.randint(2**31 - 1, size=self.n_estimators):
                random.seed(seed)  # far quicker than a new generator
                tree = ExtraTreeClassifier(random_state=random, **options)
                self.trees_.append(tree.fit(X, codes, weight, check_input=False).tree_)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        X = check_array(X, dtype=np.float32)
        return np.asarray(sum(tree.predict(X) for tree in self.trees_)) / len(self.trees_)


# For the audit's many fits on thousands of rows.
quick_forest = partial(ExtraTreesClassifier, 50, min_samples_leaf=2)


def standardised(X: Any, train: np.ndarray, test: np.ndarray) -> tuple[Any, Any]:
    """Return the training and test rows of X, scaled by the training rows' statistics."""
    scaler = StandardScaler(with_mean=not sparse.issparse(X)).set_output(transform="default")
    return scaler.fit_transform(X[train]), scaler.transform(X[test])


def make_attackers(
    estimators: Any, X: Any, target: np.ndarray, continuous: bool, seed: int
) -> dict[str, Any]:
    """Return fresh classifiers, or regressors, by name for these standardised training rows.

    They are clones of the user's ``estimators``, or with None the built-in ones. Dense rows get
    no MLP here, since the probe trains those of all splits as one stack.
    """
    if estimators is not None:
        return _clones(estimators, continuous)
    n_rows, batch = len(target), min(len(target), 128)
    network = (MLPRegressor if continuous else MLPClassifier)(
        hidden_layer_sizes=(128,),
        learning_rate_init=3e-3,
        batch_size=batch,
        max_iter=min(200, ceil(_MLP_STEPS * batch / n_rows)),
        random_state=seed,
    )
    if continuous:
        linear = Ridge() if sparse.issparse(X) else RidgeCV(np.logspace(-3, 4, 8))
        network = TransformedTargetRegressor(network, transformer=StandardScaler())
        neighbours = KNeighborsRegressor(min(10, n_rows), weights="distance")
        forest = partial(ExtraTreesRegressor, min_samples_leaf=3, random_state=seed)
        trees = forest(_N_TREES, max_features=0.5 if X.shape[1] < 100 else "sqrt")
    else:
        linear, n_groups = LogisticRegression(max_iter=200), len(np.unique(target))
        neighbours = KNeighborsClassifier(min(10, ceil(n_rows / n_groups)), weights="distance")
        # Each node of a tree holds a number for each group, so many groups need smaller trees.
        leaves = _MAX_FOREST_VALUES // (2 * _N_TREES * n_groups)
        limit = max(leaves, 2) if leaves < n_rows else None
        kind = ExtraTreesClassifier if sparse.issparse(X) else Forest
        forest = partial(kind, max_leaf_nodes=limit, random_state=seed)
        # Leaves of a few rows are quicker and steadier, unless a group has hardly more.
        forest = partial(forest, min_samples_split=int(np.clip(n_rows / n_groups / 20, 2, 5)))
        trees = forest(_N_TREES)
    linear = make_pipeline(_whitening(X), linear)
    attackers = {"linear": linear, "MLP": network, "neighbours": neighbours, "trees": trees}
    if not sparse.issparse(X):
        del attackers["MLP"]
    if X.shape[1] > _WIDE:
        codes = np.searchsorted(quantile_edges(target, None, 4), target) if continuous else target
        selector = _best_columns(X, codes)
        attackers["trees on the best columns"] = make_pipeline(
            selector, forest(_N_TREES_ON_BEST_COLUMNS)
        )
    return attackers


def _clones(estimators: Any, continuous: bool) -> dict[str, Any]:
    """Return clones of the user's attackers that suit the target: its regressors or classifiers."""
    if not isinstance(estimators, Mapping):
        listed = list(estimators) if isinstance(estimators, list | tuple) else [estimators]
        estimators = {f"{i}: {type(a).__name__}": a for i, a in enumerate(listed, 1)}
    suits, expected = is_classifier, "classifiers, such as LogisticRegression()"
    if continuous:
        suits, expected = is_regressor, "regressors, such as Ridge(), for a quantity"
    valid = all(
        hasattr(a, "fit") and (is_classifier(a) or is_regressor(a)) for a in estimators.values()
    )
    if not valid or not any(map(suits, estimators.values())):
        raise ValueError(
            f"attackers must be scikit-learn {expected}, or None for the built-in ones."
        )
    return {str(name): clone(a) for name, a in estimators.items() if suits(a)}


def _whitening(X: Any) -> FunctionTransformer:
    """Whiten the rows, since a group can hide in a tiny difference of two columns."""
    if sparse.issparse(X):
        return FunctionTransformer()
    _, spread, directions = np.linalg.svd(X, full_matrices=False)
    spread = np.maximum(spread / np.sqrt(len(X)), 1e-6)
    return FunctionTransformer(lambda rows: np.asarray(rows) @ (directions.T / spread))


def _best_columns(X: Any, codes: np.ndarray) -> FunctionTransformer:
    """Keep the columns whose mean or spread differs most between the groups, by an F test."""
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):  # constant columns
        f_values, p_values = np.nan_to_num(
            [f_classif(rows, codes) for rows in (X, abs(X))], nan=-1
        ).swapaxes(0, 1)
    bonferroni_level = 0.1 / X.shape[1]
    n_significant = np.count_nonzero(((p_values >= 0) & (p_values < bonferroni_level)).any(0))
    order = np.argsort(-f_values.max(0), kind="stable")
    # Where most columns leak, the other attackers do well: this one then tries the best few.
    n_kept = n_significant if n_significant < X.shape[1] / 2 else 8
    kept = order[: np.clip(n_kept, _MIN_BEST_COLUMNS, _MAX_BEST_COLUMNS)]
    return FunctionTransformer(
        lambda rows: rows[:, kept].toarray() if sparse.issparse(rows) else rows[:, kept]
    )


def predictions(attacker: Any, X: Any, target: Any, X_test: Any, method: str = "predict") -> Any:
    """Train an attacker, and return its answers for the test rows."""
    if sparse.issparse(X) and not get_tags(attacker).input_tags.sparse:
        X, X_test = X.toarray(), X_test.toarray()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes is greater")
        # The MLP swallows Ctrl-C, and a half-trained attacker would overstate invariance.
        warnings.filterwarnings("error", "Training interrupted by user")
        try:
            attacker.fit(X, target)
        except UserWarning as warning:
            raise KeyboardInterrupt if "interrupted" in str(warning) else warning from None
    return getattr(attacker, method)(X_test)


def probabilities(
    attacker: Any, X: Any, codes: np.ndarray, X_test: Any, n_groups: int
) -> np.ndarray:
    """Train a classifier, and return its probability of each group for each test row."""
    result = np.zeros((X_test.shape[0], n_groups), dtype=np.float32)
    if hasattr(attacker, "predict_proba"):
        result[:, np.unique(codes)] = predictions(attacker, X, codes, X_test, "predict_proba")
        return result
    # A bare guess cannot be corrected for the groups' sizes afterwards. So oversample the small
    # groups first, up to the largest group's size or four times the mean size.
    groups = group_indices(codes)
    size = min(max(map(len, groups)), 4 * len(codes) // len(groups))
    rows = np.sort(np.concatenate([np.resize(group, max(size, len(group))) for group in groups]))
    result[np.arange(len(result)), predictions(attacker, X[rows], codes[rows], X_test)] = 1
    return result


def discriminant(X: np.ndarray, codes: np.ndarray, X_test: np.ndarray) -> np.ndarray:
    """Return the scores of a ridge-regularised linear discriminant, with equal priors."""
    means = pd.DataFrame(X).groupby(codes).mean().to_numpy()
    within, ridge = X - means[codes], 0.02 + X.shape[1] / len(X)
    covariance = within.T @ within / len(X) + ridge * np.eye(X.shape[1])
    weights = linalg.solve(covariance, means.T, assume_a="pos")
    return X_test @ weights - (means * weights.T).sum(1) / 2
