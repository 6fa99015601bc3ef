"""Let a fit choose its own regularisation, and calibrate its outputs, on held-out people.

Small plain networks, the trials, are trained without each fold of people, once for each candidate
amount of input noise and group shift. The candidate whose calibrated predictions are best on the
held-out people is used for the real fit. The trials have no penalty, so that a search can share
them among its values of lambda.

The real network trains longer and under a penalty, so its outputs have another scale than the
trials'. It gets the temperature that makes it as confident on its training rows as the calibrated
trials were on theirs. If a class is rare, calibration also gives each class an intercept.

With few rows, or few of some class, a linear model may beat every trial. It then becomes the
teacher: the real network learns its predictions for noisy rows, and has no labels to memorise.
"""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import ceil, hypot, prod
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import torch

from .._data.sampling import assign_folds
from .._training.net import Net
from .._training.rows import Augmentation, Rows, Schedule, chunk_slices
from .._training.stack import Job, train_stack
from ..backbones._encoders import TableEncoder
from .calibration import Scored
from .data import Classification, Data
from .fit import PartialFit, check_penalty_can_act, method_of, prepare
from .network import FittedNetwork, build_net

# (input_noise, group_shift). The first suits sensor tables, and stays unless another is clearly
# better. The others are for exact rules, for small tables, and for mostly noisy ones.
CANDIDATES = (0.15, 1.6), (0.0, 0.0), (0.4, 0.7), (1.5, 0.0)
# A regressor bears more noise, since its temperature undoes the shrinkage that noise brings.
REGRESSION_CANDIDATES = (0.15, 1.6), (0.0, 0.0), (0.7, 0.7), (2.2, 0.0)
_TAUGHT = 1.2, 0.0  # a teacher labels any row rightly, so its student bears much noise
_RIDGES = 100.0, 10.0, 1.0, 0.1  # that a linear model tries, as scikit-learn's alpha or 1 / C
_CLEARLY_BETTER = 0.02  # of the held-out error
# By how much a linear model must beat the trials: of their error, or of what they explain if that
# is less. The fewer the rows, the more the real network overfits, so with few it may even trail.
_LINEAR_MARGINS = {50: -0.3, 120: -0.1, 300: 0.1}  # by rows
_SOLVED = 0.15  # of a constant's error. Trials that leave less need no teacher
_RARE = 1 / 8  # of the commonest class's rows
_N_FOLDS, _FEWEST_GROUPS, _FEWEST_ROWS = 3, 3, 12
_TRIAL_STEPS = 400  # or a quarter of the real fit's, if that is more
_MOST_TRIED, _MOST_SCORED = 200_000, 4000  # rows
_MOST_LINEAR_WORK = 2**22  # beyond which linear models would add over a tenth to the time
_STACK_BYTES = 2**26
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
    shares: np.ndarray | None = None  # each class's mean probability there, if some class is rare
    teacher: np.ndarray | None = None  # a linear model's weights, and in the last row its offsets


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
    classifies = isinstance(data.schema.task, Classification)
    if earlier:
        method = replace(method, log_prior=earlier.method.log_prior)
    elif classifies and method.saturating and piece is None:
        method = replace(method, log_prior=_log_prior(data, estimator.class_weight))
    network, job = prepare(estimator, data, method, earlier, epochs=1 if piece else None)

    schedule, before = job.schedule, earlier.method if earlier else network.method
    given = estimator.input_noise, estimator.group_shift
    temperature = getattr(estimator, "temperature", "auto" if "auto" in given else 1.0)
    explore = piece is None and earlier is None and len(schedule.rows) >= _FEWEST_ROWS
    explore = explore and isinstance(network.net.module_.encoder, TableEncoder)
    tried = CANDIDATES if classifies else REGRESSION_CANDIDATES
    options = tried if explore else [(before.input_noise, before.group_shift)]
    candidates = list(dict.fromkeys(_with_given(option, given) for option in options))
    tuning = Tuning(*candidates[0])
    if explore and (len(candidates) > 1 or temperature == "auto"):
        memo, key = {} if memo is None else memo, _key(estimator, network, schedule, candidates)
        taught = _with_given(_TAUGHT, given) if estimator.input_noise == "auto" else None
        tuning = memo[key] = memo.get(key) or _run_trials(network, schedule, candidates, taught)

    amounts: Any = {"input_noise": tuning.input_noise, "group_shift": tuning.group_shift}
    if any(amounts.values()):
        augmentation = Augmentation.learn(schedule.rows, None, schedule.seed)
        schedule = replace(schedule, augmentation=augmentation, **amounts)
        if tuning.teacher is not None:
            teacher = torch.tensor(tuning.teacher).float().to(schedule.rows.device)
            schedule = replace(schedule, teacher=partial(_teach, teacher, classifies))
        # Noise hides the groups from the penalty, and a regressor's fine features would show them
        # in clean rows. So a penalty that is strong beside the noise gets clean rows to work on.
        size = hypot(tuning.input_noise, tuning.group_shift)
        if not classifies and 2 * estimator.lambda_ > size:
            schedule = replace(schedule, clean_share=1 - size / (2 * estimator.lambda_))
        job = replace(job, schedule=schedule)

    def calibrated(trained: FittedNetwork) -> FittedNetwork:
        chosen, intercepts = before.temperature, before.intercepts
        if temperature != "auto":
            chosen, intercepts = float(temperature), None
        elif tuning.confidence is not None:
            scored = replace(_training_outputs(trained, schedule.rows), shares=tuning.shares)
            chosen = scored.matching_temperature(tuning.confidence)
            intercepts = None if scored.shares is None else scored.intercepts(chosen).tolist()
        method = replace(trained.method, temperature=chosen, intercepts=intercepts)
        return replace(trained, method=method)

    method = replace(network.method, **amounts, linear_teacher=tuning.teacher is not None)
    return replace(network, method=method), job, calibrated


def _log_prior(data: Data, class_weight: Any) -> list[float] | None:
    """Return the centred log of each class's weight in the loss, if some class is rare.

    A head that had to learn that would saturate all features to supply it, and they would not
    recover.
    """
    task: Any = data.schema.task
    y = data.targets.strata
    mass = np.bincount(y, data.weight, task.n_outputs)
    if mass.min() >= _RARE * mass.max():
        return None
    mass = mass * task.weights(class_weight, y, data.weight)
    logs = np.log(np.maximum(mass, 1e-4 * mass.max()))
    return (logs - logs.mean()).tolist()


def _teach(teacher: torch.Tensor, classifies: bool, X: torch.Tensor) -> torch.Tensor:
    outputs = X.flatten(2) @ teacher[:-1] + teacher[-1]
    return outputs.softmax(2) if classifies else outputs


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
    network: FittedNetwork,
    schedule: Schedule,
    candidates: list[tuple[float, float]],
    taught: tuple[float, float] | None,
) -> Tuning:
    """Train each candidate without each fold, and return the one that predicts the folds best.

    ``taught`` holds the amounts to use with a linear teacher, or is None if there may be none.
    """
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

    def scored(parts: list[Any], candidate: int) -> Scored:
        index = np.concatenate([index for index, _ in parts])
        outputs = np.vstack([outputs[candidate] for _, outputs in parts])
        return Scored.of(network, rows, index, outputs)

    results = [scored(held_out, candidate) for candidate in range(len(candidates))]
    if not len(results[0].weight) or not all(np.isfinite(r.outputs).all() for r in results):
        return Tuning(*candidates[0])
    temperatures = [result.best_temperature() for result in results]
    errors = np.array([r.row_errors(t) for r, t in zip(results, temperatures, strict=True)])
    index = np.concatenate([index for index, _ in held_out])
    units = rows.groups.cpu().numpy()[index] if by_groups else index
    noise, baseline = [noise for noise, _ in candidates], results[0].constant_error()
    least = (errors @ results[0].weight).min()
    work = len(rows) * network.schema.task.n_outputs * (prod(rows.shape) + 40)
    if taught and least > _SOLVED * baseline and work <= _MOST_LINEAR_WORK:
        error, linear = _best_linear(network, rows, fold, index, taught)
        if linear_wins(error, least, baseline, len(rows)):
            return linear
    best = choose(errors, results[0].weight, units, noise, baseline)
    trained = scored(trained_on, best).with_intercepts_of(results[best], temperatures[best])
    return Tuning(*candidates[best], trained.confidence(temperatures[best]), trained.shares)


def linear_wins(linear: float, trials: float, constant: float, n_rows: int) -> bool:
    """Say, from the three held-out errors, whether the linear model is to teach the network."""
    margin = np.interp(n_rows, list(_LINEAR_MARGINS), list(_LINEAR_MARGINS.values()))
    return bool(linear < trials - margin * np.clip(constant - trials, 0, trials))


def _best_linear(
    network: FittedNetwork,
    rows: Rows,
    fold: np.ndarray,
    scored: np.ndarray,
    amounts: tuple[float, float],
) -> tuple[float, Tuning]:
    """Return the least error of a linear model on the ``scored`` rows, and that one as teacher."""
    index = np.arange(len(rows))
    X = np.c_[np.vstack(list(rows.arrays(index))).reshape(len(rows), -1), np.ones(len(rows))]
    outputs = np.zeros((len(rows), network.schema.task.n_outputs))
    whole, results = Scored.of(network, rows, index, outputs), list[Any]()
    weights = np.zeros((_N_FOLDS, X.shape[1], outputs.shape[1]))
    for ridge in _RIDGES:
        for k in range(_N_FOLDS):
            train = Scored.of(network, rows, index[fold != k], outputs[fold != k])
            weights[k] = train.linear_fit(X[fold != k], ridge, weights[k])
            outputs[fold == k] = X[fold == k] @ weights[k]
        held_out = Scored.of(network, rows, scored, outputs[scored])
        temperature = held_out.best_temperature()
        error = held_out.weight @ held_out.row_errors(temperature)
        if results and error > results[-1][0]:
            break
        results.append((error, held_out, temperature, ridge, weights.mean(0)))
    error, held_out, temperature, ridge, start = results[-1]
    teacher = whole.linear_fit(X, ridge, start)
    whole = replace(whole, outputs=X @ teacher).with_intercepts_of(held_out, temperature)
    teacher /= temperature
    teacher[-1] += whole.intercepts(temperature)
    return error, Tuning(*amounts, whole.confidence(temperature), whole.shares, teacher)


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
    method, rows = replace(network.method, lambda_=0.0, plain=True), real.rows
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


def _training_outputs(network: FittedNetwork, rows: Rows) -> Scored:
    index = np.sort(np.random.default_rng(network.seed).permutation(len(rows))[:_MOST_SCORED])
    return Scored.of(network, rows, index, _outputs(network.net, rows, index))
