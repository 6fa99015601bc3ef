"""Write the saved models of the current format. Run it once for each new format, never again.

python -m tests.saved.make
"""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd

import invariant_learn as il
from invariant_learn._saving import FORMAT
from invariant_learn.backbones import SensorCNN

from ..helpers import ESTIMATORS, small, table


def inputs(name, X):
    if "frame" in name:
        kind = pd.Categorical(np.where(X[:, 2] > 0, "up", "down"))
        return pd.DataFrame({"a": X[:, 0], "b": X[:, 1].round().astype(int), "kind": kind})
    if "text" in name:
        return pd.DataFrame(
            {"a": X[:, 0], "user": (X[:, 1] > 7).astype(int), "b": np.where(X[:, 2] > 0, "p", "q")}
        )
    if "windows" in name:
        return np.tile(X[:, None], 5)
    return X[:, None, :4].reshape(-1, 1, 2, 2) if "images" in name else X


def outputs(model, X):
    found = {"transform": np.asarray(model.transform(X))}
    if hasattr(model, "predict_proba"):
        found["predict_proba"] = model.predict_proba(X)
    return found


def main():
    X, y, groups = table(120)
    tiny = {"hidden_layer_sizes": (4,), "n_components": 3, "max_epochs": 3}
    narrow = tiny | {"discriminator_layer_sizes": (4,)}
    models = {kind.__name__: small(kind, **tiny) for kind in ESTIMATORS} | {
        "frame": small(**narrow, optimizer="adam"),
        "frame, anonymized": small(il.Anonymizer, **tiny, keep="signal", output="table", n_codes=4),
        "windows": small(**narrow, backbone=SensorCNN(3), optimizer="sgd", weight_averaging=False),
        "images": small(**narrow),
        "search": il.InvariantSearchCV(small(**narrow), {"lambda_": [0.1, 1]}, verbose=0),
    }
    saved = {}
    for name, model in models.items():
        model.fit(inputs(name, X), y, groups)
        saved[name] = pickle.dumps(model), outputs(model, inputs(name, X[:10]))
    with Path(__file__).with_name(f"format{FORMAT}.pickle").open("xb") as file:
        pickle.dump({"data": (X, y, groups), "models": saved}, file)


if __name__ == "__main__":
    main()
