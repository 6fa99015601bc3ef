"""Regression: its losses against obvious versions, and what the classifiers also promise."""

import numpy as np
import pandas as pd
import pytest
import sklearn
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, LeaveOneGroupOut
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch.nn import functional as F
from torch.testing import assert_close

import invariant_learn as il
from invariant_learn._network import scheduler
from invariant_learn._network.data import Regression
from invariant_learn.objectives import Objective, RegressionBatch
from invariant_learn.objectives._regression import FadingAFL, RegressionLoss

from ..helpers import REGRESSORS, RELU, small
from ..objectives.test_objectives import setup


def rates(n=600, seed=0):
    """Column 0 tells the heart rate, and column 1 the wearer."""
    rng = np.random.default_rng(seed)
    X, groups = rng.normal(size=(n, 4)), rng.integers(4, size=n)
    X[:, 1] += 5 * groups
    return X, 90 + 20 * X[:, 0] + rng.normal(0, 2, n), groups


(X, y, groups), (X_new, y_new, groups_new) = rates(), rates(seed=1)


def batch_of(rng):
    target, weight = 2 * torch.randn(1, 20, 2, generator=rng), torch.rand(1, 20, generator=rng)
    codes = torch.arange(20)[None] % 3
    return RegressionBatch(
        torch.randn(1, 20, 4, generator=rng), codes, codes, weight, weight, target
    )


@pytest.mark.parametrize(
    ("kind", "theirs", "factor"),
    [
        ("squared_error", F.mse_loss, 1),
        ("absolute_error", F.l1_loss, 1),
        ("huber", F.huber_loss, 2),
    ],
)
def test_the_losses_are_torchs(kind, theirs, factor):
    batch = batch_of(torch.Generator().manual_seed(0))
    each = theirs(batch.X[..., :2], batch.target, reduction="none").mean(2)
    assert_close(
        RegressionLoss(kind)(batch.X[..., :2], batch), factor * (each * batch.weight).sum(1)
    )


def test_the_penalty_fades_with_the_variance_of_the_predictions():
    given = setup()
    objective, batch = FadingAFL(given), batch_of(given.generator)
    batch = batch._replace(target=batch.target.clamp(-3, 3))
    objective._label_loss = RegressionLoss("squared_error")
    for size, share in ((0, 0), (0.5, 0.25), (3, 1)):
        losses = objective.losses(None, batch.X, 7 + size * batch.target, batch)
        added = losses["train_loss"] - losses["label_loss"]
        assert_close(added, given.lambda_ * share * losses["penalty"], atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("kind", REGRESSORS)
def test_a_regressor_hides_the_group_and_keeps_the_target(kind):
    scores = []
    for lambda_ in (0, 0.5):
        model = small(kind, lambda_=lambda_, max_epochs=60, n_components=16).fit(X, y, groups)
        assert model.score(X_new, y_new) > 0.95
        scores.append(model.invariance_score(X_new, groups_new, attackers=LogisticRegression()))
    assert scores[1] > max(0.6, scores[0] + 0.1)


def test_a_large_lambda_does_not_end_in_a_constant_where_target_and_attribute_overlap():
    rng = np.random.default_rng(0)
    signal, noise = rng.normal(size=(2, 1000))
    X, age = np.column_stack([signal, noise]), 0.8 * signal + 0.6 * rng.normal(size=1000)
    model = small(il.APMRegressor, conditional=False, max_epochs=30)
    for lambda_ in (4, 16):
        assert model.set_params(lambda_=lambda_).fit(X, signal, age).score(X, signal) > 0.05


def test_predictions_have_the_shape_and_units_of_y():
    model = small(il.APMRegressor)
    flat = model.fit(X, y, groups).predict(X)
    assert_array_equal(model.fit(X, y[:, None], groups).predict(X), flat[:, None])
    both = pd.DataFrame({"rate": y, "tiny": 1e-6 * X[:, 2] - 5})
    assert model.set_params(max_epochs=40).fit(X, both, groups).score(X, both) > 0.9
    assert (model.n_outputs_, model.predict(X).shape) == (2, (600, 2))
    assert_allclose(small(il.APMRegressor).fit(X, 0 * y + 3, groups).predict(X), 3, atol=0.1)


@pytest.mark.parametrize("loss", ["huber", "absolute_error"])
def test_a_robust_loss_ignores_wild_targets(loss):
    wild = np.where(np.arange(600) % 20 == 0, 8888, y)
    scores = [
        small(il.APMRegressor, loss=each, max_epochs=30).fit(X, wild, groups).score(X_new, y_new)
        for each in ("squared_error", loss)
    ]
    assert scores[0] < 0 < 0.9 < scores[1]


def test_strata_are_weighted_quantiles_and_a_pile_keeps_the_others_apart():
    weight = np.arange(600) % 3
    task, found = Regression.read("huber", y, 600, weight.astype(float), None)
    assert_allclose(np.bincount(found.strata, weight), 150, atol=2)
    assert_allclose(
        task.edges, Regression.read("huber", y.repeat(weight), 600, None, None)[0].edges
    )
    piled = Regression.read("squared_error", np.maximum(y, np.quantile(y, 0.7)), 600, None, None)
    assert np.bincount(piled[1].strata).tolist() == [420, 60, 60, 60]


def test_a_target_that_lies_between_the_groups_warns_with_the_share():
    between = 3 * (groups % 2) + 0.5 * X[:, 0]  # 2.25 of 2.5
    with pytest.warns(UserWarning, match="(89|90|91)% of the variance of y lies between"):
        small(il.APMRegressor, max_epochs=1).fit(X, between, groups)
    with pytest.warns(UserWarning, match="nearly constant"):
        small(il.APMRegressor, lambda_=0, learning_rate=1e-9, n_components=200, **RELU).fit(
            X / 9, y, groups
        )


@pytest.mark.parametrize(
    ("target", "message"),
    [
        (np.array(list("abcdefghijklmnop"))[groups], "use a classifier"),
        (np.where(y > 120, np.nan, y), "y contains NaN"),
    ],
)
def test_a_bad_target_is_named(target, message):
    with pytest.raises(ValueError, match=message):
        small(il.APMRegressor).fit(X, target, groups)


def test_partial_fit_on_the_whole_data_is_one_epoch_of_fit():
    model = small(il.APMRegressor)
    for _ in range(10):
        model.partial_fit(X, y, groups, all_groups=range(4))
    assert_array_equal(model.transform(X), small(il.APMRegressor).fit(X, y, groups).transform(X))
    assert model.score(X, y) > 0.9
    with pytest.raises(ValueError, match="2 targets"):
        model.partial_fit(X, X[:, :2], groups)


def test_the_stacked_search_is_grid_search(monkeypatch):
    sizes, train = [], scheduler.train_stack
    monkeypatch.setattr(
        scheduler, "train_stack", lambda jobs, *rest: sizes.append(len(jobs)) or train(jobs, *rest)
    )
    model = make_pipeline(StandardScaler(), small(il.APMRegressor, max_epochs=2))
    grid = {"apmregressor__lambda_": [0.1, 1], "apmregressor__loss": ["huber", "squared_error"]}
    ours = il.InvariantSearchCV(model, grid, refit=True, verbose=0).fit(X, y, groups)
    with sklearn.config_context(enable_metadata_routing=True):
        theirs = GridSearchCV(model, grid, cv=LeaveOneGroupOut()).fit(X, y, groups=groups)
    assert sizes == [8, 8]
    assert_allclose(*(s.cv_results_["mean_test_score"] for s in (ours, theirs)), atol=2e-3)


def test_a_users_objective_gets_strata_and_scaled_targets():
    seen = []

    class Looks(Objective):
        def penalty(self, features, batch):
            seen.append(batch)
            return super().penalty(features, batch)

    class Model(il.InvariantRegressor):
        def make_objective(self, setup):
            return Looks(setup)

    assert small(Model, batch_size=600, max_epochs=100).fit(X, y, groups).score(X, y) > 0.95
    assert seen[0].y[0].bincount().tolist() == [150] * 4
    assert_allclose(
        seen[0].target.flatten().sort()[0], np.sort((y - y.mean()) / y.std()), atol=1e-5
    )


@pytest.mark.parametrize("loss", ["squared_error", "huber", "absolute_error"])
def test_a_head_that_does_not_match_the_averaged_features_is_fitted_again(loss):
    model = small(il.APMRegressor, loss=loss)
    for job in model._fit_steps(X, np.column_stack([y, -y]), groups, None):
        job.run()
        job.net.module_.head.weight.data.mul_(-3)
    assert model.score(X_new, np.column_stack([y_new, -y_new])) > 0.9


def test_named_targets_are_matched_by_name():
    Y = pd.DataFrame({"rate": y, "level": X[:, 2]})
    first, second = (small(il.APMRegressor, max_epochs=2).fit(X, Y, groups) for _ in range(2))
    assert first.score(X, Y[["level", "rate"]]) == first.score(X, Y)
    first.partial_fit(X, Y[["level", "rate"]], groups)
    assert_array_equal(first.predict(X), second.partial_fit(X, Y, groups).predict(X))


def test_pieces_do_not_turn_a_quantity_into_groups_in_silence():
    who = pd.DataFrame({"age": X[:, 3], "sex": groups % 2})
    model = small(il.APMRegressor, attribute_weights="equal")
    with pytest.raises(ValueError, match="a column for each of"):
        clone(model).set_params(continuous=["age"]).partial_fit(X, y, who, all_groups=[0, 1])
    with pytest.raises(ValueError, match=r"set continuous=\['age'\]"):
        clone(model).partial_fit(X[:100], y[:100], who[:100], all_groups=who[:100])
    model.set_params(continuous=["age"]).partial_fit(X, y, who, all_groups=[(0, 0), (0, 1)])
    assert list(model.bin_edges_) == ["age"]
