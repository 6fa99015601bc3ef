"""What the shape of one group's rows says: near rows share a class, and far ones do not."""

import numpy as np
from scipy import sparse
from scipy.cluster.hierarchy import fcluster
from scipy.special import softmax
from sklearn.utils.extmath import row_norms

N_NEIGHBOURS = 7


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
    apart = np.take_along_axis(distances, nearest, axis=1).clip(1e-2, 1e4)
    weights = (apart.min(1, keepdims=True) / apart) ** 2 / (1 + (apart / 1.5) ** 6)
    starts = k * np.arange(len(rows) + 1)
    return sparse.csr_array((weights.ravel(), nearest.ravel(), starts), distances.shape)


def diffuse(graph: sparse.csr_array, values: np.ndarray, hold: np.ndarray) -> np.ndarray:
    """Average values along a symmetric graph, while each row holds on to its own by ``hold``."""
    source, total = hold[:, None] * values, (graph.sum(1) + hold)[:, None]
    for _ in range(15):
        values = (graph @ values + source) / total
    return values


def rivalry(points: np.ndarray, tree: np.ndarray, log_beliefs: np.ndarray, n: float) -> np.ndarray:
    """Return how firmly each class is claimed by clusters that lie far from each row's own.

    Where two clusters both look like one class, the weaker claim yields. The number of
    classes present, about ``n``, is uncertain, so several cuts of the tree are averaged.
    """
    cuts = [max(round(n * factor), 1) for factor in (0.8, 1, 1.5, 2.5)]
    total = np.zeros_like(log_beliefs)
    for cut in set(cuts) - {1}:
        cluster = fcluster(tree, cut, "maxclust") - 1
        sizes = np.bincount(cluster)
        average = (np.arange(len(sizes))[:, None] == cluster) / sizes[:, None]
        centres, votes = average @ points, average @ log_beliefs
        apart = squared_distances(centres, centres).clip(0)
        rivals = apart / (apart + 0.5) * sizes / (sizes + 3)
        claims = softmax(votes, axis=1)
        for _ in range(8):
            claims = (claims + softmax(1.5 * votes - 4 * rivals @ claims, axis=1)) / 2
        total += cuts.count(cut) * (rivals @ claims)[cluster]
    return total / len(cuts)
