"""Choose among invented people, so that together they have the real study's moments.

A plain sample has the real study's sampling error and its own, and a test on it finds effects that
are not there. No person is changed here: each place in the cohort has several candidates.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtr

from .series import Series

CONSTANT, LEVEL, TREND, SPREAD = range(4)
OF_ROWS = LEVEL, TREND, SPREAD
# How much the error of a moment counts. For a pair of summaries, that depends on their kinds.
_MEAN, _SQUARE, _TOTAL = 6.0, 4.0, 1.5
_PAIRS = np.array([[4, 4, 3, 0.6], [4, 1, 0.3, 0.5], [3, 0.3, 0.1, 0.1], [0.6, 0.5, 0.1, 0.4]])
_MOST_PAIRS, _PAIRS_A_PERSON = 1200, 6
_MOST_PAIRED = 26  # variables whose correlations within people are matched
_KNOTS, _SWEEPS = 48, 6


def summarise(
    values: np.ndarray, scores: np.ndarray, slots: np.ndarray, series: Series
) -> tuple[np.ndarray, np.ndarray]:
    """Return each person's means, trends and spreads, and their sums over rows.

    The sums are those behind each variable's distribution, lag, course and correlations.
    """
    counts, ranks = series.counts(scores), 2 * ndtr(scores) - 1
    own, elapsed = series.centred(ranks), slots - slots[series.starts][series.people]
    when = series.centred(np.where(np.isnan(scores), np.nan, elapsed[:, None]))
    leverage = series.sums(when**2)
    trend = series.sums(scores * when) / np.where(leverage > 0, leverage, np.nan)
    variance = series.sums(series.centred(values) ** 2) / np.where(counts > 1, counts - 1, np.nan)
    progress = ((2 * series.index + 1) / series.lengths[series.people] - 1)[:, None]
    terms = ranks, ranks**2, own**2, own * series.before(own), own * progress, own * progress**2
    sums = [counts, *map(series.sums, terms)]
    if own.shape[1] <= _MOST_PAIRED:
        sums += [series.sums(own[:, j : j + 1] * own[:, :j]) for j in range(1, own.shape[1])]
    return np.hstack([series.means(values), trend, np.sqrt(variance)]), np.hstack(sums)


@dataclass(frozen=True)
class Moments:
    """The means of some functions of a person: of the ranks of summaries, and of plain sums."""

    knots: list[np.ndarray]  # for each summary, values and their ranks
    pairs: np.ndarray
    target: np.ndarray
    spreads: np.ndarray  # among the real people
    weights: np.ndarray

    @classmethod
    def learn(cls, summaries: np.ndarray, kinds: np.ndarray, sums: np.ndarray) -> "Moments":
        knots = [rank_knots(column) for column in summaries.T]
        varied = np.flatnonzero([each.shape[1] > 1 for each in knots])
        pairs = varied[np.array(np.triu_indices(len(varied), 1))]
        worth = _PAIRS[kinds[pairs[0]], kinds[pairs[1]]]
        most = min(_MOST_PAIRS, _PAIRS_A_PERSON * len(summaries))
        kept = np.argsort(-worth, kind="stable")[:most]
        self = cls(knots, pairs[:, kept], np.zeros(1), np.ones(1), np.ones(1))
        parts = np.array_split(np.arange(len(sums)), -(-len(sums) // 4096))
        terms = (self._terms(summaries[part], sums[part]).astype(float) for part in parts)
        target, square = np.sum([[t.sum(0), (t**2).sum(0)] for t in terms], axis=0) / len(sums)
        worths = [[_MEAN] * len(knots), [_SQUARE] * len(knots), worth[kept]]
        worths.append([_TOTAL] * sums.shape[1])
        spreads = np.sqrt((square - target**2).clip(0))
        return cls(knots, self.pairs, target, spreads, np.concatenate(worths))

    def errors(self, summaries: np.ndarray, sums: np.ndarray) -> np.ndarray:
        """Return how far each candidate's terms are from the real means, scaled by their worth."""
        errors = self._terms(summaries, sums) - self.target.astype(np.float32)
        # What only a rare real person has, no candidate can give, and it must not be chased.
        sizes = np.maximum(np.sqrt(np.mean(errors**2, 0)), self.spreads)
        errors *= np.sqrt(self.weights) / np.where(sizes > 1e-6, sizes, np.inf)
        return errors

    def _terms(self, summaries: np.ndarray, sums: np.ndarray) -> np.ndarray:
        ranks = np.empty(summaries.shape, dtype=np.float32)
        for j, knots in enumerate(self.knots):
            ranks[:, j] = np.nan_to_num(np.interp(summaries[:, j], *knots))
        products = ranks[:, self.pairs[0]] * ranks[:, self.pairs[1]]
        return np.hstack([ranks, ranks**2, products, sums], dtype=np.float32)


def choose(errors: np.ndarray, n_people: int, shared_by: int = 1) -> np.ndarray:
    """Return the sorted positions of ``n_people`` candidates whose errors add up to nearly 0.

    Each place has a run of candidates, and ``shared_by`` neighbouring places pool theirs. One
    place at a time is given to the candidate that best cancels the errors of all the others.
    """
    each = len(errors) // n_people
    halves, chosen = np.einsum("ij,ij->i", errors, errors) / 2, np.arange(n_people) * each
    total = errors[chosen].sum(0)
    for _ in range(_SWEEPS):
        for place in range(n_people):
            first = place // shared_by * shared_by
            pool = slice(first * each, (first + shared_by) * each)
            total -= errors[chosen[place]]
            costs = errors[pool] @ total + halves[pool]
            taken = chosen[first : first + shared_by]
            costs[taken[taken != chosen[place]] - pool.start] = np.inf
            chosen[place] = pool.start + costs.argmin()
            total += errors[chosen[place]]
    return np.sort(chosen)


def rank_knots(values: np.ndarray) -> np.ndarray:
    """Return some of the values, and their ranks from -1 to 1."""
    counts = pd.Series(values).value_counts().sort_index()
    if counts.empty:
        return np.zeros((2, 1))
    ranks = (2 * counts.to_numpy().cumsum() - counts.to_numpy()) / counts.sum() - 1
    at = np.unique(np.searchsorted(ranks[:-1], np.linspace(-1, 1, _KNOTS)))
    at = np.unique([*at, *np.maximum(at - 1, 0)])  # both sides of a pile
    return np.array([counts.index[at], ranks[at]])
