"""Real tables: their types, their gaps, and the people behind every value."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.stats import ks_2samp, norm
from sklearn.neighbors import NearestNeighbors

from invariant_learn import SurrogateAnonymizer
from invariant_learn._data.people import clipping_bounds, even_weights
from invariant_learn._synthesis.surrogate.publishing import check_not_visits
from invariant_learn._table.column import learn_marginal
from invariant_learn.metrics import audit_release

from .test_surrogate import quick, system  # noqa: F401

pytestmark = [pytest.mark.filterwarnings("error::UserWarning"), pytest.mark.usefixtures("system")]
N = 1500
USER, Y = np.arange(N) % 15, np.arange(N) // 15 % 2


def released(X, y=Y, user=USER, **settings):
    return quick(**settings).fit_transform(X, y, groups=user)


def mixed():
    rng = np.random.default_rng(0)
    z, gap = rng.normal(size=N), rng.random(N) < 0.2
    count = pd.Series(rng.poisson(3 + 5 * Y))
    word = pd.Series(np.array(["low", "mid", "high"])[np.digitize(z, [-0.5, 0.5])])
    time = pd.Series(pd.Timestamp("2024-03-01") + pd.to_timedelta(rng.integers(9e6, size=N), "s"))
    return pd.DataFrame(
        {
            "z": z,
            "single": np.exp(2 * z).astype(np.float32),
            "steps": np.where(rng.random(N) < 0.6, 0, rng.lognormal(3, 1, N)),
            "gappy": np.where(gap, np.nan, z + rng.normal(size=N)),
            "count": count,
            "tiny": count.astype(np.int8),
            "code": rng.choice([1, 10, 850], N),
            "huge": np.uint64(2**64 - 100) + count.to_numpy().astype(np.uint64),
            "hash": rng.integers(2**64, size=N, dtype=np.uint64),
            "nullable": count.astype("Int64").mask(gap),
            "flag": z > 1,
            "maybe": pd.Series(z > 0, dtype="boolean").mask(gap),
            "answer": pd.Series(z > 0, dtype=object).mask(gap),
            "word": word.mask(gap),
            "object": word.astype(object),
            "string": word.astype("string"),
            "grade": word.astype(pd.CategoricalDtype(["low", "mid", "high"], ordered=True)),
            "kind": word.astype("category"),
            "bin": pd.cut(z, [-9, 0, 1, 9]),
            "time": time.mask(gap),
            "day": time.dt.normalize(),
            "zoned": time.dt.normalize().dt.tz_localize("Europe/Paris"),
            "date": time.dt.date,
            "month": time.dt.to_period("M"),
            "wait": time - time.min(),
            "constant": 7,
            "same": "site",
            "empty": np.nan,
        }
    )


def test_every_type_comes_back_as_itself():
    X = mixed()
    out = released(X)
    pd.testing.assert_series_equal(out.dtypes, X.dtypes)
    assert (out.isna().mean() - X.isna().mean()).abs().max() < 0.03
    for name in "code", "huge", "answer", "word", "grade", "bin", "month", "constant", "same":
        assert set(out[name].dropna()) <= set(X[name].dropna())
    for name in X.columns.drop("empty"):
        values = pd.concat([X[name], out[name]]).dropna()
        ranks = pd.factorize(values, sort=True)[0]
        assert ks_2samp(*np.split(ranks, [X[name].count()])).statistic < 0.06, name
    assert np.mean(out["steps"] == 0) == pytest.approx(0.6, abs=0.04)
    assert (out["zoned"] == out["zoned"].dt.normalize()).all()
    means = out.groupby("object")["z"].mean()
    assert means["low"] + 0.7 < means["mid"] < means["high"] - 0.7
    shuffled = out.assign(y=Y).sample(frac=1, random_state=0, ignore_index=True)
    assert audit_release(X, shuffled, Y, USER, released_y="y", synthetic=True).leaks == ()


def test_arrow_and_polars():
    pa, pl = pytest.importorskip("pyarrow"), pytest.importorskip("polars")
    X = mixed().drop(columns=["bin", "month", "empty", "grade", "kind"])
    arrow = pa.Table.from_pandas(X).to_pandas(types_mapper=pd.ArrowDtype)
    arrow["price"] = pd.Series([Decimal(i % 50) / 10 for i in range(N)], dtype=object)
    out = released(arrow)
    pd.testing.assert_series_equal(out.dtypes, arrow.dtypes)
    assert (out.isna().mean() - arrow.isna().mean()).abs().max() < 0.03
    assert out["huge"].between(X["huge"].min(), X["huge"].max()).all()
    assert list(released(pl.from_pandas(X), pl.Series(Y), pl.Series(USER))) == list(X)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16, bool, object])
def test_arrays_keep_their_dtype(dtype):
    X = np.random.default_rng(0).poisson(1, (N, 3)).astype(dtype)
    if dtype is object:
        X[:, 0] = np.array(["a", "b"])[Y]
    out = released(X)
    assert (out.dtype, out.shape) == (X.dtype, X.shape)
    if dtype is not object:
        assert released(sparse.csr_array(X)).mean() == pytest.approx(X.mean(), abs=0.1)


def test_nothing_comes_from_fewer_than_min_people():
    rng, few = np.random.default_rng(0), USER < 4
    X = pd.DataFrame(
        {
            "rate": rng.normal(size=N) + 1000 * few,
            "dose": np.where(few, 55, 0),
            "drug": pd.Categorical(np.where(few, "rare", rng.choice(["a", "b"], N))),
            "alarm": few & (Y == 1),
            "lost": np.where(few, np.nan, rng.normal(size=N)),
        }
    )
    said = r"\['dose'\] are constant for a person|\['drug', 'alarm'\] are released with much"
    with pytest.warns(UserWarning, match=said):
        out, wider = released(X, min_people=5), released(X, min_people=4)
    assert out["rate"].max() < X["rate"][~few].max()
    assert not {out["rate"].min(), out["rate"].max()} & set(X["rate"])
    assert not out[["dose", "alarm"]].any(axis=None)
    assert list(out["drug"].cat.categories) == ["a", "b"]
    assert out.notna().all(axis=None)
    assert wider["rate"].max() > 900


def test_what_describes_a_person_is_named_and_does_not_come_out():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"z": rng.normal(size=N), "weight": rng.normal(70, 9, 15)[USER]})
    X = X.assign(sex=np.array(["f", "m"])[USER % 2], name=[f"n{u}" for u in USER], number=USER + 1)
    X = X.assign(
        line=np.arange(N), record_id=rng.integers(10**9, size=N), key="k" + X["z"].astype(str)
    )
    with pytest.warns(UserWarning, match="Columns") as caught:
        out = released(X)
    ids, personal = (str(warning.message) for warning in caught)
    assert "['name', 'number', 'line', 'record_id', 'key'] look like identifiers" in ids
    assert "['weight', 'sex'] are constant for a person" in personal
    for name in "weight", "name", "number", "line", "record_id", "key":
        assert not out[name].isin(X[name]).any()
    assert np.mean(out["sex"] == X["sex"]) == pytest.approx(0.5, abs=0.06)


def test_numbers_stored_as_text_are_numbers():
    X = pd.DataFrame(
        {"rate": ["n/a", *map(str, np.random.default_rng(0).integers(99, size=N - 1))]}
    )
    assert released(X)["rate"].mean() == pytest.approx(49, abs=5)


def test_a_person_with_half_of_the_rows_counts_as_one():
    user = np.where(np.arange(N) < N // 2, 99, USER)
    X = np.random.default_rng(0).normal(size=(N, 2)) + 2 * (user == 99)[:, None]
    assert released(X, user=user).mean() < 0.25


def test_more_columns_than_rows():
    rng = np.random.default_rng(0)
    X, fresh = rng.normal(size=(2, 60, 150)) + 3 * Y[:60, None]
    out = released(X, Y[:60], USER[:60])
    distances = [NearestNeighbors().fit(X).kneighbors(rows, 1)[0].mean() for rows in (out, fresh)]
    assert distances[0] > 0.9 * distances[1]
    assert ((out.mean(1) > 1.5) == Y[:60]).all()


def test_rank_correlations_survive_ties_skew_and_gaps():
    X = mixed()[["z", "single", "steps", "gappy", "count", "flag"]]
    assert (released(X).corr("spearman") - X.corr("spearman")).abs().mean(axis=None) < 0.04


@pytest.mark.parametrize("seed", range(9))
def test_limits_and_curves_against_counting(seed):
    rng = np.random.default_rng(seed)
    people = rng.integers(9, size=200)
    values = (rng.normal(size=9)[people] + rng.normal(size=200)).round(seed % 3)
    low, high = clipping_bounds(values, people, 3)
    assert min(len(set(people[values <= low])), len(set(people[values >= high]))) >= 3
    assert max(len(set(people[values < low])), len(set(people[values > high]))) <= 3
    assert all(len(set(people[values == limit])) not in (1, 2) for limit in (low, high))

    z, points = learn_marginal(values, people, weights := even_weights(people, 3), 3, False)
    drawn = np.interp(norm.ppf((np.arange(4000) + 0.5) / 4000), z, points)
    for cut in np.quantile(values, [0.25, 0.5, 0.75]):
        assert np.mean(drawn <= cut) == pytest.approx(weights[values <= cut].sum(), abs=0.08)
    piles = pd.Series(drawn).value_counts()
    assert all(len(set(people[values == v])) not in (1, 2) for v in piles.index[piles > 1])


def test_a_column_that_piles_up_under_a_close_one_keeps_its_pile():
    rng, people, label = np.random.default_rng(0), np.arange(1200) % 6, np.arange(1200) // 600
    mean = 1 - rng.random(1200) ** 6  # over half of the rows lie in the top fiftieth of the range
    real = pd.DataFrame({"mean": mean, "peak": mean + 0.08 * (1 - mean) * rng.random(1200)})
    model = SurrogateAnonymizer(random_state=0).fit(real, label, groups=people)
    with pytest.warns(UserWarning, match="too few"):
        released = model.release(real, label, groups=people).table
    assert model.rules_ == ["mean <= peak"]
    assert np.mean(released["mean"] > 0.98) == pytest.approx(np.mean(mean > 0.98), abs=0.05)


def timed(n_rows, **columns):
    """Return 30 people in two arms. ``columns`` are functions of the person and the row's place."""
    person, place = np.divmod(np.arange(30 * n_rows), n_rows)
    X = pd.DataFrame({"arm": person % 2, "x": np.random.default_rng(0).normal(size=len(place))})
    return X.assign(**{name: f(person, place) for name, f in columns.items()}), place % 2, person


def dated(unit):
    return lambda p, i: pd.Timestamp("2020") + pd.to_timedelta(11 * p, "D") + i * pd.Timedelta(unit)


@pytest.mark.parametrize(
    ("name", "time"),
    [
        ("visit", lambda p, i: 90 * i + p),
        ("visit", lambda p, i: i // 2),
        ("visit", lambda p, i: np.char.add("V", (i // 2).astype(str))),
        ("days_on_drug", lambda p, i: 90 * i + p),
        ("week", lambda p, i: i % 4),
        ("seen", dated("90D")),
        ("seen", lambda p, i: dated("90D")(p, i // 2)),
    ],
)
def test_visits_are_refused_however_they_are_kept(name, time):
    with pytest.raises(ValueError, match=f"CohortSynthesizer\\('{name}'\\)"):
        quick().fit(*timed(8, **{name: time}))


@pytest.mark.parametrize(
    ("n_rows", "name", "time"),
    [
        (8, "timestamp", dated("5s")),
        (100, "timestamp", dated("2h")),
        (40, "session", lambda p, i: i // 20),
        (40, "time", lambda p, i: 2.5 * i + p / 30),
        (8, "reaction_time", lambda p, i: np.sin(8 * p + i)),
        (8, "birth_year", lambda p, i: 1960 + p // 3),
    ],
)
def test_windows_and_measured_times_are_no_visits(n_rows, name, time):
    X, y, person = timed(n_rows, **{name: time})
    check_not_visits(X, y, person, n_rows)
