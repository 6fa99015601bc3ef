"""The guarantee, the release, and scikit-learn's contract."""

import os
import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy.stats import ks_2samp
from sklearn.covariance import EmpiricalCovariance
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

from invariant_learn import SurrogateAnonymizer
from invariant_learn._data.tables import as_table
from invariant_learn.exceptions import DataWarning, PrivacyWarning

pytestmark = pytest.mark.usefixtures("system")
a_person_for_each_row = pytest.mark.filterwarnings("ignore:Nearly every row is taken to be")


def quick(kind=SurrogateAnonymizer, **parameters):
    return kind(**{"max_epochs": 1, "random_state": 0} | parameters)


def study(n=1200, n_people=12):
    """Column a tells the label, b the person, and c a task that nobody declares."""
    rng = np.random.default_rng(0)
    user, y = np.arange(n) * n_people // n, rng.integers(2, size=n)
    X = pd.DataFrame(rng.normal(size=(n, 4)), columns=list("abcd"))
    X["a"] += 6 * y
    X["b"] += user / 3
    X["c"] += 8 * rng.integers(2, size=n)
    return X, pd.Series(np.array(["rest", "walk"])[y], name="activity"), user


@pytest.fixture
def system(monkeypatch):
    """Make the system's generator start again at each call of what this returns."""

    def restart():
        monkeypatch.setattr(os, "urandom", np.random.default_rng(0).bytes)

    restart()
    return restart


@pytest.mark.parametrize("settings", [{}, {"keep": "signal", "balance": 1}])
def test_very_different_people_get_releases_of_one_distribution(settings):
    X, y, user = study()
    model = quick(**settings).fit(X, y, user)
    both = pd.concat([X[X["c"] < 4][:500] - 20, 9 * X[X["c"] > 4][:500]], ignore_index=True)
    who = np.repeat([0, 1], 500)
    released = model.transform(both, ["walk"] * 1000, who)
    assert ks_2samp(released[:500], released[500:]).pvalue.min() > 0.001


def test_a_persons_rows_are_the_same_draws_whatever_their_real_rows(system):
    X, y, user = study()
    X = X.assign(text=np.where(X["d"] > 0, "up", "down"), count=X["b"].round().astype(int))
    X = X.assign(d=X["d"].where(X["d"] < 1), age=20 + 3 * user, line=np.arange(len(X)))
    with pytest.warns(PrivacyWarning, match=r"\['age', 'line'\] look like identifiers"):
        model = quick().fit(X, y, user)
    other = X.assign(a=-X["a"] * 1e6, b=np.nan, d=0.5, text="secret", count=0.25, age=99, line=7)
    results = []
    for real in (X, other):
        system()
        stand_ins = model.transform(real, y, user).assign(user=user, y=y)
        system()
        ordered = stand_ins.sort_values(["user", "a", "b", "c"], ignore_index=True)
        results.append((ordered, model.release(real, y, user, pseudonyms=True).table))
    for first, second in zip(*results, strict=True):
        pd.testing.assert_frame_equal(first, second)


def test_a_labels_rows_do_not_trace_where_its_few_people_lie():
    """Six people span five of sixteen directions, and outsiders lie off those.

    So the released rows of a label put outsiders farther away than members: 4 to 5 times in
    squared Mahalanobis distance, and 12 to 16 times if the generator does not blur.
    """
    rng = np.random.default_rng(0)
    members, outsiders = rng.normal(size=(2, 6, 6, 16))  # by label, person and column
    y, user = np.indices((6, 6, 40))[:2].reshape(2, -1)
    X = members[y, user] + 0.3 * rng.normal(size=(len(y), 16))
    released = quick().fit_transform(X, y, user)
    fits = [EmpiricalCovariance().fit(released[y == label]) for label in range(6)]
    near, far = (
        np.median([fit.mahalanobis(means) for fit, means in zip(fits, people, strict=True)])
        for people in (members, outsiders)
    )
    assert far < 7.5 * near


def test_no_seed_repeats_a_draw():
    X, y, user = study()
    first, second = (quick().fit(X, y, user) for _ in range(2))
    np.testing.assert_array_equal(first._generator.factors, second._generator.factors)
    np.random.seed(0)
    once = first.transform(X, y, user)
    np.random.seed(0)
    assert len(pd.concat([once, second.transform(X, y, user)]).drop_duplicates()) == 2 * len(X)


def test_stand_ins_follow_their_rows_and_not_their_people():
    X, y, user = study()
    X.index = np.arange(len(X))[::-1] * 2
    out = quick().fit_transform(X, y.to_numpy(), groups=user)
    assert out.index.equals(X.index)
    assert ks_2samp(X, out).statistic.max() < 0.06
    assert X.corrwith(out)[["a", "c", "d"]].min() > 0.75
    means = pd.concat([X["b"], out["b"]], axis=1).groupby(user).mean().std()
    assert means.iloc[1] < 0.3 * means.iloc[0]


def test_one_new_person_without_labels():
    X, y, user = study()
    model = quick(max_epochs=10).fit(X[user > 0], y[user > 0], user[user > 0])
    out = model.transform(X[user == 0], groups=user[user == 0])
    assert np.mean((out["a"] > 3) == (y[user == 0] == "walk")) > 0.9
    assert model.transform(X[:1], groups=["new"]).shape == (1, 4)
    assert "predicted label" in model.release(X, groups=user).audit.guarantees[0]


def test_signal_keeps_a_task_that_nobody_declared():
    X, _, user = study()
    model = quick(keep="signal", max_epochs=20, n_codes=8, balance=0).fit(X, groups=user)
    own = np.random.default_rng(0).permutation(len(X)) // 8  # too few rows for matching to do it
    out = model.transform(X, groups=own)
    assert np.mean((out["c"] > 4) == (X["c"] > 4)) > 0.95
    assert list(model.release(X, groups=user).table) == list(X)
    with pytest.raises(ValueError, match="fitted without y"):
        model.release(X, np.zeros(len(X)), user)


def test_balance_pulls_a_persons_mix_towards_everybodys():
    X, _, user = study()
    high, shares = X[X["c"] > 4], []
    for balance in (0, 1):
        model = quick(keep="signal", max_epochs=20, n_codes=8, balance=balance)
        out = model.fit(X, groups=user).transform(high, groups=np.zeros(len(high)))
        shares.append(np.mean(out["c"] > 4))
    assert shares[0] > 0.9
    assert shares[1] == pytest.approx(0.5, abs=0.12)


def test_the_table_carries_nothing_that_links_back():
    X, y, user = study()
    X.index, X.attrs = pd.Index(user.astype(str), name="user"), {"source": "ward 7"}
    y = y.astype(pd.CategoricalDtype(["rest", "walk", "seizure"])).sort_values()
    model = quick().fit(X, y.array, user)
    assert model.transform(X, y.array, user).index.equals(pd.RangeIndex(len(X)))
    released = model.release(X, y.set_axis(X.index), user).table
    assert list(released) == [*X, "activity"]
    pd.testing.assert_index_equal(released.index, pd.RangeIndex(len(X)), exact=True)
    assert released["activity"].value_counts().to_dict() == y.astype(str).value_counts().to_dict()
    assert np.mean(released["activity"].to_numpy() == y.to_numpy()) < 0.6
    assert b"ward 7" not in pickle.dumps(released)


@pytest.mark.parametrize("keep", ["label", "signal"])
def test_pseudonyms_are_fresh_and_counts_are_hidden(keep):
    X, y, user = study()
    user, y = np.maximum(user, 5), y.where(user != 7, "rest")
    model = quick(keep=keep).fit(X, y, user)
    equal, again = (model.release(X, y, user, pseudonyms=True).table for _ in range(2))
    counts = pd.crosstab(equal["person"], equal["activity"])
    assert len(counts) == 7
    assert len(counts.drop_duplicates()) == 1
    assert not set(equal["person"]) & set(again["person"])
    assert np.mean(equal["person"] == equal["person"].shift()) < 0.25
    capped = model.release(X, y, user, pseudonyms=True, rows_per_person=120).table
    assert sorted(capped["person"].value_counts()) == [100] * 6 + [120]
    with pytest.raises(ValueError, match="rows_per_person must be"):
        model.release(X, y, user, rows_per_person=0)


def test_a_label_of_too_few_people_is_never_released():
    X, y, user = study()
    rare = (user < 2) & (X["d"] > 0)
    X, y = X.assign(a=X["a"].mask(rare, 500)), y.mask(rare, "fall")
    with pytest.warns(UserWarning, match=r"Fewer than 3 people have the labels \['fall'\]"):
        model = quick().fit(X, y, user)
    with pytest.warns(UserWarning, match="are left out"):
        released = model.release(X, y, user).table
    assert len(released) == (~rare).sum()
    assert set(released["activity"]) == {"rest", "walk"}
    with pytest.warns(DataWarning, match="stand-ins of any label"):
        assert model.transform(X, y, user)["a"].max() < 20
    with pytest.raises(ValueError, match="Spell them as in fit"):
        model.transform(X, y + "ing", user)


def test_groups_that_are_not_people_are_refused():
    X, y, user = study(240)
    visit = np.arange(240) % 4
    mistakes = {
        "Each combination": (X, pd.DataFrame({"user": user, "visit": visit})),
        "a person and a visit": (X, [f"p{u}_visit{v}" for u, v in zip(user, visit, strict=True)]),
        "people of column 'subject_id'": (X.assign(subject_id=user), np.arange(240)),
    }
    for message, (table, groups) in mistakes.items():
        with pytest.raises(ValueError, match=message):
            quick().fit(table, y, groups)
    with pytest.warns(PrivacyWarning, match="Nearly every row"):
        quick().fit(X, y, np.arange(240))
    quick().fit(X, y, pd.DataFrame({"site": user % 2, "number": user // 2}))


def test_the_end_of_a_range_does_not_give_away_a_neighbours_value():
    X, y, user = study(700, 7)
    salary = np.random.default_rng(0).uniform(2e4, 9e4, 7).round(2)
    X["salary"] = salary[user]
    with pytest.warns(PrivacyWarning, match="constant for a person"):
        model = quick().fit(X, y, user)
    ends = model.release(X, y, user).table["salary"].agg(["min", "max"])
    mirrored = np.subtract.outer(2 * ends.to_numpy(), salary)
    assert abs(np.subtract.outer(mirrored, salary)).min() > 10


def test_groups_come_by_column_or_by_routing():
    X, y, user = study()
    whole = X.assign(user=user)
    model = quick(group_column="user").fit(whole, y)
    assert list(model.release(whole, y).table) == [*X, "activity"]
    assert list(model.transform(whole)) == list(model.get_feature_names_out()) == list(X)
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        model.transform(X, y)
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(quick(max_epochs=10), LogisticRegression())
        assert np.mean(pipeline.fit(X, y, groups=user).predict(X, groups=user) == y) > 0.9


@a_person_for_each_row
@pytest.mark.parametrize(
    ("X", "y", "groups", "message"),
    [
        (np.zeros((12, 3, 8)), [0, 1] * 6, range(12), "window_features"),
        (np.zeros((12, 2001)), [0, 1] * 6, range(12), "up to 2,000"),
        (np.zeros((12, 2)), [0, 1] * 6, [0] * 6 + [1] * 6, "from 2 people"),
        (np.zeros((12, 2)), range(12), range(12), "No label in y is shared"),
        (np.zeros((12, 2)), None, range(12), "keep='signal'"),
        (np.full((12, 2), np.inf), [0, 1] * 6, range(12), "infinity in column 'x0'"),
    ],
)
def test_a_refusal_names_the_fix_and_leaves_the_last_fit(X, y, groups, message):
    model = quick().fit(*study(240))
    with pytest.raises(ValueError, match=message):
        model.fit(X, y, groups)
    assert model.transform(*study(240)).shape == (240, 4)


@pytest.mark.parametrize("keep", ["label", "signal"])
def test_pickles_name_nothing_private(keep, system):
    X, y, user = study(360)
    model = quick(keep=keep).fit(X, y, user)
    saved = pickle.dumps(model)
    assert b"invariant_learn._" not in saved
    system()
    before = model.transform(X, y, user)
    system()
    pd.testing.assert_frame_equal(pickle.loads(saved).transform(X, y, user), before)


def test_a_pickled_release_holds_its_audit_and_no_real_row():
    X, y, user = study(360)
    saved = pickle.dumps(quick().fit(X, y, user).release(X, y, user))
    assert b"._audit" not in saved
    assert X["a"].to_numpy()[:1].tobytes() not in saved
    assert pickle.loads(saved).audit.n_people == 12


def test_the_progress_bar(capsys):
    quick(verbose=1).fit_transform(*study(240))
    assert "240/240" in capsys.readouterr().err


class WithGroups(SurrogateAnonymizer):
    def fit(self, X, y=None):
        return super().fit(X, y, np.arange(as_table(X).shape[0]))

    def transform(self, X):
        return super().transform(X, groups=np.zeros(as_table(X).shape[0]))

    def fit_transform(self, X, y=None):
        return self.fit(X, y).transform(X)


RANDOM = dict.fromkeys(
    ["check_estimators_pickle", "check_fit_idempotent"], "No two calls give the same rows."
)


@a_person_for_each_row
@estimator_checks.parametrize_with_checks(
    [quick(WithGroups, min_people=2)], expected_failed_checks=lambda _: RANDOM
)
def test_scikit_learn_check(estimator, check):
    check(estimator)


@a_person_for_each_row
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_dataframe_column_names_consistency,
        estimator_checks.check_get_feature_names_out_error,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
    ],
)
def test_checks_outside_the_common_list(check):
    check("WithGroups", quick(WithGroups))


def test_every_parameter_is_checked_and_documented():
    names = SurrogateAnonymizer().get_params()
    assert set(names) == set(SurrogateAnonymizer._parameter_constraints)
    assert all(f"\n    {name} : " in SurrogateAnonymizer.__doc__ for name in names)
