"""Table 1: accuracy on an unseen domain, with each weight chosen on validation rows."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from data import load
from scipy.stats import ranksums, wilcoxon
from settings import METHODS, Options, budget, make_model, split
from tasks import Row, Task

DATASETS = ("mnist_r", "pacs", "speech")


def tasks(dataset: str, options: Options) -> Iterator[Task]:
    plan, domains = budget(dataset, options), np.unique(load(dataset, options.data)[2])
    for seed in range(options.seeds):
        for domain in domains[: 1 if options.quick else None]:
            for method in METHODS:
                weights = plan.weights(method)
                if (dataset, method) == ("speech", "AM") and not options.quick:
                    # Its distance sums over 640 features, so the short grid is all too heavy.
                    weights = tuple(sorted({0.001, *weights}))
                for weight in weights:
                    key = {"dataset": dataset, "domain": str(domain), "method": method}
                    key |= {"weight": weight, "seed": seed, "steps": plan.steps}
                    yield Task("table1", run, key)


def run(
    options: Options, dataset: str, domain: str, method: str, weight: float, seed: int, steps: int
) -> Iterator[Row]:
    X, y, groups = load(dataset, options.data)
    test = groups.astype(str) == domain
    train, valid = split(groups, test, seed)
    model = make_model(method, weight, budget(dataset, options), train.sum(), seed)
    model.fit(X[train], y[train], groups=groups[train])
    for metric, rows in (("valid_accuracy", valid), ("test_accuracy", test)):
        yield {"metric": metric, "value": model.score(X[rows], y[rows])}


def chosen(results: pd.DataFrame) -> pd.Series:
    """Return the test accuracy, in per cent, of the weight that did best on validation.

    A tie goes to the larger weight.
    """
    case = ["dataset", "domain", "seed", "method"]
    runs = results.pivot_table("value", [*case, "weight"], "metric").reset_index()
    best = runs.sort_values(["valid_accuracy", "weight"]).groupby(case).last()
    return 100 * best["test_accuracy"]


def report(results: pd.DataFrame, options: Options) -> Iterator[tuple[str, pd.DataFrame]]:
    results = results[results["steps"] == results.groupby("dataset")["steps"].transform("max")]
    accuracy = chosen(results).unstack("method").reindex(columns=METHODS)
    for dataset, rows in accuracy.groupby("dataset"):
        table = rows.groupby("domain").mean().T
        yield f"Table 1, {dataset}", table.assign(mean=table.mean(axis=1)).round(2)
    accuracy = accuracy.dropna()
    ours, tests = accuracy["APM"], {}
    for method, other in accuracy.drop(columns="APM").items():
        paired = wilcoxon(ours, other, alternative="greater").pvalue if any(ours != other) else 1
        tests[method] = {
            "APM minus it": (ours - other).mean(),
            "rank-sum p": ranksums(ours, other, alternative="greater").pvalue,
            "signed-rank p": paired,
        }
    yield f"Is APM better? One-sided, {len(ours)} cases", pd.DataFrame(tests).T.round(3)
