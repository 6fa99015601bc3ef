"""The quick start runs, and shows what it says."""

import re

import pandas as pd

from .helpers import ROOT, python

# A seed in place of the system's generator, so that the audit's verdicts are the same each time.
SEEDED = """
    import os, random, runpy, sys, invariant_learn
    os.urandom = random.Random(0).randbytes
    sys.modules["matplotlib"] = None
    runpy.run_path(sys.argv[1])
"""


def test_the_quick_start_publishes_a_table_and_shows_the_leak_falling(tmp_path):
    printed = python(SEEDED, ROOT / "examples" / "quickstart.py", cwd=tmp_path)
    assert "No serious leak" in printed
    assert "LEAK  Exact copies" in printed
    assert pd.read_csv(tmp_path / "released.csv").shape == (1833, 73)
    assert (tmp_path / "audit.html").read_text(encoding="utf-8").count("<figure>") == 75
    plain, apm = (
        [float(n) for n in re.findall(r"([\d.]+)%", s)] for s in printed.splitlines()[-2:]
    )
    assert min(plain[0], apm[0]) > 92
    assert plain[1] > apm[1] + 15
