"""The audit says what somebody who knows all the other participants can tell, and no more."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from invariant_learn._audit.insider import INSIDER, Sums
from invariant_learn._audit.study import CodedTable
from invariant_learn.metrics import audit_release

PERSON, VISIT = np.divmod(np.arange(900), 3)


def study(rng):
    return pd.DataFrame(rng.normal(size=(900, 2)), columns=["a", "b"]).assign(visit=VISIT)


def audit_of(make, **options):
    """Audit the table that ``make`` gives for a study and a fresh one of other people."""
    rng = np.random.default_rng(0)
    real = study(rng)

    def remake(rows):
        return make(real.iloc[rows], study(rng).sample(len(rows), random_state=rng)), None

    released = remake(np.arange(900))[0].sample(frac=1, random_state=0, ignore_index=True)
    settings = {"remake": remake, "synthetic": True, "time_column": "visit"} | options
    return audit_release(real, released, groups=PERSON, **settings)


def with_the_means_of_each_visit(real, others):
    moves = real.groupby("visit").mean() - others.groupby("visit").mean()
    return others.assign(**(others[["a", "b"]] + moves.loc[others["visit"]].to_numpy()))


def found_by_insider(audit):
    return next(finding for finding in audit.findings if finding.test == INSIDER)


@pytest.mark.parametrize(("n_remakes", "least"), [(12, 0.9), (6, 0.8)])
def test_exact_means_show_an_insider_what_the_other_attackers_miss(n_remakes, least):
    audit = audit_of(with_the_means_of_each_visit, n_remakes=n_remakes)
    assert found_by_insider(audit).value > least
    assert next(f for f in audit.findings if f.test == "Membership").value < 0.6
    assert audit.leaks == ()


def test_the_headline_says_so_and_is_never_green():
    audit = audit_of(with_the_means_of_each_visit)
    assert "not anonymous to somebody who knows" in repr(audit).splitlines()[0]
    assert "Can a participant be told from others? By an insider, yes." in repr(audit)
    assert 'class="headline slight"' in audit.to_html()


def test_a_table_of_other_people_shows_an_insider_nothing():
    audit = audit_of(lambda real, others: others)
    assert found_by_insider(audit).value == pytest.approx(0.5, abs=0.05)
    assert "not anonymous" not in repr(audit)


def test_with_too_few_tables_to_learn_from_the_insider_is_said_to_be_untried():
    audit = audit_of(with_the_means_of_each_visit, n_remakes=3)
    assert found_by_insider(audit).verdict == "not tested"
    assert "other participants was not tried" in " ".join(repr(audit).split())


@pytest.mark.parametrize("time_column", ["visit", None])
def test_the_sums_against_a_loop(time_column):
    table, labels = study(np.random.default_rng(0)), np.arange(900) % 2
    rows = CodedTable(table, labels, PERSON // 4)
    sums = Sums(rows, time_column, labelled=True)
    strata = VISIT if time_column else labels
    values = np.c_[np.ones(900), sums.encode(table)]
    slow = [
        [row[i] * row[j] for i in range(4) for j in range(i, 4)]
        + [value * (own == stratum) for stratum in np.unique(strata) for value in row]
        for row, own in zip(values, strata, strict=True)
    ]
    expected = pd.DataFrame(slow).groupby(rows.people).sum()
    assert_allclose(sums.of_people(rows, rows.people), expected, atol=1e-9)
