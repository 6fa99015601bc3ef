"""A fitted classifier and a model of its training rows, which together read new rows."""

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from .._base.sklearn_api import take_rows
from .._base.wrapping import group_columns, last_step, without
from .._data.preprocessing import Preprocessor, chunks
from .._data.tables import Table, as_table, take
from .._data.targets import positions_in
from .points import UNLABELLED, Points
from .population import Population

_BLOCK_VALUES = 2**22


def probabilities(estimator: Any, X: Table, classes: np.ndarray) -> np.ndarray:
    """Return the estimator's probabilities in the order of ``classes``."""
    order = positions_in(np.asarray(estimator.classes_), classes)
    return np.asarray(estimator.predict_proba(X), dtype=np.float64)[:, order]


def features(estimator: Any, X: Table) -> Table:
    """Return the table that reaches a fitted classifier, or for windows the one that it makes.

    So a column that a pipeline drops, such as a time stamp, plays no part in adaptation.
    """
    last, X = last_step(estimator, X)
    X = as_table(without(X, group_columns(last)))
    if X.ndim > 2 and hasattr(last, "transform"):
        X = as_table(last.transform(X))
    return X if X.ndim == 2 else X.reshape(len(X), -1)


@dataclass(frozen=True)
class View:
    """Turns a table into `Points`."""

    estimator: Any
    classes: np.ndarray
    preprocessor: Preprocessor
    population: Population

    def read(self, X: Table) -> Points:
        """Return X as unlabelled rows."""
        n_rows = X.shape[0]
        points = np.empty((n_rows, self.population.means.shape[1]), dtype=np.float32)
        proba = np.empty((n_rows, len(self.classes)))
        step = max(_BLOCK_VALUES // prod(X.shape[1:]), 256)
        for start in range(0, n_rows, step):
            block = slice(start, start + step)
            rows = X if n_rows <= step else take_rows(X, np.arange(*block.indices(n_rows)))
            proba[block] = probabilities(self.estimator, rows, self.classes)
            table = features(self.estimator, rows)
            for part in chunks(table.shape[0], self.preprocessor.shape):
                scaled = self.preprocessor.transform(take(table, part))
                points[block][part] = self.population.project(scaled)
        return Points(points, proba, np.full(n_rows, UNLABELLED))
