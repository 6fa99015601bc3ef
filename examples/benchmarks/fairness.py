"""Accuracy and gaps on Adult's official test split, beside fairlearn, as a mean over seeds.

It reads adult.csv.gz in the data folder: the UCI columns, `income`, and `split`.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import fairlearn_network, parser
from fairlearn.metrics import demographic_parity_difference, equalized_odds_difference
from fairlearn.reductions import DemographicParity, EqualizedOdds, ExponentiatedGradient
from joblib import Memory
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.preprocessing import StandardScaler

from invariant_learn import APMClassifier, FairClassifier

MOMENTS = {"demographic_parity": DemographicParity, "equalized_odds": EqualizedOdds}


def cases() -> Iterator[tuple[str, Any]]:
    yield "plain network", None
    for name in ("FairClassifier", "FairClassifier, money as categories", "ExponentiatedGradient"):
        for constraint in MOMENTS if "," not in name else ["demographic_parity"]:
            yield name, constraint
    for alpha in (1.0, 3.0, 6.0):
        yield "fairlearn adversarial", alpha


def measure(name: str, setting: Any, seed: int, path: Path, quick: bool) -> dict[str, float]:
    adult = pd.read_csv(path)
    train, y, sex = adult["split"] == "train", adult["income"].str.startswith(">"), adult["sex"]
    X = adult.drop(columns=["split", "income", "sex", "fnlwgt"])
    ours = {"random_state": seed, "max_epochs": 1 if quick else "auto"}
    if name == "plain network":
        predicted = APMClassifier(0, **ours).fit(X[train], y[train]).predict(X[~train])
    elif name.startswith("FairClassifier"):
        if "categories" in name:  # particular amounts matter, which trees find by themselves
            X = X.astype({"capital_gain": "category", "capital_loss": "category"})
        predicted = (
            FairClassifier(setting, **ours).fit(X[train], y[train], sex[train]).predict(X[~train])
        )
    else:
        dummies = pd.get_dummies(X, dummy_na=True, dtype=float)
        X = StandardScaler().fit(dummies[train]).transform(dummies)
        if name == "ExponentiatedGradient":
            trees = HistGradientBoostingClassifier(max_iter=2 if quick else 100, random_state=seed)
            model = ExponentiatedGradient(trees, MOMENTS[setting]())
            drawn = {"random_state": seed}
        else:
            model, drawn = (
                fairlearn_network(1 if quick else 15, alpha=setting, random_state=seed),
                {},
            )
        model.fit(X[train], y[train].astype(int), sensitive_features=sex[train])
        predicted = model.predict(X[~train], **drawn).astype(bool)
    scored = y[~train], predicted
    return {
        "accuracy": float(np.mean(predicted == y[~train])),
        "parity gap": demographic_parity_difference(*scored, sensitive_features=sex[~train]),
        "odds gap": equalized_odds_difference(*scored, sensitive_features=sex[~train]),
    }


def main() -> None:
    args = parser(__doc__).parse_args()
    cached, path = Memory(args.out / "cache", verbose=0).cache(measure), args.data / "adult.csv.gz"
    for name, setting in cases():
        runs = [
            cached(name, setting, seed, path, args.quick) for seed in range(1 if args.quick else 3)
        ]
        means = "  ".join(f"{key} {value:.3f}" for key, value in pd.DataFrame(runs).mean().items())
        print(f"{name:36} {setting or '':<19} {means}", flush=True)


if __name__ == "__main__":
    main()
