"""The scripts run, the long ones in their quick mode."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.io import savemat

from .helpers import ROOT, python


def run(script, *arguments, cwd):
    command = [sys.executable, ROOT / "examples" / script, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, cwd=cwd, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_search_example_chooses_by_accuracy_and_by_leak(tmp_path):
    printed = run("grid_search.py", "--quick", cwd=tmp_path)
    assert "By accuracy on a left-out wearer: {'gamma'" in printed
    assert "mean_test_invariance" in printed


def test_the_paper_runs_in_quick_mode_and_resumes(tmp_path):
    printed = run("paper/run.py", "--quick", "--jobs", "1", cwd=tmp_path)
    out = tmp_path / "results" / "quick"
    results = pd.read_csv(out / "results.csv")
    assert set(results["experiment"]) == {"toy", "table1", "figure3", "wearables"}
    assert (
        results.query("experiment == 'table1'").groupby("dataset")["method"].nunique().tolist()
        == [7] * 3
    )
    assert results["value"].notna().all()
    assert "rank-sum p" in printed
    assert sorted(path.name for path in out.glob("*.png")) == [f"figure{i}.png" for i in (1, 2, 3)]

    lost = results["task"] == results.query("experiment == 'table1'")["task"].iloc[0]
    results[~lost].to_csv(out / "results.csv", index=False)
    assert "20 of 21 tasks" in run("paper/run.py", "table1", "--quick", cwd=tmp_path)
    assert len(pd.read_csv(out / "results.csv")) == len(results)


def test_downloads_become_the_files_that_the_runner_reads(tmp_path):
    (tmp_path / "Subject1").mkdir()
    savemat(tmp_path / "Subject1/a1t1.mat", {"sensor_readings": np.ones((600, 6))})
    (tmp_path / "photo/dog").mkdir(parents=True)
    Image.new("RGB", (9, 9), "white").save(tmp_path / "photo/dog/1.png")
    np.savez(tmp_path / "mnist.npz", x_train=np.ones((10, 28, 28)), y_train=np.arange(10))
    code = """
        import sys, pathlib, numpy as np, data, prepare
        here = pathlib.Path(sys.argv[1])
        np.savez(data.path_of("usc_had", here), **prepare.usc_had(here))
        print(data.load("usc_had", here)[0].shape, data.load("usc_windows", here)[0].shape)
        print(prepare.mnist_r(here / "mnist.npz")["X"].shape)
        print(prepare.pacs(here, lambda images: images.mean((2, 3)))["X"].round(1))
    """
    printed = python(code, tmp_path, cwd=ROOT / "examples" / "paper")
    assert printed.splitlines() == ["(2, 72) (14, 6, 30)", "(60, 1, 16, 16)", "[[2.2 2.4 2.6]]"]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("speed.py search --repeats 1", "times as fast"),
        ("export.py", "ONNX Runtime"),
        ("scale.py mapped", "5,000 rows"),
        ("anonymization.py headline --sets watch --jobs 1", "residual_known"),
    ],
)
def test_a_benchmark_runs_on_a_tiny_case(arguments, expected, tmp_path):
    script, *options = arguments.split()
    assert expected in run(f"benchmarks/{script}", *options, "--quick", cwd=tmp_path)
