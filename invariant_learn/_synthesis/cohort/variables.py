"""Turn columns into variables that each lie on a standard normal scale, and back.

A value that many rows share stands for an interval of that scale. A category becomes a run of
binary variables ("is it the commonest? if not, the next?"), and a column with missing values gets
a binary variable for that first. A later variable of such a run is gated: it exists only where the
one before is 0. So one kind of regression serves every kind of column.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr

from ..._data.people import even_weights
from ..._table.column import EDGE, learn_marginal

FAR = 30.0  # stands for infinity, at the open end of an interval
_NARROWEST = 0.005  # half the interval of a value that is not shared
_MOST_SCORE = 4.0
_GLANCE = 3000  # rows
_MOST_QUESTIONS = 24  # the rarer categories of a column share one variable


class Scores(NamedTuple):
    """Where values lie on the normal scale: an interval and its mean. NaN if there is no value."""

    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray


@dataclass(frozen=True)
class Variable:
    """A column, or whether it is ``category``. It exists only where variable ``gate`` is 0."""

    column: int
    category: float | None
    gate: int | None
    curve: np.ndarray  # normal scores and the values at them, from `learn_marginal`

    @cached_property
    def _piles(self) -> tuple[np.ndarray, Scores]:
        """The shared values, and their intervals. A last one at infinity ends any search."""
        z, values = self.curve
        distinct, first, count = np.unique(values, return_index=True, return_counts=True)
        low, high = z[first], z[first + count - 1]
        wide = high - low > 2 * _NARROWEST
        low, high = low[wide], high[wide]
        density = np.exp(-(np.array([low, high]) ** 2) / 2) / np.sqrt(2 * np.pi)
        mean = (density[0] - density[1]) / (ndtr(high) - ndtr(low))
        low[low <= -EDGE], high[high >= EDGE] = -FAR, FAR
        ends = (np.append(each, np.inf) for each in (mean.round(9), low, high))
        return np.append(distinct[wide], np.inf), Scores(*ends)

    @property
    def is_binary(self) -> bool:
        return len(np.unique(self.curve[1])) <= 2

    def scores(self, values: np.ndarray) -> Scores:
        shared, piles = self._piles
        at = np.searchsorted(shared[:-1], values)
        z = np.interp(values, self.curve[1], self.curve[0]).clip(-_MOST_SCORE, _MOST_SCORE)
        own, piled = (z, z - _NARROWEST, z + _NARROWEST), shared[at] == values
        return Scores(*(np.where(piled, a[at], b) for a, b in zip(piles, own, strict=True)))

    def snap(self, z: np.ndarray) -> np.ndarray:
        """Return the score of the value that each point of the scale gives."""
        piles = self._piles[1]
        z = z.clip(-_MOST_SCORE, _MOST_SCORE)
        at = np.searchsorted(piles.high[:-1], z)
        return np.where(piles.low[at] <= z, piles.mean[at], z)

    def values(self, scores: np.ndarray) -> np.ndarray:
        return np.interp(scores, *self.curve)


@dataclass(frozen=True)
class Variables:
    """The variables of some columns of a matrix, in the order in which they are drawn."""

    each: list[Variable]

    @classmethod
    def learn(
        cls,
        matrix: np.ndarray,
        people: np.ndarray,
        min_people: int,
        columns: Collection[int],
        *,
        discrete: Collection[int] = (),
        nominal: Collection[int] = (),
        flags: Mapping[int, int] | None = None,
    ) -> "Variables":
        """Describe the columns. ``flags`` gives the column that is 1 where another is missing."""
        each: list[Variable] = []
        weights = even_weights(people, min_people)

        def add(column: int, category: float | None, gate: int | None, values: np.ndarray) -> bool:
            exact = column in discrete or column in nominal
            curve = learn_marginal(values, people, weights, min_people, exact)
            if curve is not None:
                each.append(Variable(column, category, gate, curve))
            return curve is not None

        for column in columns:
            values, flag = matrix[:, column].copy(), (flags or {}).get(column)
            gate = next((i for i, other in enumerate(each) if other.column == flag), None)
            for category in _asked(values) if column in nominal else ():
                answers = np.where(np.isnan(values), np.nan, values == category)
                if add(column, category, gate, answers):
                    values[values == category], gate = np.nan, len(each) - 1
            add(column, None, gate, values)
        return cls(each)

    def split(self, matrix: np.ndarray) -> np.ndarray:
        """Return the value of each variable in each row."""
        values = np.empty((len(matrix), len(self.each)), order="F")
        for own, variable in zip(values.T, self.each, strict=True):
            column = matrix[:, variable.column]
            own[:] = column if variable.category is None else column == variable.category
            own[np.isnan(column)] = np.nan
            if variable.gate is not None:
                own[values[:, variable.gate] != 0] = np.nan
        return values

    def scores(self, values: np.ndarray) -> Scores:
        scores = np.empty((3, *values.shape), dtype=np.float32)
        for j, variable in enumerate(self.each):
            scores[:, :, j] = variable.scores(values[:, j])
        return Scores(*scores)

    def values(self, scores: np.ndarray) -> np.ndarray:
        values = np.empty(scores.shape, order="F")
        for j, variable in enumerate(self.each):
            values[:, j] = variable.values(scores[:, j])
        return values

    def join(self, values: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        """Write the variables' values into their columns of a matrix, and return it."""
        for own, variable in zip(values.T, self.each, strict=True):
            if variable.category is None:
                np.copyto(matrix[:, variable.column], own, where=~np.isnan(own))
            else:
                matrix[own > 0.5, variable.column] = variable.category
        return matrix


def nominal_codes(matrix: np.ndarray, columns: list[int]) -> list[int]:
    """Return those of the columns whose numbers are codes of categories, such as activities.

    The sign is that the other columns differ by the code more than its order explains.
    """
    if not columns:
        return []
    ranks = pd.DataFrame(matrix[:: len(matrix) // _GLANCE + 1]).rank()
    ranks, nominal = ((ranks - ranks.mean()) / ranks.std()), []
    for column in columns:
        own = ranks[column].dropna()
        others = ranks.drop(columns=column).loc[own.index].fillna(0)
        explained = others.groupby(own).transform("mean").pow(2).mean().sum()
        by_order = others.mul(own, axis=0).mean().pow(2).sum()
        chance = own.nunique() * others.shape[1] / max(len(own), 1)
        nominal += [column] * bool(explained > 1.1 * by_order + 0.1 + 2 * chance)
    return nominal


def _asked(values: np.ndarray) -> list[float]:
    """Return the categories that get a question, commonest first. The last two need none."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    return distinct[np.argsort(-counts, kind="stable")][:-2][:_MOST_QUESTIONS].tolist()
