"""All of scikit-learn's checks: with groups supplied, and as the plain network."""

import re
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    check_fit_idempotent,
    check_get_feature_names_out_error,
    check_global_output_transform_pandas,
    check_set_output_transform_pandas,
    check_transformer_get_feature_names_out,
    check_transformer_get_feature_names_out_pandas,
    parametrize_with_checks,
)

import invariant_learn as il
from invariant_learn._data.tables import as_table, take
from invariant_learn._fairness import network as fair_search
from invariant_learn.objectives._rates import RateMatching

from ..helpers import ESTIMATORS, METHODS, REGRESSORS, small

# What the checks' tiny tables and few epochs are expected to cause.
pytestmark = pytest.mark.filterwarnings(
    "ignore:Training collapsed",
    "ignore:There are too few rows to hold some out",
    "ignore:The codebook has one code",
    "ignore:output='table' gives",
    "ignore:The index of X is not a plain row number",
    "ignore:.* of the variance of y lies between the groups",
    "ignore:X (has|does not have valid) feature names",
)


def groups_of(X):
    """Two groups that depend on a row's values alone, so that repeating a row repeats its group."""
    try:
        rows = np.asarray(take(as_table(X), slice(None)), dtype=float)
    except (ValueError, TypeError):
        return None  # the estimator's own error about X is what the check wants to see
    sums = np.nan_to_num(rows.reshape(len(rows), -1)).sum(1)
    values = np.unique(sums)
    return sums >= values[len(values) // 2]


def supplied(X):
    groups = groups_of(X)
    return np.arange(len(X)) % 2 if groups is None and hasattr(X, "__len__") else groups


class SuppliesGroups:
    def fit(self, X, y=None, groups=None, sample_weight=None):
        return super().fit(X, y, supplied(X), sample_weight)


def with_groups(kind):
    members = {"__module__": __name__}
    if kind in METHODS:

        def partial_fit(self, X, y, sample_weight=None, classes=None):
            declared = {"classes": classes, "all_groups": [False, True]}
            return kind.partial_fit(self, X, y, supplied(X), sample_weight, **declared)

        members["partial_fit"] = partial_fit
    if kind in REGRESSORS:

        def partial_fit(self, X, y, sample_weight=None):
            return kind.partial_fit(self, X, y, supplied(X), sample_weight, [False, True])

        members["partial_fit"] = partial_fit
    subclass = type(f"Grouped{kind.__name__}", (SuppliesGroups, kind), members)
    globals()[subclass.__name__] = subclass  # for pickle
    return subclass


GROUPED = {kind: with_groups(kind) for kind in ESTIMATORS}
CHECKED = [
    *(small(GROUPED[kind], lambda_=0.1) for kind in METHODS + REGRESSORS),
    small(GROUPED[il.FairClassifier], max_gap=1.0),
    small(GROUPED[il.Anonymizer]),
    small(GROUPED[il.Anonymizer], keep="signal"),
    small(GROUPED[il.Anonymizer], release="noise"),
    small(lambda_=0),
    small(il.APMRegressor, lambda_=0, loss="huber"),
]


def expected_failures(estimator):
    weights = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]
    if getattr(estimator, "release", None) == "noise":
        compared = [*weights, "check_estimators_pickle", "check_fit_idempotent"]
        return dict.fromkeys(compared, "two releases must differ, or the noise could be removed")
    if getattr(estimator, "output", None) == "table":
        return dict.fromkeys(
            weights, "a value is released if five rows have it, whatever they weigh"
        )
    return {}


@pytest.fixture(autouse=True)
def penalised_from_the_start(monkeypatch):
    """Give FairClassifier's first trial a penalty. A full search would take eight times as long."""
    at = fair_search.Method.at
    monkeypatch.setattr(fair_search, "Method", SimpleNamespace(at=lambda weight: at(weight or 1)))


def test_the_fair_classifier_is_checked_with_its_penalty(monkeypatch):
    pulls, losses = [], RateMatching.losses

    def watched(self, network, features, logits, batch):
        found = losses(self, network, features, logits, batch)
        extra = (found["train_loss"] - found["label_loss"]).sum()
        pulls.append(torch.autograd.grad(extra, features, retain_graph=True)[0].norm().item())
        return found

    monkeypatch.setattr(RateMatching, "losses", watched)
    (checked,) = (model for model in CHECKED if isinstance(model, il.FairClassifier))
    check_fit_idempotent(type(checked).__name__, checked)
    assert len(pulls) >= 2 * checked.max_epochs  # the check fits twice
    assert np.median(pulls) > 1e-4


@parametrize_with_checks(CHECKED, expected_failed_checks=expected_failures)
def test_scikit_learn_check(estimator, check):
    if not re.search("_train|_classes|class_weight", check.func.__name__):
        estimator = clone(estimator).set_params(max_epochs=1)  # the rest ask for no accuracy
    check(estimator)


@pytest.mark.parametrize("kind", [il.APMClassifier, il.Anonymizer])
@pytest.mark.parametrize(
    "check",
    [
        check_dataframe_column_names_consistency,
        check_get_feature_names_out_error,
        check_global_output_transform_pandas,
        check_set_output_transform_pandas,
        check_transformer_get_feature_names_out,
        check_transformer_get_feature_names_out_pandas,
    ],
)
def test_checks_outside_the_common_list(kind, check):
    check(GROUPED[kind].__name__, small(GROUPED[kind]))


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_every_parameter_is_checked_and_documented(kind):
    names = kind().get_params()
    assert set(names) == set(kind._parameter_constraints)
    assert [name for name in names if f"\n    {name} : " not in kind.__doc__] == []
    for name in set(names) - {"class_weight"}:
        with pytest.raises(ValueError, match=f"'{name}' parameter of {kind.__name__}"):
            kind(**{name: object()}).fit([[0], [1]], [0, 1], groups=[0, 1])
