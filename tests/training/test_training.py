"""The loop: stacks, replay, callbacks, and going on from an earlier fit."""

import signal
from itertools import islice

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss
from skorch.callbacks import (
    Callback,
    Checkpoint,
    EarlyStopping,
    EpochScoring,
    GradientNormClipping,
    LRScheduler,
)
from torch.testing import assert_close

import invariant_learn as il
from invariant_learn._network.data import auto_epochs
from invariant_learn._training import rows as rows_module
from invariant_learn._training.optimizers import Average
from invariant_learn._training.rows import batches
from invariant_learn._training.stack import _stacks_rightly, train_stack
from invariant_learn._training.tape import TapedStep
from invariant_learn.callbacks import LeakMonitor
from invariant_learn.objectives import Objective
from invariant_learn.objectives._apm import APM

from ..helpers import ESTIMATORS, METHODS, python, small, table

X, y, groups = table()
quiet = pytest.mark.filterwarnings("ignore:Training collapsed")


def weights(model):
    return dict(model.net_.module_.state_dict())


def begun(model, X, y, groups):
    """Return a fit's job, and the generator that finishes the fit once the job is trained."""
    fit = model._fit_steps(X, y, groups, None)
    job = next(fit)
    return job, fit


@quiet
@pytest.mark.parametrize("kind", METHODS)
@pytest.mark.parametrize("optimizer", ["rmsprop", "adam"])
def test_a_member_matches_the_model_fitted_alone_after_each_of_its_steps(kind, optimizer):
    """Members differ in rows, scale, groups, seed, lambda and length: 1 to 8 steps."""
    cases = []
    for i in range(8):
        X, y, groups = table(n=64 if i < 5 else 100 + 20 * i, seed=i)
        settings = {"lambda_": 0.2 + i / 4, "random_state": i, "max_epochs": i + 1 if i < 5 else 2}
        settings |= {"gamma": i / 10} if hasattr(kind, "gamma") else {}
        settings |= {"optimizer": optimizer, "learning_rate": 0.001}
        cases.append((settings, X * (i + 1), y, groups + 10 * i))
    members = [small(kind, **settings) for settings, *_ in cases]
    jobs, fits = zip(
        *(begun(m, *data) for m, (_, *data) in zip(members, cases, strict=True)), strict=True
    )
    assert len({job.stack_key() for job in jobs} - {None}) == 1
    untrained = jobs[0].net.encode(cases[0][1])
    train_stack(jobs)
    assert not hasattr(members[0], "net_")
    for fit in fits:
        assert list(fit) == []
    assert not np.allclose(untrained, members[0].transform(cases[0][1]), atol=1e-3)
    for member, (settings, *data) in zip(members, cases, strict=True):
        alone = small(kind, **settings).fit(*data)
        assert_close(weights(member), weights(alone), rtol=1e-4, atol=2e-5)


def test_a_diverging_member_harms_no_other():
    def stack(middle):
        models = [small(il.AFLClassifier, lambda_=value) for value in (0.5, middle, 2)]
        jobs, fits = zip(*(begun(model, X, y, groups) for model in models), strict=True)
        train_stack(jobs)
        list(fits[0]), list(fits[2])
        return models, fits

    (calm, _), (wild, fits) = stack(1), stack(1e39)
    with pytest.raises(ValueError, match="diverged"):
        list(fits[1])
    for position in (0, 2):
        assert_close(weights(wild[position]), weights(calm[position]), rtol=0, atol=0)


@pytest.mark.parametrize(
    "change", [{"kappa": 2}, {"distance": "l2"}, {"learning_rate": 0.1}, {"conditional": False}]
)
def test_settings_that_are_not_vectors_keep_members_apart(change):
    keys = [begun(small(**c), X, y, groups)[0].stack_key() for c in ({}, change)]
    assert keys[0] != keys[1]


@pytest.mark.parametrize(
    "model",
    [
        *map(small, ESTIMATORS),
        small(il.Anonymizer, keep="signal"),
        small(il.FairClassifier, max_gap=0.1),
    ],
    ids=lambda model: type(model).__name__,
)
def test_replaying_a_step_equals_running_it(model, monkeypatch):
    taped = []
    monkeypatch.setattr(
        "invariant_learn._training.net.TapedStep",
        lambda step: taped.append(TapedStep(step)) or taped[-1],
    )
    replayed = weights(model.fit(X, y, groups))
    assert all(step.recorder.replayable and step.recorder.calls for step in taped) and taped  # noqa: PT018
    monkeypatch.setattr("invariant_learn._training.net.TapedStep", lambda step: step)
    assert_close(replayed, weights(model.fit(X, y, groups)), rtol=0, atol=0)


class Counts(Objective):
    """It keeps state in Python, which no recording of kernels can see."""

    stackable = True
    steps = 0

    def penalty(self, features, batch):
        self.steps += 1
        return features.square().mean((1, 2)) * (self.steps > 20)


class MixesMembers(Objective):
    stackable = True

    def penalty(self, features, batch):
        return features.mean().square().expand(len(features))


class Private(Objective):
    """Its setting is neither a tensor nor a public attribute."""

    stackable = True

    def __init__(self, setup):
        super().__init__(setup)
        self._target = setup.lambda_

    def penalty(self, features, batch):
        return (features - self._target).square().mean((1, 2))


class OneMemberOnly(Objective):
    stackable = True

    def penalty(self, features, batch):
        return torch.zeros(1).add_(features.square().mean((1, 2)))


def own(objective, **settings):
    class Model(il.InvariantClassifier):
        def make_objective(self, setup):
            return objective(setup)

    return small(Model, **settings)


@quiet
def test_a_users_objective_is_never_replayed():
    assert own(Counts).fit(X, y, groups).net_.module_.objective.steps == 40


@quiet
def test_a_hook_on_a_built_in_objective_runs_at_every_step():
    calls = []

    class Hooked(il.AFLClassifier):
        def make_objective(self, setup):
            objective = super().make_objective(setup)
            objective.adversary.register_forward_hook(lambda *_: calls.append(1))
            return objective

    small(Hooked).fit(X, y, groups)
    assert len(calls) == 80


@quiet
@pytest.mark.parametrize("objective", [Counts, MixesMembers, Private, OneMemberOnly])
def test_a_search_gives_a_users_objective_the_scores_that_it_gets_alone(objective):
    split, model = (groups < 3, groups == 3), own(objective, learning_rate=0.003)
    search = il.InvariantSearchCV(
        model, {"lambda_": [0.1, 2]}, cv=[split], scoring="neg_log_loss", verbose=0, refit=False
    )
    found = search.fit(X, y, groups).cv_results_["mean_test_score"]
    for lambda_, score in zip([0.1, 2], found, strict=True):
        model.set_params(lambda_=lambda_).fit(X[split[0]], y[split[0]], groups[split[0]])
        assert -score == pytest.approx(
            log_loss(y[split[1]], model.predict_proba(X[split[1]])), abs=1e-3
        )


def test_only_an_objective_that_passes_the_trial_is_stacked():
    for objective, passes in ((Counts, True), (MixesMembers, False), (OneMemberOnly, False)):
        jobs = [begun(own(objective, lambda_=value), X, y, groups)[0] for value in (1, 2)]
        assert _stacks_rightly(jobs) == passes


@pytest.mark.parametrize("kind", METHODS)
def test_a_step_runs_on_a_device_that_holds_no_values(kind):
    """So it never waits for a GPU, makes no tensor on the host, and has fixed shapes."""
    job = begun(small(kind), X, y, groups)[0]
    job.net.device = "meta"
    job.net.initialize()
    batch = next(batches([job.schedule]))
    step = job.net.train_step(type(batch)(*(field.to("meta") for field in batch)))
    assert step.losses.is_meta


def test_an_epoch_shows_every_row_in_batches_of_one_size():
    schedule = begun(small(batch_size=100), X, y, groups)[0].schedule
    first, second = np.reshape(list(islice(schedule.positions(), 6)), (2, 300))
    assert set(first) == set(second) == set(range(240))
    assert not np.array_equal(first, second)


def test_the_average_weighs_steps_as_documented():
    weight = torch.zeros(1)
    average = Average([weight])
    for step in range(1, 1001):
        with average.latest():
            weight.fill_(float(step > 800))
            average.update()
    assert weight.item() == pytest.approx(0.87, abs=0.01)


def test_auto_epochs_follow_the_size_of_the_data():
    sizes = 20, 500, 5000, 10**6, 10**8
    assert [auto_epochs(n, 128, saturating=False) for n in sizes] == [750, 750, 75, 3, 1]
    assert [auto_epochs(n, 128, saturating=True) for n in sizes] == [400, 150, 38, 2, 1]


def test_a_memory_map_that_is_streamed_gives_the_same_model(tmp_path, monkeypatch):
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    resident = small().fit(X, y, groups)
    monkeypatch.setattr(rows_module, "_RESIDENT_BYTES", 0)
    assert begun(small(), mapped, y, groups)[0].schedule.rows.X is None
    assert_array_equal(small().fit(mapped, y, groups).transform(mapped), resident.transform(X))


@pytest.mark.parametrize("optimizer", ["rmsprop", "adam", torch.optim.AdamW])
def test_warm_start_goes_on_exactly(optimizer):
    halves = small(max_epochs=5, warm_start=True, optimizer=optimizer)
    halves.fit(X, y, groups).fit(X, y, groups)
    assert halves.history_[:, "epoch"] == list(range(1, 11))
    assert_array_equal(
        halves.transform(X), small(optimizer=optimizer).fit(X, y, groups).transform(X)
    )


def test_a_plain_network_can_go_on_with_a_penalty():
    model = small(lambda_=0, warm_start=True).fit(X, y, groups)
    model.set_params(lambda_=1, max_epochs=1).fit(X, y, groups)
    assert model.score(X, y) > 0.9
    assert model.history_[-1, "penalty"] > 0
    with pytest.raises(ValueError, match="shape has changed"):
        model.set_params(n_components=3).fit(X, y, groups)
    assert model.transform(X).shape[1] == 8


def test_partial_fit_on_the_whole_data_is_one_epoch_of_fit():
    model = small()
    for _ in range(10):
        model.partial_fit(X, y, groups, classes=[2, 1, 0], all_groups=range(4))
    assert_array_equal(model.transform(X), small().fit(X, y, groups).transform(X))


def test_partial_fit_takes_classes_and_groups_that_come_later():
    early = (groups < 2) & (y < 2)
    model = small().partial_fit(
        X[early], y[early], groups[early], classes=range(3), all_groups=range(4)
    )
    assert model.net_.module_.objective.centroids.present.sum() == 4
    for _ in range(30):
        model.partial_fit(X, y, groups)
    assert model.net_.module_.objective.centroids.present.all()
    assert model.score(X, y) > 0.9
    with pytest.raises(ValueError, match=r"groups holds \[4\].*declare"):
        model.partial_fit(X, y, groups + 1)
    with pytest.warns(UserWarning, match="Mix the groups"):
        model.partial_fit(X, y, 0 * groups)
    with pytest.raises(ValueError, match="all_groups must be passed"):
        small().partial_fit(X, y, groups, classes=range(3))


def test_history_holds_each_loss_for_each_epoch_and_verbose_shows_a_bar(capsys):
    history = small(lambda_=0.5, verbose=1, bottleneck="relu").fit(X, y, groups).history_
    total, label, penalty = np.transpose(history[:, ("train_loss", "label_loss", "penalty")])
    assert_allclose(total, label + 0.5 * penalty, rtol=1e-5)
    assert len(history[:, "adversary_loss"]) == 10
    assert "10/10" in capsys.readouterr().err


def test_early_stopping_restores_the_best_epoch_centroids_included():
    noisy = np.random.default_rng(0).permutation(y)
    stopper = EarlyStopping(patience=3, load_best=True)
    model = small(max_epochs=200, callbacks=[stopper]).fit(X, noisy, groups)
    best = int(np.argmin(model.history_[:, "valid_loss"])) + 1
    assert len(model.history_) == best + 3
    assert stopper.misses_ == 0
    stopped_there = small(max_epochs=best, validation_fraction=0.1).fit(X, noisy, groups)
    assert_close(weights(model), weights(stopped_there))


def test_a_schedule_changes_the_learning_rate():
    schedule = LRScheduler("StepLR", step_size=5, gamma=0.0)
    model = small(callbacks=[schedule], weight_averaging=False, warm_start=True).fit(X, y, groups)
    assert model.history_[:, "event_lr"] == [0.01] * 5 + [0.0] * 5
    shorter = small(max_epochs=5, weight_averaging=False).fit(X, y, groups)
    assert_array_equal(model.transform(X), shorter.transform(X))
    assert len(model.fit(X, y, groups).history_) == 20


def test_checkpoint_scoring_and_clipping_work(tmp_path):
    callbacks = [
        EpochScoring("accuracy", lower_is_better=False),
        ("saver", Checkpoint(dirname=tmp_path, load_best=True, f_pickle="net.pickle")),
        GradientNormClipping(1.0),
    ]
    model = small(callbacks=callbacks).fit(X, y, groups)
    assert_close(torch.load(tmp_path / "params.pt"), weights(model))
    assert_allclose(model.history_[:, "accuracy"], model.history_[:, "valid_acc"], rtol=1e-5)


def test_leak_monitor_records_the_leak_without_changing_training():
    X_new, _, groups_new = table(seed=1)
    model = small(callbacks=[LeakMonitor(X_new, groups_new, every=6)]).fit(X, y, groups)
    assert [row["epoch"] for row in model.history_ if "leak" in row] == [1, 6, 10]
    final = model.invariance_report(X_new, groups_new, verbose=False).best().accuracy
    assert model.history_[-1, "leak"] == final
    assert_array_equal(model.transform(X), small().fit(X, y, groups).transform(X))


class CtrlC(Callback):
    def on_epoch_end(self, net, **kwargs):
        signal.raise_signal(signal.SIGINT)


def test_ctrl_c_propagates_and_leaves_the_earlier_model():
    model = small().fit(X, y, groups)
    before = model.transform(X)
    with pytest.raises(KeyboardInterrupt):
        model.set_params(callbacks=[EarlyStopping(), CtrlC()]).fit(2 * X[:, :3], y, groups)
    assert_array_equal(model.transform(X), before)


def test_importing_and_fitting_change_nothing_global():
    assert "same" in python("""
        import random, warnings
        import numpy as np, pandas, scipy.stats, scipy.io, scipy.ndimage, sklearn, skorch, torch

        def state():
            return (
                random.getstate(), np.random.get_state()[1].tobytes(), np.random.get_state()[2],
                torch.get_rng_state().numpy().tobytes(), torch.get_num_threads(),
                list(warnings.filters), sklearn.get_config(), np.geterr(), torch.is_grad_enabled(),
            )

        before = state()
        import invariant_learn as il, invariant_learn.plotting
        w = il.datasets.load_watch()
        X, y, a = w.data[::6], w.target[::6], w.groups[::6]
        dropout = torch.nn.Sequential(torch.nn.LazyLinear(8), torch.nn.Dropout())
        adam = il.AFLClassifier(optimizer="adam")
        for model in (il.APMClassifier(backbone=dropout), il.Anonymizer("signal"), adam):
            model.set_params(max_epochs=3).fit(X, y, groups=a).transform(X)
        model.invariance_score(w.data[1::9], w.groups[1::9])
        changed = [i for i, (old, new) in enumerate(zip(before, state())) if old != new]
        assert not changed, changed
        print("same")
    """)


def test_the_eager_switch_runs_the_loss_at_every_step_with_the_same_result(monkeypatch):
    X, y, groups = table()
    calls, penalty = [], APM.penalty
    monkeypatch.setattr(APM, "penalty", lambda *given: calls.append(1) or penalty(*given))
    replayed = small().fit(X, y, groups=groups)
    assert len(calls) == 2
    monkeypatch.setenv("INVARIANT_LEARN_EAGER", "1")
    eager = small().fit(X, y, groups=groups)
    assert len(calls) - 2 == sum(eager.history_[:, "train_batch_count"]) == 40
    np.testing.assert_array_equal(eager.transform(X), replayed.transform(X))
