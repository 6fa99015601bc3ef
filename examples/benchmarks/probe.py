"""What the probe costs beside a fit, and what it finds in held-out features.

time    the score and the report on HAPT, in CPU time against the default fit
search  a search with the invariance scorer against one without
rows    how often 1, 10 and 50 held-out rows of APM's features name their wearer
"""

import argparse

import numpy as np
from common import cpu_time, load, parser

from invariant_learn import APMClassifier, InvariantSearchCV
from invariant_learn.metrics import invariance_report, invariance_score


def time(args: argparse.Namespace) -> None:
    X, y, wearers = load("watch" if args.quick else "hapt", args.data)
    model, ratios = APMClassifier(max_epochs=1).fit(X, y, wearers), []
    model.set_params(max_epochs=1 if args.quick else "auto", random_state=0)
    for _ in range(1 if args.quick else 3):
        fit = cpu_time(model.fit, X, y, wearers)
        score = cpu_time(invariance_score, model.transform(X), wearers)
        report = cpu_time(invariance_report, X, wearers, y, transformer=model, verbose=False)
        ratios.append((score / fit, report / fit))
    print("The score takes {:.2f} of the fit, and the report {:.2f}.".format(*np.median(ratios, 0)))


def search(args: argparse.Namespace) -> None:
    data, model = load("watch", args.data), APMClassifier(max_epochs=1 if args.quick else 60)
    grid = {"lambda_": [0.1, 0.3, 1, 3], "gamma": [0.5, 0.9]}
    APMClassifier(max_epochs=1).fit(*data)  # pays for the imports
    plain, probed = (
        cpu_time(InvariantSearchCV(model, grid, cv=3, scoring=s, refit=False, verbose=0).fit, *data)
        for s in (["accuracy"], ["accuracy", "invariance"])
    )
    print(f"{probed:.1f} s against {plain:.1f} s: {probed / plain:.2f} times as long.")


def rows(args: argparse.Namespace) -> None:
    for name in ["watch"] if args.quick else ["watch", "hapt"]:
        X, y, wearers = load(name, args.data)
        train = np.random.default_rng(0).random(len(y)) < 0.6
        for lambda_ in (0, 0.1, 1):
            model = APMClassifier(lambda_, max_epochs=1 if args.quick else "auto", random_state=0)
            features = model.fit(X[train], y[train], wearers[train]).transform(X[~train])
            report = invariance_report(features, wearers[~train], verbose=False)
            named = report.to_frame().groupby("scenario", sort=False)["accuracy"].max()
            print(name, f"lambda_={lambda_}", named.round(2).to_dict())


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("part", choices=["time", "search", "rows"])
    arguments = options.parse_args()
    {"time": time, "search": search, "rows": rows}[arguments.part](arguments)
