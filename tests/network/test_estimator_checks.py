"""scikit-learn's estimator checks, on subclasses that supply the groups which the checks lack.

Each way of fitting gets every check. A method that differs from APM only in its constructor and
its objective gets the checks that those two can fail.
"""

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
    estimator_checks_generator,
    parametrize_with_checks,
)

import invariant_learn as il
from invariant_learn._data.tables import as_table, take
from invariant_learn._fairness import network as fair_search
from invariant_learn.backbones._encoders import SATURATION
from invariant_learn.objectives._rates import RateMatching

from ..helpers import ESTIMATORS, METHODS, REGRESSORS, small

# What the checks' tiny tables and few epochs are expected to cause.
pytestmark = pytest.mark.filterwarnings(
    "ignore:Training collapsed",
    "ignore:There are too few rows to hold some out",
    "ignore:The codebook has one code",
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
    groups = np.sin(1000 * sums.clip(-1e9, 1e9)) > 0
    return groups if len(set(groups)) > 1 else None


def groups_for_check(X):
    """Return groups for any X that has a length, even one that is not made of numbers."""
    groups = groups_of(X)
    return np.arange(len(X)) % 2 if groups is None and hasattr(X, "__len__") else groups


class SuppliesGroups:
    def fit(self, X, y=None, groups=None, sample_weight=None):
        return super().fit(X, y, groups_for_check(X), sample_weight)


def with_groups(estimator_class):
    """Return a subclass of the estimator whose `fit` and `partial_fit` make up their groups."""
    members = {"__module__": __name__}
    if estimator_class in METHODS:

        def partial_fit(self, X, y, sample_weight=None, classes=None):
            declared = {"classes": classes, "all_groups": [False, True]}
            return estimator_class.partial_fit(
                self, X, y, groups_for_check(X), sample_weight, **declared
            )

        members["partial_fit"] = partial_fit
    if estimator_class in REGRESSORS:

        def partial_fit(self, X, y, sample_weight=None):
            return estimator_class.partial_fit(
                self, X, y, groups_for_check(X), sample_weight, [False, True]
            )

        members["partial_fit"] = partial_fit
    subclass = type(
        f"Grouped{estimator_class.__name__}", (SuppliesGroups, estimator_class), members
    )
    globals()[subclass.__name__] = subclass  # for pickle
    return subclass


GROUPED = {estimator_class: with_groups(estimator_class) for estimator_class in ESTIMATORS}
THIN_METHODS = [
    il.AFLClassifier,
    il.RevGradClassifier,
    il.AMClassifier,
    il.CORALClassifier,
    il.AFLRegressor,
]
CONSTRUCTOR_AND_OBJECTIVE_CHECKS = re.compile(
    "cloneable|in_init|set_params|overwrite_params|idempotent|pickle|weight_equivalence_on_dense"
)
CHECKED = [
    *(
        small(GROUPED[estimator_class], lambda_=0.1)
        for estimator_class in METHODS + REGRESSORS
        if estimator_class not in THIN_METHODS
    ),
    small(GROUPED[il.FairClassifier], max_gap=1.0),
    small(GROUPED[il.Anonymizer]),
    small(GROUPED[il.Anonymizer], keep="signal"),
    small(GROUPED[il.Anonymizer], release="noise"),
    small(GROUPED[il.APMClassifier], lambda_=0, input_noise="auto", temperature="auto"),
]


def expected_failures(estimator):
    weights = [
        f"check_sample_weight_equivalence_on_{layout}_data" for layout in ("dense", "sparse")
    ]
    if getattr(estimator, "release", None) == "noise":
        compared = [*weights, "check_estimators_pickle", "check_fit_idempotent"]
        return dict.fromkeys(compared, "two releases must differ, or the noise could be removed")
    return {}


@pytest.fixture(autouse=True)
def penalised_from_the_start(monkeypatch):
    """Give FairClassifier's first trial a penalty. A full search would take eight times as long."""
    at = fair_search.Method.at
    monkeypatch.setattr(fair_search, "Method", SimpleNamespace(at=lambda weight: at(weight or 1)))


def test_the_fair_classifier_is_checked_with_its_penalty(monkeypatch):
    gradient_norms, losses = [], RateMatching.losses

    def recording(self, network, features, logits, batch):
        terms = losses(self, network, features, logits, batch)
        penalty = (terms["train_loss"] - terms["label_loss"]).sum()
        gradient_norms.append(
            torch.autograd.grad(penalty, features, retain_graph=True)[0].norm().item()
        )
        return terms

    monkeypatch.setattr(RateMatching, "losses", recording)
    (checked,) = (model for model in CHECKED if isinstance(model, il.FairClassifier))
    check_fit_idempotent(type(checked).__name__, checked)
    assert len(gradient_norms) >= 2 * checked.max_epochs  # the check fits twice
    assert np.median(gradient_norms) > 1e-4


def run(check, estimator):
    """Run a check, with what its made-up table calls for."""
    with pytest.MonkeyPatch.context() as patch:
        if "weight_equivalence" in check.func.__name__:  # a repeated row gets noise of its own
            exact = {"input_noise": 0, "group_shift": 0, "temperature": 1}
            estimator = clone(estimator)
            estimator.set_params(**{k: v for k, v in exact.items() if hasattr(estimator, k)})
            for ending, (_, gain) in list(SATURATION.items()):
                patch.setitem(SATURATION, ending, (0, gain))
        if re.search("weights_shape|weights_not_overwritten", check.func.__name__):
            patch.setitem(globals(), "groups_of", lambda X: None)  # or each label has one group
        check(estimator)


@parametrize_with_checks(CHECKED, expected_failed_checks=expected_failures)
def test_scikit_learn_check(estimator, check):
    if not re.search("_train|_classes|class_weight", check.func.__name__):
        estimator = clone(estimator).set_params(max_epochs=1)  # the rest ask for no accuracy
    run(check, estimator)


@pytest.mark.parametrize("estimator_class", THIN_METHODS)
def test_the_checks_that_a_constructor_or_an_objective_can_fail(estimator_class):
    checks = [
        (estimator, check)
        for estimator, check in estimator_checks_generator(
            small(GROUPED[estimator_class], lambda_=0.1, max_epochs=1)
        )
        if CONSTRUCTOR_AND_OBJECTIVE_CHECKS.search(check.func.__name__)
    ]
    assert len(checks) >= 7
    for estimator, check in checks:
        run(check, estimator)


@pytest.mark.parametrize("estimator_class", [il.APMClassifier, il.Anonymizer])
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
def test_checks_outside_the_common_list(estimator_class, check):
    check(GROUPED[estimator_class].__name__, small(GROUPED[estimator_class]))


@pytest.mark.parametrize("estimator_class", ESTIMATORS)
def test_every_parameter_is_checked_and_documented(estimator_class):
    names = estimator_class().get_params()
    assert set(names) == set(estimator_class._parameter_constraints)
    documentation = estimator_class.__doc__
    for other in il.APMClassifier, il.APMRegressor:  # the others list only what differs from these
        if "are those of" in documentation and f"`{other.__name__}`" in documentation:
            documentation += other.__doc__
    listed = re.findall(r"^    ([\w, ]+?)(?: : .*)?$", documentation, re.MULTILINE)
    assert set(names) - set(", ".join(listed).split(", ")) == set()
    for name in set(names) - {"class_weight"}:
        with pytest.raises(ValueError, match=f"'{name}' parameter of {estimator_class.__name__}"):
            estimator_class(**{name: object()}).fit([[0], [1]], [0, 1], groups=[0, 1])
