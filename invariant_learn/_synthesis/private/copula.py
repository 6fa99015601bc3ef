"""Each column's distribution, and the Gaussian copula that joins them. This sees no real row.

A distribution is estimated from rounds of noisy histograms. The first has even bins over the
declared domain, and each later one has bins at the quantiles estimated so far. `variables_of` turns
the result into the copula's marginals, which map a standard normal score to the column's ticks.
"""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from scipy.ndimage import binary_propagation
from scipy.special import ndtri

from ..._data.sampling import Draws
from ..._table.column import EDGE
from ..cohort.series import Series
from ..cohort.variables import Variable, Variables
from .vectors import GAPS, MOST_ROWS, NORMAL, PACES, Ranks, Shape, arm_ranks, contrasts, progress

_EVEN_BINS, _QUANTILE_BINS = 16, (4, 24)
_SEEN = 3  # standard deviations of noise, from which a column is taken to have missing values
_BULK = 0.9  # the share from which a run of bins is taken to be all of a column
_QUESTIONS = 3  # the commonest categories each get a variable, and the others share one
_STEADY = 0.93  # a variable with so much in one value is too faint to correlate


@dataclass(frozen=True)
class Histogram:
    """Shares of bins, each even over the ticks from its first, and of missing values."""

    firsts: np.ndarray
    shares: np.ndarray
    size: int
    absent: float = 0.0  # the weight that is in no bin
    missing: float = 0.0
    precision: float = 0.0  # one over the variance of the noise, of all rounds so far

    @classmethod
    def unknown(cls, size: int, nominal: bool, by_ratio: bool) -> "Histogram":
        """Return even shares of the first round's bins."""
        spaced = np.geomspace if by_ratio else np.linspace
        firsts = np.unique(spaced(1, size + 1, _EVEN_BINS + 1)[:-1].astype(np.int64)) - 1
        firsts = np.arange(size) if nominal or size <= _EVEN_BINS else firsts
        return cls(firsts, np.full(len(firsts), 1 / len(firsts)), size)

    def below(self, ticks: np.ndarray) -> np.ndarray:
        return np.interp(ticks, [*self.firsts, self.size], [0, *self.shares.cumsum()])

    def expected(self, firsts: np.ndarray) -> np.ndarray:
        """Return the mean of `vectors.histograms` for these bins."""
        shares = np.diff(self.below(np.append(firsts, self.size)))
        absent = np.clip(self.absent, 0, 1) * bool(self.gaps)
        return np.r_[shares * (1 - absent), absent, GAPS * self.gaps]

    def bins(self) -> np.ndarray:
        """Return the first ticks of bins with like shares: as many as the noise lets one tell."""
        if not self.precision or len(self.firsts) == self.size:
            return self.firsts
        count = int(np.clip(1.2 * self.precision**0.25, *_QUANTILE_BINS))
        levels = np.array([0.01, *np.arange(1, count) / count, 0.99])
        ticks = np.interp(levels, [0, *self.shares.cumsum()], [*self.firsts, self.size])
        ticks = ticks.astype(np.int64)
        piles = ticks[1:][np.diff(ticks) == 0]  # and the lowest value is often one
        return np.unique(np.concatenate([[0, 1], ticks[1:], piles + 1]).clip(0, self.size - 1))

    def updated(self, firsts: np.ndarray, noisy: np.ndarray, noise: float) -> "Histogram":
        """Move towards noisy shares of bins and of missing values. Each bin keeps its shape."""
        precision = self.precision + noise**-2
        gain = noise**-2 / precision
        absent = self.absent + gain * (noisy[-2] - self.absent)
        missing = self.missing + gain * (noisy[-1] / GAPS - self.missing)
        present = max(1 - absent, 0.05) if absent * precision**0.5 > _SEEN else 1.0
        before, measured = np.diff(self.below(np.append(firsts, self.size))), noisy[:-2] / present
        if not self.precision:  # most of a declared range is empty, and holds only noise
            likely, sure = (
                measured >= min(n * noise / present, measured.max()) for n in (1.5, 3.5)
            )
            bulk = binary_propagation(sure, mask=likely)
            if len(firsts) < self.size and measured[bulk].sum() > _BULK:
                likely = bulk  # a stray bin far from it would spoil the column's mean
            empty = ~likely & (len(measured) > 2)
            after = _simplex(np.where(empty, -np.inf, measured))
        else:  # a larger change than noise explains shows that the old bins were too coarse
            surprise = np.mean(np.square(measured - before)) * (present / noise) ** 2
            after = _simplex(before + max(gain, 1 - 1 / max(surprise, 1)) * (measured - before))
        edges = np.union1d(self.firsts, firsts)
        pieces = np.diff(self.below(np.append(edges, self.size)))
        # What an empty stretch turns out to hold is put beside the known values.
        widths = np.diff(edges, append=self.size) / self.size
        away = np.abs(widths / 2 + (edges - self.firsts[self.shares.argmax()]) / self.size)
        pieces += 1e-12 * widths / (0.01 + away) ** 3
        owner = np.searchsorted(firsts, edges, "right") - 1
        shares = pieces / np.bincount(owner, pieces)[owner] * after[owner]
        return Histogram(edges, shares, self.size, float(absent), float(missing), precision)

    @property
    def gaps(self) -> float:
        """The share of missing values, or 0 if noise explains it."""
        seen = max(GAPS * self.missing, self.absent) * self.precision**0.5 > _SEEN
        return float(np.clip(self.missing, 1e-3, 0.999)) * bool(seen)


def _simplex(values: np.ndarray) -> np.ndarray:
    """Return the nearest shares that are not negative and add up to 1."""
    ordered = np.sort(values[np.isfinite(values)])[::-1]
    levels = (ordered.cumsum() - 1) / np.arange(1, len(ordered) + 1)
    return np.maximum(values - levels[np.flatnonzero(ordered > levels)[-1]], 0)


def unknown_histograms(shape: Shape) -> dict[int, Histogram]:
    width = len(shape.domain)
    return {
        i: Histogram.unknown(shape.sizes[i], i < width and shape.domain[i].nominal, i == width)
        for i in [*shape.personal, *shape.varying]
    }


def variables_of(shape: Shape, columns: list[int], histograms: dict[int, Histogram]) -> Variables:
    """Return the variables of a matrix of ticks, after which come its marks of missing values."""
    each: list[Variable] = []

    def ask(column: int, category: float | None, gate: int | None, share: float) -> int:
        answers = np.arange(2)
        each.append(
            Variable(column, category, gate, _curve(answers, answers, np.r_[1 - share, share]))
        )
        return len(each) - 1

    for i in columns:
        histogram, declared = histograms[i], i < len(shape.domain)
        gate = (
            ask(len(shape.sizes) + i, None, None, histogram.gaps)
            if declared and histogram.gaps
            else None
        )
        shares = histogram.shares.copy()
        if declared and shape.domain[i].nominal:
            for tick in np.argsort(-shares)[: np.count_nonzero(shares > 0.01)][:-2][:_QUESTIONS]:
                gate, shares[tick] = ask(i, float(tick), gate, shares[tick] / shares.sum()), 0
        lasts = np.append(histogram.firsts[1:], histogram.size) - 1
        each.append(Variable(i, None, gate, _curve(histogram.firsts, lasts, shares)))
    return Variables(each)


def _curve(firsts: np.ndarray, lasts: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return a `Variable`'s curve from a standard normal to ticks, which are yet to be rounded."""
    kept = shares >= min(1e-6, shares.max())
    firsts, lasts, shares = firsts[kept], lasts[kept], shares[kept] + 1e-12
    z = ndtri(np.append(0, shares.cumsum() / shares.sum()).clip(0, 1)).clip(-EDGE, EDGE)
    half_step = 0.499 * (lasts > firsts)
    ends = np.column_stack([firsts - half_step, lasts + half_step])
    return np.array([np.column_stack([z[:-1], z[1:]]).ravel(), ends.ravel()])


def is_faint(variable: Variable, normal: np.ndarray) -> bool:
    """Say whether nearly all of a variable is one value. ``normal`` is an even sample."""
    counts = np.unique(np.rint(variable.values(normal)), return_counts=True)[1]
    return bool(counts.max() > _STEADY * len(normal))


@dataclass(frozen=True)
class Copula:
    """A row's score is its person's random intercept, plus a linear trend, plus AR(1) noise.

    Each arm, or other constant of few values, has a course of its own: see `contrasts`.
    """

    of_people: Variables
    of_rows: Variables
    between: np.ndarray  # the correlations of a person's variables and levels
    within: np.ndarray
    steadiness: np.ndarray  # each level's share of the variance
    lag: np.ndarray
    trend: np.ndarray
    arms: list[int] = field(default_factory=list)  # the variables of people that have few values
    by_arm: np.ndarray | None = None  # (arms + 1, contrasts, variables): see `courses`
    n_visits: int = 0  # of a short schedule

    _added: ClassVar[dict[str, Any]] = {"arms": [], "by_arm": None, "n_visits": 0}

    def people(self, n_people: int, draws: Draws) -> np.ndarray:
        """Return the normal scores of people's variables and levels."""
        return draws.normal(n_people, len(self.between)) @ _root(self.between)

    def lengths(self, shape: Shape, people: np.ndarray) -> np.ndarray:
        return _ticks(shape, self.of_people, people)[:, len(shape.domain)].astype(int) + 1

    def rows(
        self, shape: Shape, people: np.ndarray, draws: Draws, most: int = MOST_ROWS
    ) -> tuple[np.ndarray, Series]:
        """Return the ticks of these people's rows, at ``most`` so many of each."""
        own, width = _ticks(shape, self.of_people, people), len(shape.domain)
        series = Series(self.lengths(shape, people).clip(max=most))
        # Shocks are correlated as it takes for the courses, whose lags differ, to be so.
        fresh = np.sqrt(1 - self.lag**2)
        shocks = self.within * (1 - np.outer(self.lag, self.lag)) / np.outer(fresh, fresh)
        course = draws.normal(len(series.people), len(self.lag)) @ _root(shocks)
        for rows in list(series.steps())[1:]:
            course[rows] = self.lag * course[rows - 1] + fresh * course[rows]
        levels = people[series.people, len(self.of_people.each) :] * np.sqrt(self.steadiness)
        scores = levels + course * np.sqrt(1 - self.steadiness)
        scores, variance = scores + np.outer(progress(series), self.trend), 1 + self.trend**2 / 3
        if self.by_arm is not None:
            arms = arm_ranks(Ranks.of(self.of_people, NORMAL)(own), self.arms)
            for k, contrast in enumerate(contrasts(series, self.n_visits)):
                scores += (arms @ self.by_arm[:, k])[series.people] * contrast[:, None]
            variance = variance + np.square(self.by_arm).sum((0, 1))
        scores /= np.sqrt(variance)
        ticks = _ticks(shape, self.of_rows, scores)[:, :width]
        ticks[:, shape.constants] = own[:, shape.constants][series.people]
        if shape.time is not None:
            ticks[:, shape.time] = _times(
                shape.sizes[shape.time], own[:, -2], own[:, -1], series, draws
            )
        return ticks, series


def _ticks(shape: Shape, variables: Variables, scores: np.ndarray) -> np.ndarray:
    """Return the ticks of all columns for normal scores, and NaN in those that they do not set."""
    values = np.rint(variables.values(scores[:, : len(variables.each)]))
    for j, variable in enumerate(variables.each):
        if variable.gate is not None:
            values[values[:, variable.gate] != 0, j] = np.nan
    width = len(shape.sizes)
    return variables.join(values, np.full((len(values), 2 * width), np.nan, order="F"))[:, :width]


def _times(
    size: int, starts: np.ndarray, paces: np.ndarray, series: Series, draws: Draws
) -> np.ndarray:
    """Return rising ticks from each start, at each pace on average, and within the domain."""
    gaps = series.lengths - 1
    spans = np.minimum(np.rint(2 ** (paces / PACES) * gaps), size - 1)
    passed = np.cumsum(-np.log(draws.uniform(len(series.people))) * (series.index > 0))
    passed -= passed[series.starts][series.people]
    passed /= passed[series.starts + gaps].clip(1e-300)[series.people]
    spare = np.rint(passed * (spans - gaps)[series.people])
    return np.minimum(starts, size - 1 - spans)[series.people] + series.index + spare


def nearest_correlations(matrix: np.ndarray) -> np.ndarray:
    root = _root(matrix)
    return root.T @ root


def _root(matrix: np.ndarray) -> np.ndarray:
    """Return a symmetric root, with columns of length 1, of the nearest valid correlations."""
    values, vectors = np.linalg.eigh(matrix)
    root = (vectors * np.sqrt(values.clip(1e-3))) @ vectors.T
    return root / np.linalg.norm(root, axis=0)
