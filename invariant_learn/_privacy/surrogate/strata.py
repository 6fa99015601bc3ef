"""The strata, and how a person's rows are spread over them."""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from ..._data import randomness
from ..._data.people import cells, count_people, even_weights, pairs, turns

_ROWS_PER_STRATUM = 50
_TEMPERATURE = 0.3  # of the mean squared distance from a row to its nearest centre
_ITERATIONS = 50
_BLOCK = 512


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
        least: int,
        balance: float,
        seed: int,
    ) -> tuple["Strata", np.ndarray]:
        """Cluster each label's rows. Return the strata, and that of each row."""
        centres: list[np.ndarray] = []
        shares, found = [], np.empty(len(labels), dtype=int)
        for part, share in zip(cells(labels), totals / totals.sum(), strict=True):
            weights = even_weights(people[part], least)
            count = max(1, min(round(size * share), len(part) // _ROWS_PER_STRATUM))
            own, nearest = _cluster(features[part], people[part], weights, count, least, seed)
            found[part] = nearest + sum(map(len, centres))
            centres.append(own)
            shares.append(np.bincount(nearest, weights) * share)
        stacked = np.vstack(centres)
        owners = np.arange(len(centres)).repeat([len(own) for own in centres])
        error = float(np.square(features - stacked[found]).sum(1).mean())
        return cls(
            owners, np.concatenate(shares), stacked, _TEMPERATURE * error or 1.0, balance
        ), found

    def of_label(self, label: int) -> np.ndarray:
        """Return the strata of a label, or all of them for -1."""
        return np.flatnonzero((self.labels == label) | (label < 0))

    def draw(self, labels: np.ndarray) -> np.ndarray:
        """Return a stratum for each label, drawn from everybody's mix."""
        found = np.empty(len(labels), dtype=np.int32)
        for part in cells(labels):
            own = self.of_label(labels[part[0]])
            found[part] = own[randomness.choice(self.shares[own], len(part))]
        return found

    def assign(self, features: np.ndarray, labels: np.ndarray, people: np.ndarray) -> np.ndarray:
        """Return a stratum for each row: a near one, with each person's mix like everybody's."""
        assert self.centres is not None
        found = self.draw(labels)
        order = randomness.permutation(len(labels))
        keys = pairs(labels, people)[order]
        blocks = [order[block] for block in cells(pairs(keys, turns(keys) % _parts(keys)))]
        for block in blocks:
            if self.balance == 1:  # the mix is the one drawn above, whatever the rows are
                cost = cdist(features[block], self.centres, "sqeuclidean")[:, found[block]]
                found[block] = found[block][linear_sum_assignment(cost)[1]]
            else:
                own = self.of_label(labels[block[0]])
                cost = cdist(features[block], self.centres[own], "sqeuclidean")
                found[block] = own[self._pull(cost, self.shares[own])]
        return found

    def _pull(self, cost: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """Draw each row's stratum from an unbalanced Sinkhorn plan."""
        kernel = np.exp(-((cost - cost.min(1, keepdims=True)) / self.temperature).clip(max=60))
        wanted, boost = shares / shares.sum() * len(cost), np.ones(len(shares))
        for _ in range(_ITERATIONS):
            boost = (wanted / (1 / (kernel @ boost) @ kernel)) ** self.balance
        edges = (kernel * boost).cumsum(1)
        return (edges[:, :-1] < (randomness.uniform(len(cost)) * edges[:, -1])[:, None]).sum(1)


def _parts(keys: np.ndarray) -> np.ndarray:
    """Return, for each row, the number of blocks into which its cell is cut."""
    _, cell, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    return -(-sizes // _BLOCK)[cell]


def _cluster(
    features: np.ndarray, people: np.ndarray, weights: np.ndarray, count: int, least: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return centres that are each nearest to rows of several people, and each row's nearest."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # equal rows
        means = KMeans(count, n_init=3, random_state=seed).fit(features, sample_weight=weights)
    centres = means.cluster_centers_
    while True:
        nearest = cdist(features, centres, "sqeuclidean").argmin(1)
        behind = count_people(nearest, people, len(centres))
        if behind.min() >= least:
            return centres, nearest
        centres = np.delete(centres, behind.argmin(), axis=0)
