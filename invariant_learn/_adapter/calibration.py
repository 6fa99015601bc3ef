"""Learn on held-out training groups how far to believe each kind of evidence."""

from collections.abc import Sequence
from math import ceil

import numpy as np
from scipy.optimize import minimize

from .episodes import USES, Episode, HeldOut, draw
from .evidence import SHARE, alone
from .points import MAX_SAMPLE
from .weighting import (
    N_TERMS,
    SIZES,
    Weighting,
    case,
    cautious,
    first_posterior,
    next_posterior,
    terms,
)

N_ROUNDS = 2
N_TRIALS = {"own": 500, "later": 130, "labelled": 130}
_RIDGE = 1e-3
_ON_GRID = np.append(np.ones(N_TERMS - 1), 0)


def calibrate(groups: list[HeldOut], rng: np.random.Generator) -> dict[str, Weighting]:
    """Return a rule for each use."""
    means, sizes = groups[0].population.means, [len(group.rows) for group in groups]
    n_scored = int(np.clip(300 // len(means), 6, 32))
    # Large groups with many classes make each trial slow, so they get fewer.
    effort = np.clip(1e6 / (np.minimum(sizes, MAX_SAMPLE).mean() * means.size), 0.3, 1)
    rules = {}
    for use, stream in zip(USES, [rng, *rng.spawn(2)], strict=True):
        n_trials = min(ceil(effort * N_TRIALS[use]), sum(sizes) // 3 + 1)
        turns = np.resize(stream.permutation(len(groups)), n_trials)
        trials = [draw(groups[turn], use, n_scored, stream) for turn in turns]
        rules[use] = _rule(trials, by_case=use == "own")
    return rules


def _rule(trials: list[Episode], by_case: bool) -> Weighting:
    """Learn the weights of each round on the beliefs that the rounds before it left."""
    labels = [trial.scored.labels for trial in trials]
    designs = [alone(trial.sample.population, trial.scored) for trial in trials]
    [start] = fit_weights(designs, labels, np.ones((len(trials), 1)), np.ones(1))
    posteriors = [first_posterior(trial.sample, start) for trial in trials]
    largest = max(float(posterior.depth) for posterior in posteriors)
    rounds: list[np.ndarray] = []
    for _ in range(N_ROUNDS):
        if rounds:
            posteriors = [
                next_posterior(posterior, rounds[-1], largest) for posterior in posteriors
            ]
        designs = [w.evidence(trial.scored) for w, trial in zip(posteriors, trials, strict=True)]
        mixes = np.array([terms(posterior, largest) for posterior in posteriors])
        rounds.append(fit_weights(designs, labels, mixes, _ON_GRID))

    # Each fold is scored with last weights that the other folds chose.
    hits = np.zeros((len(SIZES), 2, 2, 3), dtype=np.int64)
    folds = np.array([trial.fold for trial in trials])
    for fold in np.unique(folds) if np.ptp(folds) else ():
        others = np.flatnonzero(folds != fold)
        weights = fit_weights(
            [designs[i] for i in others], [labels[i] for i in others], mixes[others], _ON_GRID
        )
        for i in np.flatnonzero(folds == fold):
            scores = (
                trials[i].scored.proba,
                designs[i] @ cautious(mixes[i] @ weights, posteriors[i], start),
            )
            right = [(score.argmax(1) == labels[i]).sum() for score in scores]
            hits[*case(posteriors[i]), int(trials[i].uneven)] += len(labels[i]), *right
    chance = 1 / min(design.shape[1] for design in designs)
    return Weighting(start, np.array(rounds), largest, hits, chance, by_case)


def fit_weights(
    designs: Sequence[np.ndarray], labels: Sequence[np.ndarray], mixes: np.ndarray, tied: np.ndarray
) -> np.ndarray:
    """Return the W, (terms, kinds), for which softmax(design @ (mix @ W)) best predicts labels.

    Each design is (rows, classes, kinds), and they may differ in their number of classes. A
    ridge pulls the ``tied`` terms towards each other and towards the inner model, which is the
    first kind, and any other term towards zero.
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

    prior = np.outer(tied, np.arange(len(X)) == 0)
    ridge = max(_RIDGE, 3 / len(y)) * (np.eye(len(tied)) - 0.8 * np.outer(tied, tied) / tied.sum())

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(prior.shape)
        scores = np.einsum("fkn,fn->kn", X, weights.T.astype(np.float32) @ mixes.T) + absent
        top = scores.max(0)
        odds = np.exp(scores - top)
        total, pull = odds.sum(0), ridge @ (weights - prior)
        gradient = (np.einsum("fkn,kn->fn", X, odds / total) @ mixes).T / len(y) + pull
        value = (top + np.log(total)).mean(dtype=float) + (pull * (weights - prior)).sum() / 2
        return value, gradient.ravel()

    # A negative weight on a class's share would push every group towards equal proportions.
    bounds = [(0 if kind == SHARE else None, None) for _ in tied for kind in range(len(X))]
    found = minimize(
        loss, prior.ravel(), jac=True, bounds=bounds, options={"ftol": 1e-6, "maxiter": 150}
    )
    return found.x.reshape(prior.shape).astype(np.float32)
