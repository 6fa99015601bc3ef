"""Learn the weights of the kinds of evidence on held-out groups, and apply them to new groups."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from math import ceil
from operator import attrgetter

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import softmax

from .episodes import USES, Episode, HeldOutGroup, draw
from .evidence import SHARE, Posterior, Support, model_scores
from .population import MAX_SAMPLE, Points

DEPTHS = (0, 0.4, 1)  # about 1, 4 and 30 rows per class
N_TERMS = 2 * len(DEPTHS) + 1
SIZES = (2, 8, 40)  # the fewest rows of each size of sample that is judged on its own
# The rest were found by trial, and saved models depend on them.
_KEPT, _KEPT_BY_DEPTH, _KEPT_BY_LABELS, _MAX_KEPT = 0.55, 0.3, 0.15, 0.85  # see `shrunk`
_MIN_INNER = 0.5  # the weight that `shrunk` moves towards is never near zero, or negative
_MANY_CLASSES = 0.6  # the variety above which a sample counts as holding many classes
_PRIOR_ROWS, _PRIOR_GAIN = 100, 0.02  # a rare kind of sample gets the overall gain, up to this
_TOLERATED_LOSS = 0.005  # of accuracy, in one mix of classes

# Found by trial. All but the ridge trade the time of a fit against the quality of its weights.
N_ROUNDS = 2
N_EPISODES = {"own": 500, "later": 130, "labelled": 130}
_SCORES, _SCORED_RANGE = 300, (6, 32)  # an episode's scored rows times classes, and its rows
_ENOUGH_VALUES, _MIN_EFFORT = 1e6, 0.3  # large samples of many classes get fewer episodes
_RIDGE_ROWS, _MIN_RIDGE = 3, 1e-3  # the ridge weighs as much as so many rows
_SOLVER = {"ftol": 1e-6, "maxiter": 150}  # the loss is in float32, so finer is noise
_ON_GRID = np.append(np.ones(N_TERMS - 1), 0)


def calibrate(groups: list[HeldOutGroup], rng: np.random.Generator) -> dict[str, "Weighting"]:
    """Return the weights for each of the ``USES`` of a sample."""
    means, sizes = groups[0].population.means, [len(group.rows) for group in groups]
    n_scored = int(np.clip(_SCORES // len(means), *_SCORED_RANGE))
    n_values = np.minimum(sizes, MAX_SAMPLE).mean() * means.size
    effort = np.clip(_ENOUGH_VALUES / n_values, _MIN_EFFORT, 1)
    weightings = {}
    for use, stream in zip(USES, [rng, *rng.spawn(2)], strict=True):
        n_episodes = min(ceil(effort * N_EPISODES[use]), sum(sizes) // 3 + 1)
        which_group = np.resize(stream.permutation(len(groups)), n_episodes)
        episodes = [draw(groups[group], use, n_scored, stream) for group in which_group]
        weightings[use] = _weighting(episodes, by_case=use == "own")
    return weightings


def _weighting(episodes: list[Episode], by_case: bool) -> "Weighting":
    """Fit each round's weights on the previous round's beliefs, then cross-validate the last."""
    labels = [episode.scored.labels for episode in episodes]
    designs = [model_scores(episode.support.population, episode.scored) for episode in episodes]
    [start] = fit_weights(designs, labels, np.ones((len(episodes), 1)), np.ones(1))
    posteriors = [Posterior.first(episode.support, start) for episode in episodes]
    largest = max(float(posterior.depth) for posterior in posteriors)
    rounds: list[np.ndarray] = []
    for _ in range(N_ROUNDS):
        if rounds:
            posteriors = [
                p.revised(interpolation_weights(p, largest) @ rounds[-1]) for p in posteriors
            ]
        designs = [p.evidence(e.scored) for p, e in zip(posteriors, episodes, strict=True)]
        mixes = np.array([interpolation_weights(posterior, largest) for posterior in posteriors])
        rounds.append(fit_weights(designs, labels, mixes, _ON_GRID))

    # Each fold is scored with last weights that the other folds chose.
    hits = np.zeros((len(SIZES), 2, 2, 3), dtype=np.int64)
    folds = np.array([episode.fold for episode in episodes])
    for fold in np.unique(folds) if np.ptp(folds) else ():
        others = np.flatnonzero(folds != fold)
        weights = fit_weights(
            [designs[i] for i in others], [labels[i] for i in others], mixes[others], _ON_GRID
        )
        for i in np.flatnonzero(folds == fold):
            adapted = designs[i] @ shrunk(mixes[i] @ weights, posteriors[i], start)
            right = [(s.argmax(1) == labels[i]).sum() for s in (episodes[i].scored.proba, adapted)]
            hits[*sample_kind(posteriors[i]), int(episodes[i].uneven)] += len(labels[i]), *right
    chance = 1 / min(design.shape[1] for design in designs)
    return Weighting(start, np.array(rounds), largest, hits, chance, by_case)


def fit_weights(
    designs: Sequence[np.ndarray],
    labels: Sequence[np.ndarray],
    mixes: np.ndarray,
    inner: np.ndarray,
) -> np.ndarray:
    """Return the W, (terms, kinds), for which softmax(design @ (mix @ W)) best predicts labels.

    Each design is (rows, classes, kinds), and they may differ in their number of classes. A
    ridge pulls each term's weight on the inner model, which is the first kind, towards ``inner``,
    and all other weights towards zero.
    """
    y, n_classes = np.concatenate(labels), max(design.shape[1] for design in designs)
    mixes = mixes.repeat([len(design) for design in designs], axis=0).astype(np.float32)
    # Classes come first, since sums over a short last axis are slow.
    X = np.zeros((designs[0].shape[2], n_classes, len(y)), dtype=np.float32)
    absent, at = np.full(X.shape[1:], -np.inf, dtype=np.float32), 0
    for design in designs:
        place = slice(design.shape[1]), slice(at, at := at + len(design))
        X[:, *place], absent[place] = design.T, 0
    X -= X[:, y, np.arange(len(y))][:, None]  # the true class now scores zero

    prior = np.outer(inner, np.arange(len(X)) == 0)
    ridge = max(_MIN_RIDGE, _RIDGE_ROWS / len(y))

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(prior.shape)
        scores = np.einsum("fkn,fn->kn", X, weights.T.astype(np.float32) @ mixes.T) + absent
        top = scores.max(0)
        odds = np.exp(scores - top)
        total, pull = odds.sum(0), ridge * (weights - prior)
        gradient = (np.einsum("fkn,kn->fn", X, odds / total) @ mixes).T / len(y) + pull
        value = (top + np.log(total)).mean(dtype=float) + (pull * (weights - prior)).sum() / 2
        return value, gradient.ravel()

    # A negative weight on a class's share would push every group towards equal proportions.
    bounds = [(0 if kind == SHARE else None, None) for _ in inner for kind in range(len(X))]
    solution = minimize(loss, prior.ravel(), jac=True, bounds=bounds, options=_SOLVER)
    return solution.x.reshape(prior.shape).astype(np.float32)


@dataclass(frozen=True)
class Weighting:
    """The weights of the evidence for one use of a sample, and how well they did in validation."""

    start: np.ndarray  # the weights of the evidence that needs no other row
    rounds: np.ndarray  # (rounds, terms, kinds); all but the last revise the sample's beliefs
    largest: float  # the largest depth of a training episode
    # By `sample_kind` and mix of classes: the rows scored, and those right before and after.
    hits: np.ndarray
    chance: float  # the accuracy of guessing
    by_case: bool  # whether there were enough episodes to judge each kind of sample on its own

    @property
    def trusted(self) -> np.ndarray:
        """For each `sample_kind`, whether adapting helped overall and hardly hurt in either mix."""
        scored, gained = self.hits[..., 0], self.hits[..., 2] - self.hits[..., 1]
        # If each group has a class of its own, held-out models can be worse than chance. Weights
        # that contradict them then gain, and would ruin the final model.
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
        inferred = self.infer(support)
        return attrgetter("proba") if inferred is None else partial(_adapted, *inferred)

    def infer(self, support: Support) -> tuple[Posterior, np.ndarray] | None:
        """Return the final beliefs and their evidence's weights, or None to leave it unadapted."""
        if len(support.rows) == 1 and not support.labelled.any():
            return None
        posterior = Posterior.first(support, self.start)
        for weights in self.rounds[:-1]:
            posterior = posterior.revised(interpolation_weights(posterior, self.largest) @ weights)
        if not self.trusted[sample_kind(posterior)]:
            return None
        weights = interpolation_weights(posterior, self.largest) @ self.rounds[-1]
        return posterior, shrunk(weights, posterior, self.start)


def _adapted(posterior: Posterior, weights: np.ndarray, rows: Points) -> np.ndarray:
    # In the order of their keys, even the rounding is the same for shuffled rows.
    order, proba = np.argsort(rows.keys()), np.empty_like(rows.proba)
    for part in posterior.support.batches(len(rows)):
        scores = posterior.evidence(rows[order[part]]) @ weights
        proba[order[part]] = softmax(scores.astype(np.float64), axis=1)
    return proba


def interpolation_weights(posterior: Posterior, largest: float) -> np.ndarray:
    """Return the share of each set of weights in a sample's own weights.

    The sets lie on a grid of depth and variety, and a last one grows with the labels. Depth is
    capped at the ``largest`` that was seen in training.
    """
    depth = [np.interp(min(posterior.depth, largest), DEPTHS, hat) for hat in np.eye(len(DEPTHS))]
    grid = np.outer(depth, [1 - posterior.variety, posterior.variety]).ravel()
    return np.array([*grid, posterior.supervision], dtype=np.float32)


def shrunk(weights: np.ndarray, posterior: Posterior, start: np.ndarray) -> np.ndarray:
    """Shrink weights towards the inner model alone, the more so for a small sample.

    They were fitted on few groups, and to fold models that are weaker than the final one.
    """
    kept = _KEPT + _KEPT_BY_DEPTH * posterior.depth + _KEPT_BY_LABELS * posterior.supervision
    kept = min(kept, _MAX_KEPT)
    inner = max(start.sum(), _MIN_INNER) * (np.arange(len(weights)) == 0)
    return (kept * weights + (1 - kept) * inner).astype(np.float32)


def sample_kind(posterior: Posterior) -> tuple[int, int]:
    """Return a sample's size among ``SIZES``, and whether it seems to hold many classes."""
    size = np.searchsorted(SIZES[1:], len(posterior.support.rows), side="right")
    return int(size), int(posterior.variety > _MANY_CLASSES)
