"""A study's conclusions, and the rules across a person's rows, survive in invented people."""

import numpy as np
import pandas as pd
import pytest

from invariant_learn import CohortSynthesizer, SurrogateAnonymizer
from invariant_learn._audit.analysis import conclusions
from invariant_learn._synthesis.cohort.inputs import within_domain
from invariant_learn._synthesis.cohort.matching import choose
from invariant_learn._synthesis.cohort.timeline import forgotten_time
from invariant_learn.metrics import audit_release

pytestmark = pytest.mark.filterwarnings("ignore::invariant_learn.exceptions.PrivacyWarning")


def trial(n_people, effect):
    """The arms are exactly ``effect`` apart at each visit."""
    rng = np.random.default_rng(0)
    person, visit = np.divmod(np.arange(n_people * len(effect)), len(effect))
    score = rng.normal(0, 0.7, n_people)[person] + rng.normal(0, 0.5, len(person))
    score -= pd.Series(score).groupby([person % 2, visit]).transform("mean").to_numpy()
    score += person % 2 * np.array(effect)[visit]
    arm = np.array(["placebo", "drug"])[person % 2]
    return pd.DataFrame({"visit": visit, "arm": arm, "score": score.round(2)}), person


def gaps(table):
    means = table.groupby(["visit", "arm"])["score"].mean().unstack()
    return (means["drug"] - means["placebo"]).tolist()


def test_an_effect_at_one_visit_is_kept_within_a_fraction_of_its_standard_error():
    X, person = trial(80, effect := [0, 0, 0.7, 0])  # the standard error is 0.19
    model = CohortSynthesizer("visit", random_state=0).fit(X, groups=person)
    assert gaps(model.sample(80, random_state=0)) == pytest.approx(effect, abs=0.06)


@pytest.mark.parametrize("effect", [[0, 0.3, 0.6, 0.9], [0, 0, 0.9, 0.9]])
def test_a_private_effect_comes_after_baseline(effect):
    X, person = trial(5000, effect)
    domain = {"visit": [0, 1, 2, 3], "arm": ["placebo", "drug"], "score": (-5, 6)}
    model = CohortSynthesizer("visit", epsilon=8, person_columns=["arm"], domain=domain)
    assert gaps(model.fit(X, groups=person).sample(8000)) == pytest.approx(effect, abs=0.18)


def test_a_private_crossover_keeps_its_effect_within_people():
    X, person = trial(3000, [0, 0])
    X["arm"] = np.where((person + X["visit"]) % 2, "drug", "placebo")
    X["score"] += 0.5 * (X["arm"] == "drug")
    domain = {"visit": [0, 1], "arm": ["placebo", "drug"], "score": (-5, 6)}
    table = CohortSynthesizer("visit", epsilon=8, domain=domain).fit(X, groups=person).sample(8000)
    scores = table.pivot_table("score", "person", "arm")
    assert (scores["drug"] - scores["placebo"]).mean() == pytest.approx(0.5, abs=0.12)


def test_surrogate_rows_refuse_a_trial():
    X, person = trial(40, [0, 1, 2])
    for table, y in (X, X.index % 2), (X.drop(columns="arm"), X["arm"]):
        with pytest.raises(ValueError, match="CohortSynthesizer\\('visit'\\)"):
            SurrogateAnonymizer().fit(table, y, person)


def test_choosing_takes_different_candidates_whose_errors_cancel():
    errors = np.random.default_rng(0).normal(size=(3000, 5))
    alone, pooled = (choose(errors, 100, shared_by) for shared_by in (1, 30))
    assert len(set(alone)) == len(set(pooled)) == 100
    assert (
        max(np.abs(errors[chosen].sum(0)).max() for chosen in (alone, pooled)) < 1
    )  # 10 by chance


@pytest.fixture(scope="module")
def follow_up():
    rng = np.random.default_rng(0)
    person, visit = np.divmod(np.arange(720), 6)
    table = pd.DataFrame({"person": person, "visit": visit, "died": rng.random(720) < 0.05})
    table["sbp"] = (rng.normal(130, 15, 120)[person] + rng.normal(0, 8, 720)).round()
    by_person = table.assign(new=rng.poisson(0.5, 720)).groupby("person")
    table = table.assign(
        baseline=by_person["sbp"].transform("first"), falls=by_person["new"].cumsum()
    )
    return table[by_person["died"].cumsum() - table["died"] == 0]


def test_rules_across_rows_are_found_kept_and_can_be_dropped(follow_up):
    model = CohortSynthesizer("visit", group_column="person", random_state=0).fit(follow_up)
    rules = ["nothing after died == True", "baseline == first(sbp)", "falls never falls"]
    assert set(rules) <= set(model.rules_)
    table = model.sample(1000, random_state=0)
    by_person = table.groupby("person")
    assert by_person["died"].any().mean() == pytest.approx(follow_up["died"].sum() / 120, abs=0.05)
    assert not by_person["died"].shift(fill_value=False).any()
    assert by_person["sbp"].first().equals(by_person["baseline"].first())
    assert by_person["falls"].diff().min() == 0
    assert model.set_params(rules=rules[:1]).fit(follow_up).rules_ == rules[:1]
    with pytest.raises(ValueError, match="do not keep the rules"):
        model.set_params(rules=["sbp never falls"]).fit(follow_up)


def test_a_private_fit_keeps_a_stated_death_and_refuses_a_rule_that_needs_the_data(follow_up):
    table, rules = follow_up[["person", "visit", "died"]], ["nothing after died == True"]
    domain = {"visit": list(range(6)), "died": [False, True]}
    model = CohortSynthesizer("visit", epsilon=200, domain=domain, group_column="person")
    by_person = model.set_params(rules=rules).fit(table).sample(1000).groupby("person")
    assert model.rules_ == rules
    assert by_person["died"].any().mean() > 0.1
    assert not by_person["died"].shift(fill_value=False).any()
    with pytest.raises(ValueError, match="cannot be kept"):
        model.set_params(rules=["died keeps step with visit"]).fit(table)


@pytest.mark.parametrize("time", ["visit", "start", "stop"])
def test_intervals_join_up_a_baseline_may_follow_a_screening_and_three_deaths_are_final(time):
    rng = np.random.default_rng(0)
    person, visit = np.divmod(np.arange(400), 5)
    days, sbp = pd.Series(rng.integers(20, 200, 400)), rng.normal(130, 15, 400).round()
    table = pd.DataFrame({"visit": visit, "sbp": sbp, "baseline": sbp[1::5][person]})
    table["stop"] = days.groupby(person).cumsum()
    table = table.assign(start=table["stop"] - days, died=person + 1 == visit, person=person)
    table = table[(person > 2) | (visit <= person + 1)].assign(
        died=lambda t: t.died & (t.person < 3)
    )
    model = CohortSynthesizer(time, group_column="person", random_state=0).fit(table)
    assert "nothing after died == True" in model.rules_
    invented = model.sample(80, random_state=0)
    by_person = invented.groupby("person")
    assert (invented["start"] - by_person["stop"].shift()).abs().max() == 0
    assert by_person["sbp"].nth(1).equals(by_person["baseline"].nth(1))


@pytest.mark.parametrize("time", ["visit", "date"])
def test_people_age_as_time_passes_and_visits_keep_their_distance(time):
    rng = np.random.default_rng(0)
    person, visit = np.divmod(np.arange(400), 5)
    days = 180 * visit + rng.integers(-20, 20, 400)
    dates = pd.Timestamp("2020") + pd.to_timedelta(rng.integers(700, size=80)[person] + days, "D")
    ages = np.floor(rng.uniform(30, 80, 80)[person] + days / 365.25)
    table = pd.DataFrame({"visit": visit, "date": dates, "age": ages, "first": ages[::5][person]})
    table["falls"] = pd.Series(rng.poisson(1, 400)).groupby(person).cumsum()
    model = CohortSynthesizer(time, random_state=0).fit(table, groups=person)
    assert f"age keeps step with {time}" in model.rules_
    assert f"falls keeps step with {time}" not in model.rules_
    invented = model.sample(80, random_state=0)
    steps = invented.groupby("person")[["age", "date"]].diff().dropna()
    assert set(steps["age"]) == {0, 1}
    assert steps["age"].mean() == pytest.approx(0.5, abs=0.05)
    assert steps["date"].dt.days.between(135, 225).mean() > 0.97
    assert (
        invented.groupby("person")["age"]
        .first()
        .eq(invented.groupby("person")["first"].max())
        .all()
    )


def test_a_forgotten_time_is_found_and_no_row_is_lost():
    X, person = trial(60, [0, 0, 0])
    model = CohortSynthesizer(random_state=0)
    assert not model.fit(X, groups=person).sample(60).duplicated(["person", "visit"]).any()
    eyes = pd.concat([X.assign(eye="left"), X.assign(eye="right")], ignore_index=True)
    model.set_params(time_column="visit").fit(eyes, groups=np.tile(person, 2))
    table = model.sample(60, random_state=0)
    assert len(table) == pytest.approx(len(eyes), rel=0.02)
    assert table.duplicated(["person", "visit", "eye"]).mean() < 0.02
    with pytest.raises(ValueError, match="1 rows have no 'visit'"):
        model.fit(X.assign(visit=X["visit"].mask(X.index == 3)), groups=person)


def test_a_time_is_found_or_asked_for_however_it_is_kept():
    X, person = trial(20, [0, 0, 0])

    def time_of(table, people=person):
        return forgotten_time(table, people, by_name=False)

    gap, dates = X.index == 3, pd.Timestamp("2024") + pd.to_timedelta(np.arange(60) * 9, "D")
    assert time_of(X.assign(visit=X["visit"].mask(gap))) == ["visit"]
    assert time_of(X.assign(visit=X["visit"].astype(str))) == ["visit"]
    assert time_of(pd.concat([X, X]), np.tile(person, 2)) == ["visit"]
    rest = X.drop(columns="visit")
    assert time_of(rest.assign(born=dates[person], seen=dates)) == ["seen"]
    assert time_of(rest.assign(born=dates[person])) == []
    with pytest.raises(ValueError, match="reset_index\\('visit'\\)"):
        time_of(X.set_index("visit"))
    table = CohortSynthesizer().fit(X.astype({"visit": str}), groups=person).sample(5)
    assert table["visit"].tolist() == [0, 1, 2] * 5


def test_both_rows_of_a_visit_are_kept_from_the_first_visit_to_a_death(follow_up):
    table = follow_up.loc[~follow_up["person"].isin(follow_up.query("died and visit == 0").person)]
    table = table.assign(visit=table["visit"] + 1, died=1 * table["died"])
    eyes = pd.concat([table.assign(eye=eye) for eye in "LR"])[["visit", "eye", "died", "person"]]
    model = CohortSynthesizer("visit", rules=["auto", "died < visit"], group_column="person")
    visits = model.fit(eyes).sample(100).groupby(["person", "visit"])["died"].agg(["size", "mean"])
    assert "nothing after died == 1" in model.rules_
    assert (visits["size"] == 2).mean() > 0.98
    assert set(visits["mean"]) == {0, 1}
    assert not visits["mean"].groupby("person").shift().any()


def test_a_domain_takes_no_code_for_a_value_and_no_list_for_a_range():
    table = pd.DataFrame({"score": [-999, -3, 50, 120], "note": ["n/a", "1", "2", "300"]})
    kept = within_domain(table, {"score": (0, 100), "note": (0, 100)}, None)
    assert kept.fillna(-1).to_numpy().T.tolist() == [[-1, 0, 50, 100], [-1, 1, 2, 100]]
    with pytest.raises(ValueError, match="A range is a tuple"):
        within_domain(table, {"score": [0, 100]}, None)


def test_real_rows_in_another_unit_are_copies():
    X, person = trial(60, [0, 0, 0])
    X = X.assign(pulse=np.random.default_rng(0).normal(70, 9, len(X)).round(1))
    copy = X.sample(frac=1, random_state=0, ignore_index=True)
    copy[["score", "pulse"]] = 10 * copy[["score", "pulse"]] + 500
    assert "Near copies" in [leak.test for leak in audit_release(X, copy, groups=person).leaks]


def test_a_domain_refuses_a_misspelt_column_and_repeats_no_visit():
    table, _ = trial(4, [0, 0, 0])
    with pytest.raises(ValueError, match="domain names \\['Score'\\]"):
        within_domain(table, {"Score": (0, 1)}, "visit")
    with pytest.raises(ValueError, match="4 rows have a 'visit' that is not in domain"):
        within_domain(table, {"visit": (0, 1)}, "visit")


def test_a_domain_without_epsilon_is_kept():
    X, person = trial(40, [0, 0, 0])
    model = CohortSynthesizer("visit", domain={"score": (-0.5, 1), "arm": ["drug"]})
    table = model.fit(X, groups=person).sample(40)
    assert table["score"].between(-0.5, 1).all()
    assert set(table["arm"].dropna()) == {"drug"}


def test_the_audit_says_of_each_term_whether_its_finding_is_the_same_lost_or_false():
    real = [(1, 2), (1, 2), (-1, 1), (1, 2), (-1, 1), (1, 2)]
    released = [(0.5, 3), (-1, 2), (1, 2), (-2, -1), (-2, 1), (np.nan, np.nan)]
    names = ["real_low", "real_high", "released_low", "released_high"]
    verdicts = conclusions(pd.DataFrame(np.hstack([real, released]), columns=names))
    assert verdicts.tolist() == ["same", "lost", "false", "false", "same", "not compared"]

    X, person = trial(60, [0, 2])
    shuffled = X.assign(score=X["score"].sample(frac=1, random_state=0).to_numpy())
    audit = audit_release(X, shuffled, groups=person, analysis=lambda table: gaps(table)[-1])
    assert audit.estimates["finding"].tolist() == ["lost"]
    assert "Forest plot" in audit.to_html()


@pytest.mark.parametrize("change", [{"income": 1.0}, {"age": 1}])
def test_only_equal_rows_are_exact_copies(change):
    rng, person = np.random.default_rng(0), np.arange(200) // 5
    real = pd.DataFrame(
        {"age": rng.integers(20, 80, 40)[person], "income": rng.lognormal(10, 1.5, 200).round(2)}
    )
    near = real.assign(**{name: real[name] + step for name, step in change.items()})
    for table, share in (near, 0), (real, 1):
        audit = audit_release(real, table, groups=person)
        assert audit.to_frame().set_index("test")["value"]["Exact copies"] == share
        assert any("copies" in finding.test for finding in audit.leaks)


def test_a_drug_that_works_for_one_sex_does_so_in_the_sample_with_arms_of_equal_size():
    rng = np.random.default_rng(0)
    person, visit = np.divmod(np.arange(480), 4)
    real = pd.DataFrame(
        {"visit": visit, "arm": person % 2, "sex": rng.integers(2, size=120)[person]}
    )
    real["dose"] = rng.integers(2, size=480)
    real["sbp"] = rng.normal(130, 10, 120)[person] + rng.normal(0, 8, 480)
    real["sbp"] -= real["sex"] * (5 * visit * real["arm"] + 8 * real["dose"])

    def effects(table):
        """Return those of the drug and of the dose within people, for each sex."""
        terms = table[["sbp", "visit", "dose"]].assign(drug=table["visit"] * table["arm"])
        terms = terms - terms.groupby(table["person"]).transform("mean")
        by_sex = [own.to_numpy() for _, own in terms.groupby(table["sex"])]
        return [np.linalg.lstsq(own[:, 1:], own[:, 0], rcond=None)[0][1:] for own in by_sex]

    model = CohortSynthesizer("visit", random_state=0).fit(real, groups=person)
    found, wanted = effects(model.sample(120, random_state=0)), effects(real.assign(person=person))
    assert np.abs(np.subtract(found, wanted)).max() < 1


def test_a_wage_that_levels_off_with_experience_does_so_in_the_sample():
    rng = np.random.default_rng(0)
    person, year = np.divmod(np.arange(400), 4)
    real = pd.DataFrame({"year": year, "experience": rng.integers(30, size=100)[person] + year})
    real["wage"] = rng.normal(0, 0.5, 100)[person] + rng.normal(0, 0.3, 400)
    real["wage"] += 0.15 * real["experience"] - 0.004 * real["experience"] ** 2
    table = CohortSynthesizer("year", random_state=0).fit(real, groups=person).sample(100, 0)
    found, wanted = (np.polyfit(own["experience"], own["wage"], 2)[0] for own in (table, real))
    assert found == pytest.approx(wanted, rel=0.2)
