"""The audit finds who took part where a table shows it, only there, and says so first."""

import re

import numpy as np
import pandas as pd
import pytest

from invariant_learn import SurrogateAnonymizer, __version__
from invariant_learn._audit import holdout
from invariant_learn._audit.membership import _true_positives
from invariant_learn._audit.study import read
from invariant_learn.exceptions import PrivacyWarning
from invariant_learn.metrics import audit_release

USER = np.arange(18).repeat(20)


def people(rng, n_people=18):
    own = rng.normal(size=(n_people, 12)).repeat(20, axis=0)
    return pd.DataFrame(own + rng.normal(size=own.shape)).add_prefix("x")


def normal_like(table, rng):
    """Return rows that have nothing of a table but its means and covariances."""
    return pd.DataFrame(
        rng.multivariate_normal(table.mean(), table.cov(), 400), columns=table.columns
    )


def membership(seed, remake=None, outsiders=False, source=None):
    rng = np.random.default_rng(seed)
    real = people(rng)
    released = normal_like(real if source is None else source(rng), rng)
    study = read(real, released, None, USER, None, None, None, True)
    others = study.like_real(people(rng), None, USER) if outsiders else None
    again = remake and (lambda rows: (normal_like(remake(real.iloc[rows], rng), rng), None))
    return holdout.on_outsiders(study, others, again, 6, None, rng)[1][:4]


@pytest.mark.parametrize("how", [{"remake": lambda rows, rng: rows}, {"outsiders": True}])
def test_means_and_covariances_of_few_people_show_who_they_were(how):
    for seed in range(3):
        informed, found, plain, _ = membership(seed, **how)
        assert (informed.verdict, informed.value > 0.9) == ("leak", True)
        assert informed.value >= plain.value
        assert found.value > 0.3


@pytest.mark.parametrize("how", [{"remake": lambda rows, rng: people(rng)}, {"outsiders": True}])
def test_a_table_of_other_people_raises_no_alarm(how):
    found = [membership(seed, source=people, **how) for seed in range(10)]
    assert not {f.verdict for own in found for f in own} & {"leak", "slight"}
    assert np.mean([own[0].low <= 0.5 for own in found]) >= 0.9


def test_those_found_at_few_false_alarms_against_counting():
    rng = np.random.default_rng(0)
    ranks, truths = rng.integers(30, size=80), rng.random((20, 80)) < 0.6
    slow = [(ranks[own] > np.sort(ranks[~own])[-3]).sum() for own in truths]
    assert _true_positives(ranks, truths, 2).tolist() == slow


def test_without_outsiders_the_main_risk_is_said_to_be_untested():
    rng = np.random.default_rng(0)
    audit = audit_release(people(rng), normal_like(people(rng), rng), groups=USER, synthetic=True)
    assert audit.leaks == ()
    assert "the main risk, who took part, was not tested" in repr(audit).splitlines()[0]
    assert 'class="headline open"' in audit.to_html()


def test_the_page_answers_first_folds_the_rest_and_keeps_a_record():
    X, y = people(np.random.default_rng(0)), np.arange(len(USER)) % 2
    with pytest.warns(PrivacyWarning, match="18 people are too few for 12 columns"):
        release = SurrogateAnonymizer(max_epochs=1).fit(X, y, USER).release(X, y, USER)
    audit = release.audit
    first, rest = audit.to_html().split("<h2>Risk</h2>")
    assert re.findall(r'<b class="(\w+)">', first) == ["clear", "leak", "open"]
    assert "This synthetic table leaks who took part" in first
    assert "none found" not in rest.split("<details>")[0]
    assert "worst-off" not in first + rest
    assert all(text in rest for text in (audit.checksum, audit.date, __version__, "keep=label"))
    assert audit.covers(release.table)
    assert not audit.covers(release.table[1:])
