"""One table of awkward columns, through every estimator, scorer and audit."""

import datetime
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from dateutil import tz
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_series_equal

import invariant_learn as il
from invariant_learn._audit.study import Encoder
from invariant_learn._data.kinds import Category, describe
from invariant_learn._data.tables import is_text, numbers, to_pandas
from invariant_learn._probe.sample import as_matrix
from invariant_learn.metrics import FairnessScorer, InvarianceScorer, audit_release

from ..helpers import small

pytest.importorskip("pandas", "3", reason="pandas 2 cannot make these far dates")
pytestmark = [
    pytest.mark.filterwarnings("ignore::invariant_learn._warnings.ResultWarning"),
    pytest.mark.filterwarnings("ignore:.*distinct rows:UserWarning"),
    pytest.mark.filterwarnings("error::invariant_learn._warnings.DataWarning"),
]
N = 240
rng = np.random.default_rng(0)
LEVEL, PEOPLE, NOISE = rng.integers(4, size=N), np.arange(N) % 8, rng.normal(size=N)
Y = LEVEL // 2


def rising(*values, dtype=None):
    return pd.Series(values, dtype=dtype).iloc[LEVEL].reset_index(drop=True)


def times(*texts, unit="us"):
    return pd.Series(np.array(texts, dtype=f"M8[{unit}]")[LEVEL])


DAYS = times("2021-01-01", "2021-03-28", "2021-07-01", "2021-10-31")
FAR = "1020-05-05", "2020-01-01", "5000-01-01", "9999-12-31"
CASES = {
    **{f"far {unit}": times(*FAR, unit=unit) for unit in ("s", "ms", "us")},
    "far date": rising(*map(datetime.date.fromisoformat, FAR)),
    "far zoned": times(*FAR).dt.tz_localize(tz.tzoffset(None, 3600)),
    "nanoseconds": times("1680-01-01", "1970-01-01", "2100-01-01", "2262-01-01", unit="ns"),
    "gappy": DAYS.mask(NOISE > 1.2),
    "named zone": DAYS.dt.tz_localize("Europe/Berlin"),
    "dateutil utc": DAYS.dt.tz_localize(tz.tzutc()),
    "dateutil zone": DAYS.dt.tz_localize(tz.gettz("America/New_York")),
    "fixed offset": DAYS.dt.tz_localize(datetime.timezone(datetime.timedelta(hours=-3.5))),
    "named offset": DAYS.dt.tz_localize(datetime.timezone(datetime.timedelta(hours=1), "CET")),
    "zoned objects": DAYS.dt.tz_localize(tz.tzoffset("JST", 32400)).astype(object),
    "durations": rising(1, 2, 3, 4, dtype="m8[s]"),
    "timedeltas": rising(*(datetime.timedelta(days=d) for d in (1, 2, 3, 4)), dtype=object),
    "sparse": rising(0, 0.5, 1, 1.5).astype(pd.SparseDtype(float, 0)),
    "sparse gaps": rising(0, 0.5, 1, 1.5).mask(NOISE < -1.2).astype(pd.SparseDtype(float)),
    "sparse count": rising(0, 1, 2, 3).astype(pd.SparseDtype(int, 0)),
    "sparse flag": rising(False, False, True, True).astype(pd.SparseDtype(bool)),
    "long": rising(*(2**60 + i for i in range(4))),
    "decimals": rising(*map(Decimal, ["0.25", "0.5", "0.75", "1"])),
}
TABLE = pd.DataFrame(CASES)
DENSE = TABLE.apply(lambda c: c.sparse.to_dense() if isinstance(c.dtype, pd.SparseDtype) else c)
CATEGORICAL = DENSE.astype("category")


def assert_types_kept(released):
    assert_series_equal(released.dtypes, DENSE.dtypes)
    for name, column in DENSE.items():
        ours, theirs = column.dropna().iloc[0], released[name].dropna().iloc[0]
        assert repr(getattr(theirs, "tzinfo", None)) == repr(getattr(ours, "tzinfo", None)), name


@pytest.mark.parametrize("name", CASES)
def test_a_column_is_a_quantity_that_comes_back_from_floats(name):
    column, kind = CASES[name], pickle.loads(pickle.dumps(describe(CASES[name])))
    assert not is_text(column)
    assert kind.decode(kind.encode(column)).dropna().tolist() == DENSE[name].dropna().tolist()
    assert_array_equal(kind.encode(CATEGORICAL[name]), kind.encode(column))
    attacker = pd.Series(as_matrix(column.to_frame())[:, 0])[np.asarray(column.notna())]
    assert attacker.groupby(Y[attacker.index]).agg(["min", "max"]).stack().is_monotonic_increasing
    assert attacker.nunique() == column.nunique()


def test_times_are_seconds_since_1970():
    expected = [datetime.datetime.fromisoformat(f"{day}T00:00Z").timestamp() for day in FAR]
    for name in "far s", "far ms", "far us", "far date":
        assert_array_equal(numbers(TABLE[[name]])[:, 0], np.array(expected)[LEVEL])
    assert_array_equal(numbers(TABLE[["far zoned"]])[:, 0], np.array(expected)[LEVEL] - 3600)


@pytest.mark.parametrize(
    ("column", "error"),
    [
        (pd.Series([pd.Timestamp.min, pd.Timestamp.max]), pd.Timedelta(10, "us")),
        (pd.Series([datetime.datetime.min, datetime.datetime.max], dtype=object), pd.Timedelta(0)),
        (pd.Series([2**63 + 2**62, 2**64 - 1], dtype="uint64"), 0),
    ],
)
def test_the_ends_of_a_type_do_not_wrap_round(column, error):
    back = describe(column).decode(describe(column).encode(column))
    assert all(abs(ours - theirs) <= error for ours, theirs in zip(column, back, strict=True))


@pytest.mark.parametrize("dtype", [object, "category", "string", pd.SparseDtype(object)], ids=str)
def test_categories_come_back_from_floats(dtype):
    column = pd.Series(["b", None, "a", "b"], dtype=object).astype(dtype)
    kind = Category.of(column)
    assert kind.decode(kind.encode(column)).dropna().to_dict() == {0: "b", 2: "a", 3: "b"}


@pytest.mark.parametrize("kind", [il.APMClassifier, il.APMRegressor])
def test_networks_read_every_column_also_as_a_categorical(kind):
    model = small(kind, lambda_=0).fit(TABLE, Y, PEOPLE % 2)
    assert_allclose(model.transform(CATEGORICAL), model.transform(TABLE))
    assert model.score(CATEGORICAL, Y) > 0.9


@pytest.mark.parametrize(
    ("wrapper", "settings"), [(il.GroupAdapter, {}), (il.FairThresholdClassifier, {"max_gap": 0.3})]
)
def test_wrappers(wrapper, settings):
    model = wrapper(small(max_epochs=3, lambda_=0), random_state=0, **settings)
    model.fit(TABLE, Y, groups=PEOPLE % 2)
    for X in TABLE, CATEGORICAL:
        assert np.mean(model.predict(X) == Y) > 0.9


def test_search_and_scorer():
    search = il.InvariantSearchCV(small(max_epochs=8), {"lambda_": [0.1]}, cv=2)
    assert search.fit(TABLE, Y, groups=PEOPLE).score(CATEGORICAL, Y) > 0.9
    groups = np.where(NOISE > 1, 1 - Y, Y)
    for scorer in InvarianceScorer(random_state=0), FairnessScorer("demographic_parity"):
        scores = [scorer(search.best_estimator_, X, Y, groups=groups) for X in (TABLE, CATEGORICAL)]
        assert scores[0] == scores[1]


def test_a_surrogate_keeps_every_type_and_is_audited():
    model = il.SurrogateAnonymizer(max_epochs=1, random_state=0).fit(TABLE, Y, PEOPLE)
    model = pickle.loads(pickle.dumps(model))
    released = model.transform(CATEGORICAL, Y, PEOPLE)
    assert_types_kept(released)
    for name, column in DENSE.items():
        assert set(released[name].dropna()) == set(column.dropna()), name
    assert audit_release(TABLE, released, groups=PEOPLE).n_people == 8


def test_the_audit_reads_a_released_categorical_as_the_real_column():
    encode = Encoder.fit(TABLE)
    assert_array_equal(encode(CATEGORICAL), encode(TABLE))


def many_categories():
    draw = np.random.default_rng(1)
    return pd.DataFrame({c: [f"{c}{i}" for i in draw.integers(400, size=600)] for c in "pq"})


MEASURED = pd.DataFrame(np.random.default_rng(1).normal(size=(600, 3)))
LONG = pd.DataFrame(2**60 + np.random.default_rng(1).integers(100, size=(600, 3)))


@pytest.mark.parametrize(
    ("real", "released", "share"),
    [
        (many_categories(), many_categories(), 1),
        (many_categories(), many_categories().assign(q=lambda t: np.roll(t["q"], 1)), 0),
        (LONG, LONG, 1),
        (LONG, LONG - 100, 0),
        (MEASURED, MEASURED.astype("float32"), 1),
        (MEASURED, MEASURED.round(3), 0),
        (MEASURED, MEASURED + 0.01, 0),
    ],
)
def test_exact_copies_go_by_true_values(real, released, share):
    audit = audit_release(
        real, released.sample(frac=1, random_state=0, ignore_index=True), groups=np.arange(600)
    )
    exact = next(finding for finding in audit.findings if finding.test == "Exact copies")
    assert exact.value == pytest.approx(share, abs=0.02)
    assert (exact.verdict == "leak") == bool(share)


def test_a_copied_part_of_a_table_with_many_categories_is_found():
    real = many_categories().assign(sex=np.array(["f", "m"])[np.arange(600) % 2])
    audit = audit_release(real, real.sample(150, random_state=0), groups=np.arange(600))
    assert next(f for f in audit.findings if f.test == "Exact copies").verdict == "leak"


def test_polars_is_read_without_pyarrow(monkeypatch):
    pl = pytest.importorskip("polars")
    expected = DENSE[["far us", "gappy", "named zone", "long", "sparse gaps", "sparse flag"]]
    expected = expected.assign(kind=pd.Categorical(np.array(list("ab"))[Y]), took=DAYS - DAYS[0])
    frame = pl.from_pandas(expected)
    for kind in pl.DataFrame, pl.Series:  # these are what needs pyarrow
        monkeypatch.setattr(kind, "to_pandas", None)
        monkeypatch.setattr(kind, "to_arrow", None)
    pd.testing.assert_frame_equal(to_pandas(frame), expected)
    model = small(max_epochs=1).fit(frame, pl.Series(Y), pl.Series(PEOPLE))
    assert_array_equal(model.predict(frame), model.predict(expected))


@pytest.mark.parametrize("name", ["durations", "timedeltas", "far date"])
def test_times_are_refused_as_a_regression_target(name):
    with pytest.raises(ValueError, match="y must hold numbers"):
        small(il.APMRegressor).fit(NOISE[:, None], CASES[name], PEOPLE)
