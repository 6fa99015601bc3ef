"""Time and peak memory as the rows grow, each case in a new process.

python examples/benchmarks/scale.py memory   # 100,000 and 1,000,000 rows of 100 columns
python examples/benchmarks/scale.py mapped   # a 4 GB file, written to --out and then deleted

Memory is counted above what the imports took. On Linux it leaves out the pages of mapped files,
which the system takes back when it needs them.
"""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from threading import Event, Thread
from time import perf_counter

import numpy as np
import psutil
from common import parser

from invariant_learn import APMClassifier

COLUMNS = 100


def private_memory() -> int:
    info = psutil.Process().memory_info()
    return info.rss - getattr(info, "shared", 0)


def fill(X: np.ndarray) -> None:
    """Write noise, with the label in the first column and the group in the second."""
    rng = np.random.default_rng(0)
    for start in range(0, len(X), 10_000):
        part = X[start : start + 10_000]
        rng.standard_normal(out=part, dtype=np.float32)
        rows = np.arange(start, start + len(part))
        part[:, :2] += 3 * np.column_stack([rows % 5, rows % 21])


def measure(n_rows: int, file: Path | None) -> str:
    """Fit one epoch and transform all rows, from memory or a mapped file. Return the report."""
    samples, done = [private_memory()], Event()

    def sample_memory() -> None:
        while not done.wait(0.005):
            samples.append(private_memory())

    Thread(target=sample_memory, daemon=True).start()
    if file is None:
        fill(X := np.empty((n_rows, COLUMNS), dtype=np.float32))
    else:
        X = np.load(file, mmap_mode="r")
    y, groups = ((np.arange(n_rows) % size).astype(np.int8) for size in (5, 21))
    start = perf_counter()
    model = APMClassifier(max_epochs=1, device="cpu", random_state=0).fit(X, y, groups)
    fitted = perf_counter()
    features = model.transform(X)
    done.set()
    peak = max(samples) - samples[0]
    return (
        f"{n_rows:>10,} rows, X {X.nbytes / 1e6:,.0f} MB: fit {fitted - start:.1f} s (the epoch "
        f"{model.history_[-1, 'dur']:.1f} s), transform {perf_counter() - fitted:.1f} s, peak "
        f"{peak / 1e6:,.0f} MB = {peak / X.nbytes:.2f} X, with X if it is in memory and "
        f"{features.nbytes / 1e6:,.0f} MB of output; accuracy {model.score(X[:5000], y[:5000]):.2f}"
    )


def run(n_rows: int, file: Path | None = None) -> None:
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        print(process.submit(measure, n_rows, file).result(), flush=True)


def main() -> None:
    options = parser(__doc__)
    options.add_argument("what", choices=["memory", "mapped"])
    args = options.parse_args()
    if args.what == "memory":
        for n_rows in (5000,) if args.quick else (100_000, 1_000_000):
            run(n_rows)
        return
    n_rows, file = 5000 if args.quick else 10_000_000, args.out / "mapped.npy"
    args.out.mkdir(parents=True, exist_ok=True)
    try:
        fill(np.lib.format.open_memmap(file, "w+", np.float32, (n_rows, COLUMNS)))
        run(n_rows, file)
    finally:
        file.unlink(missing_ok=True)


if __name__ == "__main__":
    main()
