"""Invented people have the structure of the real ones, and none of them is a real one."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.stats import truncnorm, ttest_ind

from invariant_learn import CohortSynthesizer
from invariant_learn._audit.findings import LEAK, SLIGHT
from invariant_learn._data.kinds import parse_dates
from invariant_learn._synthesis.cohort import persons, regression
from invariant_learn._synthesis.cohort.regression import truncated_moments
from invariant_learn.exceptions import PrivacyWarning
from invariant_learn.metrics import audit_release

from .test_surrogate import system  # noqa: F401
from .test_surrogate_tables import USER, mixed

pytestmark = pytest.mark.usefixtures("system")


def diary(n_people=60, n_days=14, seed=0):
    """Steps have a level for each person, a lag and lazy Sundays. People miss days and drop out."""
    rng = np.random.default_rng(seed)
    person, day = np.divmod(np.arange(n_people * n_days), n_days)
    treated, level = rng.permutation(n_people)[person] % 2, rng.normal(size=n_people)[person]
    shocks = pd.Series(rng.normal(size=len(day)))
    active = level + 0.7 * (shocks + shocks.shift(fill_value=0)) - 1.5 * (day % 7 == 6)
    table = pd.DataFrame(
        {
            "person": person,
            "day": pd.Timestamp("2025-03-03") + pd.to_timedelta(day, "D"),
            "arm": np.array(["control", "treated"])[treated],
            "age": rng.integers(20, 70, n_people)[person],
            "steps": np.exp(8.7 + 0.3 * active).round().astype(int),
            "sleep": (7 + 0.4 * level + day / 10 + rng.normal(size=len(day))).round(1),
        }
    )
    table.loc[rng.random(len(day)) < 0.15, "sleep"] = np.nan
    stays = day < rng.integers(n_days // 2, 2 * n_days, n_people)[person]
    return table[stays & (rng.random(len(day)) > 0.08)].reset_index(drop=True)


REAL = diary()


def fitted(table=REAL, time_column="day", **settings):
    return CohortSynthesizer(time_column, group_column="person", random_state=0, **settings).fit(
        table
    )


@pytest.fixture(scope="module")
def model():
    return fitted()


def figures(table):
    steps = np.log(table["steps"].clip(lower=500))
    own = steps - steps.groupby(table["person"]).transform("mean")
    means = table.assign(steps=steps).groupby("person")[["steps", "sleep"]].mean()
    return {
        "share between people": 1 - own.var() / steps.var(),
        "between": means.corr().iloc[0, 1],
        "lag": own.corr(own.groupby(table["person"]).shift()),
        "Sundays": own[table["day"].dt.weekday == 6].mean() / steps.std(),
        "course": table["sleep"].corr(table["day"].dt.day),
        "missing": table["sleep"].isna().mean(),
        "rows": len(table) / len(means) / 14,
    }


def test_invented_people_have_the_structure_of_the_real_ones(model):
    table = model.sample(200)
    assert table.dtypes.equals(REAL.dtypes)
    assert table["person"].unique().tolist() == list(range(200))
    assert model.person_columns_ == ["arm", "age"]
    each = table.groupby("person")
    assert each[["arm", "age"]].nunique().max(axis=None) == 1
    assert each["day"].diff().min() == pd.Timedelta(1, "D") < each["day"].diff().max()
    assert figures(table) == pytest.approx(figures(REAL), abs=0.09)


@pytest.mark.parametrize("names", [["sit", "run", "row", "walk"], [2, 0, 3, 1]])
def test_an_activity_keeps_its_clusters_as_the_last_column_and_as_a_code(names):
    rng, activity = np.random.default_rng(0), np.arange(800) % 4
    X = pd.DataFrame(6 * np.eye(4)[activity] + rng.normal(size=(800, 4)), columns=[*"abcd"])
    table = fitted(X.assign(activity=np.take(names, activity), person=np.arange(800) // 40), None)
    table = table.sample(20, random_state=0)
    named = np.take(names, table[[*"abcd"]].to_numpy().argmax(1))
    assert np.mean(named == table["activity"]) > 0.87


def test_visits_keep_their_windows_and_nobody_loses_a_baseline():
    rng, (person, visit) = np.random.default_rng(0), np.divmod(np.arange(600), 5)
    day = np.array([-14, 0, 28, 84, 168])[visit] + rng.integers(-4, 5, 600) * (visit != 1)
    real = pd.DataFrame({"person": person, "visit": np.array([*"abcde"])[visit], "day": day})
    table = fitted(real.assign(sbp=rng.normal(140, 9, 600))).sample(120, random_state=0)
    assert table["visit"].value_counts().min() > 112
    assert set(table.query("visit == 'b'")["day"]) == {0}
    assert table.groupby("person")["day"].diff().min() > 0


@pytest.mark.parametrize("rules", ["auto", []])
def test_nights_follow_their_date(rules):
    rng, real = np.random.default_rng(0), REAL[["person", "day"]].copy()
    real["day"] += pd.to_timedelta(real["person"] % 40, "D")
    real["minutes"] = rng.integers(360, 540, len(real))
    real["bed"] = real["day"] + pd.to_timedelta(rng.integers(-120, 90, len(real)), "min")
    real["wake"] = real["bed"] + pd.to_timedelta(real["minutes"], "min")
    table = fitted(real.assign(weekday=real["day"].dt.day_name()), rules=rules).sample(60, 0)
    assert len(table) > 0.9 * len(real)
    assert (table["bed"] - table["day"]).abs().max() < pd.Timedelta(2.5, "h")
    assert (table["wake"] - table["bed"]).dt.total_seconds().between(5.5 * 3600, 10 * 3600).all()


@pytest.mark.parametrize("pattern", ["%d/%m/%Y", "%m/%d/%Y", "%Y-%m-%d %H:%M:%S%z"])
@pytest.mark.parametrize("later", [-2, 21])
def test_dates_as_text_may_begin_with_the_day_or_cross_a_change_of_clocks(pattern, later):
    real = diary(20, 8)
    days = (real["day"] + pd.Timedelta(later, "D")).dt.tz_localize("Europe/Berlin")
    table = fitted(real.assign(day=days.dt.strftime(pattern))).sample(20, random_state=0)
    gaps = pd.to_datetime(table["day"], format=pattern, utc=True).groupby(table["person"]).diff()
    assert gaps.dropna().between(pd.Timedelta(22, "h"), pd.Timedelta(8, "D")).all()
    assert parse_dates(days.dt.strftime(pattern))[0] == pattern


def test_a_sample_repeats_only_with_a_seed_and_after_a_pickle(model):
    saved = pickle.dumps(model)
    assert b"_privacy" not in saved
    assert pickle.loads(saved).sample(20, random_state=1).equals(model.sample(20, random_state=1))
    assert not model.sample(20).equals(model.sample(20))


def test_a_test_between_people_finds_what_it_finds_on_the_real_ones():
    def t_value(table):
        means = table.groupby(["arm", "person"])["steps"].mean()
        return ttest_ind(means["control"], means["treated"]).statistic

    studies = [diary(40, 7, seed) for seed in range(6)]
    errors = [t_value(fitted(real).sample(40)) - t_value(real) for real in studies]
    assert np.sqrt(np.mean(np.square(errors))) < 0.65  # about 0.35, and 1 for a plain sample


@pytest.mark.parametrize("kind", ["days", "fractions", "text", "zoned"])
def test_irregular_times_stay_in_order_and_unique(kind):
    rng, real = np.random.default_rng(0), REAL[["person", "steps"]]
    days = pd.Series(rng.integers(3, 40, len(real))).groupby(real["person"]).cumsum()
    hours = pd.to_timedelta(24 * days + rng.integers(9, 17, len(real)), "h")
    times = {
        "days": days,
        "fractions": days + rng.random(len(real)),
        "text": (pd.Timestamp("2025") + hours).dt.strftime("%Y-%m-%d"),
        "zoned": (pd.Timestamp("2025") + hours).dt.tz_localize("Europe/Rome"),
    }[kind]
    table = fitted(real.assign(day=times).sample(frac=1, random_state=0)).sample(60)
    assert table["day"].dtype == times.dtype
    found = pd.to_datetime(table["day"]) if kind == "text" else table["day"]
    gaps = found.groupby(table["person"]).diff().dropna()
    gaps = gaps if kind in ("days", "fractions") else gaps / pd.Timedelta(1, "D")
    assert (gaps.min() > 0, gaps.median()) == (True, pytest.approx(21, abs=4))
    assert kind != "zoned" or found.dt.hour.between(9, 16).all()


def test_every_type_comes_back_as_itself_without_a_time():
    X = mixed()[:400]
    table = CohortSynthesizer(random_state=0).fit(X, X["z"].rename("y"), USER[:400]).sample(15)
    assert table.dtypes.iloc[1:-1].equals(X.dtypes)
    assert table["y"].corr(table["z"]) > 0.95
    assert (table[X.columns].isna().mean() - X.isna().mean()).abs().max() < 0.06


def test_an_array_with_one_row_for_each_person():
    X = np.random.default_rng(0).multivariate_normal([0, 5], [[1, 0.8], [0.8, 1]], 150)
    with pytest.warns(PrivacyWarning, match="pass the person as groups"):
        table = CohortSynthesizer().fit(X, groups=np.arange(150)).sample(150)
    assert table.shape == (150, 3)
    assert table["x0"].corr(table["x1"]) == pytest.approx(np.corrcoef(X.T)[0, 1], abs=0.06)


@pytest.mark.parametrize(
    ("settings", "table", "message"),
    [
        ({"time_column": "date"}, REAL, "time_column names"),
        ({"time_column": "arm"}, REAL, "not dates of one format"),
        ({"person_columns": ["day"]}, REAL, "cannot be one of person_columns"),
        ({}, REAL[REAL["person"] < 2], "needs min_people=3"),
        ({}, REAL.assign(sleep=np.inf), "infinity in column 'sleep'"),
    ],
)
def test_a_refusal_names_the_cause_and_leaves_the_last_fit(model, settings, table, message):
    copy = pickle.loads(pickle.dumps(model))
    with pytest.raises(ValueError, match=message):
        copy.set_params(**settings).fit(table)
    assert copy.sample(5, random_state=0).equals(model.sample(5, random_state=0))


def test_a_release_has_an_audit_of_people_and_a_deposit(tmp_path):
    real = diary(12, 14)
    with pytest.warns(PrivacyWarning, match="12 people are too few"):
        release = fitted(real).release(real, analysis=lambda table: table["steps"].median())
    audit = release.audit
    assert release.table["person"].nunique() == 12
    # Of so few people, about one draw in fifty has somebody very like a real one.
    assert all(f.test.startswith(("Membership", "Near copies of people")) for f in audit.leaks)
    assert "Membership" not in [finding.test for finding in audit.not_tested]
    assert "An insider, who knows all the other participants, is right" in " ".join(
        str(audit).split()
    )
    assert audit.estimates.eval("real_low < released < real_high").all()
    accept = ["Membership", *(finding.test for finding in audit.leaks)]
    sheet = (release.save(tmp_path, accept=accept) / "README.md").read_text("utf-8")
    assert all(text in sheet for text in ("synthetic", "12 real people", "Mixed models"))


def test_the_audit_flags_a_model_that_has_learned_its_people_by_heart(monkeypatch):
    rng, who = np.random.default_rng(0), np.arange(24).repeat(3)
    real, others = (
        pd.DataFrame(rng.normal(size=(24, 24))[who]).add_prefix("x").assign(person=who + start)
        for start in (100, 200)
    )

    def verdicts():
        table = fitted(real, None).sample(48, random_state=0)
        audit = audit_release(real, table, groups="person", holdout=others, synthetic=True)
        return {finding.test: finding.verdict for finding in audit.findings}

    assert verdicts()["Near copies of people"] not in (SLIGHT, LEAK)
    monkeypatch.setattr(persons, "FEWEST_FOR_NETWORK", 0)
    monkeypatch.setattr(persons, "_NOISE", 0)
    for name, value in {"HELD_OUT": 0, "MOST_STEPS": 300, "_DECAY": 0, "_RATE": 0.01}.items():
        monkeypatch.setattr(regression, name, value)
    found = verdicts()
    assert found["Near copies of people"] in (SLIGHT, LEAK)
    assert found["Membership"] == LEAK


def test_truncated_moments_against_scipy():
    low, high = np.array([-30, -1, 0.3, 6]), np.array([-4, 2, 0.5, 30])
    assert np.allclose(truncated_moments(low, high), truncnorm.stats(low, high), atol=1e-6)
