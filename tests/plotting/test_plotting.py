import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression

from invariant_learn import FairClassifier, InvariantSearchCV
from invariant_learn.callbacks import LeakMonitor
from invariant_learn.metrics import InvarianceScorer
from invariant_learn.plotting import (
    FeatureDisplay,
    LeakCurveDisplay,
    TradeoffDisplay,
    TrainingCurveDisplay,
)

from ..fairness.test_fair import unequal
from ..helpers import small, table

(X, y, groups), NEW = table(), table(seed=1)
LINEAR = {"attackers": LogisticRegression()}
AWKWARD = [r"$\nosuch$", "_first", "<b>", "5$ or 6$"]


@pytest.fixture(autouse=True)
def _draw_and_close():
    yield
    for number in plt.get_fignums():
        plt.figure(number).canvas.draw()  # raises if a name is read as mathematics
    plt.close("all")


def legend_of(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_curves_show_the_history():
    monitor = LeakMonitor(NEW[0], NEW[2], every=5, options=LINEAR)
    model = small(callbacks=[monitor], validation_fraction=0.2).fit(X, y, groups)
    panels = TrainingCurveDisplay.from_estimator(model).ax_
    assert legend_of(panels[0]) == ["training", "validation"]
    assert_allclose(panels[1].lines[0].get_ydata(), model.history_[:, "penalty"])
    first = LeakCurveDisplay.from_estimator(model, name=AWKWARD[0])
    LeakCurveDisplay.from_estimator(model, name=AWKWARD[1], ax=first.ax_)
    assert list(first.line_.get_xdata()) == [1, 5, 10]
    assert legend_of(first.ax_) == ["chance", *AWKWARD[:2]]
    with pytest.raises(ValueError, match="LeakMonitor"):
        LeakCurveDisplay.from_estimator(small().fit(X, y, groups))


def test_features_are_coloured_by_label_and_by_group():
    shown = FeatureDisplay.from_estimator(
        small().fit(X, y, groups), X, y, np.array(AWKWARD)[groups]
    )
    assert [len(np.unique(ax.collections[0].get_facecolors(), axis=0)) for ax in shown.ax_] == [
        3,
        4,
    ]
    assert legend_of(shown.ax_[1]) == sorted(AWKWARD)


def test_the_tradeoff_of_a_search_marks_the_floor_the_raw_data_and_the_choice():
    scoring = {"accuracy": "accuracy", "hidden": InvarianceScorer(**LINEAR)}
    search = InvariantSearchCV(small(), {"lambda_": [0, 1]}, scoring=scoring, verbose=0).fit(
        X, y, groups
    )
    shown = TradeoffDisplay.from_search(search)
    assert_allclose(shown.known_leak, 1 - search.cv_results_["mean_test_hidden"])
    assert legend_of(shown.ax_) == [
        "label alone",
        "raw data",
        "new people",
        "known people",
        "chosen",
    ]
    assert shown.floor < 0.3 < 0.7 < shown.raw
    with pytest.raises(ValueError, match="scored invariance"):
        TradeoffDisplay.from_search(search.set_params(scoring=None, refit=True).fit(X, y, groups))


def test_the_tradeoff_of_fitted_models_and_of_a_fair_classifier():
    models = {AWKWARD[0]: small(lambda_=0).fit(X, y, groups), AWKWARD[3]: small().fit(X, y, groups)}
    shown = TradeoffDisplay.from_estimators(models, *NEW)
    assert shown.accuracy == [model.score(*NEW[:2]) for model in models.values()]
    assert [text.get_text() for text in shown.ax_.texts] == list(models)
    fair = small(FairClassifier, max_gap=0.1).fit(*unequal(1000, 2, 0))
    shown = TradeoffDisplay.from_fair_classifier(fair)
    assert shown.leak[shown.chosen] == fair.gap_
