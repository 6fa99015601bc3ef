"""The search fits and scores as scikit-learn would, and never reuses a stale score."""

import sys
import threading
import warnings
from functools import cache, partial
from types import ModuleType

import numpy as np
import pytest
import sklearn
import torch
from numpy.testing import assert_allclose
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import AdaBoostClassifier, VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, log_loss, make_scorer
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import invariant_learn as il
from invariant_learn.model_selection import _members
from invariant_learn.model_selection._checkpoint import Unknowable, digest

from ..helpers import small, table

X, y, groups = table()
NOISY = X + np.random.default_rng(0).normal(0, 3, X.shape)
FACTOR = 1


def search(estimator, grid=None, **settings):
    settings = {"cv": 2, "verbose": 0, "error_score": "raise", "refit": True} | settings
    return il.InvariantSearchCV(estimator, grid or {}, **settings)


def helper(rows):
    return FACTOR * rows


def module_with(source):
    module = ModuleType("users_code")
    exec(source, vars(module))
    return module


class Scales(torch.nn.Module):
    def __init__(self, factor):
        super().__init__()
        self._factor, self.table = factor, torch.tensor([2**60 + factor])

    def forward(self, x):
        return FACTOR * self._factor * x


def hooked(factor):
    layer = torch.nn.Identity()
    layer.register_forward_hook(lambda module, given, output: factor * output)
    return layer


CHANGES = {
    "a closure": lambda v: lambda rows: v * rows,
    "a keyword default": lambda v: lambda rows, *, v=v: v * rows,
    "a partial": lambda v: partial(np.multiply, v),
    "a private setting": Scales,
    "a hook": hooked,
    "an edited function": lambda v: module_with(f"def f(x): return {v} * x").f,
    "an edited method": lambda v: module_with(f"class A:\n def f(self): return {v}").A(),
    "a class attribute": lambda v: module_with(f"class A:\n size = {v}").A(),
    "a cached helper": lambda v: cache(module_with(f"def f(): return {v}").f),
    "a user's module": lambda v: (lambda m: lambda: m.size)(module_with(f"size = {v}")),
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_hash_follows_what_a_score_depends_on_and_nothing_else(change):
    first, same, other = (digest(CHANGES[change](value)) for value in (1, 1, 2))
    assert first == same != other


@pytest.mark.parametrize("user", [lambda rows: [helper(r) for r in rows], Scales(1)])
def test_the_hash_follows_a_global_variable_through_other_code(user, monkeypatch):
    before = digest(user)
    monkeypatch.setattr(sys.modules[__name__], "FACTOR", 2)
    assert digest(user) != before


def test_the_hash_follows_a_named_file(tmp_path):
    digests = set()
    for text in ("1", "22"):
        (tmp_path / "table").write_text(text)
        digests.add(digest({"path": str(tmp_path / "table")}))
    assert len(digests) == 2


@pytest.mark.parametrize(
    "value", [lambda name: np.load(name), lambda: globals()["X"], threading.Lock()]
)
def test_what_cannot_be_known_has_no_hash(value):
    with pytest.raises(Unknowable):
        digest(value)


def test_a_checkpoint_is_not_used_when_a_step_reads_a_file(tmp_path):
    step = FunctionTransformer(lambda ids: np.load(tmp_path / "X.npy")[ids[:, 0]])
    searching, scores = search(make_pipeline(step, LogisticRegression()), checkpoint=tmp_path), []
    for rows in (X[:, :1], X[:, 2:]):
        np.save(tmp_path / "X.npy", rows)
        with pytest.warns(UserWarning, match="checkpoint is not used.*load"):
            scores.append(searching.fit(np.arange(240)[:, None], y, groups).best_score_)
    assert scores[0] > 0.9 > 0.6 > scores[1]


@pytest.mark.parametrize("method", ["fit", "fit_transform"])
def test_an_overriding_method_is_called_for_every_split(method):
    calls = []

    def override(self, X, y=None, groups=None):
        calls.append(len(X))
        return getattr(il.APMClassifier, method)(self, X, y, groups=groups)

    kind = type("Own", (il.APMClassifier,), {method: override})
    search(make_pipeline(small(kind, max_epochs=1), LogisticRegression())).fit(X, y, groups)
    assert calls == [120, 120, 240]


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize(
    "estimator",
    [
        CalibratedClassifierCV(small(), cv=2),
        VotingClassifier([("net", small()), ("linear", LogisticRegression())]),
        GridSearchCV(small(), {"lambda_": [1]}, cv=2),
        make_pipeline(make_union(small(), StandardScaler()), LogisticRegression()),
        make_pipeline(make_pipeline(StandardScaler(), small()), LogisticRegression()),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
@pytest.mark.filterwarnings("ignore:The groups parameter is ignored", "ignore:Training collapsed")
def test_groups_and_weights_reach_an_estimator_at_any_depth(estimator, routing):
    weight = None if isinstance(estimator, GridSearchCV) else 1 + y
    with sklearn.config_context(enable_metadata_routing=routing):
        assert search(estimator).fit(X, y, groups, sample_weight=weight).best_score_ > 0.6
        assert sklearn.get_config()["enable_metadata_routing"] == routing


def test_a_step_that_cannot_route_needs_no_routing():
    model = make_pipeline(small(), AdaBoostClassifier(n_estimators=5))
    assert search(model).fit(X, y, groups, sample_weight=1 + y).best_score_ > 0.6


def weighted(model, X, y, sample_weight=None):
    return {"plain": model.score(X, y), "weighted": model.score(X, y, sample_weight=sample_weight)}


@pytest.mark.parametrize(
    ("scoring", "refit"),
    [
        (None, True),
        ("f1_macro", True),
        (["accuracy", "neg_log_loss"], "accuracy"),
        (weighted, "weighted"),
    ],
)
def test_weighted_scores_and_attributes_are_grid_searchs(scoring, refit):
    shared, weight = {"scoring": scoring, "refit": refit, "cv": GroupKFold(2)}, 1.0 + 9 * (y == 1)
    ours, theirs = (
        kind(LogisticRegression(), {"C": [0.001, 1]}, **shared).fit(
            NOISY, y, groups=groups, sample_weight=weight
        )
        for kind in (search, GridSearchCV)
    )
    assert list(ours.cv_results_) == list(theirs.cv_results_)
    for key in (key for key in ours.cv_results_ if "test" in key):
        assert_allclose(ours.cv_results_[key], theirs.cv_results_[key])
    assert (ours.multimetric_, repr(ours.scorer_)) == (theirs.multimetric_, repr(theirs.scorer_))
    assert ours.score(NOISY, y) == theirs.score(NOISY, y)


def test_groups_reach_a_scorer_and_a_predict_that_take_them():
    class Told(LogisticRegression):
        def predict(self, X, groups=None):
            return 0 * super().predict(X) if groups is None else np.asarray(groups) % 3

    with sklearn.config_context(enable_metadata_routing=True):
        asks = make_scorer(lambda y, guess, groups: accuracy_score(groups % 3, guess))
        asks.set_score_request(groups=True)
    model = make_pipeline(StandardScaler(), Told())
    fitted = search(model, scoring={"plain": "accuracy", "asks": asks}).fit(X, groups % 3, groups)
    assert fitted.cv_results_["mean_test_plain"] == fitted.cv_results_["mean_test_asks"] == 1
    assert fitted.score(X, groups % 3, groups=groups) == 1


def test_a_group_that_lacks_a_class_is_scored_or_left_out_with_a_warning():
    keep = (groups != 0) | (y == 0)
    data, model = (NOISY[keep], y[keep] > 0, groups[keep]), LogisticRegression()
    found = search(model, cv=None, scoring="neg_log_loss").fit(*data).cv_results_
    rest = data[2] != 0
    probabilities = model.fit(data[0][rest], data[1][rest]).predict_proba(data[0][~rest])
    assert -found["split0_test_score"] == pytest.approx(
        log_loss(data[1][~rest], probabilities, labels=[0, 1])
    )
    with pytest.warns(UserWarning, match=r"undefined for every candidate on the splits \[0\]"):
        fitted = search(model, cv=None, scoring="roc_auc").fit(*data)
    assert fitted.best_score_ == np.mean(
        [fitted.cv_results_[f"split{s}_test_score"] for s in (1, 2, 3)]
    )


@pytest.mark.parametrize(("gpu", "size", "largest"), [(True, None, 64), (False, 5, 5)])
def test_a_task_and_so_the_work_that_a_kill_loses_is_bounded(gpu, size, largest, monkeypatch):
    sizes = []

    def evaluate(spec, pairs, share, memo):
        sizes.append(len(pairs))
        return [_members.Outcome(pair, {"test_score": 1.0}, fitted=True) for pair in pairs]

    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpu)
    monkeypatch.setattr("invariant_learn.model_selection._running.evaluate", evaluate)
    grid = {"lambda_": np.arange(1, 161)}
    with warnings.catch_warnings(action="ignore"):
        search(small(device="auto"), grid, stack_size=size, refit=False).fit(X, y, groups)
    assert (max(sizes), sum(sizes)) == (largest, 320)
