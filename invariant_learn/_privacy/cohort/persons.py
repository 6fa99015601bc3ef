"""What a person is before their rows: constants, a start, a number of rows, and traits."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ..._data.randomness import Draws
from ..table.column import Column
from ..table.screening import quantity
from .chain import Chain, Context
from .layout import Layout
from .rows import People
from .settings import Settings
from .variables import Variables

FEWEST_FOR_NETWORK = 400  # people
_NOISE, _MOST_NOISE = 0.1, 0.3


@dataclass(frozen=True)
class PersonModel:
    """A chain over the columns of a matrix: the encoded ones, the start, the length, the traits."""

    chain: Chain
    width: int
    n_traits: int
    start: Column
    length: Column

    @classmethod
    def learn(
        cls,
        layout: Layout,
        known: np.ndarray,
        traits: np.ndarray,
        rng: np.random.Generator,
        settings: Settings,
    ) -> tuple["PersonModel", People]:
        """Fit to each person's encoded row, start and length, and to several draws of their traits.

        Also return each of those draws as the model of the rows will see it.
        """
        n_people, least, width = len(known), settings.min_people, layout.width
        copies = len(traits) // n_people
        real = np.tile(np.arange(n_people), copies)
        matrix = np.hstack([known[real], traits])
        variables = layout.variables(matrix, real, least, layout.constants)
        scores = variables.scores(variables.split(matrix))
        context, rows = Context.empty(*scores.mean.shape), rng.permutation(len(real))
        # With few people for so many variables, an exact fit would be to those people themselves.
        noise = min(_NOISE * len(variables.each) / n_people, _MOST_NOISE)
        chain = Chain.learn(variables, scores, context, rows, copies, noise)
        if n_people >= FEWEST_FOR_NETWORK:
            chain = replace(
                chain, refined=chain.refinement(scores, context, rows, real, rng, settings)
            )
        start, length = (quantity(pd.Series(c), real[:n_people], least)[0] for c in known.T[width:])
        self = cls(chain, width, traits.shape[1], start, length)
        return self, self._people(matrix, scores.mean)

    def sample(self, n_people: int, draws: Draws) -> People:
        variables = self.chain.variables
        scores = self.chain.sample(Context.empty(n_people, len(variables.each)), draws)
        matrix = np.full((n_people, self.width + 2 + self.n_traits), np.nan)
        variables.join(variables.values(scores), matrix)
        for i, column in enumerate((self.start, self.length), self.width):
            matrix[:, i] = column.settle(matrix[:, i])
        return self._people(matrix, scores)

    def _people(self, matrix: np.ndarray, scores: np.ndarray) -> People:
        encoded, (start, length), traits = np.split(matrix.T, [self.width, self.width + 2])
        traits = np.ascontiguousarray(traits.T, dtype=np.float32)
        return People(encoded.T, np.nan_to_num(scores), traits, start, length.astype(int))


def constant_scores(layout: Layout, known: np.ndarray, least: int) -> np.ndarray:
    """Return the scores of people's constants, start and length, without those that all share."""
    variables: Variables = layout.variables(known, np.arange(len(known)), least, layout.constants)
    scores = np.nan_to_num(variables.scores(variables.split(known)).mean)
    return scores[:, np.ptp(scores, axis=0) > 0]
