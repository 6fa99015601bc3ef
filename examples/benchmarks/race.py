"""The racing search against the full grid: 12 candidates, one wearer left out, 60 epochs.

python examples/benchmarks/race.py time     # on watch, beside scikit-learn's two searches
python examples/benchmarks/race.py regret   # on four sets; the fits are kept in --out

--grid rates varies the learning rate, so that the candidates really differ. With --jobs 1, times
are CPU seconds. Regret is the full grid's best mean accuracy, less its mean accuracy for the
chosen candidate.
"""

import argparse
from typing import Any

import numpy as np
import pandas as pd
import sklearn
from common import WEARABLE, cpu_time, load, parser
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.model_selection import GridSearchCV, HalvingGridSearchCV, LeaveOneGroupOut
from speed import GRID, timed

from invariant_learn import APMClassifier, InvariantSearchCV

GRIDS = {
    "close": GRID,
    "rates": {"lambda_": [0.1, 1, 3], "learning_rate": [1e-4, 5e-4, 3e-3, 2e-2]},
}


def model(args: argparse.Namespace) -> APMClassifier:
    return APMClassifier(max_epochs=3 if args.quick else 60, device="cpu", random_state=0)


def regret(full: Any, search: Any) -> float:
    chosen = {name: search.best_params_[name] for name in full.best_params_}
    means = full.cv_results_["mean_test_score"]
    return float(means.max() - means[full.cv_results_["params"].index(chosen)])


def times(args: argparse.Namespace) -> None:
    X, y, groups = load("watch", args.data)
    shared = {"cv": LeaveOneGroupOut(), "n_jobs": args.jobs, "refit": False}
    epochs = model(args).max_epochs
    by_epochs = {"resource": "max_epochs", "max_resources": epochs, "return_train_score": False}
    searches = {
        "GridSearchCV": GridSearchCV(model(args), GRIDS[args.grid], **shared),
        "HalvingGridSearchCV, by epochs": HalvingGridSearchCV(
            model(args), GRIDS[args.grid], **by_epochs, **shared, random_state=0
        ),
        "HalvingGridSearchCV, by rows": HalvingGridSearchCV(
            model(args), GRIDS[args.grid], **shared, return_train_score=False, random_state=0
        ),
        "InvariantSearchCV": InvariantSearchCV(model(args), GRIDS[args.grid], **shared, verbose=0),
        "InvariantSearchCV, race": InvariantSearchCV(
            model(args), GRIDS[args.grid], strategy="race", **shared, verbose=0
        ),
    }
    if args.race_only:
        searches = {name: searches[name] for name in ("GridSearchCV", "InvariantSearchCV, race")}
    sklearn.set_config(enable_metadata_routing=True)
    warm_up = sklearn.clone(searches["GridSearchCV"]).set_params(estimator__max_epochs=1)
    warm_up.fit(X, y, groups=groups)  # starts the workers
    clock = cpu_time if args.jobs == 1 else timed
    seconds = pd.DataFrame(
        {name: clock(search.fit, X, y, groups=groups) for name, search in searches.items()}
        for _ in range(args.repeats)
    )
    table = {
        "seconds": seconds.median(),
        "times as fast": seconds.rdiv(seconds["GridSearchCV"], axis=0).median(),
        "regret": {name: regret(searches["GridSearchCV"], s) for name, s in searches.items()},
    }
    print(pd.DataFrame(table).round(3).to_string())


def regrets(args: argparse.Namespace) -> None:
    for name in ["watch"] if args.quick else args.sets:
        X, y, groups = load(name, args.data)
        shared = {
            "n_jobs": args.jobs,
            "refit": False,
            "checkpoint": args.out / "race",
            "verbose": 0,
        }
        full, race = (
            InvariantSearchCV(model(args), GRIDS[args.grid], strategy=strategy, **shared).fit(
                X, y, groups
            )
            for strategy in ("grid", "race")
        )
        means = full.cv_results_["mean_test_score"]
        share = race.cv_results_["n_splits_scored"].mean() / race.n_splits_
        print(
            f"{name}: {share:.0%} of the whole fits, regret {regret(full, race):.4f}; a random "
            f"choice has {np.mean(means.max() - means):.4f}",
            flush=True,
        )


def main() -> None:
    options = parser(__doc__)
    options.add_argument("what", choices=["time", "regret"])
    options.add_argument("--grid", choices=GRIDS, default="close")
    options.add_argument("--race-only", action="store_true", help="time no other search")
    options.add_argument("--sets", nargs="+", default=WEARABLE)
    options.add_argument("--repeats", type=int, default=3)
    options.add_argument("--jobs", type=int, default=2)
    args = options.parse_args()
    (times if args.what == "time" else regrets)(args)


if __name__ == "__main__":
    main()
