"""The tables of the fairness benchmark, their splits, and fairlearn's results on them."""

import time
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from fairlearn import reductions
from fairlearn.postprocessing import ThresholdOptimizer
from sklearn.ensemble import HistGradientBoostingClassifier

MOMENTS = {
    "demographic_parity": reductions.DemographicParity,
    "equalized_odds": reductions.EqualizedOdds,
    "equal_opportunity": reductions.TruePositiveRateParity,
}


class Rows(NamedTuple):
    X: pd.DataFrame
    y: pd.Series
    groups: pd.Series


@lru_cache(maxsize=1)
def split(table: str, by: str, seed: int, folder: Path) -> tuple[Rows, Rows]:
    """Return training and test rows. ``by`` is "sex", "race" or "sex and race"."""
    if table == "crime":
        frame = pd.read_csv(folder / "communities_crime.csv.gz").iloc[:, 5:].dropna(axis=1)
        crime, share = frame.pop("ViolentCrimesPerPop"), frame.pop("racepctblack")
        X, y, groups = frame, crime > crime.quantile(0.7), share > share.median()
        n_train = 1400
    else:
        frame = pd.read_csv(folder / "adult.csv.gz")
        X = frame.drop(columns=["split", "income", "sex", "fnlwgt"])
        X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
        y, groups = frame["income"].str.startswith(">"), frame["sex"]
        if by == "sex and race":
            groups = groups + np.where(frame["race"] == "White", ", white", ", other")
        n_train = 3000 if table == "small" else 32_561
    if table == "official":
        train = (frame["split"] == "train").to_numpy()
    else:
        train = np.random.default_rng(seed).permutation(len(X)) < n_train
    first, second = (Rows(X[rows], y[rows].astype(int), groups[rows]) for rows in (train, ~train))
    return first, second


def trees(seed: int, **settings: Any) -> HistGradientBoostingClassifier:
    return HistGradientBoostingClassifier(random_state=seed, **settings)


def run_fairlearn(
    bound: float | None,
    constraint: str,
    settings: dict[str, Any],
    table: str,
    by: str,
    seed: int,
    folder: Path,
) -> tuple[np.ndarray, float]:
    """Return the test predictions and the CPU seconds of the fit.

    With a bound the method is ExponentiatedGradient, and without one ThresholdOptimizer.
    """
    train, test = split(table, by, seed, folder)
    if bound is None:
        name = constraint.replace("equal_opportunity", "true_positive_rate_parity")
        model = ThresholdOptimizer(
            estimator=trees(seed, **settings), constraints=name, predict_method="predict_proba"
        )
        needs = {"sensitive_features": test.groups}
    else:
        moment = MOMENTS[constraint](difference_bound=bound)
        model, needs = reductions.ExponentiatedGradient(trees(seed, **settings), moment), {}
    start = time.process_time()
    model.fit(train.X, train.y, sensitive_features=train.groups)
    seconds = time.process_time() - start
    return model.predict(test.X, random_state=seed, **needs), seconds
