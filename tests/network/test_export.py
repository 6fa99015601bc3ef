"""Exports give the estimator's own results, and hold nothing about the groups."""

import json
import pickle

import numpy as np
import onnx
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import invariant_learn as il
from invariant_learn._training import devices

from ..data.test_inputs import mixed_frame
from ..helpers import ROOT, run_onnx, small, table

X, y, codes = table()
users = np.array(["secret-ash", "secret-elm", "secret-fir", "secret-oak"])[codes]
HOLES = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, 100 * X)
NOISE = np.random.default_rng(0).normal(size=(240, 3 * 9 * 11))
CASES = {
    "windows": (small(max_epochs=2), NOISE.reshape(240, 3, 99), y),
    "images": (small(max_epochs=2), NOISE.reshape(240, 3, 9, 11), y),
    "only text": (small(), mixed_frame()[["text"]], y),
    "unscaled, one target": (small(il.APMRegressor, preprocess=False), X, 80 + X[:, 0]),
}
pytestmark = pytest.mark.filterwarnings("ignore:Training collapsed")


def run(path, rows):
    return run_onnx(path, rows)[0]


@pytest.mark.parametrize("case", CASES)
def test_onnx_runtime_agrees_for_any_number_of_rows(case, tmp_path):
    model, rows, target = CASES[case]
    model.fit(rows, target, users).to_onnx(tmp_path / "model.onnx")
    proba = hasattr(model, "predict_proba")
    name, predict = (
        ("probabilities", model.predict_proba) if proba else ("prediction", model.predict)
    )
    for part in (rows[:1], rows):
        found = run(tmp_path / "model.onnx", model.export_rows(part))
        assert list(found) == [name, "features"]
        assert_allclose(found[name], predict(part), atol=1e-4)
        assert found[name].dtype == np.float32
        assert found[name].shape == predict(part).shape
        assert_allclose(found["features"], model.transform(part), atol=1e-4)


def test_a_target_far_from_zero_keeps_its_digits_beside_one_that_is_near(tmp_path):
    target = np.column_stack([1.7e9 + 60 * X[:, 0], X[:, 2]])
    model = small(il.AFLRegressor, max_epochs=2).fit(HOLES, target, users)
    model.to_onnx(tmp_path / "model.onnx")
    found = [run(tmp_path / "model.onnx", model.export_rows(HOLES))["prediction"]]
    for dtype in ("float32", "float64"):
        found.append(model.to_torch()(torch.tensor(model.export_rows(HOLES, dtype))).detach())
    for prediction in found:
        assert_allclose(prediction, model.predict(HOLES), rtol=0, atol=1e-3)


class Branches(torch.nn.Module):
    def forward(self, rows):
        if not torch.compiler.is_compiling():
            return rows.relu()
        return torch.cond(rows.isfinite().all(), lambda x: x.relu(), lambda x: x.tanh(), (rows,))


def test_a_file_holds_no_path_in_a_subgraph_and_no_category_unless_asked(tmp_path):
    frame, path = pd.DataFrame({"x": X[:, 0], "ward": users}), tmp_path / "model.onnx"
    model = small(backbone=Branches(), max_epochs=1).fit(frame, y, np.arange(240) % 3)
    model.to_onnx(path, category_names=False)
    proto = onnx.load(path)
    assert "If" in [node.op_type for node in proto.graph.node]
    assert [entry.key for entry in proto.metadata_props] == ["columns", "classes"]
    for text in ("secret", ".py", str(ROOT)):
        assert text.encode() not in path.read_bytes()
    found = run(path, model.export_rows(frame))["probabilities"]
    assert_allclose(found, model.predict_proba(frame), atol=1e-4)


class ThreeRowsOnly(torch.nn.Linear):
    def forward(self, rows):
        return super().forward(rows) * (2 if rows.shape[0] == 3 else 1)


def test_a_graph_that_takes_a_fixed_number_of_rows_is_not_written(tmp_path):
    model = small(backbone=ThreeRowsOnly(X.shape[1], 4)).fit(X, y, users)
    with pytest.raises(ValueError, match="fixed number of rows"):
        model.to_onnx(tmp_path / "model.onnx")
    assert list(tmp_path.iterdir()) == []


def test_a_mixed_table_exports_with_its_encoding_and_without_its_groups(tmp_path):
    frame, path = mixed_frame().assign(user=users), tmp_path / "model.onnx"
    model = small(group_column="user", discriminator_layer_sizes=(77,)).fit(frame, y)
    frame.loc[3, "text"] = "never seen"
    model.to_onnx(path, dtype="float64")
    rows = model.export_rows(frame, "float64")
    assert_array_equal(rows[:4, 0], [np.nan, 1 + y[1], 1 + y[2], -1])
    assert_allclose(run(path, rows)["probabilities"], model.predict_proba(frame), atol=1e-4)
    with torch.no_grad():
        found = model.to_torch()(torch.tensor(rows)).softmax(1)
    assert_allclose(found, model.predict_proba(frame), atol=1e-4)

    proto = onnx.load(path)
    described = {entry.key: json.loads(entry.value) for entry in proto.metadata_props}
    assert described["categories"]["text"] == ["<missing>", "ant", "bee", "cat"]
    assert described["columns"] == list(mixed_frame())
    assert described["classes"] == [0, 1, 2]
    assert not any(77 in tensor.dims for tensor in proto.graph.initializer)
    for text in ("secret", "centroid", str(ROOT), "site-packages"):
        assert text.encode() not in path.read_bytes()
    assert [file.name for file in tmp_path.iterdir()] == ["model.onnx"]


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize(
    ("rows", "centre"),
    [
        (HOLES, 0),
        (pd.DataFrame({"x": X[:, 0], "text": list("ab") * 120}), 1e9),
        (NOISE.reshape(240, 3, 99), 0),
    ],
)
def test_a_module_can_be_scripted(rows, centre):
    model = small(il.APMRegressor, max_epochs=2).fit(rows, centre + 50 * X[:, 0], users)
    with torch.no_grad():
        found = torch.jit.script(model.to_torch())(torch.tensor(model.export_rows(rows)))
    assert_allclose(found[:, 0], model.predict(rows), rtol=0, atol=1e-3)


def test_a_moved_model_predicts_and_trains_on_as_before():
    model = small(device="auto", warm_start=True).fit(X, y, users)
    moved = pickle.loads(pickle.dumps(model)).to("cpu")
    assert moved.device == "cpu"
    assert_allclose(moved.predict_proba(X), model.predict_proba(X), atol=1e-5)
    with pytest.raises(ValueError, match="CUDA devices"):
        moved.to("cuda:99")
    assert len(moved.fit(X, y, users).history_) == 20


def test_a_gpu_that_is_listed_but_fails_does_not_stop_a_model_from_opening(monkeypatch):
    model = small(device="auto").fit(X, y, users).to("cpu")
    state = model.__getstate__()
    state["attributes"]["_network"]["settings"]["device"] = "auto"
    monkeypatch.setattr(devices, "choose_device", lambda _: torch.device("cuda", 99))
    loaded = object.__new__(il.APMClassifier)
    loaded.__setstate__(state)
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))


def test_score_takes_tensors_that_numpy_cannot_read():
    for model in (small(), small(il.APMRegressor)):
        tensor = torch.tensor(y, dtype=torch.float64, requires_grad=True)
        assert model.fit(X, y, users).score(X, tensor, tensor + 1) == model.score(X, y, y + 1)


def test_mps_is_a_known_device(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert devices.choose_device("mps").type == "mps"
