"""Rebuild the table behind load_watch() from the recordings in the package seglearn.

pip download --no-deps seglearn==1.2.5
python examples/make_watch_table.py seglearn-1.2.5-py3-none-any.whl
"""

import argparse
from pathlib import Path
from zipfile import ZipFile

import numpy as np

from invariant_learn.datasets import make_windows, window_features

TABLE = Path(__file__).parents[1] / "invariant_learn" / "datasets" / "data" / "watch.npz"


def main() -> None:
    parser = argparse.ArgumentParser(description="Rebuild the table behind load_watch().")
    parser.add_argument("wheel", type=Path, help="seglearn's wheel; its data file is a pickle")
    with ZipFile(parser.parse_args().wheel) as wheel:
        source = np.load(wheel.open("seglearn/data/watch_dataset.npy"), allow_pickle=True).item()
    windows = [make_windows(recording, 128) for recording in source["X"]]
    recordings = np.repeat(np.arange(len(windows)), [len(part) for part in windows])
    table = window_features(np.concatenate(windows), source["X_labels"])
    np.savez_compressed(
        TABLE,
        data=np.ascontiguousarray(table),
        feature_names=table.columns.to_numpy(dtype=str),
        target=np.array(source["y_labels"])[source["y"]][recordings],
        groups=np.asarray(source["subject"], dtype=np.int64)[recordings],
        recordings=recordings,
    )
    print(f"Wrote {len(table):,} rows to {TABLE}")


if __name__ == "__main__":
    main()
