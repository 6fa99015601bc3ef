"""Fixtures for every folder of tests."""

import pytest
import sklearn

from invariant_learn._adapter import calibration


@pytest.fixture(autouse=True)
def few_episodes(monkeypatch):
    """Shorten an adapter's fit within a test. Fixtures of a wider scope get the full one."""
    monkeypatch.setattr(calibration, "N_EPISODES", {"own": 20, "later": 3, "labelled": 3})


@pytest.fixture
def routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield
