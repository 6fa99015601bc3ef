"""The model of people: their constants, first time, number of rows and random effects.

An estimate from a person's few rows has sampling error, and synthetic rows will add that error
again. So the model learns from posterior draws of the true effects, as multiple imputation does.
"""

from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg

from ..._data.sampling import Draws
from ..._table.column import Column
from ..._table.screening import screen_quantity
from .inputs import Settings
from .layout import Layout
from .regression import Context, SequentialRegression
from .rows import Course, People
from .series import Series
from .timeline import Places
from .variables import Variables

_FLAT = 0.3  # pulls the trend of a few rows that lie together towards 0
_LEAST_VARIANCE = 0.01  # of a true effect, relative to that of its sampling error
FEWEST_FOR_NETWORK = 400  # people
_NOISE, _MOST_NOISE = 0.1, 0.3  # see `regress`: for each variable per person, and at most


def draw_random_effects(
    course: Course,
    scores: np.ndarray,
    places: Places,
    series: Series,
    constants: np.ndarray,
    copies: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return ``copies`` draws of everybody's levels, trends and log spreads, stacked."""
    trending, spreading = course.trending, course.spreading
    progress = places.progress[:, None] * trending
    seen, residuals = _fit_lines(scores - course.basis(places) @ course.weights, progress, series)
    counts = np.where(seen.rows > 0, seen.rows, np.nan)
    free = np.maximum(counts - 1 - trending * (counts > 2), 0)
    variance = (seen.squares.sum(0) + 1e-6) / (np.nansum(free, 0) + 1e-6)
    filled = np.nan_to_num(residuals).astype(float)
    products = filled.T @ filled + 1e-9 * np.eye(filled.shape[1])
    correlation = products / np.sqrt(np.outer(*[np.diag(products)] * 2))
    # Autocorrelated rows carry less information, which inflates the variance of their mean.
    lag = np.nansum(residuals * series.before(residuals), 0) / np.diag(products)
    lag = lag.clip(0, 0.9) * trending.any()
    noise = variance * (1 + lag) / (1 - lag)
    spread = np.log((seen.squares + 0.3 * variance) / (free + 0.3)) / 2
    trend = np.where(counts > 1, seen.trend, np.nan)
    parts = [
        (seen.level, noise / counts, correlation, np.ones_like(trending)),
        (trend, noise / np.maximum(seen.leverage, 2 * _FLAT) + 0 * trend, correlation, trending),
        (spread, (1 + lag**2) / (1 - lag**2) / (2 * free + 2), correlation**2, spreading),
    ]
    rows = seen.rows.max(1, initial=1)
    return np.hstack(
        [
            _posterior(own[:, has], error[:, has], alike[has][:, has], rows, constants, copies, rng)
            for own, error, alike, has in parts
        ]
    )


class _Lines(NamedTuple):
    """For each person and variable, a straight line through their rows."""

    rows: np.ndarray
    level: np.ndarray
    trend: np.ndarray
    leverage: np.ndarray  # the sum of squares of the rows' progress
    squares: np.ndarray  # that of the residuals


def _fit_lines(
    values: np.ndarray, progress: np.ndarray, series: Series
) -> tuple[_Lines, np.ndarray]:
    """Return the lines, and the residuals. Where ``progress`` is 0, there is no trend."""
    when = series.centred(np.where(np.isnan(values), np.nan, progress))
    level, centred = series.means(values), series.centred(values)
    leverage = series.sums(when**2)
    trend = series.sums(centred * when) / (leverage + _FLAT * (leverage < 2 * _FLAT))
    residuals = centred - trend[series.people] * when
    squares = series.sums(residuals**2)
    return _Lines(series.counts(values), level, trend, leverage, squares), residuals


def _posterior(
    measured: np.ndarray,
    errors: np.ndarray,
    correlation: np.ndarray,
    rows: np.ndarray,
    constants: np.ndarray,
    copies: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Draw true values given measured ones, which have errors of these variances and correlations.

    The true ones are taken to be normal about a regression on the constants.
    """
    n_people, size = measured.shape
    if not size:
        return np.zeros((copies * n_people, 0))
    known = np.ma.masked_invalid(measured)
    stand_ins = known.mean(0).filled(0) + known.std(0).filled(0) * rng.normal(size=measured.shape)
    measured = np.where(known.mask, stand_ins, measured)
    X = np.column_stack([np.ones(n_people), constants[:, : n_people // 4]])
    expected = X @ np.linalg.lstsq(X, measured, rcond=1e-6)[0]
    sizes = np.sqrt(np.ma.masked_invalid(errors).mean(0).filled(1)) + 1e-4
    noise = (0.999 * correlation + 0.001 * np.eye(size)) * np.outer(sizes, sizes)
    off = measured - expected
    total, axes = linalg.eigh(off.T @ off / n_people, noise)  # along them the noise is white
    true, own = np.maximum(total - 1, _LEAST_VARIANCE), (1 / rows / np.mean(1 / rows))[:, None]
    trust = true / (true + own)
    drawn = trust * (off @ axes) + np.sqrt(trust * own) * rng.normal(size=(copies, *off.shape))
    return (expected + drawn @ (axes.T @ noise)).reshape(-1, size)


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
