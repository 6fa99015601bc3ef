"""Any classifier works inside the adapter and the fair rule, with its weights."""

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import StackingClassifier, VotingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import get_scorer
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from invariant_learn import FairThresholdClassifier, GroupAdapter, InvariantSearchCV
from invariant_learn.exceptions import ResultWarning

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:max_gap|This predictor gives")
rng = np.random.default_rng(0)
X, PERSON = rng.normal(size=(160, 2)), np.arange(160) % 4
y = (X[:, 0] + rng.normal(size=160) > 0).astype(int)
WEIGHT = np.where(y, 20.0, 1.0)
WRAPPERS = {
    "adapter": lambda inner: GroupAdapter(inner, n_folds=2, random_state=0),
    "rule": lambda inner: FairThresholdClassifier(inner, max_gap=1, cv=2, random_state=0),
}


@pytest.fixture(params=WRAPPERS)
def wrap(request, monkeypatch):
    monkeypatch.setattr("invariant_learn._fairness.frontier._levels", lambda _: [0.0])
    monkeypatch.setattr("invariant_learn._fairness.frontier._NEARBY", 1)
    monkeypatch.setattr("invariant_learn._fairness.membership._ROUNDS", 1)
    return WRAPPERS[request.param]


def predicted(model, X):
    return model.predict(X, PERSON) if isinstance(model, GroupAdapter) else model.predict(X)


def library(module, name, **parameters):
    return lambda: getattr(pytest.importorskip(module), name)(**parameters)


def vote(*members):
    return VotingClassifier([(str(i), m) for i, m in enumerate(members)], voting="soft")


def scaled(last=None):
    return make_pipeline(StandardScaler(), LogisticRegression() if last is None else last)


class Bare:
    """Has scikit-learn's protocol, and none of its classes."""

    def get_params(self, deep=True):
        return {}

    def set_params(self):
        return self

    def fit(self, X, y, sample_weight=None):
        self.predict_proba = LogisticRegression().fit(X, y, sample_weight).predict_proba
        return self

    def predict_proba(self, X):
        raise AssertionError("not fitted")


QUIET = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
LIBRARIES = {
    "XGBoost": library("xgboost", "XGBClassifier", n_estimators=10, max_depth=1),
    "LightGBM": library("lightgbm", "LGBMClassifier", n_estimators=10, max_depth=1, verbose=-1),
    "CatBoost": library("catboost", "CatBoostClassifier", iterations=10, depth=1, **QUIET),
}
INNER = LIBRARIES | {
    "bare": Bare,
    "vote": lambda: vote(LogisticRegression()),
    "vote of pipelines": lambda: vote(scaled(), LogisticRegression()),
    "vote in a pipeline": lambda: scaled(vote(LogisticRegression())),
    "vote of CatBoost": lambda: vote(LIBRARIES["CatBoost"]()),
    "stack": lambda: StackingClassifier([("a", LogisticRegression())], cv=2),
    "fixed threshold": lambda: FixedThresholdClassifier(scaled()),
    "search": lambda: GridSearchCV(scaled(), {}, cv=2),
    "calibrated pipeline": lambda: CalibratedClassifierCV(scaled(), cv=2),
    "one against the rest": lambda: OneVsRestClassifier(LogisticRegression()),
}


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")  # LightGBM's own
@pytest.mark.parametrize("name", INNER)
def test_weights_reach_the_model_with_routing_on_or_off(wrap, name):
    with sklearn.config_context(enable_metadata_routing=wrap is WRAPPERS["rule"]):
        model = wrap(INNER[name]()).fit(X, y, PERSON, WEIGHT)
    assert model.estimator_.predict_proba(X)[:, 1].mean() > 0.75 > y.mean()
    assert predicted(model, X).shape == y.shape


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("name", LIBRARIES)
@pytest.mark.parametrize("classes", [[0, 1, 2], ["low", "rare", "top"]])
def test_any_labels_and_a_class_that_one_person_alone_has(wrap, name, classes):
    labels = np.array(classes)[np.where(np.arange(160) == 0, 1, 2 * (X[:, 0] > 0))]
    model = wrap(LIBRARIES[name]()).fit(X, labels, PERSON)
    assert (predicted(model, X) == labels).mean() > 0.9


@pytest.mark.parametrize("name", ["vote", "vote of pipelines", "stack", "fixed threshold"])
def test_the_search_hands_on_weights_too(name):
    search = InvariantSearchCV(INNER[name](), {}, cv=2, verbose=0, error_score="raise")
    assert search.fit(X, y, PERSON, sample_weight=WEIGHT).predict(X).mean() > 0.85


@pytest.mark.parametrize("around", [lambda m: m, vote, FixedThresholdClassifier])
def test_documents(wrap, around):
    documents = [f"label{label} row{row}" for row, label in enumerate(y)]
    inner = around(make_pipeline(TfidfVectorizer(), LogisticRegression()))
    assert (predicted(wrap(inner).fit(documents, y, PERSON), documents) == y).mean() > 0.9


@pytest.mark.parametrize(
    "inner",
    [
        TunedThresholdClassifierCV(LogisticRegression(), cv=2, thresholds=5),
        FixedThresholdClassifier(LogisticRegression(), threshold=0.2),
    ],
)
def test_an_inner_threshold_is_not_dropped_in_silence(wrap, inner):
    with pytest.raises(ValueError, match="ignore the threshold"):
        wrap(inner).fit(X, y, PERSON, WEIGHT)


def test_the_adapter_uses_a_frozen_model_as_it_is():
    frozen = FrozenEstimator(LogisticRegression().fit(-X, y))
    model = WRAPPERS["adapter"](frozen).fit(X, y, PERSON, WEIGHT)
    assert_allclose(model.estimator_.predict_proba(X), frozen.predict_proba(X))


def test_what_cannot_work_is_refused_with_advice_that_does(wrap):
    hard = VotingClassifier([("a", LogisticRegression())])
    with pytest.raises(ValueError, match="voting='soft'"):
        wrap(hard).fit(X, y, PERSON)
    assert wrap(clone(hard).set_params(voting="soft")).fit(X, y, PERSON).classes_.tolist() == [0, 1]


def test_a_member_that_takes_no_weights_is_not_passed_over_in_silence(wrap):
    with pytest.raises((ValueError, ResultWarning), match="takes no sample_weight"):
        wrap(vote(LogisticRegression(), KNeighborsClassifier())).fit(X, y, PERSON, WEIGHT)


def test_scikit_learns_scorers_take_a_personal_predictor():
    personal = WRAPPERS["adapter"](LogisticRegression()).fit(X, y, PERSON).adapt(X[:20])
    assert get_scorer("accuracy")(personal, X, y) == personal.score(X, y)
    assert get_scorer("roc_auc")(personal, X, y) > 0.7
