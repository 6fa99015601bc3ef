"""Estimate each column's distribution from rounds of noisy histograms. This sees no real row.

The first round has even bins over the declared domain, and each later one has bins at the quantiles
estimated so far. `variables_of` turns the result into the marginals of the copula.
"""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import binary_propagation
from scipy.special import ndtri

from ..._table.marginal import EDGE
from ..cohort.variables import Variable, Variables
from .vectors import GAPS, Shape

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
