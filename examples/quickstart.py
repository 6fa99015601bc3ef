"""Train features that hide the wearer of a smartwatch, tune them, then publish the table."""

import numpy as np

from invariant_learn import APMClassifier, InvariantSearchCV, SurrogateAnonymizer
from invariant_learn.datasets import load_watch

watch = load_watch(as_frame=True)
X, y, user = watch.data, watch.target, watch.groups
train = np.random.default_rng(0).random(len(y)) < 0.6
rows, held_out = (X[train], y[train], user[train]), (X[~train], user[~train])

print("1. Seven shoulder exercises of ten people. On held-out rows:\n")
print(f"{'':<22}{'accuracy':>10}{'invariance':>12}{'named from 50 rows':>20}")
for name, lambda_ in (("plain network", 0), ("APM, lambda_=0.1", 0.1)):
    model = APMClassifier(lambda_=lambda_, random_state=0).fit(*rows)
    accuracy, hidden = model.score(X[~train], y[~train]), model.invariance_score(*held_out)
    named = model.invariance_report(*held_out, verbose=False).best("50 rows of one group")
    print(f"{name:<22}{accuracy:>10.3f}{hidden:>12.3f}{named.accuracy:>20.0%}")
print("\nHigher invariance hides more of the wearer. It does not make features anonymous.")

print("\n2. The least leak that costs at most two points of accuracy on new wearers:\n")
search = InvariantSearchCV(
    APMClassifier(max_epochs=60, random_state=0),
    {"lambda_": [0.1, 1], "gamma": [0.5, 0.9]},
    cv=2,
    refit="least_leak",
    tolerance=0.02,
    verbose=0,
).fit(*rows)
print(search.best_params_)

print("\n3. To share the table itself, publish synthetic rows, and read their audit:\n")
release = SurrogateAnonymizer().fit(X, y, groups=user).release(X, y, groups=user)
release.table.to_csv("released.csv", index=False)
release.audit.to_html("audit.html")
print(str(release.audit).split("\n\n")[0])
print("\nWrote released.csv, and audit.html, which has every figure.")
