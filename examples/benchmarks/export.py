"""The size of an ONNX file and its time for one row, beside the estimator. Needs the onnx extra."""

import pickle
from functools import partial
from timeit import repeat

import numpy as np
import onnxruntime
import torch
from common import parser

from invariant_learn import APMClassifier
from invariant_learn.datasets import load_watch


def main() -> None:
    args = parser(__doc__).parse_args()
    watch, path = load_watch(), args.out / "watch.onnx"
    model = APMClassifier(max_epochs=1 if args.quick else "auto", device="cpu", random_state=0)
    model.fit(watch.data, watch.target, groups=watch.groups)
    args.out.mkdir(parents=True, exist_ok=True)
    model.to_onnx(path)
    print(
        f"ONNX {path.stat().st_size / 1e3:.0f} kB, pickle {len(pickle.dumps(model)) / 1e3:.0f} kB"
    )

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    session, row = onnxruntime.InferenceSession(path, settings), watch.data[:1]
    apart = session.run(None, {"X": watch.data})[0] - model.predict_proba(watch.data)
    print(f"Largest difference in a probability: {np.abs(apart).max():.1e}")
    calls = {
        "predict_proba": partial(model.predict_proba, row),
        "to_torch": partial(model.to_torch().requires_grad_(False), torch.tensor(row)),
        "ONNX Runtime": partial(session.run, None, {"X": row}),
    }
    seconds = {name: min(repeat(call, number=200, repeat=5)) / 200 for name, call in calls.items()}
    for name, time in seconds.items():
        ratio = seconds["predict_proba"] / time
        print(f"{name}: {1e6 * time:.0f} microseconds a row, {ratio:.0f} times as fast")


if __name__ == "__main__":
    main()
