"""Each of skorch's callbacks and torch's optimizers works as its own docs say, or is refused."""

import pickle
from functools import partial
from itertools import pairwise
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import mean_absolute_error
from skorch import callbacks as cb
from torch import nn
from torch.optim import lr_scheduler
from torch.testing import assert_close

import invariant_learn as il
from invariant_learn._training.optimizers import FlatRMSprop

from ..helpers import small, table

X, y, groups = table()
pytestmark = pytest.mark.filterwarnings("ignore:Training collapsed")


def fit(*callbacks, **settings):
    return small(callbacks=list(callbacks), **settings).fit(X, y, groups)


def backbone():
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Linear(8, 8))


def first_weight(model):
    return next(model.net_.module_.encoder.parameters()).detach()


class Records(cb.Callback):
    def __init__(self, seen):
        self.seen = seen

    def on_epoch_end(self, net, **kwargs):
        self.seen.append(next(net.module_.encoder.parameters()).detach().clone())


@pytest.mark.parametrize("kind", [partial(cb.Checkpoint, monitor=None), cb.TrainEndCheckpoint])
def test_training_goes_on_from_a_loaded_checkpoint(kind, tmp_path):
    saver = kind(dirname=str(tmp_path))
    trained = fit(saver)
    resumed = fit(cb.LoadInitState(saver), max_epochs=1, random_state=1)
    assert len(resumed.history_) == 11
    assert (first_weight(resumed) - first_weight(trained)).abs().max() < 0.06


@pytest.mark.parametrize("own", [False, True])
@pytest.mark.parametrize("optimizer", ["rmsprop", torch.optim.AdamW])
def test_a_layer_stays_as_it_was_between_freezing_and_unfreezing(own, optimizer):
    seen, pattern = [], "*backbone.0.*" if own else "encoder.layers.0.*"
    callbacks = cb.Freezer(pattern, at=3), cb.Unfreezer(pattern, at=6), Records(seen)
    fit(*callbacks, backbone=backbone() if own else "auto", optimizer=optimizer, max_epochs=6)
    assert [torch.equal(a, b) for a, b in pairwise(seen)] == [0, 1, 1, 1, 0]


def test_a_layer_that_starts_frozen_can_be_unfrozen_and_saved():
    frozen = backbone()
    frozen[0].requires_grad_(False)
    model = fit(cb.Unfreezer("*backbone.0.*", at=2), backbone=frozen)
    assert (first_weight(model) - frozen[0].weight).abs().max() > 0.05
    assert_array_equal(pickle.loads(pickle.dumps(model)).transform(X), model.transform(X))


def rebind(parameter):
    parameter.data = torch.full_like(parameter, 0.5)


@pytest.mark.parametrize("change", [partial(nn.init.constant_, val=0.5), rebind])
def test_training_goes_on_from_what_a_callback_sets(change):
    model = fit(cb.Initializer("encoder.layers.0.weight", fn=change, at=5), learning_rate=1e-4)
    assert 0 < (first_weight(model) - 0.5).abs().max() < 0.01


def test_a_constraint_after_each_batch_holds_for_the_average():
    class Clamps(cb.Callback):
        def on_batch_end(self, net, **kwargs):
            net.module_.head.weight.data.clamp_(min=0)

    assert fit(Clamps()).net_.module_.head.weight.min() == 0


@pytest.mark.parametrize(
    ("callback", "message"),
    [
        (cb.InputShapeSetter(), "InputShapeSetter"),
        (cb.Freezer("0.weight"), "Freezer.*no parameter"),
    ],
)
def test_a_callback_that_cannot_work_is_refused_by_name(callback, message):
    with pytest.raises(ValueError, match=message):
        fit(callback)


@pytest.mark.parametrize(
    ("policy", "options"),
    [
        ("ExponentialLR", {"gamma": 0.8}),
        ("CosineAnnealingLR", {"T_max": 10}),
        ("WarmRestartLR", {"max_lr": 0.01, "base_period": 4}),
        (lr_scheduler.OneCycleLR, {"max_lr": 0.003, "total_steps": 11}),
    ],
)
def test_a_schedule_follows_its_own_simulation_also_over_a_saved_warm_start(policy, options):
    if policy == "ExponentialLR" and torch.__version__ < "2.9":
        pytest.skip("An older torch takes one step too many when it resumes this schedule.")
    schedule = cb.LRScheduler(policy, **options)
    model = pickle.loads(pickle.dumps(fit(schedule, max_epochs=5, warm_start=True)))
    rates = model.fit(X, y, groups).history_[:, "event_lr"]
    assert_allclose(rates, schedule.simulate(10, 0.01), rtol=1e-5)


def test_flat_rmsprop_takes_momentum_as_torchs_does():
    ours, theirs = ([nn.Parameter(torch.ones(3))] for _ in range(2))
    optimizers = FlatRMSprop(ours, 0.01), torch.optim.RMSprop(theirs, 0.01, alpha=0.9)
    for step in range(10):
        ours[0].grad = theirs[0].grad = torch.tensor([1.0, -2, step])
        for optimizer in optimizers:
            optimizer.param_groups[0]["momentum"] = 0.9 - step / 20
            optimizer.step()
    assert_close(ours, theirs)


@pytest.mark.parametrize("caching", [True, False])
def test_scoring_callbacks_agree_with_the_nets_own_figures(caching):
    model = fit(
        cb.EpochScoring("accuracy", name="epoch_acc", use_caching=caching),
        cb.BatchScoring("accuracy", name="batch_acc", use_caching=caching),
        cb.EpochScoring("neg_log_loss", use_caching=caching),
        cb.PassthroughScoring("train_loss", on_train=True),
    )
    last = model.history_[-1]
    assert last["epoch_acc"] == last["batch_acc"] == pytest.approx(last["valid_acc"])
    assert -last["neg_log_loss"] == pytest.approx(last["valid_loss"], rel=1e-3)
    assert_array_equal(model.net_.predict(X), model.predict(X))


def test_a_regressor_is_scored_in_the_units_of_y():
    target = 1000 * X[:, 0] + 50
    scoring = cb.EpochScoring("neg_mean_absolute_error", on_train=True, use_caching=False)
    model = small(il.APMRegressor, callbacks=[scoring], weight_averaging=False).fit(
        X, target, groups
    )
    expected = mean_absolute_error(target, model.predict(X))
    assert -model.history_[-1, "neg_mean_absolute_error"] == pytest.approx(expected, rel=1e-3)


def test_logs_and_bars_show_each_epoch(capsys):
    board, experiment = Mock(spec=["add_scalar", "close"]), Mock(spec=["log_scalar"])
    fit(cb.PrintLog, cb.ProgressBar(), cb.TensorBoard(board), cb.SacredLogger(experiment))
    printed = capsys.readouterr()
    assert "train_loss" in printed.out
    assert "/4" in printed.err
    assert sum(c.kwargs["tag"] == "penalty" for c in board.add_scalar.call_args_list) == 10
    assert sum(c.args[0].startswith("penalty") for c in experiment.log_scalar.call_args_list) == 10


class Einsum(nn.Module):
    """Autograd gives its weight a transposed gradient, and both of its shifts the same one."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.linspace(-1, 1, 40).sin().view(8, 5))
        self.first, self.second = nn.Parameter(torch.zeros(8)), nn.Parameter(torch.zeros(8))

    def forward(self, x):
        return torch.einsum("bi,oi->bo", x, self.weight) + (self.first + self.second)


@pytest.mark.parametrize("kind", [torch.optim.Adam, torch.optim.SGD, torch.optim.Adagrad])
def test_a_fused_optimizer_trains_as_the_plain_one(kind):
    plain, fused = (
        fit(backbone=Einsum(), optimizer=partial(kind, fused=fused), max_epochs=2, lambda_=0)
        for fused in (False, True)
    )
    assert_allclose(fused.transform(X), plain.transform(X), atol=1e-4)


def test_clipping_scales_every_gradient_once():
    norms = []

    class Measures(cb.Callback):
        def on_grad_computed(self, net, named_parameters, **kwargs):
            norms.append(torch.cat([p.grad.flatten() for _, p in named_parameters]).norm().item())

    fit(cb.GradientNormClipping(0.01), Measures(), backbone=Einsum(), max_epochs=1)
    assert norms == pytest.approx([0.01] * 4, rel=1e-3)


REFUSED = ("LBFGS", "SparseAdam", "Muon")
OPTIMIZERS = [name for name in torch.optim.__all__ if name[0].isupper() and name != "Optimizer"]


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_each_of_torchs_optimizers_trains_and_resumes_or_is_refused_by_name(name):
    settings = {"optimizer": getattr(torch.optim, name), "max_epochs": 2, "warm_start": True}
    if name in REFUSED:
        with pytest.raises(ValueError, match=name):
            fit(**settings)
        return
    halves = pickle.loads(pickle.dumps(fit(**settings))).fit(X, y, groups)
    assert_allclose(
        halves.transform(X), fit(**settings | {"max_epochs": 4}).transform(X), atol=1e-5
    )
    assert not torch.equal(first_weight(halves), first_weight(fit(**settings)))


@pytest.fixture
def doubles():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("own", [False, True])
@pytest.mark.parametrize(
    "mode", [partial(torch.autocast, "cpu"), torch.no_grad, torch.inference_mode]
)
def test_the_callers_mode_changes_nothing(mode, own):
    model = small(backbone=backbone() if own else "auto", max_epochs=2)
    expected = model.fit(X, y, groups).predict_proba(X)
    with mode():
        found = pickle.loads(pickle.dumps(model.fit(X, y, groups))).predict_proba(X)
    assert_array_equal(found, expected)


@pytest.mark.usefixtures("doubles")
@pytest.mark.parametrize("kind", [il.APMClassifier, il.CrossGradClassifier, il.APMRegressor])
def test_a_default_type_of_float64_still_trains(kind):
    assert small(kind, max_epochs=20).fit(X, y, groups).score(X, y) > 0.85
    assert np.isfinite(
        small(kind, max_epochs=1).fit(X[:, None], y, groups).transform(X[:, None])
    ).all()
