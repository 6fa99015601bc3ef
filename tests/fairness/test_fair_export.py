"""The fair rule's export decides as the rule does, or is refused."""

import numpy as np
import onnx
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import invariant_learn as il
from invariant_learn._data.inputs import Columns
from invariant_learn._data.preprocessing import Preprocessor
from invariant_learn._network.export import Converted, ExportInput, check_agreement
from invariant_learn._network.plain import scaling
from invariant_learn.exceptions import ResultWarning

from ..helpers import ROOT, run_graph, run_onnx, small

rng = np.random.default_rng(0)
group = rng.integers(2, size=400)
X = rng.normal(size=(400, 3)) + group[:, None] * [0.8, 0, 2]
score = X[:, 0] + rng.normal(0, 0.5, 400)
y, three = score > 0.4, np.digitize(score, [-0.1, 0.9])
FRAME = pd.DataFrame(X, columns=["a", "b", "c"]).assign(job=rng.choice(["cook", "vet", None], 400))
FRAME["sex"] = np.array(["secret-f", "secret-m"])[group]
FRAME.loc[::7, "b"] = np.nan


def fair(estimator, constraint="demographic_parity", **parameters):
    return il.FairThresholdClassifier(
        estimator, constraint, 0.1, cv=2, random_state=0, **parameters
    )


def network(kind=il.APMClassifier):
    return small(kind, max_epochs=4, learning_rate=0.03, lambda_=0)


def test_the_file_has_a_score_for_each_of_two_classes_and_names_no_group(tmp_path):
    path = tmp_path / "fair.onnx"
    model = fair(network()).fit(FRAME, y, FRAME["sex"])
    model.to_onnx(path)
    for rows in (FRAME, FRAME[:1]):
        outputs, metadata = run_onnx(path, model.export_rows(rows))
        assert_allclose(outputs["scores"] @ [-1, 1], model.decision_function(rows), atol=1e-4)
        assert_array_equal(model.classes_[outputs["scores"].argmax(1)], model.predict(rows))
    assert (model.predict(FRAME) != model.estimator_.predict(FRAME.drop(columns="sex"))).any()
    assert "infers each row's group" in metadata["infers_group"]
    assert metadata["categories"] == {"job": ["<missing>", "cook", "vet"]}
    for text in ("secret", ".py", str(ROOT)):
        assert text.encode() not in path.read_bytes()


@pytest.mark.parametrize("constraint", ["equalized_odds", "equal_opportunity"])
@pytest.mark.filterwarnings("ignore:.*too few to confirm")
def test_three_classes_with_a_group_column(constraint):
    model = fair(network(), constraint, pos_label=1, group_column="sex").fit(FRAME, three)
    for rule in (model, model.with_max_gap(0.3)):
        assert_allclose(run_graph(rule, FRAME), rule.decision_function(FRAME), atol=1e-4)
    assert_array_equal(model.export_rows(FRAME), model.export_rows(FRAME.drop(columns="sex")))


def test_windows_and_a_class_that_the_network_never_saw():
    windows = X[:, :, None] + np.random.default_rng(0).normal(size=(400, 3, 4))
    model = fair(network().set_params(backbone="mlp"))
    model.fit(windows, three, group, sample_weight=three != 1)
    assert_allclose(run_graph(model, windows), model._adjusted(windows), atol=1e-4)


def test_categories_that_only_the_second_reader_knows():
    frame = pd.DataFrame({"job": ["cook", "vet", "actor", None] * 2})
    readers = [Preprocessor.fit(frame, rows) for rows in (np.array([0, 1]), np.array([1, 2, 3]))]
    given = ExportInput(Columns.learn(frame, None, "Model"), readers)
    assert given.categories == {0: ["cook", "vet", "<missing>", "actor"]}
    rows = torch.tensor(given.rows(frame, "float32"))
    for reader in readers:
        assert_array_equal(scaling(reader, given.categories)(rows), reader.transform(frame))


def test_a_pipeline_of_other_models_is_converted_and_checked(tmp_path):
    path, forest = tmp_path / "fair.onnx", RandomForestClassifier(5, max_depth=3)
    model = fair(make_pipeline(StandardScaler(), forest)).fit(X, three, group)
    with pytest.raises(ValueError, match="Pass check_rows="):
        model.to_onnx(path)
    with pytest.raises(ValueError, match="Pass 100 or more"):
        model.to_onnx(path, check_rows=X[:99])
    with pytest.warns(ResultWarning, match="rows with missing values"):
        model.to_onnx(path, check_rows=X)
    for rows in (X, X[:1]):
        found = run_onnx(path, model.export_rows(rows))[0]["scores"]
        assert_allclose(found, model.decision_function(rows), atol=1e-3)

    holes = np.where(np.random.default_rng(0).random(X.shape) < 0.2, np.nan, X)
    steps = [Converted(model.estimator_[-1], "predict_proba", 3, 0)]
    with pytest.raises(ValueError, match="agrees with Python on only .* SimpleImputer"):
        check_agreement(onnx.load(path), model.export_rows(holes), holes, model._adjusted, steps)


class Doubting(il.APMClassifier):
    def predict_proba(self, X):
        return 0.25 + super().predict_proba(X) / 2


@pytest.mark.parametrize(
    ("estimator", "rows", "reason"),
    [
        (CalibratedClassifierCV(network(), cv=2), X, "cannot convert CalibratedClassifierCV"),
        (network(Doubting), X, "Doubting has its own predict_proba"),
        (
            HistGradientBoostingClassifier(max_iter=5),
            FRAME.drop(columns="sex").astype({"job": "category"}),
            "text or categories",
        ),
    ],
)
def test_what_cannot_be_followed_is_refused(estimator, rows, reason, tmp_path):
    with pytest.raises(ValueError, match=reason):
        fair(estimator).fit(rows, y, group).to_onnx(tmp_path / "fair.onnx", check_rows=rows)
    assert list(tmp_path.iterdir()) == []


def test_an_unfitted_rule_is_refused(tmp_path):
    with pytest.raises(NotFittedError):
        fair(LogisticRegression()).to_onnx(tmp_path / "fair.onnx")
