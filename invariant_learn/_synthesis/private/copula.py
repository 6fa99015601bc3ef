"""The Gaussian copula from which private people and their rows are drawn. It sees no real row.

Each variable is a standard normal score, which distributions.py maps to its column's ticks.
"""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from ..._data.sampling import Draws
from ..cohort.series import Series
from ..cohort.variables import Variables
from .vectors import MOST_ROWS, NORMAL, PACES, Ranks, Shape, contrasts, progress


@dataclass(frozen=True)
class Copula:
    """A row's score is its person's random intercept, plus a linear trend, plus AR(1) noise.

    Each arm, or other constant of few values, has a trend and a first row of its own.
    """

    of_people: Variables
    of_rows: Variables
    between: np.ndarray  # the correlations of a person's variables and levels
    within: np.ndarray
    steadiness: np.ndarray  # each level's share of the variance
    lag: np.ndarray
    trend: np.ndarray
    arms: list[int] = field(default_factory=list)  # the variables of people that have few values
    by_arm: np.ndarray | None = None  # (arms, contrasts, variables): how their courses differ

    _added: ClassVar[dict[str, Any]] = {"arms": [], "by_arm": None}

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
            arms = np.nan_to_num(Ranks.of(self.of_people, NORMAL)(own))[:, self.arms]
            for k, contrast in enumerate(contrasts(series)):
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
