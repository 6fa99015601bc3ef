"""By default the search chooses, among the most accurate models, the one that hides new people."""

import numpy as np
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from invariant_learn import AFLClassifier, APMRegressor, InvariantSearchCV
from invariant_learn.exceptions import ResultWarning
from invariant_learn.metrics import InvarianceScorer
from invariant_learn.model_selection._search import default_grid
from invariant_learn.plotting import TradeoffDisplay

from ..helpers import small, table


class Scripted(ClassifierMixin, BaseEstimator):
    """Shows the people that ``lambda_`` names in its features, and has a set score."""

    SCORES = {"everybody": 0.9, "new": 0.899, "known": 0.895, "nobody": 0.85}

    def __init__(self, lambda_="nobody"):
        self.lambda_ = lambda_

    def fit(self, X, y, groups):
        self.classes_, self.seen_ = np.unique(y), np.unique(groups)
        return self

    def transform(self, X):
        known = np.isin(X[:, 0], self.seen_)
        shown = {"everybody": True, "new": ~known, "known": known, "nobody": False}[self.lambda_]
        return X[:, :1] * np.reshape(shown, (-1, 1)) + X[:, 1:]

    def score(self, X, y):
        return self.SCORES[self.lambda_]


def search(n_groups=6, rows_each=40, **options):
    groups = np.arange(n_groups * rows_each) % n_groups
    X = np.column_stack([groups, np.random.default_rng(0).normal(0, 0.1, len(groups))])
    options = {"verbose": 0} | options
    grid = {"lambda_": list(Scripted.SCORES)}
    return InvariantSearchCV(Scripted(), grid, **options).fit(X, X[:, 1] > 0, groups)


@pytest.fixture(autouse=True)
def quick_attackers(monkeypatch):
    from sklearn.naive_bayes import GaussianNB

    monkeypatch.setattr(
        InvarianceScorer, "__init__", lambda self, **_: vars(self).update(options=options)
    )
    options = {"attackers": GaussianNB()}


@pytest.mark.parametrize("strategy", ["grid", "race"])
@pytest.mark.parametrize("cv", [None, 2, KFold(3, shuffle=True, random_state=0)])
def test_the_leak_that_counts_is_that_of_new_people(cv, strategy):
    fitted = search(cv=cv, strategy=strategy)
    assert fitted.best_params_ == {"lambda_": "known"}
    assert "gives up 0.005" in fitted.summary_
    assert "for new people and 0.00 for known ones" in fitted.summary_
    if strategy == "grid":
        hidden = [fitted.cv_results_[f"mean_test_{n}invariance"] > 0.5 for n in ("", "new_")]
        assert np.transpose(hidden).tolist() == [[0, 0], [1, 0], [0, 1], [1, 1]]


def test_the_tolerance_can_be_set_or_the_score_alone_asked_for():
    assert search(tolerance=0.002).best_params_["lambda_"] in ("everybody", "new")
    alone = search(refit=True)
    assert alone.best_params_ == {"lambda_": "everybody"}
    assert "mean_test_invariance" not in alone.cv_results_


def test_it_says_when_only_known_people_or_nobody_could_be_measured(capsys):
    fitted = search(n_groups=3, verbose=1)
    assert fitted.best_params_ == {"lambda_": "new"}
    assert "too few groups to measure new ones" in capsys.readouterr().err
    with pytest.warns(ResultWarning, match="too few rows to measure their leak"):
        assert search(rows_each=4).best_params_ == {"lambda_": "everybody"}


@pytest.mark.parametrize("strategy", ["grid", "race"])
@pytest.mark.parametrize("cv", [None, 2])
def test_new_people_decide_also_where_known_ones_have_no_rows_to_spare(cv, strategy):
    fitted = search(rows_each=12, cv=cv, strategy=strategy)
    assert fitted.best_params_ == {"lambda_": "known"}
    assert "too few rows to measure known ones" in fitted.summary_
    leaks = 1 - fitted.cv_results_["mean_test_new_invariance"]
    np.testing.assert_allclose(TradeoffDisplay.from_search(fitted).leak, leaks)


def test_the_plot_shows_both_leaks():
    fitted = search()
    display = TradeoffDisplay.from_search(fitted)
    np.testing.assert_allclose(display.leak, 1 - fitted.cv_results_["mean_test_new_invariance"])
    assert {"new people", "known people"} <= set(display.ax_.get_legend_handles_labels()[1])


def test_without_a_grid_it_searches_lambda_and_gamma():
    X, y, groups = table(480)
    fitted = InvariantSearchCV(make_pipeline(StandardScaler(), small()), cv=2, verbose=0)
    results = fitted.fit(X, y, groups).cv_results_
    assert set(results["params"][-1]) == {"apmclassifier__lambda_", "apmclassifier__gamma"}
    assert fitted.best_params_["apmclassifier__lambda_"] > 0
    assert [list(grid) for grid in default_grid(AFLClassifier())] == [["lambda_"]] * 2
    with pytest.raises(ValueError, match="Pass param_grid"):
        default_grid(StandardScaler())


@pytest.mark.parametrize("inner", ["estimator", "regressor"])
def test_the_leak_is_measured_inside_a_calibrated_or_transformed_network(inner):
    X, y, groups = table()
    model = {
        "estimator": CalibratedClassifierCV(small(max_epochs=4), cv=2),
        "regressor": TransformedTargetRegressor(small(APMRegressor, max_epochs=4)),
    }[inner]
    fitted = InvariantSearchCV(model, {f"{inner}__lambda_": [0]}, cv=2, verbose=0).fit(X, y, groups)
    assert 0 <= fitted.cv_results_["mean_test_new_invariance"][0] < 0.9
