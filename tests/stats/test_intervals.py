"""The intervals are scipy's wherever the trials are whole."""

import numpy as np
import pytest
from scipy.stats import binomtest

from invariant_learn._stats.intervals import clopper_pearson, wilson


@pytest.mark.parametrize("confidence", [0.6, 0.95, 0.9999])
@pytest.mark.parametrize(("hits", "n"), [(0, 9), (3, 10), (50, 50)])
def test_whole_trials(hits, n, confidence):
    scipys = binomtest(hits, n).proportion_ci
    assert wilson(hits / n, n, confidence) == pytest.approx(scipys(confidence, "wilson"))
    assert clopper_pearson(hits, n, (1 - confidence) / 2) == pytest.approx(scipys(confidence))


def test_fractional_trials_lie_between_whole_ones():
    for interval in (lambda n: wilson(0.5, n), lambda n: clopper_pearson(n / 2, n)):
        assert interval(10)[0] < interval(10.5)[0] < interval(11)[0]


def test_no_trials_say_nothing():
    limits = wilson(np.array([np.nan, 0.3]), np.array([0, 10]))
    np.testing.assert_allclose(np.transpose(limits), [(0, 1), wilson(0.3, 10)], atol=1e-12)
