import pickle

import numpy as np
import pytest
from fairlearn.metrics import (
    demographic_parity_difference,
    equal_opportunity_difference,
    equalized_odds_difference,
)

from invariant_learn import FairClassifier
from invariant_learn._fairness.network import Measure, pooled
from invariant_learn._stats.rates import Rates

from ..helpers import small

GAPS = {
    "demographic_parity": demographic_parity_difference,
    "equalized_odds": equalized_odds_difference,
    "equal_opportunity": equal_opportunity_difference,
}


def unequal(n, n_groups, seed):
    rng = np.random.default_rng(seed)
    groups = rng.integers(n_groups, size=n)
    merit = rng.normal(groups / (n_groups - 1) - 0.5)
    X = np.column_stack([merit, groups + rng.normal(0, 0.2, n)])
    return X, merit + rng.normal(0, 0.7, n) > 0, groups


@pytest.mark.parametrize(("constraint", "n_groups"), list(zip(GAPS, [3, 2, 2], strict=True)))
def test_the_target_is_met_and_holds_on_new_rows(constraint, n_groups):
    model = small(
        FairClassifier, constraint=constraint, max_gap=0.08, batch_size=128, learning_rate=0.003
    )
    model.fit(*unequal(8000, n_groups, 0))
    X, y, groups = unequal(20_000, n_groups, 1)
    assert model.search_results_["gap"][0] > 0.15
    assert model.gap_ <= 0.08
    assert model.lambda_ > 0
    true = GAPS[constraint](y, model.predict(X), sensitive_features=groups)
    assert true < min(0.13, model.gap_interval_[1])
    assert model.rates_.groupby("true")["after"].agg(np.ptp).max() == pytest.approx(model.gap_)
    assert model.score(X, y) > 0.74


def test_no_penalty_is_used_where_none_is_needed():
    X, y, _ = unequal(2000, 2, 0)
    model = small(FairClassifier, max_gap=0.15).fit(X, y, np.arange(2000) % 2)
    assert model.search_results_["lambda_"] == [0]


def test_a_target_that_only_collapse_would_meet_warns():
    groups = np.arange(1000) % 2
    with pytest.warns(UserWarning, match="could not be met without collapse"):
        model = small(FairClassifier).fit(
            groups[:, None] + np.linspace(0, 1e-9, 1000)[:, None], groups, groups
        )
    assert model.gap_ > 0.5
    assert len(set(model.predict([[0], [1]]))) == 2


def test_too_few_rows_to_validate_on_warns():
    with pytest.warns(UserWarning, match="measured on the training rows"):
        small(FairClassifier).fit(*unequal(60, 2, 0))


def test_a_cell_with_no_validation_row_is_not_passed_as_fair():
    groups, y = np.arange(4000) // 2000, np.r_[np.arange(2000) % 2, np.zeros(1999), 1]
    with pytest.warns(UserWarning, match="0 validation rows, too few to confirm"):
        small(FairClassifier, constraint="equalized_odds").fit(
            (y * (1 - groups))[:, None], y, groups
        )


def test_copies_are_not_taken_for_new_rows():
    rows = [np.repeat(column, 10, axis=0) for column in unequal(200, 2, 0)]
    with pytest.warns(UserWarning, match=r"has 2\d validation rows, too few to confirm"):
        model = small(FairClassifier, max_gap=0.05, max_epochs=2).fit(*rows)
    assert model.rates_["effective_rows"].sum() == pytest.approx(50)


def test_a_miss_is_not_called_a_collapse():
    with pytest.warns(UserWarning, match="was not met: nothing that was tried"):
        model = small(FairClassifier, max_gap=0.001, max_epochs=2).fit(*unequal(1500, 4, 0))
    assert model.gap_ > 0.001


def test_a_gap_that_the_training_rows_hide_is_corrected_for(monkeypatch):
    """Here the validation rows of one group are said to be granted 0.15 more often."""
    measure = Measure.__call__

    def flattered(self, *arguments):
        trial = measure(self, *arguments)
        trial.rates.rate[:, 1] += 0.15
        return trial

    monkeypatch.setattr(Measure, "__call__", flattered)
    model = small(FairClassifier, max_gap=0.08, max_epochs=5).fit(*unequal(4000, 2, 0))
    assert any(model.search_results_["corrected"])
    assert model.gap_ <= 0.08


def test_training_rows_steady_a_gap_only_while_they_can_be_believed():
    def gap(held, rows, memory):
        size = np.full((1, 2, 1), rows)
        rates = (Rates(np.reshape(pair, size.shape), size) for pair in (held, (0.5, 0.5)))
        return pooled(*rates, times=3, memory=memory).gap

    assert gap((0.47, 0.53), 300, 0) == pytest.approx(0.06 / 4)  # the rate of all rows together
    assert gap((0.47, 0.53), 300, 0.3) == pytest.approx(0.06, abs=0.001)
    assert gap((0.47, 0.53), 30_000, 0) == pytest.approx(0.06, abs=0.001)


def test_confidence_and_the_favourable_label_survive_saving():
    X, y, groups = unequal(2000, 2, 0)
    options = {"constraint": "equal_opportunity", "pos_label": "no", "confidence": 0.8}
    model = small(FairClassifier, max_gap=0.2, max_epochs=4, **options)
    opened = pickle.loads(pickle.dumps(model.fit(X, np.where(y, "yes", "no"), groups)))
    assert opened.gap_interval_[1] <= 0.2
    assert opened.lambda_ > 0
    assert opened.rates_.loc["no", "no"].equals(model.rates_.loc["no", "no"])
