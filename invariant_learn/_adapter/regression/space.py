"""Where a row lies, for deciding which of a person's labelled rows are like it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.utils.extmath import randomized_svd

from ..._base.wrapper import Inner
from ..._data.preprocessing import Preprocessor
from ..._data.tables import take
from ..view import blocks, features, scaled

_MAX_COLUMNS, _N_AXES = 100, 32  # a wider table is reduced to its principal axes
_N_KNOTS, _DECIMALS = 33, 3  # knots lie apart, so that rounding hardly moves a rank


@dataclass(frozen=True)
class Space:
    """A point is a row's scaled columns and then its scaled prediction.

    Distances are taken between the ranks of points, so that a skewed column counts as others do.
    """

    preprocessor: Preprocessor
    projection: np.ndarray | None
    centre: float
    spread: float
    knots: list[np.ndarray]
    ranks: list[np.ndarray]  # at the knots, from -0.5 to 0.5

    @classmethod
    def learn(cls, inner: Inner, X: Any) -> "Space":
        """Return the space of a model, from a sample of its training rows."""
        table, predicted = features(inner, X), inner.predictions(X)
        preprocessor, projection = Preprocessor.fit(table), None
        if preprocessor.shape[0] > _MAX_COLUMNS:
            values = preprocessor.transform(take(table, slice(None)))
            projection = randomized_svd(values - values.mean(0), _N_AXES, random_state=0)[2].T
        centre, spread = float(predicted.mean()), float(predicted.std())
        spread = spread if spread > 1e-6 * abs(centre) else max(abs(centre), 1)  # not rounding
        space = cls(preprocessor, projection, centre, spread, [], [])
        knots, ranks = [], []
        for column in np.sort(space.read(inner, X)[0].astype(float).round(_DECIMALS), axis=0).T:
            at = np.unique(np.quantile(column, np.linspace(0, 1, _N_KNOTS), method="nearest"))
            below = np.searchsorted(column, at) + np.searchsorted(column, at, "right")
            knots.append(at)
            ranks.append(below / (2 * len(column)) - 0.5)
        return replace(space, knots=knots, ranks=ranks)

    def read(self, inner: Inner, X: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return the points of X, and the model's predictions."""
        columns, predictions = [], []
        for rows in blocks(X):
            predictions.append(inner.predictions(rows))
            for values in scaled(inner, self.preprocessor, rows):
                values = values if self.projection is None else values @ self.projection
                columns.append(values.astype(np.float32))
        predicted = np.concatenate(predictions)
        last = ((predicted - self.centre) / self.spread).astype(np.float32)
        return np.column_stack([np.concatenate(columns), last]), predicted

    def ranked(self, points: np.ndarray) -> np.ndarray:
        """Return each coordinate as its rank among the training rows."""
        each = zip(points.T, self.knots, self.ranks, strict=True)
        return np.column_stack([np.interp(*arguments) for arguments in each])
