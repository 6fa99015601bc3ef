import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_series_equal
from sklearn.neighbors import KNeighborsClassifier

from invariant_learn import Anonymizer
from invariant_learn._codes import codebook
from invariant_learn.datasets import load_watch
from invariant_learn.metrics import certify_codes

from ..data.test_inputs import mixed_frame
from ..helpers import small, table

(X, y, groups), (X_new, y_new, groups_new) = table(600), table(600, seed=1)
pytestmark = pytest.mark.filterwarnings("ignore:output='table' gives")


def recoverable(model, target, target_new):
    reader = KNeighborsClassifier(15).fit(model.transform(X), target)
    return reader.score(model.transform(X_new), target_new)


def test_the_default_keeps_the_exercise_and_is_certified_near_chance():
    watch = load_watch()
    train = np.random.default_rng(0).random(1833) < 0.6
    model = Anonymizer(random_state=0).fit(
        watch.data[train], watch.target[train], watch.groups[train]
    )
    released = model.transform(watch.data)
    reader = KNeighborsClassifier().fit(released[train], watch.target[train])
    assert reader.score(released[~train], watch.target[~train]) > 0.93
    certificate = model.certify(watch.data[~train], watch.groups[~train])
    assert certificate.n_codes == len(np.unique(released, axis=0))
    assert certificate.chance < certificate.bound < 0.22
    with pytest.warns(UserWarning, match="rows that fit saw"):
        model.certify(watch.data, watch.groups)


def test_signal_keeps_a_task_that_nobody_declared():
    model = small(Anonymizer, keep="signal", max_epochs=60).fit(X[:, :2], groups=groups)
    released, new = model.transform(X[:, :2]), model.transform(X_new[:, :2])
    assert KNeighborsClassifier(15).fit(released, y).score(new, y_new) > 0.85
    assert KNeighborsClassifier(15).fit(released, groups).score(new, groups_new) < 0.35


def test_the_size_follows_the_data_and_stops_short_of_naming_the_group():
    rng, one_label = np.random.default_rng(0), np.zeros(1000, dtype=int)
    unrelated = rng.integers(5, size=1000)
    for clusters in (3, 8):
        which = np.arange(1000) % clusters
        features = np.eye(8)[which] + rng.normal(0, 0.01, (1000, 8))
        assert len(codebook.learn_sized(features, one_label, unrelated, 0).vectors) == clusters
    assert len(codebook.learn_sized(features, one_label, which, 0).vectors) == 1


def test_a_code_never_changes_the_predicted_label():
    book = codebook.learn(X, y, 12, seed=0)
    assert len(book.vectors) == 12
    assert_array_equal(book.labels[book.encode(X_new, y)], y)


def test_nobody_can_regenerate_the_noise():
    model = small(Anonymizer, release="noise", noise=0.3).fit(X, y, groups)
    twin, releases = pickle.loads(pickle.dumps(model)), []
    for each in (model, twin):
        np.random.seed(0)
        releases.append(each.transform(X))
    difference = releases[0] - releases[1]
    assert difference.std() == pytest.approx(np.sqrt(2) * model._release.scale, rel=0.1)
    assert model._release.scale > 0
    assert recoverable(model, y, y_new) > 0.85
    with pytest.raises(ValueError, match="needs discrete codes"):
        model.certify(X_new, groups_new)


@pytest.mark.parametrize("release", ["codebook", "noise"])
def test_a_table_comes_back_with_its_columns_units_and_types(release):
    frame = mixed_frame().assign(grams=1000 * table()[0][:, 0] + 5e4).set_axis(range(500, 740))
    _, labels, users = table()
    model = small(
        Anonymizer, keep="signal", output="table", release=release, noise=0.2, max_epochs=40
    )
    released = model.set_params(group_column="user").fit_transform(frame.assign(user=users), labels)
    assert_series_equal(released.dtypes, frame.dtypes)
    assert released.index.equals(frame.index)
    assert model.get_feature_names_out().tolist() == frame.columns.tolist()
    assert np.mean(released["text"] == frame["text"]) > 0.8
    assert np.abs(released["grams"] - frame["grams"]).median() < 1500
    assert released["when"].between(frame["when"].min(), frame["when"].max()).all()
    if release == "codebook":
        assert len(released.drop_duplicates()) <= len(model.codebook_)


def test_windows_come_back_as_windows():
    windows = np.repeat(X[:, :2, None], 8, axis=2).astype(np.float32)
    model = small(Anonymizer, keep="signal", output="table", max_epochs=3).fit(windows, y, groups)
    released = model.transform(windows)
    assert (released.shape, released.dtype) == (windows.shape, windows.dtype)
    assert_allclose(released.mean((0, 2)), windows.mean((0, 2)), rtol=0.3)


def test_set_output_names_the_columns_of_an_array():
    model = small(Anonymizer, keep="signal", output="table").set_output(transform="pandas")
    assert isinstance(model.fit_transform(X, groups=groups), pd.DataFrame)
    assert model.transform(X).columns.tolist() == [f"x{i}" for i in range(5)]


@pytest.mark.parametrize(
    ("settings", "data", "message"),
    [
        ({"lambda_": 0}, (X, y), "got no groups"),
        ({}, (X, None, groups), "requires y"),
        ({"output": "table"}, (X, y, groups), "needs keep='signal'"),
    ],
)
def test_bad_requests_are_named(settings, data, message):
    with pytest.raises(ValueError, match=message):
        small(Anonymizer, **settings).fit(*data)


def test_a_table_keeps_dates_flags_and_order_but_nobodys_own_values():
    levels = ["low", "mid", "high", "only hers"]
    frame = pd.DataFrame(
        {
            "day": pd.date_range("2024-01-01", periods=600).date,
            "flag": np.array([True, False, None] * 200, dtype=object),
            "level": pd.Categorical(np.array(levels)[np.r_[3, y[1:]]], levels, ordered=True),
            "account": np.where(np.arange(600) == 5, 123456789.0, np.nan),
        }
    )
    model = small(Anonymizer, keep="signal", output="table").fit(frame, y, groups)
    released = model.transform(frame)
    assert type(released["day"][0]) is type(frame["day"][0])
    assert {type(flag) for flag in released["flag"]} == {bool}
    assert released["level"].dtype == pd.CategoricalDtype(levels[:3], ordered=True)
    assert released["account"].isna().all()
    with pytest.warns(UserWarning, match="index of X.*reset_index"):
        model.transform(frame.set_axis(groups))


def test_a_table_warns_that_it_is_not_for_publishing():
    with pytest.warns(UserWarning, match="only 3 distinct rows.*SurrogateAnonymizer"):
        small(Anonymizer, keep="signal", output="table", n_codes=3, max_epochs=1).fit(X, y, groups)


def test_a_table_keeps_unusual_types_and_no_extreme_of_a_real_row():
    days = pd.Series(pd.to_datetime(y, unit="D"))
    words = pa.array(np.array(list("abc"))[y]).dictionary_encode()
    frame = pd.DataFrame(
        {
            "income": np.exp(X[:, 2] * 2 + y),
            "huge": (1.2e19 + 1e17 * y).astype(np.uint64),
            "day": days.astype("category"),
            "arrow day": days.astype("timestamp[ms][pyarrow]"),
            "band": pd.cut(y, 3),
            "word": pd.Series(words, dtype=pd.ArrowDtype(words.type)),
            "price": pd.Series(map(Decimal, y.tolist()), dtype=pd.ArrowDtype(pa.decimal128(9, 2))),
        }
    )
    model = small(Anonymizer, keep="signal", output="table", n_codes=20, max_epochs=20)
    released = model.fit(frame, y, groups).transform(frame)
    assert_series_equal(released.dtypes, frame.dtypes)
    assert not set(released["income"]) & set(frame["income"])
    for name in ("day", "band", "word"):
        assert np.mean(released[name] == frame[name]) > 0.9
    for name in ("huge", "price"):
        assert np.corrcoef(released[name].astype(float), y)[0, 1] > 0.9


def test_the_certificate_shows_what_the_label_alone_gives_away():
    told = np.where(y_new == 0, 0, groups_new)
    model = small(Anonymizer).fit(X, y, groups)
    found, label = model.certify(X_new, told, y=y_new), certify_codes(y_new, told)
    assert (found.label_observed, found.label_bound) == (label.observed, label.bound)
    assert "label alone" in repr(found)
    assert "label alone" not in repr(model.certify(X_new, told))
