"""How anonymization is measured. The attackers share no code with the library's own probe.

Each of four folds sets a quarter of the wearers aside as "new" and fits on 60% of the other
wearers' rows; their other 40% are "known". On known and on new rows, four attackers learn
from 70% of the released rows and are scored on the rest.

residual = (best attacker - floor) / (best attacker on the raw table - floor), where the floor
is the best attacker given only the true activity. Accuracy is that of a forest trained on the
released training rows.
"""

import warnings
from collections.abc import Callable

import numpy as np
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

FOLDS = 4
Attack = Callable[[np.ndarray, np.ndarray], float]


def roles(wearers: np.ndarray, fold: int) -> np.ndarray:
    """Return "train", "known" or "new" for each row."""
    rank = np.searchsorted(np.unique(wearers), wearers)
    of_known_wearers = np.where(
        np.random.default_rng(fold).random(len(rank)) < 0.6, "train", "known"
    )
    return np.where(rank % FOLDS == fold, "new", of_known_wearers)


def coarse_label(activities: np.ndarray) -> np.ndarray:
    """Return whether each activity is a still one: all that fit is told of an undeclared task."""
    names = np.char.lower(activities.astype(str))
    words = "sit", "stand", "std", "lay", "sleep", "elevator"
    return np.any([np.char.find(names, word) >= 0 for word in words], axis=0)


def one_hot(labels: np.ndarray) -> np.ndarray:
    return OneHotEncoder(sparse_output=False).fit_transform(labels[:, None])


def best_attack(released: np.ndarray, wearers: np.ndarray) -> float:
    """Return the accuracy with which the best of four attackers names a row's wearer."""
    train = np.random.default_rng(100).random(len(wearers)) < 0.7
    released, scores = released.astype(np.float64), []
    for attacker in (
        LogisticRegression(),
        MLPClassifier((128,), learning_rate_init=0.003, max_iter=100, random_state=0),
        KNeighborsClassifier(10, weights="distance"),
        ExtraTreesClassifier(60, random_state=0),
    ):
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model = make_pipeline(StandardScaler(), attacker).fit(released[train], wearers[train])
        scores.append(model.score(released[~train], wearers[~train]))
    return max(scores)


def judge(
    released: np.ndarray,
    X: np.ndarray,
    y: np.ndarray,
    wearers: np.ndarray,
    role: np.ndarray,
    attack: Attack,
) -> dict[str, float]:
    """Return accuracy and residual on known and new wearers. ``attack`` may be a cached one."""
    forest = ExtraTreesClassifier(60, random_state=0).fit(
        released[role == "train"], y[role == "train"]
    )
    figures = {}
    for part in ("known", "new"):
        rows = role == part
        leak, raw, floor = (
            attack(table[rows], wearers[rows]) for table in (released, X, one_hot(y))
        )
        figures[f"accuracy_{part}"] = forest.score(released[rows], y[rows])
        figures[f"residual_{part}"] = (leak - floor) / (raw - floor)
    return figures
