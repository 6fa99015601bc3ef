"""Every network estimator on a stand-in for mps: in fit, prediction, saving and moving."""

import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from skorch.callbacks import EpochScoring

import invariant_learn as il
from invariant_learn._training import devices
from invariant_learn.backbones import SensorCNN

from ..helpers import ESTIMATORS, small, table
from .like_mps import LikeMps

X, y, groups = table(64, n_groups=2, n_classes=2)
NOISE = np.random.default_rng(0).normal(size=(64, 2, 5, 5))
CASES = {
    **{kind.__name__: (kind, {}, X) for kind in ESTIMATORS},
    "a fair penalty": (il.FairClassifier, {"max_gap": 0.0}, X),
    "codes of the signal": (il.Anonymizer, {"keep": "signal"}, X),
    "each attribute": (il.APMClassifier, {"attribute_weights": "equal"}, X),
    "callbacks": (il.APMRegressor, {"callbacks": [EpochScoring("r2")], "optimizer": "sgd"}, X),
    "windows": (il.APMClassifier, {}, NOISE.reshape(64, 2, 25)),
    "images": (il.AFLRegressor, {}, NOISE),
}
pytestmark = pytest.mark.filterwarnings(
    "ignore:for .* copying from a non-meta parameter",
    "ignore::invariant_learn.exceptions.ResultWarning",  # one step learns nothing
)


@pytest.fixture(autouse=True)
def meta_is_a_device(monkeypatch):
    monkeypatch.setattr(devices, "_KINDS", ("cpu", "meta"))


@pytest.mark.parametrize("case", CASES)
def test_an_estimator_asks_nothing_of_mps_that_it_lacks(case):
    kind, settings, rows = CASES[case]
    attribute = np.c_[groups, np.arange(len(y)) // 7 % 2] if case == "each attribute" else groups
    data = rows, y, attribute, 1.0 + y
    on_cpu = small(kind, max_epochs=1, **settings).fit(*data)
    expected, saved = on_cpu.transform(rows), pickle.dumps(on_cpu)
    with LikeMps() as device:
        model = small(kind, max_epochs=1, device="meta", **settings).fit(*data)
        assert torch.ops.aten.baddbmm.default in device.kernels
        assert model.net_.module_.head.weight.is_meta
        found = model.transform(rows)
        assert np.isfinite(found).all()
        opened = pickle.loads(pickle.dumps(model))
        assert opened.net_.module_.head.weight.is_meta
        assert_allclose(opened.transform(rows), found, atol=1e-5)
        assert_allclose(pickle.loads(saved).to("meta").transform(rows), expected, atol=1e-5)
        if hasattr(model, "to_torch"):
            assert np.isfinite(model.score(rows, y))
            exported = model.to_torch().float().to("meta")[:-1]
            features = exported(torch.tensor(rows).float().to("meta"))
            assert_allclose(features.detach().cpu(), found, atol=1e-4)
        model.to("cpu")
    assert_allclose(model.transform(rows), found, atol=1e-5)


def test_the_surrogate_trains_its_network_on_the_device_that_it_is_given():
    rows, labels, people = table(120, n_groups=6)
    with LikeMps() as device:
        model = il.SurrogateAnonymizer(max_epochs=1, device="meta", random_state=0)
        opened = pickle.loads(pickle.dumps(model.fit(rows, labels, people)))
        assert torch.ops.aten.baddbmm.default in device.kernels
        assert np.isfinite(np.asarray(opened.transform(rows, labels, people), dtype=float)).all()


def test_a_stacked_search_scores_as_on_the_cpu():
    def scores(device):
        model, grid = small(max_epochs=1, device=device), {"lambda_": [0.5, 1]}
        settings = {"scoring": "neg_log_loss", "error_score": "raise", "refit": False, "verbose": 0}
        search = il.InvariantSearchCV(
            model, grid, cv=[(np.arange(48), np.arange(48, 64))], **settings
        )
        return search.fit(X, y, groups).cv_results_["mean_test_score"]

    expected = scores("cpu")
    with LikeMps():
        assert_allclose(scores("meta"), expected, atol=1e-4)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x.double(),
        lambda x: torch.ones(1).to(x.device, non_blocking=True),
        lambda x: torch.nn.functional.adaptive_avg_pool1d(x, 4),
    ],
)
def test_the_stand_in_refuses_what_mps_does(call):
    with LikeMps(), pytest.raises(AssertionError):
        call(torch.ones(1, 1, 7, device="meta"))


@pytest.mark.parametrize("pool_to", [1, 3, 4])
def test_windows_of_any_length_are_pooled_exactly_as_torch_pools_them(pool_to):
    network, generator = SensorCNN(4, dropout=0, pool_to=pool_to), torch.Generator().manual_seed(0)
    for length in [*range(1, 40, 2), 50, 128, 200, 1001]:
        windows = torch.randn(2, 3, length, generator=generator)
        assert torch.equal(network(windows), network.layers(windows))
