"""The strata of a surrogate model: which rows share a copula, and which one a new row gets.

With ``keep="label"`` a stratum is a label. With ``keep="signal"`` it is a k-means cluster of a
network's invariant features within a label, and optimal transport assigns a person's rows to
clusters, so that their mix is pulled towards everybody's.
"""

from dataclasses import dataclass
from math import ceil
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from ..._codes.estimator import Anonymizer, continuous_features
from ..._data.people import count_people, even_sample, even_weights, group_indices, pairs
from ..._data.sampling import choice, permutation, uniform
from ..._network.apm import APMClassifier
from ..._stats.clusters import k_means
from ..._table.schema import ReleaseSchema
from ..._warnings import quiet

_ROWS_PER_STRATUM = 50  # at least, on average
_TEMPERATURE = 0.3  # of the mean squared distance from a row to its nearest centre
_ITERATIONS = 50  # of Sinkhorn's algorithm
_BLOCK = 512  # a person's rows of one label are assigned so many at a time

_SAMPLE_VALUES, _ROWS_PER_LABEL = 2**21, (1000, 20_000)
_NETWORK_ROWS, _NETWORK_GROUPS, _PREDICTOR_STEPS = 20_000, 128, 500


@dataclass(frozen=True)
class Strata:
    """Each stratum has a label, a share of the rows and, if signal is kept, a centre."""

    labels: np.ndarray
    shares: np.ndarray
    centres: np.ndarray | None = None
    temperature: float = 1.0
    balance: float = 1.0

    @classmethod
    def of_labels(cls, totals: np.ndarray) -> "Strata":
        """Return a stratum for each label, given the number of rows of each."""
        return cls(np.arange(len(totals)), totals / totals.sum())

    @classmethod
    def of_features(
        cls,
        features: np.ndarray,
        labels: np.ndarray,
        people: np.ndarray,
        totals: np.ndarray,
        size: int,
        min_people: int,
        balance: float,
        seed: int,
    ) -> tuple["Strata", np.ndarray]:
        """Cluster each label's rows. Return the strata, and that of each row."""
        centres: list[np.ndarray] = []
        shares, row_strata = [], np.empty(len(labels), dtype=int)
        for part, share in zip(group_indices(labels), totals / totals.sum(), strict=True):
            weights = even_weights(people[part], min_people)
            count = max(1, min(round(size * share), len(part) // _ROWS_PER_STRATUM))
            label_centres = k_means(features[part], count, seed, weights)
            label_centres, nearest = _shared_centres(
                label_centres, features[part], people[part], min_people
            )
            row_strata[part] = nearest + sum(map(len, centres))
            centres.append(label_centres)
            shares.append(np.bincount(nearest, weights) * share)
        stacked = np.vstack(centres)
        centre_labels = np.arange(len(centres)).repeat(
            [len(label_centres) for label_centres in centres]
        )
        error = float(np.square(features - stacked[row_strata]).sum(1).mean())
        temperature = _TEMPERATURE * error or 1.0
        return cls(centre_labels, np.concatenate(shares), stacked, temperature, balance), row_strata

    def of_label(self, label: int) -> np.ndarray:
        """Return the strata of a label, or all of them for -1."""
        return np.flatnonzero((self.labels == label) | (label < 0))

    def draw(self, labels: np.ndarray) -> np.ndarray:
        """Return a stratum for each label, drawn from everybody's mix."""
        strata = np.empty(len(labels), dtype=np.int32)
        for part in group_indices(labels):
            candidates = self.of_label(labels[part[0]])
            strata[part] = candidates[choice(self.shares[candidates], len(part))]
        return strata

    def assign(self, features: np.ndarray, labels: np.ndarray, people: np.ndarray) -> np.ndarray:
        """Return a stratum for each row: a near one, with each person's mix like everybody's."""
        assert self.centres is not None
        strata = self.draw(labels)
        order = permutation(len(labels))
        blocks = []
        for rows in group_indices(pairs(labels, people)[order]):
            count = ceil(len(rows) / _BLOCK)
            blocks += [order[rows[start::count]] for start in range(count)]
        for block in blocks:
            if self.balance == 1:  # the mix is the one drawn above, whatever the rows are
                cost = cdist(features[block], self.centres, "sqeuclidean")[:, strata[block]]
                strata[block] = strata[block][linear_sum_assignment(cost)[1]]
            else:
                candidates = self.of_label(labels[block[0]])
                cost = cdist(features[block], self.centres[candidates], "sqeuclidean")
                strata[block] = candidates[self._sinkhorn(cost, self.shares[candidates])]
        return strata

    def _sinkhorn(self, cost: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """Draw each row's stratum from an unbalanced Sinkhorn plan."""
        kernel = np.exp(-((cost - cost.min(1, keepdims=True)) / self.temperature).clip(max=60))
        wanted, scaling = shares / shares.sum() * len(cost), np.ones(len(shares))
        for _ in range(_ITERATIONS):
            scaling = (wanted / (1 / (kernel @ scaling) @ kernel)) ** self.balance
        edges = (kernel * scaling).cumsum(1)
        return (edges[:, :-1] < (uniform(len(cost)) * edges[:, -1])[:, None]).sum(1)


def _shared_centres(
    centres: np.ndarray, features: np.ndarray, people: np.ndarray, min_people: int
) -> tuple[np.ndarray, np.ndarray]:
    """Drop the centres that are nearest to too few people. Also return each row's nearest."""
    while True:
        nearest = cdist(features, centres, "sqeuclidean").argmin(1)
        n_people = count_people(nearest, people, len(centres))
        if n_people.min() >= min_people:
            return centres, nearest
        centres = np.delete(centres, n_people.argmin(), axis=0)


def sample_rows(
    labels: np.ndarray, people: np.ndarray, width: int, rng: np.random.Generator
) -> np.ndarray:
    """Return the rows to learn from: a bounded number of each label but -1, evenly over people."""
    parts = [part for part in group_indices(labels) if labels[part[0]] >= 0]
    most = int(np.clip(_SAMPLE_VALUES / width / len(parts), *_ROWS_PER_LABEL))
    return np.sort(np.concatenate([part[even_sample(people[part], most, rng)] for part in parts]))


def network_input(schema: ReleaseSchema, encoded: np.ndarray) -> np.ndarray:
    """Return encoded rows without what describes the person."""
    return np.where(schema.about_row, encoded, 0)


def fit_network(
    keep: str,
    rows: np.ndarray,
    labels: np.ndarray,
    people: np.ndarray,
    max_epochs: int | str,
    **settings: Any,
) -> Any:
    """Return the network that predicts labels or gives invariant features, if one is needed."""
    if keep == "label" and labels.max() == 0:
        return None
    chosen = even_sample(labels, _NETWORK_ROWS, np.random.default_rng(settings["random_state"]))
    rows, labels = rows[chosen], labels[chosen]
    # Very many people share the discriminator's outputs.
    groups = np.unique(people[chosen], return_inverse=True)[1]
    groups %= min(_NETWORK_GROUPS, max(2, len(rows) // 4))
    network: Any
    if keep == "signal":
        network = Anonymizer(keep="signal", n_codes=1)  # only its encoder is used
    else:
        network = APMClassifier(
            bottleneck="relu", input_noise=0.0, group_shift=0.0, temperature=1.0
        )
        if max_epochs == "auto":
            max_epochs = min(100, ceil(_PREDICTOR_STEPS / ceil(len(rows) / network.batch_size)))
    network.set_params(max_epochs=max_epochs, **settings)
    # Its warnings are about features and parameters that the user never sees.
    with quiet():
        return network.fit(rows, labels if labels.max() else None, groups=groups)


def invariant_features(network: Anonymizer, rows: np.ndarray) -> np.ndarray:
    """Return the continuous features of rows from `network_input`. They are never released."""
    if network.release == "noise":  # as saved in formats 2 and 3, with noise below float32's step
        return np.asarray(network.transform(rows), dtype=np.float32)
    return np.asarray(continuous_features(network, rows), dtype=np.float32)
