"""A regressor for a new wearer: its error and its intervals, beside MAPIE's.

python examples/benchmarks/wearers_regression.py               # heart rate and Parkinson's
python examples/benchmarks/wearers_regression.py --unlabelled  # whether unlabelled rows would help
"""

import argparse
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from common import parser
from sklearn.base import clone
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import GroupKFold, GroupShuffleSplit, cross_val_predict

from invariant_learn import GroupAdapter

Rows = Iterator[dict[str, Any]]
N_DRAWS = 5


def load(name: str, args: argparse.Namespace) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """Return X, y and the people. Each person's rows are in order of time."""
    table = pd.read_csv(args.data / f"{name}.csv.gz")
    if name == "apple_watch":
        y, people = table.pop("heart_rate"), table.pop("subject")
    else:
        table = table.sort_values(["subject#", "test_time"]).drop(columns="motor_UPDRS")
        y, people = table.pop("total_UPDRS"), table.pop("subject#")
    return pd.get_dummies(table, dtype=float), y.to_numpy(), people.to_numpy()


def calibrations(X: pd.DataFrame, rng: np.random.Generator) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the names of ways to label a person's rows, and which rows each labels."""
    yield "none", np.zeros(len(X), dtype=bool)
    for n in (3, 10, 30):
        for _ in range(N_DRAWS):
            yield f"{n} at random", rng.permutation(len(X)) < n
    yield "the first 10", np.arange(len(X)) < 10
    if "test_time" in X:
        week = X["test_time"].to_numpy() - X["test_time"].min()
        yield "the first 3 weeks", week < 17


def split_conformal(inner: Any, X: pd.DataFrame, y: np.ndarray, people: np.ndarray) -> Any:
    """Return MAPIE's 90% interval, calibrated on a third of the people."""
    from mapie.regression import SplitConformalRegressor

    train, held = next(GroupShuffleSplit(test_size=1 / 3, random_state=0).split(X, y, people))
    model = SplitConformalRegressor(clone(inner), confidence_level=0.9, prefit=False)
    return model.fit(X.to_numpy()[train], y[train]).conformalize(X.to_numpy()[held], y[held])


def adapted(inner: Any, X: pd.DataFrame, y: np.ndarray, people: np.ndarray, seed: int) -> Rows:
    """Yield a line for each new person and calibration."""
    rng = np.random.default_rng(seed)
    for train, test in GroupKFold(4, shuffle=True, random_state=seed).split(X, y, people):
        start = time.process_time()
        model = GroupAdapter(inner, random_state=seed).fit(X.iloc[train], y[train], people[train])
        seconds = time.process_time() - start
        peer = split_conformal(inner, X.iloc[train], y[train], people[train])
        for person in np.unique(people[test]):
            own, truth = X[people == person], y[people == person]
            before = np.abs(truth - model.predict(own))
            found = [("MAPIE", truth != truth, peer.predict_interval(own.to_numpy())[1][..., 0])]
            for name, known in calibrations(own, rng):
                personal = model.adapt(own, np.where(known, truth, np.nan))
                found.append((name, known, personal.predict_interval(own, confidence=0.9)))
            for name, known, limits in found:
                (low, high), later = limits[~known].T, truth[~known]
                yield {
                    "labels": name,
                    "person": person,
                    "before": before[~known].mean(),
                    "after": np.abs(later - (low + high) / 2).mean(),
                    "covered": ((low <= later) & (later <= high)).mean(),
                    "width": (high - low).mean(),
                    "fit": seconds,
                }


def summary(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the means over people, and the worst person of each measure."""
    each = rows.groupby(["labels", "person"], sort=False).mean()
    table = each.groupby("labels", sort=False).mean()
    table.insert(2, "cut", 1 - table["after"] / table["before"])
    worst = pd.DataFrame({"cut": 1 - each["after"] / each["before"], "covered": each["covered"]})
    return table.join(worst.groupby("labels").min().add_prefix("worst "))


def unlabelled(inner: Any, X: pd.DataFrame, y: np.ndarray, people: np.ndarray, seed: int) -> Rows:
    """Predict held-out residuals from a row's ranks, and also from the person's mean ranks."""
    folds = {"groups": people, "cv": GroupKFold(4, shuffle=True, random_state=seed)}
    predicted = cross_val_predict(inner, X, y, **folds)
    residuals, ranks = y - predicted, X.assign(predicted=predicted).rank(pct=True)
    means = ranks.groupby(people).transform("mean")
    yield {"features": "none", "model": "inner", "error": np.abs(residuals).mean()}
    tables = {"the row": ranks, "and the person's rows": np.hstack([ranks, ranks - means])}
    trees = ExtraTreesRegressor(30, min_samples_leaf=30, max_features=0.5, random_state=0)
    for name, table in tables.items():
        for model in (Ridge(100), trees):
            left = residuals - cross_val_predict(model, table, residuals, **folds)
            yield {"features": name, "model": type(model).__name__, "error": np.abs(left).mean()}


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--sets", nargs="+", default=["apple_watch", "parkinsons_updrs"])
    options.add_argument("--repeats", type=int, default=3, help="ways to deal the people to folds")
    options.add_argument("--unlabelled", action="store_true")
    args = options.parse_args()
    inner = HistGradientBoostingRegressor(max_iter=5 if args.quick else 100, random_state=0)
    run = unlabelled if args.unlabelled else adapted
    for name in args.sets:
        data, seeds = load(name, args), range(1 if args.quick else args.repeats)
        rows = pd.DataFrame(row for seed in seeds for row in run(inner, *data, seed))
        table = rows.groupby(["features", "model"]).mean() if args.unlabelled else summary(rows)
        print(f"\n{name}\n{table.round(3).to_string()}", flush=True)


if __name__ == "__main__":
    main()
