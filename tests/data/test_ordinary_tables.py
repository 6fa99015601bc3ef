"""A table as people keep it gives the clean one's result, or a refusal that names the cause."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import invariant_learn as il
from invariant_learn._data.attributes import which_continuous
from invariant_learn._data.preprocessing import Preprocessor, without_missing_codes
from invariant_learn._data.roles import copies_of_groups, saved_indexes
from invariant_learn._data.spelling import merge_spellings
from invariant_learn.metrics import invariance_score

from ..helpers import run_graph, small

pytestmark = pytest.mark.filterwarnings("error::invariant_learn.exceptions.DataWarning")

rng = np.random.default_rng(0)
N = 300
USER = pd.Series([f"p{i % 6:02}" for i in range(N)], name="user")
CLEAN = pd.DataFrame(
    {
        "pulse": pd.Series(rng.integers(50, 120, N)).mask(rng.random(N) < 0.3),
        "ward": rng.choice(["north", "south"], N),
        "clinic": rng.choice(["01", "02"], N),
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(90, size=N), "D"),
        "height": rng.normal(1.7, 0.1, N),
    }
)
Y = pd.Series(np.where(CLEAN["height"] > 1.7, "sit", "walk"))


def mistyped(column):
    """Return text with a few values in capitals, and a few with a trailing space."""
    draw = np.random.default_rng(1).random(len(column))
    return column.mask(draw < 0.15, column.str.upper()).mask(draw > 0.85, column + " ")


def fitted(X=CLEAN, y=Y, groups=USER, **settings):
    return small(max_epochs=2, **settings).fit(X, y, groups)


@pytest.fixture(scope="module")
def clean():
    return fitted()


KEPT = {
    "case and spaces": CLEAN.assign(ward=mistyped(CLEAN["ward"])),
    "categorical": CLEAN.assign(ward=mistyped(CLEAN["ward"]).astype("category")),
    "n/a": CLEAN.assign(pulse=CLEAN["pulse"].astype(object).fillna("N/A ").astype(str)),
    "-999": CLEAN.assign(pulse=CLEAN["pulse"].fillna(-999)),
    "9999": CLEAN.assign(pulse=CLEAN["pulse"].fillna(9999)),
    "ISO dates": CLEAN.assign(day=CLEAN["day"].dt.strftime("%Y-%m-%d")),
}


@pytest.mark.parametrize("X", KEPT.values(), ids=KEPT)
def test_it_reads_as_the_clean_table_in_fit_and_after_it(clean, X):
    expected = clean.predict_proba(CLEAN)
    assert_allclose(clean.predict_proba(X), expected)
    assert_allclose(fitted(X).predict_proba(CLEAN), expected)
    assert_allclose(run_graph(clean, X), expected, atol=1e-5)


def test_labels_and_ids_in_other_spellings_are_the_same(clean):
    model = fitted(y=mistyped(Y), groups=mistyped(USER))
    assert_array_equal(model.groups_, clean.groups_)
    assert_array_equal(model.predict(CLEAN), clean.predict(CLEAN))
    assert clean.score(CLEAN, mistyped(Y)) == clean.score(CLEAN, Y)


def test_a_case_that_may_be_meant_is_refused_unless_declared():
    genotypes = pd.Series(["AA", "Aa", "aa", "aa "])
    with pytest.raises(ValueError, match="letter case"):
        merge_spellings(genotypes, "gene")
    assert merge_spellings(genotypes[:3].astype("category"), "gene").nunique() == 3
    assert merge_spellings(pd.Series(["f", "F", "m", "M "]), "sex").nunique() == 2


STRAY = {
    "user": USER,
    "mail": USER + "@example.org",
    "code": pd.factorize(USER)[0],
    "Unnamed: 0": range(N),
}


@pytest.mark.parametrize("name", STRAY)
def test_the_groups_and_a_saved_index_are_never_features(clean, name):
    X = CLEAN.assign(**{name: STRAY[name]})
    model = fitted(X)
    assert_allclose(model.transform(X), clean.transform(CLEAN))
    assert not model.export_categories().get(name)
    numeric = X[["height", name]]
    adapter = il.GroupAdapter(LogisticRegression(), random_state=0).fit(numeric, Y, USER)
    assert adapter.estimator_.n_features_in_ == 1
    assert adapter.score(numeric, Y, USER) > 0.8


def test_a_measurement_that_is_constant_for_a_person_stays_a_feature():
    X = CLEAN.assign(mass=np.array([61.5, 70.2, 88, 54.1, 79, 95])[pd.factorize(USER)[0]])
    model = fitted(X, lambda_=0)
    assert not np.allclose(model.transform(X), model.transform(X.assign(mass=61.5)))


@pytest.mark.parametrize("kind", [il.APMClassifier, il.Anonymizer])
def test_ids_in_the_index_do_not_stand_beside_features(kind):
    model = small(kind, max_epochs=2).set_output(transform="pandas").fit(CLEAN, Y, USER)
    for index in USER, USER.to_numpy(), [f"{user}_{i}" for i, user in enumerate(USER)]:
        assert model.transform(CLEAN.set_axis(index)).index.equals(pd.RangeIndex(N))
    assert model.transform(CLEAN[::-2]).index.equals(CLEAN[::-2].index)


def test_an_index_in_another_order_is_refused(clean):
    shuffled = Y.sample(frac=1, random_state=0)
    for call in lambda: fitted(y=shuffled), lambda: clean.score(CLEAN, shuffled):
        with pytest.raises(ValueError, match="same index in different orders"):
            call()


def test_a_column_that_did_not_vary_counts_only_once_it_has_varied():
    X = CLEAN.assign(empty=np.nan, constant=3.0, site="a")
    later = X.assign(empty=rng.normal(70, 5, N), constant=rng.normal(size=N), site="b")
    model = fitted(X)
    assert_array_equal(model.transform(later), model.transform(X))
    model.partial_fit(later, Y, USER)
    assert not np.allclose(model.transform(later), model.transform(X))


def test_a_column_in_another_type_or_unit_is_read_rightly_or_refused(clean):
    assert_array_equal(clean.transform(CLEAN.astype({"clinic": int})), clean.transform(CLEAN))
    changes = {
        "day": CLEAN["day"].dt.as_unit("ms").astype("int64"),
        "height": CLEAN["height"] * 100,
    }
    for name, column in changes.items():
        with pytest.raises(ValueError, match=f"Column '{name}'"):
            clean.predict(CLEAN.assign(**{name: column}))
    assert len(clean.predict(CLEAN.assign(day=CLEAN["day"] + pd.Timedelta(days=2000)))) == N


def test_many_categories_are_kept_up_to_a_limit():
    def categories(count):
        X = pd.DataFrame({"item": [f"item-{i // 2}" for i in range(2 * count)]})
        rows = np.arange(len(X))
        return fitted(X, rows % 2, rows % 3, input_noise=0).export_categories()["item"]

    assert len(categories(600)) == 600
    with pytest.raises(ValueError, match="'item'.*the limit is 2,048"):
        categories(2100)


def test_ids_with_a_decimal_point_are_not_taken_for_a_quantity():
    ids = pd.Series([i % 60 // 10 + (i % 10 + 11) / 100 for i in range(N)])
    assert len(fitted(groups=ids.rename("subject")).groups_) == 60
    assert len(fitted(groups=ids, continuous=False).groups_) == 60
    with pytest.raises(ValueError, match="continuous"):
        fitted(groups=ids)


def test_a_code_for_missing_in_a_target_is_refused():
    with pytest.raises(ValueError, match="-999"):
        small(il.APMRegressor).fit(CLEAN, CLEAN["pulse"].fillna(-999), USER)


def test_an_imputed_mean_does_not_make_ratings_wild():
    rating = pd.Series(rng.integers(1, 4, N)).mask(CLEAN["pulse"].isna())
    model = fitted(CLEAN.assign(rating=rating.fillna(rating.mean())))
    assert model._network.preprocessor.scale[-1] > 0.5


def test_a_synthesizer_reads_the_same_way():
    X = KEPT["n/a"].assign(ward=mistyped(CLEAN["ward"]), day=KEPT["ISO dates"]["day"], **STRAY)
    X = X.drop(columns=["mail", "code"])
    tables = [
        il.CohortSynthesizer(random_state=0).fit(table, groups=ids).sample(6, random_state=0)
        for table, ids in ((CLEAN, USER), (X, mistyped(USER).rename(None)))
    ]
    pd.testing.assert_frame_equal(*tables, check_dtype=False)


@pytest.mark.parametrize("factor", [3.28, 1 / 1000, 1 / 2.54])
def test_a_unit_that_is_not_far_off_is_refused_and_taller_people_are_not(clean, factor):
    with pytest.raises(ValueError, match="Column 'height' seems to be in another unit"):
        clean.predict(CLEAN.assign(height=CLEAN["height"] * factor))
    assert set(clean.predict(CLEAN.assign(height=CLEAN["height"] + 0.6))) <= {"sit", "walk"}


def test_an_adapter_that_does_not_adapt_still_refuses_another_unit():
    X = CLEAN[["height"]]
    adapter = il.GroupAdapter(Ridge()).fit(X, X["height"], groups=USER)
    with pytest.raises(ValueError, match="another unit"):
        adapter.predict_interval(X * 100, confidence=0.5)
    with pytest.raises(ValueError, match="another unit"):
        adapter.predict(X * 100)


@pytest.mark.parametrize("blank", ["n/a", " ", "NULL", "nan", -999])
def test_a_label_or_an_id_that_stands_for_none_is_missing(blank):
    y, user = (Y, USER) if isinstance(blank, str) else (1 * (Y == "sit"), USER.str[1:].astype(int))
    with pytest.raises(ValueError, match="y contains NaN: 3 missing"):
        fitted(y=y.mask(y.index < 3, blank))
    with pytest.raises(ValueError, match="groups contains NaN: 3 missing"):
        fitted(groups=user.mask(y.index < 3, blank))


def test_labels_such_as_none_and_minus_one_are_labels():
    for classes in ["none", "unknown"], [-1, 1]:
        assert fitted(y=np.where(Y == "sit", *classes)).classes_.tolist() == classes


def test_labels_of_another_type_are_not_scored(clean):
    with pytest.raises(ValueError, match="the model's classes are"):
        clean.score(CLEAN, 1 * (Y == "sit"))


@pytest.mark.filterwarnings("ignore::invariant_learn.exceptions.PrivacyWarning")
@pytest.mark.parametrize("as_array", [False, True])
def test_the_synthesizers_release_a_missing_value_in_place_of_its_code(as_array):
    X = KEPT["-999"][["pulse", "height"]]
    X = X.to_numpy() if as_array else X
    rows = il.SurrogateAnonymizer(max_epochs=1).fit_transform(X, Y, USER)
    people = il.CohortSynthesizer().fit(X, groups=USER).sample(6).iloc[:, 1:]
    for table in rows, people:
        pulse = pd.DataFrame(table).iloc[:, 0]
        assert pulse.min() >= 50
        assert pulse.isna().mean() == pytest.approx(CLEAN["pulse"].isna().mean(), abs=0.12)


def test_a_wrapper_refuses_a_code_that_its_model_would_take_for_a_reading():
    X = KEPT["-999"][["pulse", "height"]]
    with pytest.raises(ValueError, match="Column 'pulse' holds -999"):
        il.GroupAdapter(LogisticRegression()).fit(X, Y, groups=USER)
    model = make_pipeline(SimpleImputer(missing_values=-999), LogisticRegression(C=100))
    assert il.GroupAdapter(model).fit(X, Y, groups=USER).estimator_.score(X, Y) > 0.9


@pytest.mark.parametrize("factor", [100, 0.01])
@pytest.mark.parametrize("wrapper", [il.GroupAdapter, il.FairThresholdClassifier])
def test_a_scaler_inside_a_wrapper_does_not_hide_another_unit(wrapper, factor):
    X, adapts = CLEAN[["pulse", "height"]], wrapper is il.GroupAdapter
    inner = make_pipeline(SimpleImputer(), StandardScaler(), LogisticRegression())
    model = wrapper(inner, **({} if adapts else {"max_gap": 1})).fit(X, Y, groups=USER)
    groups = {"groups": USER} if adapts else {}
    assert model.score(X, Y, **groups) > 0.9
    with pytest.raises(ValueError, match="'height' seems to be in another unit"):
        model.predict(X.assign(height=X["height"] * factor), **groups)


def read(X, later=None):
    return Preprocessor.fit(X).transform(X if later is None else later)


def test_an_attribute_of_numbers_held_as_text_is_read_as_numbers():
    age = pd.Series(np.arange(N) % 50 + 20, name="age")
    assert_array_equal(*(fitted(groups=each).bin_edges_["age"] for each in (age, age.astype(str))))
    top_coded = (age - 15).astype(str).mask(age >= 68, "53+")
    with pytest.raises(ValueError, match=r"'age'.*'53\+'"):
        fitted(groups=top_coded)
    leak = (age + np.random.default_rng(0).normal(0, 4, N)).to_frame()
    assert invariance_score(leak, top_coded.to_numpy(), attackers=[GaussianNB(), Ridge()]) < 0.15
    ids = pd.DataFrame({"a": age.astype(str), "b": age.map("{:03}".format)})
    assert which_continuous(ids, "auto") == [False, False]


NUMBER = USER.str[1:].astype(int) ** 2 + 101
COPIES = {
    "a gap": NUMBER.mask(USER.index == 5),
    "many gaps": NUMBER.mask(CLEAN["pulse"].isna(), -999),
    "text with gaps": USER.mask(USER.index < 9, "n/a"),
    "scaled": (NUMBER - NUMBER.mean()) / NUMBER.std(),
    "coded and scaled": pd.Series([3, 0, 2, 5, 1, 4] * 50) / 7,
    "one-hot": pd.get_dummies(USER),
    "one-hot but the first": pd.get_dummies(USER, drop_first=True),
}


@pytest.mark.parametrize("copy", COPIES.values(), ids=COPIES)
def test_the_groups_are_found_with_gaps_and_behind_a_scaler_or_an_encoder(copy):
    traits = pd.DataFrame({"smokes": USER == "p01", "tall": NUMBER > 105})
    X = pd.concat([traits, copy], axis=1)
    assert copies_of_groups(X, NUMBER.to_frame()) == list(range(2, X.shape[1]))


def test_a_column_that_only_one_group_fills_in_is_not_the_groups():
    X = pd.DataFrame({"pregnant": ["yes", None, None, None] * 10})
    assert copies_of_groups(X, pd.DataFrame({"sex": ["f", "m"] * 20})) == []


@pytest.mark.parametrize("name", ["X", "V1", "_c0", "remainder__Unnamed: 0"])
def test_row_numbers_are_found_under_the_names_that_other_tools_give_them(name):
    X = pd.DataFrame({name: np.arange(1, N + 1), "height": CLEAN["height"]})
    assert saved_indexes(X) == saved_indexes(X.sample(frac=0.6, random_state=0)) == [0]
    assert saved_indexes(X.assign(X=X[name] // 2)[["X", "height"]]) == []


def test_the_search_keeps_the_groups_and_row_numbers_from_a_pipeline():
    X = pd.DataFrame({"height": CLEAN["height"], "user": USER, "Unnamed: 0": range(N)})
    pipeline = make_pipeline(StandardScaler(), small(max_epochs=2))
    grid = {"apmclassifier__lambda_": [0.1]}
    search = il.InvariantSearchCV(pipeline, grid, cv=2, refit=True, verbose=0).fit(X, Y, USER)
    assert search.best_estimator_["standardscaler"].feature_names_in_.tolist() == ["height"]
    assert search.score(X, Y) > 0.8
    assert len(pipeline) == 2


@pytest.mark.parametrize("codes", [(-999, -998), (-99, -98), (999, 998), (9999, 7777)])
def test_neighbouring_codes_are_both_missing(codes):
    X = CLEAN[["pulse"]]
    assert_array_equal(read(X.fillna({"pulse": pd.Series(np.resize(codes, N))})), read(X))


@pytest.mark.parametrize("share", [0.2, 0.6])
def test_a_code_that_may_be_a_price_stays_apart_and_flattens_nothing(share):
    X = pd.DataFrame({"price": np.resize([5, 10, 15], N)})
    X[: int(share * N)] = 99
    assert_allclose(np.unique(read(X)), [-(1.5**0.5), 0, 1.5**0.5, 8], atol=1e-9)
    pd.testing.assert_frame_equal(without_missing_codes(X, []), X, check_dtype=False)


def test_a_code_for_missing_in_a_target_is_not_scored():
    X, y = CLEAN[["height"]], CLEAN["height"]
    adapter = il.GroupAdapter(Ridge(), n_folds=2).fit(X, y, groups=USER)
    network = small(il.APMRegressor, max_epochs=2).fit(X, y, USER)
    for model in network, adapter, adapter.adapt(X, y):
        for code in -999, 9999:
            with pytest.raises(ValueError, match=str(code)):
                model.score(X, y.mask(y.index < 30, code))


def test_a_larger_unit_is_refused_and_a_wearer_at_rest_is_not():
    X = pd.DataFrame(np.random.default_rng(0).lognormal(6, 0.5, (N, 2)), columns=["a", "b"])
    for ratio in 60, 1000:
        with pytest.raises(ValueError, match="'a' seems to be in another unit"):
            read(X, X / [ratio, 1])
    assert (read(X, X / [60, 25]) < -1).all()


def test_one_column_that_looks_rescaled_among_many_unusual_ones_is_not_refused():
    X = np.random.default_rng(0).normal(10, 1, (N, 5))
    assert (read(X, X * [3, 1, 1, 1, 1] + [0, 9, 9, 9, 9]) > 3).all()


def test_a_whole_device_in_another_unit_is_refused_though_its_logarithms_only_shift():
    X = np.random.default_rng(0).normal(10, 1, (N, 15))
    X[:, 1:5] -= 10  # around zero, where a column alone shows no unit
    with pytest.raises(ValueError, match="another unit"):
        read(X, np.hstack([9.81 * X[:, :5], X[:, 5:] + 2 * np.log(9.81)]))


def test_a_wrapper_ignores_a_column_that_did_not_vary():
    X = pd.DataFrame({"height": 10 * CLEAN["height"] - 17, "constant": 1})
    later = X.assign(constant=np.linspace(-900, 900, N))
    y = CLEAN["height"] > 1.75
    adapter = il.GroupAdapter(Ridge(fit_intercept=False), n_folds=2).fit(X.to_numpy(), 1 * y, USER)
    assert_array_equal(adapter.predict(later.to_numpy()), adapter.predict(X.to_numpy()))
    inner = LogisticRegression(fit_intercept=False)
    rule = il.FairThresholdClassifier(inner, max_gap=1, cv=2).fit(X, y, USER)
    assert_array_equal(rule.decision_function(later), rule.decision_function(X))


@pytest.mark.parametrize("written", [str, pd.Timedelta.isoformat])
def test_durations_held_as_text_are_durations(written):
    X = pd.DataFrame({"sleep": pd.to_timedelta(CLEAN["pulse"] * 20 - 1200, unit="m")})
    text = X.map(written, na_action="ignore")
    assert_array_equal(read(text), read(X))
    assert_array_equal(read(X, text), read(X))
