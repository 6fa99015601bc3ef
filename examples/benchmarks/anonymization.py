"""Accuracy against residual leak, for our estimators and their peers. See protocol.py.

python examples/benchmarks/anonymization.py headline     # four folds
python examples/benchmarks/anonymization.py undeclared   # fit sees only "still or moving"
python examples/benchmarks/anonymization.py curves       # one fold, and a figure
python examples/benchmarks/anonymization.py tuned        # APM against AFL, both tuned alike

Finished cases are cached in --out, so a run can be resumed. Delete the cache to measure again.
"""

import argparse
from functools import partial
from itertools import product
from math import ceil
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import protocol
import torch
from common import WEARABLE, fairlearn_network, load, parser
from joblib import Memory, Parallel, delayed
from sklearn.preprocessing import StandardScaler

import invariant_learn
from invariant_learn.plotting import TradeoffDisplay

Case = tuple[str, dict[str, Any]]  # an estimator's or a peer's name, and its settings
SIGNAL = {"keep": "signal"}
PAPER = {"bottleneck": "relu", "input_noise": 0, "group_shift": 0, "temperature": 1}
N_CODES, LAMBDAS = ("auto", 16, 64), (0.1, 0.3, 1, 3)
# Each suite names its methods, and lists the cases that each is run with.
SUITES: dict[str, dict[str, list[Case]]] = {
    "headline": {
        "the paper's network, plain": [("APMClassifier", {"lambda_": 0} | PAPER)],
        "plain network": [("APMClassifier", {"lambda_": 0})],
        "AFLClassifier()": [("AFLClassifier", {})],
        "APMClassifier()": [("APMClassifier", {})],
        "Anonymizer()": [("Anonymizer", {})],
        "predicted label alone": [("label", {})],
    },
    "undeclared": {
        "Anonymizer()": [("Anonymizer", {})],
        "signal": [("Anonymizer", SIGNAL)],
        "signal, with noise": [("Anonymizer", SIGNAL | {"release": "noise"})],
    },
    "tuned": {
        "plain network": [("APMClassifier", {"lambda_": 0})],
        **{
            name: [
                (f"{name}Classifier", {"lambda_": value} | kappa)
                for kappa in ({}, {"kappa": 4})
                for value in LAMBDAS
            ]
            for name in ("APM", "AFL")
        },
    },
    "curves": {
        "APM, by lambda": [("APMClassifier", {"lambda_": value}) for value in (0, *LAMBDAS)],
        "AFL, by lambda": [("AFLClassifier", {"lambda_": value}) for value in LAMBDAS],
        "Anonymizer, by codes": [("Anonymizer", {"n_codes": size}) for size in N_CODES],
        "plain network, by codes": [("Anonymizer", {"lambda_": 0, "n_codes": n}) for n in N_CODES],
        "Anonymizer, by noise": [
            ("Anonymizer", {"release": "noise", "noise": s}) for s in (0.3, 1)
        ],
        "fairlearn, by alpha": [("fairlearn", {"alpha": value}) for value in (0.1, 1, 10)],
        "LEACE": [("LEACE", {})],
        "predicted label alone": [("label", {})],
    },
}


def release(
    case: Case,
    X: np.ndarray,
    train: np.ndarray,
    y: np.ndarray,
    wearers: np.ndarray,
    seed: int,
    quick: bool,
) -> np.ndarray:
    """Fit a method on the training rows, and return what it releases for all rows.

    ``y`` and ``wearers`` are those of the training rows alone.
    """
    name, settings = case
    scaled = torch.tensor(StandardScaler().fit(X[train]).transform(X))
    if name == "LEACE":
        from concept_erasure import LeaceEraser

        concept = torch.tensor(protocol.one_hot(wearers)).float()
        return LeaceEraser.fit(scaled[train], concept)(scaled).numpy()
    if name == "fairlearn":
        epochs = 1 if quick else ceil(3000 / ceil(len(y) / 128))  # 3,000 steps
        model = fairlearn_network(epochs, random_state=seed, **settings)
        model.fit(scaled[train].numpy(), y, sensitive_features=wearers)
        layers = model.backendEngine_.predictor_model.layers_
        return torch.nn.Sequential(*layers[:4])(scaled).detach().numpy()  # its 16 hidden features
    model = (
        invariant_learn.APMClassifier(0)
        if name == "label"
        else getattr(invariant_learn, name)(**settings)
    )
    model.set_params(random_state=seed, max_epochs=2 if quick else "auto").fit(X[train], y, wearers)
    return protocol.one_hot(model.predict(X)) if name == "label" else model.transform(X)


def measure(
    case: Case, name: str, fold: int, undeclared: bool, data: Path, cache: Path, quick: bool
) -> dict[str, float]:
    """Return the figures of one case on one fold of one data set."""
    X, y, wearers = (column[:: 8 if quick else 1] for column in load(name, data))
    role = protocol.roles(wearers, fold)
    train, declared = role == "train", protocol.coarse_label(y) if undeclared else y
    released = release(case, X, train, declared[train], wearers[train], seed=fold, quick=quick)
    attack = Memory(cache, verbose=0).cache(protocol.best_attack)
    return protocol.judge(released, X, y, wearers, role, attack)


def draw(means: pd.DataFrame, path: Path) -> None:
    """Draw every method, and below them, enlarged, those within a point of the best accuracy."""
    figure, axes = plt.subplots(2, 2, figsize=(13, 9), layout="constrained")
    near_best = means["accuracy_known"] > means["accuracy_known"].max() - 0.01
    for (whole, enlarged), part in zip(axes.T, ("known", "new"), strict=True):
        for i, (name, curve) in enumerate(means.groupby("method", sort=False)):
            points = curve[f"residual_{part}"], curve[f"accuracy_{part}"]
            labels = [label.rpartition("=")[2] for label in curve.index.get_level_values("setting")]
            show = partial(TradeoffDisplay, *points, name=name, floor=0, xlabel="residual leak")
            if near_best[name].all():
                show(labels=labels).plot(enlarged, color=f"C{i}")
                labels = []
            show(labels=labels, raw=1).plot(whole, color=f"C{i}")
        whole.set_title(f"{part} wearers")
        enlarged.set_title("the most accurate, enlarged")
    for ax in axes.flat[1:]:
        ax.get_legend().remove()
    figure.savefig(path, dpi=90)


def run(suite: dict[str, list[Case]], folds: range, args: argparse.Namespace) -> pd.DataFrame:
    """Print each case's figures on each set, and return their means."""
    undeclared, cache = args.suite == "undeclared", args.out / "cache"
    sets = args.sets or (("hapt", "motionsense") if undeclared else WEARABLE)
    runs = list(
        product([(method, case) for method in suite for case in suite[method]], sets, folds)
    )
    cached = Memory(cache, verbose=0).cache(measure)
    table = pd.DataFrame(
        Parallel(args.jobs)(
            delayed(cached)(case, name, fold, undeclared, args.data, cache, args.quick)
            for (_, case), name, fold in runs
        )
    )
    keys = [
        (method, " ".join(f"{key}={value}" for key, value in case[1].items()), name)
        for (method, case), name, _ in runs
    ]
    table.index = pd.MultiIndex.from_tuples(keys, names=["method", "setting", "set"])
    means = table.groupby(["method", "setting"], sort=False).mean()
    print(table.groupby(["method", "setting", "set"], sort=False).mean().round(3).to_string())
    print(
        f"\nMean of {', '.join(sets)}, folds {list(folds)}\n{means.round(3).to_string()}",
        flush=True,
    )
    return means


def least_leak(means: pd.DataFrame, suite: dict[str, list[Case]]) -> dict[str, list[Case]]:
    """Choose each method's least leaking case within half a point of the plain accuracy."""
    min_accuracy = means.loc["plain network", "accuracy_known"].iloc[0] - 0.005
    chosen = {}
    for method, cases in suite.items():
        figures = means.loc[method]
        leak = figures["residual_known"].where(figures["accuracy_known"] >= min_accuracy, np.inf)
        chosen[method] = [cases[leak.argmin()]]
    return chosen


def main() -> None:
    options = parser(__doc__)
    options.add_argument("suite", choices=SUITES)
    options.add_argument("--sets", nargs="+")
    options.add_argument("--jobs", type=int, default=2)
    args = options.parse_args()
    suite, one_fold = SUITES[args.suite], args.quick or args.suite in ("curves", "tuned")
    means = run(suite, range(1 if one_fold else protocol.FOLDS), args)
    if args.suite == "curves":
        draw(means, args.out / "tradeoff.png")
    if args.suite == "tuned":  # chosen on the first fold, and judged on the others
        run(least_leak(means, suite), range(1, protocol.FOLDS), args)


if __name__ == "__main__":
    main()
