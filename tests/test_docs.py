"""Every Python block in the docs runs, in order, with "auto" training cut short."""

import importlib
import math
import re
import subprocess
import sys
from types import ModuleType

import matplotlib.pyplot as plt
import pytest
import sklearn

from .helpers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


def text_of(page):
    return page.read_text(encoding="utf-8")


@pytest.mark.filterwarnings("ignore::invariant_learn.exceptions.ResultWarning")  # of short training
@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(text_of(p))], ids=lambda p: p.name
)
def test_the_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("invariant_learn._network.data.auto_epochs", lambda *_: 4)
    monkeypatch.setitem(sys.modules, "page", module := ModuleType("page"))
    blocks = BLOCK.findall(text_of(page))
    with sklearn.config_context():
        for block in blocks:
            exec(compile(block, str(page), "exec"), vars(module))
    plt.close("all")
    # A block that the pattern misses, such as an indented one, would never be run.
    assert len(blocks) == len(re.findall(r"```\s*py", text_of(page), re.IGNORECASE))
    for name, value in vars(module).items():
        if isinstance(value, float):  # a score that a page shows was really measured
            assert math.isfinite(value), name


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text_of(page)):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", text_of(target).lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def public_names():
    parts = (
        ".backbones",
        ".callbacks",
        ".datasets",
        ".exceptions",
        ".metrics",
        ".objectives",
        ".plotting",
        "",
    )
    modules = [importlib.import_module(f"invariant_learn{part}") for part in parts]
    return [name for m in modules for name in m.__all__ if callable(getattr(m, name))]


def test_the_index_names_the_whole_public_surface():
    index = text_of(ROOT / "docs" / "api.md")
    assert [name for name in public_names() if f"`{name}`" not in index] == []


def test_the_reference_builds_with_every_name_and_inherited_method(tmp_path):
    command = [
        sys.executable,
        "-m",
        "sphinx",
        "-qW",
        "-b",
        "text",
        ROOT / "docs/reference",
        tmp_path,
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    built = "".join(page.read_text(encoding="utf-8") for page in tmp_path.glob("*.txt"))
    assert [name for name in public_names() if not re.search(rf"\.{name}\b", built)] == []
    assert "to_onnx(path" in built
