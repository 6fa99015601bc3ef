"""Cross-validate attackers on one table and one target, and score their guesses.

`run_attackers` trains scikit-learn's attackers split by split, and the MLPs of all splits as one
torch stack. It returns out-of-fold `Guesses`, which `balanced_accuracy`, `pooled_accuracy` and
`r_squared` turn into a figure with a 95% interval.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from math import ceil
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from scipy.stats import rankdata
from sklearn.base import clone
from sklearn.utils.parallel import Parallel, delayed
from torch import Tensor

from .._data.people import group_indices, pairs
from .._stats.attackers import make_attackers, predictions, probabilities, row_ids, standardised
from .._stats.intervals import PeopleInCells, clopper_pearson
from .._training.devices import choose_device, plain_torch
from .._training.optimizers import FlatRMSprop
from .._training.tape import TapedStep
from ..backbones._encoders import StackedMLP
from .sample import N_FOLDS, ONE_GROUP, Splits

_MLP_WIDTH, _MLP_BATCH_SIZE = 128, 256
_MLP_LEARNING_RATE, _MLP_MOMENTUM = 0.012, 0.8  # found by trial, on 16 features
_MLP_EPOCHS, _MLP_MIN_STEPS, _MLP_MAX_STEPS = 50, 150, 700
# Trees and neighbours give probabilities of zero. Mixing in this much of the groups'
# frequencies keeps logarithms finite and changes no single-row guess.
_SMOOTHING = 0.02
_FOR_RANKS = ", for ranks"  # ends the name of a regressor that predicts a quantity's rank
_BAG_SHUFFLES = 10  # each group's rows are bagged this often, which steadies the mean


@dataclass(frozen=True)
class Attackers:
    """Which attackers to train, and where. ``estimators`` is None for the built-in ones."""

    estimators: Any = None
    seed: int = 0
    n_jobs: int | None = None
    device: Any = "auto"


class Guesses(NamedTuple):
    """One attacker's answers for the rows that it did not train on.

    For a quantity, ``answers`` are predicted values. For groups they are evidence: the logarithm
    of each group's probability over its frequency. The largest is the guess that maximises balanced
    accuracy: an attacker that merely named the commonest group would make groups look hidden.
    """

    rows: np.ndarray
    truth: np.ndarray
    answers: np.ndarray
    nll: float


class Accuracy(NamedTuple):
    """A balanced accuracy or an R2, its 95% interval, and what guessing would get."""

    value: float
    low: float
    high: float
    chance: float


def run_attackers(
    X: Any, values: np.ndarray, continuous: bool, splits: Splits, attackers: Attackers
) -> dict[str, Guesses]:
    """Return each attacker's guesses at ``values`` over all splits, by the attacker's name."""
    splits, device = list(splits), choose_device(attackers.device)
    if not continuous and not all(np.isin(values[b], values[a]).all() for a, b in splits):
        raise ValueError(
            "A split scores the attacker on a group that it never saw. It cannot name that "
            "group, so leaking features would look invariant. Split within groups, for "
            "example with StratifiedKFold."
        )
    n_groups, built_in = 0 if continuous else values.max() + 1, attackers.estimators is None
    task = delayed(partial(_sklearn_answers, X, values, n_groups, attackers))
    by_split = Parallel(attackers.n_jobs)(task(*split) for split in splits)
    if built_in and not sparse.issparse(X):
        for start in range(0, len(splits), N_FOLDS):
            stack = splits[start : start + N_FOLDS]
            X_train, X_test = zip(*(standardised(X, *split) for split in stack), strict=True)
            y_train = [values[train] for train, _ in stack]
            stacked = mlp_answers(X_train, y_train, X_test, n_groups, attackers.seed, device)
            for position, answers in enumerate(stacked, start):
                # The placeholder keeps "linear" first in the report.
                by_split[position] = {"linear": None, "MLP": answers} | by_split[position]
    for split in by_split if built_in else ():
        # They err on different rows, so their mean often beats the best of them.
        split["all but linear, averaged"] = (
            split["MLP"] + split["neighbours"] + split["trees"]
        ) / 3

    rows, guesses = np.concatenate([test for _, test in splits]), {}
    for name in by_split[0]:
        answers = np.concatenate([split[name] for split in by_split])
        if continuous:
            truth = rankdata(values) if name.endswith(_FOR_RANKS) else values
            guesses[name] = Guesses(rows, truth[rows], answers, np.nan)
            continue
        prior = _training_frequencies(values, splits)
        ratio = (1 - _SMOOTHING) * answers / np.maximum(prior, 1e-12) + _SMOOTHING
        nll = -np.log((ratio * prior)[np.arange(len(rows)), values[rows]]).mean(dtype=float)
        evidence = np.log(ratio, dtype=np.float32)
        if not built_in:
            evidence = _recalibrated(values[rows], evidence, np.bincount(values))
        guesses[name] = Guesses(rows, values[rows], evidence, float(nll))
    return guesses


def _sklearn_answers(
    X: Any,
    values: np.ndarray,
    n_groups: int,
    attackers: Attackers,
    train: np.ndarray,
    test: np.ndarray,
) -> dict[str, np.ndarray]:
    """Return each attacker's probabilities for one split, or with 0 groups its predictions."""
    (X_train, X_test), y_train = standardised(X, train, test), values[train]
    models = make_attackers(attackers.estimators, X_train, y_train, not n_groups, attackers.seed)
    if n_groups:
        return {
            name: probabilities(model, X_train, y_train, X_test, n_groups)
            for name, model in models.items()
        }
    tasks = {name: (model, y_train) for name, model in models.items()}
    if attackers.estimators is None:  # extreme values would hide that the order is known
        forest = [*models][-1]
        tasks[forest + _FOR_RANKS] = clone(models[forest]), rankdata(values)[train]
    return {
        name: np.ravel(predictions(model, X_train, target, X_test))
        for name, (model, target) in tasks.items()
    }


class _Batch(NamedTuple):
    """Each split's ``distinct`` rows in a batch, each row's place among them, and its target."""

    distinct: Tensor
    slots: Tensor
    truth: Tensor


def _distinct_rows(batches: np.ndarray, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `_Batch.distinct`, padded, and `_Batch.slots`, for rows that are equal if ``ids`` are.

    Saturated features repeat, and a row that a batch holds many times is computed only once.
    """
    order = np.argsort(ids[batches], axis=-1)
    rows = np.take_along_axis(batches, order, -1)
    in_order = np.cumsum(np.diff(ids[rows], prepend=-1) != 0, axis=-1) - 1
    distinct = np.zeros((*batches.shape[:-1], in_order.max() + 1), dtype=batches.dtype)
    slots = np.empty_like(batches)
    np.put_along_axis(distinct, in_order, rows, -1)
    np.put_along_axis(slots, order, in_order, -1)
    return distinct, slots


@plain_torch()
@torch.enable_grad()
def mlp_answers(
    X_train: Sequence[np.ndarray],
    y_train: Sequence[np.ndarray],
    X_test: Sequence[np.ndarray],
    n_groups: int,
    seed: int,
    device: torch.device,
) -> list[np.ndarray]:
    """Train an MLP on each split's standardised rows, all as one stack, and return its answers.

    They are probabilities of ``n_groups`` groups, or with 0 groups the values of a quantity.
    """
    n_splits, n_columns = len(X_train), X_train[0].shape[1]
    generator, rng = torch.Generator().manual_seed(seed), np.random.default_rng(seed)
    stack = StackedMLP([n_columns, _MLP_WIDTH, n_groups or 1], generator)
    for parameter in stack.parameters():
        parameter.data = parameter.data.repeat(n_splits, 1, 1).to(device)
    # RMSprop moves every weight by about the rate, so a wider input needs a lower one.
    rate = _MLP_LEARNING_RATE * min(1, (16 / n_columns) ** 0.5)
    optimizer = FlatRMSprop(list(stack.parameters()), rate)

    target = np.concatenate(y_train)
    centre, scale = (0, 1) if n_groups else (target.mean(), target.std() or 1)
    y = torch.as_tensor((target - centre) / scale, dtype=torch.long if n_groups else torch.float32)
    X, y = torch.as_tensor(np.vstack(X_train, dtype=np.float32)).to(device), y.to(device)
    batches = _shuffled_batches(np.array([len(rows) for rows in X_train]), rng)
    parameters = list(stack.parameters())

    def gradients(batch: _Batch) -> tuple[Tensor, ...]:
        outputs = stack(X.index_select(0, batch.distinct.flatten()).unflatten(0, (n_splits, -1)))
        if n_groups:  # see objectives._base.cross_entropy for the order of the axes
            picked = batch.truth * outputs.shape[1] + batch.slots
            loss = -outputs.mT.log_softmax(1).flatten(1).gather(1, picked).mean()
        else:
            loss = (outputs[:, :, 0].gather(1, batch.slots) - batch.truth).square().mean()
        return torch.autograd.grad(loss, parameters)

    replayed: Any = TapedStep(gradients) if device.type == "cpu" else gradients  # type: ignore[arg-type]
    distinct, slots = _distinct_rows(batches, row_ids(np.vstack(X_train)))
    fields = [torch.as_tensor(field).to(device) for field in (distinct, slots, batches)]
    for step, batch in enumerate(map(_Batch, fields[0], fields[1], y[fields[2]])):
        for parameter, gradient in zip(parameters, replayed(batch), strict=True):
            parameter.grad = gradient
        decayed = rate * (1 - step / len(batches))
        optimizer.param_groups[0] |= {"lr": decayed, "momentum": _MLP_MOMENTUM}
        optimizer.step()

    answers = []
    with torch.no_grad():
        for member, rows in enumerate(X_test):
            X = torch.as_tensor(rows.clip(-1e6, 1e6), dtype=torch.float32).to(device)
            outputs = stack(X.expand(n_splits, -1, -1))[member]
            predicted = (outputs.softmax(1) if n_groups else outputs[:, 0]).cpu().numpy()
            answers.append(predicted if n_groups else predicted.astype(float) * scale + centre)
    return answers


def _shuffled_batches(sizes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return (steps, splits, batch) positions in the splits' concatenated training rows."""
    batch_size = min(_MLP_BATCH_SIZE, sizes.max())
    steps = int(np.clip(_MLP_EPOCHS * sizes.max() / batch_size, _MLP_MIN_STEPS, _MLP_MAX_STEPS))
    n_drawn = steps * batch_size
    orders = [
        start + np.concatenate([rng.permutation(size) for _ in range(ceil(n_drawn / size))])
        for start, size in zip(sizes.cumsum() - sizes, sizes, strict=True)
    ]
    return np.stack([order[:n_drawn].reshape(steps, batch_size) for order in orders], 1)


def _training_frequencies(codes: np.ndarray, splits: Splits) -> np.ndarray:
    """Return, for each test row, every group's share of the rows that its attacker trained on."""
    shares = [
        np.bincount(codes[train], minlength=codes.max() + 1) / len(train) for train, _ in splits
    ]
    return np.repeat(np.array(shares, np.float32), [len(test) for _, test in splits], axis=0)


def _recalibrated(truth: np.ndarray, evidence: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Allow for a user's attacker whose probabilities do not follow the groups' frequencies.

    One with class weights has discounted those already, and a boosted one stays near even odds.
    Dividing by the frequencies then names the rarest group every time. So also try the evidence
    less its own mean over the groups, and keep whichever attack is stronger.
    """
    if counts.max() <= 1.1 * counts[counts > 0].min():
        return evidence
    mean = np.average(evidence, 0, weights=1 / np.bincount(truth)[truth])
    attacks = evidence, (evidence - mean).astype(np.float32)
    return max(attacks, key=lambda e: balanced_accuracy(truth, e, np.arange(len(truth))).value)


def balanced_accuracy(truth: np.ndarray, evidence: np.ndarray, units: np.ndarray) -> Accuracy:
    """Score guesses among the groups present. Rows of one unit count as one independent trial."""
    present, codes = np.unique(truth, return_inverse=True)
    if len(present) < 2:
        raise ValueError(ONE_GROUP)
    hits = evidence[:, present].argmax(1) == codes
    value = float(np.mean(np.bincount(codes, hits) / np.bincount(codes)))
    # Kish's effective sample size, where a unit's weight is that of its rows in the mean above.
    row_weights = 1 / (len(present) * np.bincount(codes)[codes])
    trials = 1 / np.sum(np.bincount(np.unique(units, return_inverse=True)[1], row_weights) ** 2)
    return Accuracy(value, *clopper_pearson(value * trials, trials), 1 / len(present))


def pooled_accuracy(
    rows: np.ndarray, truth: np.ndarray, evidence: np.ndarray, bag_size: int, seed: int
) -> Accuracy | None:
    """Score an attacker that adds up its evidence over a bag of rows from one group.

    Groups with too few rows for a bag are left out. None means that fewer than two remain.
    """
    rng, distinct = np.random.default_rng(seed), np.unique(rows, return_index=True)[1]
    groups = [distinct[at] for at in group_indices(truth[distinct]) if len(at) >= bag_size]
    if len(groups) < 2:
        return None
    orders = [rng.permutation(members) for members in groups for _ in range(_BAG_SHUFFLES)]
    bagged = [order[: len(order) // bag_size * bag_size].reshape(-1, bag_size) for order in orders]
    scored = [(truth[bags[:, 0]], evidence[bags].sum(1), np.arange(len(bags))) for bags in bagged]
    bag_truth, bag_evidence, bag_number = map(np.concatenate, zip(*scored, strict=True))
    # Shuffling again makes no new evidence, so a group's n-th bags count as one trial together.
    return balanced_accuracy(bag_truth, bag_evidence, pairs(bag_truth, bag_number))


def r_squared(truth: np.ndarray, predicted: np.ndarray, units: np.ndarray) -> Accuracy:
    """Return R2, with a 95% interval that holds for new units."""
    if not np.ptp(truth):
        raise ValueError("The attribute has one value in the scored rows. Pass rows that differ.")
    errors, deviations = (truth - predicted) ** 2, (truth - truth.mean()) ** 2
    if not (unexplained := float(errors.sum() / deviations.sum())):
        return Accuracy(1.0, 1.0, 1.0, 0.0)
    # The delta method: the error of log(1 - R2) is about that of the mean of these terms.
    terms = errors / errors.mean() - deviations / deviations.mean()
    people = PeopleInCells.of(np.zeros(len(truth), dtype=int), 1, units, np.ones(len(truth)))
    with np.errstate(over="ignore"):
        low, high = unexplained * np.exp(people.jackknife(terms[:, None]).interval(0.95)).ravel()
    return Accuracy(1 - unexplained, float(1 - high), float(1 - low), 0.0)
