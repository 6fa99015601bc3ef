import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

from invariant_learn._stats.intervals import PeopleInCells
from invariant_learn._stats.rates import Cells

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def test_a_pull_is_what_leaving_out_the_person_changes():
    rng = np.random.default_rng(0)
    cell, person = rng.integers(4, size=200), rng.integers(12, size=200)
    weight, values = rng.integers(4, size=200) * 1.0, rng.normal(size=(200, 2))
    people = PeopleInCells.of(cell, 3, person, weight)
    mean, influences = people.influences(values)
    for own, who, pull in zip(people.cell, people.person, influences, strict=True):
        assert mean[own] == pytest.approx(np.average(values, 0, weight * (cell == own)))
        without = np.average(values, 0, weight * (cell == own) * (person != who))
        assert pull == pytest.approx(mean[own] - without)


def test_equal_people_give_the_variance_of_their_means():
    values = np.random.default_rng(0).normal(size=(8, 5))
    people = PeopleInCells.of(np.zeros(40, dtype=int), 1, np.arange(40) // 5, np.ones(40))
    found = people.jackknife(values.reshape(-1, 1))
    assert found.variance.item() == pytest.approx(stats.sem(values.mean(1)) ** 2)
    assert found.count.item() == pytest.approx(8)


def measured(predicted, group, person, n_groups):
    parity = np.zeros(2, dtype=int), np.array([1])
    return Cells.of(*parity, predicted, group, n_groups, people=person).rates(predicted)


@pytest.mark.parametrize(
    ("n_people", "centre", "spread", "widest"),
    [(10, 0, 1, 1.7), (50, -1, 0, 1.4), (100, -1, 1, 1.25), (15, 4, 2, 2.3)],
)
def test_intervals_hold_for_new_people_and_are_not_much_wider_than_need_be(
    n_people, centre, spread, widest
):
    """Each of 600 groups is another study."""
    rng = np.random.default_rng(0)
    true = expit(centre + spread * stats.norm.ppf(np.arange(0.5, 10_000) / 10_000)).mean()
    person = np.repeat(np.arange(600 * n_people), rng.geometric(0.1, 600 * n_people))
    chance = expit(rng.normal(centre, spread, 600 * n_people))[person]
    rates = measured(1 * (rng.random(len(person)) < chance), person // n_people, person, 600)
    low, high = rates.bounds(0.95)
    assert np.mean((low <= true) & (true <= high)) >= 0.93
    assert np.mean(high - low) < widest * 3.92 * rates.rate.std()


@pytest.mark.parametrize("sign", [1, -1])
def test_the_gap_allows_for_people_who_are_in_both_groups(sign):
    rng, person, group = np.random.default_rng(0), np.arange(4000) // 100, np.arange(4000) % 2
    differences, rooms = [], []
    for _ in range(100):
        own = rng.normal(0, 1.5, 40)[person] * np.where(group, sign, 1)
        rates = measured(1 * (rng.random(4000) < expit(own)), group, person, 2)
        differences.append(np.diff(rates.rate.ravel()))
        rooms.append(rates.interval(0.95)[1] - rates.gap)
    assert 1.96 < np.mean(rooms) / np.std(differences) < 3


def test_people_who_were_never_chosen_are_one_trial_each():
    person = np.arange(3000) // 100
    rates = measured(0 * person, 1 * (person > 0), person, 2)
    assert rates.effective_rows.ravel() == pytest.approx([1, 29])
    assert rates.bounds(0.95)[1].ravel() == pytest.approx([0.975, 1 - 0.025 ** (1 / 29)])
