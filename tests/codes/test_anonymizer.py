import pickle
from decimal import Decimal
from unittest.mock import patch

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.neighbors import KNeighborsClassifier

from invariant_learn import Anonymizer
from invariant_learn._base.saving import restored
from invariant_learn._codes import codebook
from invariant_learn._codes.estimator import continuous_features
from invariant_learn._codes.tables import Layout
from invariant_learn.datasets import load_watch
from invariant_learn.metrics import certify_codes

from ..helpers import ROOT, small, table
from ..saved.make import inputs

(X, y, groups), (X_new, y_new, groups_new) = table(600), table(600, seed=1)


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


def test_the_continuous_features_are_those_that_the_noise_is_added_to():
    model = small(Anonymizer, release="noise", max_epochs=1).fit(X, y, groups)
    noise = model.transform(X) - continuous_features(model, X)
    assert noise.std() == pytest.approx(model._release.scale, rel=0.1)


@pytest.mark.parametrize(
    ("settings", "data", "message"),
    [
        ({"lambda_": 0}, (X, y), "got no groups"),
        ({}, (X, None, groups), "requires y"),
    ],
)
def test_bad_requests_are_named(settings, data, message):
    with pytest.raises(ValueError, match=message):
        small(Anonymizer, **settings).fit(*data)


def saved_as_a_table():
    """Return the state of an anonymizer that format 3 saved with output="table", and its rows."""
    saved = pickle.loads((ROOT / "tests" / "saved" / "format3.pickle").read_bytes())
    with patch.object(Anonymizer, "__setstate__", lambda self, state: vars(self).update(state)):
        state = vars(pickle.loads(saved["models"]["frame, anonymized"][0]))
    X, y, groups = saved["data"]
    return state, inputs("frame", X), y, groups


def opened(state):
    model = object.__new__(Anonymizer)
    model.__setstate__(state)
    return model


def test_a_saved_table_gives_codes_and_a_refit_leaves_no_trace_of_it():
    state, frame, y, groups = saved_as_a_table()
    model = opened(state)
    assert model.table_.shape == (len(model.codebook_), 3)
    assert model.table_.columns.tolist() == frame.columns.tolist()
    assert_array_equal(
        np.unique(model.transform(frame), axis=0), np.unique(model.codebook_, axis=0)
    )
    model.set_params(warm_start=True).fit(frame, y, groups)
    assert model.table_ is None
    assert not hasattr(model, "output")


def test_a_saved_table_with_noise_gives_noisy_features_of_the_same_scale():
    state, frame, *_ = saved_as_a_table()
    state["parameters"]["release"] = "noise"
    state["attributes"]["_release"] = {"kind": "Noise", "fields": {"scale": 0.5}}
    model = pickle.loads(pickle.dumps(opened(state)))
    assert model.table_ is model.codebook_ is None
    noise = model.transform(frame) - continuous_features(model, frame)
    assert noise.std() == pytest.approx(0.5, rel=0.25)


def test_a_saved_arrow_type_that_pandas_cannot_name_comes_back_as_objects():
    saved = {"dtype": "decimal128(9, 2)[pyarrow]", "holds": "decimal"}
    layout = restored(Layout, {"columns": [saved], "low": None, "high": None}, version=2)
    assert layout.columns[0].decode(np.array([1.234])).tolist() == [Decimal("1.23")]


def test_the_certificate_shows_what_the_label_alone_gives_away():
    told = np.where(y_new == 0, 0, groups_new)
    model = small(Anonymizer).fit(X, y, groups)
    found, label = model.certify(X_new, told, y=y_new), certify_codes(y_new, told)
    assert (found.label_observed, found.label_bound) == (label.observed, label.bound)
    assert "label alone" in repr(found)
    assert "label alone" not in repr(model.certify(X_new, told))
