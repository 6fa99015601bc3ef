"""A fitted classifier and a model of its training rows, which together read new rows."""

from collections.abc import Iterator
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
    """Return the table that reaches a fitted model, or for windows the one that it makes."""
    last, X = inner.last_step(X)
    if X.ndim > 2 and hasattr(last, "transform"):
        X = as_table(last.transform(X))
    return X if X.ndim == 2 else X.reshape(len(X), -1)


def sample_size(inner: Inner, row: Any) -> int:
    """Return how many rows like this one are enough to learn from, or refuse it as too wide."""
    width = features(inner, row).shape[1]
    if width > MAX_COLUMNS:
        raise ValueError(
            f"The inner model gets {width:,} columns, and GroupAdapter takes {MAX_COLUMNS:,}. "
            "Put a step that reduces them, such as TruncatedSVD, in a pipeline before it."
        )
    return int(np.clip(_VALUES // width, 1000, _ROWS))


def blocks(X: Any) -> Iterator[Any]:
    """Yield the rows of X in blocks that a model can take at once."""
    n_rows, *shape = X.shape if hasattr(X, "shape") else (len(X),)
    step = max(_BLOCK_VALUES // prod(shape), 256)
    for start in range(0, n_rows, step):
        yield X if n_rows <= step else take_rows(X, np.arange(start, min(start + step, n_rows)))


def scaled(inner: Inner, preprocessor: Preprocessor, X: Any) -> Iterator[np.ndarray]:
    """Yield the scaled `features` of X, a chunk at a time."""
    table = features(inner, X)
    for part in chunks(table.shape[0], preprocessor.shape):
        yield preprocessor.transform(take(table, part))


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
        size = sample_size(inner, take_rows(recipe.X, rows[:1]))
        y, groups = (
            np.unique(c.codes[rows], False, True)[1] for c in (recipe.labels, recipe.groups)
        )
        kept = _spread(y, groups, size, rng)
        table = features(inner, take_rows(recipe.X, rows[kept]))
        preprocessor = Preprocessor.fit(table)
        values = preprocessor.transform(take(table, slice(None)))
        return cls(inner, preprocessor, Population.fit(values, y[kept], groups[kept]))

    def read(self, X: Any) -> Points:
        """Return X as unlabelled rows."""
        points, proba = list[np.ndarray](), []
        for rows in blocks(X):
            proba.append(self.inner.probabilities(rows))
            points += map(self.population.project, scaled(self.inner, self.preprocessor, rows))
        unlabelled = np.full(sum(map(len, proba)), UNLABELLED)
        return Points(np.concatenate(points), np.concatenate(proba), unlabelled)


def _spread(y: np.ndarray, groups: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Return about ``size`` rows, taking 20 from each class of each group in turn."""
    rows = rng.permutation(len(y))
    y, groups = y[rows], rng.permutation(groups.max() + 1)[groups[rows]]
    turn = pd.Series(y).groupby([groups, y]).cumcount().to_numpy() // 20
    one_of_each_class = np.unique(y, return_index=True)[1]
    return rows[np.union1d(np.lexsort((groups, turn))[:size], one_of_each_class)]
