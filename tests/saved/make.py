"""Write the saved models of the current format. Run it once for each new format, never again.

python -m tests.saved.make
"""

import pickle
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from sklearn.base import is_regressor
from sklearn.metrics import pairwise_distances_argmin

import invariant_learn as il
from invariant_learn._base.saving import FORMAT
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


def attributes(name, X, groups):
    if name == "continuous":
        return X[:, 1]
    if name == "penalised":
        return X[:, 0] + 4 * X[:, 3] > 5
    return np.column_stack([groups, X[:, 2] > 0]) if name == "weighted" else groups


def table_rows(model, X):
    """Return what an Anonymizer that was saved with output="table" gave for X."""
    codes = pairwise_distances_argmin(model.transform(X), model.codebook_)
    return model.table_.iloc[codes]


def outputs(model, X):
    if getattr(model, "table_", None) is not None:
        return {"transform": np.asarray(table_rows(model, X))}
    methods = [name for name in ("transform", "predict_proba") if hasattr(model, name)]
    methods += ["predict"] if is_regressor(model) else []
    return {name: np.asarray(getattr(model, name)(X)) for name in methods}


def job_outputs(model, X, y, groups):
    """Return what must stay the same of a model that is not one network."""
    if isinstance(model, il.CohortSynthesizer):
        return {"table": pd.get_dummies(model.sample(12, random_state=0)).to_numpy(dtype=float)}
    if isinstance(model, il.PersonalRegressor):
        return {"now": model.predict_interval(X, 0.8), "more": model.update(X, y).predict(X)}
    if isinstance(model, il.GroupAdapter):
        return {
            "own": model.predict_proba(X, groups),
            "later": model.adapt(X[:30]).predict_proba(X),
        }
    if isinstance(model, il.PersonalClassifier):
        return {"now": model.predict_proba(X), "more": model.update(X, y).predict_proba(X)}
    if isinstance(model, il.FairThresholdClassifier):
        return {
            "scores": model.decision_function(X),
            "looser": model.with_max_gap(0.6).decision_function(X),
            "rates": model.rates_.to_numpy(dtype=float),
        }
    with patch("os.urandom", np.random.RandomState(0).bytes):
        return {"table": pd.get_dummies(model.release(X, y, groups).table).to_numpy(dtype=float)}


def networks(tiny, narrow):
    return {kind.__name__: small(kind, **tiny) for kind in ESTIMATORS} | {
        "frame": small(**narrow, optimizer="adam"),
        "frame, anonymized": small(il.Anonymizer, **tiny, keep="signal", n_codes=4),
        "windows": small(**narrow, backbone=SensorCNN(3), optimizer="sgd", weight_averaging=False),
        "images": small(**narrow),
        "search": il.InvariantSearchCV(small(**narrow), {"lambda_": [0.1, 1]}, verbose=0),
        "continuous": small(il.APMRegressor, **narrow, continuous=True, loss="huber"),
        "weighted": small(**narrow, attribute_weights="equal"),
        "penalised": small(
            il.FairClassifier,
            **tiny,
            max_gap=0.3,
            learning_rate=0.1,
            batch_size=8,
            validation_fraction=0.5,
        ),
    }


def jobs(narrow, X, y, groups):
    inner, plain = small(**narrow), small(**narrow | {"max_epochs": 30}, lambda_=0)
    models = {
        "adapter": il.GroupAdapter(plain, random_state=0),
        "threshold": il.FairThresholdClassifier(inner, max_gap=0.2, cv=2, random_state=0),
        "surrogate": il.SurrogateAnonymizer(max_epochs=1, random_state=0),
        "surrogate frame": il.SurrogateAnonymizer("signal", max_epochs=1, random_state=0),
    }
    models = {name: model.fit(inputs(name, X), y, groups) for name, model in models.items()}
    models["personal"] = models["adapter"].adapt(X[:20], y[:20])
    people, frame = np.arange(len(X)) // 6, inputs("frame", X).assign(day=np.arange(len(X)) % 6)
    target = y + people % 5
    regressor = il.GroupAdapter(small(il.APMRegressor, **narrow), random_state=0)
    models["personal regressor"] = regressor.fit(X, target, people).adapt(X[:6], target[:6])
    domain = {"a": (-5.0, 20.0), "b": (-5, 20), "kind": ["up", "down"], "day": (0, 5)}
    for name, settings in ("cohort", {}), ("private", {"epsilon": 200, "domain": domain}):
        with patch("invariant_learn._synthesis.cohort.rows.FEWEST_FOR_NETWORK", 0):
            cohort = il.CohortSynthesizer("day", rules=["a <= b + 12"], random_state=0, **settings)
            models[name] = cohort.fit(frame, groups=people)
    aging = frame.assign(age=20 + people + frame["day"] // 2, before=frame["a"].shift())
    models["aging"] = il.CohortSynthesizer("day", random_state=0).fit(aging, groups=people)
    return models


def main():
    X, y, groups = table(120)
    tiny = {"hidden_layer_sizes": (4,), "n_components": 3, "max_epochs": 3}
    narrow = tiny | {"discriminator_layer_sizes": (4,)}
    saved = {"data": (X, y, groups), "models": {}, "jobs": {}}
    for name, model in networks(tiny, narrow).items():
        model.fit(inputs(name, X), y, attributes(name, X, groups))
        saved["models"][name] = pickle.dumps(model), outputs(model, inputs(name, X[:10]))
    assert pickle.loads(saved["models"]["penalised"][0]).lambda_ > 0
    for name, model in jobs(narrow, X, y, groups).items():
        saved["jobs"][name] = pickle.dumps(model), job_outputs(model, inputs(name, X), y, groups)
    with Path(__file__).with_name(f"format{FORMAT}.pickle").open("xb") as file:
        pickle.dump(saved, file)


if __name__ == "__main__":
    main()
