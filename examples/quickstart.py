"""Classify smartwatch exercises while hiding who did them, and print the evidence."""

import numpy as np
import pandas as pd
from sklearn.ensemble import ExtraTreesClassifier

from invariant_learn import AFLClassifier, Anonymizer, APMClassifier
from invariant_learn.datasets import load_watch
from invariant_learn.metrics import invariance_report

watch = load_watch()
X, y, user = watch.data, watch.target, watch.groups

# Three of the ten wearers are never seen in fit. Of the others, 40% of the rows are held out.
new = np.isin(user, [1, 5, 9])
train = ~new & (np.random.default_rng(0).random(len(y)) < 0.6)
known = ~new & ~train
print(f"Fitting on {train.sum()} windows of 7 wearers doing 7 shoulder exercises.")

models = {
    "plain network": APMClassifier(lambda_=0, random_state=0),
    "AFL": AFLClassifier(random_state=0),
    "APM": APMClassifier(random_state=0),
}
anonymizer = Anonymizer(random_state=0).fit(X[train], y[train], groups=user[train])
releases = {"raw table": X}
for name, model in models.items():
    releases[name] = model.fit(X[train], y[train], groups=user[train]).transform(X)
releases["Anonymizer"] = anonymizer.transform(X)
releases["true exercise alone"] = pd.get_dummies(y).to_numpy()

table = pd.DataFrame(index=list(releases))
for part, rows in (("known", known), ("new", new)):
    for name, released in releases.items():
        reader = ExtraTreesClassifier(random_state=0).fit(released[train], y[train])
        report = invariance_report(released[rows], user[rows], rows_per_group=(1,), verbose=False)
        table.loc[name, f"exercise, {part}"] = reader.score(released[rows], y[rows])
        table.loc[name, f"wearer, {part}"] = report.best().accuracy
    table.loc["chance", [f"exercise, {part}", f"wearer, {part}"]] = 1 / 7, report.best().chance

print("\nHow often a fresh classifier tells the exercise (higher is better) and the wearer")
print("(lower is better) from what is released, for known wearers and for new ones:\n")
print(table.to_string(float_format="{:.1%}".format))

print("\nThe Anonymizer's release under attack, on all held-out rows:\n")
anonymizer.invariance_report(X[~train], user[~train], y[~train])
print("\nIts certificate, for the known wearers:\n")
print(anonymizer.certify(X[known], user[known]))
