"""Table 1: accuracy on an unseen domain, with each weight chosen on validation rows."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from data import load
from scipy.stats import ranksums, wilcoxon
from settings import METHODS, Options, budget, make_model, split
from tasks import Row, Task

DATASETS = ("mnist_r", "pacs", "speech")
# Speech trains in rounds, until PATIENCE rounds bring no better validation accuracy. That is slow,
# so only four methods run. AM needs smaller lambdas, since its distance sums over 640 features.
SPEECH_GRIDS = {"plain": (0.0,), "AFL": (0.1, 1.0), "AM": (0.001, 0.01), "APM": (0.1, 1.0)}
ROUND_STEPS, PATIENCE, MAX_STEPS = 150, 3, 6000


def tasks(dataset: str, options: Options) -> Iterator[Task]:
    plan, domains = budget(dataset, options), np.unique(load(dataset, options.data)[2])
    grids, steps = {method: plan.weights(method) for method in METHODS}, plan.steps
    if dataset == "speech" and not (options.quick or options.full):
        grids, steps = SPEECH_GRIDS, MAX_STEPS
    for seed in range(options.seeds):
        for domain in domains[: 1 if options.quick else None]:
            for method, weights in grids.items():
                for weight in weights:
                    key = {"dataset": dataset, "domain": str(domain), "method": method}
                    yield Task(
                        "table1", run, key | {"weight": weight, "seed": seed, "steps": steps}
                    )


def run(
    options: Options, dataset: str, domain: str, method: str, weight: float, seed: int, steps: int
) -> Iterator[Row]:
    """Fit one method without one domain. Report the round with the best validation accuracy."""
    X, y, groups = load(dataset, options.data)
    test = groups.astype(str) == domain
    train, valid = split(groups, test, seed)
    plan = replace(budget(dataset, options), steps=ROUND_STEPS if steps == MAX_STEPS else steps)
    model, scores = make_model(method, weight, plan, train.sum(), seed, warm_start=True), []
    for step in range(plan.steps, steps + 1, plan.steps):
        model.fit(X[train], y[train], groups=groups[train])
        scores.append((model.score(X[valid], y[valid]), model.score(X[test], y[test]), step))
        valid_accuracy, test_accuracy, best_step = max(scores, key=lambda score: score[0])
        if step - best_step >= PATIENCE * ROUND_STEPS:
            break
    yield {"metric": "valid_accuracy", "value": valid_accuracy, "step": best_step}
    yield {"metric": "test_accuracy", "value": test_accuracy, "step": best_step}


def tuned_accuracy(results: pd.DataFrame) -> pd.Series:
    """Return the test accuracy, in per cent, of the weight that did best on validation.

    A tie goes to the larger weight.
    """
    case = ["dataset", "domain", "seed", "method"]
    runs = results.pivot_table("value", [*case, "weight"], "metric").reset_index()
    best = runs.sort_values(["valid_accuracy", "weight"]).groupby(case).last()
    return 100 * best["test_accuracy"]


def report(results: pd.DataFrame, options: Options) -> Iterator[tuple[str, pd.DataFrame]]:
    # Where a data set was run with several budgets, only the largest is reported.
    results = results[results["steps"] == results.groupby("dataset")["steps"].transform("max")]
    accuracy = tuned_accuracy(results).unstack("method").reindex(columns=METHODS)
    for dataset, rows in accuracy.groupby("dataset"):
        table = rows.groupby("domain").mean().T
        yield f"Table 1, {dataset}", table.assign(mean=table.mean(axis=1)).round(2)
    accuracy, tests = accuracy.groupby(["dataset", "domain"]).mean(), {}
    for method in accuracy.columns.drop("APM"):
        ours, other = accuracy[["APM", method]].dropna().to_numpy().T
        if not len(ours):
            continue
        paired = wilcoxon(ours, other, alternative="greater").pvalue if any(ours != other) else 1
        tests[method] = {
            "domains": len(ours),
            "APM minus it": (ours - other).mean(),
            "rank-sum p": ranksums(ours, other, alternative="greater").pvalue,
            "signed-rank p": paired,
        }
    yield "Is APM better? One-sided", pd.DataFrame(tests).T.round(3)
