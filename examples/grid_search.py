"""Search over lambda and gamma: with GridSearchCV, then with a search that weighs the leak."""

import sys

import pandas as pd
import sklearn
from sklearn.model_selection import GridSearchCV, LeaveOneGroupOut

from invariant_learn import APMClassifier, InvariantSearchCV
from invariant_learn.datasets import load_watch

watch = load_watch()
model = APMClassifier(max_epochs=40, random_state=0)
grid, rows, jobs = {"lambda_": [0.01, 1, 3], "gamma": [0.5, 0.9]}, slice(None), 2
if "--quick" in sys.argv:  # a tiny case, to check the script
    grid, rows, jobs = {"lambda_": [1], "gamma": [0.5]}, slice(None, None, 8), 1
X, y, user = watch.data[rows], watch.target[rows], watch.groups[rows]

# Without this line GridSearchCV gives the groups to the splitter alone.
sklearn.set_config(enable_metadata_routing=True)
search = GridSearchCV(model, grid, cv=LeaveOneGroupOut(), n_jobs=jobs)
search.fit(X, y, groups=user)
print(f"By accuracy on a left-out wearer: {search.best_params_}, {search.best_score_:.3f}")

search = InvariantSearchCV(model, grid, cv=3, n_jobs=jobs)
search.fit(X, y, groups=user)
shown = ["param_lambda_", "param_gamma", "mean_test_score", "mean_test_new_invariance"]
print(pd.DataFrame(search.cv_results_)[shown].round(3).to_string(index=False))
print(search.summary_)
