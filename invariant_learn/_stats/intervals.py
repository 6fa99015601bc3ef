"""Confidence intervals for proportions, and for means over rows that are clustered in people.

Unlike in ``scipy.stats.binomtest``, the number of trials may be fractional. A clustered mean is
still a mean of rows, so a person counts by the weight of their rows. Its error comes from a
jackknife that leaves out one person at a time. examples/benchmarks/fairness_coverage.py simulates
the coverage.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import betaincinv, expit, logit, ndtri, stdtrit

from .._data.people import pairs


def wilson(share: Any, trials: Any, confidence: float = 0.95) -> tuple[Any, Any]:
    """Return Wilson's interval, of numbers or of arrays. It is (0, 1) where there are no trials."""
    share, z = np.nan_to_num(share), -ndtri((1 - confidence) / 2)
    centre = (trials * share + z**2 / 2) / (trials + z**2)
    half = z * np.sqrt(trials * share * (1 - share) + z**2 / 4) / (trials + z**2)
    low, high = np.clip(centre - half, 0, share), np.clip(centre + half, share, 1)
    return (low, high) if np.ndim(low) else (float(low), float(high))


def clopper_pearson(hits: Any, trials: Any, tail: float = 0.025) -> tuple[Any, Any]:
    """Return exact limits, each of which fails with a probability of at most ``tail``."""
    misses = trials - hits
    low = np.where(hits > 0, betaincinv(np.maximum(hits, 1e-12), misses + 1, tail), 0)
    high = np.where(misses > 0, betaincinv(hits + 1, np.maximum(misses, 1e-12), 1 - tail), 1)
    return (low, high) if np.ndim(low) else (float(low), float(high))


_UNUSUAL = 4.0  # how many standard deviations out, in log odds, a person who was missed may lie


@dataclass(frozen=True)
class Jackknife:
    """The error of each cell's means, as arrays of shape (cells, columns)."""

    mean: np.ndarray
    variance: np.ndarray
    count: np.ndarray  # the number of equally weighted people that the cell is worth
    freedom: np.ndarray  # the variance's degrees of freedom
    skew: np.ndarray

    def interval(self, confidence: float) -> tuple[np.ndarray, np.ndarray]:
        """Return Student's interval, widened on the side to which people's means are skewed.

        One person says nothing about how people differ, so the interval is then infinite.
        """
        error = np.sqrt(np.where(self.count > 1 + 1e-9, self.variance, 0))
        z = ndtri((1 + confidence) / 2)
        with np.errstate(invalid="ignore", divide="ignore"):
            half = error * stdtrit(self.freedom, (1 + confidence) / 2) * (1 + 1 / self.count)
        half = np.where(self.count > 1 + 1e-9, half, np.inf)
        # Twice Cornish and Fisher's term, since a sample shows only part of a long tail.
        tail = error * self.skew * (2 * z**2 + 1) / 3
        return self.mean - half + np.minimum(tail, 0), self.mean + half + np.maximum(tail, 0)


@dataclass(frozen=True)
class PeopleInCells:
    """Rows gathered into entries, one for each person in each cell."""

    cell: np.ndarray
    person: np.ndarray
    share: np.ndarray  # of the cell's weight
    gather: sparse.csr_array  # (entries, rows): each row's share of its cell's weight
    members: sparse.csr_array  # (cells, entries)

    @classmethod
    def of(
        cls, cell: np.ndarray, n_cells: int, person: np.ndarray, weight: np.ndarray
    ) -> "PeopleInCells":
        """Gather coded rows, but for those of no weight or past the last cell."""
        rows = np.flatnonzero((weight > 0) & (cell < n_cells))
        entry = pd.factorize(pairs(person[rows], cell[rows]))[0]
        first = rows[np.unique(entry, return_index=True)[1]]
        part = weight[rows] / np.bincount(cell[rows], weight[rows])[cell[rows]]
        gather = sparse.csr_array((part, (entry, rows)), shape=(len(first), len(cell)))
        places = cell[first], np.arange(len(first))
        members = sparse.csr_array((np.ones(len(first)), places), shape=(n_cells, len(first)))
        return cls(cell[first], person[first], np.bincount(entry, part), gather, members)

    def influences(self, values: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return each cell's means of (rows, columns), and how far each entry moves its cell's."""
        totals = self.gather @ values
        totals = totals.toarray() if sparse.issparse(totals) else totals
        mean, share = self.members @ totals, self.share[:, None]
        return mean, (totals - share * mean[self.cell]) / np.maximum(1 - share, 1e-6)

    def jackknife(self, values: Any) -> Jackknife:
        """Return the cells' means of (rows, columns), and their errors."""
        mean, influences = self.influences(values)
        squares, cubes, fourths = (self.members @ influences**power for power in (2, 3, 4))
        n_people = self.members.sum(1)[:, None]
        with np.errstate(invalid="ignore", divide="ignore"):
            count = 1 / (self.members @ self.share**2)[:, None]
            # With equal shares this is the usual (n - 1) / n. Unequal ones get more room, since
            # people with many rows often differ from the rest, and a sample has few of them.
            variance = squares * (1 + 2 / count - 3 / n_people)
            # Satterthwaite's: a variance that rests on a few unusual people is itself unsure.
            freedom = np.fmin(count - 1, 2 / np.maximum(fourths / squares**2 - 1 / n_people, 0))
            skew = np.nan_to_num(cubes / squares**1.5)
        count = np.broadcast_to(np.where(n_people > 0, count, 0), mean.shape)
        return Jackknife(
            np.where(n_people > 0, mean, np.nan), variance, count, freedom.clip(1), skew
        )

    def correlations(self, values: Any, n_groups: int) -> np.ndarray | None:
        """Return how the errors of two groups' means go together, or None if nobody is in two.

        The cells are (strata, groups), and the result is (strata, groups, groups, columns).
        """
        stratum, group = np.divmod(self.cell, n_groups)
        line, distinct = pd.factorize(pairs(self.person, stratum))
        if len(distinct) == len(line):
            return None
        influences, n_strata = self.influences(values)[1], self.members.shape[0] // n_groups
        table = np.zeros((len(distinct), n_groups, influences.shape[1]))
        table[line, group] = influences
        parts = (table[np.unique(line[stratum == s])] for s in range(n_strata))
        products = np.array([np.einsum("pac,pbc->abc", part, part) for part in parts])
        norms = np.sqrt(np.einsum("saac->sac", products))
        return products / np.maximum(norms[:, :, None] * norms[:, None], 1e-12)


@dataclass(frozen=True)
class Clustering:
    """The effective sample sizes of rates whose rows are clustered in people, shaped as those."""

    size: np.ndarray  # the number of independent rows that would do as well
    count: np.ndarray  # as in `Jackknife`, as is freedom
    freedom: np.ndarray
    correlation: np.ndarray | None = None  # see `PeopleInCells.correlations`

    @classmethod
    def of(cls, jackknife: Jackknife, rate: np.ndarray, rows: np.ndarray) -> "Clustering":
        """Derive the sizes from a jackknife. They cannot exceed ``rows``, those of independence."""
        variance, count, freedom = (
            array.reshape(rate.shape)
            for array in (jackknife.variance, jackknife.count, jackknife.freedom)
        )
        spread = rate * (1 - rate)
        with np.errstate(invalid="ignore", divide="ignore"):
            # A rate of 0 or 1 shows no variance, so each person counts as one trial.
            size = np.where((spread > 1e-12) & (count > 1 + 1e-9), spread / variance, count)
        return cls(np.fmin(np.fmax(size, 1), rows), count, freedom)

    def times(self, factor: float) -> "Clustering":
        """Return what so many times the people would give."""
        more = {name: factor * getattr(self, name) for name in ("size", "count", "freedom")}
        return replace(self, **more)

    def bounds(self, rate: np.ndarray, confidence: float) -> tuple[np.ndarray, np.ndarray]:
        """Return Korn and Graubard's interval, with room for the people whom a sample misses.

        Near 0, much of a rate belongs to a few people. A sample without them shows a low rate
        and a low variance at once. So allow for as many as it could miss (three, at 95%), as far
        as they would raise the rate more than their opposites would lower it. Likewise near 1.
        """
        rate, tail = np.nan_to_num(rate), (1 - confidence) / 2
        trials = self.size * (ndtri(tail) / stdtrit(self.freedom, tail)) ** 2
        trials = np.fmax(trials, np.minimum(self.size, self.count))
        low, high = clopper_pearson(rate * trials, trials, tail)
        with np.errstate(invalid="ignore", divide="ignore"):
            log_odds = _UNUSUAL * np.sqrt(self.count / (self.size * rate * (1 - rate)))
            asymmetry = expit(logit(rate) + log_odds) + expit(logit(rate) - log_odds) - 2 * rate
        missed = -np.log(2 * tail)
        asymmetry = np.nan_to_num(asymmetry) * missed / (self.count + missed)
        down, up = (
            np.hypot(rate - low, asymmetry.clip(max=0)),
            np.hypot(high - rate, asymmetry.clip(min=0)),
        )
        return np.maximum(rate - down, 0), np.minimum(rate + up, 1)


def rounded_up(bound: float) -> float:
    """Return an upper bound in thousandths, so that it still holds as it is printed."""
    return float(np.ceil(1000 * bound) / 1000)
