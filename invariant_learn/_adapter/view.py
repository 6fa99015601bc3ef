"""A fitted classifier and a model of its training rows, which together read new rows."""

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from .._base.sklearn_api import take_rows
from .._base.wrapper import Inner, Recipe
from .._data.preprocessing import Preprocessor, chunks
from .._data.tables import Table, as_table, take
from .points import UNLABELLED, Points
from .population import Population

MAX_COLUMNS = 50_000
_BLOCK_VALUES = 2**22
_ROWS, _VALUES = 30_000, 2**24  # enough to learn a population from


def features(inner: Inner, X: Any) -> Table:
    """Return the table that reaches a fitted classifier, or for windows the one that it makes."""
    last, X = inner.last_step(X)
    if X.ndim > 2 and hasattr(last, "transform"):
        X = as_table(last.transform(X))
    return X if X.ndim == 2 else X.reshape(len(X), -1)


@dataclass(frozen=True)
class View:
    """Turns a table into `Points`."""

    inner: Inner
    preprocessor: Preprocessor
    population: Population

    @classmethod
    def learn(
        cls, inner: Inner, recipe: Recipe, rows: np.ndarray, rng: np.random.Generator
    ) -> "View":
        """Return the view through a model that was fitted on these rows."""
        width = features(inner, take_rows(recipe.X, rows[:1])).shape[1]
        if width > MAX_COLUMNS:
            raise ValueError(
                f"The classifier gets {width:,} columns, and GroupAdapter takes {MAX_COLUMNS:,}. "
                "Put a step that reduces them, such as TruncatedSVD, in a pipeline before it."
            )
        y, groups = (
            np.unique(c.codes[rows], False, True)[1] for c in (recipe.labels, recipe.groups)
        )
        kept = _spread(y, groups, int(np.clip(_VALUES // width, 1000, _ROWS)), rng)
        table = features(inner, take_rows(recipe.X, rows[kept]))
        preprocessor = Preprocessor.fit(table)
        scaled = preprocessor.transform(take(table, slice(None)))
        return cls(inner, preprocessor, Population.fit(scaled, y[kept], groups[kept]))

    def read(self, X: Any) -> Points:
        """Return X as unlabelled rows."""
        n_rows, *shape = X.shape if hasattr(X, "shape") else (len(X),)
        points = np.empty((n_rows, self.population.means.shape[1]), dtype=np.float32)
        proba = np.empty((n_rows, len(self.inner.classes)))
        step = max(_BLOCK_VALUES // prod(shape), 256)
        for start in range(0, n_rows, step):
            block = slice(start, start + step)
            rows = X if n_rows <= step else take_rows(X, np.arange(*block.indices(n_rows)))
            proba[block], table = self.inner.probabilities(rows), features(self.inner, rows)
            for part in chunks(table.shape[0], self.preprocessor.shape):
                scaled = self.preprocessor.transform(take(table, part))
                points[block][part] = self.population.project(scaled)
        return Points(points, proba, np.full(n_rows, UNLABELLED))


def _spread(y: np.ndarray, groups: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Return about ``size`` rows, taking 20 from each class of each group in turn."""
    rows = rng.permutation(len(y))
    y, groups = y[rows], rng.permutation(groups.max() + 1)[groups[rows]]
    turn = pd.Series(y).groupby([groups, y]).cumcount().to_numpy() // 20
    one_of_each_class = np.unique(y, return_index=True)[1]
    return rows[np.union1d(np.lexsort((groups, turn))[:size], one_of_each_class)]
