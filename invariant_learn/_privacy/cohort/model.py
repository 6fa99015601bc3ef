"""The model of a cohort."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..._data.people import turns
from ..._data.randomness import Draws
from .settings import Settings


@dataclass(frozen=True)
class CohortModel:
    """A normal distribution for each column of numbers."""

    means: np.ndarray
    spreads: np.ndarray
    time: int | None
    n_rows: int
    n_people: int

    @classmethod
    def learn(cls, table: pd.DataFrame, people: np.ndarray, settings: Settings) -> "CohortModel":
        """Fit the model."""
        numbers = table.apply(pd.to_numeric, errors="coerce").astype(float)
        time = None if settings.time_column is None else table.columns.get_loc(settings.time_column)
        n_people = int(people.max()) + 1
        moments = numbers.mean().to_numpy(), numbers.std().to_numpy()
        return cls(*moments, time, len(table) // n_people, n_people)

    def sample(self, n_people: int, draws: Draws, verbose: bool) -> tuple[pd.DataFrame, np.ndarray]:
        """Return rows, and the person of each."""
        people = np.repeat(np.arange(n_people), self.n_rows)
        values = self.means + self.spreads * draws.normal(len(people), len(self.means))
        if self.time is not None:
            values[:, self.time] = turns(people)
        return pd.DataFrame(values), people

    def attributes(self) -> dict[str, Any]:
        """Return the estimator's public results."""
        return {"n_people_": self.n_people}
