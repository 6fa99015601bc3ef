"""The audit fails bad releases, passes a good one, and says what it could not measure."""

import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

from invariant_learn import Anonymizer, SurrogateAnonymizer
from invariant_learn._audit.values import OWN_VALUES
from invariant_learn.exceptions import PrivacyWarning
from invariant_learn.metrics import audit_release

from ..helpers import small
from ..synthesis.test_surrogate import system  # noqa: F401

N_PEOPLE = 12


def study(seed=0, each=110):
    """People differ a little in every column, and in how many rows of each label they have."""
    rng = np.random.default_rng(seed)
    user = np.arange(N_PEOPLE).repeat(each)
    y = (rng.random(len(user)) < np.linspace(0.3, 0.7, N_PEOPLE)[user]).astype(int)
    X = rng.normal(size=(len(user), 8)) + 0.8 * rng.normal(size=(N_PEOPLE, 8))[user]
    X[:, 0] += 8 * y
    return pd.DataFrame(X, columns=list("abcdefgh")), y, user


X, Y, USER = study()
ORDER = np.random.default_rng(1).permutation(len(Y))


def shuffled(table, **options):
    """Audit a table that follows X row by row, as it would be published."""
    table = table.iloc[ORDER].reset_index(drop=True)
    options = {"released_y": Y[ORDER], "released_groups": USER[ORDER]} | options
    return audit_release(options.pop("real", X), table, Y, USER, **options)


def synthetic(seed=0):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=X.shape) * 1.25
    values[:, 0] += 8 * Y
    return pd.DataFrame(values, columns=X.columns)


def leaks(audit):
    return {finding.test for finding in audit.leaks}


def figures(audit):
    return audit.to_frame().set_index("test")


def test_a_copy_is_flagged_however_it_comes():
    audit = audit_release(X, X, Y, USER)
    assert {"Exact copies", "Near copies", "Named from row order"} < leaks(audit)
    assert sum("given" in test for test in leaks(audit)) == 8
    assert "Do not publish" in repr(audit)
    anonymous = audit_release(X, X.assign(h=0).to_numpy()[ORDER], Y, USER)
    assert leaks(anonymous) == {"Near copies"}  # with a column blanked, no copy is exact
    assert "Named from row order" in leaks(audit_release(X, X.iloc[ORDER], Y, USER))


def test_real_rows_dealt_out_among_people_are_flagged():
    dealt = X.groupby(Y).sample(frac=1, random_state=0)
    dealt = dealt.set_axis(np.argsort(Y, kind="stable")).sort_index()
    assert leaks(shuffled(dealt)) == {"Exact copies", "Near copies"}


def test_lightly_noised_rows_are_flagged():
    found = leaks(shuffled(X + 0.1 * np.random.default_rng(0).normal(size=X.shape)))
    assert {"Near copies", "Named from 1 row, given their real rows"} < found
    assert "Exact copies" not in found


def test_codes_that_name_people_from_50_rows_are_flagged():
    model = small(Anonymizer, keep="signal", n_codes=16).fit(X, Y, groups=USER)
    codes = np.unique(model.transform(X), axis=0, return_inverse=True)[1].ravel()
    audit = shuffled(X.groupby(codes).transform("mean"))
    assert "Named from 50 rows, given an earlier release" in leaks(audit)
    value = figures(audit)["value"].filter(like="earlier release")
    assert value.iloc[2] > 2 * value.iloc[0]


@pytest.mark.parametrize("seed", range(4))
def test_no_false_alarm(seed):
    audit = shuffled(synthetic(seed), real=X.assign(age=USER**2), random_state=seed)
    risks = figures(audit).query("section == 'risk'").drop("Membership")
    assert set(risks["verdict"]) == {"none found"}
    assert risks[["control", "worst", "worst_control"]].notna().all(axis=None)
    assert risks.eval("low <= value <= high").all()


def test_one_exposed_person_is_a_leak():
    table = synthetic()
    table.loc[USER == 3, "b"] += 9
    found = figures(shuffled(table)).loc["Named from 1 row, given an earlier release"]
    assert (found["verdict"], found["worst"] > 0.9, found["value"] < 0.25) == ("leak", True, True)


def test_order_counts_and_names():
    table = synthetic().assign(label=Y)
    assert leaks(audit_release(X, table, Y, USER)) == {"Named from row order"}
    hidden = np.random.default_rng(0).permutation(N_PEOPLE) + 100
    assert leaks(shuffled(synthetic().assign(who=hidden[USER]))) == {"Named from counts alone"}
    assert "Named from the pseudonym" in leaks(shuffled(synthetic().assign(who=USER + 100)))
    named = table.assign(user=USER).iloc[ORDER].reset_index(drop=True)
    audit = audit_release(X.assign(label=Y, user=USER), named, "label", "user")
    assert "Named from the pseudonym" in leaks(audit)


def test_attributes_and_private_words():
    real = X.assign(sex=np.array(["f", "m"])[USER % 2], note=np.where(USER == 0, "mine", "ours"))
    table = synthetic().assign(note=real["note"].to_numpy()[ORDER])
    table["c"] += 2 * (USER % 2)
    found = leaks(shuffled(table, real=real))
    assert {"Inferred from 10 rows: sex", "Values that only one person has"} <= found
    own = np.where(USER == 0, 2, Y)
    audit = audit_release(X, synthetic()[::2].to_numpy(), own, USER, released_y=own[::2])
    assert leaks(audit) == {"Values that only one person has"}
    given = shuffled(table, attributes=pd.Series(USER % 2 * 30, name="age"))
    assert "Inferred from 10 rows: age" in leaks(given)


def test_a_few_real_rows_among_fresh_ones_are_flagged():
    table = synthetic()
    table.iloc[:2] = X.iloc[:2]
    assert leaks(shuffled(table)) == {"Exact copies"}


@pytest.mark.parametrize("kind", ["phone", "birthday", "salary"])
def test_a_persons_own_number_is_flagged_on_any_row(kind):
    rng = np.random.default_rng(0)
    own, others = {
        "phone": rng.integers(10**9, 10**10, (2, N_PEOPLE)),
        "birthday": rng.integers(10_000, size=(2, N_PEOPLE)).astype("M8[D]").astype("M8[s]"),
        "salary": rng.uniform(2e4, 9e4, (2, N_PEOPLE)).round(2),
    }[kind]
    real = X.assign(own=own[USER])
    assert leaks(shuffled(synthetic().assign(own=own[USER[ORDER]]), real=real)) == {OWN_VALUES}
    assert not leaks(shuffled(synthetic().assign(own=others[USER[ORDER]]), real=real))


def test_ages_that_match_by_chance_are_no_leak():
    ages = np.random.default_rng(0).integers(20, 60, len(Y))
    assert not leaks(shuffled(synthetic().assign(age=ages), real=X.assign(age=20 + 3 * USER)))


def test_private_text_is_found_under_another_name_and_case():
    address = pd.Series([f"person{u}@example.org" for u in USER])
    table = synthetic().assign(contact=address.str.upper().to_numpy()[ORDER])
    assert leaks(shuffled(table, real=X.assign(email=address))) == {OWN_VALUES}


def test_what_cannot_be_measured_is_not_called_good():
    audit = audit_release(X, synthetic().iloc[ORDER].to_numpy(), Y, USER)
    found = figures(audit)
    assert "incomplete" in repr(audit)
    for word in "Named", "Membership", "Accuracy":
        assert set(found.filter(like=word, axis=0)["verdict"]) == {"not tested"}
    assert found.query("verdict == 'not tested'")["value"].isna().all()
    few = figures(audit_release(X[USER < 2], X[USER < 2], groups=USER[USER < 2]))
    assert few.loc["Named from all rows, given their real rows", "verdict"] == "too few to tell"


def test_use_and_membership_come_from_people_who_were_held_out():
    seen = []

    def copy(rows):
        seen.append(set(USER[rows]))
        return X.iloc[rows], 1 - Y[rows]

    found = figures(shuffled(X, remake=copy))
    assert [len(people) for people in seen] == [8] * 6  # after which the leak is plain
    assert not set.intersection(*seen[:3])
    assert found.iloc[0]["value"] < 0.05 < 0.95 < found.iloc[0]["control"]
    assert found.loc["Membership", "value"] > 0.8

    others, labels, people = study(seed=1)
    found = figures(shuffled(X, holdout=(others, labels, people + 50)))
    assert (found.iloc[0]["value"] > 0.95, found.loc["Membership", "verdict"]) == (True, "leak")
    with pytest.raises(ValueError, match="also in real"):
        shuffled(X, holdout=(others, labels, people))


@pytest.mark.usefixtures("system")
def test_a_surrogate_release_names_nobody_and_a_careless_one_does():
    model = SurrogateAnonymizer(max_epochs=1, random_state=0).fit(X, Y, USER)
    audit = model.release(X, Y, USER, pseudonyms=True).audit
    assert all(test.startswith("Membership") for test in leaks(audit))
    assert [finding.test for finding in audit.not_tested] == ["Inference of other attributes"]
    assert audit.findings[0].value > 0.95
    careless = model.release(X, Y, USER, pseudonyms=True, rows_per_person="all").audit
    assert {t for t in leaks(careless) if "Membership" not in t} == {"Named from counts alone"}
    three = USER < 3
    with pytest.warns(PrivacyWarning, match="could not be made again"):
        audit = model.release(X[three], Y[three], USER[three]).audit
    assert "Membership" in [finding.test for finding in audit.not_tested]
    assert repr(audit).startswith("This audit is incomplete")


def test_the_audit_of_a_release_says_when_the_table_was_edited():
    release = SurrogateAnonymizer(max_epochs=1).fit(X, Y, USER).release(X, Y, USER)
    release.table[["b", "user"]] = np.c_[X["b"], USER]
    with pytest.warns(PrivacyWarning, match="was edited"):
        audit = release.audit
    assert audit.covers(release.table)
    assert (audit.guarantees, "was edited" in audit.to_html()) == ((), True)


def test_the_page_names_nobody_and_keeps_text_as_text(tmp_path):
    evil = "<script>alert(1)</script>"
    names = np.array([f"Patient{u}" for u in USER])
    real = X.rename(columns={"a": evil}).assign(kind=np.where(Y, "<img src=x>", "é"), name=names)
    real = real.assign(**{f"{evil}2": USER * 1.5, "b": X["b"].mask(USER == 0, 987654.0)})
    audit = audit_release(real, real.assign(**{f"<b>{evil}": 1}), np.where(Y, evil, "x"), names)
    audit.to_html(tmp_path / "audit.html")
    page, tags = (tmp_path / "audit.html").read_text(encoding="utf-8"), []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append(tag)
    parser.feed(page)
    assert page == audit.to_html()
    assert not {"script", "img", "link", "iframe"} & set(tags)
    assert tags.count("figure") == real.shape[1] + 3
    assert "&lt;img src=x&gt;" in page
    assert not re.search(r"Patient|987654|98\d000|://", page + repr(audit))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": None}, "Pass groups"),
        ({"groups": "user"}, "not among the columns"),
        ({"released": X.add_prefix("x")}, "none of the real columns"),
        ({"released": X.assign(a="text")}, "text in released"),
        ({"released": np.zeros((9, 2, 2))}, "window_features"),
        ({"released_groups": USER + 100}, "pseudonyms="),
        ({"attributes": ["age"]}, "not columns of real"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        audit_release(**{"real": X, "released": X, "y": Y, "groups": USER} | options)
