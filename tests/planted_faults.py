"""Plant faults in the mathematics, one at a time, and fail unless the tests catch each.

    python -m tests.planted_faults

It works on a copy of the source. It is too slow to be part of the suite.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
TESTS = ["tests/objectives", "tests/training/test_training.py"]
APM, BASELINES = "objectives/_apm.py", "objectives/_baselines.py"
# The file, its text, and the faulty text.
FAULTS = {
    "APM's penalty has the wrong sign": (APM, "mul_(-batch.weight", "mul_(batch.weight"),
    "a centroid never moves": (APM, "in_cell * self.rate", "in_cell * 0"),
    "gamma weighs the batch": (APM, "1.0 - gamma", "gamma"),
    "a row is matched to its own group too": (APM, ".sub_(own).mul_(share)", ".mul_(share)"),
    "labels are ignored in matching": (APM, "batch.y if self.conditional", "batch.y if False"),
    "a gradient flows into the centroids": (
        APM,
        "    @torch.no_grad()\n    def update",
        "    def update",
    ),
    "AFL helps the discriminator": (BASELINES, "-self.adversary_loss", "self.adversary_loss"),
    "RevGrad's detach is missing": (BASELINES, "fixed = features.detach()", "fixed = features"),
    "lambda is ignored": (
        "objectives/_base.py",
        "torch.addcmul(label, weight, penalty)",
        "label + penalty",
    ),
    "kappa is ignored": ("_training/net.py", "range(objective.kappa)", "range(1)"),
}


def is_caught(copy, file, text, faulty):
    path = copy / "invariant_learn" / file
    source = path.read_text("utf-8")
    assert source.count(text) == 1, f"{text!r} is not in {file} exactly once"
    path.write_text(source.replace(text, faulty), "utf-8")
    command = [sys.executable, "-B", "-m", "pytest", "-xq", *TESTS]
    status = subprocess.run(command, cwd=copy, capture_output=True, check=False).returncode
    path.write_text(source, "utf-8")
    return status == 1  # a failed test, and not an error in collecting them


def main():
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "project")
        shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "__pycache__", "*venv"))
        assert not is_caught(copy, APM, "1.0 - gamma", "1.0 - gamma"), "the sound source fails"
        missed = []
        for name, fault in FAULTS.items():
            missed += [] if is_caught(copy, *fault) else [name]
            print("MISSED" if name in missed else "caught", name, flush=True)
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
