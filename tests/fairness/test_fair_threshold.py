import itertools
import pickle
import re
import warnings

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import sparse
from scipy.special import softmax
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, VotingClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, ShuffleSplit
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

from invariant_learn import FairThresholdClassifier, InvariantSearchCV
from invariant_learn._fairness.frontier import Candidates, LinearProgramme, Scores
from invariant_learn._stats.rates import CONSTRAINTS, Rates
from invariant_learn.metrics import FairnessScorer, fairness_gap
from invariant_learn.plotting import TradeoffDisplay

from ..helpers import small
from .test_fair import unequal

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
X, y, groups = unequal(1500, 2, 0)
NEW = unequal(20_000, 2, 1)


def fair(estimator=None, **parameters):
    estimator = LogisticRegression() if estimator is None else estimator
    quick = {"max_gap": 0.06, "cv": 2, "random_state": 0}
    return FairThresholdClassifier(estimator, **quick | parameters)


def true_gap(model, rows=NEW, form=np.asarray):
    options = {"constraint": model.constraint, "pos_label": model.pos_label}
    return fairness_gap(rows[1], model.predict(form(rows[0])), rows[2], **options)


def holds(model, **options):
    return (
        model.gap_ <= model.max_gap and true_gap(model, **options) <= model.gap_interval_[1] < 0.2
    )


@pytest.fixture(scope="module", autouse=True)
def _train_briefly():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("invariant_learn._fairness.membership._ROUNDS", 2)
        patch.setattr("invariant_learn._fairness.frontier._TRIES", 1)
        yield


@pytest.fixture(scope="module")
def model():
    return fair().fit(X, y, groups)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_prices_give_the_best_of_all_rules(n_classes):
    """A rule that is best at some prices is the most accurate one with its rates."""
    rng = np.random.default_rng(0)
    group = softmax(rng.normal(0, 3, (7, 2)), axis=1)
    label = softmax(
        rng.normal(size=(7, n_classes)) + 3 * group[:, :1] * np.eye(n_classes)[0], axis=1
    )
    scores, compared = Scores(label, group), np.arange(n_classes)[n_classes == 2 :]
    programme = LinearProgramme(scores, np.ones(7), np.ones((1, 2), dtype=bool), compared)
    limits = np.full((1, len(compared)), 0.05)
    prices, expected = programme.solve(limits, np.zeros((2, len(compared))))
    assert np.ptp(programme.start, axis=0).max() > 0.1
    assert np.ptp(expected, axis=0).max() == pytest.approx(0.05)

    rules = np.eye(n_classes)[list(itertools.product(range(n_classes), repeat=7))]
    gaps = np.ptp(group.T @ rules / group.sum(0)[:, None], axis=1).max(1)
    accuracy = (rules * label).sum(2).mean(1)
    spent = (prices[:, compared] * group.mean(0)[:, None] * expected).sum()
    optimum = scores.adjusted(prices).max(1).mean() + spent  # by strong duality
    assert accuracy[gaps <= 0.05].max() <= optimum + 1e-9 < accuracy.max()


@pytest.mark.parametrize("constraint", CONSTRAINTS)
def test_the_gap_holds_on_new_rows_at_little_cost(constraint):
    model = fair(constraint=constraint).fit(*unequal(5000, 3, 0))
    new = unequal(20_000, 3, 1)
    assert model.tradeoff_["gap"].iloc[-1] > 0.15
    assert holds(model, rows=new)
    assert model.score(*new[:2]) > 0.77


def test_it_is_nearly_as_accurate_as_thresholds_that_know_the_group(model):
    merit, gap = NEW[0][:, 0], true_gap(model)
    best = max(
        np.mean(
            (
                merit
                > np.array([np.quantile(merit[NEW[2] == g], q - g * gap) for g in (0, 1)])[NEW[2]]
            )
            == NEW[1]
        )
        for q in np.linspace(0.3, 0.7, 9)
    )
    assert model.score(*NEW[:2]) > best - 0.01


def test_decisions_go_row_by_row_and_follow_the_scores(model):
    predicted = model.predict(X)
    assert [model.predict(row[None])[0] for row in X[:30]] == predicted[:30].tolist()
    assert np.array_equal(model.decision_function(X) > 0, predicted)
    assert not hasattr(model, "predict_proba")


def test_another_gap_is_chosen_as_a_new_fit_would(model):
    looser, before = model.with_max_gap(0.17), model.predict(X)
    assert np.array_equal(looser.predict(X), fair(max_gap=0.17).fit(X, y, groups).predict(X))
    assert model.max_gap < looser.gap_ <= looser.max_gap == 0.17
    assert np.array_equal(model.predict(X), before)
    assert np.array_equal(model.with_max_gap(1).predict(X), model.estimator_.predict(X))
    for max_gap, row in model.tradeoff_.loc[0.05:].iterrows():
        assert model.with_max_gap(max_gap).gap_ == row["gap"]
    with pytest.raises(ValueError, match="max_gap"):
        model.with_max_gap(2)


def test_the_table_and_the_plot_show_the_chosen_rule(model):
    assert np.ptp(model.rates_["after"]) == pytest.approx(model.gap_)
    assert np.ptp(model.rates_["before"]) > 0.3
    assert model.rates_["effective_rows"].sum() == pytest.approx(1500, rel=0.05)
    shown = TradeoffDisplay.from_fair_classifier(model)
    assert shown.leak[shown.chosen] == model.gap_
    assert shown.labels[shown.chosen] == "0.06"


def test_confidence_is_kept_or_rows_are_asked_for(model):
    sure = model.with_max_gap(0.1, confidence=0.9)
    assert sure.gap_interval_[1] <= 0.1 < model.with_max_gap(0.1).gap_interval_[1]
    with pytest.warns(UserWarning, match=r"would take about [\d,]+ rows like these 1,500"):
        assert model.with_max_gap(0.03, confidence=0.9).gap_interval_[1] > 0.03


def test_a_promise_holds_over_many_samples():
    true = []
    for seed in range(10):
        true.append(true_gap(fair(max_gap=0.2, confidence=0.8).fit(*unequal(250, 2, seed + 2))))
    assert np.mean(np.array(true) <= 0.2) >= 0.8
    assert max(true) > 0.1


def test_copies_do_not_flatter_a_model_that_learns_by_heart():
    copies = [np.repeat(column[:200], 10, axis=0) for column in (X, y, groups)]
    with pytest.warns(UserWarning, match=r"has \d\d\d? rows, too few to confirm"):
        model = fair(
            KNeighborsClassifier(3), max_gap=0.02, cv=KFold(2, shuffle=True, random_state=0)
        ).fit(*copies)
    assert model.tradeoff_["accuracy"].max() < 0.85
    assert true_gap(model) <= model.gap_interval_[1]


def test_weights_are_what_is_evened_out():
    weight, new_weight = (
        np.where(rows[:, 0] > 0, 3.0, 1) ** a for rows, a in ((X, groups), NEW[::2])
    )
    model = fair(make_pipeline(StandardScaler(), LogisticRegression())).fit(X, y, groups, weight)
    assert fairness_gap(NEW[1], model.predict(NEW[0]), NEW[2], sample_weight=new_weight) < 0.1
    assert true_gap(model) > 0.1


@pytest.mark.filterwarnings("ignore:max_gap=")
def test_the_gap_is_that_of_the_final_model_where_scores_tie():
    def coarse(rows):
        return np.c_[rows[:, 0].round(), rows[:, 1] > 0.5]

    rows, *rest = unequal(10_000, 2, 0)
    model = fair(max_gap=0.02, cv=4).fit(coarse(rows), *rest)
    assert model.gap_interval_[0] <= true_gap(model, form=coarse) <= model.gap_interval_[1] < 0.2


def test_a_frame_with_categories_several_group_columns_gaps_in_them_and_three_labels():
    def table(n, seed):
        rows, _, a = unequal(n, 2, seed)
        rng = np.random.default_rng(seed + 9)
        frame = pd.DataFrame({"merit": rows[:, 0], "area": pd.Categorical(rows[:, 1] > 0.5)})
        frame = frame.assign(sex=np.array(["f", "m"])[a], old=rng.integers(2, size=n))
        grade = np.array(["low", "mid", "top"])[np.digitize(rng.normal(rows[:, 0]), [-0.6, 0.6])]
        return frame.set_axis(rng.permutation(n)), grade

    (frame, grade), (new, new_grade) = table(4000, 0), table(10_000, 1)
    frame.iloc[::3, 2] = None
    trees = HistGradientBoostingClassifier(max_iter=15, max_depth=3)
    options = {"constraint": "equal_opportunity", "pos_label": "top", "max_gap": 0.08}
    model = fair(trees, group_column=["sex", "old"], **options).fit(frame, grade)
    assert model.groups_.tolist() == [("f", 0), ("f", 1), ("m", 0), ("m", 1)]
    assert list(model.estimator_.feature_names_in_) == ["merit", "area"]
    assert np.array_equal(model.predict(new), model.predict(new[["merit", "area"]]))
    assert -FairnessScorer()(model, new, new_grade) < model.gap_interval_[1] < 0.35
    assert FairnessScorer()(model, frame, grade) > -0.15
    assert model.rates_.loc["top", "top"].shape == (4, 7)


@pytest.mark.parametrize("frozen", [False, True])
def test_a_fitted_model_is_used_as_it_is(frozen):
    fitted = LogisticRegression().fit(*unequal(500, 2, 5)[:2])
    before = fitted.coef_.copy()
    model = fair(FrozenEstimator(fitted)) if frozen else fair(fitted, prefit=True)
    assert holds(model.fit(X, y, groups))
    assert np.array_equal(model.estimator_.coef_, before)
    with pytest.raises(ValueError, match="fitted estimator's classes"):
        model.fit(X, y + 5, groups)


def test_a_fitted_model_that_knows_the_rows_is_refused():
    with pytest.raises(ValueError, match="trained on these rows"):
        fair(DecisionTreeClassifier().fit(X, y), prefit=True, max_gap=1).fit(X, y, groups)


def test_our_classifiers_get_their_groups_from_a_keyword_or_their_own_column():
    inner = small(lambda_=0.1, max_epochs=2)
    partly = np.where(np.arange(1500) % 4, groups, np.nan)
    assert holds(fair(make_pipeline(StandardScaler(), inner)).fit(X, y, partly))
    frame = pd.DataFrame(X, columns=["a", "b"]).assign(sex=groups)
    model = fair(inner.set_params(group_column="sex")).fit(frame, y)
    assert holds(model, form=lambda rows: pd.DataFrame(rows, columns=["a", "b"]))


def test_the_rule_sees_only_what_a_pipeline_passes_on():
    frame = pd.DataFrame(X, columns=["a", "b"]).assign(sex=groups, id=np.arange(1500).astype(str))
    columns = make_column_transformer(("passthrough", ["a", "b"]))
    pipeline = make_pipeline(columns, LogisticRegression())
    for estimator in pipeline, CalibratedClassifierCV(pipeline, cv=2):
        model = fair(estimator).fit(frame, y, groups)
        assert np.array_equal(model.predict(frame), model.predict(frame.assign(sex=1 - groups)))
    voting = VotingClassifier([("only", pipeline)], voting="soft")
    with pytest.warns(UserWarning, match="chosen inside VotingClassifier"):
        fair(voting).fit(frame[["a", "b"]], y, groups)


def test_folds_of_sorted_rows_are_not_believed():
    rows = np.argsort(groups, kind="stable")
    with pytest.raises(ValueError, match="lie mostly in one fold"):
        fair(cv=KFold(3), max_gap=1).fit(X[rows], y[rows], groups[rows])


def test_a_fitted_model_that_needs_the_group_column_is_refused():
    frame = pd.DataFrame(X, columns=["a", "b"]).assign(sex=groups)
    model = fair(LogisticRegression().fit(frame, y), prefit=True, group_column="sex")
    with pytest.raises(ValueError, match="which was fitted with it"):
        model.fit(frame, y)


def test_documents_and_sparse_rows():
    def words(rows):
        return [f"m{a:.1f} m{a:.0f} g{b:.1f}".replace(".", "_").replace("-", "n") for a, b in rows]

    model = fair(make_pipeline(CountVectorizer(), LogisticRegression())).fit(words(X), y, groups)
    assert holds(model, form=words)
    assert holds(fair().fit(sparse.coo_matrix(X), y, groups), form=sparse.csr_matrix)


def test_routing_brings_groups_to_the_fit_and_to_the_scorer():
    scoring = {"accuracy": "accuracy", "fairness": FairnessScorer()}
    pipeline = make_pipeline(StandardScaler(), fair())
    grid = {"fairthresholdclassifier__max_gap": [0.1, 1]}
    search = GridSearchCV(pipeline, grid, cv=2, scoring=scoring, refit=False)
    with sklearn.config_context(enable_metadata_routing=True):
        tight, loose = search.fit(X, y, groups=groups).cv_results_["mean_test_fairness"]
        weighted = fair(LogisticRegression().set_fit_request(sample_weight=True), max_gap=1)
        weighted.fit(X, y, groups, np.where(y, 5, 1))
    assert tight > -0.15 > -0.3 > loose
    assert weighted.predict(X).mean() > 0.65


def test_our_search_scores_the_gap_with_no_setting():
    scoring = {"accuracy": "accuracy", "fairness": FairnessScorer()}
    grid, folds = {"max_gap": [0.1, 1]}, KFold(2)
    search = InvariantSearchCV(fair(), grid, cv=folds, scoring=scoring, refit="fairness", verbose=0)
    tight, loose = search.fit(X, y, groups=groups).cv_results_["mean_test_fairness"]
    assert tight > -0.15 > -0.3 > loose
    assert search.best_params_ == {"max_gap": 0.1}


def test_a_target_that_only_collapse_would_meet_says_so():
    rows = np.random.default_rng(0).normal(groups, 0.01)[:, None]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = fair().fit(rows, groups, groups)
    said = " ".join(str(w.message) for w in caught)
    assert "without collapse" in said
    assert model.gap_ > model.max_gap
    assert set(re.findall(r"\b[a-z_]+(?==)", said)) <= set(model.get_params())


def test_a_cell_without_rows_leaves_the_gap_unconfirmed():
    with pytest.warns(UserWarning, match="group 2 with label True has 0 rows"):
        model = fair(constraint="equalized_odds").fit(
            X, y, np.where(~y & (X[:, 0] < -1), 2, groups)
        )
    assert model.gap_interval_[1] == 1


@pytest.mark.parametrize(
    ("parameters", "inputs", "message"),
    [
        ({}, {"groups": None}, "got no groups"),
        ({}, {"groups": np.full(1500, np.nan)}, "no gap to measure"),
        ({}, {"sample_weight": groups}, "no gap to measure"),
        ({}, {"groups": groups[1:]}, "inconsistent numbers"),
        ({"constraint": "equalized_odds"}, {"y": groups}, "occurs in two groups"),
        ({"constraint": "equalized_odds"}, {"y": np.arange(1500) % 30}, "limits are"),
        ({"pos_label": "yes"}, {}, "not one of the labels"),
        ({"estimator": LinearSVC()}, {}, "must have predict_proba"),
        ({"estimator": LogisticRegression(), "prefit": True}, {}, "not fitted"),
        ({"cv": GroupKFold(2)}, {}, "Pass its splits"),
        ({"cv": ShuffleSplit(2)}, {}, "exactly once"),
    ],
)
def test_bad_input_is_refused_and_leaves_the_last_fit(model, parameters, inputs, message):
    other = pickle.loads(pickle.dumps(model)).set_params(**parameters)
    with pytest.raises(ValueError, match=message):
        other.fit(**{"X": X, "y": y, "groups": groups} | inputs)
    assert np.array_equal(other.predict(X), model.predict(X))


def test_a_pickle_names_nothing_private_and_keeps_no_rows(model):
    saved = pickle.dumps(model, protocol=2)
    modules = set(re.findall(rb"c((?:invariant_learn|sklearn|pandas)[\w.]*)\n", saved))
    assert modules == {b"invariant_learn", b"sklearn.linear_model._logistic"}
    assert X[0, 0].tobytes() not in pickle.dumps(model)
    assert pickle.loads(saved).with_max_gap(0.2).gap_ == model.with_max_gap(0.2).gap_


def test_every_parameter_is_checked_and_documented():
    names = fair().get_params(deep=False)
    assert set(names) == set(FairThresholdClassifier._parameter_constraints)
    assert all(f"\n    {name} : " in FairThresholdClassifier.__doc__ for name in names)


class Grouped(FairThresholdClassifier):
    """Makes up the groups that scikit-learn's checks do not pass."""

    def fit(self, X, y, sample_weight=None):
        n_rows = X.shape[0] if hasattr(X, "shape") else len(np.asarray(X))
        return super().fit(X, y, np.arange(n_rows) // 2 % 2, sample_weight)


@pytest.mark.filterwarnings(
    "ignore::invariant_learn.exceptions.ResultWarning",
    "default::invariant_learn.exceptions.DataWarning",
)
@parametrize_with_checks([Grouped(LogisticRegression(), max_gap=1.0, cv=2, random_state=0)])
def test_scikit_learn_check(estimator, check, monkeypatch):
    monkeypatch.setattr("invariant_learn._fairness.frontier._levels", lambda _: [0.0])
    monkeypatch.setattr("invariant_learn._fairness.frontier._NEARBY", 1)
    check(estimator)


@pytest.mark.parametrize(("rows_each", "chosen"), [(100, 1), (10_000, 2)])
def test_half_of_the_skill_is_spent_only_on_a_gap_that_is_more_than_noise(rows_each, chosen):
    skills, size = [0.4, 0.38, 0.2], np.full((1, 2, 1), rows_each)
    rates = [Rates(np.reshape([0.5, 0.5 + gap], size.shape), size) for gap in (0.08, 0.04, 0)]
    names = dict.fromkeys(["strata", "compared", "classes", "groups", "n_rows", "n_people"])
    candidates = Candidates.of(rates, skills, skills, dependence="", **names)
    assert candidates.choose(max_gap=0.02, confidence=None) == chosen
