"""Kinds of evidence for each class of a row, which `calibration` learns to weigh.

Each kind is a score for every row and class. In order:

- from the row alone: the inner model, and the `Population`'s two densities;
- those densities given the group's other rows, and each class's share of those rows;
- from the row's neighbours: their beliefs, their beliefs after diffusion, and their competitors;
- with labels: the labels after diffusion, and the densities given the labelled rows only.

A row of the sample is left out of the statistics and neighbours that judge it. Saved weights
refer to the scores as they are defined here, so a change to one needs a new format.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import entr, softmax

from . import clusters
from .points import UNLABELLED, Points
from .population import Population

SHARE = 5  # the kind that is a class's share of the sample
_CHUNK_VALUES = 2**17


def alone(population: Population, rows: Points) -> np.ndarray:
    """Return the evidence that needs no other row, as (rows, classes, kinds)."""
    centred = rows.points - population.means[:, None]
    return np.stack(_alone(population, rows, centred, centred @ population.class_axes), axis=2)


def _alone(
    population: Population, rows: Points, centred: np.ndarray, turned: np.ndarray
) -> list[np.ndarray]:
    nothing = np.zeros((len(centred), 1, 1), dtype=np.float32)
    return [
        _tempered(np.log(rows.proba + 1e-12, dtype=np.float32)),
        _tempered(population.pooled(centred, nothing, nothing)),
        _tempered(population.separate(turned, nothing, nothing)),
    ]


def _tempered(scores: np.ndarray) -> np.ndarray:
    """Return log-odds against the best class, with the tail flattened: no model is that sure."""
    return -4 * np.log1p((scores.max(1, keepdims=True) - scores) / 4)


def pieces(population: Population, n_rows: int) -> list[slice]:
    """Return slices of rows small enough for arrays over classes and dimensions."""
    size = int(np.clip(_CHUNK_VALUES // population.means.size, 32, 512))
    return [slice(start, start + size) for start in range(0, n_rows, size)]


@dataclass(frozen=True)
class Support:
    """A `Points.sample` of one group, with what does not depend on beliefs about its classes."""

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
    def places(self) -> np.ndarray:
        """The rows where distances between them are measured."""
        return self.rows.points @ self.population.metric

    @cached_property
    def keys(self) -> pd.Index:
        return pd.Index(self.rows.keys())

    @cached_property
    def graph(self) -> sparse.csr_array:
        links = clusters.links(self.places, self.places, np.arange(len(self.rows)))
        return links + links.T

    @cached_property
    def cuts(self) -> clusters.Cuts:
        shares = np.where(self.labelled[:, None], self.known, self.rows.proba).mean(0)
        return clusters.Cuts.around(self.places, np.exp(entr(shares).sum()))

    @cached_property
    def breadth(self) -> float:
        """From 0 for rows as close as one class's, to 1 for rows that clearly span several."""
        every_class = 1 + 2 * (self.population.means @ self.population.metric).var(0).sum()
        spread = 2 * self.places.var(0).sum() * len(self.rows) / max(len(self.rows) - 1, 1)
        return min((1.5 * np.log(max(spread, 1)) + 0.1) / (np.log(every_class) + 0.1), 1)

    def find(self, rows: Points) -> np.ndarray:
        """Return where each row stands among the unlabelled rows of the sample, or -1."""
        own = self.keys.get_indexer(rows.keys())
        return np.where(self.labelled[own], -1, own)


class Posterior:
    """Gives evidence on any row of a group, from its sample and beliefs about their classes."""

    def __init__(self, sample: Support, scores: np.ndarray) -> None:
        self.sample = sample
        labelled, known = sample.labelled, sample.known
        self.beliefs = np.where(labelled[:, None], known, softmax(scores, axis=1)).astype("f")
        self.totals = self._totals(self.beliefs)
        self.known_totals = self._totals(known) if labelled.any() else None
        n_rows, n_classes = known.shape
        n_present = np.exp(entr(self.beliefs.mean(0)).sum())
        # Three measures from 0 to 1 decide the weights: rows a class, the variety of classes
        # against that of as many rows drawn evenly, and labels a class.
        even = n_classes * (1 - (1 - 1 / n_classes) ** n_rows)
        self.depth = min(np.log(n_rows / n_present) / np.log(30), 1) if n_rows > n_present else 0
        self.variety = min((n_present - 1) / max(even - 1, 1e-9), sample.breadth)
        self.supervision = min(np.log1p(labelled.sum() / n_present) / np.log(10), 1)
        log_beliefs = np.log(self.beliefs + 1e-4)
        messages = [
            self.beliefs,
            clusters.diffuse(sample.graph, log_beliefs, np.where(labelled, 30, 0.3)),
            -sample.cuts.competition(log_beliefs),
        ]
        if labelled.any():
            messages.append(3 * clusters.diffuse(sample.graph, known, np.where(labelled, 30, 0.01)))
        self.messages = np.hstack(messages, dtype=np.float32)

    def _totals(self, beliefs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        counts = beliefs.sum(0)[:, None, None]
        sums = (beliefs.T @ self.sample.rows.points)[:, None]
        return counts, sums - counts * self.sample.population.means[:, None]

    def evidence(self, rows: Points) -> np.ndarray:
        """Return (rows, classes, kinds). The first kind is the inner model's own."""
        parts = pieces(self.sample.population, len(rows))
        return np.concatenate([self._evidence(rows[part]) for part in parts])

    def _evidence(self, rows: Points) -> np.ndarray:
        population, own = self.sample.population, self.sample.find(rows)
        centred = rows.points - population.means[:, None]
        turned = centred @ population.class_axes
        counts, sums = self.totals
        turned_sums = sums @ population.class_axes
        if (own >= 0).any():
            mine = (self.beliefs[own] * (own >= 0)[:, None]).T[:, :, None]
            counts = np.maximum(counts - mine, 0)
            sums, turned_sums = sums - mine * centred, turned_sums - mine * turned
        share = (counts / (counts.sum(0) + 1))[:, :, 0].T

        links = clusters.links(rows.points @ population.metric, self.sample.places, own)
        votes, *heard = np.split(links @ self.messages, self.messages.shape[1] // len(counts), 1)
        strength = links.sum(1)[:, None] + 0.1
        kinds = [
            *_alone(population, rows, centred, turned),
            _tempered(population.pooled(centred, counts, sums)),
            _tempered(population.separate(turned, counts, turned_sums)),
            np.broadcast_to(3 * share, rows.proba.shape),
            np.log(votes + 0.05),
            *(message / strength for message in heard),
        ]
        if self.known_totals is not None:
            counts, sums = self.known_totals
            turned_sums = sums @ population.class_axes
            kinds.append(_tempered(population.pooled(centred, counts, sums)))
            kinds.append(_tempered(population.separate(turned, counts, turned_sums)))
        return np.stack(kinds, axis=2, dtype=np.float32)
