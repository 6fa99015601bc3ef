"""What the shape of one group's rows says: near rows share a class, and far ones do not."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.special import softmax
from sklearn.utils.extmath import row_norms

# Found by trial, and fixed by saved weights. Distances are squared, and about 1 within a cell.
N_NEIGHBOURS, REACH = 7, 1.5  # a link has half its weight at this distance
DISTANCE_RANGE = 1e-2, 1e4  # keeps the weights finite
_N_DIFFUSIONS, _N_CONTESTS = 15, 8  # fixed numbers of steps, which bound the time
_CLUSTERS_PER_CLASS = 0.8, 1.3, 2.2
_HALF_DISTANCE, _HALF_SIZE = 0.5, 3  # at each, a cluster competes at half strength
_VOTE_GAIN, _COMPETITOR_GAIN = 1.5, 4  # a cluster's own votes, against others' claims


def squared_distances(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    distances = rows @ (-2 * others.T)
    distances += row_norms(others, squared=True)
    distances += row_norms(rows, squared=True)[:, None]
    return distances


def links(rows: np.ndarray, sample: np.ndarray, own: np.ndarray) -> sparse.csr_array:
    """Return each row's weights on its nearest rows of the sample, other than ``own`` (or -1).

    A weight vanishes beyond the usual distance within a cell. In a small sample the nearest
    row is often of another class, and then counts for nothing.
    """
    distances = squared_distances(rows, sample)
    distances[own >= 0, own[own >= 0]] = np.inf
    k = min(N_NEIGHBOURS, len(sample))
    nearest = np.argpartition(distances, k - 1, axis=1)[:, :k]
    apart = np.take_along_axis(distances, nearest, axis=1).clip(*DISTANCE_RANGE)
    weights = (apart.min(1, keepdims=True) / apart) ** 2 / (1 + (apart / REACH) ** 6)
    starts = k * np.arange(len(rows) + 1)
    return sparse.csr_array((weights.ravel(), nearest.ravel(), starts), distances.shape)


def diffuse(graph: sparse.csr_array, values: np.ndarray, hold: np.ndarray) -> np.ndarray:
    """Average values along a symmetric graph, while each row holds on to its own by ``hold``."""
    source, total = hold[:, None] * values, (graph.sum(1) + hold)[:, None]
    for _ in range(_N_DIFFUSIONS):
        values = (graph @ values + source) / total
    return values


@dataclass(frozen=True)
class Cuts:
    """Several cuts of one tree over a sample, as one list of clusters."""

    members: np.ndarray  # (clusters, rows), true where a row is in a cluster
    competitors: np.ndarray  # near 1 for a cluster and a sizeable, distant one of the same cut

    @classmethod
    def around(cls, positions: np.ndarray, n_classes: float) -> "Cuts":
        """Cut into about ``n_classes`` clusters and into more, since that number is a guess."""
        if len(positions) == 1:
            return cls(np.ones((1, 1), dtype=bool), np.zeros((1, 1)))
        tree = linkage(positions, "ward")
        counts = [max(round(n_classes * factor), 1) for factor in _CLUSTERS_PER_CLASS]
        cuts = [fcluster(tree, count, "maxclust") for count in counts]
        members = np.vstack([np.unique(cut)[:, None] == cut for cut in cuts])
        which, sizes = np.repeat(range(len(cuts)), [cut.max() for cut in cuts]), members.sum(1)
        centres = members @ positions / sizes[:, None]
        apart = squared_distances(centres, centres).clip(0) * (which[:, None] == which)
        return cls(members, apart / (apart + _HALF_DISTANCE) * sizes / (sizes + _HALF_SIZE))

    def competition(self, log_beliefs: np.ndarray) -> np.ndarray:
        """Return how firmly each class is claimed by clusters far from each row's own.

        Where two clusters both look like one class, the weaker claim yields.
        """
        votes = self.members @ log_beliefs / self.members.sum(1)[:, None]
        claims = softmax(votes, axis=1)
        for _ in range(_N_CONTESTS):
            scores = _VOTE_GAIN * votes - _COMPETITOR_GAIN * self.competitors @ claims
            claims = (claims + softmax(scores, axis=1)) / 2
        return self.members.T @ (self.competitors @ claims) / self.members.sum(0)[:, None]
