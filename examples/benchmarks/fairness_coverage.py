"""How often the interval holds the true gap, and how often `confidence` keeps its promise.

Each run fits FairThresholdClassifier on made-up rows, and finds the true gap on 100,000 more.
"""

import warnings

import numpy as np
import pandas as pd
from common import parser
from joblib import Memory
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

from invariant_learn import FairThresholdClassifier
from invariant_learn.metrics import fairness_gap

LEVEL, PROMISED, ROWS = 0.9, 0.2, 1500
CASES = {  # the constraint, and the number of groups
    "two groups": ("demographic_parity", 2),
    "four groups": ("demographic_parity", 4),
    "equalized odds": ("equalized_odds", 2),
    "boosted trees": ("equal_opportunity", 2),
    "copies and weights": ("demographic_parity", 2),
}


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


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--runs", type=int, default=30, help="for each case")
    args = options.parse_args()
    warnings.filterwarnings("ignore", "max_gap=")
    cached = Memory(args.out / "cache", verbose=0).cache(run)
    for case in list(CASES)[:1] if args.quick else CASES:
        runs = pd.DataFrame([cached(case, seed) for seed in range(1 if args.quick else args.runs)])
        print(f"{case:20} of {len(runs)} runs at {LEVEL:.0%}: {runs.sum().to_dict()}", flush=True)


if __name__ == "__main__":
    main()
