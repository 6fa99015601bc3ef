from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.linear_model import Ridge

from invariant_learn.metrics import FairnessScorer, fairness_gap, group_errors, group_rates

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
rng = np.random.default_rng(0)
groups, y = rng.integers(3, size=600), rng.normal(size=600)
predicted, times = (y + rng.normal(groups / 2)).round(1), rng.integers(4, size=600)


def test_the_gap_is_the_largest_distance_between_two_distributions():
    parts = [np.repeat(predicted, times * (groups == g)) for g in range(3)]
    slow = max(stats.ks_2samp(*pair).statistic for pair in combinations(parts, 2))
    gap = fairness_gap(y, predicted, groups, constraint="distribution", sample_weight=times)
    assert gap == pytest.approx(slow)


def test_the_scorer_takes_that_gap_for_a_regressor():
    X = predicted[:, None]
    gap = fairness_gap(y, predicted, groups, constraint="distribution")
    assert FairnessScorer()(Ridge().fit(X, y), X, y, groups=groups) == pytest.approx(-gap)


def test_independent_rows_get_about_students_interval():
    table = group_errors(pd.Series(y), predicted[:, None], np.array(list("abc"))[groups])
    miss = (predicted - y)[groups == 2]
    for name, values in ("bias", miss), ("error", abs(miss)):
        expected = values.mean(), *stats.ttest_1samp(values, 0).confidence_interval()
        found = table.loc["c", [name, f"{name}_low", f"{name}_high"]]
        assert found.tolist() == pytest.approx(expected, abs=0.025)


@pytest.mark.parametrize("n_people", [10, 100])
def test_intervals_hold_for_new_people(n_people):
    """Each of 600 groups is another study."""
    rng = np.random.default_rng(0)
    person = np.repeat(np.arange(600 * n_people), rng.geometric(0.2, 600 * n_people))
    miss = rng.normal(rng.normal(0, 0.8, 600 * n_people)[person], 0.6)
    table = group_errors(0 * miss, miss, person // n_people, people=person)
    for name, true in ("bias", 0), ("error", np.sqrt(2 / np.pi)):
        low, high = table[f"{name}_low"], table[f"{name}_high"]
        assert np.mean((low <= true) & (true <= high)) >= 0.93
        assert np.median(high - low) < (2.2 if n_people < 20 else 1.25) * 3.92 * table[name].std()


def test_one_person_or_no_weight_confirms_nothing():
    person = np.where(groups, np.arange(600), 0)
    table = group_errors(y, predicted, groups, people=person, sample_weight=groups < 2)
    assert table.loc[0, ["bias_low", "error_high"]].tolist() == [-np.inf, np.inf]
    assert np.isnan(table.loc[2, "error"])
    with pytest.warns(UserWarning, match="leaves out 2 groups"):
        gap = fairness_gap(y, y, groups, constraint="distribution", sample_weight=groups == 0)
    assert np.isnan(gap)


def test_what_cannot_be_measured_is_refused():
    for bad, message in (np.c_[y, y], "one at a time"), (y * np.nan, "NaN"), (["a"] * 600, "rates"):
        with pytest.raises(ValueError, match=message):
            group_errors(y, bad, groups)
    with pytest.raises(ValueError, match="pd.qcut"):
        group_errors(y, predicted, y)
    with pytest.raises(ValueError, match="group_errors"):
        group_rates(y, predicted, groups)
