"""One rule for who the group is: a group column wins, in every estimator, method and scorer."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import invariant_learn as il
from invariant_learn.exceptions import DataWarning
from invariant_learn.metrics import FairnessScorer, InvarianceScorer, fairness_gap, invariance_score

from ..helpers import ESTIMATORS, small, table

pytestmark = pytest.mark.filterwarnings("ignore:Training collapsed|max_gap|This predictor gives")


def frame(seed):
    X, y, user = table(seed=seed)
    return pd.DataFrame(X).add_prefix("x").assign(user=user), y, user


(X, y, USER), (NEW, NEW_Y, NEW_USER) = frame(0), frame(1)
VISIT = np.arange(len(y)) % 6
DIFFERS = {"expected_warning": DataWarning, "match": "only the column is used"}
LINEAR = {"attackers": LogisticRegression()}
CASES = {kind.__name__: (small(kind, max_epochs=1), "transform") for kind in ESTIMATORS} | {
    "adapter": (il.GroupAdapter(GaussianNB(), random_state=0), "predict_proba"),
    "rule": (
        il.FairThresholdClassifier(GaussianNB(), max_gap=0.3, cv=2, random_state=0),
        "predict",
    ),
    "surrogate": (il.SurrogateAnonymizer(max_epochs=1, random_state=0), "transform"),
}


@pytest.mark.parametrize("name", CASES)
def test_the_column_wins_in_fit_and_later(name, monkeypatch):
    model, method = CASES[name]

    def output(**given):
        monkeypatch.setattr("os.urandom", np.random.RandomState(0).bytes)
        return np.asarray(getattr(model, method)(NEW, **given))

    model.set_params(group_column="user").fit(X, y)
    expected = output()
    with pytest.warns(**DIFFERS):
        model.fit(X, y, groups=VISIT)
    assert_array_equal(output(), expected)
    if name in ("adapter", "surrogate"):
        with pytest.warns(**DIFFERS):
            assert_array_equal(output(groups=VISIT), expected)


@pytest.mark.filterwarnings("error")
def test_the_same_groups_under_other_names_are_no_conflict():
    model = small(group_column="user").fit(X, y, groups=np.array(list("dcba"))[USER])
    assert model.groups_.tolist() == [0, 1, 2, 3]


def renamed():
    steps = make_column_transformer(("passthrough", list(X))).set_output(transform="pandas")
    return make_pipeline(steps, network(group_column="passthrough__user"), GaussianNB())


def network(group_column="user"):
    return small(lambda_=0, group_column=group_column)


DEPTHS = {
    "alone": lambda: network().fit(X, y),
    "last": lambda: make_pipeline(FunctionTransformer(), network()).fit(X, y),
    "before a classifier": lambda: make_pipeline(network(), GaussianNB()).fit(X, y),
    "nested": lambda: make_pipeline("passthrough", make_pipeline(network(), GaussianNB())).fit(
        X, y
    ),
    "frozen": lambda: FrozenEstimator(make_pipeline(network(), GaussianNB()).fit(X, y)),
    "searched": lambda: il.InvariantSearchCV(network(), {}, cv=2, verbose=0).fit(X, y),
    "renamed": lambda: renamed().fit(X, y),
}


@pytest.mark.parametrize("depth", DEPTHS)
def test_scorers_find_the_column_and_the_features_at_any_depth(depth):
    model = DEPTHS[depth]()
    expected = invariance_score(network().fit(X, y).transform(NEW), NEW_USER, **LINEAR)
    assert expected < 0.95
    assert InvarianceScorer(**LINEAR)(model, NEW, groups=VISIT) == pytest.approx(expected)
    with pytest.warns(**DIFFERS):
        assert invariance_score(NEW, VISIT, transformer=model, **LINEAR) == pytest.approx(expected)
    gap = fairness_gap(NEW_Y, model.predict(NEW), NEW_USER)
    assert FairnessScorer()(model, NEW, NEW_Y, groups=VISIT) == -gap


def test_the_gap_of_a_rule_is_scored_on_its_own_groups_and_not_the_inner_models():
    rule = il.FairThresholdClassifier(network(), max_gap=1, cv=2).fit(X, y, groups=VISIT % 2)
    gap = fairness_gap(NEW_Y, rule.predict(NEW), VISIT % 2)
    assert FairnessScorer()(rule, NEW, NEW_Y, groups=VISIT % 2) == -gap


def test_a_personal_predictor_knows_whose_it_is():
    adapter = il.GroupAdapter(GaussianNB(), group_column="user", random_state=0).fit(X, y)
    personal = pickle.loads(pickle.dumps(adapter.adapt(NEW[NEW_USER == 0])))
    before = repr(personal)
    with pytest.raises(ValueError, match="for another person"):
        personal.update(NEW[NEW_USER == 1])
    with pytest.raises(ValueError, match="for another person"):
        personal.predict(NEW[NEW_USER == 1])
    assert repr(personal) == before != repr(personal.update(X[USER == 0].drop(columns="user")))


def test_a_warning_points_at_the_callers_line():
    with pytest.warns(**DIFFERS) as caught:
        network().fit(X, y, groups=VISIT)
    assert caught[0].filename == __file__
