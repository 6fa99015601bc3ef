"""Released rows could be real: they keep the rules, the decimals, the hours and the piles."""

import numpy as np
import pandas as pd
import pytest

from invariant_learn import CohortSynthesizer, SurrogateAnonymizer
from invariant_learn._data.people import clipping_bounds
from invariant_learn._table.find_rules import find_rules
from invariant_learn._table.rules import parse_rules, rule_text
from invariant_learn.exceptions import DataWarning, PrivacyWarning, ResultWarning
from invariant_learn.metrics import audit_release

from ..synthesis.test_surrogate import system  # noqa: F401

pytestmark = [
    pytest.mark.usefixtures("system"),
    pytest.mark.filterwarnings("ignore:.*(are too few for|are constant for a person)"),
]
N = 800
USER, Y = np.arange(N) // 40, np.arange(N) % 2
RULES = [
    "start < end",
    "total == indoor + outdoor",
    "asleep + sitting + moving <= 1440",
    "cycle + run + swim == 1",
]


def workouts():
    rng = np.random.default_rng(0)
    minutes = 1440 * rng.integers(120, size=N) + rng.integers(6 * 60, 10 * 60, N)
    start = pd.Timestamp("2025-01-06") + pd.to_timedelta(minutes, "min")
    X = pd.DataFrame(
        {"start": start, "end": start + pd.to_timedelta(rng.integers(9, 90, N), "min")}
    )
    X = X.assign(indoor=rng.poisson(30, N), outdoor=rng.poisson(9, N))
    day = (rng.dirichlet([8, 10, 4, 0.3], N)[:, :3] * 1440).astype(int)
    X[["asleep", "sitting", "moving"]] = day
    X = X.join(pd.get_dummies(rng.choice(["run", "swim", "cycle"], N), dtype=int))
    shoe = rng.integers(5, size=N)
    X = X.assign(shoe=np.array([*"abcde"])[shoe], maker=np.array([*"yxzxy"])[shoe])
    pulse = np.where(np.arange(N) % 160 == 0, 0, rng.normal(120, 12, N).round())
    return X.assign(total=X.eval("indoor + outdoor"), km=rng.gamma(5, size=N).round(1), pulse=pulse)


X = workouts()


@pytest.fixture(params=["rows", "people"])
def publish(request):
    """Return a function from a table to a fitted synthesizer and its rows."""

    def publish(X, groups=USER, **settings):
        if request.param == "people":
            model = CohortSynthesizer(random_state=0, **settings).fit(X, groups=groups)
            return model, model.sample(60)
        model = SurrogateAnonymizer(max_epochs=1, random_state=0, **settings).fit(X, Y, groups)
        return model, pd.concat([model.release(X, Y, groups).table for _ in range(3)])

    return publish


def test_what_every_real_row_keeps_is_found_listed_and_kept(publish):
    model, table = publish(X)
    assert {*RULES, "shoe -> maker"} <= set(model.rules_)
    assert [rule for rule in RULES if not table.eval(rule).all()] == []
    assert table.groupby("shoe")["maker"].nunique().max() == 1
    assert table["km"].round(1).equals(table["km"])
    assert table["start"].dt.hour.between(6, 9).all()
    assert (table["pulse"] == 0).any()
    assert not table["pulse"].between(1, 45).any()


def test_users_add_and_drop_rules(publish):
    part = X[["indoor", "outdoor", "total", "km"]]
    with pytest.warns(DataWarning, match="real rows break the rule 'km <= outdoor'"):
        model, table = publish(part, rules=["km <= outdoor"])
    assert model.rules_ == ["km <= outdoor"]
    assert table.eval("km <= outdoor").all()
    assert not table.eval(RULES[1]).all()


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("km <= miles", "not among the columns"),
        ("__import__('os')", "not among the columns"),
        ("km <= shoe", "compares text"),
        ("km +", "cannot be read"),
    ],
)
def test_a_bad_rule_is_refused(rule, message):
    with pytest.raises(ValueError, match=message):
        SurrogateAnonymizer(rules=[rule]).fit(X, Y, USER)


def test_a_rules_text_reads_back():
    names, texts = ["a b", "c`", "d"], ["`a b` + 2 * `c``` <= d - 3", "d.weekday -> `a b`", "d > 4"]
    assert [rule_text(rule, names) for rule in parse_rules(texts, names)] == texts


@pytest.mark.parametrize("seed", range(5))
def test_independent_columns_have_no_rule(seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.poisson(rng.uniform(0.05, 30, 25), (N, 25)))
    assert find_rules(table, USER, 3) == []


def test_the_audit_reports_broken_rules_of_any_table():
    def finding(table):
        found = audit_release(X, table, groups=USER).to_frame().set_index("test")
        return found.filter(like="break a rule", axis=0).iloc[0]

    found = finding(X.assign(total=X["total"] + (np.arange(N) < N // 4)))
    assert (found["verdict"], found["value"], found["control"]) == ("differs", 0.25, 0)
    assert "total == indoor + outdoor (25.0%)" in found["note"]


@pytest.mark.parametrize("n_people", [7, 12, 40])
def test_limits_lie_between_people_who_each_have_nearly_one_value(n_people):
    rng, people = np.random.default_rng(n_people), np.arange(n_people).repeat(50)
    homes = rng.permutation(n_people) + rng.uniform(0, 0.5, n_people)
    limits = clipping_bounds(homes[people] + rng.normal(0, 1e-3, len(people)), people, 3)
    assert np.abs(np.subtract.outer(homes, limits)).min() > 0.1


def test_no_rows_gather_at_a_home(publish):
    rng = np.random.default_rng(0)
    homes = rng.random(20)
    table = publish(pd.DataFrame({"lat": homes[USER] + rng.normal(0, 1e-5, N), "km": X["km"]}))[1]
    assert (np.abs(np.subtract.outer(homes, table["lat"].to_numpy())).min(0) < 1e-4).mean() < 0.04


def test_an_id_as_a_number_and_as_text_is_one_person(publish):
    ids = pd.Series(
        [[u, str(u), f"0{u}"][i % 3] for i, u in enumerate(USER.tolist())], dtype=object
    )
    table = publish(X[["km"]].assign(note=np.where((USER < 2) & (Y == 1), "pump", "")), ids)[1]
    assert set(table["note"]) == {""}


def test_identifiers_can_be_named_and_overruled_and_names_stay_in(publish):
    names = np.array([f"Runner {letter}" for letter in "abcdefghijklmnopqrst"])
    partner = np.array(["with runner a", "alone", "club"])[np.arange(N) % 3]
    table = X[["km", "shoe"]].assign(income=20_000 + 37 * np.arange(N), partner=partner)
    with pytest.warns(PrivacyWarning, match=r"\['partner'\] hold participants' names"):
        out = publish(table, names[USER], identifiers=["shoe"])[1]
    assert out["shoe"].isna().all()
    assert set(out["partner"]) == {"alone", "club"}
    assert out["income"].median() == pytest.approx(table["income"].median(), rel=0.1)


def test_dates_as_whole_numbers_are_warned_of(publish):
    with pytest.warns(PrivacyWarning, match=r"\['day'\] hold whole numbers that look like codes"):
        publish(
            X[["km"]].assign(day=20_000_000 + np.arange(N) % 25 * 10_000 + 101 + np.arange(N) % 28)
        )


@pytest.mark.parametrize(("y", "pseudonyms"), [(Y, True), (USER % 2, False)])
def test_a_release_that_invites_a_test_between_people_warns(y, pseudonyms):
    model = SurrogateAnonymizer(max_epochs=1).fit(X[["km"]], y, USER)
    with pytest.warns(ResultWarning, match="effect that is not there.*CohortSynthesizer"):
        model.release(X[["km"]], y, USER, pseudonyms=pseudonyms)


def test_the_advice_for_a_continuous_y_works():
    y = X["km"]
    with pytest.raises(ValueError, match="continuous") as refusal:
        SurrogateAnonymizer().fit(X[["pulse"]], y, USER)
    label = eval(str(refusal.value).split("with y=")[1].split(" as the label")[0])
    model = SurrogateAnonymizer(max_epochs=1).fit(X[["pulse", "km"]], label, USER)
    assert model.transform(X[["pulse", "km"]], label, USER)["km"].corr(y) > 0.8
