"""P(group | x, y): a small network for each fold, kept as plain arrays."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import softmax
from sklearn.neural_network import MLPClassifier

from .._inputs.preprocessing import Preprocessor, chunks
from .._inputs.tables import Table, take
from .._saving import restored

_HIDDEN = 32
_LABEL = 2.0  # the input that marks the supposed label
_DECAY = 10.0  # the L2 penalty, against the summed loss of the rows
_ROUNDS, _STEPS = 8, 50
_MOST_ROWS = 50_000
_MOST_SPARSE_COLUMNS = 1000


@dataclass(frozen=True)
class Membership:
    """The networks see the features, the wrapped model's probabilities, and a supposed label."""

    preprocessor: dict[str, Any]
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
    ) -> "Membership":
        """Train one network without each fold."""
        kept = None
        if sparse.issparse(X) and X.shape[1] > _MOST_SPARSE_COLUMNS:
            kept = np.argsort(-(X != 0).sum(0), kind="stable")[:_MOST_SPARSE_COLUMNS]
            X = X[:, kept]
        preprocessor = Preprocessor.fit(X)
        rows = random.permutation(len(y))[:_MOST_ROWS]
        labels, blocks = _LABEL * np.eye(probabilities.shape[1]), []
        for part in (rows[chunk] for chunk in chunks(len(rows), preprocessor.shape)):
            block = _inputs(preprocessor.transform(take(X, part)), probabilities[part])
            blocks.append(np.hstack([block, labels[y[part]]], dtype=np.float32))
        inputs = np.vstack(blocks)
        networks = [
            _train(inputs, group[rows], group.max() + 1, weight[rows] * (fold[rows] != k), random)
            for k in range(n_folds)
        ]
        return cls(asdict(preprocessor), kept, networks)

    def joint(
        self, X: Table, strata: np.ndarray, *sources: tuple[np.ndarray, np.ndarray | None]
    ) -> list[np.ndarray]:
        """Return P(stratum, group | x) for each source, which is P(y | x) and each row's fold.

        A row goes through its fold's network, or without folds through the mean of them all.
        """
        preprocessor = restored(Preprocessor, self.preprocessor)
        X = X if self.kept is None else X[:, self.kept]
        shape = X.shape[0], strata.max() + 1, len(self.networks[0][3])
        joints = [np.zeros(shape) for _ in sources]
        for part in chunks(X.shape[0], preprocessor.shape):
            features = preprocessor.transform(take(X, part))
            for joint, (probabilities, fold) in zip(joints, sources, strict=True):
                label = probabilities[part]
                inputs = _inputs(features, label)
                for k, network in enumerate(self.networks):
                    rows = slice(None) if fold is None else fold[part] == k
                    share = 1 / len(self.networks) if fold is None else 1
                    joint[part][rows] += share * _joint(network, inputs[rows], label[rows], strata)
        return [joint.reshape(len(joint), -1) for joint in joints]


def _inputs(features: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    logs = np.log(probabilities.clip(1e-4)) / 3
    return np.hstack([features.reshape(len(logs), -1), 2 * probabilities, logs])


def _joint(
    network: list[np.ndarray], inputs: np.ndarray, probabilities: np.ndarray, strata: np.ndarray
) -> np.ndarray:
    """Add up P(y | x) P(group | x, y) over the labels of each stratum."""
    first, bias, second, last_bias = network
    hidden, of_label = inputs @ first[: -len(strata)] + bias, _LABEL * first[-len(strata) :]
    joint = np.zeros((len(inputs), strata.max() + 1, len(last_bias)))
    for label in np.flatnonzero(strata >= 0):
        logits = np.maximum(hidden + of_label[label], 0) @ second + last_bias
        joint[:, strata[label]] += probabilities[:, [label]] * softmax(logits, axis=1)
    return joint


def _train(
    inputs: np.ndarray,
    group: np.ndarray,
    n_groups: int,
    weight: np.ndarray,
    random: np.random.RandomState,
) -> list[np.ndarray]:
    """Return a network's weights. Rows are drawn by weight, for a time that does not grow."""
    size = weight.sum() ** 2 / (weight**2).sum()
    batch = int(min(512, max(32, size / 8)))
    network = MLPClassifier(
        (_HIDDEN,),
        alpha=_DECAY * batch / size,
        batch_size=batch,
        learning_rate_init=0.01,
        shuffle=False,
        random_state=random,
    )
    late, steps = [], min(_STEPS, int(size / 5) + 1)
    for _ in range(_ROUNDS):
        rows = random.choice(len(group), batch * steps, p=weight / weight.sum())
        network.partial_fit(inputs[rows], group[rows], classes=np.arange(n_groups))
        (first, second), (bias, last_bias) = network.coefs_, network.intercepts_
        late.append([array.astype(np.float64) for array in (first, bias, second, last_bias)])
    # Averaging takes out the noise of the last steps, so that the folds' networks agree.
    weights = [np.mean(arrays, axis=0) for arrays in zip(*late[_ROUNDS // 2 :], strict=True)]
    if n_groups == 2:  # scikit-learn keeps one logit for two classes
        weights[2:] = np.c_[0 * weights[2], weights[2]], np.r_[0, weights[3]]
    return weights
