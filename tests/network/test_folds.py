"""A wrapper's folds give the same models stacked, one by one, and in other processes."""

import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, LeaveOneGroupOut
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from invariant_learn import FairThresholdClassifier
from invariant_learn._network import folds, scheduler

from ..helpers import small, table

X, y, groups = table(n_classes=2)
pytestmark = pytest.mark.filterwarnings("ignore:max_gap")


def fitted(inner, **settings):
    return FairThresholdClassifier(inner, max_gap=0.2, cv=3, random_state=0, **settings).fit(
        X, y, groups
    )


def test_stacked_folds_are_those_fitted_one_by_one(monkeypatch):
    sizes, train = [], scheduler.train_stack
    monkeypatch.setattr(
        scheduler, "train_stack", lambda jobs, *rest: sizes.append(len(jobs)) or train(jobs, *rest)
    )
    stacked = fitted(small(max_epochs=3))
    assert sizes == [3]
    monkeypatch.setattr(folds, "_stacks", lambda recipe: False)
    assert_allclose(
        stacked.decision_function(X), fitted(small(max_epochs=3)).decision_function(X), atol=1e-2
    )


def test_jobs_change_nothing_and_progress_is_shown(capsys):
    alone, together = (
        fitted(LogisticRegression()),
        fitted(LogisticRegression(), n_jobs=2, verbose=1),
    )
    assert_allclose(together.decision_function(X), alone.decision_function(X))
    assert "4/4" in capsys.readouterr().err


def test_processes_give_the_same_search_over_lambda_and_gamma(routing):
    """It stands here so that it finds the processes of the last test still running."""
    grid = {"apmclassifier__lambda_": [0, 1], "apmclassifier__gamma": [0.5, 0.9]}
    pipeline, scores = make_pipeline(StandardScaler(), small(max_epochs=3)), []
    for n_jobs in (1, 2):
        search = GridSearchCV(
            pipeline, grid, cv=LeaveOneGroupOut(), n_jobs=n_jobs, error_score="raise"
        )
        scores.append(search.fit(X, y, groups=groups).cv_results_["mean_test_score"])
    assert_array_equal(*scores)
