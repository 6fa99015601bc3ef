"""Train attackers on some rows, and score their guesses on the others."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.cluster.hierarchy import leaves_list, linkage
from scipy.stats import beta

from .._stats.attackers import classifiers, probabilities, standardised

Splits = Iterable[tuple[np.ndarray, np.ndarray]]
FOLDS = 3
ONE_GROUP = (
    "The scored rows hold fewer than two groups with at least two rows each. An attacker that "
    "has one group to choose from is always right, so its accuracy says nothing. This is what "
    "a LeaveOneGroupOut test fold looks like: score held-out rows of several groups instead, "
    "as InvariantSearchCV does."
)
# Trees and neighbours give probabilities of zero. Mixing in this much of the groups'
# frequencies keeps logarithms finite and changes no single-row guess.
_SMOOTHING = 0.02


def dealt_folds(units: np.ndarray, strata: np.ndarray, seed: int) -> Splits:
    """Deal each stratum's units in turn to the folds. A unit's rows stay together."""
    _, first, unit_of_row = np.unique(units, return_index=True, return_inverse=True)
    order = np.lexsort((np.random.default_rng(seed).random(len(first)), strata[first]))
    return _splits((np.argsort(order) % FOLDS)[unit_of_row])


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
            kind = pd.Series(kinds[first[own]])
            fold[own] = (kind + kind.groupby(kind).cumcount()) % FOLDS
        if not np.ptp(fold[own]):
            if 1 < len(own) <= 2000:
                centres = means[own] @ X
                centres = centres.toarray() if sparse.issparse(centres) else centres
                own = own[leaves_list(linkage(centres, "average"))]
            fold[own] = (group + np.arange(len(own))) % FOLDS
    return _splits(fold[unit_of_row])


def _splits(fold: np.ndarray) -> Splits:
    return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in np.unique(fold)]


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
    rank = np.arange(len(codes)) - np.repeat(np.cumsum(counts) - counts, counts)
    if max_rows is not None and len(codes) > max_rows:
        cap = max(30, int(np.searchsorted(np.cumsum(np.bincount(rank)), max_rows, side="right")))
        drawn = rng.permutation(np.flatnonzero(probed))
        fitting = np.searchsorted(np.minimum(counts[drawn], cap).cumsum(), max_rows, side="right")
        probed[drawn[max(2, int(fitting)) :]] = False
    return np.sort(order[(rank < cap) & probed[codes[order]]])


@dataclass(frozen=True)
class Guesses:
    """One attacker's answers for the rows that it did not train on.

    ``evidence`` is the logarithm of its probability of each group over that group's
    frequency. Its largest entry is the guess that maximises balanced accuracy: an attacker
    that merely named the commonest group would make unequal groups look hidden.
    """

    rows: np.ndarray
    truth: np.ndarray
    evidence: np.ndarray
    nll: float


def guess(
    X: Any, codes: np.ndarray, splits: Splits, attackers: Any, seed: int
) -> dict[str, Guesses]:
    """Return each attacker's guesses over all splits."""
    n_groups = int(codes.max()) + 1
    parts: dict[str, list[tuple[np.ndarray, ...]]] = {}
    for train, test in splits:
        if not np.isin(codes[test], codes[train]).all():
            raise ValueError(
                "A split scores the attacker on a group that it never saw. It cannot name that "
                "group, so leaking features would look invariant. Split within groups, for "
                "example with StratifiedKFold."
            )
        known, unknown = standardised(X, train, test)
        prior = np.bincount(codes[train], minlength=n_groups) / len(train)
        for name, attacker in classifiers(attackers, known, codes[train], seed).items():
            found = probabilities(attacker, known, codes[train], unknown, n_groups)
            ratio = (1 - _SMOOTHING) * found / np.maximum(prior, 1e-12) + _SMOOTHING
            nll = -np.log(ratio[np.arange(len(test)), codes[test]] * prior[codes[test]])
            parts.setdefault(name, []).append((test, np.log(ratio, dtype=np.float32), nll))
    guesses = {}
    for name, own in parts.items():
        rows, evidence, nll = (np.concatenate(column) for column in zip(*own, strict=True))
        if len(np.unique(codes[rows])) < 2:
            raise ValueError(ONE_GROUP)
        if attackers is not None:
            evidence = _best_reading(codes[rows], evidence, np.bincount(codes))
        guesses[name] = Guesses(rows, codes[rows], evidence, float(nll.mean()))
    return guesses


def _best_reading(truth: np.ndarray, evidence: np.ndarray, counts: np.ndarray) -> np.ndarray:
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


@dataclass(frozen=True)
class Accuracy:
    """Balanced accuracy, or R2, with a 95% interval."""

    value: float
    low: float
    high: float
    chance: float

    @property
    def invariance(self) -> float:
        return float(np.clip(1 - (self.value - self.chance) / (1 - self.chance), 0, 1))


def balanced_accuracy(truth: np.ndarray, evidence: np.ndarray, units: np.ndarray) -> Accuracy:
    """Score guesses among the groups present. Rows of one unit count as one independent trial."""
    present, codes = np.unique(truth, return_inverse=True)
    hits = evidence[:, present].argmax(1) == codes
    value = float(np.mean(np.bincount(codes, hits) / np.bincount(codes)))
    trials = np.bincount(np.unique(np.column_stack([codes, units]), axis=0)[:, 0])
    # Clopper-Pearson, at the number of trials that gives a plain mean the same variance.
    n = len(present) ** 2 / np.sum(1 / trials)
    low = beta.ppf(0.025, value * n, n - value * n + 1) if value > 0 else 0.0
    high = beta.ppf(0.975, value * n + 1, n - value * n) if value < 1 else 1.0
    return Accuracy(value, float(low), float(high), 1 / len(present))


def pooled_accuracy(guesses: Guesses, size: int, seed: int) -> Accuracy | None:
    """Score an attacker that adds up its evidence over ``size`` rows of one group.

    Groups with fewer rows are left out. None means that fewer than two remain.
    """
    rng, truth, evidence, units = np.random.default_rng(seed), [], [], []
    once = np.unique(guesses.rows, return_index=True)[1]
    for group in np.unique(guesses.truth):
        own = once[guesses.truth[once] == group]
        n_bags = len(own) // size
        for _ in range(10 if n_bags else 0):  # new bags of the same rows steady the mean
            bags = rng.permutation(own)[: n_bags * size].reshape(n_bags, size)
            evidence.append(guesses.evidence[bags].sum(1))
            truth.append(np.full(n_bags, group))
            units.append(np.arange(n_bags))
    if len({int(part[0]) for part in truth}) < 2:
        return None
    return balanced_accuracy(*map(np.concatenate, (truth, evidence, units)))
