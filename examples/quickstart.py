"""Publish a smartwatch table with an audit, then train features that hide the wearer."""

import numpy as np
import pandas as pd

from invariant_learn import APMClassifier, SurrogateAnonymizer
from invariant_learn.datasets import load_watch
from invariant_learn.metrics import audit_release, invariance_report

watch = load_watch(as_frame=True)
X, y, user = watch.data, watch.target, watch.groups
print(f"1. Publishing {len(X):,} rows of 10 people doing 7 shoulder exercises.\n")

model = SurrogateAnonymizer().fit(X, y, groups=user)
release = model.release(X, y, groups=user)
release.table.to_csv("released.csv", index=False)
release.audit.to_html("audit.html")
print(release.audit)
print("\nWrote released.csv, and audit.html, which has the pictures too.")

print("\n2. The same audit of the real rows, shuffled and with the names dropped:\n")
order = np.random.default_rng(0).permutation(len(X))
naive = watch.frame.drop(columns=["user", "recording"]).iloc[order].reset_index(drop=True)
audit = audit_release(X, naive, y, user, released_groups=user.to_numpy()[order])
for leak in audit.leaks:
    print(f"LEAK  {leak.test:<46}{leak.value:>7.1%}  (control {leak.control:.1%})")

print("\n3. To share a model's features and not a table, APM lowers the leak. On held-out rows:\n")
train = np.random.default_rng(0).random(len(y)) < 0.6
results = {}
for name, weight in (("plain network", 0), ("APM", 1)):
    network = APMClassifier(lambda_=weight, random_state=0).fit(X[train], y[train], user[train])
    features = network.transform(X[~train])
    attack = invariance_report(features, user[~train], rows_per_group=(1,), verbose=False).best()
    results[name] = network.score(X[~train], y[~train]), attack.accuracy, attack.chance
table = pd.DataFrame(results, index=["exercise right", "wearer named", "by chance"]).T
print(table.to_string(float_format="{:.1%}".format))
