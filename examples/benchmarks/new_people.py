"""Accuracy and calibration on people whom the model never saw, beside other classifiers.

    python examples/benchmarks/new_people.py

Every model has its default settings. People are dealt into four folds, and each fold is predicted
by a model fitted on the other three. Overclaim is mean confidence minus accuracy. Seconds are the
CPU time of one fit and its predictions. Finished folds are cached in --out.
"""

import warnings
from pathlib import Path
from time import process_time
from typing import Any

import numpy as np
import pandas as pd
import protocol
from common import WEARABLE, load, parser
from joblib import Memory
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from invariant_learn import APMClassifier

MODELS = "APM", "trees", "forest", "linear", "RealMLP"
NOT_RANDOM = "trees", "linear"  # on up to 10,000 rows, so one seed is enough


def make_model(name: str, seed: int) -> Any:
    if name == "APM":
        return APMClassifier(random_state=seed)
    if name == "trees":
        return HistGradientBoostingClassifier(random_state=seed)
    if name == "forest":
        return make_pipeline(SimpleImputer(), ExtraTreesClassifier(300, random_state=seed))
    if name == "linear":
        return make_pipeline(SimpleImputer(), StandardScaler(), LogisticRegression(max_iter=500))
    from pytabkit import RealMLP_TD_Classifier

    peer = RealMLP_TD_Classifier(device="cpu", n_threads=1, random_state=seed)
    return make_pipeline(SimpleImputer(), peer)


def predict_fold(
    name: str, data_set: str, fold: int, seed: int, folder: Path
) -> tuple[pd.DataFrame, float]:
    """Return, for the rows of a fold's people, how the model did; and the CPU seconds."""
    X, labels, people = load(data_set, folder)
    y, new = np.unique(labels, return_inverse=True)[1], protocol.roles(people, fold) == "new"
    model, start = make_model(name, protocol.FOLDS * seed + fold), process_time()
    with warnings.catch_warnings(action="ignore"):
        model.fit(X[~new], y[~new], **({"groups": people[~new]} if name == "APM" else {}))
    proba = np.zeros((new.sum(), y.max() + 1))
    proba[:, model.classes_] = model.predict_proba(X[new])
    right = proba.argmax(1) == y[new]
    log_loss = -np.log(proba[np.arange(len(proba)), y[new]].clip(1e-7))
    rows = {"accuracy": right, "log loss": log_loss, "overclaim": proba.max(1) - right}
    return pd.DataFrame(rows), process_time() - start


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--sets", nargs="+", default=[*WEARABLE, "heart4", "vowel"])
    options.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    options.add_argument("--seeds", type=int, default=3)
    args = options.parse_args()
    predict, figures = Memory(args.out / "cache", verbose=0).cache(predict_fold), {}
    for seed in range(args.seeds):
        for data_set in args.sets:
            for name in [name for name in args.models if not seed or name not in NOT_RANDOM]:
                folds = [predict(name, data_set, k, seed, args.data) for k in range(protocol.FOLDS)]
                rows, seconds = zip(*folds, strict=True)
                figures[data_set, name, seed] = (
                    pd.concat(rows).assign(seconds=np.mean(seconds)).mean()
                )
    table = pd.DataFrame(figures).T.groupby(level=[0, 1], sort=False).mean()
    print(table.round(3).to_string(), end="\n\n")
    kind = ["wearable" if data_set in WEARABLE else "other" for data_set, _ in table.index]
    print(table.groupby([kind, table.index.get_level_values(1)], sort=False).mean().round(3))


if __name__ == "__main__":
    main()
