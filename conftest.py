"""Keep each test process on one thread, off the screen, open to Ctrl-C, and repeatable.

Releases, and fits without ``random_state``, draw from the operating system. Here each test and
each fixture gets a seeded stream in its place. Set TEST_SEED to try other streams.
"""

import gc
import os
import random
import signal

import pytest

gc.set_threshold(50_000, 20, 100)  # each full collection walks all of torch's objects
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ["MPLBACKEND"] = "agg"
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs ignore it


def seed_the_system(name):
    import numpy as np  # after the thread counts are set
    import torch

    stream = random.Random(name + os.environ.get("TEST_SEED", ""))
    os.urandom, np.random.bit_generator.randbits = stream.randbytes, stream.getrandbits
    np.random.seed(stream.getrandbits(32))
    torch.default_generator.manual_seed(stream.getrandbits(32))


@pytest.hookimpl(tryfirst=True)
def pytest_fixture_setup(fixturedef):
    seed_the_system(fixturedef.baseid + fixturedef.argname)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_call(item):
    seed_the_system(item.nodeid)
