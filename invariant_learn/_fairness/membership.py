"""Estimate P(group | x, y) with a small network for each fold, kept as plain arrays."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import softmax
from sklearn.neural_network import MLPClassifier

from .._data.preprocessing import Preprocessor, chunks
from .._data.tables import Table, take
from .._warnings import quiet

_HIDDEN = 32
LABEL = 2.0  # the input that marks the assumed label
_DECAY = 10.0  # the L2 penalty, against the summed loss of the rows
MIN_PROBA, LOG_SCALE = 1e-4, 3  # keep the logarithms finite, and near the features in size
_ROUNDS, _STEPS = 8, 50
_MAX_ROWS = 50_000
_MAX_SPARSE_COLUMNS = 1000


@dataclass(frozen=True)
class GroupModel:
    """Networks that predict the group from the features, P(y | x) and an assumed label."""

    preprocessor: Preprocessor
    kept: np.ndarray | None  # of a wide sparse table, the fullest columns
    networks: list[list[np.ndarray]]

    @classmethod
    def fit(
        cls,
        X: Table,
        probabilities: np.ndarray,
        y: np.ndarray,
        group: np.ndarray,
        weight: np.ndarray,
        fold: np.ndarray,
        n_folds: int,
        random: np.random.RandomState,
    ) -> "GroupModel":
        """Train one network without each fold."""
        kept = None
        if sparse.issparse(X) and X.shape[1] > _MAX_SPARSE_COLUMNS:
            kept = np.argsort(-(X != 0).sum(0), kind="stable")[:_MAX_SPARSE_COLUMNS]
            X = X[:, kept]
        with quiet():  # not the user's model
            preprocessor = Preprocessor.fit(X)
        rows = random.permutation(len(y))[:_MAX_ROWS]
        labels, blocks = LABEL * np.eye(probabilities.shape[1]), []
        for part in (rows[chunk] for chunk in chunks(len(rows), preprocessor.shape)):
            block = _inputs(preprocessor.transform(take(X, part)), probabilities[part])
            blocks.append(np.hstack([block, labels[y[part]]], dtype=np.float32))
        inputs = np.vstack(blocks)
        shared = inputs, group[rows], group.max() + 1, weight[rows], random.randint(2**31 - 1)
        networks = [_train(*shared, fold[rows] != k) for k in range(n_folds)]
        return cls(preprocessor, kept, networks)

    def joint(
        self, X: Table, strata: np.ndarray, *sources: tuple[np.ndarray, np.ndarray | None]
    ) -> list[np.ndarray]:
        """Return P(stratum, group | x) for each source, which is P(y | x) and each row's fold.

        A row goes through its fold's network, or without folds through the mean of them all.
        """
        preprocessor = self.preprocessor
        X = X if self.kept is None else X[:, self.kept]
        shape = X.shape[0], strata.max() + 1, len(self.networks[0][3])
        joints = [np.zeros(shape) for _ in sources]
        for part in chunks(X.shape[0], preprocessor.shape):
            features = preprocessor.transform(take(X, part))
            for joint, (probabilities, fold) in zip(joints, sources, strict=True):
                label = probabilities[part]
                inputs = _inputs(features, label)
                if fold is None:
                    joint[part] = _joint(self.networks, inputs, label, strata)
                    continue
                for k, network in enumerate(self.networks):
                    rows = np.flatnonzero(fold[part] == k)
                    joint[part][rows] = _joint([network], inputs[rows], label[rows], strata)
        return [joint.reshape(len(joint), -1) for joint in joints]


def _inputs(features: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    logs = np.log(probabilities.clip(MIN_PROBA)) / LOG_SCALE
    return np.hstack([features.reshape(len(logs), -1), 2 * probabilities, logs])


def _joint(
    networks: list[list[np.ndarray]], inputs: np.ndarray, label: np.ndarray, strata: np.ndarray
) -> np.ndarray:
    """Add up P(y | x) P(group | x, y) over the labels of each stratum."""
    n_labels, counted = len(strata), np.flatnonzero(strata >= 0)
    logits = np.zeros((len(counted), len(inputs), len(networks[0][3])))
    # Logits are averaged: a mean of probabilities has fatter tails than the folds' networks had.
    for first, bias, second, last_bias in networks:
        hidden = inputs @ first[:-n_labels] + bias
        for total, of_label in zip(logits, LABEL * first[-n_labels:][counted], strict=True):
            total += (np.maximum(hidden + of_label, 0) @ second + last_bias) / len(networks)
    joint = np.zeros((len(inputs), strata.max() + 1, logits.shape[2]))
    for y, total in zip(counted, logits, strict=True):
        joint[:, strata[y]] += label[:, [y]] * softmax(total, axis=1)
    return joint


def _train(
    inputs: np.ndarray,
    group: np.ndarray,
    n_groups: int,
    weight: np.ndarray,
    seed: int,
    allowed: np.ndarray,
) -> list[np.ndarray]:
    """Train on the ``allowed`` rows, drawn by weight for a bounded time, and return the weights.

    The folds share their seed, and so most rows of each batch. Their networks then differ little
    from their mean, which makes the final decisions.
    """
    random, own = np.random.default_rng(seed), weight * allowed
    size = weight.sum() ** 2 / (weight**2).sum()
    batch = int(min(512, max(32, size / 8)))
    network = MLPClassifier(
        (_HIDDEN,),
        alpha=_DECAY * batch / size,
        batch_size=batch,
        learning_rate_init=0.01,
        shuffle=False,
        random_state=seed,
    )
    late, steps = [], min(_STEPS, int(size / 10) + 1)
    for _ in range(_ROUNDS):
        rows, spare = (random.choice(len(w), batch * steps, p=w / w.sum()) for w in (weight, own))
        rows = np.where(allowed[rows], rows, spare)
        network.partial_fit(inputs[rows], group[rows], classes=np.arange(n_groups))
        (first, second), (bias, last_bias) = network.coefs_, network.intercepts_
        late.append([array.astype(np.float64) for array in (first, bias, second, last_bias)])
    # Averaging takes out the noise of the last steps, so that the folds' networks agree.
    weights = [np.mean(arrays, axis=0) for arrays in zip(*late[_ROUNDS // 2 :], strict=True)]
    if n_groups == 2:  # scikit-learn keeps one logit for two classes
        weights[2:] = np.c_[0 * weights[2], weights[2]], np.r_[0, weights[3]]
    return weights
