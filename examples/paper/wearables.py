"""Accuracy on unseen wearers: every method, two classical models, averaging and ensembles."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from data import load
from settings import METHODS, Budget, Options, make_model, method_of, split
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from table1 import tuned_accuracy
from tasks import Row, Task

DATASETS = ("watch", "hapt", "motionsense", "usc_had")
FOLDS, SEEDS = 4, 3
ENSEMBLE = -1  # in the seed column: the mean of the seeds' probabilities
UNAVERAGED = ("plain, last weights", "APM, last weights")
# The grids of the column "weight": logistic regression's C, and the trees' max_features.
CLASSICAL = {"logistic regression": (0.1, 1.0, 10.0), "boosted trees": (0.1, 0.3)}


def budget(options: Options) -> Budget:
    steps = 2 if options.quick else 3000 if options.full else 1000
    return Budget(steps, 128, (0.1, 1.0), (0.25, 0.5), overrides={"learning_rate": "auto"})


def tasks(dataset: str, options: Options) -> Iterator[Task]:
    plan, folds = budget(options), range(FOLDS)
    if options.quick:  # all four sets have the same stand-in, so one fold of the first is enough
        folds = range(1 if dataset == DATASETS[0] else 0)
    for fold, method in product(folds, (*METHODS, *UNAVERAGED, *CLASSICAL)):
        weights = CLASSICAL.get(method) or plan.weights(method_of(method))
        for weight in weights[: 1 if options.quick else None]:
            key = {"dataset": dataset, "domain": str(fold), "method": method, "weight": weight}
            yield Task("wearables", run, key | {"steps": plan.steps})


def fit_models(
    method: str, weight: float, plan: Budget, X: np.ndarray, y: np.ndarray, groups: np.ndarray
) -> Iterator[Any]:
    """Yield a fitted network for each seed, or the one fit of a classical model."""
    if method == "logistic regression":
        yield make_pipeline(StandardScaler(), LogisticRegression(C=weight, max_iter=2000)).fit(X, y)
    elif method == "boosted trees":
        yield HistGradientBoostingClassifier(max_features=weight, random_state=0).fit(X, y)
    else:
        for seed in range(SEEDS):
            model = make_model(method_of(method), weight, plan, len(y), seed)
            yield model.set_params(weight_averaging=method not in UNAVERAGED).fit(X, y, groups)


def run(
    options: Options, dataset: str, domain: str, method: str, weight: float, steps: int
) -> Iterator[Row]:
    X, y, groups = load(dataset, options.data)
    test = np.unique(groups, return_inverse=True)[1] % FOLDS == int(domain)
    train, valid = split(groups, test, seed=0)
    models = list(fit_models(method, weight, budget(options), X[train], y[train], groups[train]))
    for metric, rows in (("valid_accuracy", valid), ("test_accuracy", test)):
        by_seed = [model.predict_proba(X[rows]) for model in models]
        for seed, probabilities in [*enumerate(by_seed), (ENSEMBLE, np.mean(by_seed, axis=0))]:
            correct = models[0].classes_[probabilities.argmax(1)] == y[rows]
            yield {"seed": seed, "metric": metric, "value": correct.mean()}


def report(results: pd.DataFrame, options: Options) -> Iterator[tuple[str, pd.DataFrame]]:
    accuracy = tuned_accuracy(results).reset_index()
    is_ensemble = accuracy["seed"] == ENSEMBLE
    table = accuracy[~is_ensemble].pivot_table("test_accuracy", "method", "dataset")
    by_seed = accuracy[~is_ensemble].pivot_table("test_accuracy", "method", "seed")
    table["mean"], table["sd over seeds"] = table.mean(axis=1), by_seed.std(axis=1)
    table["ensemble"] = accuracy[is_ensemble].groupby("method")["test_accuracy"].mean()
    yield "Accuracy on unseen wearers", table.sort_values("mean", ascending=False).round(2)
