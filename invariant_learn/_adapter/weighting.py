"""From a group's sample and the learned weights to adapted probabilities."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import attrgetter

import numpy as np
import pandas as pd
from scipy.special import softmax

from .evidence import Posterior, Support
from .points import Points

DEPTHS = (0, 0.4, 1)  # about 1, 4 and 30 rows a class
N_TERMS = 2 * len(DEPTHS) + 1
SIZES = (2, 8, 40)  # the fewest rows of each size of sample that is judged on its own
# The rest were found by trial, and saved models depend on them.
_KEPT, _KEPT_BY_DEPTH, _KEPT_BY_LABELS, _MOST_KEPT = 0.55, 0.3, 0.15, 0.85  # see `cautious`
_LEAST_INNER = 0.5  # the weight that `cautious` moves towards is never near zero, or negative
_MANY_CLASSES = 0.6  # the variety that parts two cases
_PRIOR_ROWS, _PRIOR_GAIN = 100, 0.02  # a seldom tried case follows the overall gain, up to this
_TOLERATED_LOSS = 0.005  # of accuracy, in one mix of classes


def terms(posterior: Posterior, largest: float) -> np.ndarray:
    """Return how much of each set of weights applies to a sample.

    The sets lie on a grid of depth and variety, and a last one grows with the labels. No sample
    counts as deeper than the ``largest`` that was tried.
    """
    depth = [np.interp(min(posterior.depth, largest), DEPTHS, hat) for hat in np.eye(len(DEPTHS))]
    grid = np.outer(depth, [1 - posterior.variety, posterior.variety]).ravel()
    return np.array([*grid, posterior.supervision], dtype=np.float32)


def cautious(weights: np.ndarray, posterior: Posterior, start: np.ndarray) -> np.ndarray:
    """Move weights part of the way back to the inner model, the more so for a thin sample.

    They were chosen on few groups, and against inner models weaker than the final one.
    """
    kept = _KEPT + _KEPT_BY_DEPTH * posterior.depth + _KEPT_BY_LABELS * posterior.supervision
    kept = min(kept, _MOST_KEPT)
    inner = max(start.sum(), _LEAST_INNER) * (np.arange(len(weights)) == 0)
    return (kept * weights + (1 - kept) * inner).astype(np.float32)


def case(posterior: Posterior) -> tuple[int, int]:
    """Return a sample's size among ``SIZES``, and whether it seems to hold many classes."""
    size = np.searchsorted(SIZES[1:], len(posterior.support.rows), side="right")
    return int(size), int(posterior.variety > _MANY_CLASSES)


@dataclass(frozen=True)
class Weighting:
    """The weights for one use of a sample."""

    start: np.ndarray  # of the evidence that needs no other row
    rounds: np.ndarray  # (rounds, terms, kinds); all but the last revise the sample's beliefs
    largest: float
    # By `case` and mix: the held-out rows scored, and those right without and with adaptation.
    hits: np.ndarray
    chance: float  # the accuracy of guessing
    by_case: bool  # whether there were enough episodes to judge each case on its own

    @property
    def trusted(self) -> np.ndarray:
        """For each `case`, whether adapting gained, and lost next to nothing in either mix."""
        scored, gained = self.hits[..., 0], self.hits[..., 2] - self.hits[..., 1]
        # With a class to a group, held-out models can be worse than chance. Weights that
        # contradict them then gain, and would ruin the final model.
        sound = self.hits[..., 1].sum() > self.chance * scored.sum()
        if not self.by_case:
            return np.full(scored.shape[:2], sound and gained.sum() > 0)
        gained = gained + _PRIOR_ROWS * min(gained.sum() / max(scored.sum(), 1), _PRIOR_GAIN)
        return sound & (gained.sum(2) > 0) & (gained >= -_TOLERATED_LOSS * scored).all(2)

    def table(self) -> pd.DataFrame:
        """Return the figures behind ``trusted``."""
        levels = {"min_rows": SIZES, "classes": ["few", "many"], "mix": ["as found", "uneven"]}
        index = pd.MultiIndex.from_product(levels.values(), names=levels)
        scored, inner, adapted = (pd.Series(column, index) for column in self.hits.reshape(-1, 3).T)
        figures = {"n_scored": scored, "inner": inner / scored, "adapted": adapted / scored}
        return pd.DataFrame(figures).assign(adapts=self.trusted.repeat(2))

    def predictor(self, support: Support) -> Callable[[Points], np.ndarray]:
        """Return the function from any rows of the sample's group to their probabilities."""
        settled = self.settle(support)
        return attrgetter("proba") if settled is None else partial(_adapted, *settled)

    def settle(self, support: Support) -> tuple[Posterior, np.ndarray] | None:
        """Return the last beliefs and the weights of their evidence, or None if not adapting."""
        if len(support.rows) == 1 and not support.labelled.any():
            return None
        posterior = Posterior.first(support, self.start)
        for weights in self.rounds[:-1]:
            posterior = posterior.revised(terms(posterior, self.largest) @ weights)
        if not self.trusted[case(posterior)]:
            return None
        weights = terms(posterior, self.largest) @ self.rounds[-1]
        return posterior, cautious(weights, posterior, self.start)


def _adapted(posterior: Posterior, weights: np.ndarray, rows: Points) -> np.ndarray:
    # In the order of their keys, even the rounding is the same for shuffled rows.
    order, proba = np.argsort(rows.keys()), np.empty_like(rows.proba)
    for part in posterior.support.batches(len(rows)):
        scores = posterior.evidence(rows[order[part]]) @ weights
        proba[order[part]] = softmax(scores.astype(np.float64), axis=1)
    return proba
