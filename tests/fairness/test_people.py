import pickle
import re

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from invariant_learn import FairClassifier, GroupAdapter, InvariantSearchCV
from invariant_learn._fairness.network import DataWithCopies
from invariant_learn.exceptions import DataWarning, ResultWarning
from invariant_learn.metrics import fairness_gap, group_rates

from ..helpers import small
from .test_fair_threshold import fair

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")


def repeated(n_people, n_rows, seed):
    rng, person = np.random.default_rng(seed), np.arange(n_people * n_rows) // n_rows
    group, own = person % 2, rng.normal(0, 0.7, n_people)[person]
    merit = rng.normal(group - 0.5 + own)
    X = np.column_stack([merit, rng.normal(group, 0.2)])
    return X, rng.normal(merit, 0.7) > 0, group, person


X, y, groups, person = repeated(30, 40, 0)


@pytest.fixture(scope="module", autouse=True)
def _train_briefly():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("invariant_learn._fairness.membership._ROUNDS", 2)
        patch.setattr("invariant_learn._fairness.frontier._TRIES", 1)
        patch.setattr("invariant_learn._fairness.frontier._levels", lambda _: [0.1, 0.03, 0.0])
        yield


@pytest.fixture(scope="module")
def model():
    return fair(max_gap=1).fit(X, y, groups, people=person)


def test_a_promise_that_the_people_cannot_support_says_how_many_could(model):
    with pytest.warns(ResultWarning, match="cannot be promised.* has 15 people") as caught:
        unsure = model.with_max_gap(0.05, confidence=0.95)
    needed = re.search(r"about ([\d,]+) people like these 30\.", str(caught[0].message))[1]
    assert 300 < int(needed.replace(",", "")) < 3000
    new = repeated(5000, 2, 1)
    assert 0.05 < unsure.gap_interval_[1] < 0.4
    assert fairness_gap(new[1], unsure.predict(new[0]), new[2]) < unsure.gap_interval_[1]
    with pytest.warns(ResultWarning, match="too few to confirm.*people like these 30"):
        model.with_max_gap(0.02)


def test_enough_people_get_the_promise():
    *rows, who = repeated(600, 5, 0)
    model = fair(max_gap=0.1, confidence=0.95).fit(*rows, people=who)
    new = repeated(10_000, 1, 1)
    assert fairness_gap(new[1], model.predict(new[0]), new[2]) < model.gap_interval_[1] <= 0.1


def test_a_pickle_keeps_the_intervals_and_nobody(model):
    saved = pickle.dumps(model, protocol=2)
    assert b"invariant_learn._" not in saved
    pd.testing.assert_frame_equal(pickle.loads(saved).rates_, model.rates_)
    assert model.rates_["effective_people"].tolist() == pytest.approx([15, 15])


class Watched(LogisticRegression):
    __metadata_request__fit = {"people": True}
    seen = []

    def fit(self, X, y, people=None):
        self.seen.append(people)
        return super().fit(X, y)


@pytest.mark.parametrize("cv", [3, GroupKFold(3), KFold(3, shuffle=True, random_state=0)])
def test_folds_keep_a_person_together(cv):
    Watched.seen.clear()
    order = np.random.default_rng(0).permutation(len(y))
    names = pd.Series(person[order]).map("p{}".format)
    fair(Watched(), max_gap=1, cv=cv).fit(X[order], y[order], groups[order], people=names)
    assert [len(set(people)) for people in Watched.seen] == [30, 20, 20, 20]
    assert [len(people) for people in Watched.seen] == [1200, 800, 800, 800]


def test_listed_splits_that_part_a_person_are_not_followed():
    splits = list(KFold(2, shuffle=True, random_state=0).split(X))
    with pytest.warns(DataWarning, match="part a person's rows"):
        fair(max_gap=1, cv=splits).fit(X, y, groups, people=person)


def test_the_network_validates_on_whole_people(monkeypatch):
    splits, split = [], DataWithCopies.split
    monkeypatch.setattr(DataWithCopies, "split", lambda *a: splits.append(split(*a)) or splits[-1])
    network = small(FairClassifier, max_gap=0.9, confidence=0.5, max_epochs=2)
    network.fit(X, y, groups, people=person)
    assert splits
    assert all(set(person[train]).isdisjoint(person[valid]) for train, valid in splits)
    assert network.rates_["effective_people"].tolist() == pytest.approx([4, 4])


def test_repeated_measures_without_people_are_noticed():
    order = np.random.default_rng(0).permutation(len(y))
    rows = X[order], y[order], groups[order]
    splits = list(GroupKFold(2).split(*rows[:2], person[order] // 2))
    with pytest.warns(ResultWarning, match="list of splits.*Pass people="):
        fair(max_gap=1, cv=splits).fit(*rows).with_max_gap(0.2, confidence=0.9)
    for model in fair(), small(FairClassifier, validation_fraction=0.6):
        model.set_params(max_gap=0.9, confidence=0.9)
        with pytest.warns(UserWarning, match="The rows repeat people|too few|promised"):
            model.fit(X, y, groups)
        assert model._candidates.n_people >= 20
    by_label = np.lexsort(rows[1:])
    fair(max_gap=0.9, confidence=0.9).fit(*(column[by_label] for column in rows))


@pytest.mark.parametrize("network", [False, True])
def test_routing_brings_people_through_pipelines_and_searches(network):
    last = small(FairClassifier, max_gap=1, max_epochs=2) if network else fair(max_gap=1)
    pipeline, grid = make_pipeline(StandardScaler(), last), {"standardscaler__copy": [True]}
    ours = InvariantSearchCV(pipeline, grid, cv=2, verbose=0, error_score="raise")
    found = [ours.fit(X, y, groups, people=person).best_estimator_]
    with sklearn.config_context(enable_metadata_routing=True):
        search = GridSearchCV(pipeline, grid, cv=KFold(2), error_score="raise")
        found.append(search.fit(X, y, groups=groups, people=person).best_estimator_)
    for best in found:
        assert best[-1].rates_["effective_people"].sum() == pytest.approx(8 if network else 30)


def test_group_rates_keeps_the_rates_and_widens_the_intervals():
    rows, people = (group_rates(y, X[:, 0] > 0, groups, people=p) for p in (None, person))
    assert people["rate"].equals(rows["rate"])
    assert (people["high"] - people["low"] > 2 * (rows["high"] - rows["low"])).all()
    two_columns = pd.DataFrame({"site": person // 10, "number": person % 10})
    pd.testing.assert_frame_equal(group_rates(y, X[:, 0] > 0, groups, people=two_columns), people)
    alone = group_rates(y, X[:, 0] > 0, groups, people=range(len(y)))
    assert alone["high"].to_numpy() == pytest.approx(rows["high"].to_numpy(), abs=0.003)


@pytest.mark.parametrize(
    ("people", "message"),
    [
        (person[1:], "people has 1,199"),
        (np.where(person, person, np.nan), "people contains NaN"),
        ("person", "Pass the column itself"),
        (0 * person, "1 people"),
    ],
)
def test_bad_people_are_refused(people, message):
    with pytest.raises(ValueError, match=message):
        fair().fit(X, y, groups, people=people)


@pytest.mark.parametrize(
    "hide",
    [
        lambda model: model,
        lambda model: make_pipeline(StandardScaler(), CalibratedClassifierCV(model)),
        lambda model: FrozenEstimator(VotingClassifier([("one", model)], voting="soft")),
        lambda model: GridSearchCV(make_pipeline(Watched()), {"watched": [model]}),
    ],
)
def test_the_rule_and_the_adapter_refuse_each_other_at_any_depth(hide):
    with pytest.raises(ValueError, match="cannot hold a GroupAdapter"):
        fair(hide(GroupAdapter(LogisticRegression()))).fit(X, y, groups)
    with pytest.raises(ValueError, match="cannot hold a FairThresholdClassifier"):
        GroupAdapter(hide(fair())).fit(X, y, person)
    with pytest.raises(ValueError, match="cannot hold a FairClassifier"):
        GroupAdapter(hide(FairClassifier())).fit(X, y, person)
