"""The racing search, and candidates drawn from distributions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import loguniform
from sklearn.base import BaseEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import RandomizedSearchCV

from invariant_learn import InvariantSearchCV
from invariant_learn._training.net import Net
from invariant_learn.metrics import InvarianceScorer
from invariant_learn.model_selection import _members, _race, _results

from ..helpers import small, table

SPLITS = 12
ROWS = np.arange(5 * SPLITS)[:, None] % SPLITS


class Scripted(BaseEstimator):
    """Its score on a left-out group is a fixed level, the group's difficulty, and seeded noise."""

    def __init__(self, level=0.5, noise=0.005):
        self.level, self.noise = level, noise

    def fit(self, X, y=None):
        if np.isnan(self.level):
            raise ValueError("scripted failure")
        return self

    def score(self, X, y=None):
        group = int(X[0, 0])
        noise = np.random.default_rng([group, int(1e4 * self.level)]).normal(0, self.noise)
        return self.level + 0.1 * np.sin(group) + noise


def race(levels, **settings):
    settings = {"strategy": "race", "verbose": 0} | settings
    return InvariantSearchCV(Scripted(), {"level": levels}, **settings).fit(ROWS, None, ROWS[:, 0])


def test_those_behind_are_dropped_and_never_compared_over_other_splits():
    levels = [0.5, 0.9, 0.7, 0.8999, 0.6]
    raced, full = race(levels).cv_results_, race(levels, strategy="grid").cv_results_
    dropped, lasted = raced["dropped"], raced["n_splits_scored"]
    assert dropped[[0, 2, 4]].all()
    assert lasted[[0, 2, 4]].tolist() == [3, 3, 3]
    assert_array_equal(dropped, lasted < SPLITS)
    assert_array_equal(np.isnan(raced["mean_test_score"]), dropped)
    assert_allclose(raced["mean_test_score"][~dropped], full["mean_test_score"][~dropped])
    assert raced["rank_test_score"][[0, 2, 4]].tolist() == [5, 3, 4]
    scored = np.array([raced[f"split{s}_test_score"] for s in range(SPLITS)])
    assert_array_equal(np.isfinite(scored).sum(0), lasted)
    assert "dropped" not in full


def test_a_failing_candidate_goes_and_a_callable_rule_loses_no_other():
    with pytest.warns(Warning, match="fits failed"):
        assert race([np.nan, 0.5]).cv_results_["n_splits_scored"].tolist() == [3, SPLITS]
    with pytest.warns(UserWarning, match="callable refit"):
        worst = race([0.9, 0.1, 0.5], refit=lambda found: found["mean_test_score"].argmin())
    assert worst.best_params_ == {"level": 0.1}


class Replayed(BaseEstimator):
    """Scores what a table says. NaN is an undefined score, and 9 and 8 fail in fit and scoring."""

    def __init__(self, scores=None, row=0, lambda_=0):
        self.scores, self.row, self.lambda_ = scores, row, lambda_

    def fit(self, X, y=None):
        if (self.scores[self.row, np.setdiff1d(ROWS, X)] == 9).any():
            raise ValueError("scripted failure")
        return self

    def score(self, X, y=None):
        if (value := self.scores[self.row, X[0, 0]]) == 8:
            raise ValueError("scripted failure")
        return value


LATE = np.random.default_rng(0).permutation(SPLITS)[[5, -1]]
FAULTS = {
    "the leader fails late": [(0, LATE[1], 9)],
    "the leader cannot be scored": [(0, LATE[1], 8)],
    "the leader's score is undefined": [(0, LATE[0], np.nan)],
    "the next one fails too": [(0, LATE[1], 9), (1, LATE[0], 8)],
    "a split is undefined for all": [(slice(None), LATE[1], np.nan)],
    "undefined, but for one that was dropped": [(slice(3), LATE[1], np.nan)],
    "undefined, and one that was dropped fails": [(slice(3), LATE[1], np.nan), (3, LATE[1], 9)],
    "all fail somewhere": [(0, LATE[0], 9), (slice(1, None), LATE[1], 9)],
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize(
    ("refit", "error_score"), [(True, np.nan), (False, -5), ("largest_lambda", np.nan)]
)
@pytest.mark.filterwarnings("ignore:.* fits failed", "ignore:.* is undefined for every candidate")
def test_a_race_chooses_as_the_grid_does_whatever_fails(fault, refit, error_score):
    scores = np.c_[[0.9, 0.8, 0.7, 0.6]] + np.random.default_rng(0).normal(0, 0.002, (4, SPLITS))
    for row, split, value in FAULTS[fault]:
        scores[row, split] = value

    def choice(strategy):
        settings = {"refit": refit, "error_score": error_score, "strategy": strategy, "verbose": 0}
        search = InvariantSearchCV(Replayed(scores), {"row": range(4)}, **settings)
        try:
            return search.fit(ROWS, None, ROWS[:, 0]).best_index_, str(search.best_score_)
        except ValueError as error:
            assert "none can be chosen" in str(error)  # noqa: PT017

    assert choice("race") == choice("grid")


def test_the_least_leak_is_the_grids_when_either_metric_has_holes():
    rng, differing = np.random.default_rng(0), 0

    def choice(tables, lasted):
        means = [np.where(lasted, t[:, ~np.isnan(t).all(0)].mean(1), np.nan) for t in tables]
        try:
            return _results.least_leak(*means, 0.15)
        except ValueError:
            return None

    for _ in range(60):
        levels = np.array([rng.permutation(6) / 10 for _ in range(2)])
        tables = levels[:, :, None] + rng.normal(0, 0.001, (2, 6, 10))
        before = choice(tables, True)
        tables[rng.random(tables.shape) < 0.02] = np.nan
        lasted, _ = simulated(
            dict(zip("ab", tables, strict=True)), _race.not_least_leak(*"ab", 0.15)
        )
        assert choice(tables, lasted) == choice(tables, True)
        differing += choice(tables, True) != before
    assert differing > 10


def simulated(tables, verdict):
    """Return which candidates last through a race over known scores, and the share of the fits."""
    ran = np.zeros(next(iter(tables.values())).shape, dtype=bool)
    seen = lambda: {name: np.where(ran, scores, np.nan) for name, scores in tables.items()}  # noqa: E731
    for pairs in _race.rounds(*ran.shape, verdict, seen):
        ran[tuple(np.transpose(pairs))] = True
    return ran.all(1), ran.mean()


def draws(count):
    for seed in range(count):
        rng = np.random.default_rng(seed)
        accuracy = 0.9 - rng.exponential(0.02, (12, 1)) + rng.normal(0, 0.01, (12, 10))
        yield (
            accuracy + rng.normal(0, 0.05, 10),
            rng.random((12, 1)) + rng.normal(0, 0.03, (12, 10)),
        )


def test_a_winner_that_collapses_on_later_splits_loses_after_all():
    for scores, _ in draws(30):
        scores[0] = scores.max(0) + 0.02
        scores[0, _race.first_splits(10, 10)[5:8]] -= 0.3
        lasted, _ = simulated({"a": scores}, _race.behind_in("a", 0.01))
        assert scores.mean(1).max() - scores.mean(1)[lasted].max() < 0.02


def test_a_race_for_the_best_score_gives_up_little():
    regrets, shares = [], []
    for scores, _ in draws(100):
        lasted, share = simulated({"a": scores}, _race.behind_in("a", 0.01))
        regrets.append(scores.mean(1).max() - scores.mean(1)[lasted].max())
        shares.append(share)
    assert np.quantile(regrets, 0.95) < 0.01
    assert np.mean(shares) < 0.5


@pytest.mark.parametrize("rule", ["least_leak", "largest_lambda"])
def test_a_named_rule_keeps_the_candidate_that_the_full_grid_chooses(rule):
    kept, shares = [], []
    for scores, hidden in draws(40):
        if rule == "least_leak":
            chosen = _results.least_leak(scores.mean(1), hidden.mean(1), 0.02)
            verdict = _race.not_least_leak("a", "hidden", 0.02)
        else:
            chosen = _results.largest_lambda(scores, np.arange(12))
            verdict = _race.not_largest_lambda("a")
        lasted, share = simulated({"a": scores, "hidden": hidden}, verdict)
        kept.append(lasted[chosen])
        shares.append(share)
    assert all(kept)
    assert np.mean(shares) < 0.95


@pytest.mark.parametrize("refit", [True, False, "least_leak", "largest_lambda"])
@pytest.mark.filterwarnings("ignore:Training collapsed")
def test_a_race_of_networks_chooses_as_the_grid_does(refit):
    X, y, groups = table(300, n_groups=5)
    scorer = InvarianceScorer(attackers=LogisticRegression())
    scoring = {"loss": "neg_log_loss"} | ({"hidden": scorer} if refit == "least_leak" else {})
    full, raced = (
        InvariantSearchCV(
            small(max_epochs=5),
            {"lambda_": [0.01, 3, 1000]},
            strategy=strategy,
            scoring=scoring,
            refit=refit,
            tolerance=0.03,
            verbose=0,
        ).fit(X, y, groups)
        for strategy in ("grid", "race")
    )
    assert raced.best_params_ == full.best_params_
    assert raced.best_score_ == pytest.approx(full.best_score_, abs=1e-3)
    assert raced.cv_results_["dropped"][2]


def test_a_race_resumes_with_the_same_verdicts(tmp_path, monkeypatch):
    levels = [0.5, 0.9, 0.899]
    first = race(levels, checkpoint=tmp_path).cv_results_
    sorted(tmp_path.iterdir())[0].unlink()
    started, member = [], _members._staged_fit
    monkeypatch.setattr(_members, "_staged_fit", lambda *given: started.append(1) or member(*given))
    again = race(levels, checkpoint=tmp_path).cv_results_
    assert len(started) == 1
    for key in ("n_splits_scored", "mean_test_score", "rank_test_score"):
        assert_array_equal(again[key], first[key])


def test_distributions_are_drawn_as_scikit_learn_draws_them():
    X, y, groups = table()
    shared = {"n_iter": 4, "random_state": 3, "cv": 2}
    space = {"C": loguniform(0.01, 1), "fit_intercept": [True, False]}
    ours = InvariantSearchCV(LogisticRegression(), space, verbose=0, **shared).fit(X, y, groups)
    theirs = RandomizedSearchCV(LogisticRegression(), space, **shared).fit(X, y)
    assert ours.cv_results_["params"] == theirs.cv_results_["params"]
    before = np.random.get_state()[1].copy()
    assert (
        len(ours.set_params(n_iter=None, random_state=None).fit(X, y, groups).cv_results_["params"])
        == 10
    )
    assert_array_equal(np.random.get_state()[1], before)


RATES = {"learning_rate": [1e-7, 1e-6, 1e-5, 1e-4, 3e-3, 1e-2]}


def search_rates(strategy, grid=RATES, **settings):
    model, data = small(max_epochs=20), table(200, n_groups=4)
    shared = {"scoring": "neg_log_loss", "refit": False, "verbose": 0} | settings
    return InvariantSearchCV(model, grid, strategy=strategy, **shared).fit(*data)


@pytest.mark.filterwarnings("ignore:Training collapsed")
def test_the_best_of_the_halving_train_on_to_the_grids_scores(monkeypatch, tmp_path):
    full, steps, run_steps = search_rates("grid"), [], Net.run_steps

    def counted(net, step, stream):
        stream = list(stream)
        steps.append(sum(len(batch.X) for batch in stream))
        return run_steps(net, step, stream)

    monkeypatch.setattr(Net, "run_steps", counted)
    raced = search_rates("race", checkpoint=tmp_path)
    scored = raced.cv_results_["n_splits_scored"]
    assert scored[:4].tolist() == [0] * 4
    assert sum(steps) == 60 * (4 * 3 / 5 + scored.sum())  # no step is taken twice
    assert raced.best_params_ == full.best_params_
    assert raced.best_score_ == pytest.approx(full.best_score_, abs=1e-5)
    steps.clear()
    assert search_rates("race", checkpoint=tmp_path).best_score_ == raced.best_score_
    assert not steps


@pytest.mark.filterwarnings("ignore:Training collapsed")
def test_halving_looks_at_more_people_before_anyone_trains_on():
    def scoring(model, X, y):  # the largest lambda leads on the first three people
        late = X[:, 1].mean().round() == 5 * _race.first_splits(4, 4)[-1]
        return -99 if late and model.lambda_ == 9 else model.lambda_

    raced = search_rates("race", {"lambda_": range(1, 10)}, scoring=scoring)
    assert raced.best_params_ == {"lambda_": 8}
    assert raced.cv_results_["n_splits_scored"][-1] == 0


@pytest.mark.filterwarnings("ignore:Training collapsed", "ignore:.* fits failed")
def test_those_left_behind_by_halving_come_back_if_the_qualified_fail():
    def scoring(model, X, y):
        late = X[:, 1].mean().round() == 5 * _race.first_splits(4, 4)[-1]
        return np.nan if late and model.learning_rate > 1e-3 else model.learning_rate

    assert search_rates("race", scoring=scoring).best_params_ == {"learning_rate": 1e-4}
