import pickle
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import ttest_rel
from sklearn.base import is_classifier
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, LeaveOneGroupOut, cross_validate
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn

import invariant_learn as il
from invariant_learn import InvariantSearchCV
from invariant_learn._network import scheduler
from invariant_learn.metrics import InvarianceScorer
from invariant_learn.model_selection import _members, _results

from ..helpers import RELU, ROOT, small, table

X, y, groups = table(300)
groups = np.where(np.arange(300) < 90, 0, groups)  # folds of 2 to 4 steps an epoch
GRID = {"lambda_": [0, 0.5, 2], "gamma": [0.3, 0.9]}
PROBED = {"accuracy": "accuracy", "invariance": InvarianceScorer(attackers=LogisticRegression())}
pytestmark = pytest.mark.filterwarnings("ignore:Training collapsed")


def search(estimator=None, grid=GRID, **settings):
    estimator = small(max_epochs=4) if estimator is None else estimator
    return InvariantSearchCV(
        estimator, grid, **{"verbose": 0, "scoring": "neg_log_loss", "refit": True} | settings
    )


def scores(fitted):
    return np.array([v for k, v in fitted.cv_results_.items() if k.startswith("split")])


@pytest.fixture
def stacks(monkeypatch):
    sizes, train = [], scheduler.train_stack
    monkeypatch.setattr(
        scheduler, "train_stack", lambda jobs, *rest: sizes.append(len(jobs)) or train(jobs, *rest)
    )
    return sizes


CASES = {
    "estimator": (small(max_epochs=4), GRID, True),
    "shapes": (small(max_epochs=4), [{"n_components": [4, 8]}, {"max_epochs": [1, 3]}], True),
    "pipeline": (
        Pipeline(
            [("s", StandardScaler()), ("m", small(max_epochs=4)), ("c", LogisticRegression())]
        ),
        {"m__lambda_": [0.5, 2], "s": ["passthrough", StandardScaler()]},
        True,
    ),
    "anonymizer": (
        make_pipeline(small(il.Anonymizer, max_epochs=4, n_codes=3), LogisticRegression()),
        {"anonymizer__lambda_": [0.5, 2]},
        True,
    ),
    "own backbone": (small(max_epochs=2, backbone=nn.LazyLinear(4)), {"lambda_": [0.5, 2]}, False),
    "no network": (LogisticRegression(), {"C": [0.1, 1]}, False),
}


@pytest.mark.parametrize("case", CASES)
def test_results_are_those_of_grid_search(case, stacks):
    estimator, grid, stacked = CASES[case]
    ours = search(estimator, grid, return_train_score=True).fit(X, y, groups)
    theirs = GridSearchCV(
        estimator, grid, cv=LeaveOneGroupOut(), scoring="neg_log_loss", return_train_score=True
    )
    with sklearn.config_context(enable_metadata_routing=True):
        theirs.fit(X, y, groups=groups)
    assert (max(stacks, default=1) > 1) == stacked
    assert list(ours.cv_results_) == list(theirs.cv_results_)
    assert ours.cv_results_["params"] == theirs.cv_results_["params"]
    assert_allclose(scores(ours), scores(theirs), atol=2e-3)
    assert ours.best_score_ == pytest.approx(theirs.best_score_, abs=2e-3)
    assert ours.cv_results_["rank_test_score"][ours.best_index_] == 1
    assert_array_equal(ours.predict(X), ours.best_estimator_.predict(X))
    assert hasattr(ours, "transform") == hasattr(theirs, "transform")
    assert ours.score(X, y) == pytest.approx(theirs.score(X, y), abs=0.05)


def test_nothing_of_a_test_fold_reaches_its_member():
    other_X, other_y = np.where((groups == 1)[:, None], 1e6, X), np.where(groups == 1, 7, y)
    fixed = lambda model, *_: model.transform(X).sum()  # noqa: E731
    first, second = (
        scores(search(scoring=fixed).fit(*data, groups)) for data in ((X, y), (other_X, other_y))
    )
    assert_allclose(first[1], second[1], rtol=1e-4)
    assert not np.allclose(first[0], second[0], rtol=1e-2)


def test_a_small_memory_budget_makes_small_stacks_with_the_same_results(stacks):
    roomy = scores(search().fit(X, y, groups))
    assert max(stacks) > 3
    stacks.clear()
    assert_allclose(scores(search(memory_budget=15e6).fit(X, y, groups)), roomy, atol=2e-3)
    assert max(stacks) == 2


def test_a_diverging_candidate_gets_error_score():
    grid = {"lambda_": [0.5, 1e39]}
    with pytest.warns(FitFailedWarning, match="4 of 8 fits failed"):
        fitted = search(grid=grid).fit(X, y, groups)
    assert np.isnan(fitted.cv_results_["mean_test_score"]).tolist() == [False, True]
    assert fitted.best_params_ == {"lambda_": 0.5}
    with pytest.raises(ValueError, match="^Training diverged"):
        search(grid=grid, error_score="raise").fit(X, y, groups)
    with pytest.raises(ValueError, match="All the 4 fits failed"):
        search(grid={"lambda_": [-1]}).fit(X, y, groups)


def test_least_leak_chooses_a_penalty_where_accuracy_would_not_have_to():
    watch = il.datasets.load_watch(as_frame=True)
    frame, estimator = (
        watch.data.assign(user=watch.groups),
        il.APMClassifier(group_column="user", max_epochs=60, random_state=0, temperature=1, **RELU),
    )
    fitted = search(
        estimator, {"lambda_": [0, 3]}, cv=2, scoring=PROBED, refit="least_leak", tolerance=0.1
    )
    plain, penalised = fitted.fit(frame, watch.target).cv_results_["mean_test_invariance"]
    assert penalised > plain + 0.1
    assert fitted.best_params_ == {"lambda_": 3}
    assert (
        fitted.invariance_baselines_["raw input"]
        < 0.4
        < 0.7
        < fitted.invariance_baselines_["label alone"]
    )
    assert_array_equal(pickle.loads(pickle.dumps(fitted)).transform(frame), fitted.transform(frame))


def test_invariance_is_scored_on_training_groups_rows_that_fit_never_saw():
    seen = []

    class Spy(LogisticRegression):
        def fit(self, X, y, groups):
            seen.append(set(X[:, 2]))
            return super().fit(X, y)

        def transform(self, X):
            seen.append(set(X[:, 2]))
            return X

    search(Spy(), {"C": [1]}, cv=[(groups != 3, groups == 3)], scoring=PROBED, refit=False).fit(
        X, y, groups
    )
    fitted, probed = seen
    assert not fitted & probed
    assert fitted | probed == set(X[groups != 3, 2])


@pytest.mark.parametrize("seed", range(10))
def test_the_papers_rule_is_the_largest_lambda_not_significantly_worse(seed):
    rng, lambdas = np.random.default_rng(seed), np.repeat([0, 0.1, 1, 10], 2)
    table = (
        rng.normal(0, 0.02, (8, 6))
        + rng.normal(size=6)
        - 0.01 * np.arange(8)[:, None] * rng.random()
    )
    top = table.mean(1).argmax()
    fine = [
        i
        for i in range(8)
        if i == top or ttest_rel(table[top], table[i], alternative="greater").pvalue > 0.05
    ]
    assert _results.largest_lambda(table, lambdas) == max(
        fine, key=lambda i: (lambdas[i], table[i].mean())
    )


def test_the_rules_pass_over_a_collapsed_model():
    assert (
        _results.least_leak(np.array([0.9, 0.895, 0.5, np.nan]), np.array([0.2, 0.8, 1, 1]), 0.01)
        == 1
    )
    estimator = make_pipeline(StandardScaler(), small(il.AMClassifier, max_epochs=20))
    fitted = search(
        estimator, {"amclassifier__lambda_": [1e-9, 0, 1e4]}, refit="largest_lambda", scoring=None
    )
    assert fitted.fit(X, y, groups).best_params_ == {"amclassifier__lambda_": 1e-9}


def test_the_groups_to_split_by_may_differ_from_the_attribute():
    fitted = search(grid={"lambda_": [1]}).fit(X, y, groups % 2, split_groups=np.arange(300) % 5)
    assert (fitted.n_splits_, fitted.best_estimator_.groups_.tolist()) == (5, [0, 1])
    with pytest.raises(ValueError, match="split_groups="):
        search().fit(X, y, groups % 2)
    with pytest.raises(ValueError, match="got no groups"):
        search().fit(X, y)


def test_it_nests_and_shows_progress(capsys):
    X, y, groups = table()
    inner = search(grid={"lambda_": [0.5, 1]}, cv=2, scoring=None, verbose=1)
    with sklearn.config_context(enable_metadata_routing=True):
        outer = cross_validate(
            inner, X, y, cv=KFold(2), params={"groups": groups}, error_score="raise"
        )
    assert is_classifier(inner)
    assert outer["test_score"].min() > 0.5
    assert "4/4" in capsys.readouterr().err


def resumable(folder, **settings):
    return search(
        small(max_epochs=10, backbone=nn.LazyLinear(4)),
        {"lambda_": [0.5, 2]},
        checkpoint=folder,
        **settings,
    )


def test_a_killed_search_resumes_and_repeats_no_finished_fit(tmp_path, monkeypatch):
    code = f"from {__name__} import *; resumable({str(tmp_path)!r}).fit(X, y, groups)"
    with subprocess.Popen([sys.executable, "-c", code], cwd=ROOT) as process:
        while len(list(tmp_path.glob("*.json"))) < 2 and process.poll() is None:
            time.sleep(0.005)
        process.kill()
    monkeypatch.setattr(il, "imported_later", time, raising=False)  # as plotting may be
    finished, started, member = len(list(tmp_path.glob("*.json"))), [], _members._staged_fit
    assert finished >= 2
    monkeypatch.setattr(_members, "_staged_fit", lambda *given: started.append(1) or member(*given))
    resumed = resumable(tmp_path).fit(X, y, groups)
    assert len(started) == 8 - finished
    assert_array_equal(scores(resumed), scores(resumable(None).fit(X, y, groups)))


def test_a_checkpoint_serves_a_wider_grid_but_not_other_data_or_scorers(tmp_path, stacks):
    def trained(grid, X, scoring="accuracy"):
        stacks.clear()
        search(grid=grid, checkpoint=tmp_path, scoring=scoring).fit(X, y, groups)
        return sum(stacks)

    assert trained({"lambda_": [1]}, X) == 4
    assert trained({"lambda_": [1, 2, 3]}, X) == 8
    assert trained({"lambda_": [1]}, X + 1) == 4
    assert trained({"lambda_": [1]}, X, lambda *_: 1.0) == 4
    assert trained({"lambda_": [1]}, X, lambda *_: 2.0) == 4


def test_a_group_column_is_what_is_scored_when_other_groups_are_passed():
    frame, site = pd.DataFrame(X, columns=list("abcde")).assign(user=groups), np.arange(300) % 2
    model = small(lambda_=0, group_column="user", max_epochs=1, n_components=32, **RELU)
    fitted = search(model, {"gamma": [0.5]}, scoring=PROBED).fit(frame, y, groups=site)
    assert fitted.n_splits_ == 2
    assert fitted.cv_results_["mean_test_invariance"] < 0.7
    routed = {"cv": LeaveOneGroupOut(), "scoring": PROBED, "params": {"groups": site}}
    with (
        sklearn.config_context(enable_metadata_routing=True),
        pytest.warns(UserWarning, match="only the column"),
    ):
        assert cross_validate(model, frame, y, **routed)["test_invariance"].max() < 0.7
