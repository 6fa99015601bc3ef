"""Train features that hide the wearer of a smartwatch, tune them, then try to publish the table."""

import numpy as np

from invariant_learn import APMClassifier, InvariantSearchCV, SurrogateAnonymizer
from invariant_learn.datasets import load_watch

watch = load_watch(as_frame=True)
X, y, user = watch.data, watch.target, watch.groups
train = np.random.default_rng(0).random(len(y)) < 0.6
rows, held_out = (X[train], y[train], user[train]), (X[~train], user[~train])

print("1. Seven shoulder exercises of ten people. On held-out rows:\n")
print(f"{'':<22}{'accuracy':>10}{'invariance':>12}{'named from 50 rows':>20}")
models = {
    "an ordinary network": APMClassifier(lambda_=0, bottleneck="relu", random_state=0),
    "APMClassifier()": APMClassifier(random_state=0),
}
for name, model in models.items():
    model.fit(*rows)
    accuracy, hidden = model.score(X[~train], y[~train]), model.invariance_score(*held_out)
    named = model.invariance_report(*held_out, verbose=False).best("50 rows of one group")
    print(f"{name:<22}{accuracy:>10.3f}{hidden:>12.3f}{named.accuracy:>20.0%}")
print("\nHigher invariance hides more of the wearer. It does not make features anonymous.")

print("\n2. The least leak of new wearers that costs at most a point of accuracy:\n")
grid = {"lambda_": [0.1, 1], "gamma": [0.5, 0.9]}
search = InvariantSearchCV(APMClassifier(max_epochs=60, random_state=0), grid, cv=2, verbose=0)
print(search.fit(*rows).summary_)

print("\n3. To share the table itself, publish synthetic rows. They are audited first:\n")
release = SurrogateAnonymizer().fit(X, y, groups=user).release(X, y, groups=user)
release.audit.to_html("audit.html")
try:
    print("Wrote", release.save("deposit", overwrite=True))
except ValueError as refusal:
    print(refusal)
print("\naudit.html has every figure. Keep it: it is made from the real rows.")
