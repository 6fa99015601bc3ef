"""Learn on held-out training groups how far to believe each kind of evidence."""

from collections.abc import Sequence
from math import ceil

import numpy as np
from scipy.optimize import minimize

from .episodes import USES, Episode, HeldOut, draw
from .evidence import SHARE, Posterior, model_scores
from .points import MAX_SAMPLE
from .weighting import N_TERMS, SIZES, Weighting, case, cautious, terms

# Found by trial. All but the ridge trade the time of a fit against the quality of its weights.
N_ROUNDS = 2
N_EPISODES = {"own": 500, "later": 130, "labelled": 130}
_SCORES, _SCORED_RANGE = 300, (6, 32)  # an episode's scored rows times classes, and its rows
_AMPLE_VALUES, _LEAST_EFFORT = 1e6, 0.3  # large samples of many classes get fewer episodes
_RIDGE_ROWS, _LEAST_RIDGE = 3, 1e-3  # the ridge weighs as much as so many rows
_SOLVER = {"ftol": 1e-6, "maxiter": 150}  # the loss is in float32, so finer is noise
_ON_GRID = np.append(np.ones(N_TERMS - 1), 0)


def calibrate(groups: list[HeldOut], rng: np.random.Generator) -> dict[str, Weighting]:
    """Return the weights for each use."""
    means, sizes = groups[0].population.means, [len(group.rows) for group in groups]
    n_scored = int(np.clip(_SCORES // len(means), *_SCORED_RANGE))
    n_values = np.minimum(sizes, MAX_SAMPLE).mean() * means.size
    effort = np.clip(_AMPLE_VALUES / n_values, _LEAST_EFFORT, 1)
    weightings = {}
    for use, stream in zip(USES, [rng, *rng.spawn(2)], strict=True):
        n_episodes = min(ceil(effort * N_EPISODES[use]), sum(sizes) // 3 + 1)
        turns = np.resize(stream.permutation(len(groups)), n_episodes)
        episodes = [draw(groups[turn], use, n_scored, stream) for turn in turns]
        weightings[use] = _weighting(episodes, by_case=use == "own")
    return weightings


def _weighting(episodes: list[Episode], by_case: bool) -> Weighting:
    """Learn the weights of each round on the beliefs that the rounds before it left."""
    labels = [episode.scored.labels for episode in episodes]
    designs = [model_scores(episode.support.population, episode.scored) for episode in episodes]
    [start] = fit_weights(designs, labels, np.ones((len(episodes), 1)), np.ones(1))
    posteriors = [Posterior.first(episode.support, start) for episode in episodes]
    largest = max(float(posterior.depth) for posterior in posteriors)
    rounds: list[np.ndarray] = []
    for _ in range(N_ROUNDS):
        if rounds:
            posteriors = [p.revised(terms(p, largest) @ rounds[-1]) for p in posteriors]
        designs = [p.evidence(e.scored) for p, e in zip(posteriors, episodes, strict=True)]
        mixes = np.array([terms(posterior, largest) for posterior in posteriors])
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
            adapted = designs[i] @ cautious(mixes[i] @ weights, posteriors[i], start)
            right = [(s.argmax(1) == labels[i]).sum() for s in (episodes[i].scored.proba, adapted)]
            hits[*case(posteriors[i]), int(episodes[i].uneven)] += len(labels[i]), *right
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
    ridge = max(_LEAST_RIDGE, _RIDGE_ROWS / len(y))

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
    found = minimize(loss, prior.ravel(), jac=True, bounds=bounds, options=_SOLVER)
    return found.x.reshape(prior.shape).astype(np.float32)
