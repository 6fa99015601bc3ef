"""A fit regularises and calibrates itself on held-out people, and its features saturate."""

import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import entropy
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, recall_score, roc_auc_score
from sklearn.model_selection import GridSearchCV, GroupKFold

import invariant_learn as il
from invariant_learn._network import tuning
from invariant_learn._training.rows import _spread_and_offsets, batches
from invariant_learn.objectives import Batch
from invariant_learn.objectives._base import skill

from ..helpers import run_graph, small, table

AUTO = {"input_noise": "auto", "group_shift": "auto", "temperature": "auto"}
NARROW = {"hidden_layer_sizes": (64,), "random_state": 0}


def noisy(n_rows=400):
    """Return rows of ten people and then many of others, with a target that is mostly noise."""
    rng = np.random.default_rng(0)
    person = np.r_[rng.integers(10, size=n_rows), np.full(2000, 10)]
    X = rng.normal(size=(len(person), 15))
    return X, X[:, :3].sum(1) + rng.normal(0, 2.5, len(X)), person, person < 10


def test_a_noisy_table_gets_strong_noise_and_a_linear_models_probabilities():
    X, target, person, seen = noisy()
    y = target > 0
    model = il.APMClassifier(**NARROW).fit(X[seen], y[seen], person[seen])
    linear = LogisticRegression().fit(X[seen], y[seen])
    ours, best = (log_loss(y[~seen], m.predict_proba(X[~seen])) for m in (model, linear))
    assert model.input_noise_ >= 0.5
    assert ours < best + 0.05
    assert_allclose(run_graph(model, X), model.predict_proba(X), atol=1e-5)
    assert pickle.loads(pickle.dumps(model)).temperature_ == model.temperature_ != 1


@pytest.mark.parametrize(("n_rows", "wins"), [(40, [1, 1, 0]), (1000, [1, 0, 0])])
def test_a_linear_model_that_only_ties_with_the_trials_teaches_if_rows_are_few(n_rows, wins):
    assert [tuning.linear_wins(error, 0.5, 1, n_rows) for error in (0.4, 0.5, 0.7)] == wins


def test_a_regressor_follows_ridge_on_a_noisy_table_and_stays_exact_on_an_exact_one():
    X, y, person, seen = noisy()
    model = il.APMRegressor(**NARROW).fit(X[seen], y[seen], person[seen])
    ridge = Ridge().fit(X[seen], y[seen])
    assert model.linear_teacher_
    assert model.score(X[~seen], y[~seen]) > ridge.score(X[~seen], y[~seen]) - 0.07
    X, y = X[:, :3], X[:, :3].sum(1)
    assert model.fit(X[seen], y[seen], person[seen]).score(X[~seen], y[~seen]) > 0.98
    assert model.input_noise_ <= 0.15


def test_balanced_weights_find_a_rare_class():
    X, target, person, seen = noisy(800)
    y = target > 4
    model = il.APMClassifier(class_weight="balanced", **NARROW).fit(X[seen], y[seen], person[seen])
    assert recall_score(y[~seen], model.predict(X[~seen])) > 0.5


@pytest.mark.filterwarnings("error:Training collapsed")
def test_a_rare_class_is_ranked_and_expected_as_by_a_linear_model():
    X, _, person, seen = noisy(800)
    y = X[:, :3].sum(1) + np.random.default_rng(1).normal(size=len(X)) > 3.7  # 2% of the rows
    model = il.APMClassifier(max_epochs=40, **NARROW).fit(X[seen], y[seen], person[seen])
    linear = LogisticRegression().fit(X[seen], y[seen])
    ours, best = (m.predict_proba(X[~seen])[:, 1] for m in (model, linear))
    assert roc_auc_score(y[~seen], ours) > roc_auc_score(y[~seen], best) - 0.015
    assert log_loss(y[~seen], ours) < log_loss(y[~seen], best) + 0.01
    assert ours.mean() == pytest.approx(y[seen].mean(), abs=0.006)
    assert_allclose(run_graph(model, X), model.predict_proba(X), atol=1e-5)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(X), model.predict_proba(X))


def test_a_regressor_learns_from_a_linear_model_where_rows_are_few():
    X, _, person, seen = noisy(60)
    y = X[:, :4].sum(1) + np.random.default_rng(1).normal(size=len(X))
    model = il.APMRegressor(**NARROW).fit(X[seen], y[seen], person[seen])
    ridge = Ridge().fit(X[seen], y[seen])
    assert model.linear_teacher_
    assert model.score(X[~seen], y[~seen]) > ridge.score(X[~seen], y[~seen]) - 0.03


def test_a_head_starts_at_the_share_of_a_rare_class():
    X, _, groups = table()
    job = next(small()._fit_steps(X, np.arange(240) < 12, groups, np.r_[[2] * 12, [1] * 228]))
    assert job.net.module_.head.bias.diff().item() == pytest.approx(np.log(24 / 228), abs=0.71)


def test_given_values_are_used_as_given_and_need_no_trials(monkeypatch):
    X, y, groups = table()
    cool = small(**AUTO | {"input_noise": 0.7}).fit(X, y, groups)
    assert cool.input_noise_ == 0.7
    monkeypatch.delattr(tuning, "_run_trials")
    one, two = (small(temperature=t).fit(X, y, groups) for t in (1, 2))
    assert (two.input_noise_, two.group_shift_, two.temperature_) == (0.1, 0.3, 2)
    halved = one.predict_proba(X) ** 0.5
    assert_allclose(two.predict_proba(X), halved / halved.sum(1, keepdims=True), atol=1e-6)
    chosen = cool.group_shift_, cool.temperature_
    cool.partial_fit(X, y, groups)
    assert (cool.group_shift_, cool.temperature_) == chosen


@pytest.mark.parametrize(("n_groups", "by_group"), [(6, True), (2, False)])
def test_whole_groups_are_held_out_if_there_are_enough(n_groups, by_group):
    X, y, groups = table(n_groups=n_groups)
    model = small(max_epochs=1)
    rows = next(model._fit_steps(X, y, groups, None)).schedule.rows
    fold, _ = tuning._folds(model.fit(X, y, groups)._network, rows, np.arange(len(rows)))
    assert set(fold) == {0, 1, 2}
    assert all(len(set(fold[groups == g])) == 1 for g in range(n_groups)) == by_group


def test_a_search_tunes_once_for_each_split_and_gives_the_scores_of_separate_fits(monkeypatch):
    X, y, groups = table(n_groups=6)
    calls, run = [], tuning._run_trials
    monkeypatch.setattr(tuning, "_run_trials", lambda *given: calls.append(1) or run(*given))
    model, grid = small(max_epochs=3, **AUTO), {"lambda_": [0, 0.1, 1]}
    options = {"cv": 2, "scoring": "neg_log_loss", "refit": False, "verbose": 0}
    search = il.InvariantSearchCV(model, grid, **options).fit(X, y, groups)
    assert len(calls) == 2
    train, test = next(GroupKFold(2).split(X, y, groups))
    alone = model.set_params(lambda_=1).fit(X[train], y[train], groups[train])
    expected = -log_loss(y[test], alone.predict_proba(X[test]))
    assert search.cv_results_["split0_test_score"][2] == pytest.approx(expected, abs=1e-3)


def test_offsets_are_the_cells_means_less_what_chance_explains():
    rng = np.random.default_rng(0)
    y, groups = np.arange(4000) % 2, np.arange(4000) // 2 % 40
    true = rng.normal(size=(2, 40))
    X = rng.normal(size=(4000, 2)) + np.column_stack([true[y, groups] + 5 * y, 0 * y])
    given = X.astype("float32"), y, groups, np.ones(4000, "float32")
    spread, offsets = _spread_and_offsets(*map(torch.tensor, given))
    assert_allclose(spread, X.std(0), rtol=1e-4)
    assert_allclose(offsets[:, 0], (true - true.mean(1, keepdims=True)).ravel(), atol=0.5)
    assert offsets[:, 1].std() < 0.07  # the plain means have 0.14


def test_rows_get_the_asked_noise_and_the_same_after_a_pause():
    X, y, groups = table()
    noisy, exact = (
        next(small(input_noise=noise, group_shift=0)._fit_steps(X, y, groups, None)).schedule
        for noise in (0.5, 0)
    )
    pairs = list(zip(range(30), batches([noisy]), batches([exact]), strict=False))
    noise = torch.cat([one.X[0] - other.X[0] for _, one, other in pairs])
    assert_allclose(noise.std(0), 0.5, atol=0.03)
    assert_array_equal(next(batches([noisy], skipped=17)).X, pairs[17][1].X)


def test_skill_is_the_share_of_the_entropy_that_is_explained():
    y = torch.tensor([[0, 0, 0, 1], [0, 1, 2, 2]])
    batch = Batch(y, y, y, *[torch.full((2, 4), 0.25)] * 2)
    assert_allclose(skill(torch.tensor([0.2, 5]), batch, 3), [1 - 0.2 / entropy([3, 1]), 0.1], 1e-6)


def test_most_features_saturate_and_transform_is_deterministic():
    X, y, groups = table()
    model = small(max_epochs=60).fit(X, y, groups)
    features = model.transform(X)
    assert np.abs(features).max() == 1
    assert np.mean(np.abs(features) == 1) > 0.8
    assert_allclose(model.transform(X[::-1]), features[::-1], atol=1e-12)


def test_weight_decay_shrinks_the_weights_and_early_stopping_ends_the_fit():
    X, y, groups = table()
    free, decayed = (small(weight_decay=rate).fit(X, y, groups) for rate in (0, 10))
    assert decayed.to_torch().head.weight.norm() < 0.7 * free.to_torch().head.weight.norm()
    shuffled = np.random.default_rng(0).permutation(y)
    model = small(lambda_=0, max_epochs=200, early_stopping=True, n_iter_no_change=3)
    losses = model.fit(X, shuffled, groups).history_[:, "valid_loss"]
    assert len(losses) <= np.argmin(losses) + 4 < 200


def test_a_penalty_that_cannot_act_is_refused():
    X, _, groups = table()
    with pytest.raises(ValueError, match="conditional=False"):
        small().fit(X, groups, groups)
    assert small(conditional=False, lambda_=0.01).fit(X, groups, groups).score(X, groups) > 0.5


def test_an_unrouted_grid_fails_with_the_line_to_add():
    X, y, groups = table()
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        GridSearchCV(small(), {"lambda_": [0, 1]}, cv=GroupKFold(2)).fit(X, y, groups=groups)


def test_the_noisiest_candidate_within_a_standard_error_of_the_best_is_chosen():
    people, weight, noise = np.repeat([0, 1, 2], 100), np.full(300, 1 / 300), [0.15, 0, 0.4, 1.5]

    def chosen(*errors_by_person, baseline=0.5):
        return tuning.choose(np.array(errors_by_person)[:, people], weight, people, noise, baseline)

    first, exact, best = [0.5] * 3, [0.6] * 3, [0.4] * 3
    # A mean of 0.02 more, with a standard error over the three people of 0.058, and then of 0.006.
    assert chosen(first, exact, best, [0.32, 0.42, 0.52]) == 3
    assert chosen(first, exact, best, [0.41, 0.42, 0.43]) == 2
    assert chosen(first, exact, best, [0.32, 0.42, 0.52], baseline=0.9) == 2
    assert chosen([0.405] * 3, exact, best, [0.32, 0.42, 0.52]) == 0


@pytest.mark.parametrize(("lambda_", "n_clean"), [(0, 0), (0.5, 0), (1, 32), (4, 56)])
def test_a_regressors_strong_penalty_gets_rows_without_noise(lambda_, n_clean):
    X, y, groups = table()
    model = small(il.APMRegressor, lambda_=lambda_, input_noise=1, group_shift=0)
    schedule = next(model._fit_steps(X, y + X[:, 2], groups, None)).schedule
    batch = next(schedule.blocks(1, 0)).X[0]
    is_real = (batch[:, None] == schedule.rows.X).all(2).any(1)
    assert is_real.sum() == n_clean
