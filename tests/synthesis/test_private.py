"""What a private cohort keeps, what it takes from the user alone, and what it says of itself."""

import os
import pickle
from datetime import date

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from invariant_learn import CohortSynthesizer
from invariant_learn._synthesis.private.budget import Budget, PrivacyAccountant
from invariant_learn._synthesis.private.copula import Histogram
from invariant_learn.exceptions import DataWarning, PrivacyWarning, ResultWarning
from invariant_learn.metrics import audit_release

from .test_cohort import diary, figures

pytestmark = pytest.mark.filterwarnings("ignore:.*(this model is mostly noise|Nearly every row)")
DOMAIN = {
    "day": ("2025-03-01", "2025-03-31"),
    "arm": ["control", "treated"],
    "age": (0, 100),
    "steps": (0, 60_000),
    "sleep": (0, 24),
}
REAL = diary(1500)
FEW = REAL[REAL["person"] < 30]


def private(**settings):
    given = {"time_column": "day", "epsilon": 10, "domain": DOMAIN, "group_column": "person"}
    return CohortSynthesizer(**given | settings)


@pytest.fixture(scope="module")
def model():
    return private(random_state=0).fit(REAL)


def test_a_large_study_keeps_its_structure_and_its_form(model):
    table = model.sample(1500)
    assert model.person_columns_ == ["arm", "age"]
    assert [dtype.kind for dtype in table.dtypes] == [dtype.kind for dtype in REAL.dtypes]
    assert table["sleep"].round(1).equals(table["sleep"])
    assert table.groupby("person")["day"].diff().min() == pd.Timedelta(1, "D")
    assert table["steps"].median() == pytest.approx(REAL["steps"].median(), rel=0.06)
    ours, real = figures(table), figures(REAL)
    del ours["Sundays"], real["Sundays"]
    assert ours == pytest.approx(real, abs=0.13)


def test_listed_visits_are_a_schedule_for_the_sample_and_the_audit():
    visits, (person, turn) = ["screening", "baseline", "end"], np.divmod(np.arange(600), 3)
    real = pd.DataFrame({"person": person, "day": np.take(visits, turn), "sbp": 150 - 9 * turn})
    model = private(domain={"day": visits, "sbp": (80, 220)}).fit(real)
    table = model.sample(200)
    assert table["day"].cat.categories.tolist() == visits
    assert table["day"].cat.codes.groupby(table["person"]).diff().min() == 1
    audit = audit_release(real, table, groups="person", time_column="day", synthetic=True)
    assert "Error of the course over time" in {f.test for f in audit.findings if f.value >= 0}


def test_a_stray_bin_far_from_the_others_is_taken_for_noise():
    unknown, noisy = Histogram.unknown(1600, False, False), np.zeros(18)
    noisy[[0, 1, 12]] = 0.96, 0.02, 0.02
    assert np.flatnonzero(unknown.updated(unknown.firsts, noisy, 0.01).shares).tolist() == [0, 1]
    assert unknown.updated(unknown.firsts, noisy, 0.001).shares[12] > 0.01


def test_no_seed_repeats_the_noise_and_nothing_global_changes(monkeypatch):
    from opendp.mod import GLOBAL_FEATURES

    monkeypatch.setattr("invariant_learn._synthesis.private.fitting._TRIALS", 0)
    before = set(GLOBAL_FEATURES), dict(os.environ)
    first, second = (private(random_state=0).fit(FEW).sample(50, 0) for _ in range(2))
    assert not first.equals(second)
    assert (set(GLOBAL_FEATURES), dict(os.environ)) == before


def test_the_model_is_a_function_of_the_noisy_sums_alone(monkeypatch):
    """Given the same noisy sums, studies that have nothing else in common give the same pickle."""

    def fixed(self, name, total):
        scale = self._unspent.pop(name)
        sums = 900 * (name == "people") + np.random.default_rng(0).random(len(total)) * 90
        sums[-1] -= 500 * (name == "form")  # nobody has a time twice
        return sums, scale

    monkeypatch.setattr(PrivacyAccountant, "noisy", fixed)
    monkeypatch.setattr("invariant_learn._synthesis.private.fitting._TRIALS", 1)
    other = diary(7, 3, 1).assign(arm="secret", age=np.nan, steps="12.5", sleep=True)
    other = other.assign(person=other["person"].map("name {}".format), day=other["day"].astype(str))
    with pytest.warns(DataWarning, match="'arm' are not in its domain"):
        first, second = (private(random_state=0).fit(table) for table in (FEW, other))
    assert pickle.dumps(first) == pickle.dumps(second)


@pytest.mark.parametrize("seed", range(6))
def test_whatever_the_noise_every_row_is_in_the_domain_and_keeps_the_rules(seed):
    rng = np.random.default_rng(seed)
    n = [1, 2, 40][seed % 3]
    domain = {
        "t": [(0, 10), (0.0, 1.5), [date(2025, 1, d) for d in (1, 8, 29)]][seed // 2],
        "low": (0, 50),
        "high": (10.5, 60.0),
        "total": (0, 200),
        "kind": ["a", "b", "c", "d", "e"],
        "flag": [False, True],
        "wait": (pd.Timedelta(0), pd.Timedelta(9, "h")),
    }
    X = pd.DataFrame({name: rng.normal(size=n) * 1e300 for name in domain}).assign(kind="mine")
    rules = ["low <= high", "total == low + high"]
    model = CohortSynthesizer("t", epsilon=0.1, domain=domain, rules=rules, person_columns=["low"])
    with pytest.warns(DataWarning, match="not in its domain"):
        table = model.fit(X, groups=np.arange(n) // 2).sample(30)
    for name, own in domain.items():
        values = table[name].dropna()
        assert (values.between(*own) if isinstance(own, tuple) else values.isin(own)).all(), name
    assert not table.eval("low > high or abs(total - low - high) > 1e-9").any()
    assert table.groupby("person")["low"].nunique().max() <= 1
    assert not table.duplicated(["person", "t"]).any()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"domain": None}, r"lacks \['day', 'arm', 'age', 'steps', 'sleep'\]"),
        ({"domain": DOMAIN | {"age": (100, 0)}}, "which is no range"),
        ({"domain": DOMAIN | {"age": {1, 2}}}, "Give a tuple"),
        ({"rules": ["age -> arm"]}, "would take its table from the data"),
        ({"rules": ["age >= 200"]}, "cannot all hold"),
        ({"domain": DOMAIN | {"arm": ["250.0", "250.00"]}}, "equal as numbers"),
        ({"epsilon": 0}, "'epsilon' parameter"),
        ({"delta": 1}, "'delta' parameter"),
    ],
)
def test_a_refusal_comes_before_anything_is_spent(settings, message, monkeypatch):
    monkeypatch.delattr(PrivacyAccountant, "noisy")
    with pytest.raises(ValueError, match=message):
        private(**settings).fit(FEW)


def test_visits_are_not_taken_for_people():
    with pytest.raises(ValueError, match="for a visit and not for a person"):
        private(group_column=["person", "visit"]).fit(FEW.assign(visit=FEW.index % 2))


def test_a_domain_without_epsilon_is_not_taken_for_privacy():
    with pytest.warns(PrivacyWarning, match="nothing is private"):
        private(epsilon=None).fit(FEW)


def test_a_small_study_is_told_beforehand_and_in_fit():
    model = private(epsilon=1)
    needed = model.forecast(30, 5)["people_needed"]
    assert model.forecast(needed, 5).iloc[:2].max() == pytest.approx(0.05, abs=1e-3)
    with pytest.warns(ResultWarning, match=f"mostly noise.* about {needed:,} people"):
        model.fit(FEW)


@pytest.mark.parametrize("epsilon", [0.5, 1, 4])
def test_the_bounds_are_no_lower_than_the_best_attack_on_that_noise(epsilon):
    budget = Budget.of(epsilon, 1e-6)
    shift = 1 / budget.noise  # of a Gaussian mechanism, whose best attack is known exactly
    delta = norm.cdf(shift / 2 - epsilon / shift) - np.exp(epsilon) * norm.cdf(
        -shift / 2 - epsilon / shift
    )
    assert 1e-8 < delta <= 1e-6
    assert 0 < budget.best_auc - norm.cdf(shift / np.sqrt(2)) < 0.08
    assert 0 < budget.most_found - norm.cdf(norm.ppf(0.01) + shift) < 0.03


def test_the_audit_and_the_sheet_state_the_guarantee(tmp_path, monkeypatch):
    monkeypatch.setattr("invariant_learn._synthesis.private.fitting._TRIALS", 0)
    model = private(epsilon=1, person_columns=["arm", "age"]).fit(REAL[:3000])
    assert model.budget_["share"].sum() == pytest.approx(1)
    copy = pickle.loads(pickle.dumps(model))
    assert copy.sample(9, 0).equals(model.sample(9, 0))
    release = copy.release(REAL[:3000])
    assert release.table["person"].nunique() == model.n_people_
    assert model.guarantee_ in (release.save(tmp_path) / "README.md").read_text("utf-8")
    assert release.audit.bound == model.bound_
    rounded_up = np.ceil(1000 * model.bound_[0]) / 10
    assert f"no attacker can pass {rounded_up}%" in release.audit.to_html()
