"""`FairClassifier`: train at growing weights of the penalty until held-out rows meet the gap."""

from dataclasses import KW_ONLY, dataclass, replace
from math import ceil
from typing import Any, ClassVar, Self

import numpy as np
import torch

from .._base.sklearn_api import fraction, one_of
from .._data.people import find_units, pairs
from .._data.sampling import hold_out
from .._network.classifier import NetworkClassifier, check_classes
from .._network.data import Classification, Data
from .._network.fit import checked, prepare, read_data
from .._network.network import FittedNetwork, Method
from .._stats.rates import Cells, Rates, compared_by, position_of
from .._training.devices import plain_torch
from .._training.rows import Rows
from .._training.stack import Job
from .._training.state import export_state
from .._warnings import warn_result
from ..objectives import Objective, Setup
from ..objectives._rates import RateMatching
from .fitting import sign_in_order, with_people
from .frontier import Candidates, GapTarget, is_collapsed, performance

_LADDER = (16.0, 64.0, 256.0, 1024.0)
_STEADY = 64.0  # beyond it, the moving rates lag enough for training to swing
_REFINEMENTS, _CORRECTIONS = 3, 6
_SIGNIFICANT = 2.0


@dataclass(frozen=True)
class DataWithCopies(Data):
    """Data whose split keeps all copies of a row, or all rows of a person, on one side."""

    unit: np.ndarray
    outcome: np.ndarray

    @classmethod
    def of(cls, data: Data) -> "DataWithCopies":
        if data.people is not None:  # who have many labels, and mostly one group
            return cls(
                **vars(data), unit=data.people, outcome=pairs(data.groups, data.targets.strata)
            )
        outcome = data.targets.strata.astype(np.int64) * (data.groups.max() + 1) + data.groups
        return cls(**vars(data), unit=find_units(data.X, outcome), outcome=outcome)

    def split(self, fraction: float, seed: int) -> tuple[np.ndarray | None, np.ndarray | None]:
        if not fraction:
            return super().split(fraction, seed)
        rows = np.arange(len(self.unit)) if self.weight is None else np.flatnonzero(self.weight)
        _, first, unit = np.unique(self.unit[rows], return_index=True, return_inverse=True)
        held = hold_out(self.outcome[rows[first]], fraction, seed)[unit]
        return rows[~held], rows[held] if held.any() else None


@dataclass(frozen=True)
class PenaltyFit:
    network: FittedNetwork
    lambda_: float
    corrected: bool
    rates: Rates
    accuracy: float
    skill: float  # balanced accuracy above chance
    training_gap: float


@dataclass(frozen=True)
class Measure:
    """The rows on which a network is judged."""

    rows: Rows
    cells: Cells
    strata: np.ndarray
    held_out: bool
    index: np.ndarray  # of the rows in the data

    @classmethod
    def of(
        cls,
        data: DataWithCopies,
        share: float,
        network: FittedNetwork,
        job: Job,
        strata: np.ndarray,
        compared: np.ndarray,
    ) -> "Measure":
        """Take the job's validation rows, or all rows if those cannot show a gap."""

        def cells(index: np.ndarray) -> Cells:
            coded = data.targets.strata[index], data.groups[index]
            n_groups = len(data.schema.attributes.groups)
            units = data.unit[index], None if data.people is None else data.people[index]
            return Cells.of(strata, compared, *coded, n_groups, data.weight_of(index), *units)

        every = np.arange(len(data.unit)) if data.weight is None else np.flatnonzero(data.weight)
        cells(every).check_comparable()
        valid = data.split(share, network.seed)[1]
        if job.valid is not None and valid is not None and cells(valid).is_comparable():
            return cls(job.valid, cells(valid), strata, held_out=True, index=valid)
        unit = "rows" if data.people is None else "people"
        warn_result(
            f"There are too few {unit} to hold some out, so gap_ is measured on the training "
            f"rows and may be far larger on new ones. Pass more {unit} of each group."
        )
        trained = job.schedule.rows
        like = network.preprocessor, trained.class_weight.cpu().numpy(), trained.device
        return cls(data.rows(every, *like), cells(every), strata, held_out=False, index=every)

    def dependence(self, network: FittedNetwork, data: DataWithCopies) -> str:
        """Return a sign that rows which are taken to be independent are not, if there is one."""
        if data.people is not None:
            return ""
        predicted = _predictions(network, self.rows, len(self.rows))[0]
        return sign_in_order(predicted, data.outcome[self.index], data.unit[self.index])

    def __call__(self, network: FittedNetwork, trained_on: Rows, corrected: bool) -> PenaltyFit:
        predicted, y, _, weight = _predictions(network, self.rows, len(self.rows))
        accuracy = performance(y, predicted, weight * self.rows.class_weight.cpu().numpy()[y])[0]
        skill, rates = performance(y, predicted, weight)[1], self.cells.rates(predicted)
        predicted, y, groups, weight = _predictions(network, trained_on, 50_000)
        cells = Cells.of(self.strata, self.cells.compared, y, groups, self.cells.shape[1], weight)
        seen = cells.rates(predicted)
        if self.held_out and network.settings.parameters["confidence"] is None:
            memory = performance(y, predicted, weight)[1] - skill
            rates = pooled(rates, seen, len(y) / len(self.rows), memory)
        return PenaltyFit(
            network, network.method.lambda_, corrected, rates, accuracy, skill, seen.reliable().gap
        )


def pooled(held: Rates, seen: Rates, times: float, memory: float) -> Rates:
    """Steady the held-out rates with those of ``times`` as many training rows.

    A search that is steered by a few hundred held-out rows makes their noise a real gap. Training
    rows are more, but flatter the network. So each counts by its precision, and the training
    rates are taken to be off by ``memory``, how much better the network is on those rows, or by
    as much of the disagreement as noise does not explain. The sizes stay the held-out rows'.
    """
    variance, apart = held.errors**2, np.nan_to_num(seen.rate - held.rate)
    unexplained = apart**2 - _SIGNIFICANT**2 * variance * (1 + 1 / times)
    doubt = variance / times + np.maximum(max(memory, 0) ** 2, unexplained)
    return replace(held, rate=held.rate + apart * variance / (variance + doubt))


def _predictions(network: FittedNetwork, rows: Rows, limit: int) -> tuple[np.ndarray, ...]:
    features, index = network.sample_features(rows, limit)
    weight = np.ones(len(rows)) if rows.weight is None else rows.weight.cpu().numpy()
    y, groups = rows.y.cpu().numpy()[index], rows.groups.cpu().numpy()[index]
    return network.head_function()(features).argmax(1), y, groups, weight[index]


def search(
    network: FittedNetwork, job: Job, measure: Measure, max_gap: float, confidence: float | None
) -> list[PenaltyFit]:
    """Return the trials, which all start from the same weights. The first has no penalty."""
    start, schedule, trials = export_state(job.net), job.schedule, list[PenaltyFit]()

    def attempt(lambda_: float, offsets: np.ndarray | None = None) -> PenaltyFit:
        fresh = network.rebuilt(start, Method.at(lambda_))
        if offsets is not None:
            objective: Any = fresh.net.module_.objective
            by_cell = offsets.reshape(-1, offsets.shape[2]).T
            objective.offsets.copy_(torch.from_numpy(by_cell).float())
        fresh.net.train(schedule, job.valid if job.net.callbacks else None)
        trials.append(measure(fresh, job.schedule.rows, offsets is not None))
        return trials[-1]

    plain = attempt(0.0)
    if network.settings.parameters["max_epochs"] == "auto" and measure.held_out:
        # Rows that are learned by heart hide their gap from the penalty, so train no longer
        # than pays.
        schedule = replace(schedule, epochs=ceil(schedule.epochs / 3))
        if attempt(0.0).accuracy >= plain.accuracy:
            plain = trials[-1]
        else:
            schedule = job.schedule
        trials[:] = [plain]
    aims = plain.rates.targets(max_gap)
    if confidence is not None:  # leave room for the interval, if there is any to leave
        room = plain.rates.interval(confidence)[1] - plain.rates.gap
        aims = np.minimum(aims, max(max_gap - room, max_gap / 4))

    def enough(trial: PenaltyFit) -> bool:
        return (
            is_collapsed(trial.skill, plain.skill)
            or not (trial.rates.reliable().spreads > aims).any()
        )

    if enough(plain):
        return trials
    best = plain
    for high in _LADDER:
        if enough(trial := attempt(high)):
            low = high / 4 if high > _LADDER[0] else high / 16
            for _ in range(_REFINEMENTS):
                middle = (low * high) ** 0.5
                low, high = (low, middle) if enough(attempt(middle)) else (middle, high)
            return trials
        if best is not plain and trial.training_gap > best.training_gap:
            break  # training has become unstable
        best = trial
        if best.training_gap <= max_gap:
            break  # a larger weight has nothing to work on

    # A weight that trains steadily leaves some gap, and a network's rates on its training rows are
    # more equal than on others. So move the rates that it is asked to match, by as much as they
    # stand outside the target. A rate that overshoots gets smaller steps.
    steady = [t for t in trials if t.lambda_ <= _STEADY and t.training_gap < plain.training_gap]
    best = steady[-1] if steady else trials[1]
    excess = _excess(best.rates.reliable(), aims, measure.cells)
    offsets, gain = np.zeros_like(excess), np.full_like(excess, 0.6)
    for _ in range(_CORRECTIONS):
        offsets += gain * excess
        trial = attempt(best.lambda_, _for_every_label(offsets, measure.strata))
        if enough(trial):
            break
        before, excess = excess, _excess(trial.rates.reliable(), aims, measure.cells)
        gain = np.where(before * excess < 0, gain / 2, np.minimum(1, 1.3 * gain))
    return trials


def _excess(rates: Rates, aims: np.ndarray, cells: Cells) -> np.ndarray:
    """Return how far each class's rate lies outside a band a little narrower than the aim."""
    centre = (np.fmax.reduce(rates.rate, 1) + np.fmin.reduce(rates.rate, 1))[:, None] / 2
    beyond = np.nan_to_num(rates.rate - centre)
    beyond -= beyond.clip(-0.4 * aims[:, None], 0.4 * aims[:, None])
    excess = np.zeros((*cells.shape, cells.n_classes))
    if cells.n_classes == 2:
        excess[...] = -beyond
    excess[..., cells.compared] = beyond
    return excess


def _for_every_label(offsets: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Lay out offsets as the objective keeps its rates: by label, unless labels play no part."""
    return offsets[strata.clip(0)] if strata.any() else offsets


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
        The weight that was chosen.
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
