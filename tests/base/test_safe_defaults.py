"""Under default settings nothing leaks, no file is lost, and no other device is touched."""

import pickle
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
import torch
from sklearn.ensemble import StackingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB

import invariant_learn as il
from invariant_learn.exceptions import DataWarning, PrivacyWarning

from ..helpers import ESTIMATORS, run_graph, small, table

X, y, groups = table()


def test_an_export_lists_no_ids_and_a_failed_one_keeps_the_earlier_file(tmp_path, monkeypatch):
    person, path = np.arange(len(y)) % 8, tmp_path / "model.onnx"
    frame = pd.DataFrame(X).add_prefix("x")
    frame = frame.assign(a=[f"p{i}@example.org" for i in person], b=[f"S{i:02}" for i in person])
    ids = np.array(["wearer_a", "wearer_b", "wearer_c", "wearer_d"])[groups]
    frame = frame.assign(trial=np.char.add(ids, "Run1")[::-1], side=np.where(y, "left", "right"))
    model = small(max_epochs=1).fit(frame.join(pd.get_dummies(ids, prefix="is")), y, ids)
    with pytest.warns(PrivacyWarning) as caught:
        model.to_onnx(path)
    assert "['a', 'b', 'trial'] may name people" in str(caught[-1].message)
    before = path.read_bytes()
    assert [text in before for text in (b"wearer", b'"side", "column_9"')] == [False, True]
    assert [text in before for text in (b"example.org", b"S01", b"left")] == [False, False, True]

    def fill_the_disk(proto, file, **options):
        Path(file).write_bytes(b"half")
        raise OSError("No space left on device")

    monkeypatch.setattr(onnx, "save", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        model.to_onnx(path, category_names=False)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [before]


@pytest.mark.parametrize("final", [None, GaussianNB()])
def test_a_wrapper_takes_a_stack_that_holds_a_network(final):
    members = [("network", small(max_epochs=2)), ("linear", LogisticRegression())]
    stack = StackingClassifier(members, final, cv=2)
    model = il.GroupAdapter(stack, n_folds=2, random_state=0).fit(X, y, groups)
    assert model.score(X, y, groups) > 0.9
    assert b"Shield" not in pickle.dumps(model)


def test_a_frozen_network_is_not_judged_on_its_training_rows():
    frozen = FrozenEstimator(small().fit(X, y, groups))
    with pytest.raises(ValueError, match="trained on these rows"):
        il.GroupAdapter(frozen).fit(X, y, groups)
    assert il.GroupAdapter(frozen).fit(*table(seed=1)).estimator_ is frozen


@pytest.mark.filterwarnings("ignore::invariant_learn.exceptions.ResultWarning")
def test_shuffled_rows_that_repeat_people_get_the_interval_of_people():
    rng = np.random.default_rng(0)
    person = rng.permutation(1200) % 60
    own = rng.normal(size=(60, 2))
    rows = np.column_stack([own[person], rng.normal(size=1200)]), own[person, 0] > 0, person % 2
    model = il.FairThresholdClassifier(LogisticRegression(), max_gap=0.1, random_state=0)
    with pytest.warns(DataWarning, match="count 60 people"):
        found = model.fit(*rows).gap_interval_
    assert found == pytest.approx(model.fit(*rows, people=person).gap_interval_, abs=0.05)


@pytest.mark.filterwarnings("ignore::invariant_learn.exceptions.ResultWarning")
@pytest.mark.parametrize("kind", ESTIMATORS)
def test_a_cpu_fit_and_load_ignore_the_default_device(kind):
    expected = small(kind, max_epochs=2).fit(X, y, groups).transform(X)
    with torch.device("meta"):
        model = pickle.loads(pickle.dumps(small(kind, max_epochs=2).fit(X, y, groups)))
        np.testing.assert_array_equal(model.transform(X), expected)


@pytest.mark.filterwarnings("ignore::invariant_learn.exceptions.ResultWarning")
def test_the_wrappers_the_search_and_the_synthesizers_ignore_it_too():
    with torch.device("meta"):
        adapter = il.GroupAdapter(small(max_epochs=4), n_folds=2).fit(X, y, groups)
        rule = il.FairThresholdClassifier(LogisticRegression(), max_gap=1, cv=2).fit(X, y, groups)
        search = il.InvariantSearchCV(small(max_epochs=4), {"lambda_": [0.1, 1]}, cv=2, verbose=0)
        scores = [
            adapter.score(X, y, groups),
            rule.score(X, y),
            search.fit(X, y, groups).score(X, y),
        ]
        cohort = il.CohortSynthesizer(device="cpu").fit(X, groups=np.arange(len(X)) % 24)
        assert cohort.sample(3)["person"].nunique() == 3
    assert min(scores) > 0.6


def test_partial_fit_takes_what_it_declares_as_tensors():
    declared = {"classes": torch.arange(3), "all_groups": torch.arange(4)}
    assert small().partial_fit(X, y, groups, **declared).classes_.tolist() == [0, 1, 2]


def test_an_export_keeps_the_digits_of_timestamps(tmp_path):
    stamped = X + np.array([1.7e9, 0, 0, 0, 0])
    model = small().fit(stamped, y, groups)
    assert model.export_rows(stamped).dtype == np.float64
    np.testing.assert_allclose(run_graph(model, stamped), model.predict_proba(stamped), atol=1e-5)
    with pytest.raises(ValueError, match="float32 would round"):
        model.to_onnx(tmp_path / "model.onnx", dtype="float32")
