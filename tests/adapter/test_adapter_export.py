"""A personal predictor's export gives its results, and says that it is personal data."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import invariant_learn as il
from invariant_learn._adapter import calibration
from invariant_learn._adapter.calibration import Weighting
from invariant_learn.exceptions import PrivacyWarning, ResultWarning

from ..helpers import ROOT, run_graph, run_onnx, small
from .adapter_helpers import people

X, y, who = people(n_people=7, n_rows=60)
old, new = who < 6, who == 6
FRAME = pd.DataFrame(X).add_prefix("x").assign(user=[f"secret{i}" for i in who])
FRAME["wrist"] = np.random.default_rng(0).choice(["left", "right", None], len(X))
FRAME.loc[::9, "x2"] = np.nan


def fitted(X, y, groups=None, **parameters):
    network = small(max_epochs=3, lambda_=0, **parameters)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(calibration, "N_EPISODES", {"own": 3, "later": 3, "labelled": 3})
        return il.GroupAdapter(network, n_folds=2, random_state=0).fit(X, y, groups)


@pytest.fixture(scope="module")
def adapter():
    return fitted(FRAME[old], y[old], group_column="user")


@pytest.fixture(autouse=True)
def always_adapt(monkeypatch):
    monkeypatch.setattr(Weighting, "trusted", np.ones((3, 2), dtype=bool))


def test_the_file_agrees_on_rows_in_the_sample_and_out_of_it(adapter, tmp_path):
    rows, path = FRAME[new].copy(), tmp_path / "personal.onnx"
    rows.loc[rows.index[-1], "wrist"] = "never seen"
    personal = adapter.adapt(rows[:5], y[new][:5]).update(rows[5:30])
    with pytest.warns(PrivacyWarning, match="is personal data"):
        personal.to_onnx(path)
    for part in (rows, rows[6:7]):
        outputs, metadata = run_onnx(path, personal.export_rows(part))
        assert list(outputs) == ["probabilities"]
        assert_allclose(outputs["probabilities"], personal.predict_proba(part), atol=1e-4)
    assert np.abs(personal.predict_proba(rows) - adapter.estimator_.predict_proba(rows)).max() > 0.1
    assert "is personal data" in metadata.pop("personal_data")
    assert metadata == {
        "columns": [name for name in FRAME if name != "user"],
        "categories": personal.export_categories(),
        "classes": adapter.classes_.tolist(),
        "adapted": True,
    }
    for text in ("secret", ".py", str(ROOT)):
        assert text.encode() not in path.read_bytes()


@pytest.mark.parametrize(("n_rows", "n_labels"), [(1, 1), (2, 0), (7, 7), (8, 0), (9, 2), (50, 0)])
def test_every_size_of_sample(adapter, n_rows, n_labels):
    labels = np.where(np.arange(n_rows) < n_labels, y[new][:n_rows], None)
    personal = adapter.adapt(FRAME[new][:n_rows], labels)
    assert_allclose(run_graph(personal, FRAME[new]), personal.predict_proba(FRAME[new]), atol=1e-4)


def test_a_predictor_that_does_not_adapt_exports_the_inner_model_alone(adapter, monkeypatch):
    monkeypatch.setattr(Weighting, "trusted", np.zeros((3, 2), dtype=bool))
    with pytest.warns(ResultWarning, match="inner model's answers"):
        personal = adapter.adapt(FRAME[new][:20])
    assert personal._export_graph().metadata["adapted"] is False
    expected = adapter.estimator_.predict_proba(FRAME[new])
    assert_allclose(run_graph(personal, FRAME[new]), expected, atol=1e-5)


@pytest.mark.filterwarnings("ignore:.*very far from all others")  # a nearly dead feature
def test_windows_of_two_classes():
    windows = X[:, :, None] + np.random.default_rng(0).normal(size=(*X.shape, 4))
    adapter = fitted(windows[old], y[old] == "run", who[old], backbone="mlp")
    personal = adapter.adapt(windows[new][:20])
    expected = personal.predict_proba(windows[new])
    assert_allclose(run_graph(personal, windows[new]), expected, atol=1e-3)
