"""Regression, a continuous attribute, and several attributes.

python examples/benchmarks/regression.py heart     # heart rate, hiding the wearer
python examples/benchmarks/regression.py crime     # a continuous attribute, beside fairlearn
python examples/benchmarks/regression.py fair      # the gap between groups' predictions
python examples/benchmarks/regression.py several   # sex, age, height and weight on MotionSense
"""

import argparse
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import protocol
import torch
from common import load, parser
from fairlearn.adversarial import AdversarialFairnessRegressor
from fairlearn.preprocessing import CorrelationRemover
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import RidgeCV
from sklearn.metrics import r2_score
from sklearn.model_selection import cross_val_score, train_test_split
from sklearn.preprocessing import scale

from invariant_learn import AFLRegressor, APMClassifier, APMRegressor
from invariant_learn.metrics import fairness_gap, group_errors, invariance_report

Rows = Iterator[dict[str, Any]]


def heart(args: argparse.Namespace) -> Rows:
    """Predict heart rate and hide the wearer, on protocol.py's known wearers and attackers."""
    table = pd.read_csv(args.data / "apple_watch.csv.gz")
    wearers, y = table.pop("subject").to_numpy(), table.pop("heart_rate")
    X = table.drop(columns=["age", "gender", "height", "weight"])
    for fold in range(args.repeats):
        train, known = (protocol.roles(wearers, fold) == role for role in ("train", "known"))
        for model in (APMRegressor(0), APMRegressor(), APMRegressor(2), AFLRegressor()):
            name = f"{type(model).__name__}({model.lambda_})"
            model.set_params(**args.training, random_state=fold)
            model.fit(X[train], y[train], groups=wearers[train])
            leak = protocol.best_attack(model.transform(X[known]), wearers[known])
            yield {"model": name, "R2": model.score(X[known], y[known]), "wearer named": leak}


def communities(args: argparse.Namespace) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """Return the features, the rate of violent crime, and the share of Black residents."""
    table = pd.read_csv(args.data / "communities_crime.csv.gz").iloc[:, 5:].dropna(axis=1)
    y, share = (table.pop(name).to_numpy() for name in ("ViolentCrimesPerPop", "racepctblack"))
    return table, y, share


def fair(args: argparse.Namespace) -> Rows:
    """Measure the gap between predictions for communities above and below the median share."""
    X, y, share = communities(args)
    groups = np.where(share > np.median(share), "high", "low")
    for seed in range(args.repeats):
        train, test = train_test_split(np.arange(len(y)), train_size=0.7, random_state=seed)
        for lambda_ in (0, 1, 4, 16):
            model = APMRegressor(lambda_, conditional=False, **args.training, random_state=seed)
            predicted = model.fit(X.iloc[train], y[train], groups[train]).predict(X.iloc[test])
            scored = y[test], predicted, groups[test]
            row = {"model": f"APMRegressor({lambda_})", "R2": r2_score(*scored[:2])}
            row["gap"] = fairness_gap(*scored, constraint="distribution")
            errors = group_errors(*scored)[["bias", "error"]].unstack()
            yield row | {", ".join(names): value for names, value in errors.items()}


def crime(args: argparse.Namespace) -> Rows:
    """Predict crime and hide the share of Black residents, which a forest tries to recover.

    The forest learns from the training rows, and again from test rows. The higher R2 counts.
    """
    table, y, share = communities(args)
    for seed in range(args.repeats):
        train, test = train_test_split(np.arange(len(y)), train_size=0.7, random_state=seed)
        X = ((table - table.iloc[train].mean()) / table.iloc[train].std()).to_numpy()
        for name, features, predicted in crime_models(X, y, share, train, seed, args):
            forest = RandomForestRegressor(50, min_samples_leaf=3, max_features=0.5, random_state=0)
            among_test = cross_val_score(forest, features[test], share[test], cv=3).mean()
            from_train = forest.fit(features[train], share[train]).score(
                features[test], share[test]
            )
            yield {
                "model": name,
                "R2": r2_score(y[test], predicted[test]),
                "attribute's R2": max(among_test, from_train),
            }


def crime_models(
    X: np.ndarray, y: np.ndarray, share: np.ndarray, train: np.ndarray, seed: int, args: Any
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Yield each method's name, and its features and predictions for all rows."""
    with_share = np.column_stack([share, X])
    removed = (
        CorrelationRemover(sensitive_feature_ids=[0]).fit(with_share[train]).transform(with_share)
    )
    for name, features in (("raw table, ridge", X), ("CorrelationRemover, ridge", removed)):
        ridge = RidgeCV(np.logspace(-1, 4, 11)).fit(features[train], y[train])
        yield name, features, ridge.predict(features)
    for lambda_ in (0, 0.25, 0.5, 1, 2, 4, 16):
        model = APMRegressor(lambda_, conditional=False, continuous=True, **args.training)
        model.set_params(random_state=seed).fit(X[train], y[train], groups=share[train])
        yield f"APMRegressor({lambda_})", model.transform(X), model.predict(X)
    for alpha in (0.1, 0.3, 1, 3):
        for epochs, rate in [(1, 1e-3)] if args.quick else [(10, 1e-3), (20, 1e-4), (60, 1e-4)]:
            peer = AdversarialFairnessRegressor(
                backend="torch",
                predictor_model=[256, "relu", 16, "relu"],
                adversary_model=[128, "relu"],
                alpha=alpha,
                epochs=epochs,
                learning_rate=rate,
                batch_size=128,
                shuffle=True,
                random_state=seed,
            ).fit(X[train], scale(y[train]), sensitive_features=scale(share[train]))
            hidden = torch.nn.Sequential(*peer.backendEngine_.predictor_model.layers_[:4])
            features = hidden(torch.tensor(X).float()).detach().numpy()
            predicted = peer.predict(X).ravel() * y[train].std() + y[train].mean()
            name = f"AdversarialFairnessRegressor, alpha {alpha}, {epochs} epochs at {rate}"
            yield name, features, predicted


def several(args: argparse.Namespace) -> Rows:
    """Predict the activity and hide four attributes, on held-out rows of all 24 wearers.

    The attacker of an attribute is scored on wearers that it has not seen.
    """
    X, y, wearers = load("motionsense", args.data)
    people = pd.read_csv(args.data / "motionsense_subjects.csv", index_col="code")
    attributes = people.loc[wearers, ["gender", "age", "height", "weight"]].reset_index(drop=True)
    quantities = ["age", "height", "weight"]
    all_attributes = {"continuous": quantities, "attribute_weights": "equal"}
    gender = all_attributes | {"attribute_weights": dict.fromkeys(attributes, 0) | {"gender": 4}}
    models = {
        "plain network": (APMClassifier(0), wearers),
        "the wearer": (APMClassifier(), wearers),
        "each attribute": (APMClassifier(**all_attributes), attributes),
        "gender alone": (APMClassifier(**gender), attributes),
    }
    for seed in range(args.repeats):
        train = np.random.default_rng(seed).random(len(y)) < 0.6
        for name, (model, groups) in models.items():
            model.set_params(**args.training, random_state=seed).fit(
                X[train], y[train], groups[train]
            )
            report = invariance_report(
                model.transform(X[~train]),
                wearers[~train],
                attributes=attributes[~train],
                continuous=quantities,
                rows_per_group=(),
                max_rows=720 if args.quick else 2400,
                random_state=seed,
                verbose=False,
            )
            leaks = {a: report.best(f"{a}, on unseen groups").accuracy for a in attributes}
            accuracy = {"activity": model.score(X[~train], y[~train])}
            yield {"model": name} | accuracy | {"wearer": report.best().accuracy} | leaks


def main() -> None:
    options = parser(__doc__)
    options.add_argument("what", choices=["heart", "crime", "fair", "several"])
    options.add_argument("--repeats", type=int, default=4, help="folds or random splits")
    args = options.parse_args()
    args.training = {"max_epochs": 1} if args.quick else {}
    args.repeats = 1 if args.quick else args.repeats
    jobs = {"heart": heart, "crime": crime, "fair": fair, "several": several}
    rows = pd.DataFrame(jobs[args.what](args))
    print(rows.groupby("model", sort=False).mean().round(3).to_string())


if __name__ == "__main__":
    main()
