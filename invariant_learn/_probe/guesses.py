"""Choose the rows to probe, train attackers on some, and collect their guesses of the others."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.cluster.hierarchy import leaves_list, linkage
from scipy.stats import rankdata
from sklearn.base import clone
from sklearn.model_selection import PredefinedSplit

from .._data.folds import deal
from .._data.people import turns
from .._stats.attackers import predictions, probabilities, standardised, suite
from .accuracy import ONE_GROUP, balanced_accuracy

Splits = Iterable[tuple[np.ndarray, np.ndarray]]
FOLDS = 3
# Trees and neighbours give probabilities of zero. Mixing in this much of the groups'
# frequencies keeps logarithms finite and changes no single-row guess.
_SMOOTHING = 0.02


def dealt_folds(units: np.ndarray, strata: np.ndarray, seed: int) -> Splits:
    """Deal each stratum's units in turn to the folds. A unit's rows stay together."""
    return list(PredefinedSplit(deal(strata, FOLDS, np.random.default_rng(seed), units)).split())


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
            fold[own] = (kinds[first[own]] + turns(kinds[first[own]])) % FOLDS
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
    rank = turns(codes[order])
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


def guess(
    X: Any, values: np.ndarray, continuous: bool, splits: Splits, attackers: Any, seed: int
) -> dict[str, Guesses]:
    """Return each attacker's guesses over all splits."""
    parts: dict[str, list[tuple[np.ndarray, ...]]] = {}
    for train, test in splits:
        if not continuous and not np.isin(values[test], values[train]).all():
            raise ValueError(
                "A split scores the attacker on a group that it never saw. It cannot name that "
                "group, so leaking features would look invariant. Split within groups, for "
                "example with StratifiedKFold."
            )
        known, unknown = standardised(X, train, test)
        models = suite(attackers, known, values[train], continuous, seed)
        tasks = [(name, model, values) for name, model in models.items()]
        if continuous and attackers is None:  # extreme values would hide that the order is known
            name, model, _ = tasks[-1]
            tasks.append((f"{name}, for ranks", clone(model), rankdata(values)))
        for name, model, truth in tasks:
            if continuous:
                answers = np.ravel(predictions(model, known, truth[train], unknown))
                nll = np.full(len(test), np.nan)
            else:
                prior = np.bincount(truth[train], minlength=truth.max() + 1) / len(train)
                found = probabilities(model, known, truth[train], unknown, len(prior))
                ratio = (1 - _SMOOTHING) * found / np.maximum(prior, 1e-12) + _SMOOTHING
                answers = np.log(ratio, dtype=np.float32)
                nll = -np.log(ratio[np.arange(len(test)), truth[test]] * prior[truth[test]])
            parts.setdefault(name, []).append((test, truth[test], answers, nll))
    guesses = {}
    for name, own in parts.items():
        rows, truth, answers, nll = map(np.concatenate, zip(*own, strict=True))
        if not continuous and attackers is not None:
            answers = _recalibrated(truth, answers, np.bincount(values))
        guesses[name] = Guesses(rows, truth, answers, float(nll.mean()))
    return guesses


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
