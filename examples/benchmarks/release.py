"""Use and risk of surrogate rows on wearable tables. No code is shared with the library's audit.

python examples/benchmarks/release.py declared     # the activity is the label
python examples/benchmarks/release.py undeclared   # fit is told only "still or moving"

The folds are the first two of protocol.py, and each role's rows are released in a call of their
own. "named" is the best of four attackers at naming the wearer of 50 released rows, on a scale
where 0 is what they get when each activity's real rows are dealt out at random, and 1 is always.
"membership" is the AUC of telling known from new wearers by their distance to the release.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from common import WEARABLE, load, parser
from protocol import coarse_label, roles
from scipy.stats import ks_2samp, mannwhitneyu
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import pairwise_distances_argmin_min
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from invariant_learn import SurrogateAnonymizer

MODELS = {
    "declared": {"SurrogateAnonymizer()": {}},
    "undeclared": {
        'keep="label"': {},
        'keep="signal"': {"keep": "signal"},
        'keep="signal", balance=1': {"keep": "signal", "balance": 1},
    },
}


def trees(X: np.ndarray, y: np.ndarray, **settings: str) -> ExtraTreesClassifier:
    return ExtraTreesClassifier(60, min_samples_leaf=2, random_state=0, **settings).fit(X, y)


def fifties(wearers: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return 30 draws of 50 of each wearer's rows."""
    rng, by_wearer = np.random.default_rng(0), pd.Series(rows).groupby(wearers[rows])
    return np.concatenate([rng.choice(own, size=(30, 50)) for _, own in by_wearer])


def attacks(
    known: np.ndarray, shown: np.ndarray, wearers: np.ndarray, past: np.ndarray, now: np.ndarray
) -> Iterator[float]:
    """Learn from the ``past`` rows of one table, and name the ``now`` rows of another."""
    lessons, questions = fifties(wearers, past), fifties(wearers, now)
    forest = trees(known[past], wearers[past], class_weight="balanced")
    evidence = np.log(0.01 + forest.predict_proba(shown))[questions].sum(axis=1)
    yield np.mean(forest.classes_[evidence.argmax(axis=1)] == wearers[questions[:, 0]])
    taught, asked = (
        np.c_[b.mean(axis=1), b.std(axis=1)] for b in (known[lessons], shown[questions])
    )
    linear = make_pipeline(StandardScaler(), LogisticRegression(max_iter=300))
    yield linear.fit(taught, wearers[lessons[:, 0]]).score(asked, wearers[questions[:, 0]])


def named(
    X: np.ndarray, out: np.ndarray, y: np.ndarray, wearers: np.ndarray, *parts: np.ndarray
) -> float:
    dealt = X.copy()
    for part in parts:
        shuffled = pd.Series(part).groupby(y[part]).transform(np.random.default_rng(0).permutation)
        dealt[part] = X[shuffled]
    leak, floor = (
        max(score for known in (shown, X) for score in attacks(known, shown, wearers, *parts))
        for shown in (out, dealt)
    )
    return (leak - floor) / (1 - floor)


def fold_figures(
    model: SurrogateAnonymizer, data: tuple[np.ndarray, ...], told: np.ndarray, fold: int
) -> dict[str, float]:
    X, y, wearers = data
    role = roles(wearers, fold)
    train, known, new = (np.flatnonzero(role == name) for name in ("train", "known", "new"))
    early, late = np.array_split(np.random.default_rng(fold).permutation(new), 2)
    model.set_params(random_state=fold).fit(X[train], told[train], groups=wearers[train])
    out = np.empty_like(X)
    for rows in (train, known, early, late):
        out[rows] = model.transform(X[rows], told[rows], groups=wearers[rows])

    reader, others, scale = trees(out[train], y[train]), role != "train", X[train].std(axis=0)
    gaps = pairwise_distances_argmin_min(X / scale, out[train] / scale)[1]
    outside, inside = (pd.Series(gaps[rows]).groupby(wearers[rows]).mean() for rows in (new, known))
    return {
        "real rows": reader.score(X[new], y[new]),
        "ceiling": trees(X[train], y[train]).score(X[new], y[new]),
        "released rows": reader.score(out[others], y[others]),
        "KS": ks_2samp(X[train], out[train], method="asymp").statistic.mean(),
        "correlation": np.abs(np.corrcoef(X[train].T) - np.corrcoef(out[train].T)).mean(),
        "named, known": named(X, out, y, wearers, train, known),
        "named, new": named(X, out, y, wearers, early, late),
        "membership": mannwhitneyu(outside, inside).statistic / len(outside) / len(inside),
    }


def main() -> None:
    options = parser(__doc__)
    options.add_argument("task", choices=list(MODELS))
    options.add_argument("--sets", nargs="+")
    args = options.parse_args()
    sets = args.sets or (WEARABLE if args.task == "declared" else ("hapt", "motionsense"))
    figures = {}
    for name in ["watch"] if args.quick else sets:
        data = load(name, args.data)
        told = data[1] if args.task == "declared" else coarse_label(data[1])
        for title, settings in MODELS[args.task].items():
            for fold in range(1 if args.quick else 2):
                model = SurrogateAnonymizer(**settings)
                figures[title, name, fold] = fold_figures(model, data, told, fold)
    table = pd.DataFrame(figures).T
    for levels in ([0, 1], 0):
        print(table.groupby(level=levels, sort=False).mean().round(3).to_string(), end="\n\n")


if __name__ == "__main__":
    main()
