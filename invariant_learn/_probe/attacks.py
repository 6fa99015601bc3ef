"""Choose the rows to probe, train attackers on some, and collect their guesses of the others."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from math import ceil
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from scipy.cluster.hierarchy import leaves_list, linkage
from scipy.stats import rankdata
from sklearn.base import clone
from sklearn.model_selection import PredefinedSplit
from sklearn.utils.parallel import Parallel, delayed
from torch.nn.functional import cross_entropy, mse_loss

from .._data.people import cumcount
from .._data.sampling import assign_folds
from .._stats.attackers import predictions, probabilities, standardised, suite
from .._training.devices import choose_device, plain_torch
from .._training.optimizers import FlatRMSprop, set_gradients
from ..backbones._encoders import StackedMLP
from .report import ONE_GROUP, balanced_accuracy

# --- The probe's MLP: one stack with a member for each split.

_HIDDEN, _BATCH = 128, 256
_RATE, _MOMENTUM = 0.012, 0.8  # found by trial, on 16 features
_EPOCHS, _STEPS = 50, (150, 700)


@plain_torch()
@torch.enable_grad()
def network_answers(
    known: Sequence[np.ndarray],
    truth: Sequence[np.ndarray],
    unknown: Sequence[np.ndarray],
    n_groups: int,
    seed: int,
    device: torch.device,
) -> list[np.ndarray]:
    """Train on each split's standardised rows, and return the answers for its others.

    They are probabilities of ``n_groups`` groups, or with 0 groups the values of a quantity.
    """
    generator, rng = torch.Generator().manual_seed(seed), np.random.default_rng(seed)
    stack = StackedMLP([known[0].shape[1], _HIDDEN, n_groups or 1], generator)
    for parameter in stack.parameters():
        parameter.data = parameter.data.repeat(len(known), 1, 1).to(device)
    rate = _RATE * min(1, (16 / known[0].shape[1]) ** 0.5)  # every weight moves by about as much
    optimizer = FlatRMSprop(list(stack.parameters()), rate)

    target = np.concatenate(truth)
    centre, scale = (0, 1) if n_groups else (target.mean(), target.std() or 1)
    y = torch.as_tensor((target - centre) / scale, dtype=torch.long if n_groups else torch.float32)
    X, y = torch.as_tensor(np.vstack(known, dtype=np.float32)).to(device), y.to(device)
    sizes = np.array([len(rows) for rows in known])
    batch = min(_BATCH, sizes.max())
    steps = int(np.clip(_EPOCHS * sizes.max() / batch, *_STEPS))
    orders = [
        start + np.concatenate([rng.permutation(n) for _ in range(ceil(steps * batch / n))])
        for start, n in zip(sizes.cumsum() - sizes, sizes, strict=True)
    ]
    batches = np.stack([order[: steps * batch].reshape(steps, batch) for order in orders], 1)
    for step, rows in enumerate(torch.as_tensor(batches).flatten(1).to(device)):
        outputs = stack(X.index_select(0, rows).unflatten(0, (len(known), batch))).flatten(0, 1)
        wanted = y.index_select(0, rows)
        loss = cross_entropy(outputs, wanted) if n_groups else mse_loss(outputs[:, 0], wanted)
        set_gradients(optimizer, loss, own_memory=False)
        optimizer.param_groups[0] |= {"lr": rate * (1 - step / steps), "momentum": _MOMENTUM}
        optimizer.step()

    answers = []
    with torch.no_grad():
        for member, rows in enumerate(unknown):
            X = torch.as_tensor(rows.clip(-1e6, 1e6), dtype=torch.float32).to(device)
            outputs = stack(X.expand(len(known), -1, -1))[member]
            found = (outputs.softmax(1) if n_groups else outputs[:, 0]).cpu().numpy()
            answers.append(found if n_groups else found.astype(float) * scale + centre)
    return answers


Splits = Iterable[tuple[np.ndarray, np.ndarray]]
FOLDS = 3
_RANKS = ", for ranks"
# Trees and neighbours give probabilities of zero. Mixing in this much of the groups'
# frequencies keeps logarithms finite and changes no single-row guess.
_SMOOTHING = 0.02


def dealt_folds(units: np.ndarray, strata: np.ndarray, seed: int) -> Splits:
    """Deal each stratum's units in turn to the folds. A unit's rows stay together."""
    return list(
        PredefinedSplit(assign_folds(strata, FOLDS, np.random.default_rng(seed), units)).split()
    )


def recording_folds(
    units: np.ndarray, groups: np.ndarray, kinds: np.ndarray | None, X: Any, seed: int
) -> Splits:
    """Deal each group's recordings to the folds, so that alike ones land in different folds.

    Otherwise a group's held-out recordings show just the activities that its training ones lack,
    and the attacker does worse than chance. Alike means of one of the ``kinds``, or near in X.
    """
    _, first, unit_of_row = np.unique(units, return_index=True, return_inverse=True)
    rng, fold = np.random.default_rng(seed), np.zeros(len(first), dtype=int)
    means = sparse.csr_array(
        (1 / np.bincount(unit_of_row)[unit_of_row], (unit_of_row, np.arange(len(units))))
    )
    for group in np.unique(groups):
        own = rng.permutation(np.flatnonzero(groups[first] == group))
        if kinds is not None:  # the same in every group, also where a kind has one recording
            fold[own] = (kinds[first[own]] + cumcount(kinds[first[own]])) % FOLDS
        if not np.ptp(fold[own]):
            if 1 < len(own) <= 2000:
                centres = means[own] @ X
                centres = centres.toarray() if sparse.issparse(centres) else centres
                own = own[leaves_list(linkage(centres, "average"))]
            fold[own] = (group + np.arange(len(own))) % FOLDS
    return list(PredefinedSplit(fold[unit_of_row]).split())


def subsample(codes: np.ndarray, max_rows: int | None, seed: int) -> np.ndarray:
    """Return rows to probe: all of a small group, and an equal cap on the large ones.

    A group of one row cannot be both learned and scored, and is left out. Where the cap would
    fall below 30 rows, too few to learn from, a random choice of the groups is probed.
    """
    rng, counts = np.random.default_rng(seed), np.bincount(codes)
    probed, cap = counts > 1, len(codes)
    if probed.sum() < 2:
        raise ValueError(ONE_GROUP)
    order = np.lexsort((rng.random(len(codes)), codes))
    rank = cumcount(codes[order])
    if max_rows is not None and len(codes) > max_rows:
        cap = max(30, int(np.searchsorted(np.cumsum(np.bincount(rank)), max_rows, side="right")))
        drawn = rng.permutation(np.flatnonzero(probed))
        fitting = np.searchsorted(np.minimum(counts[drawn], cap).cumsum(), max_rows, side="right")
        probed[drawn[max(2, int(fitting)) :]] = False
    return np.sort(order[(rank < cap) & probed[codes[order]]])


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


@dataclass(frozen=True)
class Attackers:
    """The user's attackers, or None for the built-in ones, and where they train."""

    given: Any = None
    seed: int = 0
    n_jobs: int | None = None
    device: Any = "auto"


def guess(
    X: Any, values: np.ndarray, continuous: bool, splits: Splits, attackers: Attackers
) -> dict[str, Guesses]:
    """Return each attacker's guesses over all splits."""
    splits, device = list(splits), choose_device(attackers.device)
    if not continuous and not all(np.isin(values[b], values[a]).all() for a, b in splits):
        raise ValueError(
            "A split scores the attacker on a group that it never saw. It cannot name that "
            "group, so leaking features would look invariant. Split within groups, for "
            "example with StratifiedKFold."
        )
    n_groups = 0 if continuous else values.max() + 1
    task = delayed(partial(_answers, X, values, n_groups, attackers))
    found = Parallel(attackers.n_jobs)(task(*split) for split in splits)
    if attackers.given is None and not sparse.issparse(X):
        for start in range(0, len(splits), FOLDS):
            stack = splits[start : start + FOLDS]
            known, unknown = zip(*(standardised(X, *split) for split in stack), strict=True)
            truths = [values[train] for train, _ in stack]
            stacked = network_answers(known, truths, unknown, n_groups, attackers.seed, device)
            for position, own in enumerate(stacked, start):
                found[position] = {"linear": None, "MLP": own} | found[position]
    for own in found if attackers.given is None else ():
        # They err on different rows, so their mean often beats the best of them.
        own["all but linear, averaged"] = (own["MLP"] + own["neighbours"] + own["trees"]) / 3

    rows, guesses = np.concatenate([test for _, test in splits]), {}
    for name in found[0]:
        answers = np.concatenate([own[name] for own in found])
        if continuous:
            truth = rankdata(values) if name.endswith(_RANKS) else values
            guesses[name] = Guesses(rows, truth[rows], answers, np.nan)
            continue
        shares = [
            np.bincount(values[train], minlength=n_groups) / len(train) for train, _ in splits
        ]
        prior = np.repeat(np.array(shares, np.float32), [len(test) for _, test in splits], axis=0)
        ratio = (1 - _SMOOTHING) * answers / np.maximum(prior, 1e-12) + _SMOOTHING
        nll = -np.log((ratio * prior)[np.arange(len(rows)), values[rows]]).mean(dtype=float)
        answers = np.log(ratio, dtype=np.float32)
        if attackers.given is not None:
            answers = _recalibrated(values[rows], answers, np.bincount(values))
        guesses[name] = Guesses(rows, values[rows], answers, float(nll))
    return guesses


def _answers(
    X: Any,
    values: np.ndarray,
    n_groups: int,
    attackers: Attackers,
    train: np.ndarray,
    test: np.ndarray,
) -> dict[str, np.ndarray]:
    """Return the probabilities of scikit-learn's attackers, or with no groups their predictions."""
    (known, unknown), truth = standardised(X, train, test), values[train]
    models = suite(attackers.given, known, truth, not n_groups, attackers.seed)
    if n_groups:
        return {n: probabilities(m, known, truth, unknown, n_groups) for n, m in models.items()}
    tasks = {name: (model, truth) for name, model in models.items()}
    if attackers.given is None:  # extreme values would hide that the order is known
        name = [*models][-1]
        tasks[name + _RANKS] = clone(models[name]), rankdata(values)[train]
    return {n: np.ravel(predictions(m, known, wanted, unknown)) for n, (m, wanted) in tasks.items()}


def _recalibrated(truth: np.ndarray, evidence: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Allow for a user's attacker whose probabilities do not follow the groups' frequencies.

    One with class weights has discounted those already, and a boosted one stays near even odds.
    Dividing by the frequencies then names the rarest group every time. So also read the evidence
    against its own mean over the groups, and keep the stronger attack.
    """
    if counts.max() <= 1.1 * counts[counts > 0].min():
        return evidence
    level = np.average(evidence, 0, weights=1 / np.bincount(truth)[truth])
    readings = evidence, (evidence - level).astype(np.float32)
    return max(readings, key=lambda e: balanced_accuracy(truth, e, np.arange(len(truth))).value)
