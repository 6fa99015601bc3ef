"""What `Release.save` hands over."""

import ast
import csv
import io
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from invariant_learn import CohortSynthesizer, SurrogateAnonymizer
from invariant_learn._audit.findings import Finding
from invariant_learn._audit.result import ReleaseAudit, checksum
from invariant_learn._synthesis.cohort.estimator import describe, describe_private
from invariant_learn._synthesis.deposit import Description, as_text, write
from invariant_learn._synthesis.release import Release
from invariant_learn.exceptions import PrivacyWarning
from invariant_learn.metrics import audit_release

rng = np.random.default_rng(0)
PERSON = np.repeat([f"patient{i}" for i in range(23)], 6)
X = pd.DataFrame({"day": np.tile(np.arange(6), 23), "=score": rng.normal(size=138).round(2)})
FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =A1", "\t=A1", "\r=A1", "a;=A1;", "a\n=A1", '"=A1']


PROVEN = describe_private(1234, True, {}, "The bound is epsilon 1.", is_noise=False, rows_each=6)


def saved(table, folder, description=PROVEN):
    release = Release(
        table, lambda *_: pytest.fail("The proof is the gate."), description=description
    )
    return release.save(folder) / "table.csv", (folder / "README.md").read_text("utf-8")


@pytest.mark.parametrize("kind", ["cohort", "surrogate"])
def test_a_release_is_saved_as_its_table_and_a_sheet_and_nothing_else(kind, tmp_path):
    if kind == "cohort":
        release = CohortSynthesizer("day").fit(X, groups=PERSON).release(X, groups=PERSON)
    else:
        y = np.zeros(len(X), dtype=int)
        release = SurrogateAnonymizer().fit(X, y, PERSON).release(X, y, PERSON)
    accept = ["Membership", *(leak.test for leak in release.audit.leaks)]
    folder = release.save(tmp_path / "new" / "deposit", accept=accept)
    assert sorted(file.name for file in folder.iterdir()) == ["README.md", "table.csv"]
    read = pd.read_csv(folder / "table.csv").rename(columns={"'=score": "=score"})
    pd.testing.assert_frame_equal(read, release.table, check_dtype=False)
    sheet = (folder / "README.md").read_text("utf-8")
    for words in (
        "is synthetic",
        "23 real people",
        "`day`",
        "not support",
        "`Membership`",
        "from 0 to 5; none missing",
    ):
        assert words in sheet
    assert "patient" not in sheet
    assert ("Mixed models" in sheet.partition("not support")[0]) == (kind == "cohort")


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_no_cell_is_a_formula_whatever_the_separator(dtype, tmp_path):
    table = pd.DataFrame({name: pd.Series(FORMULAS, dtype=dtype) for name in FORMULAS})
    table["wait"] = pd.Timedelta(hours=-1)
    file, sheet = saved(table, tmp_path)
    for separator in ",;\t":
        rows = csv.reader(io.StringIO(file.read_bytes().decode(), newline=""), delimiter=separator)
        assert [c for row in rows for c in row if c.strip().startswith(tuple("=+-@"))] == []
    assert pd.read_csv(file).shape == table.shape
    assert "apostrophe" in sheet


def test_different_texts_stay_different():
    texts = {"".join(rng.choice(list("'=-1a; "), size)) for size in rng.integers(1, 6, 5000)}
    assert len({as_text(text) for text in texts}) == len(texts)


def test_all_else_is_read_back_as_it_was_in_the_way_that_the_sheet_says(tmp_path):
    table = pd.DataFrame(
        {
            "change": [-1.5, -2e-30, np.nan, 0.1],
            "count": [-1, 2, -3, 4],
            "text": ["-3.5", "-", "NA", 'a=b, "c"\nd'],
            "année": ["é", None, "'tis", "a-b@c"],
            "yes": [True, False, True, True],
        }
    )
    file, sheet = saved(table, tmp_path)
    assert 'keep_default_na=False, na_values=""' in sheet
    assert "apostrophe" not in sheet
    pd.testing.assert_frame_equal(pd.read_csv(file, keep_default_na=False, na_values=""), table)
    assert file.read_bytes().startswith(b"\xef\xbb\xbf")


def test_a_header_is_code_in_the_sheet(tmp_path):
    headers = ["<img src=x>", "a`[b](c)``", "x\n# Anonymous", "\u202eabc", ("a", 1)]
    sheet = saved(pd.DataFrame([range(5)], columns=headers), tmp_path)[1]
    listed = sheet.partition("## Columns")[2].partition("## Reading")[0].strip()
    lines = re.sub(r"(`+)(?!`).*?(?<!`)\1(?!`)", "_", listed).split("\n")
    assert lines == [f"- _: whole numbers; from {i} to {i}; none missing" for i in range(5)]
    assert listed.replace("\n", "").isprintable()


def test_with_a_guarantee_the_sheet_states_it_and_no_exact_count(tmp_path):
    noise = describe_private(30, True, {}, "A bound.", is_noise=True, rows_each=1)
    sheet = saved(X, tmp_path / "noise", noise)[1]
    assert "mostly noise" in sheet
    assert "Distributions" not in sheet
    assert "for each id, and not for that person" in sheet
    sheet = saved(X, tmp_path)[1]
    assert "about 1,234 real people" in sheet
    assert "The bound is epsilon 1." in sheet
    assert "Nothing proves" not in sheet
    with pytest.raises(ValueError, match="exact number of people"):
        Description("", True, 1234, guarantee="A bound.")


def test_an_edit_is_audited_and_promised_nothing(tmp_path):
    release = Release(
        X + 0.5, lambda table, _: audit_release(X, table, groups=PERSON), description=PROVEN
    )
    release.table["name"] = PERSON
    with pytest.raises(ValueError, match="Membership could not be tested") as refusal:
        release.save(tmp_path)
    accept = ast.literal_eval(re.search(r"accept=(.*)\)", str(refusal.value))[1])
    assert len(accept) > 1
    with pytest.warns(PrivacyWarning, match="was edited"):
        sheet = (release.save(tmp_path, accept=accept) / "README.md").read_text("utf-8")
    assert "was edited" in sheet
    assert "epsilon 1" not in sheet
    assert "is synthetic" not in sheet


def test_a_leak_is_saved_only_if_each_finding_is_accepted(tmp_path):
    wide = pd.DataFrame(rng.normal(size=(12, 10)).repeat(10, 0) + rng.normal(0, 0.3, (120, 10)))
    person = np.arange(120) // 10
    with pytest.warns(PrivacyWarning, match="too few"):
        release = (
            CohortSynthesizer(random_state=0).fit(wide, groups=person).release(wide, groups=person)
        )
    leaks = [finding.test for finding in release.audit.leaks]
    for accept in [], leaks[1:], True:
        with pytest.raises(ValueError, match="took part(.|\n)*accept=\\['Membership'|must list"):
            release.save(tmp_path / "deposit", accept=accept)
    assert list(tmp_path.iterdir()) == []
    sheet = (release.save(tmp_path, accept=leaks) / "README.md").read_text("utf-8")
    assert "The sender accepted these findings: `Membership`" in sheet


def test_a_study_too_small_to_clear_is_not_saved_unasked(tmp_path):
    open_ = Finding("risk", "Membership", "too few to tell", 0.7, 0.4, 0.9, 0.6)
    audit = replace(audit_release(X, X, groups=PERSON), findings=(open_,))
    release = Release(X, lambda *_: audit)
    with pytest.raises(ValueError, match="Membership may be as high as 90%: too few people"):
        release.save(tmp_path)
    assert list(tmp_path.iterdir()) == []
    sheet = (release.save(tmp_path, accept=["Membership"]) / "README.md").read_text("utf-8")
    assert "The sender accepted these findings: `Membership`" in sheet


def test_the_sheet_names_the_columns_that_lost_values_and_not_those_values():
    table = X.assign(event=np.where(X.index < 4, "stroke", "none"), died=X.index == 5)
    model = CohortSynthesizer("day").fit(table, groups=PERSON)
    remarks = model.release(table, groups=PERSON)._description.columns
    assert [name for name, text in remarks.items() if "too few people" in text] == ["event", "died"]
    assert "extreme" in remarks["=score"]
    assert "stroke" not in repr(remarks)


def test_nothing_is_replaced_or_lost_unasked(tmp_path):
    release = Release(X, None, description=PROVEN)
    (tmp_path / "README.md").write_text("mine")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        release.save(tmp_path)
    with pytest.raises(NotADirectoryError):
        release.save(tmp_path / "README.md")
    with pytest.raises(ValueError, match="reset_index"):
        Release(X.set_index("day"), None).save(tmp_path, overwrite=True)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]
    assert (release.save(tmp_path, overwrite=True) / "README.md").read_text() != "mine"


def test_the_sheet_supports_no_analysis_of_what_the_audit_found_to_differ(tmp_path):
    findings = [Finding("use", "Error of the lag correlation", "differs", *[0.5] * 6, "")]
    write(X, describe(23, True, {}), findings, [], tmp_path)
    supported = (tmp_path / "README.md").read_text("utf-8").partition("not support")[0]
    assert "differ from the real table: `Error of the lag correlation`" in supported


def test_the_sheet_gives_the_verdicts_on_an_analysis_and_no_estimate(tmp_path):
    terms = {
        "arm": (7.77, 7, 8, 0, -1, 1),
        "sex": (0, -1, 1, 2, 1, 3),
        "age": (2, 1, 3, 20, 19, 21),
        "day": (2, 1, 3, 2, 1, 3),
        "event[stroke]": (2, 1, 3, *[np.nan] * 3),
    }
    names = [side + end for side in ("real", "released") for end in ("", "_low", "_high")]
    estimates = pd.DataFrame(terms, names).T
    findings = (Finding("risk", "Exact copies", "none found"),)

    def sheet(estimates, description):
        audit = ReleaseAudit(findings, 1, 1, 1, (), (), estimates=estimates, checksum=checksum(X))
        release = Release(X, lambda *_: audit, description=description)
        assert release.audit is audit
        return (release.save(tmp_path, overwrite=True) / "README.md").read_text("utf-8")

    text = sheet(estimates, describe(23, True, {}))
    listed = dict(re.findall(r'Verdict "(\w+)" \(.*: `(\w+)`', text))
    assert listed == {"false": "sex", "lost": "arm", "differs": "age", "same": "day"}
    assert "did not come out the same" in text.partition("not support")[0]
    assert not re.search("7.77|stroke", text)
    assert "did not come out" not in sheet(estimates.loc[["day"]], describe(23, True, {}))
    assert sheet(estimates, PROVEN) == sheet(None, PROVEN)


def test_a_refusal_speaks_of_an_edit_only_if_there_was_one(tmp_path):
    audit = ReleaseAudit((Finding("risk", "Near copies", "leak", 1.0),), 1, 1, 1, (), ())
    release = Release(X.copy(), lambda table, _: replace(audit, checksum=checksum(table)))
    for edited in False, True:
        with pytest.raises(ValueError, match="too close to real rows") as refusal:
            release.save(tmp_path)
        assert ("Undo" in str(refusal.value)) == edited
        release.table["day"] += 1
