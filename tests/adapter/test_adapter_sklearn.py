"""GroupAdapter among scikit-learn's tools: groups get through, or the user is told."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis as LDA
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, LeaveOneGroupOut, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

from invariant_learn import GroupAdapter, InvariantSearchCV
from invariant_learn._adapter import calibration

from ..helpers import small
from .adapter_helpers import people

X, Y, WHO = people(n_people=8, n_rows=50)
FRAME = pd.DataFrame(X).add_prefix("x").assign(user=[f"user {i}" for i in WHO])
TRAIN, TEST = np.flatnonzero(WHO < 5), np.flatnonzero(WHO >= 5)


def adapter(inner=None, **parameters):
    return GroupAdapter(LDA() if inner is None else inner, random_state=0, **parameters)


@pytest.fixture
def one_episode(monkeypatch):
    monkeypatch.setattr(calibration, "N_EPISODES", dict.fromkeys(calibration.N_EPISODES, 1))


@pytest.fixture
def adapted():
    model = adapter().fit(X[TRAIN], Y[TRAIN], WHO[TRAIN])
    score = model.score(X[TEST], Y[TEST], WHO[TEST])
    assert score > model.estimator_.score(X[TEST], Y[TEST])
    return score


class Rehearsed(GroupAdapter):
    """Makes up the groups that the checks do not pass, so that all of fit runs."""

    def fit(self, X, y):
        n_rows = len(np.atleast_1d(np.asarray(y)))
        return super().fit(X, y, groups=np.arange(n_rows) % 3)

    def _proba(self, X, groups, method):
        alone = np.arange(X.shape[0] if hasattr(X, "shape") else len(np.asarray(X)))
        return super()._proba(X, alone, method)


@pytest.mark.filterwarnings("ignore:GroupAdapter.* got")
@parametrize_with_checks([adapter(LogisticRegression()), Rehearsed(LogisticRegression())])
def test_scikit_learn_check(estimator, check, one_episode):
    check(estimator)


@pytest.mark.filterwarnings("ignore:GroupAdapter")
def test_column_names_are_checked():
    check_dataframe_column_names_consistency("GroupAdapter", adapter(LogisticRegression()))


def test_every_parameter_is_checked_and_documented():
    for name in adapter().get_params(deep=False):
        assert f"\n    {name} : " in GroupAdapter.__doc__
        with pytest.raises(ValueError, match=f"'{name}' parameter of GroupAdapter"):
            adapter().set_params(**{name: object()}).fit(X, Y, WHO)


@pytest.mark.parametrize("wrap", [lambda m: m, lambda m: make_pipeline("passthrough", m)])
def test_routing_scores_with_adaptation(wrap, adapted, routing):
    if sklearn.__version__.startswith("1.7.") and hasattr(wrap(None), "steps"):
        pytest.skip("scikit-learn 1.7 routes nothing to a pipeline's score, which then refuses.")
    found = cross_validate(wrap(adapter()), X, Y, cv=[(TRAIN, TEST)], params={"groups": WHO})
    assert found["test_score"].tolist() == [adapted]


def test_a_search_that_leaves_one_group_out(routing):
    rows = WHO < 4
    search = GridSearchCV(adapter(), {"estimator__solver": ["svd"]}, cv=LeaveOneGroupOut())
    search.fit(X[rows], Y[rows], groups=WHO[rows])
    first = adapter().fit(X[rows][50:], Y[rows][50:], WHO[rows][50:])
    assert search.cv_results_["split0_test_score"][0] == first.score(X[:50], Y[:50], WHO[:50])
    best = search.best_estimator_.score(X[TEST], Y[TEST], WHO[TEST])
    assert search.score(X[TEST], Y[TEST], groups=WHO[TEST]) == best


@pytest.mark.parametrize("scoring", [None, "accuracy"])
@pytest.mark.parametrize("wrap", [lambda m: m, lambda m: make_pipeline("passthrough", m)])
def test_our_search_scores_with_adaptation_and_no_setting(wrap, scoring, adapted):
    search = InvariantSearchCV(wrap(adapter()), {}, cv=[(TRAIN, TEST)], scoring=scoring, verbose=0)
    assert search.set_params(refit=False).fit(X, Y, groups=WHO).best_score_ == adapted


def test_our_search_hands_groups_to_the_winner(one_episode):
    search = InvariantSearchCV(adapter(), {"n_folds": [3]}, verbose=0)
    best = search.fit(X[TRAIN], Y[TRAIN], groups=WHO[TRAIN]).best_estimator_
    assert search.n_splits_ == 5
    assert (search.predict(X, groups=WHO) == best.predict(X, WHO)).all()
    assert search.score(X, Y, groups=WHO) == best.score(X, Y, WHO)


def test_group_column_works_with_any_scorer_and_no_setting(adapted):
    model = adapter(group_column="user")
    found = cross_validate(
        model, FRAME, Y, cv=[(TRAIN, TEST)], scoring="accuracy", return_estimator=True
    )
    assert found["test_score"].tolist() == [adapted]
    [model] = found["estimator"]
    assert model.n_features_in_ == model.estimator_.n_features_in_ == 8
    own = FRAME[WHO == 7]
    assert (model.adapt(own).predict(own) == model.adapt(own.iloc[:, :8]).predict(own)).all()
    with pytest.raises(ValueError, match="rows of 8 groups"):
        model.adapt(FRAME)


@pytest.mark.parametrize("container", [pd.DataFrame, np.asfortranarray])
def test_the_layout_of_a_table_changes_no_probability(container):
    expected, found = (
        adapter().fit(table, Y, WHO).predict_proba(table, groups=WHO) for table in (X, container(X))
    )
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_the_inner_estimators_group_column_serves_both():
    inner = make_pipeline("passthrough", small(group_column="user", max_epochs=3))
    named = adapter(inner).fit(FRAME.iloc[TRAIN], Y[TRAIN])
    passed = adapter(small(max_epochs=3)).fit(X[TRAIN], Y[TRAIN], WHO[TRAIN])
    proba = named.predict_proba(FRAME.iloc[TEST])
    np.testing.assert_allclose(proba, passed.predict_proba(X[TEST], WHO[TEST]), atol=1e-3)
    assert not np.allclose(proba, named.estimator_.predict_proba(FRAME.iloc[TEST]))


def test_the_inner_model_can_hide_one_attribute_while_the_adapter_follows_another(one_episode):
    frame = FRAME.drop(columns="user").assign(side=WHO % 2)
    model = adapter(small(group_column="side", max_epochs=1)).fit(frame, Y, groups=WHO)
    assert model.estimator_.groups_.tolist() == [0, 1]
    with pytest.raises(ValueError, match="got no groups"):
        model.score(frame, Y)


def test_the_unadapted_score_does_not_come_in_silence(routing, one_episode):
    with pytest.warns(UserWarning, match="a scorer such as 'accuracy' passes no groups"):
        found = cross_validate(
            adapter(),
            X,
            Y,
            cv=[(TRAIN, TEST)],
            params={"groups": WHO},
            scoring="accuracy",
            return_estimator=True,
        )
    with pytest.raises(ValueError, match="estimator_.score"):
        found["estimator"][0].score(X, Y)


def test_a_search_without_routing_is_warned():
    search = GridSearchCV(adapter(), {"n_folds": [3]}, cv=GroupKFold(2), refit=False)
    with pytest.warns(UserWarning, match="enable_metadata_routing=True"):
        search.fit(X, Y, groups=WHO)


def test_score_takes_weights(one_episode):
    model = adapter().fit(X[TRAIN], Y[TRAIN], WHO[TRAIN])
    right = model.predict(X, WHO) == Y
    assert model.score(X, Y, WHO) < model.score(X, Y, WHO, sample_weight=right) == 1


class Listens(LDA):
    def fit(self, X, y, groups=None):
        self.heard_ = set(groups)
        return super().fit(X, y)


class Requests(Listens):
    __metadata_request__fit = {"groups": True}


@pytest.mark.parametrize("on", [False, True])
@pytest.mark.parametrize("kind", [Listens, Requests])
@pytest.mark.parametrize("depth", [0, 1, 2])
def test_groups_reach_the_inner_estimator(on, kind, depth, one_episode):
    inner = kind()
    for _ in range(depth):
        inner = make_pipeline(StandardScaler(), inner)
    with sklearn.config_context(enable_metadata_routing=on):
        found = adapter(inner).fit(X, Y, groups=FRAME["user"]).estimator_
        assert sklearn.get_config()["enable_metadata_routing"] == on
    for _ in range(depth):
        found = found[-1]
    assert found.heard_ == set(FRAME["user"])


@pytest.mark.parametrize("on", [False, True])
def test_groups_reach_an_inner_searchs_splitter(on, one_episode):
    search = GridSearchCV(LDA(), {"solver": ["svd"]}, cv=LeaveOneGroupOut())
    with sklearn.config_context(enable_metadata_routing=on):
        assert adapter(search).fit(X, Y, groups=WHO).estimator_.n_splits_ == 8
