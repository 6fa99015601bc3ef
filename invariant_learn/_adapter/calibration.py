"""Learn on held-out training groups how far to believe each kind of evidence."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from .evidence import Witness, alone
from .rule import SIZES, Rule, case, first_witness, next_witness, terms
from .trials import USES, HeldOut, Trial, draw

N_ROUNDS = 2
N_TRIALS = {"own": 400, "later": 150, "labelled": 150}
_RIDGE = 1e-3


def calibrate(groups: list[HeldOut], rng: np.random.Generator) -> dict[str, Rule]:
    """Return a rule for each use."""
    n_scored = int(np.clip(300 // groups[0].rows.proba.shape[1], 6, 32))
    rules = {}
    for use in USES:
        n_trials = min(N_TRIALS[use], sum(len(group.rows) for group in groups) // 3 + 1)
        turns = np.resize(rng.permutation(len(groups)), n_trials)
        rules[use] = _rule([draw(groups[turn], use, n_scored, rng) for turn in turns])
    return rules


def _rule(trials: list[Trial]) -> Rule:
    labels = [trial.scored.labels for trial in trials]
    start = fit_weights([alone(t.sample.population, t.scored) for t in trials], labels)
    witnesses = [first_witness(trial.sample, start) for trial in trials]
    largest = max(float(witness.situation[0]) for witness in witnesses)
    rounds: list[np.ndarray] = []
    for _ in range(N_ROUNDS):
        if rounds:
            witnesses = [next_witness(witness, rounds[-1], largest) for witness in witnesses]
        designs = [_design(w, t, largest) for w, t in zip(witnesses, trials, strict=True)]
        rounds.append(fit_weights(designs, labels).reshape(len(terms(witnesses[0], largest)), -1))
    return Rule(start, np.array(rounds), largest, _hits(trials, witnesses, designs))


def _design(witness: Witness, trial: Trial, largest: float) -> np.ndarray:
    evidence = witness.evidence(trial.scored)
    return np.concatenate([term * evidence for term in terms(witness, largest)], axis=2)


def _hits(trials: list[Trial], witnesses: list[Witness], designs: list[np.ndarray]) -> np.ndarray:
    """Return `Rule.hits`, each fold being scored with last weights that the others chose."""
    hits = np.zeros((len(SIZES), 2, 3), dtype=np.int64)
    folds = np.array([trial.group.fold for trial in trials])
    for fold in np.unique(folds):
        others = np.flatnonzero(folds != fold)
        if not len(others):
            break
        weights = fit_weights(
            [designs[i] for i in others], [trials[i].scored.labels for i in others]
        )
        for i in np.flatnonzero(folds == fold):
            rows = trials[i].scored
            adapted, inner = (
                (s.argmax(1) == rows.labels).sum() for s in (designs[i] @ weights, rows.proba)
            )
            hits[case(witnesses[i])] += len(rows), inner, adapted
    return hits


def fit_weights(designs: Sequence[np.ndarray], labels: Sequence[np.ndarray]) -> np.ndarray:
    """Return the weights w for which softmax(design @ w) best predicts the labels.

    Each design is (rows, classes, kinds), and they may differ in their number of classes.
    A ridge pulls towards the first kind alone, which is the inner model.
    """
    y, n_classes = np.concatenate(labels), max(design.shape[1] for design in designs)
    rows = np.arange(len(y))
    X = np.zeros((len(y), n_classes, designs[0].shape[2]), dtype=np.float32)
    absent, at = np.full(X.shape[:2], -np.inf), 0
    for design in designs:
        place = slice(at, at := at + len(design)), slice(design.shape[1])
        X[place], absent[place] = design, 0
    # As differences from the true class, the loss is the log of a sum of exponentials.
    X -= X[rows, y][:, None]
    flat, identity = X.reshape(-1, X.shape[2]), np.eye(X.shape[2])
    ridge = max(_RIDGE, 3 / len(y))

    def log_proba(w: np.ndarray) -> np.ndarray:
        return log_softmax((flat @ w.astype(np.float32)).reshape(absent.shape) + absent, axis=1)

    def loss(w: np.ndarray) -> tuple[float, np.ndarray]:
        log_p, away = log_proba(w), w - identity[0]
        gradient = np.exp(log_p).astype(np.float32).ravel() @ flat / len(y)
        return ridge / 2 * away @ away - log_p[rows, y].mean(), gradient + ridge * away

    def hessian(w: np.ndarray) -> np.ndarray:
        p = np.exp(log_proba(w)).astype(np.float32)
        likely = p.ravel() > 1e-4
        spread, mean = flat[likely] * np.sqrt(p.ravel()[likely, None]), (p[:, None] @ X)[:, 0]
        return (spread.T @ spread - mean.T @ mean) / len(y) + ridge * identity

    found = minimize(loss, identity[0], jac=True, hess=hessian, method="trust-exact", tol=1e-3)
    return found.x.astype(np.float32)
