"""The audit of people and time: their structure, copies of them, and the user's own analysis."""

import numpy as np
import pandas as pd
import pytest

from invariant_learn._audit import utility
from invariant_learn._audit.analysis import compare_estimates
from invariant_learn._audit.lookalikes import NEAR_PEOPLE, STRETCHES
from invariant_learn.exceptions import ResultWarning
from invariant_learn.metrics import audit_release

from ..synthesis.test_cohort import diary


def study(seed):
    table = diary(50, 30, seed)
    return table.assign(pulse=np.random.default_rng(seed).normal(70, 5, len(table)))


REAL = study(0).eval("person = person + 100")


def audited(table, **options):
    return audit_release(REAL, table, groups="person", time_column="day", synthetic=True, **options)


def verdicts(table):
    return audited(table).to_frame().set_index("test")["verdict"]


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_other_real_people_keep_the_structure_and_are_no_copies(seed):
    assert set(verdicts(study(seed))) == {"measured", "none found", "not tested"}


def test_rows_dealt_out_among_people_have_lost_them():
    table = study(1)
    table["person"] = table.groupby("day")["person"].transform(np.random.default_rng(0).permutation)
    audit = audited(table)
    found = audit.to_frame().set_index("test")["verdict"]
    assert found[utility.VARIANCE] == found[utility.LAG] == "differs"
    assert "Analyses of rows, and not of people" in repr(audit)


def test_the_real_people_with_a_little_noise_are_flagged():
    rng, table = np.random.default_rng(0), REAL.eval("person = person - 100")
    for name in "steps", "sleep", "pulse":
        table[name] += rng.normal(0, 0.1 * table[name].std(), len(table))
    assert set(verdicts(table)[[NEAR_PEOPLE, STRETCHES]]) == {"leak"}


def test_one_copied_stretch_is_flagged():
    table, series = study(1), ["steps", "sleep", "pulse"]
    rows = [t.index[t["person"] == t["person"].mode()[0]][:14] for t in (table, REAL)]
    table.loc[rows[0] + 5, series] = REAL.loc[rows[1], series].to_numpy()
    found = verdicts(table)
    assert (found[STRETCHES], found[NEAR_PEOPLE]) == ("leak", "none found")


def test_the_users_analysis_is_shown_for_both_tables():
    audit = audited(
        study(1).eval("pulse = pulse + 9"),
        analysis=lambda t: {"<pulse>": t["pulse"].mean(), "own": (1, 0, 2)},
    )
    pulse, own = audit.estimates.itertuples()
    assert pulse.real_low < 70 < pulse.real_high < pulse.released_low < 79 < pulse.released_high
    assert own[1:] == (1, 0, 2, 1, 0, 2, "same")
    assert "&lt;pulse&gt;" in audit.to_html()
    with pytest.warns(ResultWarning, match="not on the released one"):
        audited(study(1).drop(columns="age"), analysis=lambda t: t["age"].mean())


def test_its_intervals_count_people_and_not_rows():
    rng, people, held = np.random.default_rng(0), np.arange(30).repeat(20), []
    for _ in range(20):
        tables = [(pd.DataFrame({"x": rng.normal(size=30)[people]}), people) for _ in range(2)]
        found = compare_estimates(lambda t: t["x"].mean(), *tables, rng).iloc[0]
        held += [found[f"{side}_low"] < 0 < found[f"{side}_high"] for side in ("real", "released")]
        assert found["real_high"] - found["real_low"] < 1.4
    assert np.mean(held) >= 0.875


def test_the_control_does_not_depend_on_how_people_are_numbered():
    rng, person = np.random.default_rng(0), np.arange(400) // 2
    real = pd.DataFrame({"drug": person % 2, "sbp": rng.normal(140 - 20 * (person % 2), 8)})
    placebo = pd.DataFrame({"drug": 0, "sbp": rng.normal(140, 8, 400)})
    found = next(
        f for f in audit_release(real, placebo, groups=person).findings if "Distance" in f.test
    )
    assert found.value > 2 * found.control


@pytest.mark.parametrize("row", [0, 7])
def test_one_unreadable_date_does_not_stop_the_audit(row):
    real, other = (diary(20, 8, seed).astype({"day": str}) for seed in (0, 1))
    real.loc[row, "day"] = "unknown"
    audit = audit_release(real, other, groups="person", time_column="day", synthetic=True)
    assert utility.COURSE in {f.test for f in audit.findings if f.value >= 0}


def narrow(kind, n_people, n_visits, seed):
    """A study of one or two coarse columns."""
    rng = np.random.default_rng(seed)
    person, visit = np.divmod(np.arange(n_people * n_visits), n_visits)
    level, noise = rng.normal(size=n_people)[person], rng.normal(size=len(person))
    values = {
        "pressure": (130 + 15 * level + 8 * noise).round(),
        "score": level + 0.55 * noise,
        "weight": (70 + 9 * level + 0.45 * noise).round(),
        "event": level + noise > 2.2,
    }
    return pd.DataFrame({"person": person, "day": visit, kind: values[kind]})


def copies_found(real, table):
    audit = audit_release(real, table, groups="person", synthetic=True)
    return {f.test for f in audit.findings if f.verdict in ("leak", "slight") and "opie" in f.test}


@pytest.mark.parametrize(
    ("kind", "n_people", "n_visits", "seeds"),
    [
        ("pressure", 100, 4, (0, 1001)),
        ("weight", 12, 60, (102, 9002)),
        ("event", 30, 40, (146, 9046)),
        ("score", 30, 4, (20529, 40529)),
    ],
)
def test_strangers_are_no_copies_in_a_narrow_table(kind, n_people, n_visits, seeds):
    real, strangers = (narrow(kind, n_people, n_visits, seed) for seed in seeds)
    assert copies_found(real.eval("person = person + 500"), strangers) == set()


def test_copies_are_found_in_a_narrow_table():
    table = narrow("pressure", 100, 4, 0)
    real, noise = table.eval("person = person + 500"), np.random.default_rng(0).integers(-1, 2, 400)
    assert NEAR_PEOPLE in copies_found(real, table.assign(pressure=table["pressure"] + noise))
    table = narrow("weight", 12, 60, 2)
    assert "Exact copies" in copies_found(table, table.drop(columns="person").iloc[::-1])


def test_intervals_that_do_not_overlap_are_not_the_same_finding():
    real = {
        "tenfold": (2, 1, 3),
        "odds ratio": (2, 1.5, 3),
        "near": (2, 1, 3),
        "fall": (-2, -3, -1),
    }
    made = [(20, 19, 21), (0.5, 0.3, 0.7), (4, 2.5, 5), (-9, -10, -8)]
    tables = [
        (pd.DataFrame(t, columns=list(real)), np.arange(3)) for t in (real, np.transpose(made))
    ]
    found = compare_estimates(lambda table: table.T, *tables, np.random.default_rng(0))
    assert found["finding"].tolist() == ["differs", "differs", "same", "differs"]


def test_an_analysis_that_misses_a_column_is_told_what_the_people_are_called():
    with pytest.raises(ValueError, match="KeyError\\('id'\\).*group_column.*'person'\\]"):
        audited(study(1), analysis=lambda table: table["id"].nunique())
