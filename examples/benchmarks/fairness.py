"""Accuracy at test gap, and the CPU time of a fit, beside fairlearn. Results are cached.

python examples/benchmarks/fairness.py official  # Adult's official split; draws the trade-off
python examples/benchmarks/fairness.py adult     # ten random splits of the same size
python examples/benchmarks/fairness.py small     # ten draws of 3,000 rows, tested on the rest
python examples/benchmarks/fairness.py crime     # ten splits of Communities and Crime
python examples/benchmarks/fairness.py network   # FairClassifier on the official split, three seeds
python examples/benchmarks/fairness.py adversary # fairlearn's network on the official split

It reads adult.csv.gz and communities_crime.csv.gz in the data folder.
"""

import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import fairlearn_network, parser
from fairness_tables import MOMENTS, run_fairlearn, split, trees
from joblib import Memory
from sklearn.preprocessing import StandardScaler

from invariant_learn import APMClassifier, FairClassifier, FairThresholdClassifier
from invariant_learn.metrics import fairness_gap
from invariant_learn.plotting import TradeoffDisplay

SHALLOW = {"max_depth": 3}
# For each table, the trees' settings, with ExponentiatedGradient's bounds for each. A bound limits
# a group's distance from the overall rate, so 0.01 is its counterpart of max_gap=0.02.
SETTINGS = {
    "official": [({}, (0.01, 0.02))],
    "adult": [({}, (0.01,))],
    "small": [({}, (0.01,))],
    "crime": [(SHALLOW, (0.01,))],
}
Result = tuple[str, np.ndarray, float]  # a name, the test predictions, and seconds


def timed_fit(model: Any, *arguments: Any, **keywords: Any) -> tuple[Any, float]:
    start = time.process_time()
    model.fit(*arguments, **keywords)
    return model, time.process_time() - start


def fit_threshold(constraint: str, settings: dict[str, Any], *where: Any) -> tuple[Any, float]:
    seed = where[2]
    model = FairThresholdClassifier(trees(seed, **settings), constraint, random_state=seed)
    return timed_fit(model, *split(*where)[0])


def run_network(name: str, setting: Any, quick: bool, *where: Any) -> tuple[np.ndarray, float]:
    (train, test), seed = split(*where), where[2]
    ours = {"random_state": seed, "max_epochs": 1 if quick else "auto"}
    X = pd.concat([train.X, test.X])
    if name == "fairlearn's network":
        dummies = pd.get_dummies(X, dummy_na=True, dtype=float)
        X = StandardScaler().fit(dummies[: len(train.y)]).transform(dummies)
        model = fairlearn_network(1 if quick else 15, alpha=setting, random_state=seed)
        keywords = {"sensitive_features": train.groups}
    else:
        if "categories" in name:  # particular amounts matter, which trees find by themselves
            X = X.astype({"capital_gain": "category", "capital_loss": "category"})
        model = FairClassifier(setting, **ours) if setting else APMClassifier(0, **ours)
        keywords = {"groups": train.groups}
    _, seconds = timed_fit(model, X[: len(train.y)], train.y, **keywords)
    return model.predict(X[len(train.y) :]), seconds


def around_trees(constraint: str, where: tuple, memory: Memory, quick: bool) -> Iterator[Result]:
    table, test = where[0], split(*where)[1]
    for settings, bounds in [({"max_iter": 3}, (0.01,))] if quick else SETTINGS[table]:
        note = ", depth 3" * (settings == SHALLOW)
        model, seconds = memory.cache(fit_threshold)(constraint, settings, *where)
        yield f"the trees alone{note}", model.estimator_.predict(test.X), np.nan
        for max_gap in (0.02, 0.03) if table == "official" else (0.02,):
            ours = model.with_max_gap(max_gap).predict(test.X)
            yield f"FairThresholdClassifier {max_gap}{note}", ours, seconds
        for bound in (*bounds, None):
            name = f"ExponentiatedGradient {bound}" if bound else "ThresholdOptimizer"
            yield name + note, *memory.cache(run_fairlearn)(bound, constraint, settings, *where)


def networks(constraint: str, where: tuple, memory: Memory, quick: bool) -> Iterator[Result]:
    cases: list[tuple[str, Any]] = [("plain network", None), ("FairClassifier", constraint)]
    if constraint == "demographic_parity" and where[1] == "sex":
        cases += [("FairClassifier, money as categories", constraint)]
    for name, setting in cases:
        yield name, *memory.cache(run_network)(name, setting, quick, *where)


def adversary(constraint: str, where: tuple, memory: Memory, quick: bool) -> Iterator[Result]:
    for alpha in (1.0, 3.0, 6.0):
        run = memory.cache(run_network)("fairlearn's network", alpha, quick, *where)
        yield f"fairlearn's network, alpha {alpha}", *run


def main() -> None:
    options = parser(__doc__)
    options.add_argument("part", choices=[*SETTINGS, "network", "adversary"])
    options.add_argument("--splits", type=int, default=10, help="how many random splits")
    args = options.parse_args()
    warnings.filterwarnings("ignore", ".*max_gap=")  # the test gaps below say the same
    memory = Memory(args.out / "cache", verbose=0)
    methods = {"network": networks, "adversary": adversary}.get(args.part, around_trees)
    table = args.part if methods is around_trees else "official"
    cases = [(constraint, "race" if table == "crime" else "sex") for constraint in MOMENTS]
    cases += [] if table == "crime" else [("demographic_parity", "sex and race")]
    seeds = 1 if args.quick or table == "official" else args.splits
    if methods is networks:
        seeds = 1 if args.quick else 3
    if methods is adversary:  # one run, since fairlearn gives torch the same seed whatever ours is
        cases = cases[:1]
    for constraint, by in cases:
        rows = []
        for seed in range(seeds):
            where = table, by, seed, args.data
            test = split(*where)[1]
            for name, predicted, seconds in methods(constraint, where, memory, args.quick):
                gap = fairness_gap(test.y, predicted, test.groups, constraint=constraint)
                rows.append((name, np.mean(predicted == test.y), gap, seconds))
        runs = pd.DataFrame(rows, columns=["", "accuracy", "gap", "seconds"]).groupby(
            "", sort=False
        )
        means = runs.mean().assign(worst_gap=runs["gap"].max())
        print(f"\n{constraint}, {by}\n{means.round(4).to_string()}", flush=True)
    if args.part == "official" and not args.quick:
        draw(memory, args.data, args.out / "fairness.png")


def draw(memory: Memory, folder: Path, path: Path) -> None:
    model, _ = memory.cache(fit_threshold)("demographic_parity", {}, "official", "sex", 0, folder)
    TradeoffDisplay.from_fair_classifier(model).figure_.savefig(path, dpi=120)


if __name__ == "__main__":
    main()
