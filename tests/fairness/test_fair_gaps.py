"""The gap, its interval, the table of rates, the scorer, and the finding of copies."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from fairlearn.metrics import equal_opportunity_difference
from scipy import sparse
from scipy.stats import binomtest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, cross_validate

from invariant_learn._data.people import find_units
from invariant_learn._data.sampling import assign_folds
from invariant_learn._fairness.frontier import Candidates
from invariant_learn._stats.rates import CONSTRAINTS, Cells, compared_by
from invariant_learn.metrics import FairnessScorer, fairness_gap, group_rates

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
PARITY = compared_by("demographic_parity", np.arange(2), None)


@pytest.mark.parametrize("seed", range(4))
def test_equal_opportunity_is_fairlearns(seed):
    rng = np.random.default_rng(seed)
    y, predicted = rng.integers(2, size=(2, 200))
    groups, weight = rng.integers(2 + seed, size=200), rng.random(200) if seed % 2 else None
    options = {"constraint": "equal_opportunity", "sample_weight": weight}
    theirs = {"sensitive_features": groups, "sample_weight": weight}
    assert fairness_gap(y, predicted, groups, **options) == pytest.approx(
        equal_opportunity_difference(y, predicted, **theirs)
    )
    names = np.array(["granted", "refused"])
    assert fairness_gap(
        names[y], names[predicted], groups, pos_label="granted", **options
    ) == pytest.approx(equal_opportunity_difference(1 - y, 1 - predicted, **theirs))


@pytest.mark.parametrize("constraint", CONSTRAINTS)
def test_gaps_of_many_classes_are_the_obvious_ones(constraint):
    y, predicted, groups = np.random.default_rng(0).integers(3, size=(3, 300))
    among = {
        "demographic_parity": [(y >= 0, k) for k in range(3)],
        "equalized_odds": [(y == true, k) for true in range(3) for k in range(3)],
        "equal_opportunity": [(y == 1, 1)],
    }[constraint]
    rates = [[np.mean(predicted[s & (groups == g)] == k) for g in range(3)] for s, k in among]
    options = {"constraint": constraint, "pos_label": 1}
    assert fairness_gap(y, predicted, groups, **options) == pytest.approx(np.ptp(rates, 1).max())
    assert group_rates(y, predicted, groups, **options)["rate"].tolist() == pytest.approx(
        np.ravel(rates)
    )


@pytest.mark.parametrize(
    ("y", "predicted", "options"),
    [
        ([0, 0, 1, 1], [0, 0, 1, 1], {"constraint": "equalized_odds"}),
        ([0, 0, 1, 1], [0, 0, 1, 1], {"constraint": "equal_opportunity"}),
        ([0, 0, 0, 0], [0, 0, 0, 0], {"constraint": "equal_opportunity"}),
        (["n"] * 4, ["n"] * 4, {"constraint": "equal_opportunity", "pos_label": "y"}),
        ([0, 1, 0, 1], [0, 0, 1, 1], {"sample_weight": [0, 0, 1, 1]}),
    ],
)
def test_a_gap_that_cannot_be_measured_is_nan(y, predicted, options):
    with pytest.warns(UserWarning, match="gap is NaN"):
        assert np.isnan(fairness_gap(y, predicted, list("aabb"), **options))


def test_a_group_that_is_left_out_is_named():
    with pytest.warns(UserWarning, match=r"leaves out 1 .*\(1, 'b'\)"):
        assert fairness_gap([0, 1, 0], [0, 1, 0], list("aab"), constraint="equalized_odds") == 0


def test_the_favourable_label_is_never_guessed_in_silence():
    options = {"groups": list("aabb"), "constraint": "equal_opportunity"}
    with pytest.raises(ValueError, match="set pos_label"):
        fairness_gap(list("nyny"), list("nyyn"), **options)
    with pytest.raises(ValueError, match="set pos_label"):
        fairness_gap([0, 1, 2, 1], [0, 1, 2, 1], **options)
    with pytest.raises(ValueError, match="not one of the labels"):
        fairness_gap([0, 1, 0, 1], [0, 1, 0, 1], pos_label="y", **options)
    with pytest.raises(ValueError, match="no label in common"):
        fairness_gap(list("nyny"), [0, 1, 0, 1], pos_label="y", **options)


def test_the_table_holds_wilson_intervals_and_effective_rows():
    predicted, groups = np.arange(100) < 13, np.arange(100) // 50
    row = group_rates(predicted, predicted, groups, confidence=0.9).loc["any", True, 0]
    wilson = binomtest(13, 50).proportion_ci(0.9, "wilson")
    assert row.tolist() == pytest.approx([0.26, wilson.low, wilson.high, 50])
    weight = np.where(np.arange(100) == 99, 49, 1)
    weighted = group_rates(predicted, predicted, groups, sample_weight=weight)
    assert weighted["effective_rows"].tolist() == pytest.approx([50, 98**2 / (49 + 49**2)])


def test_copies_count_as_one_heavier_row():
    rng = np.random.default_rng(0)
    (predicted, group), times = rng.integers(2, size=(2, 80)), rng.integers(1, 6, size=80)
    weighted = Cells.of(*PARITY, predicted, group, 2, 1.0 * times).rates(predicted)
    unit = np.repeat(np.arange(80), times)
    copied = Cells.of(*PARITY, predicted[unit], group[unit], 2, unit=unit).rates(predicted[unit])
    assert copied.interval(0.9) == pytest.approx(weighted.interval(0.9))
    assert copied.size.sum() < 80


@pytest.mark.parametrize(("n_groups", "weighted"), [(2, False), (2, True), (6, False)])
def test_the_interval_covers_the_gap_of_a_rule_tuned_on_the_same_rows(n_groups, weighted):
    """Each group's threshold is set so that the rows show no gap. The true rate is known."""
    rng, covered, slack = np.random.default_rng(0), [], []
    group = np.arange(300 * n_groups) % n_groups
    for _ in range(300):
        score = rng.random(len(group))
        weight = rng.lognormal(0, 0.8, len(group)) if weighted else np.ones(len(group))
        cuts = []
        for rows in (np.flatnonzero(group == g) for g in range(n_groups)):
            rows = rows[np.argsort(score[rows])]
            cuts.append(
                score[rows][np.searchsorted(weight[rows].cumsum(), 0.3 * weight[rows].sum())]
            )
        predicted = (score <= np.array(cuts)[group]).astype(int)
        rates = Cells.of(*PARITY, predicted, group, n_groups, weight).rates(predicted)
        low, high = rates.interval(0.9)
        covered.append(low <= np.ptp(cuts) <= high)
        slack.append(high / np.ptp(cuts))
    assert np.mean(covered) >= 0.9
    assert np.quantile(slack, 0.1) < 1.6


def test_the_rows_that_a_promise_asks_for_are_enough_and_not_lavish():
    def candidates(n):
        names = {"classes": np.arange(2), "groups": np.arange(2), "n_rows": n}
        names |= {"n_people": 0, "dependence": ""}
        predicted, group = np.arange(n) // 2 % 2, np.arange(n) % 2
        rates = Cells.of(*PARITY, predicted, group, 2).rates(predicted)
        return Candidates.of([rates], [1], [1], strata=PARITY[0], compared=PARITY[1], **names)

    said = candidates(1000).shortfall(0, 0.03, 0.95, "rows")
    needed = int(said.split("about ")[1].split()[0].replace(",", ""))
    assert not candidates(needed).shortfall(0, 0.03, 0.95, "rows")
    assert "cannot be promised" in candidates(needed // 2).shortfall(0, 0.03, 0.95, "rows")


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame, sparse.csr_array])
def test_copies_are_found_and_share_a_fold(form):
    rng = np.random.default_rng(0)
    X, outcome = rng.normal(size=(60, 2)), rng.integers(4, size=60)
    source = rng.integers(60, size=400)
    unit = find_units(form(X[source]), outcome[source])
    assert np.array_equal(unit, pd.factorize(source)[0])
    fold = assign_folds(outcome[source], 3, np.random.RandomState(0), unit)
    assert pd.Series(fold).groupby(source).nunique().max() == 1
    assert set(fold) == {0, 1, 2}


def test_rows_of_a_coarse_table_are_different_people_unless_it_all_repeats():
    rng = np.random.default_rng(0)
    X, outcome = rng.integers(4, size=(1000, 2)), rng.integers(4, size=1000)
    assert len(set(find_units(X, outcome))) == 1000
    assert len(set(find_units(X, X[:, 0]))) == 1000
    assert len(set(find_units(np.tile(X, (5, 1)), np.tile(outcome, 5)))) == 1000


def test_the_scorer_gets_groups_and_weights_by_routing():
    rng = np.random.default_rng(0)
    groups, weight = rng.integers(2, size=300), rng.random(300)
    X = rng.normal(groups)[:, None]
    y, scorer = rng.normal(X[:, 0]) > 0.5, FairnessScorer("equal_opportunity")
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        scorer(LogisticRegression().fit(X, y), X, y)
    with sklearn.config_context(enable_metadata_routing=True):
        model = LogisticRegression().set_fit_request(sample_weight=False)
        params = {"groups": groups, "sample_weight": weight}
        found = cross_validate(
            model, X, y, cv=KFold(2), scoring=scorer, params=params, return_estimator=True
        )
        search = GridSearchCV(model, {"C": [1, 1e-6]}, scoring=scorer).fit(X, y, **params)
    predicted = found["estimator"][0].predict(X[:150])
    assert -found["test_score"][0] == pytest.approx(
        equal_opportunity_difference(
            y[:150], predicted, sensitive_features=groups[:150], sample_weight=weight[:150]
        )
    )
    assert search.best_params_ == {"C": 1e-6}
