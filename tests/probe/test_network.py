"""The probe's stacked MLP, and the options that say where attackers train."""

import joblib
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.ensemble import ExtraTreesClassifier

from invariant_learn._probe.attacks import _distinct_rows, mlp_answers
from invariant_learn._stats.attackers import Forest
from invariant_learn.metrics import invariance_report, invariance_score

CPU = torch.device("cpu")
rng = np.random.default_rng(0)
X, NEW = rng.normal(size=(2, 300, 2))
XOR, NEW_XOR = ((rows[:, 0] * rows[:, 1] > 0).astype(int) for rows in (X, NEW))


def test_each_member_learns_from_its_own_rows_alone():
    found = mlp_answers([X, X[:200]], [XOR, 1 - XOR[:200]], [NEW, NEW[:50]], 2, 0, CPU)
    assert (found[0].argmax(1) == NEW_XOR).mean() > 0.9
    assert (found[1].argmax(1) != NEW_XOR[:50]).mean() > 0.9
    other = mlp_answers([X, -X[:200]], [XOR, XOR[:200]], [NEW, NEW], 2, 0, CPU)
    assert_allclose(other[0], found[0], atol=1e-5)


def test_a_quantity_far_from_zero_keeps_its_digits():
    (found,) = mlp_answers([X], [1e9 + abs(X[:, 0])], [NEW], 0, 0, CPU)
    assert abs(found - 1e9 - abs(NEW[:, 0])).mean() < 0.1


def test_workers_and_torchs_modes_change_no_figure():
    def figures(**options):
        return invariance_report(X, XOR, verbose=False, **options).to_frame()["accuracy"].tolist()

    expected, state = figures(), torch.get_rng_state()
    with torch.inference_mode(), torch.autocast("cpu"):
        assert figures(device="cpu") == expected
    with joblib.parallel_config(backend="threading"):
        assert figures(n_jobs=2) == expected
    assert torch.equal(torch.get_rng_state(), state)


def test_an_unknown_device_is_refused():
    with pytest.raises(ValueError, match="device must be"):
        invariance_score(X, XOR, device="gpu")


@pytest.mark.parametrize("min_samples_split", [2, 5])
def test_the_quick_forest_is_scikit_learns(min_samples_split):
    rng = np.random.default_rng(0)
    X, y = rng.normal(0, 2, (300, 3)).clip(-1, 1), rng.integers(4, size=300)
    options = {"min_samples_split": min_samples_split, "random_state": 3}
    ours, theirs = (kind(10, **options).fit(X, y) for kind in (Forest, ExtraTreesClassifier))
    np.testing.assert_allclose(ours.predict_proba(X + 0.1), theirs.predict_proba(X + 0.1))


def test_a_batch_is_its_distinct_rows_in_their_places():
    rng = np.random.default_rng(0)
    ids, batches = rng.integers(9, size=100), rng.integers(100, size=(5, 3, 20))
    distinct, slots = _distinct_rows(batches, ids)
    assert distinct.shape[2] <= 9
    np.testing.assert_array_equal(ids[np.take_along_axis(distinct, slots, 2)], ids[batches])
