"""Figure 3: group accuracy over training, by the paper's probe and by ours."""

from collections.abc import Iterator
from dataclasses import replace
from math import ceil
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from data import load
from scipy.stats import binomtest
from settings import Budget, Options, budget, fit_probe, make_model, method_of, split
from sklearn.metrics import balanced_accuracy_score
from skorch.callbacks import Callback
from tasks import Row, Task

from invariant_learn.metrics import invariance_report

DATASETS = ("mnist_r", "speech", "usc_windows", "opportunity")
# Each curve's kappa: the discriminator's steps for each step of the encoder.
KAPPAS = {"AFL": 1, "AFL, kappa 4": 4, "APM": 1, "APM, kappa 4": 4}
# Does more training, or more weight, bring MNIST-R down to the paper's 20%? (lambda, steps)
PUSHED = ((1.0, 10_000), (10.0, 10_000), (100.0, 3000))
PROBES = {"paper_probe": "the paper's probe", "our_probe": "our probe"}
COLOURS = {"plain": "black", "AFL": "tab:red", "APM": "tab:blue"}
MAX_PROBE_ROWS = 3000
SNAPSHOTS = (0.1, 0.3, 0.6, 1)  # the shares of training after which the features are probed


class Snapshots(Callback):
    """Store the features of ``X`` in ``features``, by step, at several points of training."""

    def __init__(self, X: np.ndarray, features: dict[int, np.ndarray]) -> None:
        self.X, self.features = X, features

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        if len(net.history) in {ceil(net.max_epochs * share) for share in SNAPSHOTS}:
            self.features[sum(net.history[:, "train_batch_count"])] = net.encode(self.X)


class Run:
    """One fit with the first domain held out, as in Table 1."""

    def __init__(
        self, options: Options, dataset: str, method: str, weight: float, plan: Budget
    ) -> None:
        X, y, groups = load(dataset, options.data)
        train, valid = split(groups, groups == np.unique(groups)[0], seed=0)
        order = np.random.default_rng(0).permutation(len(y))
        probe_train, probe_test = order[train[order]][:MAX_PROBE_ROWS], order[valid[order]]
        self.groups, self.n_probe_train = groups[np.r_[probe_train, probe_test]], len(probe_train)
        self.weight, self.quick, self.features = weight, options.quick, {}
        snapshots = Snapshots(X[np.r_[probe_train, probe_test]], self.features)
        model = make_model(method, weight, plan, train.sum(), seed=0, callbacks=[snapshots])
        model.fit(X[train], y[train], groups=groups[train])
        self.correct = model.predict(X[valid]) == y[valid]

    def significantly_below(self, other: "Run") -> bool:
        """McNemar's exact test on the validation rows, one-sided, at 5%."""
        lost, won = np.sum(other.correct & ~self.correct), np.sum(self.correct & ~other.correct)
        return lost > won and binomtest(lost, lost + won, alternative="greater").pvalue < 0.05

    def rows(self, name: str) -> Iterator[Row]:
        """Both probes train on features of training rows and are scored on validation rows."""
        probe_train, probe_test = np.split(np.arange(len(self.groups)), [self.n_probe_train])
        # The paper's probe has one layer of 800 units, and trains for 1,000 steps of 128 rows.
        epochs = 1 if self.quick else ceil(1000 / ceil(len(probe_train) / 128))
        settings = {"n_components": 800, "max_epochs": epochs, "learning_rate": 0.001}
        settings |= {"preprocess": False, "weight_averaging": False}
        for step, features in self.features.items():
            paper = fit_probe(features[probe_train], self.groups[probe_train], **settings)
            predicted = paper.predict(features[probe_test])
            ours = invariance_report(
                features,
                self.groups,
                cv=[(probe_train, probe_test)],
                rows_per_group=(),
                verbose=False,
            ).best()
            metrics = {"our_probe": ours.accuracy, "chance": ours.chance}
            metrics["paper_probe"] = balanced_accuracy_score(self.groups[probe_test], predicted)
            if step == max(self.features):
                metrics["valid_accuracy"] = self.correct.mean()
            for metric, value in metrics.items():
                row = {"method": name, "weight": self.weight, "step": step}
                yield row | {"metric": metric, "value": value}


def tasks(dataset: str, options: Options) -> Iterator[Task]:
    yield Task("figure3", curves, {"dataset": dataset, "steps": budget(dataset, options).steps})
    if dataset == "mnist_r":
        for weight, steps in ((10.0, 3),) if options.quick else PUSHED:
            yield Task("figure3", pushed, {"dataset": dataset, "weight": weight, "steps": steps})
        if not options.quick:
            key = {"dataset": dataset, "weight": 10.0, "steps": 10_000, "kappa": 4}
            yield Task("figure3", pushed, key)


def curves(options: Options, dataset: str, steps: int) -> Iterator[Row]:
    """Run each method at the largest lambda that is not significantly less accurate than none."""
    plan = budget(dataset, options)
    plain = Run(options, dataset, "plain", 0.0, plan)
    yield from plain.rows("plain")
    for name, kappa in list(KAPPAS.items())[-1 if options.quick else 0 :]:
        for weight in sorted(plan.lambdas, reverse=True):
            run = Run(options, dataset, method_of(name), weight, replace(plan, kappa=kappa))
            if not run.significantly_below(plain):
                break
        yield from run.rows(name)


def pushed(
    options: Options, dataset: str, weight: float, steps: int, kappa: int = 1
) -> Iterator[Row]:
    """Run APM for longer, or with a larger lambda or kappa, than the budget allows."""
    plan = replace(budget(dataset, options), steps=steps, kappa=kappa)
    name = "APM, pushed" if kappa == 1 else f"APM, pushed, kappa {kappa}"
    return Run(options, dataset, "APM", weight, plan).rows(name)


def report(results: pd.DataFrame, options: Options) -> Iterator[tuple[str, pd.DataFrame]]:
    is_pushed = results["method"].str.contains("pushed")
    sets = list(results[~is_pushed].groupby("dataset"))
    size = 10, 2.6 * len(sets)
    figure, axes = plt.subplots(len(sets), 2, figsize=size, squeeze=False, layout="constrained")
    for panels, (dataset, rows) in zip(axes, sets, strict=True):
        for ax, (metric, title) in zip(panels, PROBES.items(), strict=True):
            for name, curve in rows[rows["metric"] == metric].groupby("method"):
                colour = COLOURS[method_of(name)]
                style = ".--" if "kappa" in name else ".-"
                weight = curve["weight"].iloc[0]
                label = f"{name}, lambda {weight:g}" if weight else name
                ax.plot(curve["step"], curve["value"], style, color=colour, label=label)
            chance = rows.loc[rows["metric"] == "chance", "value"].iloc[0]
            ax.axhline(chance, color="grey", linestyle=":", label="chance")
            ax.set(title=f"{dataset}: {title}", xlabel="step", ylabel="group accuracy", ylim=(0, 1))
        panels[-1].legend(loc="center left", bbox_to_anchor=(1, 0.5), fontsize="small")
    figure.savefig(options.out / "figure3.png", dpi=90)

    index = ["dataset", "method", "weight", "step"]
    table = 100 * results.astype({"step": int}).pivot_table("value", index, "metric")
    longer = table.index.get_level_values("method").str.contains("pushed")
    yield "Figure 3, at the end of training (%)", table[~longer].dropna().round(1)
    yield "APM on MNIST-R, longer and heavier (%)", table[longer].round(1)
