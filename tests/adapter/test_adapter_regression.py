"""A regressor for a new person: its gain, its intervals, its export and its contract."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge
from sklearn.utils.estimator_checks import parametrize_with_checks

import invariant_learn as il
from invariant_learn._adapter import process, residuals
from invariant_learn.exceptions import DataWarning, PrivacyWarning, ResultWarning

from ..helpers import run_graph, run_onnx, small


def wearers(n_people, seed, personal=1.0):
    """Each person has a resting pulse, and their own rise with the effort in column 0."""
    rng, who = np.random.default_rng(seed), np.arange(n_people).repeat(50)
    X, own = rng.normal(size=(len(who), 3)), personal * rng.normal(size=(2, n_people))[:, who]
    return (
        X,
        80 + 10 * X[:, 0] + 8 * own[0] + 4 * own[1] * X[:, 0] + rng.normal(0, 3, len(who)),
        who,
    )


OLD, (X, y, who) = wearers(40, 0), wearers(60, 1)


@pytest.fixture(scope="module")
def model():
    return il.GroupAdapter(Ridge(), random_state=0).fit(*OLD)


@pytest.fixture
def brief(monkeypatch):
    monkeypatch.setattr(residuals, "LEARNING", (12, 4))
    monkeypatch.setattr(residuals, "JUDGING", (60, 8))
    monkeypatch.setattr(process, "_SOLVER", {"maxfun": 1})


def test_labels_cut_the_error_and_narrow_an_interval_that_holds_for_new_people(model):
    found = {}
    for n_labels in 0, 2, 10:
        each = []
        for person in range(60):
            rows, truth = X[who == person], y[who == person]
            personal = model.adapt(
                rows[:10], np.where(np.arange(10) < n_labels, truth[:10], np.nan)
            )
            low, high = personal.predict_interval(rows[10:]).T
            error = np.abs(personal.predict(rows[10:]) - truth[10:])
            each.append([error, high - low, (low <= truth[10:]) & (truth[10:] <= high)])
        found[n_labels] = np.mean(each, axis=(0, 2))
    errors, widths, covered = np.transpose(list(found.values()))
    assert errors[2] < 0.55 * errors[0]
    assert widths[0] > widths[1] > widths[2]
    assert all(0.86 < share < 0.96 for share in covered)


def test_the_correction_is_that_of_a_gaussian_process():
    rng = np.random.default_rng(0)
    known, asked, errors = rng.random((6, 2)), rng.random((4, 2)), rng.normal(size=6)
    weights = np.array([2.0, 0.5])

    def kernel(a, b):
        a, b = a * weights, b * weights
        return 0.4 + 0.8 * np.exp(-np.linalg.norm(a[:, None] - b, axis=2)) + 0.1 * a @ b.T

    gain = kernel(asked, known) @ np.linalg.inv(kernel(known, known) + 0.3 * np.eye(6))
    variance = np.diag(kernel(asked, asked) - gain @ kernel(known, asked)) + 0.3
    found = (
        process.GaussianProcess(0.4, 0.8, 0.1, 0.3, 0, weights).given(known, errors).predict(asked)
    )
    assert_allclose(found, [gain @ errors, np.sqrt(variance)], atol=2e-3)


def test_update_corrects_a_label_and_survives_a_pickle(model):
    whole = model.adapt(X[:10], y[:10])
    with pytest.warns(DataWarning, match="Check their units"):
        parts = model.adapt(X[:1], [9999]).update(X[5:10], y[5:10])
    saved = pickle.dumps(parts.update(X[:5], y[:5]))
    assert b"_adapter." not in saved
    assert_allclose(pickle.loads(saved).predict_interval(X[:50]), whole.predict_interval(X[:50]))


def test_people_who_are_alike_are_not_adapted_to():
    model = il.GroupAdapter(Ridge(), random_state=0).fit(*wearers(12, 0, personal=0))
    with pytest.warns(ResultWarning, match="labels did not help"):
        personal = model.adapt(X[:5], OLD[0][:5, 0] + model.predict(X[:5]))
    assert_allclose(personal.predict(X), model.estimator_.predict(X))


def test_too_much_confidence_is_refused(model):
    with pytest.raises(ValueError, match="times as many people"):
        model.predict_interval(X, confidence=0.9999)
    with pytest.raises(ValueError, match="such as 0.9"):
        model.predict_interval(X, confidence=90)


@pytest.mark.usefixtures("brief")
def test_a_search_over_a_network_and_the_export_of_its_personal_regressor(tmp_path):
    adapter = il.GroupAdapter(small(il.APMRegressor, max_epochs=3), n_folds=2, random_state=0)
    search = il.InvariantSearchCV(adapter, {"estimator__lambda_": [0.1]}, cv=2, verbose=0)
    adapter = search.fit(*OLD).best_estimator_
    personal = adapter.adapt(X[:10], y[:10] + 15)
    with pytest.warns(PrivacyWarning, match="is personal data"):
        personal.to_onnx(tmp_path / "own.onnx")
    for rows in X[:1], X[:200]:
        found = run_onnx(tmp_path / "own.onnx", personal.export_rows(rows))[0]["prediction"]
        assert_allclose(found, personal.predict(rows), atol=0.02)
    assert np.abs(found - adapter.predict(rows)).mean() > 1
    assert_allclose(run_graph(adapter.adapt(X[:3]), X), adapter.predict(X), atol=1e-3)


class Rehearsed(il.GroupAdapter):
    """Makes up the groups that the checks do not pass, so that all of fit runs."""

    def fit(self, X, y):
        return super().fit(X, y, groups=np.arange(len(np.atleast_1d(np.asarray(y)))) % 3)


@pytest.mark.filterwarnings("ignore:GroupAdapter.fit got")
@pytest.mark.usefixtures("brief")
@parametrize_with_checks([Rehearsed(Ridge(), random_state=0)])
def test_scikit_learn_check(estimator, check):
    check(estimator)
