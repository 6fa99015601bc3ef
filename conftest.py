"""Keep each test process on one thread, off the screen, and open to Ctrl-C."""

import gc
import os
import signal

gc.set_threshold(50_000, 20, 100)  # each full collection walks all of torch's objects
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ["MPLBACKEND"] = "agg"
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs ignore it
