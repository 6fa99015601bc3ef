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


def test_the_quick_start_shows_the_leak_falling_and_publishes_a_table(tmp_path):
    printed = python(SEEDED, ROOT / "examples" / "quickstart.py", cwd=tmp_path)
    plain, apm = (map(float, row) for row in re.findall(r" (0\.\d+) +(0\.\d+) +\d+%", printed))
    (plain_accuracy, plain_invariance), (accuracy, invariance) = plain, apm
    assert min(plain_accuracy, accuracy) > 0.92
    assert invariance > plain_invariance + 0.3
    assert "'lambda_':" in printed
    assert pd.read_csv(tmp_path / "released.csv").shape == (1833, 73)
    assert "Membership" in (tmp_path / "audit.html").read_text(encoding="utf-8")
