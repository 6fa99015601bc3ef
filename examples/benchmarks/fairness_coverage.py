"""How often an interval holds the truth, and how often `confidence` keeps its promise.

python examples/benchmarks/fairness_coverage.py rows     # whole fits on independent rows
python examples/benchmarks/fairness_coverage.py people   # whole fits on repeated measures
python examples/benchmarks/fairness_coverage.py rates    # group_rates and group_errors alone

A fit's true gap is found on 100,000 more rows, each of another person.
"""

import argparse
import warnings
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from common import parser
from joblib import Memory
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold

from invariant_learn import FairClassifier, FairThresholdClassifier
from invariant_learn.metrics import fairness_gap, group_errors, group_rates

LEVEL, PROMISED, ROWS = 0.9, 0.2, 1500
CASES = {  # the constraint, and the number of groups
    "two groups": ("demographic_parity", 2),
    "four groups": ("demographic_parity", 4),
    "equalized odds": ("equalized_odds", 2),
    "boosted trees": ("equal_opportunity", 2),
    "copies and weights": ("demographic_parity", 2),
}
STUDIES = {  # the people, their rows (a number, or the median of unequal ones), and the model
    "30 x 150, trees, folds of people only": (30, 150, "trees"),
    "30 x 150, trees": (30, 150, "trees"),
    "30 x 150, network": (30, 150, "network"),
    "20 unequal, linear": (20, (40,), "linear"),
    "100 unequal, trees, odds": (100, (20,), "trees"),
    "500 unequal, linear": (500, (5,), "linear"),
}
CHANCES = {  # a person's chance of being chosen, from a standard normal trait
    "independent rows": lambda trait: 0.3 + 0 * trait,
    "people differ": lambda trait: expit(trait - 0.5),
    "all or none": lambda trait: 1.0 * (trait > 0.5),
    "near 0": lambda trait: expit(1.5 * trait - 4),
    "near 1": lambda trait: expit(1.5 * trait + 4),
    "1 in 10 is unlike the rest": lambda trait: np.where(trait > 1.28, 0.9, 0.1),
}
SIZES = ("equal", "unequal", "weighted", "follow the trait")


def draw(n_rows: int, n_groups: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    groups = rng.integers(n_groups, size=n_rows)
    X = rng.normal(size=(n_rows, 5))
    X[:, 0] += groups / (n_groups - 1)
    X[:, 1] += 2 * groups
    return X, X[:, 0] + rng.normal(0, 0.7, n_rows) > 0.5, groups


def run(case: str, seed: int) -> dict[str, float]:
    (constraint, n_groups), rng = CASES[case], np.random.default_rng(seed)
    rows, (X, y, groups) = draw(ROWS, n_groups, rng), draw(100_000, n_groups, rng)
    if case == "copies and weights":
        times, weight = rng.integers(1, 6, ROWS), rng.lognormal(0, 0.5, ROWS)
        rows = tuple(np.repeat(column, times, axis=0) for column in (*rows, weight))
    trees = HistGradientBoostingClassifier(max_iter=30)
    estimator = trees if case == "boosted trees" else LogisticRegression()
    model = FairThresholdClassifier(estimator, constraint, confidence=LEVEL, random_state=seed)
    promise = model.fit(*rows).with_max_gap(PROMISED)
    tight, loose = (
        fairness_gap(y, rule.predict(X), groups, constraint=constraint) for rule in (model, promise)
    )
    low, high = model.gap_interval_
    made = promise.gap_interval_[1] <= PROMISED
    return {"covered": low <= tight <= high, "promised": made, "broken": made and loose > PROMISED}


def rows(args: argparse.Namespace) -> None:
    cached = Memory(args.out / "cache", verbose=0).cache(run)
    for case in list(CASES)[:1] if args.quick else CASES:
        runs = pd.DataFrame([cached(case, seed) for seed in range(args.runs)])
        print(f"{case:20} of {len(runs)} runs at {LEVEL:.0%}: {runs.sum().to_dict()}", flush=True)


def draw_people(sizes: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Each person has an offset in every column, by which a model can tell them apart."""
    person = np.repeat(np.arange(len(sizes)), sizes)
    X = rng.normal(0, 0.7, (len(sizes), 5))[person] + rng.normal(0, 0.7, (len(person), 5))
    X[:, :2] += np.outer(person % 2, [1, 2])
    return X, X[:, 0] + rng.normal(0, 0.7, len(X)) > 0.5, person % 2, person


def study(case: str, seed: int) -> dict[str, Any]:
    (n_people, n_rows, kind), rng = STUDIES[case], np.random.default_rng(seed)
    spread = rng.lognormal(0, isinstance(n_rows, tuple), n_people)
    X, y, groups, person = draw_people(np.ceil(n_rows * spread).astype(int), rng)
    constraint = "equalized_odds" if "odds" in case else "demographic_parity"
    target = {"constraint": constraint, "max_gap": 0.05, "confidence": 0.95, "random_state": seed}
    inner = HistGradientBoostingClassifier(max_iter=30) if kind == "trees" else LogisticRegression()
    model = FairThresholdClassifier(inner, **target)
    if kind == "network":
        model = FairClassifier(**target, max_epochs=3)
    if "folds" in case:
        model.set_params(cv=list(GroupKFold().split(X, y, person))).fit(X, y, groups)
    else:
        model.fit(X, y, groups, people=person)
    X, y, groups, _ = draw_people(np.ones(100_000, dtype=int), rng)
    true = fairness_gap(y, model.predict(X), groups, constraint=constraint)
    low, high = model.gap_interval_
    found = {"covered": low <= true <= high, "promised": high <= 0.05}
    return found | {"broken": high <= 0.05 < true, "true gap": true, "high": high}


def people(args: argparse.Namespace) -> None:
    for case in list(STUDIES)[3:4] if args.quick else STUDIES:
        runs = pd.DataFrame([study(case, seed) for seed in range(args.runs)])
        gaps = runs[["true gap", "high"]].agg(["mean", "max"]).round(3).to_dict("list")
        print(f"{case}, of {len(runs)}: {runs.iloc[:, :3].sum().to_dict()} {gaps}", flush=True)


def draw_traits(n_people: int, sizes: str, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Return each row's person, that person's trait, and the row's weight."""
    size, trait, weight = rng.normal(size=(3, n_people))
    trait = 0.5 * size + 0.75**0.5 * trait if sizes == "follow the trait" else trait
    n_rows = np.ceil(8 * np.exp(size * (sizes != "equal"))).astype(int)
    person = np.repeat(np.arange(n_people), n_rows)
    weight = np.exp(0.5 * (sizes == "weighted") * rng.normal(weight[person]))
    return person, trait[person], weight


def rates(args: argparse.Namespace) -> None:
    """Half of a study's people are in a group. Many studies are measured at once, as groups."""
    rng, found, n_studies = np.random.default_rng(0), [], 20 if args.quick else 2000
    for n_people, sizes in product([20] if args.quick else [20, 50, 150, 500], SIZES):
        _, all_traits, all_weights = draw_traits(200 * n_studies, sizes, rng)
        person, trait, weight = draw_traits(n_studies * n_people // 2, sizes, rng)
        group, options = person // (n_people // 2), {"people": person, "sample_weight": weight}
        measured = {}
        for name, chance in CHANCES.items():
            chosen = rng.random(len(trait)) < chance(trait)
            table = group_rates(chosen, chosen, group, **options)
            measured[name] = chance(all_traits), table[["rate", "low", "high"]]
        table = group_errors(0 * trait, rng.normal(trait), group, **options)
        measured["bias"] = all_traits, table.filter(like="bias")
        measured["error"] = abs(rng.normal(all_traits)), table.filter(like="error")
        for name, (population, table) in measured.items():
            value, low, high = table.to_numpy().T
            true = np.average(population, weights=all_weights)
            width = np.median(high - low) / (3.92 * value.std())
            found.append((name, sizes, n_people, np.mean((low <= true) & (true <= high)), width))
    table = pd.DataFrame(found, columns=["case", "rows", "people", "covered", "width / spread"])
    print(table.pivot_table(index=["case", "rows"], columns="people").round(3).to_string())


def main() -> None:
    options = parser(__doc__)
    options.add_argument("what", nargs="?", default="rows", choices=["rows", "people", "rates"])
    options.add_argument("--runs", type=int, default=30, help="whole fits for each case")
    args = options.parse_args()
    args.runs = 1 if args.quick else args.runs
    warnings.filterwarnings("ignore", "max_gap=|cv is a list")
    {"rows": rows, "people": people, "rates": rates}[args.what](args)


if __name__ == "__main__":
    main()
