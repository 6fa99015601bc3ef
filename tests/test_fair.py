import numpy as np
import pytest
from fairlearn.metrics import demographic_parity_difference, equalized_odds_difference

from invariant_learn import FairClassifier

from .helpers import small

GAPS = {
    "demographic_parity": demographic_parity_difference,
    "equalized_odds": equalized_odds_difference,
}


def unequal(n, n_groups, seed):
    rng = np.random.default_rng(seed)
    groups = rng.integers(n_groups, size=n)
    merit = rng.normal(groups / (n_groups - 1) - 0.5)
    X = np.column_stack([merit, groups + rng.normal(0, 0.2, n)])
    return X, merit + rng.normal(0, 0.7, n) > 0, groups


@pytest.mark.parametrize("n_groups", [2, 3])
@pytest.mark.parametrize("constraint", GAPS)
def test_the_target_is_met_and_holds_on_new_rows(constraint, n_groups):
    model = small(
        FairClassifier, constraint=constraint, max_gap=0.08, batch_size=128, learning_rate=0.003
    )
    model.fit(*unequal(8000, n_groups, 0))
    X, y, groups = unequal(20_000, n_groups, 1)
    assert model.search_results_["gap"][0] > 0.15
    assert model.gap_ <= 0.08
    assert model.lambda_ > 0
    assert GAPS[constraint](y, model.predict(X), sensitive_features=groups) < 0.13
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
