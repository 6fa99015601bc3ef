"""A classifier that searches for the weight that meets a fairness target."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np

from .._base.sklearn_api import fraction, one_of
from .._network.classifier import NetworkClassifier, check_classes
from .._network.fit import checked, prepare, read_data
from .._network.network import Method
from .._network.tasks import Classification
from .._stats.rates import compared_by, position_of
from .._training.devices import plain_torch
from ..objectives import Objective, Setup
from ..objectives._rates import RateMatching
from .choice import Candidates, GapTarget
from .penalty_search import DataWithCopies, Measure, PenaltyFit, search
from .repeats import with_people


@dataclass(eq=False, repr=False)
class FairClassifier(GapTarget, NetworkClassifier):
    """A classifier whose predictions differ between groups by at most a stated gap.

    It trains up to a dozen networks, with a growing penalty on the gap, and keeps the most accurate
    one that meets the target on validation rows (a quarter, with ``validation_fraction="auto"``).
    It evens out the predictions; it does not hide the group in the features. For a table,
    `FairThresholdClassifier` around boosted trees is usually faster and more accurate.

    Parameters
    ----------
    constraint : str, default="demographic_parity"
        Equal rates of each predicted class over all rows, or among the rows of each true label
        ("equalized_odds"); or equal recall of ``pos_label`` ("equal_opportunity").
    max_gap : float, default=0.02
        The largest allowed difference in rate between two groups; see
        `invariant_learn.metrics.fairness_gap`. The fit aims one standard error inside it, and
        no lower than half of it. A warning says if it was not met, or cannot be confirmed.
    confidence : float, optional
        Keep a model whose true gap is within ``max_gap`` with this probability. If there is
        none, a warning says how many rows or people it would take, and the gap is made as small
        as it can. Rows count as independent unless ``fit`` gets ``people``.
    pos_label : label, optional
        The favourable label, for equal opportunity. Labels of 0 and 1 need none.
    class_weight : dict or "balanced", optional
        Weights of the classes in the label loss.
    backbone, hidden_layer_sizes, n_components
        The encoder, as for `APMClassifier`.
    max_epochs, batch_size, learning_rate, optimizer, weight_averaging
        How it is trained, as for `APMClassifier`.
    preprocess, group_column
        How X and the groups are read, as for `APMClassifier`.
    validation_fraction, callbacks, warm_start, device, cuda_graph, random_state, verbose
        As for `APMClassifier`.

    Attributes
    ----------
    gap_ : float
        The gap on the validation rows, of which none is a copy of a training row. Without
        ``confidence``, training rows count too, as far as they seem not to flatter the network.
    gap_interval_ : (float, float)
        Bounds on the true gap, at ``confidence`` or else 95%. With ``people``, among new people.
    rates_ : DataFrame
        The rates behind ``gap_``, with intervals, without the penalty and with it.
    lambda_ : float
        The weight that was results.
    search_results_ : dict of lists
        Each trial's ``lambda_``, ``gap`` and validation ``accuracy``, whether it ``collapsed``,
        and whether its target was ``corrected`` for the gap that training rows did not show.
    classes_ : ndarray
        The sorted labels.
    groups_, bin_edges_, history_, net_, n_features_in_, feature_names_in_
        As for `APMClassifier`.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> sex = rng.integers(2, size=2000)
    >>> X = rng.normal(size=(2000, 3)) + sex[:, None] * [0.5, 0, 3]
    >>> model = FairClassifier(max_gap=0.05, max_epochs=10, random_state=0)
    >>> model.fit(X, X[:, 0] > 0, groups=sex).gap_ <= 0.05
    True
    """

    constraint: str = "demographic_parity"
    max_gap: float = 0.02
    _: KW_ONLY
    confidence: float | None = None
    pos_label: Any = None

    __metadata_request__fit: ClassVar = {"groups": True, "people": True}
    _saved: ClassVar = NetworkClassifier._saved | GapTarget._target_saved
    _saved |= {"lambda_": float, "search_results_": dict}
    _parameter_constraints: ClassVar = NetworkClassifier._parameter_constraints | {
        **GapTarget._target_constraints,
        "validation_fraction": [fraction("neither"), one_of("auto")],
    }

    def make_objective(self, setup: Setup) -> Objective:
        if self.constraint == "equal_opportunity":
            only = position_of(self.pos_label, self.classes_)
            return RateMatching(setup, conditional=True, only=only)
        return RateMatching(setup, conditional=self.constraint == "equalized_odds")

    @plain_torch()
    def fit(
        self,
        X: Any,
        y: Any = None,
        groups: Any = None,
        sample_weight: Any = None,
        *,
        people: Any = None,
    ) -> Self:
        """Train at several weights, and keep the best. The other arguments are `APMClassifier`'s.

        ``people`` says whose each row is, and must be given if anyone has several: the validation
        rows are then those of whole people, and intervals hold for new people.
        """
        given = X, y, groups, sample_weight, people
        read, earlier = read_data(self, given, Classification.read, complete=with_people)
        data = DataWithCopies.of(read)
        check_classes(data)
        classes = data.schema.task.attributes()["classes_"]
        strata, compared = compared_by(self.constraint, classes, self.pos_label)
        share = 0.25 if len(data.groups) >= 100 else 0.0
        method = earlier.method if earlier else Method.at(0)
        network, job = prepare(self, data, method, earlier, validation_share=share)
        share = share if isinstance(self.validation_fraction, str) else self.validation_fraction
        measure = Measure.of(data, share, network, job, strata, compared)

        trials = search(network, job, measure, self.max_gap, self.confidence)
        candidates = Candidates.of(
            [trial.rates for trial in trials],
            [trial.accuracy for trial in trials],
            [trial.skill for trial in trials],
            strata=strata,
            compared=compared,
            classes=classes,
            groups=data.schema.attributes.groups,
            n_rows=len(data.groups),
            n_people=0 if data.people is None else len(np.unique(data.people)),
            dependence=measure.dependence(trials[0].network, data),
        )
        results = self._choice(
            candidates, "validation rows" if measure.held_out else "training rows"
        )
        results |= {} if measure.held_out else {"gap_interval_": (0.0, 1.0)}
        best, listed = trials[results["_rule"]], _listed(trials, candidates.collapsed)
        self._commit(
            checked(best.network, job), lambda_=best.lambda_, search_results_=listed, **results
        )
        return self


def _listed(trials: list[PenaltyFit], collapsed: np.ndarray) -> dict[str, list[Any]]:
    rows = [
        (trial.lambda_, trial.rates.gap, trial.accuracy, lost, trial.corrected)
        for trial, lost in zip(trials, collapsed.tolist(), strict=True)
    ]
    columns = zip(*sorted(rows, key=lambda row: row[0]), strict=True)
    names = "lambda_", "gap", "accuracy", "collapsed", "corrected"
    return dict(zip(names, map(list, columns), strict=True))
