"""The example scripts run, the long ones in their quick mode, and print the right results.

Nothing here asserts on a time, which depends on the machine and on what else it is running.
"""

import re
import runpy
import sys
from importlib import import_module

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import sklearn
from joblib import Memory
from numpy.testing import assert_allclose
from PIL import Image
from scipy.io import savemat

from invariant_learn.datasets import load_watch

from .helpers import ROOT, shorten, table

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


@pytest.fixture
def example_module(run, monkeypatch):
    """Import a module of an example folder. `run` forgets it afterwards."""

    def example_module(folder, name):
        monkeypatch.syspath_prepend(ROOT / "examples" / folder)
        return import_module(name)

    return example_module


def numbers_after(text, printed):
    """Return the decimal numbers on the rest of the last printed line that contains the text."""
    rest = printed.rpartition(text)[2].partition("\n")[0] if text in printed else ""
    return [float(number) for number in re.findall(r"-?\d+\.\d+", rest)]


def test_the_quick_start_shows_the_leak_falling_and_writes_no_table_that_leaks(
    run, tmp_path, monkeypatch
):
    shorten(monkeypatch, steps=600)
    watch = load_watch(as_frame=True)
    watch.data = watch.data.iloc[:, ::3]  # the audit's time grows with the columns
    monkeypatch.setattr("invariant_learn.datasets.load_watch", lambda as_frame: watch)
    printed = run("quickstart.py")
    (plain_accuracy, plain_invariance), (accuracy, invariance) = (
        numbers_after(name, printed) for name in ("an ordinary network", "APMClassifier()")
    )
    assert min(plain_accuracy, accuracy) > 0.8  # from a third of the columns
    assert invariance > plain_invariance + 0.2
    assert re.search(r"Chose .*lambda_=.* for new people", printed)
    # Ten people are too few for so many columns.
    assert all(text in printed for text in ("nothing was written", "fewer columns", "accept=["))
    assert [path.name for path in tmp_path.iterdir()] == ["audit.html"]


def test_the_search_example_finds_a_model_that_works_for_new_wearers(run, monkeypatch):
    shorten(monkeypatch, steps=250)
    printed = run("grid_search.py", "--quick")
    assert numbers_after("By accuracy on a left-out wearer", printed)[-1] > 0.65  # chance is 0.14
    *_, accuracy, invariance = numbers_after("mean_test_new_invariance\n", printed)
    assert accuracy > 0.65
    assert 0.3 < invariance <= 1


def test_a_trial_goes_from_its_csv_to_a_deposit_with_the_same_conclusion(run, tmp_path):
    rng, (person, visit) = np.random.default_rng(0), np.divmod(np.arange(1200), 4)
    treated = person % 2 == 1
    risk = 0.7 - visit * np.where(treated, 0.2, 0.05) + rng.normal(0, 0.1, 300)[person]
    trial = pd.DataFrame({"person": person, "visit": visit + 1, "time": 3 * visit})
    trial["treatment"] = np.where(treated, "new", "standard")
    trial["outcome"] = np.where(rng.random(1200) < risk, "moderate or severe", "none or mild")
    trial.to_csv(tmp_path / "trial.csv", index=False)
    printed = run("deposit.py", "trial.csv")
    _, real_low, _, _, released_low, _ = numbers_after("standard]:time", printed)
    assert min(real_low, released_low) > 0
    assert len(pd.read_csv(tmp_path / "deposit" / "table.csv")) == 1200


def test_the_paper_runs_in_quick_mode_and_resumes(run, tmp_path):
    run("paper/run.py", "--quick", "--jobs", "1")
    out = tmp_path / "results" / "quick"
    results = pd.read_csv(out / "results.csv")
    assert set(results["experiment"]) == {"toy", "table1", "figure3", "wearables"}
    assert (
        results.query("experiment == 'table1'").groupby("dataset")["method"].nunique().tolist()
        == [7] * 3
    )
    assert results["value"].notna().all()
    assert results.query("method == 'logistic regression'")["value"].min() > 0.6
    assert sorted(path.name for path in out.glob("*.png")) == [f"figure{i}.png" for i in (1, 2, 3)]

    lost = results["task"] == results.query("experiment == 'table1'")["task"].iloc[0]
    results[~lost].to_csv(out / "results.csv", index=False)
    assert "20 of 21 tasks" in run("paper/run.py", "table1", "--quick", "--jobs", "1")
    resumed = pd.read_csv(out / "results.csv")
    assert len(resumed) == len(results)
    assert resumed["value"].tail(lost.sum()).tolist() == results["value"][lost].tolist()


def test_table_1_chooses_each_weight_on_validation_rows(example_module):
    accuracies = {0.1: (0.9, 0.5), 1.0: (0.9, 0.6), 10.0: (0.8, 0.99)}  # validation and test
    case = {"dataset": "d", "domain": "0", "seed": 0, "method": "APM"}
    results = pd.DataFrame(
        case | {"weight": weight, "metric": metric, "value": value}
        for weight, values in accuracies.items()
        for metric, value in zip(["valid_accuracy", "test_accuracy"], values, strict=True)
    )
    assert example_module("paper", "table1").tuned_accuracy(results).tolist() == [60]


def test_apm_merges_the_toy_groups_within_the_steps_that_the_docs_say(example_module):
    toy = example_module("paper", "toy")
    first, *_, last = toy.train("APM", "affine", seed=0, steps=25)
    assert toy.post_hoc_nll(first, epochs=10) < 0.2
    assert toy.post_hoc_nll(last, epochs=10) > 0.95  # the maximum is ln 3 = 1.099


def test_downloads_become_the_files_that_the_runner_reads(example_module, tmp_path):
    (tmp_path / "Subject1").mkdir()
    savemat(tmp_path / "Subject1/a1t1.mat", {"sensor_readings": np.ones((600, 6))})
    (tmp_path / "photo/dog").mkdir(parents=True)
    Image.new("RGB", (9, 9), "white").save(tmp_path / "photo/dog/1.png")
    np.savez(tmp_path / "mnist.npz", x_train=np.ones((10, 28, 28)), y_train=np.arange(10))
    data, prepare = (example_module("paper", name) for name in ("data", "prepare"))
    np.savez(data.path_of("usc_had", tmp_path), **prepare.usc_had(tmp_path))
    assert data.load("usc_had", tmp_path)[0].shape == (2, 72)
    assert data.load("usc_windows", tmp_path)[0].shape == (14, 6, 30)
    assert prepare.mnist_r(tmp_path / "mnist.npz")["X"].shape == (60, 1, 16, 16)
    white = prepare.pacs(tmp_path, lambda images: images.mean((2, 3)))["X"]
    assert_allclose(white, [[2.2, 2.4, 2.6]], atol=0.05)


def test_the_memory_benchmark_learns_from_a_mapped_file(example_module, tmp_path):
    scale = example_module("benchmarks", "scale")
    scale.fill(np.lib.format.open_memmap(tmp_path / "X.npy", "w+", np.float32, (5000, 100)))
    printed = scale.measure(5000, tmp_path / "X.npy")
    assert "5,000 rows, X 2 MB" in printed
    assert numbers_after("accuracy", printed)[0] > 0.3  # chance is 0.2, and it has one epoch


def test_the_export_benchmark_finds_that_onnx_agrees_with_python(run):
    printed = run("benchmarks/export.py", "--quick")
    assert numbers_after("on 1,833 rows", printed) == [100]


def test_the_protocol_scores_the_raw_table_one_and_the_label_zero(example_module):
    protocol = example_module("benchmarks", "protocol")
    X, y, wearers = table(n=400, n_groups=8)
    role = protocol.roles(wearers, fold=1)
    assert set(wearers[role == "new"]) == {1, 5}
    assert set(wearers[role == "known"]) == set(wearers[role == "train"]) == {0, 2, 3, 4, 6, 7}

    attack = Memory("cache", verbose=0).cache(protocol.best_attack)
    assert attack(X[role == "known"], wearers[role == "known"]) > 0.9
    for released, residual in (X, 1), (protocol.one_hot(y), 0):
        figures = protocol.judge(released, X, y, wearers, role, attack)
        assert figures["residual_known"] == figures["residual_new"] == residual
        assert min(figures["accuracy_known"], figures["accuracy_new"]) > 0.9


def test_the_anonymization_benchmark_finds_less_leak_in_codes_than_in_plain_features(run):
    options = ["headline", "--sets", "watch", "--jobs", "1", "--quick"]
    printed = run("benchmarks/anonymization.py", *options)
    plain, codes = (numbers_after(name, printed) for name in ("plain network", "Anonymizer()"))
    assert codes[1] + codes[3] < plain[1] + plain[3]  # the residuals, for known and new wearers


def test_the_privacy_benchmark_finds_that_150_people_are_too_few(run):
    printed = run("benchmarks/private.py", "epsilon", "--quick")
    header = next(line for line in printed.splitlines() if "told" in line).split()
    figures = dict(zip(header, numbers_after("trial", printed), strict=True))
    assert 0.05 < figures["ks"] < 0.7
    assert figures["told"] > 0.9
