import pickle
import pickletools
from pathlib import Path

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from skorch.callbacks import EarlyStopping, LRScheduler

import invariant_learn as il
from invariant_learn._saving import FORMAT
from invariant_learn.backbones import ImageCNN

from .helpers import ESTIMATORS, python, small, table
from .saved.make import inputs, outputs

X, y, groups = table()
pytestmark = pytest.mark.filterwarnings("ignore:Training collapsed")


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_models_of_every_released_format_open_whole(version):
    saved = pickle.loads((Path(__file__).parent / "saved" / f"format{version}.pickle").read_bytes())
    X, y, groups = saved["data"]
    for name, (data, expected) in saved["models"].items():
        model = pickle.loads(data)
        for method, found in outputs(model, inputs(name, X[:10])).items():
            if found.dtype == object:
                assert_array_equal(found[:, 1:], expected[method][:, 1:])
            else:
                assert_allclose(found, expected[method], rtol=1e-4, atol=1e-5, err_msg=name)
        model = getattr(model, "best_estimator_", model)
        model.set_params(warm_start=True).fit(inputs(name, X), y, groups)
        assert len(model.history_) == 6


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
