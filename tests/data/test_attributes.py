"""Continuous attributes, and several attributes each on its own."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression, Ridge
from torch.testing import assert_close

import invariant_learn as il
from invariant_learn._data.attributes import quantile_edges
from invariant_learn.metrics import InvarianceScorer
from invariant_learn.objectives._base import Separate
from invariant_learn.objectives._baselines import AFL, RevGrad

from ..helpers import METHODS, RELU, small
from ..objectives.test_objectives import LAMBDA, model_with


def people(n=800, seed=0):
    """Column 0 tells the label, 1 the age and 2 the sex."""
    rng = np.random.default_rng(seed)
    who = pd.DataFrame({"age": rng.uniform(20, 80, n), "sex": rng.choice(["f", "m"], n)})
    X = rng.normal(size=(n, 4))
    X[:, 1] += who["age"] / 4
    X[:, 2] += 6 * (who["sex"] == "f")
    return X, X[:, 0] > 0, who


(X, y, who), (X_new, y_new, who_new) = people(), people(seed=1)
LINEAR = {"attackers": [LogisticRegression(), Ridge()]}
pytestmark = pytest.mark.filterwarnings("ignore:Training collapsed")


@pytest.mark.parametrize("seed", range(5))
def test_bins_hold_equal_weight_and_a_weight_is_a_repeat(seed):
    rng = np.random.default_rng(seed)
    values, weight = rng.lognormal(size=400), rng.integers(4, size=400)
    edges = quantile_edges(values, weight, 8)
    assert_array_equal(edges, quantile_edges(values.repeat(weight), None, 8))
    assert_allclose(np.bincount(np.searchsorted(edges, values), weight), weight.sum() / 8, atol=4)
    assert quantile_edges(np.r_[0, 1, [9] * 99], None, 8).tolist() == [1]


@pytest.mark.parametrize("kind", [il.APMClassifier, il.APMRegressor])
def test_a_continuous_attribute_is_removed(kind):
    scores = []
    for lambda_ in (0, 2):
        model = small(kind, lambda_=lambda_, max_epochs=40, **RELU).fit(X, y, who["age"])
        assert model.score(X_new, y_new) > 0.8
        scores.append(model.invariance_score(X_new, who_new["age"], **LINEAR))
    assert list(model.bin_edges_) == ["age"]
    assert scores[1] > max(0.9, scores[0] + 0.1)


def test_auto_leaves_as_categories_whatever_can_be():
    def continuous(attribute, **settings):
        return bool(small(max_epochs=1, **settings).fit(X, y, attribute).bin_edges_)

    years = who["age"].round().rename("code")
    assert [continuous(a) for a in (years, years / 2 // 1 + 0.5, who["age"])] == [0, 0, 1]
    assert continuous(years, continuous=True)
    assert continuous(pd.to_datetime(who["age"], unit="D"))
    assert continuous(years.rename("age"))
    with pytest.raises(ValueError, match="a quantity or ids"):
        continuous((1e6 * who["age"]).astype(int).rename("code"))


def test_the_probe_remembers_that_an_attribute_was_continuous():
    model = small(max_epochs=1, continuous=True).fit(X, y, who["age"].round())
    for ages in (who_new["age"].round(), who_new["age"].round().to_numpy()):
        assert model.invariance_report(X_new, ages, verbose=False, **LINEAR).best().measure == "R2"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"continuous": True}, "'sex' holds text"),
        ({"continuous": ["height"]}, r"names \['height'\]"),
        ({"attribute_weights": {"age": 1}}, r"each of \['age', 'sex'\]"),
        ({"attribute_weights": [1, -1]}, "not negative"),
    ],
)
def test_bad_options_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        small(**settings).fit(X, y, who)


def test_attributes_that_add_nothing_to_one_of_them_warn():
    user = np.arange(800) % 10
    columns = pd.DataFrame({"sex": user % 2, "user": user})
    with pytest.warns(UserWarning, match="same groups as 'user' alone"):
        small(max_epochs=1).fit(X, y, columns)
    with warnings.catch_warnings(action="error", category=UserWarning):
        small(attribute_weights="equal").fit(X, y, columns)
        small().fit(X, y, who)


@pytest.mark.parametrize("kind", [AFL, RevGrad])
def test_separate_is_the_weighted_sum_of_each_attributes_penalty(kind):
    values, weights = torch.tensor([[0, 0], [0, 1], [1, 1], [1, 2]]), [0.5, 2]

    def make(setup):
        return Separate(setup, values, weights, lambda **c: kind(type(setup)(**vars(setup) | c)))

    model, batch = model_with(make)
    z = batch.X.requires_grad_()
    losses = model.objective.losses(model, z, model.head(z), batch)
    slow = losses["label_loss"]
    for part, own, weight in zip(model.objective.parts, values.T, weights, strict=True):
        reader = part.adversary or part.discriminator
        loss = torch.nn.functional.cross_entropy(
            reader(z)[0], own[batch.groups[0]], reduction="none"
        )
        slow = slow - LAMBDA * weight * loss @ batch.weight[0]
    fast = torch.autograd.grad(losses["train_loss"].sum(), z, retain_graph=True)
    assert_close(fast, torch.autograd.grad(slow.sum(), z))


def test_each_attribute_is_removed_by_its_own_weight_and_reported():
    def leaks(weights):
        model = small(
            attribute_weights=weights, max_epochs=40, n_components=16, learning_rate=0.003, **RELU
        )
        report = model.fit(X, y, who).invariance_report(X_new, who_new, verbose=False, **LINEAR)
        assert model.score(X_new, y_new) > 0.9
        return [report.best(f"{name}, from one row").accuracy for name in who]

    neither, age, sex = leaks([0, 0]), leaks({"sex": 0, "age": 5}), leaks([0, 5])
    assert age[0] < min(neither[0], sex[0]) - 0.2
    assert sex[1] < min(neither[1], age[1]) - 0.1


@pytest.mark.parametrize("kind", [*METHODS, il.APMRegressor])
def test_every_method_takes_weights_and_is_replayed_and_saved_rightly(kind, monkeypatch):
    model = small(kind, attribute_weights=[1, 0.5], max_epochs=2).fit(X, y, who)
    replayed = pickle.loads(pickle.dumps(model)).transform(X)
    assert {"penalty_0", "penalty_1"} < set(model.history_[-1])
    monkeypatch.setattr("invariant_learn._training.net.TapedStep", lambda step: step)
    assert_array_equal(model.fit(X, y, who).transform(X), replayed)


def test_pieces_need_no_list_of_a_continuous_attributes_values():
    model = small(il.APMRegressor)
    for piece in np.array_split(np.arange(800), 2):
        model.partial_fit(X[piece], y[piece], who["age"][piece])
    assert model.groups_.tolist() == list(range(8))
    mixed = small(il.APMRegressor, continuous="age")
    assert len(mixed.partial_fit(X, y, who, all_groups=[(0, "f"), (0, "m")]).groups_) == 16
    with pytest.raises(ValueError, match="all_groups must be passed"):
        small(il.APMRegressor).partial_fit(X, y, who)


def test_a_search_splits_rows_for_a_continuous_attribute_and_stacks_several():
    scoring = {"accuracy": "accuracy", "invariance": InvarianceScorer(**LINEAR)}
    model = small(attribute_weights="equal", max_epochs=2)
    search = il.InvariantSearchCV(model, {"lambda_": [0.1, 1]}, scoring=scoring, verbose=0)
    assert search.fit(X, y, who).n_splits_ == 5
    assert (
        search.invariance_baselines_["raw input"]
        < 0.1
        < 0.8
        < search.invariance_baselines_["label alone"]
    )
    train, test = np.arange(600), np.arange(600, 800)
    found = search.set_params(cv=[(train, test)], scoring="neg_log_loss", refit=True).fit(X, y, who)
    alone = model.set_params(lambda_=1).fit(X[train], y[train], who.iloc[train])
    expected = found.scorer_(alone, X[test], y[test])
    assert found.cv_results_["mean_test_score"][1] == pytest.approx(expected, abs=1e-3)
