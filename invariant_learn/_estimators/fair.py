"""A classifier that searches for the weight that meets a fairness target."""

import warnings
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from .._sklearn import fraction, one_of, validate
from .._training.rows import Rows
from .._training.stack import Job
from .._training.state import export_state
from ..metrics._fairness import CONSTRAINTS, gap_of_codes
from ..objectives import Objective, Setup
from ..objectives._rates import RateMatching
from .building import Method
from .classifier import NetworkClassifier, check_classes
from .docstrings import documented
from .network import FittedNetwork
from .reading import Reader
from .staging import checked, prepare
from .tasks import Classification

_LADDER = (0.0, 16.0, 64.0, 256.0, 1024.0)
_REFINEMENTS = 3


@dataclass(frozen=True)
class _Trial:
    network: FittedNetwork
    lambda_: float
    gap: float
    accuracy: float
    skill: float  # balanced accuracy above chance


@documented
@dataclass(eq=False, repr=False)
class FairClassifier(NetworkClassifier):
    """A classifier whose predictions differ between groups by at most a stated gap.

    It trains a network for each of up to eight weights, and keeps the most accurate one
    that meets the target on validation rows (a quarter, with ``validation_fraction="auto"``).
    It evens out the predictions; it does not hide the group in the features.

    Parameters
    ----------
    constraint : "demographic_parity" or "equalized_odds", default="demographic_parity"
        Equal rates of each predicted class, over all rows or within each true label.
    max_gap : float, default=0.02
        The largest allowed difference in rate between two groups; see
        `invariant_learn.metrics.fairness_gap`. A warning says if it was not met.
    <class_weight>
    <common>

    Attributes
    ----------
    gap_ : float
        The gap reached on the validation rows. On new rows it differs by sampling noise.
    lambda_ : float
        The weight that was found.
    search_results_ : dict of lists
        Each trial's ``lambda_``, validation ``gap`` and ``accuracy``, and whether it ``collapsed``.
    <classes>
    <attributes>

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

    _results: ClassVar = {"lambda_": (), "gap_": (), "search_results_": ()}
    _parameter_constraints: ClassVar = NetworkClassifier._parameter_constraints | {
        "constraint": [one_of(*CONSTRAINTS)],
        "max_gap": [fraction("both")],
        "validation_fraction": [fraction("neither"), one_of("auto")],
    }

    def make_objective(self, setup: Setup) -> Objective:
        return RateMatching(setup, conditional=self.constraint == "equalized_odds")

    def fit(self, X: Any, y: Any = None, groups: Any = None, sample_weight: Any = None) -> Self:
        """Train at several weights, and keep the best. The arguments are `APMClassifier`'s."""
        validate(self)
        earlier = self._earlier(self.warm_start)
        known = earlier.schema if earlier else None
        reader = Reader(
            type(self).__name__, Classification.read, self.group_column, True, known=known
        )
        data = reader.read(X, y, groups, sample_weight)
        check_classes(data)
        network, job = prepare(
            self,
            data,
            earlier.method if earlier else Method.at(0),
            earlier,
            class_weight=self.class_weight,
            validation_share=0.25 if len(data.groups) >= 100 else 0.0,
        )
        if job.valid is None or len(job.valid.groups.unique()) < 2:
            warnings.warn(
                "There are too few rows to hold some out, so gap_ is measured on the training "
                "rows and may be far larger on new ones. Pass more rows of each group.",
                stacklevel=3,
            )
            job = replace(job, valid=job.schedule.rows)
        start, trials = export_state(job.net), list[_Trial]()

        def collapsed(trial: _Trial) -> bool:
            return trial.skill <= max(0.1 * trials[0].skill, 0)

        def enough(lambda_: float) -> bool:
            trials.append(self._try(network.rebuilt(start, Method.at(lambda_)), job))
            return trials[-1].gap <= self.max_gap or collapsed(trials[-1])

        high = next((lambda_ for lambda_ in _LADDER if enough(lambda_)), 0.0)
        low = high / 4 if high > _LADDER[1] else high / 16
        for _ in range(_REFINEMENTS if high else 0):
            middle = (low * high) ** 0.5
            low, high = (low, middle) if enough(middle) else (middle, high)

        useful = [trial for trial in trials if not collapsed(trial)] or trials[:1]
        best = max(useful, key=lambda trial: (-max(trial.gap, self.max_gap), trial.accuracy))
        trials_by_weight = sorted(trials, key=lambda trial: trial.lambda_)
        results = {
            name: [getattr(trial, name) for trial in trials_by_weight]
            for name in ("lambda_", "gap", "accuracy")
        } | {"collapsed": [collapsed(trial) for trial in trials_by_weight]}
        self._warn_about(best, job)
        self._commit(
            checked(best.network, job), lambda_=best.lambda_, gap_=best.gap, search_results_=results
        )
        return self

    def _try(self, network: FittedNetwork, job: Job) -> _Trial:
        assert job.valid is not None
        network.net.train(job.schedule, job.valid if self.callbacks else None)
        features, _ = network.sample_features(job.valid, len(job.valid))
        predicted = network.head_function()(features).argmax(1)
        y, groups, weight = _columns(job.valid)
        hits, mass = np.bincount(y, weight * (predicted == y)), np.bincount(y, weight)
        recalls = hits[mass > 0] / mass[mass > 0]
        class_weight = job.valid.class_weight.cpu().numpy()[: len(mass)]
        return _Trial(
            network,
            network.method.lambda_,
            gap=gap_of_codes(y, predicted, groups, weight, self.constraint),
            accuracy=float(hits @ class_weight / (mass @ class_weight)),
            skill=float(recalls.mean() - 1 / len(recalls)),
        )

    def _warn_about(self, best: _Trial, job: Job) -> None:
        assert job.valid is not None
        fewest = self._cell_sizes(job.valid, best)[
            self._cell_sizes(job.schedule.rows, best) > 0
        ].min()
        if best.gap > self.max_gap:
            warnings.warn(
                f"max_gap={self.max_gap} could not be met without collapse. The model kept has a "
                f"validation gap of {best.gap:.3f}. Raise max_gap, or pass more rows: the "
                f"smallest group compared has {fewest:,} for validation.",
                stacklevel=4,
            )
        elif 2 * self.max_gap * fewest**0.5 < 1:  # a rate's standard error is up to 0.5 / sqrt(n)
            warnings.warn(
                f"The smallest group compared has {fewest:,} validation rows, too few to confirm "
                f"max_gap={self.max_gap}: on new rows the gap may be much larger than gap_. Pass "
                "more rows, or merge small groups.",
                stacklevel=4,
            )

    def _cell_sizes(self, rows: Rows, trial: _Trial) -> np.ndarray:
        """Count the rows of each group, within each label if the constraint looks there."""
        y, groups, _ = _columns(rows)
        schema = trial.network.schema
        n_groups = len(schema.attributes.groups)
        cells = groups + n_groups * y * (self.constraint == "equalized_odds")
        return np.bincount(cells, minlength=n_groups * schema.task.n_strata)


def _columns(rows: Rows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    weight = np.ones(len(rows)) if rows.weight is None else rows.weight.cpu().numpy()
    return rows.y.cpu().numpy(), rows.groups.cpu().numpy(), weight
