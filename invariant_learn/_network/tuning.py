"""Let a fit choose its own regularisation, and calibrate its outputs, on held-out people.

Small plain networks, the trials, are trained without each fold of people, once for each candidate
amount of input noise and group shift. The candidate whose calibrated predictions are best on the
held-out people is used for the real fit. The trials have no penalty, so that a search can share
them among its values of lambda.

The real network trains longer and under a penalty, so its outputs have another scale than the
trials'. It gets the temperature that makes it as confident on its training rows as the calibrated
trials were on theirs.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from math import ceil, hypot
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.optimize import brentq, minimize_scalar
from scipy.special import log_softmax, softmax

from .._data.sampling import assign_folds
from .._training.net import Net
from .._training.rows import Augmentation, Rows, Schedule, chunk_slices
from .._training.stack import Job, train_stack
from ..backbones._encoders import TableEncoder
from .data import Classification, Data
from .fit import PartialFit, check_penalty_can_act, method_of, prepare
from .network import FittedNetwork, Method, build_net

# (input_noise, group_shift). The first suits sensor tables, and stays unless another is clearly
# better. The others are for exact rules, for small tables, and for mostly noisy ones.
CANDIDATES = (0.15, 1.6), (0.0, 0.0), (0.4, 0.7), (1.5, 0.0)
# A regressor bears more noise, since its temperature undoes the shrinkage that noise brings.
REGRESSION_CANDIDATES = (0.15, 1.6), (0.0, 0.0), (0.7, 0.7), (2.2, 0.0)
_CLEARLY_BETTER = 0.02  # of the held-out error
_N_FOLDS, _FEWEST_GROUPS, _FEWEST_ROWS = 3, 3, 12
_TRIAL_STEPS = 400  # or a quarter of the real fit's, if that is more
_MOST_TRIED, _MOST_SCORED = 200_000, 4000  # rows
_STACK_BYTES = 2**26
_TEMPERATURES = 0.05, 100.0
_SETTINGS = (
    "hidden_layer_sizes",
    "n_components",
    "learning_rate",
    "optimizer",
    "weight_decay",
    "loss",
)


class Tuning(NamedTuple):
    """What the trials chose, and how confident the calibrated ones were on their training rows."""

    input_noise: float
    group_shift: float
    confidence: float | None = None


# The tunings that a search has already paid for, by a hash of all that they depend on.
Memo = dict[str, Tuning]


def prepare_tuned(
    estimator: Any,
    data: Data,
    earlier: FittedNetwork | None,
    memo: Memo | None,
    piece: PartialFit | None,
) -> tuple[FittedNetwork, Job, Callable[[FittedNetwork], FittedNetwork]]:
    """Return a network and its job with every "auto" decided, and what calibrates it afterwards.

    A fit that goes on from an ``earlier`` one keeps its choices. There are no trials for a
    ``piece`` of `partial_fit`, or for a backbone that cannot be stacked: "auto" then does nothing.
    """
    method = method_of(estimator, data, earlier)
    if estimator.lambda_ and getattr(estimator, "conditional", False) and piece is None:
        check_penalty_can_act(data, method, "Set conditional=False, which costs accuracy.")
    network, job = prepare(estimator, data, method, earlier, epochs=1 if piece else None)

    schedule, before = job.schedule, earlier.method if earlier else network.method
    given = estimator.input_noise, estimator.group_shift
    temperature = getattr(estimator, "temperature", "auto" if "auto" in given else 1.0)
    explore = piece is None and earlier is None and len(schedule.rows) >= _FEWEST_ROWS
    explore = explore and isinstance(network.net.module_.encoder, TableEncoder)
    classifies = isinstance(network.schema.task, Classification)
    tried = CANDIDATES if classifies else REGRESSION_CANDIDATES
    options = tried if explore else [(before.input_noise, before.group_shift)]
    candidates = list(dict.fromkeys(_with_given(option, given) for option in options))
    tuning = Tuning(*candidates[0])
    if explore and (len(candidates) > 1 or temperature == "auto"):
        memo, key = {} if memo is None else memo, _key(estimator, network, schedule, candidates)
        tuning = memo[key] = memo.get(key) or _run_trials(network, schedule, candidates)

    amounts: Any = {"input_noise": tuning.input_noise, "group_shift": tuning.group_shift}
    if any(amounts.values()):
        augmentation = Augmentation.learn(schedule.rows, None, schedule.seed)
        schedule = replace(schedule, augmentation=augmentation, **amounts)
        # Noise hides the groups from the penalty, and a regressor's fine features would show them
        # in clean rows. So a penalty that is strong beside the noise gets clean rows to work on.
        size = hypot(tuning.input_noise, tuning.group_shift)
        if not classifies and 2 * estimator.lambda_ > size:
            schedule = replace(schedule, clean_share=1 - size / (2 * estimator.lambda_))
        job = replace(job, schedule=schedule)

    def calibrated(trained: FittedNetwork) -> FittedNetwork:
        chosen = before.temperature if temperature == "auto" else float(temperature)
        if temperature == "auto" and tuning.confidence is not None:
            chosen = _matching_temperature(trained, schedule.rows, tuning.confidence)
        return replace(trained, method=replace(trained.method, temperature=chosen))

    return replace(network, method=replace(network.method, **amounts)), job, calibrated


def _with_given(candidate: tuple[float, float], given: tuple[Any, Any]) -> tuple[float, float]:
    noise, shift = (
        float(own if value == "auto" else value)
        for own, value in zip(candidate, given, strict=True)
    )
    return noise, shift


def _key(estimator: Any, network: FittedNetwork, schedule: Schedule, candidates: Any) -> str:
    """Return a hash of all that the trials depend on. Fits without a seed may share any."""
    rows, seeded = schedule.rows, isinstance(estimator.random_state, Integral)
    settings = [getattr(estimator, name, None) for name in _SETTINGS], network.method.saturating
    plan = schedule.batch_size, _trial_steps(schedule), seeded and schedule.seed, candidates
    digest = hashlib.sha256(repr((settings, plan, network.schema.attributes.edges)).encode())
    for tensor in rows.y, rows.groups, rows.weight, rows.class_weight, rows.target:
        digest.update(b"" if tensor is None else tensor.cpu().numpy().tobytes())
    for part in rows.arrays(np.arange(0, len(rows), ceil(len(rows) / _MOST_SCORED))):
        digest.update(part.tobytes())
    return digest.hexdigest()


def _trial_steps(schedule: Schedule) -> int:
    return min(schedule.steps, max(_TRIAL_STEPS, schedule.steps // 4))


def _folds(network: FittedNetwork, rows: Rows, index: np.ndarray) -> tuple[np.ndarray, bool]:
    """Return the fold of each of these rows, and whether the folds are of whole groups.

    They are of rows if the groups are too few, are bins of a quantity, or go with the labels.
    """
    y, groups = (codes.cpu().numpy()[index] for codes in (rows.y, rows.groups))
    rng = np.random.default_rng(network.seed)
    if len(np.unique(groups)) >= _FEWEST_GROUPS and not network.schema.attributes.edges:
        fold = assign_folds(y, _N_FOLDS, rng, groups)
        learnable = [np.isin(y[fold == k], y[fold != k]).sum() for k in range(_N_FOLDS)]
        if sum(learnable) >= 0.8 * len(y) and np.bincount(fold).max() <= 0.8 * len(y):
            return fold, True
    return assign_folds(y, _N_FOLDS, rng), False


def _run_trials(
    network: FittedNetwork, schedule: Schedule, candidates: list[tuple[float, float]]
) -> Tuning:
    """Train each candidate without each fold, and return the one that predicts the folds best."""
    rows, rng = schedule.rows, np.random.default_rng(network.seed)
    sample, y = np.arange(min(len(rows), _MOST_TRIED)), rows.y.cpu().numpy()
    if len(rows) > _MOST_TRIED:
        sample = np.sort(rng.choice(len(rows), _MOST_TRIED, replace=False))
    fold, by_groups = _folds(network, rows, sample)
    classifies = isinstance(network.schema.task, Classification)
    held_out, trained_on = list[Any](), list[Any]()  # for each fold: rows, and all their outputs
    for k in range(_N_FOLDS):
        train, test = sample[fold != k], sample[fold == k]
        test = test[np.isin(y[test], y[train])] if classifies else test
        nets = _train_trials(network, schedule, train, candidates)
        for outputs, index in (held_out, test), (trained_on, train):
            index = np.sort(rng.permutation(index)[: _MOST_SCORED // _N_FOLDS])
            outputs.append((index, [_outputs(net, rows, index) for net in nets]))

    def scored(parts: list[Any], candidate: int) -> _Scored:
        index = np.concatenate([index for index, _ in parts])
        outputs = np.vstack([outputs[candidate] for _, outputs in parts])
        return _Scored.of(network, rows, index, outputs)

    results = [scored(held_out, candidate) for candidate in range(len(candidates))]
    if not len(results[0].weight) or not all(np.isfinite(r.outputs).all() for r in results):
        return Tuning(*candidates[0])
    temperatures = [result.best_temperature() for result in results]
    errors = np.array([r.row_errors(t) for r, t in zip(results, temperatures, strict=True)])
    index = np.concatenate([index for index, _ in held_out])
    units = rows.groups.cpu().numpy()[index] if by_groups else index
    noise, baseline = [noise for noise, _ in candidates], results[0].constant_error()
    best = choose(errors, results[0].weight, units, noise, baseline)
    return Tuning(*candidates[best], scored(trained_on, best).confidence(temperatures[best]))


def choose(
    errors: np.ndarray, weight: np.ndarray, units: np.ndarray, noise: list[float], baseline: float
) -> int:
    """Return a candidate, given the (candidates, rows) errors and each row's independent unit.

    That is the first, unless another is clearly better. If even the best has over half the
    ``baseline`` error of a constant, the labels are noisy, and the real network will overfit them
    more than the short trials did. It then gets the most noise within a standard error of the best.
    """
    means = errors @ weight
    best = int(means.argmin())
    if means[best] >= (1 - _CLEARLY_BETTER) * means[0]:
        return 0
    if means[best] < baseline / 2:
        return best
    distinct, unit = np.unique(units, return_inverse=True)
    deviations = errors - errors[best] - (means - means[best])[:, None]
    totals = np.array([np.bincount(unit, weight * deviation) for deviation in deviations])
    standard_errors = np.sqrt((totals**2).sum(1) * len(distinct) / max(len(distinct) - 1, 1))
    near = np.flatnonzero(means - means[best] <= standard_errors)
    return int(max(near, key=lambda candidate: (noise[candidate], -means[candidate])))


def _train_trials(
    network: FittedNetwork, real: Schedule, train: np.ndarray, candidates: list[tuple[float, float]]
) -> list[Net]:
    """Return a plain network for each candidate, trained from one start on the same batches."""
    settings = network.settings.estimator(callbacks=None, early_stopping=False, verbose=0)
    if settings.optimizer != "rmsprop":
        vars(settings).update(optimizer="rmsprop", learning_rate="auto")
    settings.weight_averaging = True
    method, rows = replace(Method.at(0), saturating=network.method.saturating), real.rows
    batch_size = min(real.batch_size, len(train))
    epochs = max(1, round(_trial_steps(real) / ceil(len(train) / batch_size)))
    subset = train
    if epochs == 1:  # of a large table, as many rows as the steps take
        subset = np.random.default_rng(real.seed).permutation(train)[
            : _trial_steps(real) * batch_size
        ]
    augmentation = Augmentation.learn(rows, subset, real.seed)
    jobs = [
        Job(
            build_net(settings, method, network.schema, rows.shape, real.seed, rows.device),
            Schedule(rows, batch_size, epochs, real.seed, 0, subset, augmentation, *amounts),
            None,
        )
        for amounts in candidates
    ]
    size = max(1, _STACK_BYTES // (12 * sum(p.nbytes for p in jobs[0].net.module_.parameters())))
    for first in range(0, len(jobs), size):
        train_stack(jobs[first : first + size])
    return [job.net for job in jobs]


@torch.no_grad()
def _outputs(net: Net, rows: Rows, index: np.ndarray) -> np.ndarray:
    model = net.module_.eval()
    parts = [
        model(rows.take(index[None, part]).X)[0].cpu()
        for part in chunk_slices(len(index), rows.shape)
    ]
    return torch.cat([torch.empty(0, model.head.weight.shape[2]), *parts]).double().numpy()


def _matching_temperature(network: FittedNetwork, rows: Rows, confidence: float) -> float:
    """Return the temperature at which a network is this confident on its training rows.

    It is never surer than those rows bear out, as when a penalty has cost it accuracy.
    """
    index = np.sort(np.random.default_rng(network.seed).permutation(len(rows))[:_MOST_SCORED])
    scored = _Scored.of(network, rows, index, _outputs(network.net, rows, index))
    lowest, highest = scored.best_temperature(), _TEMPERATURES[1]
    if scored.confidence(lowest) <= confidence:
        return lowest
    if scored.confidence(highest) >= confidence:
        return highest
    return float(brentq(lambda t: scored.confidence(t) - confidence, lowest, highest, rtol=1e-6))


@dataclass(frozen=True)
class _Scored:
    """A head's outputs for some rows, their truth, and weights that sum to 1.

    A regressor's targets are centred, so a temperature draws its predictions towards their mean.
    """

    outputs: np.ndarray
    truth: np.ndarray  # one-hot labels, or scaled targets
    weight: np.ndarray
    loss: str | None  # a regressor's

    @classmethod
    def of(
        cls, network: FittedNetwork, rows: Rows, index: np.ndarray, outputs: np.ndarray
    ) -> "_Scored":
        y = rows.y.cpu().numpy()[index]
        weight = rows.class_weight.cpu().double().numpy()[y]
        weight = weight if rows.weight is None else weight * rows.weight.cpu().numpy()[index]
        truth = y[:, None] == np.arange(outputs.shape[1])
        truth = truth if rows.target is None else rows.target.cpu().double().numpy()[index]
        return cls(
            outputs, truth, weight / (weight.sum() or 1), getattr(network.schema.task, "loss", None)
        )

    def best_temperature(self) -> float:
        """Return the temperature of the least log loss, or of a regressor's least error."""

        def loss(log_temperature: float) -> float:
            if self.loss is not None:
                return self.weight @ self.row_errors(np.exp(log_temperature))
            log_proba = log_softmax(self.outputs / np.exp(log_temperature), axis=1)
            # As if one more row had any label. Or rows without an error would call for certainty.
            truth = self.truth + 1 / self.truth.size
            return -self.weight @ (truth * log_proba).sum(1)

        return float(np.exp(minimize_scalar(loss, bounds=np.log(_TEMPERATURES)).x))

    def row_errors(self, temperature: float) -> np.ndarray:
        """Return the Brier scores, or a regressor's squared errors, or absolute if it is robust."""
        predicted = self.outputs / temperature
        return self._errors_of(softmax(predicted, axis=1) if self.loss is None else predicted)

    def constant_error(self) -> float:
        """Return the mean error of predicting the mean truth for every row."""
        return float(self.weight @ self._errors_of(self.weight @ self.truth))

    def _errors_of(self, predicted: np.ndarray) -> np.ndarray:
        errors = predicted - self.truth
        squared = self.loss in (None, "squared_error")
        return (errors**2 if squared else np.abs(errors)).sum(1)

    def confidence(self, temperature: float) -> float:
        """Return minus the mean entropy of the probabilities, or the mean size of predictions."""
        predicted = self.outputs / temperature
        if self.loss is not None:
            return float(self.weight @ np.abs(predicted).sum(1))
        log_proba = log_softmax(predicted, axis=1)
        return float(self.weight @ (np.exp(log_proba) * log_proba).sum(1))
