"""The scripts run, the long ones in their quick mode."""

import runpy
import subprocess
import sys
from importlib import import_module

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose
from PIL import Image
from scipy.io import savemat

from .helpers import ROOT

# A few steps on stand-in data learn little.
pytestmark = pytest.mark.filterwarnings("ignore:Training collapsed")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a script in this process, which has paid for the imports, and return what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(script, *arguments):
        path = ROOT / "examples" / script
        monkeypatch.syspath_prepend(path.parent)
        monkeypatch.setattr(sys, "argv", [str(path), *arguments])
        with sklearn.config_context():
            runpy.run_path(str(path), run_name="__main__")
        return capsys.readouterr().out

    yield run
    plt.close("all")
    for name, module in list(sys.modules.items()):  # two folders have modules of one name
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(ROOT / "examples")):
            del sys.modules[name]


def test_the_search_example_chooses_by_accuracy_and_by_leak(run):
    printed = run("grid_search.py", "--quick")
    assert "By accuracy on a left-out wearer: {'gamma'" in printed
    assert "mean_test_invariance" in printed


def test_the_paper_runs_in_quick_mode_and_resumes(run, tmp_path):
    printed = run("paper/run.py", "--quick", "--jobs", "1")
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
    assert "20 of 21 tasks" in run("paper/run.py", "table1", "--quick", "--jobs", "1")
    assert len(pd.read_csv(out / "results.csv")) == len(results)


def test_downloads_become_the_files_that_the_runner_reads(run, tmp_path, monkeypatch):
    (tmp_path / "Subject1").mkdir()
    savemat(tmp_path / "Subject1/a1t1.mat", {"sensor_readings": np.ones((600, 6))})
    (tmp_path / "photo/dog").mkdir(parents=True)
    Image.new("RGB", (9, 9), "white").save(tmp_path / "photo/dog/1.png")
    np.savez(tmp_path / "mnist.npz", x_train=np.ones((10, 28, 28)), y_train=np.arange(10))
    monkeypatch.syspath_prepend(ROOT / "examples" / "paper")
    data, prepare = map(import_module, ["data", "prepare"])
    np.savez(data.path_of("usc_had", tmp_path), **prepare.usc_had(tmp_path))
    assert data.load("usc_had", tmp_path)[0].shape == (2, 72)
    assert data.load("usc_windows", tmp_path)[0].shape == (14, 6, 30)
    assert prepare.mnist_r(tmp_path / "mnist.npz")["X"].shape == (60, 1, 16, 16)
    white = prepare.pacs(tmp_path, lambda images: images.mean((2, 3)))["X"]
    assert_allclose(white, [[2.2, 2.4, 2.6]], atol=0.05)


def test_the_benchmark_that_spawns_processes_runs_on_a_tiny_case(tmp_path):
    command = [sys.executable, ROOT / "examples/benchmarks/scale.py", "mapped", "--quick"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, check=False)
    assert "5,000 rows" in done.stdout, done.stderr
    assert done.returncode == 0


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("speed.py search --repeats 1", "times as fast"),
        ("export.py", "ONNX Runtime"),
        ("private.py epsilon", "told"),
        ("anonymization.py headline --sets watch --jobs 1", "residual_known"),
    ],
)
def test_a_benchmark_runs_on_a_tiny_case(arguments, expected, run):
    script, *options = arguments.split()
    assert expected in run(f"benchmarks/{script}", *options, "--quick")
