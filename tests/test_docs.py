"""Every Python block in the docs runs, in order, and gives the result that its page promises.

Each page with code has a function here, check_NAME, that asserts on the page's variables.
Training with max_epochs="auto" is cut to STEPS, which is enough to learn the docs' tables, and the
default grid to two candidates.
"""

import importlib
import re
import sys
from functools import partial
from pathlib import Path
from types import ModuleType, SimpleNamespace

import dask.distributed
import joblib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import sklearn
from dask.distributed import LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from sphinx.cmd.build import build_main

from .helpers import ROOT, run_onnx, shorten

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
STEPS = 250
PUBLIC_MODULES = [
    "backbones",
    "callbacks",
    "datasets",
    "exceptions",
    "metrics",
    "objectives",
    "plotting",
]


def text_of(page):
    return page.read_text(encoding="utf-8")


def run_blocks(page, module):
    """Run a page's blocks in a module, and return a function to look at its variables.

    `after(text)` returns them as they were after the first block that contains the text.
    """
    variables = {}
    for block in BLOCK.findall(text_of(page)):
        exec(compile(block, str(page), "exec"), vars(module))
        variables[block] = SimpleNamespace(**vars(module))

    def after(text):
        matches = [values for block, values in variables.items() if text in block]
        assert matches, f"no block of {page.name} contains {text!r}"
        return matches[0]

    return after


@pytest.mark.filterwarnings("ignore::invariant_learn.exceptions.ResultWarning")  # of short training
@pytest.mark.parametrize("page", [p for p in PAGES if "```py" in text_of(p)], ids=lambda p: p.name)
def test_the_code_gives_what_its_page_promises(page, tmp_path, monkeypatch):
    # A block that the pattern misses, such as an indented one, would never be run.
    assert len(BLOCK.findall(text_of(page))) == text_of(page).lower().count("```py")
    monkeypatch.chdir(tmp_path)
    shorten(monkeypatch, STEPS * (6 if page.stem == "regression" else 1))  # slower to hide
    # Workers that are processes take seconds to start, and test_dask.py has those.
    monkeypatch.setattr(dask.distributed, "LocalCluster", partial(LocalCluster, processes=False))
    monkeypatch.setitem(sys.modules, "page", module := ModuleType("page"))
    with sklearn.config_context(), joblib.parallel_config(backend="sequential"):
        globals()[f"check_{page.stem.lower()}"](run_blocks(page, module))
    plt.close("all")


def assert_resembles(synthetic, real, tolerance):
    """Assert that each numeric column's mean is within `tolerance` real standard deviations."""
    real = real.select_dtypes("number")
    shift = (synthetic[real.columns].mean() - real.mean()) / real.std()
    assert shift.abs().max(skipna=False) < tolerance


def deposited_table(folder):
    return pd.read_csv(Path(folder, "table.csv"))


def check_readme(after):
    page = after("plain =")
    assert page.model.score(page.X_test, page.y_test) > 0.88
    hidden, plain = (
        m.invariance_score(page.X_test, page.user_test) for m in (page.model, page.plain)
    )
    assert hidden > plain + 0.1
    assert page.search.best_estimator_.score(page.X_test, page.y_test) > 0.88

    page = after("CohortSynthesizer")
    assert_resembles(page.release.table, page.study, 0.25)
    membership = next(f for f in page.release.audit.findings if f.test == "Membership")
    cleared = not page.release.audit.leaks and membership.verdict != "too few to tell"
    assert Path("deposit").exists() == cleared
    assert "Membership" in text_of(Path("audit.html"))


def check_adapt(after):
    page = after("GroupAdapter(APMClassifier")
    X, y, user = page.X[page.new], page.y[page.new], page.user[page.new]
    assert page.model.score(X, y, groups=user) > page.model.estimator_.score(X, y) > 0.7
    later = np.arange(len(y)) % 4 > 1  # the page adapts to none of these
    assert page.personal.score(X[later], y[later]) > 0.85

    page = after("predict_interval")
    level = page.level[page.new]
    assert np.mean((page.low <= level) & (level <= page.high)) > 0.8
    assert np.median(page.high - page.low) < 3.3 * level.std()  # what the mean alone would need


def check_anonymize(after):
    page = after("CohortSynthesizer")
    assert page.table["person"].nunique() == 20
    assert_resembles(deposited_table("deposit"), page.study, 0.25)

    page = after("SurrogateAnonymizer")
    assert_resembles(page.rows.table, page.X, 0.25)

    page = after("certify")
    codes = pd.Series(np.unique(page.codes, axis=0, return_inverse=True)[1].ravel())
    assert page.user[1::2].groupby(codes.to_numpy()).nunique().median() >= 5
    assert pd.crosstab(codes, page.y[1::2].to_numpy()).max(axis=1).sum() > 0.5 * len(codes)


def check_audit(after):
    page = after("audit_release")
    assert page.audit.leaks  # the page's release is the real table with a little noise
    assert "Membership" in text_of(Path("audit.html"))


def check_fairness(after):
    page = after("FairThresholdClassifier")

    def gap(decisions):
        return abs(decisions[page.group == "a"].mean() - decisions[page.group == "b"].mean())

    assert gap(page.y) > 0.15
    assert gap(page.model.predict(page.X)) < 0.03
    assert gap(page.sure.predict(page.X)) < 0.05
    assert page.model.score(page.X, page.y) > 0.8


def check_guide(after):
    page = after("model.transform")
    X, y = page.X[~page.train], page.y[~page.train]
    assert page.model.score(X, y) > 0.85
    assert page.features.shape == (len(X), 16)
    assert page.features.std(axis=0).max() > 0.1
    assert after("backbone =").custom.score(X, y) > 0.6

    page = after("LeakMonitor")
    assert page.model.score(X, y) > 0.85
    assert page.penalty > 0
    assert after("partial_fit").stream.score(X, y) > 2 / 7  # twice chance, after a single pass


def check_measuring(after):
    attack = after("invariance_report").report.best("groups not seen in fit")
    assert attack.chance + 0.1 < attack.accuracy < 1


def check_method(after):
    page = after("class Decorrelation")
    X, y, user = page.watch.data, page.watch.target, page.watch.groups

    def correlation_with_groups(lambda_):
        model = page.DecorrelationClassifier(lambda_=lambda_, max_epochs=10, random_state=0)
        features = model.fit(X, y, groups=user).transform(X)
        assert model.score(X, y) > 0.7
        return pd.DataFrame(features).groupby(user).mean().var().sum() / features.var(axis=0).sum()

    assert correlation_with_groups(1) < correlation_with_groups(0)


def check_privacy(after):
    page = after("epsilon=1")
    table = deposited_table("private")
    assert_resembles(table, page.X, 0.25)
    assert table["age"].corr(table["steps"]) < -0.5  # -1 in the real table


def check_regression(after):
    page = after("r2 =")
    assert page.r2 > 0.8
    assert page.hidden > 0.3  # the raw table has 0.03
    assert after("age_r2").age_r2 < 0.4


def check_saving(after):
    page = after("to_onnx")
    assert_array_equal(page.fair.classes_[page.scores.argmax(1)], page.fair.predict(page.X))
    assert page.fair.score(page.X, page.y) > 0.85
    X, y = page.watch.data[page.new], page.watch.target[page.new]
    outputs, _ = run_onnx("personal.onnx", page.personal.export_rows(X))
    assert_allclose(next(iter(outputs.values())), page.personal.predict_proba(X), atol=1e-3)
    assert np.mean(page.personal.predict(X) == y) > 0.85


def check_search(after):
    search = after("summary_").search
    assert search.best_params_["lambda_"] > 0
    assert search.best_score_ > 0.7
    plain, *_, strongest = search.cv_results_["mean_test_invariance"]
    assert strongest > plain
    assert after("dask").search.best_score_ > 0.6


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text_of(page)):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", text_of(target).lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def public_names():
    paths = ["invariant_learn", *(f"invariant_learn.{name}" for name in PUBLIC_MODULES)]
    modules = map(importlib.import_module, paths)
    return [name for m in modules for name in m.__all__ if callable(getattr(m, name))]


def test_the_index_names_the_whole_public_surface():
    index = text_of(ROOT / "docs" / "api.md")
    assert [name for name in public_names() if f"`{name}`" not in index] == []


def test_the_reference_builds_with_every_name_and_inherited_method(tmp_path):
    assert build_main(["-qW", "-b", "text", str(ROOT / "docs/reference"), str(tmp_path)]) == 0
    built = "".join(map(text_of, tmp_path.glob("*.txt")))
    assert [name for name in public_names() if not re.search(rf"\.{name}\b", built)] == []
    assert "to_onnx(path" in built
