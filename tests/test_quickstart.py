"""The quick start runs, and shows what it says."""

import re

from .helpers import ROOT, python

# A seed in place of the system's generator, so that the audit's verdicts are the same each time.
SEEDED = """
    import os, random, runpy, sys, invariant_learn
    os.urandom = random.Random(0).randbytes
    sys.modules["matplotlib"] = None
    runpy.run_path(sys.argv[1])
"""


def test_the_quick_start_shows_the_leak_falling_and_writes_no_table_that_leaks(tmp_path):
    printed = python(SEEDED, ROOT / "examples" / "quickstart.py", cwd=tmp_path)
    plain, apm = (map(float, row) for row in re.findall(r" (0\.\d+) +(0\.\d+) +\d+%", printed))
    (plain_accuracy, plain_invariance), (accuracy, invariance) = plain, apm
    assert min(plain_accuracy, accuracy) > 0.92
    assert invariance > plain_invariance + 0.2
    assert re.search(r"Chose .*lambda_=.* for new people", printed)
    # Ten people are too few for 72 columns.
    assert all(text in printed for text in ("nothing was written", "fewer columns", "accept=["))
    assert [path.name for path in tmp_path.iterdir()] == ["audit.html"]
