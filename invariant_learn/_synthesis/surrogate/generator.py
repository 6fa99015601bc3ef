"""Learn a Gaussian copula for each stratum, draw rows from it, and match them to real rows.

A copula is a distribution for each column, and the correlations of their normal scores. Drawing
reads no real row. Matching only reorders the draws that a person was already given.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import solve_triangular
from scipy.optimize import linear_sum_assignment
from sklearn.covariance import ledoit_wolf_shrinkage

from ..._data.people import even_weights, group_indices
from ..._data.sampling import normal
from ..._table.column import learn_marginal, normal_scores
from ..._table.schema import ReleaseSchema

_MANY_PEOPLE = 25  # beyond so many, a stratum's covariance between people is blurred less and less
_TRIAL_ROWS = 8000  # drawn to see how far the whole table's correlations are off
_MIN_EIGENVALUE = 1e-3

_BATCH_VALUES = 2**19
_BLOCK = 256  # assignment is cubic, so a person's rows of a stratum are matched so many at a time


@dataclass(frozen=True)
class Generator:
    """For each stratum, each column's curve (see column.py) and a root of the correlations."""

    curves: list[list[np.ndarray]]
    factors: list[np.ndarray]

    @classmethod
    def learn(
        cls,
        rows: np.ndarray,
        people: np.ndarray,
        strata: np.ndarray,
        schema: ReleaseSchema,
        min_people: int,
        rng: np.random.Generator,
        advance: Callable[[], Any],
    ) -> "Generator":
        """Learn from encoded rows. Each stratum, numbered from 0, has ``min_people`` or more."""
        discrete, lowest = schema.discrete, schema.limits[0]

        def curve(column: int, part: Any, weights: np.ndarray) -> np.ndarray | None:
            values = rows[part, column]
            return learn_marginal(values, people[part], weights, min_people, discrete[column])

        @cache
        def pooled(column: int) -> np.ndarray:
            of_all = curve(column, slice(None), even_weights(people, min_people))
            return np.array([[0], [lowest[column]]]) if of_all is None else of_all

        curves, covariances, weights = [], [], np.empty(len(rows))
        for part in group_indices(strata):
            row_weights = even_weights(people[part], min_people)
            stratum_curves = [curve(column, part, row_weights) for column in range(rows.shape[1])]
            curves.append([pooled(i) if c is None else c for i, c in enumerate(stratum_curves)])
            scores = np.column_stack(
                [normal_scores(values, row_weights) for values in rows[part].T]
            )
            covariances.append(_Covariance.of(scores, people[part], row_weights))
            weights[part] = row_weights * len(part)
            advance()
        between = np.mean([part.between for part in covariances], axis=0)
        correlations = [part.blurred(between) for part in covariances]
        shares = np.bincount(strata) / len(strata)
        wanted = _associations(rows.clip(*schema.limits), weights)
        for _ in range(2):
            trial = cls(curves, [_factor(c) for c in correlations])
            correlations = trial._corrected(correlations, wanted, shares, schema, rng)
        identity = np.eye(rows.shape[1])
        pairs = zip(correlations, covariances, strict=True)
        return cls(curves, [_factor(c + part.shrinkage * (identity - c)) for c, part in pairs])

    def draw(self, stratum: int, noise: np.ndarray) -> np.ndarray:
        """Turn rows of standard normal noise into encoded rows, which the schema postprocesses."""
        columns = self.factors[stratum] @ _moment_matched(noise).T
        for values, curve in zip(columns, self.curves[stratum], strict=True):
            values[:] = np.interp(values, *curve)
        return columns.T

    def _corrected(
        self,
        correlations: list[np.ndarray],
        wanted: np.ndarray,
        shares: np.ndarray,
        schema: ReleaseSchema,
        rng: np.random.Generator,
    ) -> list[np.ndarray]:
        """Move the strata's correlations so that those of the whole table come out right.

        Ties, skew, blurring and rules all shift them. A stratum moves more for a pair of columns
        the more of their variance it holds.
        """
        sizes = np.maximum(shares * _TRIAL_ROWS, 50).astype(int)
        parts = [self.draw(i, rng.standard_normal((n, len(wanted)))) for i, n in enumerate(sizes)]
        released = schema.to_model_scale(schema.postprocess(np.vstack(parts)))
        error = wanted - _associations(released, (shares / sizes).repeat(sizes))
        trial = np.vstack(parts := [part.clip(*schema.limits) for part in parts])
        error[~np.isfinite(error)] = 0
        spreads = np.nan_to_num([_divide_or_zero(part.std(0), trial.std(0)) for part in parts])
        error /= (spreads.T**2 * shares) @ spreads**2 + 0.02
        return [
            (old + error * np.outer(spread, spread)).clip(-1, 1)
            for old, spread in zip(correlations, spreads, strict=True)
        ]


@dataclass(frozen=True)
class _Covariance:
    """A stratum's covariance, as its parts within and between people."""

    within: np.ndarray
    between: np.ndarray
    n_people: int
    shrinkage: float  # of the correlations towards none, when rows are few for the columns

    @classmethod
    def of(cls, scores: np.ndarray, people: np.ndarray, weights: np.ndarray) -> "_Covariance":
        weighted = scores * weights[:, None]
        totals = pd.DataFrame(weighted).groupby(people).sum().to_numpy()
        mass = pd.Series(weights).groupby(people).sum().to_numpy()
        between = (totals.T / mass) @ totals
        width = min(1, scores.shape[1] / len(scores)) ** 2
        shrinkage = ledoit_wolf_shrinkage(scores, assume_centered=True) if width > 0.01 else 0
        return cls(weighted.T @ scores - between, between, len(mass), float(shrinkage * width))

    def blurred(self, pooled: np.ndarray) -> np.ndarray:
        """Return correlations that do not show where this stratum's few people lie.

        The means of a few people span a few directions, and rows drawn only along those would show
        who took part. So the first principal direction is kept. The others are replaced by the mean
        of the correlations within people and of those between people in all strata (``pooled``).
        """
        values, vectors = np.linalg.eigh(self.between)
        rest = self.between - values[-1] * np.outer(vectors[:, -1], vectors[:, -1])
        scale = np.sqrt(rest.diagonal().clip(0))
        generic = (_correlations(self.within) + _correlations(pooled)) / 2 * np.outer(scale, scale)
        share = min(1, _MANY_PEOPLE / self.n_people)
        return _correlations(self.within + self.between + share * (generic - rest))


def draws(
    generator: Generator, schema: ReleaseSchema, strata: np.ndarray, order: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield batches of positions, each with as many fresh rows of their stratum.

    No real row comes in here. That is the guarantee: whatever follows only reorders the draws.
    """
    width = len(schema.discrete)
    for part in group_indices(strata[order]):
        for batch in np.array_split(
            order[part], -(-len(part) // max(_BLOCK, _BATCH_VALUES // width))
        ):
            drawn = generator.draw(strata[batch[0]], normal(len(batch), width))
            yield batch, schema.postprocess(drawn)


def match_rows(real: np.ndarray, drawn: np.ndarray, people: np.ndarray) -> np.ndarray:
    """Return the order of the draws that best follows each person's rows. None changes owner."""
    order = np.arange(len(real))
    for rows in group_indices(people):
        for block in np.array_split(rows, -(-len(rows) // _BLOCK)) if len(rows) > 1 else ():
            agreement = _standardised(real[block]) @ _standardised(drawn[block]).T
            order[block] = block[linear_sum_assignment(_assignment_cost(agreement))[1]]
    return order


def _standardised(rows: np.ndarray) -> np.ndarray:
    """Return columns that are centred and of length 1, with 0 for a missing value."""
    missing = np.isnan(rows)
    rows = np.where(missing, 0, rows)
    rows -= rows.sum(0) / np.maximum((~missing).sum(0), 1)
    rows[missing] = 0
    rows /= np.abs(rows).max(0).clip(1e-300)  # or squares may overflow
    return rows / np.linalg.norm(rows, axis=0).clip(1e-300)


def _assignment_cost(agreement: np.ndarray) -> np.ndarray:
    """Return costs with the same best assignment, which the solver finds sooner."""
    return agreement.max(0) - agreement


def _moment_matched(noise: np.ndarray) -> np.ndarray:
    """Give the leading columns exactly the moments of a standard normal, if rows are enough.

    A small table then has the model's correlations without sampling error. The rows stay
    exchangeable, so that who gets which is still pure chance.
    """
    if len(noise) >= 50:
        leading = noise[:, : len(noise) // 2]
        leading -= leading.mean(0)
        root = np.linalg.cholesky(leading.T @ leading / len(noise))
        leading[:] = solve_triangular(root, leading.T, lower=True).T
    return noise


def _associations(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the mean of the linear and the rank correlations, over the values that are there."""
    weights, correlations = weights / weights.sum(), np.zeros((rows.shape[1],) * 2)
    present = ~np.isnan(rows) * np.sqrt(weights)[:, None]
    together = present.T @ present
    for ranked in (False, True):
        values = np.nan_to_num(_ranks(rows) if ranked else rows)
        values -= _divide_or_zero(weights @ values, together.diagonal())
        values *= present
        values /= np.abs(values).max(0).clip(1e-300)
        correlations += _correlations(_divide_or_zero(values.T @ values, together)) / 2
    varies = np.fmax.reduce(rows) > np.fmin.reduce(rows)
    return np.where(np.outer(varies, varies), correlations.clip(-1, 1), np.nan)


def _ranks(rows: np.ndarray) -> np.ndarray:
    """Return what pandas' ``rank`` does, in a third of the time."""
    ranks = np.full(rows.shape[::-1], np.nan)
    for column_ranks, values in zip(ranks, np.ascontiguousarray(rows.T), strict=True):
        present = ~np.isnan(values)
        _, codes, counts = np.unique(values[present], return_inverse=True, return_counts=True)
        column_ranks[present] = (counts.cumsum() - (counts - 1) / 2)[codes]
    return ranks.T


def _factor(correlations: np.ndarray) -> np.ndarray:
    """Return a square root with rows of length 1, and its most important columns first."""
    values, vectors = np.linalg.eigh(correlations)
    root = (vectors * np.sqrt(values.clip(_MIN_EIGENVALUE)))[:, ::-1]
    return root / np.linalg.norm(root, axis=1, keepdims=True)


def _correlations(covariance: np.ndarray) -> np.ndarray:
    """Return the correlations. A column that does not vary has none."""
    scale = np.sqrt(np.where(covariance.diagonal() > 1e-12, covariance.diagonal(), 0))
    correlations = _divide_or_zero(covariance, np.outer(scale, scale))
    np.fill_diagonal(correlations, 1)
    return correlations


def _divide_or_zero(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return top / np.where(bottom > 0, bottom, np.inf)
