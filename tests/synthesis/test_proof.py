"""The proof's one assumption holds on neighbouring tables, and planted people stay hidden."""

from io import StringIO

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

from invariant_learn import CohortSynthesizer
from invariant_learn._synthesis.cohort import estimator
from invariant_learn._synthesis.private import fitting, measurements
from invariant_learn._synthesis.private.budget import SHARES, UNIT, Budget, PrivacyAccountant
from invariant_learn._synthesis.private.domain import declare
from invariant_learn._synthesis.private.measurements import Measurements, total

pytestmark = pytest.mark.filterwarnings("ignore:.*(mostly noise|not in its domain)")
DOMAIN = {"t": (0, 20_000), "kind": [*"abcdz"], **dict.fromkeys("qrsuvwx", (0, 100))}


def study(rng, n_people=600):
    person = np.arange(n_people).repeat(16)
    table = pd.DataFrame(rng.integers(40, 60, (len(person), 7)), columns=[*"qrsuvwx"])
    kind = rng.choice([*"abcd"], n_people)[person]
    return table.assign(t=np.arange(len(person)) % 16, kind=kind, person=person + 1)


def planted(n_rows=12, **values):
    usual = {"t": np.arange(n_rows), "kind": "a", "person": 0} | dict.fromkeys("qrsuvwx", 100)
    return pd.DataFrame(usual | values)


def held(table):
    """Return what `Measurements` makes of a table."""
    names = list(DOMAIN)
    people = pd.factorize(table["person"], sort=True)[0]
    found = Measurements(table[names], people, declare(DOMAIN, names, True), 0, Budget.of(1, 1e-6))
    return found._values, found._series


@pytest.fixture
def fit(monkeypatch):
    """Return a function from a table to its model, and each statistic with its noisy sum."""
    seen, measure = [], Measurements.measure

    def watched(self, name, statistic):
        seen.append((name, statistic, *measure(self, name, statistic)))
        return seen[-1][2:]

    def fit(table, epsilon=1, **settings):
        seen.clear()
        model = CohortSynthesizer("t", epsilon=epsilon, domain=DOMAIN, **settings)
        return model.fit(table[list(DOMAIN)], groups=table["person"]), list(seen)

    monkeypatch.setattr(Measurements, "measure", watched)
    monkeypatch.setattr(fitting, "_TRIALS", 0)  # they only work on the noisy sums
    return fit


@pytest.mark.parametrize("seed", range(3))
def test_no_measurement_moves_by_more_than_its_sensitivity(seed, fit, monkeypatch):
    rng = np.random.default_rng(seed)
    table = study(rng, 60)
    asked = fit(table, epsilon=[1, 20, 1000][seed])[1]
    assert [name for name, *_ in asked] == list(SHARES)
    monkeypatch.setattr(measurements, "_BATCH_VALUES", 2000)  # so that everybody changes batch
    strangers = [
        planted(12_000, u=rng.normal(50, 90, 12_000)),
        planted(u=[1e308, -1e308] * 6, v=np.inf, w=np.nan),
        planted(kind="z"),
        planted(kind="a category of their own", u="text", v=True, t=np.arange(12) + 0.5),
        planted(1, t=[np.nan]),
        planted(300, t=0, x=[0, 100] * 150),
    ]
    before, moves = held(table), []
    for stranger in strangers:
        after = held(pd.concat([stranger, table]))
        for name, statistic, *_ in asked:
            change = (total(statistic, *after) - total(statistic, *before)).tolist()
            moves.append(sum(entry**2 for entry in change))
            assert moves[-1] <= UNIT**2, name
    assert max(moves) > 0.999 * UNIT**2


@pytest.mark.parametrize(
    ("text", "declared"),
    [
        ("250.0", ["250.0", "V70"]),
        ("01", ["01", "other"]),
        ("True", [False, True]),
        ("20240105", ("2024-01-01", "2024-12-31")),
        ("2024-01-05", ("2024-01-01", "2024-12-31")),
        ("12.5", (0, 100)),
        ("7", (0, 100)),
    ],
)
@pytest.mark.parametrize("typo", ["?", "", "0.5"])
def test_a_stranger_who_changes_a_columns_dtype_changes_nobodys_value(text, declared, typo):
    (domain,), file = declare({"x": declared}, ["x"], True), f"x,y\n{text},0\n"
    alone, beside = (pd.read_csv(StringIO(own))["x"] for own in (file, f"{file}{typo},0\n"))
    assert measurements._read(alone, domain)[0] == measurements._read(beside, domain)[0]


def test_the_noise_has_its_stated_scale_and_is_drawn_once():
    accountant = PrivacyAccountant(budget := Budget.of(1, 1e-6))
    noise, scale = accountant.noisy("form", np.zeros(2000, dtype=np.int64))
    assert noise.std() == pytest.approx(scale, rel=0.1)
    assert scale == pytest.approx(budget.noise / np.sqrt(SHARES["form"]))
    with pytest.raises(KeyError):
        accountant.noisy("form", np.zeros(1, dtype=np.int64))


def lower_bound(fit, n_trials=16, n_people=600):
    """Return a lower bound on epsilon at 95% confidence, from the better of two attackers.

    One knows everybody else, sees every noisy sum, and takes their likelihood ratio. The other
    looks for the planted person's extreme in the ranges that the model holds.
    """
    others = study(np.random.default_rng(0), n_people)
    tables = others, pd.concat([others, planted()])
    apart, accused = [held(others), held(planted())], np.zeros((2, 2), dtype=int)
    for inside in [0, 1] * n_trials:
        model, asked = fit(tables[inside], person_columns=["kind"])
        ratio = 0
        for _, statistic, noisy, scale in asked:
            means = (
                np.cumsum([total(statistic, *rows) for rows in apart], 0) * statistic.bound / UNIT
            )
            ratio += np.subtract(*(np.square(noisy - mean).sum() for mean in means)) / scale**2
        accused[:, inside] += ratio > 0, model._model.shape.domain[5].limits[1] > 99
    bounds = [[binomtest(k, n_trials).proportion_ci(0.975) for k in own] for own in accused]
    return max(np.log(max(found.low - 1e-6, 1e-9) / wrongly.high) for wrongly, found in bounds)


def test_planted_people_show_less_than_epsilon(fit):
    assert lower_bound(fit) < 1


def test_they_catch_a_build_without_clipping(fit, monkeypatch):
    monkeypatch.setattr(measurements, "bounded", lambda rows: np.trunc(rows * UNIT).astype(int))
    rng = np.random.default_rng(0)

    def seeded(self, name, total):  # the same noise, so that a near thing does not go by luck
        return total / UNIT + rng.normal(0, self._unspent[name], len(total)), self._unspent[name]

    monkeypatch.setattr(PrivacyAccountant, "noisy", seeded)
    assert lower_bound(fit, 28) > 1


def test_they_catch_a_build_that_reads_a_range_from_the_data(fit, monkeypatch):
    def careless(table, **settings):
        read = DOMAIN | {"u": (0, int(table["u"].max()))}
        monkeypatch.setattr(estimator, "declare", lambda _, *rest: declare(read, *rest))
        return fit(table, **settings)

    assert lower_bound(careless, n_people=20) > 1
