"""The search on a real cluster of worker processes, on loopback."""

import os
from pathlib import Path

import joblib
import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose
from sklearn.metrics import log_loss

from invariant_learn import InvariantSearchCV

from ..helpers import small, table

X, y, groups = table(300)
GRID = {"lambda_": [0.5, 1, 2], "n_components": [4, 6]}


class Scorer:
    """It travels with the data, and notes each arrival. It can also kill its first worker."""

    def __init__(self, folder, kill=False):
        self.folder, self.kill = str(folder), kill

    def __setstate__(self, state):
        vars(self).update(state)
        with Path(self.folder, f"arrived-{os.getpid()}").open("a") as file:
            file.write("x")

    def __call__(self, model, X, y):
        if self.kill and model.n_components == 6:
            try:
                Path(self.folder, "killed").touch(exist_ok=False)
                psutil.Process().kill()
            except FileExistsError:
                pass
        return -log_loss(y, model.predict_proba(X))


def mean_scores(scorer, **settings):
    search = InvariantSearchCV(
        small(max_epochs=4),
        GRID,
        scoring=scorer,
        refit=True,
        verbose=0,
        error_score="raise",
        **settings,
    )
    return search.fit(X, y, groups).cv_results_["mean_test_score"]


@pytest.fixture(scope="module")
def client():
    settings = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "worker_dashboard_address": "127.0.0.1:0",
    }
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.mark.parametrize("strategy", ["grid", "race"])
def test_each_worker_gets_the_data_once(strategy, client, tmp_path):
    expected = mean_scores(Scorer(tmp_path), strategy=strategy)
    with joblib.parallel_config(backend="dask"):
        assert_allclose(mean_scores(Scorer(tmp_path), strategy=strategy), expected, atol=2e-3)
    arrivals = [(tmp_path / f"arrived-{pid}").read_text() for pid in client.run(os.getpid).values()]
    assert arrivals == ["x", "x"]


def test_a_worker_killed_in_mid_search_changes_nothing(client, tmp_path):
    expected, before = mean_scores(Scorer(tmp_path)), set(client.run(os.getpid).values())
    with joblib.parallel_config(backend="dask"):
        found = mean_scores(Scorer(tmp_path, kill=True))
    client.wait_for_workers(2)
    assert set(client.run(os.getpid).values()) != before
    assert np.isfinite(found).all()
    assert_allclose(found, expected, atol=2e-3)
