import copy
import inspect
import pickle
import pickletools
from functools import reduce

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from skorch.callbacks import EarlyStopping, LRScheduler

import invariant_learn as il
from invariant_learn._base.saving import FORMAT
from invariant_learn.backbones import ImageCNN
from invariant_learn.objectives import Batch, Objective

from ..helpers import ESTIMATORS, ROOT, python, small, table
from ..saved.make import attributes, inputs, job_outputs, outputs

X, y, groups = table()
pytestmark = pytest.mark.filterwarnings("ignore:Training collapsed")


FILES = [f"format{version}.pickle" for version in range(1, FORMAT + 1)] + ["format1_more.pickle"]


@pytest.mark.parametrize("file", FILES)
def test_models_of_every_released_format_open_whole(file):
    saved = pickle.loads((ROOT / "tests" / "saved" / file).read_bytes())
    X, y, groups = saved["data"]
    for name, (data, expected) in saved["models"].items():
        model = pickle.loads(pickle.dumps(pickle.loads(data)))  # and saves again in today's format
        for method, found in outputs(model, inputs(name, X[:10])).items():
            if found.dtype == object:
                assert_array_equal(found[:, 1:], expected[method][:, 1:])
            else:
                assert_allclose(found, expected[method], rtol=1e-4, atol=1e-5, err_msg=name)
        model = getattr(model, "best_estimator_", model)
        model.set_params(warm_start=True).fit(inputs(name, X), y, attributes(name, X, groups))
        assert len(model.history_) == 6


@pytest.mark.filterwarnings("ignore:max_gap")
@pytest.mark.parametrize("version", range(2, FORMAT + 1))
def test_saved_adapters_rules_and_surrogates_open_whole(version):
    saved = pickle.loads((ROOT / "tests" / "saved" / f"format{version}.pickle").read_bytes())
    X, y, groups = saved["data"]
    assert len(saved["jobs"]) >= 5
    for name, (data, expected) in saved["jobs"].items():
        model = pickle.loads(pickle.dumps(pickle.loads(data)))
        found = job_outputs(model, inputs(name, X), y, groups)
        for output, values in expected.items():
            assert_allclose(found[output], values, rtol=1e-3, atol=1e-3, err_msg=name)


def test_a_round_trip_into_a_new_process_gives_the_same_output(tmp_path):
    models = [small(kind).fit(X, y, groups) for kind in ESTIMATORS]
    joblib.dump((models, X), tmp_path / "models.joblib")
    code = """
        import joblib, numpy
        models, X = joblib.load("models.joblib")
        numpy.save("features", [model.transform(X) for model in models])
    """
    python(code, cwd=tmp_path)
    assert_array_equal(np.load(tmp_path / "features.npy"), [m.transform(X) for m in models])


def test_a_pickle_names_nothing_private_and_holds_no_tensor():
    callbacks = [EarlyStopping(), LRScheduler("StepLR", step_size=2)]
    models = [small(kind).fit(X, y, groups) for kind in ESTIMATORS]
    models.append(small(callbacks=callbacks).fit(X, y, groups))
    models.append(il.InvariantSearchCV(small(), {"lambda_": [1]}, verbose=0).fit(X, y, groups))
    models.append(models[-2].invariance_report(*table(seed=1)[::2], verbose=False))

    def packages(value):
        named = [
            arg for op, arg, _ in pickletools.genops(pickle.dumps(value, 3)) if op.name == "GLOBAL"
        ]
        return {name.split()[0] for name in named if not name.startswith(("numpy", "builtins"))}

    skorchs = {"skorch.callbacks.training", "skorch.callbacks.lr_scheduler"}
    assert packages(models) == {"invariant_learn", "invariant_learn.metrics", *skorchs}
    assert [name for name in packages(ImageCNN()) if "learn" in name] == [
        "invariant_learn.backbones"
    ]


def test_training_goes_on_from_a_loaded_model_as_from_the_original():
    model = small(warm_start=True).fit(X, y, groups)
    loaded = pickle.loads(pickle.dumps(model))
    assert_array_equal(loaded.fit(X, y, groups).transform(X), model.fit(X, y, groups).transform(X))


def test_parameters_set_after_fit_do_not_change_the_saved_model():
    model = small().fit(X, y, groups)
    expected = model.transform(X)
    loaded = pickle.loads(pickle.dumps(model.set_params(n_components=2, lambda_=0)))
    assert loaded.n_components == 2
    assert_array_equal(loaded.transform(X), expected)


def test_a_later_format_is_refused_with_the_fix():
    with pytest.raises(ValueError, match="Upgrade invariant_learn"):
        small().__setstate__(small().__getstate__() | {"format": FORMAT + 1})


# Dicts whose keys are the user's, or depend on the data.
OPEN = [
    "parameters",
    "settings",
    "extras",
    "cv_results_",
    "best_params_",
    "_metrics",
    "_fitted_with",
    "_pictures",
]
OPEN += ["edges", "categories", "origins", "_constants"]


def keys_in(state, path=()):
    for key, value in state.items():
        yield *path, key
        if isinstance(value, dict) and key not in OPEN:
            yield from keys_in(value, (*path, key))


def released_objects():
    """One of each class with a saved state, as the last release wrote it and today opens it."""
    saved = pickle.loads((ROOT / "tests" / "saved" / "format2.pickle").read_bytes())
    more = pickle.loads((ROOT / "tests" / "saved" / "format2_more.pickle").read_bytes())
    found = saved["jobs"] | {name: more[name] for name in ("audit", "release")}
    return found | {n: saved["models"][n] for n in ("continuous", "Anonymizer", "search")}


@pytest.mark.parametrize("name", released_objects())
def test_a_state_that_lacks_any_key_or_has_another_is_refused(name):
    if name == "release" and pd.__version__ < "3":
        pytest.skip("its table holds pandas 3's own text type")
    model = pickle.loads(released_objects()[name][0])
    kind, state = type(model), model.__getstate__()
    assert [extra for extra in state["extras"] if extra.startswith("_")] == []
    paths = list(keys_in(state))[1:]
    assert len(paths) > 5
    for *parents, key in paths:
        for change in (lambda d, k=key: d.pop(k), lambda d: d.update(surplus=np.zeros(1))):
            changed = reduce(dict.get, parents, state)
            whole = dict(changed)
            change(changed)
            with pytest.raises(ValueError, match="damaged"):
                object.__new__(kind).__setstate__(state)
            changed.clear()
            changed.update(whole)


class Versioned(torch.nn.Linear):
    notes = None

    def get_extra_state(self):
        return self.notes

    def set_extra_state(self, state):
        self.notes = state


class Shrinks(Objective):
    width = 8

    def __init__(self, setup):
        super().__init__(setup)
        self.offset = torch.nn.Parameter(torch.zeros(self.width))

    def penalty(self, features, batch):
        return 0.01 * (features - self.offset.mean()).square().mean((1, 2))


class Own(il.InvariantClassifier):
    def fit(self, X, y, groups):
        self.note_ = "set before fit"
        return super().fit(X, y, groups)

    def make_objective(self, setup):
        self.seen_ = len(self.classes_), len(self.groups_), self.n_features_in_
        return Shrinks(setup)


@pytest.mark.parametrize("notes", [{"version": 2}, np.arange(3), "text"])
def test_a_subclass_keeps_its_attributes_and_a_module_its_extra_state(notes):
    model = small(Own, backbone=Versioned(5, 8), max_epochs=1).fit(X, y, groups)
    model.net_.module_.encoder.backbone.notes = notes
    loaded = pickle.loads(pickle.dumps(model.set_output(transform="pandas")))
    assert (loaded.note_, loaded.seen_) == ("set before fit", (3, 4, 5))
    assert repr(loaded.net_.module_.encoder.backbone.notes) == repr(notes)
    assert loaded.transform(X).equals(model.transform(X))


def test_an_edited_objective_opens_with_a_warning_and_the_same_predictions(monkeypatch):
    model = small(Own, max_epochs=1).fit(X, y, groups)
    saved = pickle.dumps(model)
    monkeypatch.setattr(Shrinks, "width", 3)
    with pytest.warns(UserWarning, match="objective.offset"):
        assert_array_equal(pickle.loads(saved).predict_proba(X), model.predict_proba(X))


def test_exported_classes_keep_their_source_and_can_be_copied():
    batch = Batch(*range(5))
    for value in (small(), ImageCNN(), batch):
        assert f"class {type(value).__name__}" in inspect.getsource(type(value))
        assert type(copy.copy(value)) is type(copy.deepcopy(value)) is type(value)
    assert pickle.loads(pickle.dumps(batch)) == batch
