"""Ordinary inputs are read rightly, and bad ones get an error that names the cause."""

import re
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import StandardScaler

import invariant_learn as il
from invariant_learn._data import preprocessing
from invariant_learn._data.preprocessing import Preprocessor

from ..helpers import ESTIMATORS, small, table

X, y, groups = table()
frame = pd.DataFrame(X, columns=list("abcde"))
REFERENCE = small().fit(X, y, groups)


def mixed_frame():
    names = np.array(["ant", "bee", "cat"])[y]
    return pd.DataFrame(
        {
            "text": pd.Series(names).mask(np.arange(240) % 17 == 0),
            "category": pd.Categorical(np.arange(240) % 3 + 10),
            "flag": X[:, 2] > 0,
            "maybe": pd.array([True, None, False] * 80, dtype="boolean"),
            "count": pd.array([1, 2, None, 4] * 60, dtype="Int64"),
            "objects": pd.Series([0.5, None, 2] * 80, dtype=object),
            "when": pd.date_range("2024-01-01", periods=240, freq="h", tz="Europe/Paris"),
            "span": pd.to_timedelta(np.arange(240), unit="s"),
            "constant": 3.0,
            "empty": np.nan,
        }
    )


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        pd.DataFrame,
        sparse.coo_matrix,
        lambda X: X.astype(object),
        lambda X: pd.DataFrame(X).astype("Float64"),
        lambda X: torch.tensor(X, requires_grad=True),
    ],
)
def test_every_container_gives_the_same_model(convert):
    model = small().fit(convert(X), y, groups)
    assert_allclose(model.transform(convert(X)), REFERENCE.transform(X), atol=1e-9)


@pytest.mark.parametrize(
    "convert",
    [
        lambda a: a.astype(str),
        lambda a: a.astype(float),
        lambda a: a.astype(object),
        lambda a: a.tolist(),
        torch.tensor,
        pd.Categorical,
        lambda a: pd.Series(a, index=np.arange(240)[::-1], dtype="Int64"),
        lambda a: pd.Series(a.astype(str), dtype="string"),
        lambda a: pd.to_datetime(a, unit="D"),
    ],
)
def test_labels_and_groups_of_any_type(convert):
    model = small().fit(X, convert(y), convert(groups))
    assert_array_equal(model.predict_proba(X), REFERENCE.predict_proba(X))
    assert_array_equal(model.predict(X), np.unique(np.asarray(convert(y)))[REFERENCE.predict(X)])


def test_several_group_columns_mean_their_combinations():
    parts = pd.DataFrame({"site": np.array(["n", "s"])[groups // 2], "phone": groups % 2})
    for given in (parts, parts.to_numpy(), list(parts.itertuples(index=False))):
        model = small().fit(X, y, given)
        assert model.groups_.tolist() == [("n", 0), ("n", 1), ("s", 0), ("s", 1)]
        assert_array_equal(model.transform(X), REFERENCE.transform(X))


def test_group_column_is_no_feature_and_is_optional_later():
    named = frame.assign(user=groups)[["a", "user", *"bcde"]]
    model = small(group_column="user").fit(named, y)
    for later in (named, frame, named.assign(user="someone else")):
        assert_allclose(model.transform(later), REFERENCE.transform(X), atol=1e-9)
    assert model.feature_names_in_.tolist() == list("abcde")
    assert len(model.get_feature_names_out(named.columns)) == 8


def test_a_mixed_frame_fits_and_new_categories_predict():
    mixed = mixed_frame()
    model = small(max_epochs=30).fit(mixed, y, groups)
    assert model.score(mixed, y) > 0.9
    # A single row, or a missing value, makes pandas choose other dtypes.
    assert_allclose(model.transform(mixed.astype({"category": float})), model.transform(mixed))
    with pytest.warns(UserWarning, match="'text', such as 'dog', were not seen"):
        assert np.isfinite(model.predict_proba(mixed.assign(text="dog"))).all()


def test_preprocessing_in_chunks_is_scikit_learns(monkeypatch):
    monkeypatch.setattr(preprocessing, "_CHUNK_VALUES", 100)
    holes = X + [0, 0, 0, 0, 1.7e9]  # noqa: RUF005
    holes[:50, 0] = holes[100:170, 1] = holes[200:, 2] = holes[::7, 3] = np.nan
    scaled = StandardScaler().fit_transform(holes)
    expected = SimpleImputer().fit_transform(scaled)
    assert_allclose(Preprocessor.fit(holes).transform(holes), expected, atol=1e-5)


def test_units_do_not_matter_and_the_input_is_not_changed():
    stretched = X * [1e6, 1e-6, 1, 1, 1] + 1000
    copy = stretched.copy()
    model = small().fit(stretched, y, groups)
    assert_allclose(model.predict_proba(stretched), REFERENCE.predict_proba(X), atol=1e-3)
    assert_array_equal(stretched, copy)


def changed(values, value, dtype=float):
    values = values.astype(dtype)
    values.flat[7] = value
    return values


@pytest.mark.parametrize(
    ("settings", "data", "message"),
    [
        ({}, {"groups": None}, r"sklearn.set_config\(enable_metadata_routing=True\)"),
        ({}, {"groups": 0 * groups}, "one group"),
        ({}, {"sample_weight": groups == 0}, "one group"),
        ({}, {"groups": "user"}, "group_column="),
        ({}, {"groups": changed(groups, np.nan)}, "groups contains NaN.*row 7"),
        ({}, {"y": changed(y, None, object)}, "y contains NaN.*row 7"),
        ({}, {"groups": groups[:-1]}, "X has 240 rows and groups has 239"),
        ({}, {"y": y[:-1]}, "X has 240 rows and y has 239"),
        ({}, {"y": 0 * y}, "one class"),
        (
            {},
            {"X": pd.DataFrame(changed(X, np.inf), columns=list("abcde"))},
            "infinity in column 'c'",
        ),
        ({"continuous": False}, {"groups": X[:, 1]}, "continuous.*qcut"),
        ({}, {"groups": np.arange(240)}, "row number"),
        ({}, {"X": frame.assign(id=[f"r{i}" for i in range(240)])}, "'id'.*nearly one a row"),
        ({}, {"X": frame.assign(a=changed(X[:, 0], "?!", object))}, r"'\?!' cannot"),
        ({}, {"sample_weight": -np.ones(240)}, "none negative"),
        ({"preprocess": False}, {"X": changed(X, np.nan)}, "NaN.*preprocess=True"),
        ({"preprocess": False}, {"X": mixed_frame()}, "'text'.*preprocess=True"),
        ({"group_column": "user"}, {"X": frame}, "'user' is not in X"),
        ({"lambda_": -1}, {}, "lambda_"),
        ({"gamma": 1}, {}, "gamma"),
        ({"hidden_layer_sizes": (4, 0)}, {}, "positive integers"),
        ({"device": "cuda:99"}, {}, "CUDA devices"),
        ({"device": "gpu"}, {}, "'cuda'"),
        ({"backbone": torch.nn.Linear(3, 2)}, {}, r"rows of shape \(5,\)"),
        ({}, {"X": np.zeros((240, 16, 16, 3))}, "channels last"),
        ({"lambda_": 1e39}, {}, "diverged"),
    ],
)
def test_bad_input_is_named_and_leaves_no_model(settings, data, message):
    model = small(**settings)
    with pytest.raises(ValueError, match=message):
        model.fit(**{"X": X, "y": y, "groups": groups} | data)
    with pytest.raises(NotFittedError):
        model.predict(X)
    assert not hasattr(model, "n_features_in_")


def test_changed_columns_at_prediction_are_named():
    model = small().fit(frame, y, groups)
    for later, message in [
        (frame.drop(columns="c"), "missing:\n- c"),
        (frame[list("edcba")], "same order"),
        (frame.assign(a="high"), "'a' held numbers in fit"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.predict(later)


@pytest.mark.filterwarnings("ignore:Training collapsed")
def test_a_thousand_groups_fit_and_the_limit_is_stated():
    rng = np.random.default_rng(0)
    data = rng.normal(size=(6000, 3)), np.arange(6000) // 300
    model = small(max_epochs=1, batch_size=1000).fit(*data, rng.permutation(6000) % 1000)
    assert len(model.groups_) == 1000
    assert model.history_[-1, "penalty"] > 0
    with pytest.raises(ValueError, match="20 labels x 3,000 groups.*limit is 100,000,000"):
        small().fit(*data, np.arange(6000) % 3000)


@pytest.mark.filterwarnings("ignore:Training collapsed")
def test_a_wild_adversarial_game_never_predicts_from_nan():
    model = il.AFLClassifier(100, learning_rate=1, max_epochs=20, random_state=0)
    assert np.isfinite(model.fit(X, y, groups).predict_proba(X)).all()


def test_collapse_warns():
    with pytest.warns(UserWarning, match="features are constant"):
        small().fit(np.ones_like(X), y, groups)
    with pytest.warns(UserWarning, match="one class"):
        small(class_weight={0: 1, 1: 0, 2: 0}).fit(X, y, groups)


@pytest.mark.filterwarnings("error")
def test_empty_cells_and_groups_of_one_row_just_work():
    sparse_groups = np.where(y == 2, 0, groups)
    sparse_groups[0] = 99
    assert small().fit(frame.assign(half=groups // 2), y, sparse_groups).history_[-1, "penalty"] > 0


SIGNAL = np.random.default_rng(0).normal(size=600)


def scaled(column):
    table = pd.DataFrame({"reading": column})
    return Preprocessor.fit(table).transform(table)[:, 0]


@pytest.mark.parametrize(
    ("codes", "every"),
    [([-555], 30), ([-555], 3), ([9.97e36], 600), ([1e200], 50), ([-777, -888, 8888], 20)],
)
def test_wild_values_do_not_flatten_a_column(codes, every):
    column, wild = SIGNAL.copy(), np.arange(600) % every == 0
    column[wild] = np.resize(codes, wild.sum())
    with pytest.warns(UserWarning, match="'reading'.*make them NaN"):
        values = scaled(column)
    assert_allclose(values[~wild], StandardScaler().fit_transform(SIGNAL[~wild, None])[:, 0])
    assert set(np.abs(values[wild])) == {8}


def test_a_sentinel_outside_the_sample_or_in_a_window_is_found(monkeypatch):
    monkeypatch.setattr(preprocessing, "_SAMPLE_VALUES", 64)
    for rows in (SIGNAL.reshape(600, 1).copy(), SIGNAL.reshape(300, 1, 2).copy()):
        rows.flat[1] = 1e9
        with pytest.warns(UserWarning, match="far from all others"):
            assert Preprocessor.fit(rows).scale.item() == pytest.approx(1, abs=0.05)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "column",
    [
        np.exp(1.5 * SIGNAL),
        np.where(SIGNAL > 1.5, 1000 * SIGNAL**4, 0),
        np.where(SIGNAL > 0.5, 100 + 20 * SIGNAL, SIGNAL / 100),
        (SIGNAL > 2).astype(float),
    ],
    ids=["long tail", "mostly zero", "two modes", "rare flag"],
)
def test_ordinary_skew_is_scaled_as_usual(column):
    assert_allclose(
        scaled(column), StandardScaler().fit_transform(column[:, None])[:, 0].clip(-8, 8)
    )


DIGITS = (100 * SIGNAL).astype(np.int64)


@pytest.mark.parametrize(
    "column",
    [
        10**18 + DIGITS,
        pd.array(-(10**18) + DIGITS, dtype="Int64"),
        (DIGITS + 1000).astype(np.uint64) + np.uint64(2**63),
        pd.Series([10**30 + int(d) for d in DIGITS], dtype=object),
        pd.Series(
            [Decimal(int(d)) / 100 for d in DIGITS], dtype=pd.ArrowDtype(pa.decimal128(9, 2))
        ),
        pd.Series(DIGITS, dtype="int32[pyarrow]"),
        pd.Series(pd.to_datetime(DIGITS, unit="D").date, dtype="date32[pyarrow]"),
        pd.Series(DIGITS, dtype="duration[s][pyarrow]"),
        pd.arrays.SparseArray(DIGITS),
        1e9 + DIGITS / 1e5 * 1024,
    ],
    ids=lambda column: str(column.dtype),
)
def test_every_kind_of_number_keeps_its_digits(column):
    assert_allclose(scaled(column), (DIGITS - DIGITS.mean()) / DIGITS.std(), atol=1e-6)


@pytest.mark.parametrize("form", ["{},5", "1,{:03}.50", "$ {}", "{}%", "{} kg", "{:02}/01/2024"])
def test_numbers_in_any_dress_are_not_silently_categories(form):
    with pytest.raises(ValueError, match="'reading' is text"):
        scaled([form.format(i % 28 + 1) for i in range(600)])


def test_columns_with_integer_names_must_keep_their_order():
    model = small(max_epochs=1).fit(pd.DataFrame(X), y, groups)
    with pytest.raises(ValueError, match="same order"):
        model.predict(pd.DataFrame(X)[[1, 0, 2, 3, 4]])
    with pytest.raises(ValueError, match="go by position"):
        model.predict(pd.DataFrame(X, columns=range(1, 6)))
    assert_array_equal(model.predict(X.astype(object)), model.predict(X))


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_advice_names_only_parameters_that_the_estimator_has(kind, monkeypatch):
    def advised(model):
        try:
            model.fit(X, y, groups)
        except ValueError as error:
            return set(re.findall(r"\blambda_\b|\b[a-z_]+(?==)", str(error)))
        return set()

    diverged = advised(small(kind, learning_rate=1e30))
    monkeypatch.setattr("invariant_learn.objectives._apm.MAX_ENTRIES", 1)
    assert "preprocess" in diverged
    assert diverged | advised(small(kind)) <= set(kind().get_params())
