"""The full report on MotionSense: unseen people, several rows, other recordings, and gender."""

import numpy as np
from common import parser
from protocol import coarse_label, roles

from invariant_learn import Anonymizer


def main() -> None:
    args = parser(__doc__).parse_args()
    stored = np.load(args.data / "motionsense.npz")
    X, y, wearers = stored["X"], stored["y"], stored["groups"]
    role = roles(wearers, fold=0)
    train, known = role == "train", role == "known"
    model = Anonymizer("signal", max_epochs=1 if args.quick else "auto", random_state=0)
    model.fit(X[train], coarse_label(y)[train], groups=wearers[train])
    model.invariance_report(
        X[~train],
        wearers[~train],
        y[~train],
        recordings=stored["recording"][~train],
        attributes={"gender": stored["gender"][~train]},
        max_rows=720 if args.quick else 3600,
    )
    print(f"\n{model.certify(X[known], wearers[known])}")


if __name__ == "__main__":
    main()
