"""The contract that every method shares."""

import copy
import warnings
from functools import cache

import numpy as np
import pandas as pd
import pytest
import sklearn
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, LeaveOneGroupOut, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn

import invariant_learn as il
from invariant_learn.backbones import ImageCNN, SensorCNN, SpeechCNN
from invariant_learn.datasets import load_watch
from invariant_learn.metrics import InvarianceScorer

from ..helpers import ESTIMATORS, METHODS, RELU, small, table

X, y, groups = table()
pytestmark = pytest.mark.filterwarnings("ignore:Training collapsed")


@pytest.mark.parametrize("kind", METHODS)
def test_each_method_learns_is_repeatable_and_is_plain_at_lambda_zero(kind):
    model = small(kind, max_epochs=20).fit(X, y, groups)
    assert model.score(*table(seed=1)[:2]) > 0.9
    assert_array_equal(
        small(kind, max_epochs=20).fit_transform(X, y, groups=groups), model.transform(X)
    )
    plain = small(lambda_=0, max_epochs=20).fit(X, y, groups).transform(X)
    assert_array_equal(small(kind, lambda_=0, max_epochs=20).fit(X, y, groups).transform(X), plain)
    for other in (plain, small(kind, max_epochs=20, random_state=1).fit(X, y, groups).transform(X)):
        assert not np.allclose(other, model.transform(X))


def test_the_defaults_hide_the_wearer_and_keep_the_exercise():
    watch = load_watch()
    train = np.random.default_rng(0).random(1833) < 0.6
    scores = {}
    for lambda_ in (0, 1):
        model = il.APMClassifier(lambda_, random_state=0)
        model.fit(watch.data[train], watch.target[train], groups=watch.groups[train])
        assert model.score(watch.data[~train], watch.target[~train]) > 0.93
        scores[lambda_] = model.invariance_score(watch.data[~train], watch.groups[~train])
    assert scores[1] > max(0.94, scores[0] + 0.03)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_a_grid_search_over_a_pipeline_gets_groups_with_the_one_line(kind, routing):
    pipeline = make_pipeline(StandardScaler(), small(kind, max_epochs=1), LogisticRegression())
    grid = {f"{kind.__name__.lower()}__n_components": [4]}
    search = GridSearchCV(pipeline, grid, cv=LeaveOneGroupOut(), error_score="raise")
    assert search.fit(X, y, groups=groups).best_estimator_[1].groups_.tolist() == [0, 1, 2, 3]


def test_without_the_line_the_error_shows_it():
    search = GridSearchCV(small(), {"lambda_": [1]}, cv=LeaveOneGroupOut())
    with pytest.raises(ValueError, match=r"set_config\(enable_metadata_routing=True\)"):
        search.fit(X, y, groups=groups)


def test_the_scorer_gets_groups_by_routing_or_by_column():
    scoring = {
        "accuracy": "accuracy",
        "invariance": InvarianceScorer(attackers=LogisticRegression()),
    }
    frame = pd.DataFrame(X, columns=list("abcde")).assign(user=groups)
    shared = {"y": y, "cv": KFold(2), "scoring": scoring, "error_score": "raise"}
    by_column = cross_validate(small(group_column="user"), frame, **shared)
    with sklearn.config_context(enable_metadata_routing=True):
        routed = cross_validate(small(), X, params={"groups": groups}, **shared)
        with pytest.raises(ValueError, match="LeaveOneGroupOut test fold"):
            cross_validate(
                small(), X, params={"groups": groups}, **shared | {"cv": LeaveOneGroupOut()}
            )
    assert_allclose(by_column["test_invariance"], routed["test_invariance"])


def test_weights_shift_the_predictions_and_zero_weight_is_absence():
    noisy = X + np.random.default_rng(0).normal(0, 5, X.shape)
    share = lambda model: np.mean(model.predict(noisy) == 0)  # noqa: E731
    even = share(small().fit(noisy, y, groups))
    assert share(small(class_weight={0: 10}).fit(noisy, y, groups)) > even + 0.1
    assert share(small().fit(noisy, y, groups, np.where(y == 0, 10, 1))) > even + 0.1
    keep = np.arange(240) % 3 > 0
    weighted, dropped = small().fit(X, y, groups, keep), small().fit(X[keep], y[keep], groups[keep])
    assert_allclose(weighted.transform(X), dropped.transform(X), atol=1e-4)


@pytest.mark.parametrize("kind", [il.APMClassifier, il.CrossGradClassifier, il.Anonymizer])
@pytest.mark.parametrize("shape", [(2, 40), (1, 3), (1, 8, 8), (3, 17, 9)])
def test_auto_picks_a_convolutional_network(kind, shape):
    rows = np.random.default_rng(0).normal(size=(240, *shape)) + 2 * y.reshape(
        -1, *[1] * len(shape)
    )
    model = small(kind, max_epochs=2).fit(rows, y, groups)
    layer = nn.Conv1d if len(shape) == 2 else nn.Conv2d
    assert any(isinstance(module, layer) for module in model.net_.module_.encoder.modules())
    assert model.transform(rows).shape == (240, 8)
    with pytest.raises(ValueError, match="rows of shape"):
        model.transform(rows[..., 1:])


@pytest.mark.parametrize(
    ("backbone", "shape", "width"),
    [
        (ImageCNN(), (1, 16, 16), 100),
        (SensorCNN(), (113, 30), 400),
        (SpeechCNN(), (1, 33, 40), 640),
    ],
)
def test_the_papers_backbones_train(backbone, shape, width):
    rows = np.random.default_rng(0).normal(size=(24, *shape))
    model = small(backbone=backbone, max_epochs=1).fit(rows, y[:24], groups[:24])
    assert model.transform(rows).shape == (24, width)


def test_speech_cnn_starts_with_an_8_by_20_convolution():
    network, x = SpeechCNN().eval(), torch.rand(2, 1, 33, 40)
    first = network.layers[0]
    plain = nn.functional.conv2d(x, first.weight.permute(0, 3, 2, 1), first.bias)
    torch.testing.assert_close(network(x), network.layers[1:](plain))


def test_a_users_module_is_copied_sized_and_seeded():
    backbone = nn.Sequential(nn.Linear(5, 9), nn.BatchNorm1d(9), nn.Dropout(), nn.Linear(9, 7))
    backbone[0].requires_grad_(False)
    before = copy.deepcopy(backbone.state_dict())
    first, second = (small(backbone=backbone).fit(X, y, groups) for _ in range(2))
    torch.testing.assert_close(backbone.state_dict(), before, rtol=0, atol=0)
    assert backbone.training
    assert first.transform(X).shape == (240, 7)
    assert_array_equal(first.transform(X), second.transform(X))
    torch.testing.assert_close(first.to_torch().encoder[0][0].weight, backbone[0].weight)


@pytest.mark.parametrize("shape", [(5,), (1, 5)])
def test_to_torch_includes_scaling_and_exports(shape):
    rows = (1000 * X).astype(np.float32).reshape(-1, *shape)
    rows[0, 0] = np.nan
    model = small(max_epochs=2).fit(rows, y, groups)
    module, batch = model.to_torch(), torch.tensor(rows)
    exported = torch.export.export(
        module, (batch[:9],), dynamic_shapes=({0: torch.export.Dim.AUTO},)
    )
    with torch.no_grad():
        assert_allclose(exported.module()(batch).softmax(1), model.predict_proba(rows), atol=1e-5)
        assert_allclose(module[:-1](batch), model.transform(rows), atol=1e-4)
        module.head.weight.zero_()
    assert model.to_torch().head.weight.any()


def test_scoring_the_training_rows_warns():
    model, quick = small().fit(X, y, groups), {"attackers": LogisticRegression()}
    with pytest.warns(UserWarning, match="rows that fit saw"):
        model.invariance_score(np.vstack([X, X + 1]), np.tile(groups, 2), **quick)
    with pytest.warns(UserWarning, match="rows that fit saw"):
        model.invariance_score(X[:40], groups[:40], **quick)
    with warnings.catch_warnings(action="error"):
        model.invariance_score(X + 1, groups, **quick)


@pytest.mark.parametrize(
    ("kind", "lambda_"),
    [
        (il.AFLClassifier, 1),
        (il.RevGradClassifier, 1),
        (il.AMClassifier, 0.1),
        (il.CORALClassifier, 10),
    ],
)
def test_each_penalty_lowers_the_leak_and_keeps_the_label(kind, lambda_):
    assert linear_invariance(kind, lambda_) > linear_invariance(il.APMClassifier, 0) + 0.05


@cache
def linear_invariance(kind, lambda_):
    watch, linear = load_watch(), LogisticRegression(max_iter=1000)
    train = np.random.default_rng(0).random(1833) < 0.6
    model = kind(lambda_, max_epochs=80, random_state=0, temperature=1, **RELU)
    model.fit(watch.data[train], watch.target[train], groups=watch.groups[train])
    assert model.score(watch.data[~train], watch.target[~train]) > 0.9
    return model.invariance_score(watch.data[~train], watch.groups[~train], attackers=linear)


def test_training_rows_are_noticed_after_a_cast_a_text_file_or_a_small_draw():
    X, y, groups = table(40_000)
    model = small(lambda_=0, max_epochs=1, batch_size=2000).fit(X, y, groups)
    quick = {"attackers": LogisticRegression(), "max_rows": 300}
    for rows in (X.astype(np.float32), X.round(5), X[:100], X[::-7]):
        with pytest.warns(UserWarning, match="rows that fit saw"):
            model.invariance_score(rows, np.arange(len(rows)) % 2, **quick)


@pytest.mark.parametrize("n_columns", [1, 2, 5])
@pytest.mark.parametrize("decimals", [0, 2, 9])
def test_new_rows_of_a_coarse_or_narrow_table_are_not_taken_for_training_rows(n_columns, decimals):
    (X, y, groups), (X_new, _, groups_new) = table(3000), table(3000, seed=1)
    model = small(lambda_=0, max_epochs=1).fit(X[:, :n_columns].round(decimals), y, groups)
    with warnings.catch_warnings(action="error"):
        model.invariance_score(
            X_new[:, :n_columns].round(decimals), groups_new, attackers=LogisticRegression()
        )


@pytest.mark.parametrize("preprocess", [True, False])
def test_rows_that_skipped_a_pipelines_scaler_are_noticed(preprocess):
    pipeline = make_pipeline(StandardScaler(), small(il.Anonymizer, preprocess=preprocess))
    pipeline.fit(X, y, anonymizer__groups=groups)
    X_new, _, groups_new = table(seed=1)
    with warnings.catch_warnings(action="error"):
        pipeline[-1].certify(pipeline[0].transform(X_new), groups_new)
    with pytest.warns(UserWarning, match="steps before it"):
        pipeline[-1].certify(X_new, groups_new)


def test_intervals_as_labels_can_be_scored():
    bands = pd.cut(y, 3)
    assert small().fit(X, bands, groups).score(X, bands) == small().fit(X, y, groups).score(X, y)
