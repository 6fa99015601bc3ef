"""What each measurement asks of a person: a vector that depends on their own rows alone.

These functions get real rows only from measurements.py, which clips whatever they return. They take
floats as `Declared.read` gives them, and nothing in them compares or pools two people. A tick is a
value's position on the grid of its declared domain.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri

from ..cohort.series import Series
from ..cohort.variables import Variables
from .domain import Declared

MOST_ROWS = 10_000  # of an invented person
MOST_READ, _RUN = 256, 16  # a longer series is thinned to so many rows, in runs of so many
GAPS = 0.5  # the scale of a share of missing values, which needs less of the budget
_SELDOM = 0.2  # a value in this share of a person's rows has their full weight
NORMAL = ndtri((np.arange(500) + 0.5) / 500)  # an even sample of the standard normal
PACES = 32  # ticks for each doubling of the time between rows


@dataclass(frozen=True)
class Statistic:
    """A function from people's rows to a vector for each, which is cut to a norm of ``bound``."""

    of: Callable[[np.ndarray, Series], np.ndarray]
    size: int
    bound: float


@dataclass(frozen=True)
class Shape:
    """The role of each column, by position.

    Three further columns describe a person: their number of rows, their first time, and their
    pace, which is the logarithm of the mean time between their rows.
    """

    domain: list[Declared]
    constants: list[int]
    time: int | None

    @cached_property
    def varying(self) -> list[int]:
        """The columns that change from row to row, other than the time."""
        return [i for i in range(len(self.domain)) if i not in self.constants and i != self.time]

    @cached_property
    def personal(self) -> list[int]:
        """The columns that have one value for each person, the further ones included."""
        width = len(self.domain)
        return [*self.constants, *range(width, width + (1 if self.time is None else 3))]

    @cached_property
    def sizes(self) -> list[int]:
        """How many ticks each column has."""
        times = MOST_ROWS if self.time is None else self.domain[self.time].size
        paces = int(PACES * np.log2(times)) + 1
        return [*(own.size for own in self.domain), min(times, MOST_ROWS), times, paces]

    def ticks(self, values: np.ndarray, series: Series) -> tuple[np.ndarray, np.ndarray]:
        """Return the ticks of each person and of each row, in matrices of the same columns."""
        width = len(self.domain)
        rows = np.full((len(values), width + 3), np.nan, order="F")
        for i, own in enumerate(self.domain):
            rows[:, i] = own.ticks(values[:, i])
        people = series.firsts(rows)
        people[:, width] = np.minimum(series.lengths, self.sizes[width]) - 1
        if self.time is not None:
            first, last = (rows[series.starts + n, self.time] for n in (0, series.lengths - 1))
            pace = np.maximum((last - first) / np.maximum(series.lengths - 1, 1), 1)
            people[:, width + 1] = first
            people[:, width + 2] = np.rint(PACES * np.log2(pace)).clip(max=self.sizes[-1] - 1)
        return people, rows


COUNT = Statistic(lambda _, series: np.ones((len(series.lengths), 1)), 1, 1.0)


def form(steps: list[tuple[int, float]], unknown: list[int], time: int | None) -> Statistic:
    """Ask whether a person has a value off each step, whether columns change, and a time twice."""

    def of(values: np.ndarray, series: Series) -> np.ndarray:
        values = np.where(np.isinf(values), np.nan, values)
        marks = [_is_off(values[:, i], step) for i, step in steps]
        first = series.firsts(values)[series.people]
        marks += [np.abs(values[:, i] - first[:, i]) > 0 for i in unknown]
        if time is not None:
            marks.append(values[:, time] == series.before(values[:, time]))
        by_row = np.reshape(marks, (len(marks), len(values))).T
        return np.logical_or.reduceat(by_row, series.starts) - 0.5

    size = len(steps) + len(unknown) + (time is not None)
    return Statistic(of, size, np.sqrt(max(size, 1)) / 2)


def _is_off(values: np.ndarray, step: float) -> np.ndarray:
    """Say which values are no multiple of a step, by more than float32 may have lost."""
    with np.errstate(over="ignore", invalid="ignore"):
        return np.abs(values / step - np.rint(values / step)) > 1e-3 * (step < 1)


def histograms(
    shape: Shape, bins: dict[int, np.ndarray], expected: np.ndarray, bound: float
) -> Statistic:
    """Ask for a person's histogram of each column, less the ``expected`` one.

    ``bins`` has the first tick of each bin. After a column's bins come the weight that is in none
    of them, and the share of missing values. A value that is seldom measured would drown in noise,
    so a person who has it in a fifth of their rows gives it full weight.
    """

    def of(values: np.ndarray, series: Series) -> np.ndarray:
        people, rows = shape.ticks(values, series)
        parts, n_people = [], len(people)
        for i, firsts in bins.items():
            ticks, who = (
                (rows, series.people) if i in shape.varying else (people, np.arange(n_people))
            )
            at = np.searchsorted(firsts, ticks[:, i], "right") - 1
            at[np.isnan(ticks[:, i])], size = len(firsts), len(firsts) + 1
            counts = np.bincount(who * size + at, minlength=n_people * size).reshape(-1, size)
            n_values, n_rows = counts[:, :-1].sum(1), counts.sum(1)
            weights = counts[:, :-1] / np.maximum(n_values, _SELDOM * n_rows)[:, None]
            parts.append(np.c_[weights, 1 - weights.sum(1), GAPS * (1 - n_values / n_rows)])
        return np.hstack(parts) - expected

    return Statistic(of, len(expected), bound)


@dataclass(frozen=True)
class Ranks:
    """Turns ticks into each variable's rank in its noisy distribution, with a variance of 1."""

    variables: Variables
    centres: np.ndarray
    scales: np.ndarray

    @classmethod
    def of(cls, variables: Variables, normal: np.ndarray) -> "Ranks":
        """``normal`` is an even sample of the standard normal."""
        ranks = [ndtr(one.snap(normal)) for one in variables.each]
        spreads = np.array([own.std() for own in ranks])
        return cls(variables, np.array([own.mean() for own in ranks]), spreads.clip(0.08))

    def __call__(self, ticks: np.ndarray) -> np.ndarray:
        flagged = np.hstack([ticks, np.isnan(ticks)])
        scores = self.variables.scores(self.variables.split(flagged)).mean
        return (ndtr(scores.astype(float)) - self.centres) / self.scales


@dataclass(frozen=True)
class Moments:
    """The second moments of ranks. Invented people are put through the same, to compare."""

    shape: Shape
    of_people: Ranks
    of_rows: Ranks

    def ranks(self, values: np.ndarray, series: Series) -> tuple[np.ndarray, np.ndarray, Series]:
        people, rows = self.shape.ticks(values, series)
        kept = series.index // _RUN % -(-series.lengths // MOST_READ)[series.people] == 0
        return self.of_people(people), self.of_rows(rows[kept]), series.keep(kept)

    def statistic(self, of: Callable[..., np.ndarray], size: int, bound: float) -> Statistic:
        return Statistic(lambda values, series: of(*self.ranks(values, series)), size, bound)


def persistence(people: np.ndarray, rows: np.ndarray, series: Series) -> np.ndarray:
    """Return each variable's variance within a person less a half, its lag, and its trend."""
    own, free = series.centred(rows), series.counts(rows) - 1
    variance = np.where(free > 0, series.sums(own**2) / free.clip(1) - 0.5, 0)
    trend = series.means(own * progress(series)[:, None])
    return np.nan_to_num(np.hstack([variance, series.means(own * series.before(own)), 2 * trend]))


def within(scales: np.ndarray, people: np.ndarray, rows: np.ndarray, series: Series) -> np.ndarray:
    """Return the mean product of each pair of variables, about the person's own means."""
    own = series.centred(rows) / scales
    parts = [series.means(own[:, j : j + 1] * own[:, :j]) for j in range(own.shape[1])]
    return np.nan_to_num(np.hstack([own[: len(people), :0], *parts]))


def between(scales: np.ndarray, people: np.ndarray, rows: np.ndarray, series: Series) -> np.ndarray:
    """Return the product of each pair of a person's constants and means."""
    own = np.nan_to_num(np.hstack([people, series.means(rows)])) / scales
    later, earlier = np.tril_indices(own.shape[1], -1)
    return own[:, later] * own[:, earlier]


def courses(
    arms: list[int],
    n_visits: int,
    scales: np.ndarray,
    people: np.ndarray,
    rows: np.ndarray,
    series: Series,
) -> np.ndarray:
    """Return each of `arm_ranks` times each of the `contrasts` of each variable, in that order."""
    own = series.centred(rows)
    changes = np.stack([series.means(own * s[:, None]) for s in contrasts(series, n_visits)], 1)
    products = arm_ranks(people, arms)[:, :, None, None] * (changes / scales)[:, None]
    return np.nan_to_num(products).reshape(len(people), -1)


def arm_ranks(people: np.ndarray, arms: list[int]) -> np.ndarray:
    """Return each person's rank in each arm, and then a 1 for the course that all share."""
    return np.column_stack([np.nan_to_num(people[:, arms]), np.ones(len(people))])


def contrasts(series: Series, n_visits: int) -> np.ndarray:
    """Return shapes of a course: a straight line, and what the first row has beside that.

    They have a mean of 0, a variance of 1, and no correlation. That is over a schedule of
    ``n_visits``, where further shapes let each visit differ, or with 0 in each person's own rows.
    """
    if n_visits:
        terms = np.column_stack([np.ones(n_visits), np.arange(n_visits), np.eye(n_visits)])
        shapes, sizes = np.linalg.qr(terms[:, :n_visits])
        shapes *= np.sign(np.diag(sizes)) * np.sqrt(n_visits)
        return shapes.T[1:, series.index.clip(max=n_visits - 1)]
    line, first = progress(series), series.centred((series.index == 0).astype(float))
    line = line / np.sqrt(series.means(line**2).clip(1e-9))[series.people]
    first = first - line * series.means(first * line)[series.people]
    return np.array([line, first / np.sqrt(series.means(first**2).clip(1e-9))[series.people]])


def progress(series: Series) -> np.ndarray:
    """Return about -1 for a person's first row, and about 1 for their last."""
    return (2 * series.index + 1) / series.lengths[series.people] - 1
