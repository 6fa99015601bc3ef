"""Score each class of a row in several ways, given a sample of the same group's rows.

`calibration` learns the weights of these kinds of evidence. A row's beliefs are its current class
probabilities. In order, the kinds are:

- from the row alone: the inner model, and the `Population`'s two densities;
- those densities given the group's other rows, and each class's share of those rows;
- from the row's neighbours: their beliefs, their beliefs after diffusion, and competing clusters;
- with labels: the labels after diffusion, and the densities given the labelled rows only.

A row of the sample is left out of the statistics and neighbours that judge it. Saved weights
refer to the scores as they are defined here, so a change to one needs a new format.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.special import entr, softmax
from sklearn.utils import gen_batches
from sklearn.utils.extmath import row_norms

from .population import UNLABELLED, Points, Population

# Found by trial, and fixed by saved weights. Distances are squared, and about 1 within a cell.
N_NEIGHBOURS, LINK_DISTANCE = 7, 1.5  # a link has half its weight at this distance
DISTANCE_RANGE = 1e-2, 1e4  # keeps the weights finite
_N_DIFFUSION_STEPS, _N_COMPETITION_STEPS = 15, 8  # fixed numbers of steps, which bound the time
_CLUSTERS_PER_CLASS = 0.8, 1.3, 2.2
_HALF_DISTANCE, _HALF_SIZE = 0.5, 3  # at each, a cluster competes at half strength
_VOTE_GAIN, _COMPETITOR_GAIN = 1.5, 4  # a cluster's own votes, against others' claims

SHARE = 5  # the position, among the kinds of evidence, of a class's share of the sample
_BATCH_VALUES = 2**17
# The rest were found by trial.
TAIL = 4  # log-odds against the best class are flattened beyond this: no model is that sure
MIN_PROBA, _MIN_BELIEF, _TINY = 1e-12, 1e-4, 1e-9  # keep logarithms and ratios finite
PRIOR_VOTES, PRIOR_LINKS = 0.05, 0.1  # so that weak links say little
SHARE_SCALE = 3  # brings shares near the size of log-odds, since one ridge acts on both
_HOLD_LABEL, _HOLD_BELIEF, _HOLD_BLANK = 30, 0.3, 0.01  # in diffusion, where a link is up to 1
_ENOUGH_ROWS, _ENOUGH_LABELS = 30, 10  # per class; more do not change the weights
_BREADTH_GAIN, _BREADTH_PRIOR = 1.5, 0.1  # full breadth comes before the spread of all classes

# Each class's count and centred sum, and each judged row's own part in that sum, if it has one.
Totals = tuple[np.ndarray, np.ndarray, np.ndarray | None]


@dataclass(frozen=True)
class Support:
    """The support set: the sample of a group to adapt to, with its graph and clusters cached."""

    population: Population
    rows: Points

    @cached_property
    def labelled(self) -> np.ndarray:
        return self.rows.labels != UNLABELLED

    @cached_property
    def known(self) -> np.ndarray:
        """The labels, one-hot."""
        return (self.rows.labels[:, None] == np.arange(self.rows.proba.shape[1])).astype(np.float32)

    @cached_property
    def positions(self) -> np.ndarray:
        """The rows in the space in which distances are measured."""
        return self.rows.points @ self.population.metric

    @cached_property
    def keys(self) -> pd.Index:
        return pd.Index(self.rows.keys())

    @cached_property
    def graph(self) -> sparse.csr_array:
        links = neighbour_graph(self.positions, self.positions, np.arange(len(self.rows)))
        return links + links.T

    @cached_property
    def clusterings(self) -> "Clusterings":
        shares = np.where(self.labelled[:, None], self.known, self.rows.proba).mean(0)
        return Clusterings.around(self.positions, np.exp(entr(shares).sum()))

    @cached_property
    def breadth(self) -> float:
        """From 0 for rows as close as one class's, to 1 for rows that clearly span several."""
        every_class = 1 + 2 * (self.population.means @ self.population.metric).var(0).sum()
        spread = 2 * self.positions.var(0).sum() * len(self.rows) / max(len(self.rows) - 1, 1)
        log_spread = _BREADTH_GAIN * np.log(max(spread, 1))
        return min((log_spread + _BREADTH_PRIOR) / (np.log(every_class) + _BREADTH_PRIOR), 1)

    def batches(self, n_rows: int) -> Iterator[slice]:
        """Return slices of rows small enough for arrays over classes and dimensions."""
        size = int(np.clip(_BATCH_VALUES // self.population.means.size, 32, 512))
        return gen_batches(n_rows, size)

    def find(self, rows: Points) -> np.ndarray:
        """Return where each row stands among the unlabelled rows of the sample, or -1."""
        own = self.keys.get_indexer(rows.keys())
        return np.where(self.labelled[own], -1, own)


class Posterior:
    """The class probabilities of a `Support`'s rows, which give evidence on the group's others."""

    def __init__(self, support: Support, scores: np.ndarray) -> None:
        self.support = support
        labelled, known = support.labelled, support.known
        self.beliefs = np.where(labelled[:, None], known, softmax(scores, axis=1)).astype("f")
        self.totals = self._totals(self.beliefs)
        self.known_totals = [self._totals(known)] if labelled.any() else []
        n_rows, n_classes = known.shape
        n_present = np.exp(entr(self.beliefs.mean(0)).sum())
        # Three measures from 0 to 1 select the weights. Depth: rows per class. Variety: the classes
        # present, relative to a uniform draw of as many rows. Supervision: labels per class.
        even = n_classes * (1 - (1 - 1 / n_classes) ** n_rows)
        self.depth = np.clip(np.log(n_rows / n_present) / np.log(_ENOUGH_ROWS), 0, 1)
        self.variety = min((n_present - 1) / max(even - 1, _TINY), support.breadth)
        self.supervision = min(np.log1p(labelled.sum() / n_present) / np.log(_ENOUGH_LABELS), 1)
        log_beliefs = np.log(self.beliefs + _MIN_BELIEF)
        hold = np.where(labelled, _HOLD_LABEL, _HOLD_BELIEF)
        diffused = diffuse(support.graph, log_beliefs, hold)
        messages = [self.beliefs, diffused, -support.clusterings.competition(log_beliefs)]
        if labelled.any():
            hold = np.where(labelled, _HOLD_LABEL, _HOLD_BLANK)
            messages.append(SHARE_SCALE * diffuse(support.graph, known, hold))
        self.messages = np.hstack(messages, dtype=np.float32)

    @classmethod
    def first(cls, support: Support, weights: np.ndarray) -> "Posterior":
        """Return the initial beliefs, from each row alone."""
        parts = (support.rows[part] for part in support.batches(len(support.rows)))
        scores = [model_scores(support.population, rows) @ weights for rows in parts]
        return cls(support, np.vstack(scores))

    def revised(self, weights: np.ndarray) -> "Posterior":
        """Return the beliefs after one more round of weighing the evidence."""
        parts = (self.support.rows[part] for part in self.support.batches(len(self.beliefs)))
        return Posterior(self.support, np.vstack([self.evidence(rows) @ weights for rows in parts]))

    def _totals(self, beliefs: np.ndarray) -> Totals:
        counts = beliefs.sum(0)[:, None, None]
        sums = (beliefs.T @ self.support.rows.points)[:, None]
        return counts, sums - counts * self.support.population.means[:, None], None

    def evidence(self, rows: Points) -> np.ndarray:
        """Return (rows, classes, kinds). The first kind is the inner model's own."""
        population, position = self.support.population, self.support.find(rows)
        counts, sums, own = self.totals
        if (position >= 0).any():
            own = (self.beliefs[position] * (position >= 0)[:, None]).T[:, :, None]
            counts = np.maximum(counts - own, 0)
        models = model_scores(population, rows, (counts, sums, own), *self.known_totals)
        share = np.broadcast_to((counts / (counts.sum(0) + 1))[:, :, 0].T, rows.proba.shape)

        links = neighbour_graph(rows.points @ population.metric, self.support.positions, position)
        votes, *means = np.split(links @ self.messages, self.messages.shape[1] // len(counts), 1)
        strength = links.sum(1)[:, None] + PRIOR_LINKS
        local = [SHARE_SCALE * share, np.log(votes + PRIOR_VOTES), *(m / strength for m in means)]
        return np.dstack([models[..., :SHARE], *local, models[..., SHARE:]]).astype(np.float32)


def model_scores(population: Population, rows: Points, *given: Totals) -> np.ndarray:
    """Return (rows, classes, kinds): the inner model's scores, then pairs of densities.

    The first pair is of each row alone, and there is one more for each of the ``given`` totals.
    """
    centred = rows.points - population.means[:, None]
    rotated = centred @ population.class_axes
    nothing = np.zeros_like(centred[:, :1, :1]), np.zeros_like(centred[:, :1]), None
    kinds = [np.log(rows.proba + MIN_PROBA, dtype=np.float32)]
    for counts, sums, own in [nothing, *given]:
        rotated_sums = sums @ population.class_axes
        if own is not None:
            sums, rotated_sums = sums - own * centred, rotated_sums - own * rotated
        kinds.append(population.pooled(centred, counts, sums))
        kinds.append(population.separate(rotated, counts, rotated_sums))
    scores = np.stack(kinds)
    return np.moveaxis(-TAIL * np.log1p((scores.max(2, keepdims=True) - scores) / TAIL), 0, 2)


def neighbour_graph(rows: np.ndarray, sample: np.ndarray, own: np.ndarray) -> sparse.csr_array:
    """Return each row's weights on its nearest rows of the sample, other than ``own`` (or -1).

    A weight vanishes beyond the usual distance within a cell. In a small sample the nearest
    row is often of another class, and then counts for nothing.
    """
    distances = squared_distances(rows, sample)
    distances[own >= 0, own[own >= 0]] = np.inf
    k = min(N_NEIGHBOURS, len(sample))
    nearest = np.argpartition(distances, k - 1, axis=1)[:, :k]
    to_nearest = np.take_along_axis(distances, nearest, axis=1).clip(*DISTANCE_RANGE)
    weights = (to_nearest.min(1, keepdims=True) / to_nearest) ** 2 / (
        1 + (to_nearest / LINK_DISTANCE) ** 6
    )
    starts = k * np.arange(len(rows) + 1)
    return sparse.csr_array((weights.ravel(), nearest.ravel(), starts), distances.shape)


def squared_distances(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    distances = rows @ (-2 * others.T)
    distances += row_norms(others, squared=True)
    distances += row_norms(rows, squared=True)[:, None]
    return distances


def diffuse(graph: sparse.csr_array, values: np.ndarray, hold: np.ndarray) -> np.ndarray:
    """Propagate values along a symmetric graph. ``hold`` weighs each row's initial value."""
    source, total = hold[:, None] * values, (graph.sum(1) + hold)[:, None]
    for _ in range(_N_DIFFUSION_STEPS):
        values = (graph @ values + source) / total
    return values


@dataclass(frozen=True)
class Clusterings:
    """Several cuts of one hierarchical clustering of a sample, as one list of clusters."""

    members: np.ndarray  # (clusters, rows), true where a row is in a cluster
    competitors: np.ndarray  # near 1 for a cluster and a sizeable, distant one of the same cut

    @classmethod
    def around(cls, positions: np.ndarray, n_classes: float) -> "Clusterings":
        """Cut into about ``n_classes`` clusters and into more, since that number is a guess."""
        if len(positions) == 1:
            return cls(np.ones((1, 1), dtype=bool), np.zeros((1, 1)))
        tree = linkage(positions, "ward")
        counts = [max(round(n_classes * factor), 1) for factor in _CLUSTERS_PER_CLASS]
        cuts = [fcluster(tree, count, "maxclust") for count in counts]
        members = np.vstack([np.unique(cut)[:, None] == cut for cut in cuts])
        cut_of, sizes = np.repeat(range(len(cuts)), [cut.max() for cut in cuts]), members.sum(1)
        centres = members @ positions / sizes[:, None]
        distances = squared_distances(centres, centres).clip(0) * (cut_of[:, None] == cut_of)
        return cls(members, distances / (distances + _HALF_DISTANCE) * sizes / (sizes + _HALF_SIZE))

    def competition(self, log_beliefs: np.ndarray) -> np.ndarray:
        """Return how firmly each class is claimed by clusters far from each row's own.

        Where two clusters both look like one class, the weaker claim yields.
        """
        votes = self.members @ log_beliefs / self.members.sum(1)[:, None]
        claims = softmax(votes, axis=1)
        for _ in range(_N_COMPETITION_STEPS):
            scores = _VOTE_GAIN * votes - _COMPETITOR_GAIN * self.competitors @ claims
            claims = (claims + softmax(scores, axis=1)) / 2
        return self.members.T @ (self.competitors @ claims) / self.members.sum(0)[:, None]
