"""Time against a peer in the same run.

python examples/benchmarks/speed.py fit      # one fit on hapt, against fairlearn
python examples/benchmarks/speed.py search   # 120 fits on watch, against GridSearchCV
"""

import argparse
from collections.abc import Callable
from math import ceil
from time import perf_counter
from typing import Any

import numpy as np
import sklearn
import torch
from common import fairlearn_network, load, parser
from joblib import Parallel, delayed
from sklearn.model_selection import GridSearchCV, LeaveOneGroupOut
from sklearn.preprocessing import StandardScaler

from invariant_learn import APMClassifier, InvariantSearchCV

GRID = {"lambda_": [0.01, 0.1, 1, 3], "gamma": [0.5, 0.7, 0.9]}


def timed(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> float:
    start = perf_counter()
    function(*arguments, **keywords)
    return perf_counter() - start


def one_fit(args: argparse.Namespace) -> None:
    X, y, groups = load("watch" if args.quick else "hapt", args.data)
    X, epochs = StandardScaler().fit_transform(X), 1 if args.quick else 70
    ours = APMClassifier(max_epochs=epochs, device=args.device, cuda_graph=args.cuda_graph)
    APMClassifier(max_epochs=1).fit(X, y, groups)  # neither pays for its first-call imports
    fairlearn_network(1).fit(X, y, sensitive_features=groups)
    times = np.array(
        [
            (
                timed(ours.fit, X, y, groups),
                timed(fairlearn_network(epochs).fit, X, y, sensitive_features=groups),
            )
            for _ in range(args.repeats)
        ]
    )
    print(f"{epochs} epochs: ours {times[:, 0].round(2)} s, fairlearn {times[:, 1].round(2)} s")
    print(f"median ratio {np.median(times[:, 0] / times[:, 1]):.2f}")


def matrix_peak(device: str) -> float:
    """Return the operations a second of a large float32 product, on all threads."""
    square = torch.ones(2048, 2048, device=device)
    return 2 * 2048**3 / min(timed(lambda: (square @ square)[0, 0].item()) for _ in range(8))


def operations_in_a_step(n_columns: int, n_classes: int, n_groups: int) -> int:
    """Count the matrix products of an APM step with the default layers, forward and backward."""
    encoder_and_head = 2 * n_columns * 256 + 3 * 256 * 16 + 3 * 16 * n_classes
    discriminator = 4 * 16 * 128 + 5 * 128 * n_groups
    return 2 * 128 * (encoder_and_head + discriminator)


def fairlearn_fold(
    X: np.ndarray, y: np.ndarray, groups: np.ndarray, left_out: Any, epochs: int, **settings: Any
) -> float:
    train = groups != left_out
    X = StandardScaler().fit(X[train]).transform(X)
    model = fairlearn_network(epochs, **settings).fit(
        X[train], y[train], sensitive_features=groups[train]
    )
    return float(np.mean(model.predict(X[~train]) == y[~train]))


def search(args: argparse.Namespace) -> None:
    X, y, groups = load("watch", args.data)
    epochs, grid = (1, {"lambda_": [1]}) if args.quick else (60, GRID)
    model = APMClassifier(
        max_epochs=epochs, device=args.device, cuda_graph=args.cuda_graph, random_state=0
    )
    jobs = 2 if args.device == "cpu" and not args.quick else 1
    stacked = InvariantSearchCV(model, grid, n_jobs=jobs, refit=False, verbose=0)
    plain = GridSearchCV(model, grid, cv=LeaveOneGroupOut(), n_jobs=jobs, refit=False)
    sklearn.set_config(enable_metadata_routing=True)
    sklearn.clone(plain).set_params(estimator__max_epochs=1).fit(
        X, y, groups=groups
    )  # starts the workers
    times = np.array(
        [[timed(s.fit, X, y, groups=groups) for s in (stacked, plain)] for _ in range(args.repeats)]
    )
    ours, n_candidates = np.median(times[:, 0]), len(stacked.cv_results_["params"])
    apart = np.abs(
        stacked.cv_results_["mean_test_score"] - plain.cv_results_["mean_test_score"]
    ).max()
    print(f"InvariantSearchCV {times[:, 0].round(1)} s, GridSearchCV {times[:, 1].round(1)} s")
    print(
        f"{np.median(times[:, 1] / times[:, 0]):.2f} times as fast; mean scores within {apart:.3f}"
    )

    wearers = np.unique(groups)
    steps = n_candidates * epochs * sum(ceil(np.sum(groups != wearer) / 128) for wearer in wearers)
    rate = steps * operations_in_a_step(X.shape[1], len(set(y)), len(wearers) - 1) / ours
    peak = matrix_peak(args.device)
    print(f"{rate / 1e9:.0f} GFLOP/s, {rate / peak:.0%} of the peak of {peak / 1e9:.0f}")

    folds = (
        delayed(fairlearn_fold)(X, y, groups, wearer, epochs, alpha=alpha)
        for alpha in np.geomspace(0.01, 3, n_candidates)
        for wearer in wearers
    )
    theirs = timed(Parallel(jobs), folds)
    print(
        f"As many fits with fairlearn: {theirs:.1f} s, {theirs / ours:.1f} times ours", flush=True
    )


def main() -> None:
    options = parser(__doc__)
    options.add_argument("what", choices=["fit", "search"])
    options.add_argument("--repeats", type=int, default=3)
    options.add_argument("--device", default="cpu")
    options.add_argument("--cuda-graph", action="store_true")
    args = options.parse_args()
    (one_fit if args.what == "fit" else search)(args)


if __name__ == "__main__":
    main()
