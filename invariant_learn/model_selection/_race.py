"""Score all candidates on a few splits, drop those that are behind, and go on with the rest."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import ceil
from typing import Any

import numpy as np
from scipy.stats import chi2, t

_FIRST_SPLITS = 3
_FITS_IN_A_ROUND = 8  # fewer would make stacks too small to pay
_LIKELY, _SURE = 0.9, 0.995


@dataclass(frozen=True)
class Standings:
    """One metric of the candidates still in the race, as (candidates, splits scored so far)."""

    scores: np.ndarray
    n_splits: int
    candidates: np.ndarray | None = None  # their positions in the grid

    @property
    def leader(self) -> int:
        return int(self.scores.mean(1).argmax())

    def lead(self, ahead: int, confidence: float) -> np.ndarray:
        """Return a lower bound on one candidate's lead over each, in the mean over all splits."""
        spread, freedom = self.spread(ahead)
        n = self.scores.shape[1]
        error = spread * np.sqrt(1 / n - 1 / self.n_splits)  # only the other splits are unknown
        return (self.scores[ahead] - self.scores).mean(1) - t.ppf(confidence, freedom) * error

    def spread(self, ahead: int) -> tuple[np.ndarray, int]:
        """Return the standard deviation of the paired differences, and its degrees of freedom.

        A few splits say little about one pair, so the typical pair counts as up to four more.
        """
        own = (self.scores[ahead] - self.scores).var(1, ddof=1)
        n, others = self.scores.shape[1] - 1, np.delete(own, ahead)
        borrowed = min(4, n * (len(others) - 1))
        typical = np.median(others) / chi2.median(n) * n
        return np.sqrt((n * own + borrowed * typical) / (n + borrowed)), n + borrowed


# Takes each metric's standings, and marks the candidates to drop.
Verdict = Callable[[dict[str, Standings]], np.ndarray]


def behind_in(metric: str, tolerance: float) -> Verdict:
    """Drop a candidate that trails the leader, and is unlikely to end ``tolerance`` above it."""

    def verdict(standings: dict[str, Standings]) -> np.ndarray:
        own = standings[metric]
        means = own.scores.mean(1)
        margin = tolerance * min(1, abs(means.max()))  # relative, for scores near zero
        return (means < means.max()) & (own.lead(own.leader, _LIKELY) > -margin)

    return verdict


def not_least_leak(metric: str, invariance: str, tolerance: float) -> Verdict:
    """Drop a candidate that is surely beyond the tolerance, or surely worse in both metrics."""

    def verdict(standings: dict[str, Standings]) -> np.ndarray:
        score, hidden = standings[metric], standings[invariance]
        out = score.lead(score.leader, _SURE) > tolerance
        for other in range(len(out)):
            out |= (score.lead(other, _SURE) > 0) & (hidden.lead(other, _SURE) > 0)
        return out

    return verdict


def outdone(metric: str, invariance: np.ndarray, tolerance: float) -> Verdict:
    """As `not_least_leak`, where each candidate's invariance is already known.

    Drop one that will not be the best, if it is surely beyond the tolerance, or a more invariant
    one will likely end within it.
    """

    def verdict(standings: dict[str, Standings]) -> np.ndarray:
        score = standings[metric]
        hidden = np.nan_to_num(invariance[score.candidates], nan=-np.inf)
        within = score.lead(score.leader, 1 - _LIKELY) <= tolerance
        within[score.leader] = True
        out = (score.lead(score.leader, _SURE) > tolerance) | (hidden < hidden[within].max())
        return out & behind_in(metric, tolerance)(standings)

    return verdict


def not_largest_lambda(metric: str) -> Verdict:
    """Drop a candidate that will surely be significantly behind over all splits."""

    def verdict(standings: dict[str, Standings]) -> np.ndarray:
        own = standings[metric]
        # The rule's own threshold, at twice the spread so far, since that may grow.
        allowed = (
            t.ppf(0.95, own.n_splits - 1) * 2 * own.spread(own.leader)[0] / np.sqrt(own.n_splits)
        )
        return own.lead(own.leader, _SURE) > allowed

    return verdict


def first_splits(n_splits: int, count: int) -> np.ndarray:
    """Mixed, since neighbouring groups are often alike. Fixed, so that a search can resume."""
    return np.random.default_rng(0).permutation(n_splits)[:count]


def rounds(
    n_candidates: int,
    n_splits: int,
    verdict: Verdict,
    table_of: Callable[[], dict[str, np.ndarray]],
    starters: np.ndarray | None = None,
) -> Iterator[list[tuple[int, int]]]:
    """Yield each round's (candidate, split) pairs, which the caller scores before asking again.

    ``table_of`` returns the (candidates, splits) scores that the choice depends on: NaN where
    there is none, and infinite where a failure is given a number.

    A candidate that fails must not have pushed another out. So the race starts again without
    it, on the scores that are already there, and those that it had beaten come back. So do
    those that were not among the ``starters``. It also starts again without a winner that turns
    out to be unsteady, whose scores still count.
    """
    order, everyone = first_splits(n_splits, n_splits), np.arange(n_candidates)
    ran, failed = np.zeros((n_candidates, n_splits), bool), np.zeros(n_candidates, bool)

    def score(candidates: np.ndarray, splits: np.ndarray) -> Iterator[list[tuple[int, int]]]:
        if pairs := [(int(c), int(s)) for c in candidates for s in splits if not ran[c, s]]:
            ran[np.ix_(candidates, splits)] = True
            yield pairs

    field = everyone if starters is None else starters
    alive, done, size = field, 0, _FIRST_SPLITS
    while done < n_splits:
        done += n_splits if len(alive) == 1 else size
        yield from score(alive, order[:done])
        # Only the dropped can tell whether a split is undefined, or the survivors failed on it.
        blank = np.flatnonzero(np.isnan([*table_of().values()]).all(1).any(0))
        yield from score(everyone, np.intersect1d(blank, order[:done]))
        tables = table_of()
        scores = np.array([*tables.values()])
        missing = np.isnan(scores) & ran & ~np.isnan(scores).all(1, keepdims=True)
        if ((failing := (missing | np.isinf(scores)).any((0, 2))) & ~failed).any():
            failed |= failing
            field = everyone[~failed]
            alive, done, size = field, 0, _FIRST_SPLITS
        elif done < n_splits:
            so_far = {name: table[np.ix_(alive, order[:done])] for name, table in tables.items()}
            alive = alive[_survivors(so_far, alive, n_splits, verdict)]
            size = max(ceil(_FITS_IN_A_ROUND / len(alive)), done // 4)
        elif appeal := _appeal(scores[0], alive, field):
            winner, rival, split, allowed = appeal
            yield from score(np.array([rival]), np.array([split]))
            if next(iter(table_of().values()))[rival, split] > allowed:
                field = field[field != winner]
                alive, done, size = field, 0, _FIRST_SPLITS
        if failed.all():
            break
    # One that failed and still has a mean, through error_score or in another metric, may count.
    yield from score(everyone[failed.all() | (failed & ~missing.any(2).all(0))], order)


def _appeal(
    scores: np.ndarray, alive: np.ndarray, field: np.ndarray
) -> tuple[int, int, int, float] | None:
    """Return the winner, the best of the dropped, the winner's worst split, and a score.

    If the dropped one exceeds that there, the winner is not as steady as its first splits were.
    """
    known = np.isfinite(scores)
    shared, defined = known[field].all(0), known[alive].all(0)
    if len(alive) == len(field) or shared.sum() < _FIRST_SPLITS or not (defined & ~shared).any():
        return None
    early = Standings(scores[field][:, shared], scores.shape[1])
    winner = alive[scores[alive][:, defined].mean(1).argmax()]
    rival = np.where(np.isin(field, alive), -np.inf, early.scores.mean(1)).argmax()
    split = np.where(defined & ~shared, scores[winner], np.inf).argmin()
    spread, freedom = early.spread(np.flatnonzero(field == winner)[0])
    allowed = scores[winner, split] + t.ppf(_SURE, freedom) * spread[rival]
    return int(winner), int(field[rival]), int(split), float(allowed)


def _survivors(
    tables: dict[str, np.ndarray], alive: np.ndarray, n_splits: int, verdict: Verdict
) -> np.ndarray:
    finite: Any = np.isfinite([*tables.values()]).all(0)
    kept, usable = np.arange(len(finite)), finite.all(0)  # an undefined split says nothing
    while len(kept) > 1 and usable.sum() >= _FIRST_SPLITS:
        standings = {
            n: Standings(table[kept][:, usable], n_splits, alive[kept])
            for n, table in tables.items()
        }
        out = verdict(standings)
        if not out.any():
            break
        kept = kept[~out]
    return kept
