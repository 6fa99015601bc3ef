"""Accuracy on new wearers, with and without GroupAdapter. The figures of docs/adapt.md.

  scenarios  --model, alone and adapted, as a wearer's rows are handed over in five ways
  baselines  the plain network after per-wearer z-scores, and after skada's CORAL
  curve      adapt on some rows, with and without labels, and score on others; draws the figure
  scale      CPU time of fit, and of predict up to a million rows of one wearer

Each of four folds sets a quarter of the wearers aside. Results are kept in --out, so a run resumes.
"""

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
from common import WEARABLE, parser
from protocol import FOLDS, roles
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.preprocessing import StandardScaler
from wearers_data import Wearers, calls, first_recordings, load_wearers

from invariant_learn import APMClassifier, GroupAdapter

Record = dict[str, Any]
SIZES = (2, 5, 10, 20, 50, 100, 200)


def inner_model(name: str, seed: int, quick: bool) -> Any:
    if name == "trees":
        return HistGradientBoostingClassifier(
            learning_rate=0.15,
            max_iter=3 if quick else 60,
            max_features=0.3,
            max_bins=63,
            random_state=seed,
        )
    epochs = 2 if quick else "auto"
    return APMClassifier(lambda_=float(name == "APM"), max_epochs=epochs, random_state=seed)


def adapter(data: Wearers, fold: int, options: Any) -> GroupAdapter:
    """Return the adapter that was fitted without this fold's wearers."""
    path = options.out / f"{data.name}_{fold}_{options.model}.joblib"
    if not path.exists():
        known = roles(data.groups, fold) != "new"
        model = GroupAdapter(inner_model(options.model, fold, options.quick), random_state=fold)
        joblib.dump(model.fit(data.X[known], data.y[known], groups=data.groups[known]), path)
    return joblib.load(path)


def new_wearers(data: Wearers, fold: int) -> Iterator[tuple[Any, np.ndarray]]:
    for wearer in np.unique(data.groups[roles(data.groups, fold) == "new"]):
        yield wearer, np.flatnonzero(data.groups == wearer)


def in_scenarios(data: Wearers, fold: int, methods: dict[str, Callable]) -> Iterator[Record]:
    """Score functions that predict the rows of one call."""
    for wearer, rows in new_wearers(data, fold):
        for scenario, batches in calls(data.y[rows], fold).items():
            for method, predict in methods.items():
                hits = [predict(data.X[rows[b]]) == data.y[rows[b]] for b in batches]
                accuracy = np.concatenate(hits).mean()
                yield {"wearer": wearer, "method": method, "case": scenario, "accuracy": accuracy}


def scenarios(data: Wearers, fold: int, options: Any) -> Iterator[Record]:
    model = adapter(data, fold, options)
    methods = {
        options.model: model.estimator_.predict,
        f"{options.model}, adapted": lambda X: model.predict(X, groups=np.zeros(len(X))),
    }
    return in_scenarios(data, fold, methods)


def baselines(data: Wearers, fold: int, options: Any) -> Iterator[Record]:
    from skada import CORALAdapter

    known = roles(data.groups, fold) != "new"
    X, y, groups = data.X[known], data.y[known], data.groups[known]
    network, scores = inner_model("plain", fold, options.quick), np.empty_like(X)
    for wearer in np.unique(groups):
        scores[groups == wearer] = StandardScaler().fit_transform(X[groups == wearer])
    model = clone(network).fit(scores, y, groups)
    z_scores = {"z-scores": lambda rows: model.predict(StandardScaler().fit_transform(rows))}
    yield from in_scenarios(data, fold, z_scores)

    # CORAL needs a new fit for each call, so it gets only the call with all of a wearer's rows.
    scaler = StandardScaler().fit(X)
    for wearer, rows in new_wearers(data, fold):
        both = scaler.transform(np.vstack([X, data.X[rows]]))
        domain = np.repeat([1, -1], [len(X), len(rows)])
        both = CORALAdapter().fit_transform(both, sample_domain=domain)
        model = clone(network).fit(both[: len(X)], y, groups)
        accuracy = model.score(both[len(X) :], data.y[rows])
        yield {"wearer": wearer, "method": "CORAL", "case": "all", "accuracy": accuracy}


def curve(data: Wearers, fold: int, options: Any) -> Iterator[Record]:
    model = adapter(data, fold, options)
    for wearer, rows in new_wearers(data, fold):
        rows = np.random.default_rng(fold).permutation(rows)
        splits = {"random half": np.arange(len(rows)) % 2 == 0}
        if data.recording is not None:
            splits["other recordings"] = first_recordings(data.y[rows], data.recording[rows])
        for split, first in splits.items():
            if first.all():
                continue
            X, y, later = data.X[rows[first]], data.y[rows[first]], rows[~first]
            rank = pd.Series(y).groupby(y).cumcount().to_numpy()
            predictors = {"0": model.estimator_, "all": model.adapt(X)}
            predictors |= {str(n): model.adapt(X[:n]) for n in SIZES}
            for n in (1, 5):
                predictors[f"{n} labelled"] = model.adapt(X[rank < n], y[rank < n])
                predictors[f"{n} labelled + all"] = model.adapt(X, np.where(rank < n, y, None))
            for case, predictor in predictors.items():
                accuracy = predictor.score(data.X[later], data.y[later])
                yield {"wearer": wearer, "method": split, "case": case, "accuracy": accuracy}


def scale(data: Wearers, options: Any) -> None:
    def seconds(function: Callable, *arguments: Any) -> float:
        start = time.process_time()
        function(*arguments)
        return time.process_time() - start

    known, rng = roles(data.groups, 0) != "new", np.random.default_rng(0)
    inner = inner_model("APM", 0, options.quick)
    model, training = GroupAdapter(inner, random_state=0), [data.X, data.y, data.groups]
    clone(inner).set_params(max_epochs=1).fit(*training)  # torch's first step is slow
    alone, adapted = (seconds(m.fit, *(a[known] for a in training)) for m in (inner, model))
    print(f"{data.name}: fit {adapted:.1f} s, {adapted / alone:.1f} times the inner model's")
    own = data.X[next(new_wearers(data, 0))[1]]
    for n_rows in (1000, 3000) if options.quick else (10_000, 100_000, 1_000_000):
        X = own[rng.integers(len(own), size=n_rows)]
        X += 0.1 * own.std(0) * rng.standard_normal(X.shape, dtype=np.float32)
        alone, adapted = seconds(inner.predict, X), seconds(model.predict, X, np.zeros(n_rows))
        print(
            f"predict {n_rows:,} rows: {adapted:.2f} s, {1e6 * adapted / n_rows:.0f} microseconds "
            f"a row, {adapted / alone:.1f} times the inner model's"
        )


def measured(task: Callable, data: Wearers, options: Any) -> pd.DataFrame:
    tables = []
    for fold in range(1 if options.quick else FOLDS):
        path = options.out / f"{task.__name__}_{options.model}_{data.name}_{fold}.csv"
        if not path.exists():
            pd.DataFrame(task(data, fold, options)).to_csv(path, index=False)
        tables.append(pd.read_csv(path, dtype={"case": str}).assign(data=data.name))
    return pd.concat(tables)


def summary(results: pd.DataFrame, statistic: str) -> pd.DataFrame:
    """Return the mean or the worst wearer of each set, and the mean of that over the sets."""
    sets = results.pivot_table("accuracy", ["method", "case"], "data", statistic, sort=False)
    return sets.assign(mean=sets.mean(axis=1))


def draw(results: pd.DataFrame, path: Path) -> None:
    import matplotlib.pyplot as plt

    table = summary(results, "mean")
    splits = table.index.unique("method")
    figure, axes = plt.subplots(
        1, len(splits), figsize=(8, 3.2), sharey=True, squeeze=False, layout="constrained"
    )
    cases = ["0", *map(str, SIZES), "all"]
    for ax, split in zip(axes[0], splits, strict=True):
        for i, (name, column) in enumerate(table.loc[split].dropna(axis=1).items()):
            style = {"color": "black", "lw": 2.5} if name == "mean" else {"color": f"C{i}"}
            ax.plot(cases, column[cases], marker=".", label=name, **style)
        ax.set(title=f"Scored on: {split}", xlabel="Unlabelled rows given to adapt")
        ax.grid(alpha=0.3)
    axes[0, 0].set_ylabel("Accuracy on a new wearer")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside right center")
    figure.savefig(path, dpi=110)


def main() -> None:
    tasks = {task.__name__: task for task in (scenarios, baselines, curve, scale)}
    arguments = parser(__doc__)
    arguments.add_argument("task", choices=tasks)
    arguments.add_argument("--sets", nargs="+", choices=[*WEARABLE, "wisdm"], default=WEARABLE)
    arguments.add_argument("--model", choices=["APM", "plain", "trees"], default="APM")
    options = arguments.parse_args()
    options.out = options.out / ("wearers_quick" if options.quick else "wearers")
    options.out.mkdir(parents=True, exist_ok=True)
    sets = [load_wearers(name, options.data) for name in options.sets]
    if options.task == "scale":
        for data in sets:
            scale(data, options)
        return
    results = pd.concat(measured(tasks[options.task], data, options) for data in sets)
    for title, statistic in (("Mean wearer", "mean"), ("Worst wearer", "min")):
        print(f"\n{title}\n{summary(results, statistic).round(3).to_string()}")
    if options.task == "curve":
        draw(results, options.out / "adaptation.png")


if __name__ == "__main__":
    main()
