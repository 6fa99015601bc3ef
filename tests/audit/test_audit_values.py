"""Names and personal values are found wherever they are, and the page gives none away."""

import re

import numpy as np
import pandas as pd
import pytest

from invariant_learn._audit.study import read
from invariant_learn._audit.values import own_values
from invariant_learn.metrics import audit_release

N = 14
USER = np.arange(N).repeat(10)
NAMES = np.array([f"Volunteer {letter * 3}" for letter in "abcdefghijklmn"])


def people(seed):
    rng = np.random.default_rng(seed)
    each = pd.DataFrame(
        {
            "phone": rng.integers(2 * 10**9, 10**10, N),
            "born": pd.Timestamp("1960") + pd.to_timedelta(rng.integers(14_000, size=N), "D"),
            "kilos": rng.integers(120, 220, N) * 0.45359237,
            "salary": 1000 * rng.integers(20, 90, N),
            "home": rng.uniform(48, 49, N).round(5),
        }
    )
    rows = each.iloc[USER].reset_index(drop=True)
    return rows.assign(pulse=rng.normal(70, 9, len(USER)), steps=rng.poisson(900, len(USER)))


REAL, FRESH = people(0), people(1)
PHONES = REAL["phone"].to_numpy()


def verdict(released, real=REAL, groups=NAMES[USER]):
    released = released.sample(frac=1, random_state=0, ignore_index=released.index.name is None)
    return own_values(
        read(real, released, None, groups, None, None, None, None), real.index
    ).verdict


def with_two_phones(table):
    return table.assign(phone=np.where(USER < 2, PHONES, table["phone"]))


@pytest.mark.parametrize(
    "released",
    [
        FRESH.set_axis(pd.Index(NAMES[USER], name="who")),
        FRESH.assign(note=np.where(USER == 3, "rang VOLUNTEER_DDD at noon", "")),
        FRESH.assign(note=np.where(USER == 3, "Ddd, Volunteer", "")),
        FRESH.assign(note=np.where(USER == 3, "volunteerddd@example.org", "")),
        FRESH.assign(**{"pulse of Volunteer aaa": 1}),
        FRESH.assign(arm=pd.Categorical(["x"] * len(USER), ["x", NAMES[0]])),
        FRESH.assign(contact=PHONES.astype(float)),
        FRESH.assign(contact=[f"call +1 ({p // 10**7}) {p % 10**7:07d}" for p in PHONES]),
        FRESH.set_axis(pd.Index(PHONES, name="key")),
        FRESH.assign(day=REAL["born"]),
        FRESH.assign(x=REAL["home"].astype(np.float32)),
        with_two_phones(FRESH),
    ],
)
def test_a_name_or_personal_value_is_found_anywhere(released):
    assert verdict(released) == "leak"


def test_identifiers_are_found_wherever_the_real_table_has_them():
    assert verdict(FRESH.assign(x=NAMES[USER]), REAL.set_axis(NAMES[USER]), USER) == "leak"
    spelled = REAL.drop(columns="phone").assign(tel=[f"{p:,}".replace(",", "-") for p in PHONES])
    assert verdict(with_two_phones(FRESH), spelled) == "leak"
    for ids in 101 + USER, 4_000_000_001 + USER:
        assert verdict(FRESH.assign(x=ids), groups=ids) == "leak"


@pytest.mark.parametrize("seed", range(1, 21))
def test_other_peoples_values_are_no_leak(seed):
    assert verdict(people(seed).assign(person=USER), groups=USER + 1) == "none found"


def test_weights_to_a_tenth_are_no_leak_because_a_few_have_two_decimals():
    rng, person = np.random.default_rng(0), np.arange(1500)
    real, fresh = (
        pd.DataFrame({"pulse": rng.normal(size=1500), "kg": rng.normal(80, 25, 1500).round(1)})
        for _ in range(2)
    )
    real.loc[:40, "kg"] += 0.01
    assert verdict(fresh, real, person) == "none found"
    assert verdict(fresh.assign(kg=real["kg"]), real, person) == "leak"


def test_a_short_name_that_is_also_an_ordinary_word_is_no_leak():
    names = np.array(["Max", *NAMES[1:]])[USER]
    assert verdict(FRESH.assign(max_pulse=1), REAL.assign(max_pulse=1), names) == "none found"
    assert verdict(FRESH.assign(by="Max"), groups=names) == "leak"


def test_the_page_prints_nothing_that_was_blanked_and_no_range_of_one_person():
    rng, five = np.random.default_rng(0), USER < 5
    homes = np.array([11.1, 22.2, 33.3712, 44.4, 55.5])[USER[five]] + rng.normal(0, 1e-5, 50)
    real = REAL[five].assign(home=homes, ward=np.tile(["north", "south"], 25), carer="a@b.org")
    released = real.assign(ward=None, home=rng.uniform(10, 60, 50), phone=0)
    page = audit_release(real, released, groups=USER[five], min_people=2).to_html()
    assert not re.search(r"north|a@b|\d{10}<", page)
    assert "33.37" not in audit_release(real, released, groups=USER[five]).to_html()
