"""The strata, and how a person's rows are spread over them."""

from dataclasses import dataclass
from math import ceil

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from ..._data import randomness
from ..._data.people import cells, count_people, even_weights, pairs
from ..._stats.clusters import k_means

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
            own = k_means(features[part], count, seed, weights)
            own, nearest = _shared_centres(own, features[part], people[part], least)
            found[part] = nearest + sum(map(len, centres))
            centres.append(own)
            shares.append(np.bincount(nearest, weights) * share)
        stacked = np.vstack(centres)
        owners = np.arange(len(centres)).repeat([len(own) for own in centres])
        error = float(np.square(features - stacked[found]).sum(1).mean())
        temperature = _TEMPERATURE * error or 1.0
        return cls(owners, np.concatenate(shares), stacked, temperature, balance), found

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
        blocks = []
        for cell in cells(pairs(labels, people)[order]):
            count = ceil(len(cell) / _BLOCK)
            blocks += [order[cell[start::count]] for start in range(count)]
        for block in blocks:
            if self.balance == 1:  # the mix is the one drawn above, whatever the rows are
                cost = cdist(features[block], self.centres, "sqeuclidean")[:, found[block]]
                found[block] = found[block][linear_sum_assignment(cost)[1]]
            else:
                own = self.of_label(labels[block[0]])
                cost = cdist(features[block], self.centres[own], "sqeuclidean")
                found[block] = own[self._sinkhorn(cost, self.shares[own])]
        return found

    def _sinkhorn(self, cost: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """Draw each row's stratum from an unbalanced Sinkhorn plan."""
        kernel = np.exp(-((cost - cost.min(1, keepdims=True)) / self.temperature).clip(max=60))
        wanted, scaling = shares / shares.sum() * len(cost), np.ones(len(shares))
        for _ in range(_ITERATIONS):
            scaling = (wanted / (1 / (kernel @ scaling) @ kernel)) ** self.balance
        edges = (kernel * scaling).cumsum(1)
        return (edges[:, :-1] < (randomness.uniform(len(cost)) * edges[:, -1])[:, None]).sum(1)


def _shared_centres(
    centres: np.ndarray, features: np.ndarray, people: np.ndarray, least: int
) -> tuple[np.ndarray, np.ndarray]:
    """Keep centres that are each nearest to rows of several people. Add each row's nearest."""
    while True:
        nearest = cdist(features, centres, "sqeuclidean").argmin(1)
        behind = count_people(nearest, people, len(centres))
        if behind.min() >= least:
            return centres, nearest
        centres = np.delete(centres, behind.argmin(), axis=0)
