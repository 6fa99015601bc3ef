"""Turn a user's rows into points of the population model, and keep a bounded sample of them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from .._base.sklearn_api import take_rows
from .._base.wrapper import FitSpec, FittedEstimator
from .._data.preprocessing import Preprocessor, chunks
from .._data.tables import Table, as_table, take
from .population import Population

MAX_SAMPLE = 2000
UNLABELLED = -1
# In float32, a network or a PCA rounds a row differently in each batch: less than this per axis.
ROUNDING = 3e-5
MAX_COLUMNS = 50_000
_BLOCK_VALUES = 2**22
_ROWS, _VALUES = 30_000, 2**24  # enough to learn a population from


@dataclass(frozen=True)
class Points:
    """Rows as points of a `Population`, with the inner model's probabilities and any label codes.

    A regressor's points lie in a `RankSpace`. They have no probabilities, and their labels are
    residuals, or NaN where there is none.
    """

    points: np.ndarray
    proba: np.ndarray
    labels: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: np.ndarray | slice) -> "Points":
        return Points(self.points[rows], self.proba[rows], self.labels[rows])

    def __add__(self, other: "Points") -> "Points":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Points(*(np.concatenate(pair) for pair in pairs))

    @property
    def labelled(self) -> np.ndarray:
        is_code = self.labels.dtype.kind != "f"
        return self.labels != UNLABELLED if is_code else ~np.isnan(self.labels)

    def keys(self) -> np.ndarray:
        """Return a number for each row that looks random and depends on its values alone.

        It is not a hash, so that rounding in the inner model's features hardly moves it.
        """
        direction = np.sqrt(np.arange(self.points.shape[1]) + np.pi)
        # Unlike a matrix product, this adds up every row in the same order.
        parts = np.array_split(self.points, len(self) // 2**14 + 1)
        return 16 * np.concatenate([(part * direction).sum(1) for part in parts]) % 1

    def sample(self) -> "Points":
        """Return at most ``MAX_SAMPLE`` distinct rows, the labelled ones first.

        The rows with the smallest keys are kept. So neither the order of the rows nor the
        pieces in which they arrived make a difference, except that a row's last label counts.
        """
        keys, labelled = self.keys(), self.labelled
        order = np.lexsort((-np.cumsum(labelled) * labelled, keys))
        order = order[np.diff(keys[order], prepend=-1) > 0]
        return self[order[np.argsort(~labelled[order], kind="stable")][:MAX_SAMPLE]]

    def aligned(self) -> "Points":
        """Make each row that differs from a labelled row only by rounding equal to that row."""
        labelled, points = self[self.labelled].sample().points, self.points.copy()
        near = KDTree(labelled).query_ball_point(points, ROUNDING * points.shape[1])
        for row in np.flatnonzero(near):
            points[row] = labelled[min(near[row])]
        return replace(self, points=points)


@dataclass(frozen=True)
class Projector:
    """Turns a user's rows into `Points`, through the inner model and a `Population`."""

    inner: FittedEstimator
    preprocessor: Preprocessor
    population: Population

    @classmethod
    def learn(
        cls, inner: FittedEstimator, spec: FitSpec, rows: np.ndarray, rng: np.random.Generator
    ) -> "Projector":
        """Fit the scaling and the population to the ``rows`` that ``inner`` was fitted on."""
        size = sample_size(inner, take_rows(spec.X, rows[:1]))
        y, groups = (np.unique(c.codes[rows], False, True)[1] for c in (spec.labels, spec.groups))
        kept = _stratified_sample(y, groups, size, rng)
        table = features(inner, take_rows(spec.X, rows[kept]))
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


def features(inner: FittedEstimator, X: Any) -> Table:
    """Return the table that a model's last step gets or, for windows, that step's features."""
    last, X = inner.last_step(X)
    if X.ndim > 2 and hasattr(last, "transform"):
        X = as_table(last.transform(X))
    return X if X.ndim == 2 else X.reshape(len(X), -1)


def sample_size(inner: FittedEstimator, row: Any) -> int:
    """Return how many rows of this width to learn from. Refuse a table that is too wide."""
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


def scaled(inner: FittedEstimator, preprocessor: Preprocessor, X: Any) -> Iterator[np.ndarray]:
    """Yield the scaled `features` of X, a chunk at a time."""
    table = features(inner, X)
    for part in chunks(table.shape[0], preprocessor.shape):
        yield preprocessor.transform(take(table, part))


def _stratified_sample(
    y: np.ndarray, groups: np.ndarray, size: int, rng: np.random.Generator
) -> np.ndarray:
    """Return about ``size`` rows, taking 20 from each class of each group in turn."""
    rows = rng.permutation(len(y))
    y, groups = y[rows], rng.permutation(groups.max() + 1)[groups[rows]]
    batch = pd.Series(y).groupby([groups, y]).cumcount().to_numpy() // 20
    one_of_each_class = np.unique(y, return_index=True)[1]
    return rows[np.union1d(np.lexsort((groups, batch))[:size], one_of_each_class)]
