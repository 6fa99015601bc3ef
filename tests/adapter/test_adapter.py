"""GroupAdapter and its personal predictor, as a user meets them."""

import copy
import pickle
import pickletools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis as LDA
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from invariant_learn import GroupAdapter

from ..helpers import small
from .adapter_helpers import NAMES, people

X, Y, WHO = people()
X_NEW, Y_NEW, WHO_NEW = people(seed=1)
ONE = WHO_NEW == 0


@pytest.fixture(scope="module")
def model():
    return GroupAdapter(LDA(), random_state=0).fit(X, Y, groups=WHO)


def accuracy_in_calls(model, calls):
    return model.score(X_NEW, Y_NEW, groups=np.column_stack([WHO_NEW, calls]))


def test_new_people_gain_from_their_own_rows(model):
    inner = model.estimator_.score(X_NEW, Y_NEW)
    assert model.score(X_NEW, Y_NEW, groups=WHO_NEW) > inner + 0.08
    table = model.validation_.loc["own", 40, "many", "as found"]
    assert table["adapted"] > table["inner"]
    assert table["adapts"]


@pytest.mark.parametrize("calls", ["ten rows", "one class", "two classes", "mostly one class"])
def test_small_or_narrow_batches_do_no_harm(model, calls):
    position, codes = np.arange(len(Y_NEW)), np.searchsorted(NAMES, Y_NEW)
    calls = {
        "ten rows": position // 10,
        "one class": codes,
        "two classes": codes // 2,
        "mostly one class": np.where(position % 5 == 0, position % 4, codes),
    }[calls]
    assert accuracy_in_calls(model, calls) > model.estimator_.score(X_NEW, Y_NEW) - 0.01


def test_where_the_rows_cannot_help_it_keeps_the_inner_models_accuracy():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2400, 4))
    y, who = (X[:, 0] > 0) ^ (X[:, 1] > 0), np.arange(2400) // 200
    model = GroupAdapter(DecisionTreeClassifier(random_state=0), random_state=0)
    model.fit(X[:1200], y[:1200], who[:1200])
    inner = model.estimator_.score(X[1200:], y[1200:])
    assert model.score(X[1200:], y[1200:], who[1200:]) > inner - 0.005 > 0.8


def test_a_row_alone_gets_the_inner_models_answer(model):
    inner = model.estimator_.predict_proba(X_NEW[:60])
    np.testing.assert_array_equal(model.predict_proba(X_NEW[:60], groups=np.arange(60)), inner)
    np.testing.assert_allclose(model.predict_proba(X_NEW[[0] * 9], groups=[1] * 9), inner[[0] * 9])
    np.testing.assert_allclose(model.predict_proba(X_NEW[:1]), inner[:1])
    np.testing.assert_array_equal(model.adapt(X_NEW[:1]).predict_proba(X_NEW[:60]), inner)
    with pytest.raises(ValueError, match="got no groups"):
        model.predict_proba(X_NEW[:60])


@pytest.mark.parametrize("most", [2000, 25])
def test_neither_order_nor_company_matters(model, most, monkeypatch):
    monkeypatch.setattr("invariant_learn._adapter.population.MAX_SAMPLE", most)
    X = X_NEW.round()  # so that distances tie
    proba = model.predict_proba(X, groups=WHO_NEW)
    order = np.random.default_rng(0).permutation(len(X))
    shuffled = model.predict_proba(X[order], groups=WHO_NEW[order].astype(str))
    np.testing.assert_allclose(shuffled, proba[order], atol=1e-6)
    np.testing.assert_allclose(model.predict_proba(X[ONE], WHO_NEW[ONE]), proba[ONE], atol=1e-6)
    np.testing.assert_allclose(proba.sum(1), 1)


def personal_accuracy(model, labels):
    """Adapt to 40 rows of each new person, of which the first few of each class have labels."""
    scores = []
    for person in np.unique(WHO_NEW):
        X, y = X_NEW[person == WHO_NEW], Y_NEW[person == WHO_NEW]
        rank = pd.Series(y[:40]).groupby(y[:40]).cumcount()
        personal = model.adapt(X[:40], np.where(rank < labels, y[:40], None))
        scores.append(personal.score(X[40:], y[40:]))
    return np.mean(scores)


def test_later_rows_gain_and_labels_add_to_it(model):
    inner = model.estimator_.score(X_NEW, Y_NEW)
    assert inner + 0.05 < personal_accuracy(model, 0) < personal_accuracy(model, 2)


def test_a_first_session_of_one_activity_does_not_hide_the_others(model):
    gains = []
    for person in np.unique(WHO_NEW):
        X, y = X_NEW[person == WHO_NEW], Y_NEW[person == WHO_NEW]
        first = y == NAMES[person % 4]
        personal = model.adapt(X[first])
        gains.append(
            personal.score(X[~first], y[~first]) - model.estimator_.score(X[~first], y[~first])
        )
    assert np.mean(gains) > -0.01


@pytest.mark.parametrize("most", [2000, 25])
def test_updates_add_up_to_one_call(model, most, monkeypatch):
    monkeypatch.setattr("invariant_learn._adapter.population.MAX_SAMPLE", most)
    X, y = X_NEW[ONE], np.where(np.arange(ONE.sum()) < 4, Y_NEW[ONE], None)
    personal = model.adapt(X[30:])
    before = personal.predict_proba(X_NEW)
    after = personal.update(X[:30]).update(X[:4], y[:4]).predict_proba(X_NEW)
    np.testing.assert_allclose(after, model.adapt(X, y).predict_proba(X_NEW), atol=1e-5)
    assert not np.allclose(after, before)
    assert repr(personal) == f"<PersonalClassifier of {min(most, len(X))} rows, 4 labelled>"


@pytest.mark.parametrize("most", [2000, 25, 3])
@pytest.mark.parametrize(("slip", "label"), [("walk", "run"), ("run", "walk")])
def test_the_last_label_of_a_row_counts(model, slip, label, most, monkeypatch):
    monkeypatch.setattr("invariant_learn._adapter.population.MAX_SAMPLE", most)
    X, rest = X_NEW[ONE], [None] * (ONE.sum() - 5)
    expected = model.adapt(X, [label] * 5 + rest).predict_proba(X_NEW[:99])
    slipped = model.adapt(X, [slip] * 5 + rest)
    assert not np.allclose(slipped.predict_proba(X_NEW[:99]), expected, atol=0.01)
    for corrected in [
        pickle.loads(pickle.dumps(slipped)).update(X[:5], [label] * 5),
        slipped.update(X[:5], [label] * 5).update(X),
        model.adapt(np.vstack([X[:5], X[:5], X]), [slip] * 5 + [label] * 5 + [None] * len(X)),
    ]:
        np.testing.assert_allclose(corrected.predict_proba(X_NEW[:99]), expected, atol=1e-5)


def test_a_label_is_corrected_though_the_row_is_rounded_differently(model):
    X = X_NEW[ONE][:20]
    rounded = np.nextafter(X.astype(np.float32), np.inf)
    personal = model.adapt(X, ["walk"] * 20).update(rounded, Y_NEW[ONE][:20])
    assert repr(personal) == "<PersonalClassifier of 20 rows, 20 labelled>"
    expected = model.adapt(X, Y_NEW[ONE][:20]).predict_proba(X_NEW[:99])
    np.testing.assert_allclose(personal.predict_proba(X_NEW[:99]), expected, atol=1e-4)
    assert "23 rows" in repr(personal.update(X[:3] + 0.01))


def test_a_predictor_that_will_not_adapt_says_so(model):
    untrusted = copy.copy(model)
    untrusted._later = replace(model._later, hits=model._later.hits[..., [0, 2, 1]])
    with pytest.warns(UserWarning, match="gives the inner model's answers"):
        personal = untrusted.adapt(X_NEW[ONE])
    assert (personal.predict(X_NEW) == model.estimator_.predict(X_NEW)).all()


def test_the_personal_predictor_is_frozen(model):
    model = pickle.loads(pickle.dumps(model))
    personal = model.adapt(X_NEW[ONE][:40])
    proba = personal.predict_proba(X_NEW)
    model.fit(X[:200, :3], Y[:200], WHO[:200])
    with pytest.raises(ValueError, match="fit did not see"):
        personal.update(X_NEW[:2], ["swim", None])
    np.testing.assert_allclose(personal.predict_proba(X_NEW[5:6]), proba[5:6], atol=1e-5)
    np.testing.assert_array_equal(personal.predict_proba(X_NEW), proba)


@pytest.mark.parametrize("mark", [None, np.nan, -1, pd.NA])
def test_ways_to_mark_a_missing_label(model, mark):
    personal = model.adapt(X_NEW[:3], ["run", mark, "sit"])
    assert repr(personal) == "<PersonalClassifier of 3 rows, 2 labelled>"


def test_pickles_name_nothing_private_and_predict_the_same(model):
    personal = model.adapt(X_NEW[ONE], Y_NEW[ONE])
    expected = personal.predict_proba(X_NEW), model.predict_proba(X_NEW, WHO_NEW)
    saved = pickle.dumps((personal, model))
    words = [word for _, word, _ in pickletools.genops(saved) if isinstance(word, str)]
    assert {w for w in words if w.startswith("invariant_learn")} == {"invariant_learn"}
    personal, model = pickle.loads(saved)
    np.testing.assert_array_equal(personal.predict_proba(X_NEW), expected[0])
    np.testing.assert_array_equal(model.predict_proba(X_NEW, WHO_NEW), expected[1])


def messy(X, who):
    frame = pd.DataFrame(X, index=np.arange(len(X))[::-1]).add_prefix("x").astype({"x1": "Float64"})
    frame.iloc[::11, :2] = np.nan
    side = pd.Categorical(np.where(who % 2, "left", "right"))
    return frame.assign(side=side, constant=1.0, height=150.0 + who)


@pytest.mark.parametrize(
    ("inner", "form"),
    [
        (HistGradientBoostingClassifier(max_iter=8, learning_rate=0.4), messy),
        (LogisticRegression(), lambda X, _: sparse.coo_matrix(X)),
        (LDA(), lambda X, _: X.tolist()),
        (LDA("lsqr", "auto"), lambda X, _: np.tile(X, 40) + np.sin(X[:, :1] * np.arange(320) * 99)),
        (small(lambda_=0, max_epochs=6), lambda X, _: np.repeat(X[:, :, None], 16, axis=2)),
    ],
    ids=["text and gaps", "sparse", "lists", "wide", "windows"],
)
def test_other_inputs_gain_too(inner, form):
    model = GroupAdapter(inner, random_state=0).fit(form(X, WHO), list(Y), pd.Series(WHO).values)
    new = form(X_NEW, WHO_NEW)
    assert model.score(new, Y_NEW, WHO_NEW) > model.estimator_.score(new, Y_NEW) + 0.02


def test_a_column_that_the_pipeline_drops_plays_no_part():
    def frame(X, note):
        return pd.DataFrame(X).add_prefix("x").assign(note=[f"row {i}" for i in note], time=note)

    inner = make_pipeline(make_column_transformer(("passthrough", slice(8))), LDA())
    model = GroupAdapter(inner, random_state=0).fit(frame(X, np.argsort(Y)), Y, WHO)
    rows = np.arange(len(X_NEW))
    first, second = (model.predict_proba(frame(X_NEW, r), WHO_NEW) for r in (rows, rows % 7))
    np.testing.assert_array_equal(first, second)


def test_tiny_groups_and_a_class_that_only_one_person_has():
    rows = np.flatnonzero((WHO < 6) | (np.arange(len(WHO)) % 80 < WHO - 5))
    y = np.where((WHO == 0) & (Y == "run"), "a hop", Y)
    model = GroupAdapter(LDA(), random_state=0).fit(X[rows], y[rows], WHO[rows])
    assert model.classes_.tolist() == ["a hop", *NAMES]
    assert model.score(X_NEW, Y_NEW, WHO_NEW) > model.estimator_.score(X_NEW, Y_NEW)


def test_it_does_not_learn_to_contradict_the_inner_model():
    X, _, who = people(n_people=8, n_rows=50)
    model = GroupAdapter(LDA(), random_state=0).fit(X, who % 4, who)
    assert model.score(X, who % 4, who) >= model.estimator_.score(X, who % 4)


def test_rows_of_weight_zero_are_left_out():
    kept = WHO > 2
    spoiled = np.where(kept[:, None], X, 1e3)
    weighted = GroupAdapter(LogisticRegression(), random_state=0).fit(spoiled, Y, WHO, kept * 1.0)
    without = GroupAdapter(LogisticRegression(), random_state=0).fit(X[kept], Y[kept], WHO[kept])
    np.testing.assert_allclose(
        *(m.predict_proba(X_NEW, WHO_NEW) for m in (weighted, without)), atol=1e-3
    )


@pytest.mark.parametrize("groups", [None, WHO % 2])
def test_too_few_groups_give_the_inner_model_and_say_so(groups):
    with pytest.warns(UserWarning, match="will never adapt"):
        model = GroupAdapter(LDA()).fit(X, Y, groups)
    np.testing.assert_array_equal(model.predict(X_NEW, WHO_NEW), LDA().fit(X, Y).predict(X_NEW))
    with pytest.raises(ValueError, match="three or more"):
        model.adapt(X_NEW)


def test_bad_input_is_refused_and_leaves_the_fit_intact(model):
    before = model.predict_proba(X_NEW[ONE], WHO_NEW[ONE])
    for message, call in {
        "inconsistent numbers": lambda: model.fit(X, Y, WHO[1:]),
        "contains NaN": lambda: model.predict(X[:2], [1, None]),
        "like a continuous attribute": lambda: model.fit(X, Y, X[:, 0] + 0.5),
        "takes 256": lambda: model.fit(X, np.arange(len(X)) % 300, WHO),
        "takes no sample_weight": lambda: model.fit(X, Y, WHO, np.ones(len(X))),
        "expecting 8 features": lambda: model.adapt(X[:, :3]),
        "one label for each row": lambda: model.adapt(X, Y[:5]),
        "CalibratedClassifierCV": lambda: GroupAdapter(SVC()).fit(X, Y, WHO),
        "2 or more": lambda: GroupAdapter(LDA(), n_folds=1).fit(X, Y, WHO),
        "TruncatedSVD": lambda: GroupAdapter(DecisionTreeClassifier(max_depth=1)).fit(
            sparse.eye(12, 60_000), np.arange(12) % 2, np.arange(12) // 4
        ),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()
    np.testing.assert_array_equal(model.predict_proba(X_NEW[ONE], WHO_NEW[ONE]), before)
