"""The model of people: their constants, first time, number of rows and random effects."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import pandas as pd

from ..._data.sampling import Draws
from ..._table.column import Column
from ..._table.screening import screen_quantity
from .inputs import Settings
from .layout import Layout
from .regression import Context, SequentialRegression
from .rows import People
from .variables import Variables

FEWEST_FOR_NETWORK = 400  # people
_NOISE, _MOST_NOISE = 0.1, 0.3  # see `regress`: for each variable per person, and at most


@dataclass(frozen=True)
class PersonModel:
    """A sequential regression of the constants, the start, the length and the random effects."""

    regressions: SequentialRegression
    width: int  # the number of encoded columns
    n_effects: int
    start: Column
    length: Column

    _renamed: ClassVar = {"chain": "regressions", "n_traits": "n_effects"}

    @classmethod
    def learn(
        cls,
        layout: Layout,
        known: np.ndarray,
        effects: np.ndarray,
        rng: np.random.Generator,
        settings: Settings,
    ) -> tuple["PersonModel", People]:
        """Fit to each person's encoded row, start and length, and to draws of their effects.

        Also return each of those draws as the model of the rows will see it.
        """
        n_people, min_people, width = len(known), settings.min_people, layout.width
        copies = len(effects) // n_people
        real = np.tile(np.arange(n_people), copies)
        matrix = np.hstack([known[real], effects])
        variables = layout.variables(matrix, real, min_people, layout.constants)
        scores = variables.scores(variables.split(matrix))
        context, rows = Context.empty(*scores.mean.shape), rng.permutation(len(real))
        # With few people for so many variables, an exact fit would be to those people themselves.
        noise = min(_NOISE * len(variables.each) / n_people, _MOST_NOISE)
        regressions = SequentialRegression.learn(variables, scores, context, rows, copies, noise)
        if n_people >= FEWEST_FOR_NETWORK:
            regressions = replace(
                regressions,
                refined=regressions.refinement(scores, context, rows, real, rng, settings),
            )
        start, length = (
            screen_quantity(pd.Series(c), real[:n_people], min_people)[0] for c in known.T[width:]
        )
        self = cls(regressions, width, effects.shape[1], start, length)
        return self, self._people(matrix, scores.mean)

    def sample(self, n_people: int, draws: Draws) -> People:
        variables = self.regressions.variables
        scores = self.regressions.sample(Context.empty(n_people, len(variables.each)), draws)
        matrix = np.full((n_people, self.width + 2 + self.n_effects), np.nan)
        variables.join(variables.values(scores), matrix)
        for i, column in enumerate((self.start, self.length), self.width):
            matrix[:, i] = column.postprocess(matrix[:, i])
        return self._people(matrix, scores)

    def _people(self, matrix: np.ndarray, scores: np.ndarray) -> People:
        encoded, (start, length), effects = np.split(matrix.T, [self.width, self.width + 2])
        effects = np.ascontiguousarray(effects.T, dtype=np.float32)
        return People(encoded.T, np.nan_to_num(scores), effects, start, length.astype(int))


def constant_scores(layout: Layout, known: np.ndarray, min_people: int) -> np.ndarray:
    """Return the scores of people's constants, start and length, without those that all share."""
    variables: Variables = layout.variables(
        known, np.arange(len(known)), min_people, layout.constants
    )
    scores = np.nan_to_num(variables.scores(variables.split(known)).mean)
    return scores[:, np.ptp(scores, axis=0) > 0]
