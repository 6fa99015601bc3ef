"""What `Release.save` hands over."""

import csv
import io
import re

import numpy as np
import pandas as pd
import pytest

from invariant_learn import CohortSynthesizer, SurrogateAnonymizer
from invariant_learn._synthesis.deposit import Description
from invariant_learn._synthesis.release import Release
from invariant_learn._synthesis.spreadsheet import as_text
from invariant_learn.exceptions import PrivacyWarning
from invariant_learn.metrics import audit_release

rng = np.random.default_rng(0)
PERSON = np.repeat([f"patient{i}" for i in range(23)], 6)
X = pd.DataFrame({"day": np.tile(np.arange(6), 23), "=score": rng.normal(size=138).round(2)})
FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =A1", "\t=A1", "\r=A1", "a;=A1;", "a\n=A1", '"=A1']


def saved(table, folder, **options):
    Release(table, lambda *_: pytest.fail("Saving needs no audit."), **options).save(folder)
    return folder / "table.csv", (folder / "README.md").read_text("utf-8")


@pytest.mark.parametrize("kind", ["cohort", "surrogate"])
def test_a_release_is_saved_as_its_table_and_a_sheet_and_nothing_else(kind, tmp_path):
    if kind == "cohort":
        release = CohortSynthesizer("day").fit(X, groups=PERSON).release(X, groups=PERSON)
    else:
        y = np.zeros(len(X), dtype=int)
        release = SurrogateAnonymizer().fit(X, y, PERSON).release(X, y, PERSON)
    folder = release.save(tmp_path / "new" / "deposit")
    assert sorted(file.name for file in folder.iterdir()) == ["README.md", "table.csv"]
    read = pd.read_csv(folder / "table.csv").rename(columns={"'=score": "=score"})
    pd.testing.assert_frame_equal(read, release.table, check_dtype=False)
    sheet = (folder / "README.md").read_text("utf-8")
    for words in ("is synthetic", "23 real people", "`day`", "not support", "audit", "left out"):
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
    assert re.sub(r"(`+)(?!`).*?(?<!`)\1(?!`)", "_", listed) == "- _, _, _, _, _: whole numbers"
    assert listed.isprintable()


def test_with_a_guarantee_the_sheet_states_it_and_no_exact_count(tmp_path):
    about = describe_cohort(1234, "person", "day", [], "The bound is epsilon 1.")
    sheet = saved(X, tmp_path, description=about)[1]
    assert "about 1,234 real people" in sheet
    assert "The bound is epsilon 1." in sheet
    assert "Nothing proves" not in sheet
    with pytest.raises(ValueError, match="exact number of people"):
        Description("", True, 1234, guarantee="A bound.")


def test_an_edited_table_is_promised_nothing(tmp_path):
    release = Release(
        X.copy(), None, description=describe_cohort(23, "person", None, [], "A bound.")
    )
    release.table["name"] = PERSON
    with pytest.warns(PrivacyWarning, match="was edited"):
        sheet = (release.save(tmp_path) / "README.md").read_text("utf-8")
    assert "was edited" in sheet
    assert "A bound." not in sheet
    assert "is synthetic" not in sheet


def test_saving_a_table_that_is_known_to_leak_warns(tmp_path):
    release = Release(X, lambda *_: audit_release(X, X, groups=PERSON))
    assert release.audit.leaks
    with pytest.warns(PrivacyWarning, match="found leaks"):
        release.save(tmp_path)


def test_nothing_is_replaced_or_lost_unasked(tmp_path):
    release = Release(X, None)
    (tmp_path / "README.md").write_text("mine")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        release.save(tmp_path)
    with pytest.raises(NotADirectoryError):
        release.save(tmp_path / "README.md")
    with pytest.raises(ValueError, match="reset_index"):
        Release(X.set_index("day"), None).save(tmp_path, overwrite=True)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]
    assert (release.save(tmp_path, overwrite=True) / "README.md").read_text() != "mine"
