"""Choose each measurement, and fit the copula to its noisy result. This sees no real row.

The three steps run in order, and each asks its questions in terms of the noisy answers before it:
the form of the columns, their distributions, and the dependence among them.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ..._data.sampling import Draws
from ..cohort.series import Series
from ..cohort.variables import Variables
from . import vectors
from .budget import UNIT
from .copula import (
    Copula,
    Histogram,
    is_faint,
    nearest_correlations,
    unknown_histograms,
    variables_of,
)
from .domain import Declared
from .measurements import total
from .vectors import MOST_READ, NORMAL, Moments, Ranks, Shape, Statistic

# From a measurement's name and statistic to its noisy mean over people, and the noise's scale.
Measure = Callable[[str, Statistic], tuple[np.ndarray, float]]

_TRIAL_VALUES, _TRIAL_PEOPLE, _TRIALS = 600_000, (500, 5000), 6
_ALIKE = 0.25  # about how often two rows of one person lie in one bin
# The variance of a person's moment, besides chance. Too little would clip the telling people.
_PERSISTENCE, _WITHIN, _BETWEEN = 0.2, 0.25, 0.45
_GAIN = 1.3  # moments move less than the copula does
_USUAL, _SPARE = 0.85, 0.05  # of a histogram's usual square norm, and what each column adds
_MOST_ARMS, _ARM_LEVELS, _COURSE_WEIGHT = 6, 4, 0.5
_MOST_VISITS = 12  # of a schedule in which each visit may have an effect of its own
_ALTERNATING = 1.15  # a variance within people that independent rows do not reach
_GAP_WEIGHT = 0.6  # whether a value is missing matters less than the value


def fit_shape(
    measure: Measure, domain: list[Declared], constants: list[int] | None, time: int | None
) -> Shape:
    """Find the step that each column is rounded to, and the constants unless they are stated."""
    steps = [(i, step) for i, own in enumerate(domain) for step in own.coarser]
    unknown = [i for i in range(len(domain)) if i != time and constants is None]
    centred_shares, noise = measure("form", vectors.form(steps, unknown, time))
    shares, domain = centred_shares + 0.5, list(domain)
    if time is not None:
        shares, repeating = shares[:-1], shares[-1]
        if repeating > 0.25 + 6 * noise:
            raise ValueError(
                "Many people have several rows at one visit of the time_column, and with epsilon "
                "an invented person has one. Give each of those rows columns of its own, or pass "
                "a finer time. This fit has spent 6% of its budget."
            )
    for (i, step), share in zip(steps, shares, strict=False):
        # In doubt, take a step that leaves many values.
        fine = np.ptp(domain[i].limits) >= 10 * step
        if domain[i].coarser and share < (max(0.15, 2.5 * noise) if fine else 0.5 - 2 * noise):
            domain[i] = domain[i].coarsened(step)
    if constants is None:
        changing = zip(unknown, shares[len(steps) :], strict=True)
        constants = [i for i, share in changing if share < min(0.05 + 3 * noise, 0.6 - 2 * noise)]
    return Shape(domain, constants, time)


def fit_histograms(measure: Measure, shape: Shape) -> dict[int, Histogram]:
    """Estimate each column's distribution in three rounds, with finer bins where its values lie."""
    histograms = unknown_histograms(shape)
    for step in 1, 2, 3:
        bins = {i: own.bins() for i, own in histograms.items()}
        expected = {i: own.expected(bins[i]) * (step > 1) for i, own in histograms.items()}
        # People differ from what is expected by less than they could, so less noise hides them.
        lengths = histograms[len(shape.domain)]
        alike = _ALIKE + (1 - _ALIKE) * lengths.shares @ (1 / (lengths.firsts + 1))
        squares = [
            (1 - own[:-1] @ own[:-1]) * (alike if i in shape.varying else 1)
            for i, own in expected.items()
        ]
        centre = np.concatenate(list(expected.values()))
        bound = np.sqrt(_USUAL * sum(squares) + _SPARE * len(bins))
        noisy, noise = measure(
            f"distributions {step}", vectors.histograms(shape, bins, centre, bound)
        )
        parts = np.split(noisy + centre, np.cumsum([len(own) for own in expected.values()]))
        histograms = {
            i: histograms[i].updated(bins[i], p, noise) for i, p in zip(bins, parts, strict=False)
        }
    return histograms


def fit_copula(
    measure: Measure, shape: Shape, histograms: dict[int, Histogram], seed: int
) -> Copula:
    """Adjust a copula until people drawn from it give the noisy moments.

    This simulated method of moments makes up for clipping, ties, gaps and short series, which all
    weaken a moment.
    """
    of_people, of_rows = (
        variables_of(shape, columns, histograms) for columns in (shape.personal, shape.varying)
    )
    moments = Moments(shape, Ranks.of(of_people, NORMAL), Ranks.of(of_rows, NORMAL))
    n_own, size = len(of_people.each), len(of_rows.each)
    half, none = np.full(size, 0.5), np.zeros(size)
    copula = Copula(of_people, of_rows, np.eye(n_own + size), np.eye(size), half, none, none)
    lengths = copula.lengths(shape, copula.people(500, Draws(seed))).clip(max=MOST_READ)
    chance = float(np.mean(1 / lengths))  # the variance of a mean of a person's rows
    n_trial = int(np.clip(_TRIAL_VALUES / (size + 2) / lengths.mean(), *_TRIAL_PEOPLE))

    persistence = moments.statistic(
        vectors.persistence, 3 * size, _bound(3 * size, chance + _PERSISTENCE)
    )
    wanted, noise = measure("persistence", persistence)
    wanted = wanted / (1 + (noise / 0.25) ** 2)
    own = (wanted[:size] + 0.5).clip(0.1, 0.95)  # the variance within a person
    weights = np.append(_weights(shape, of_people), _weights(shape, of_rows))
    spreads = np.sqrt(np.append(np.ones(n_own), 1 - own + own * chance)) / weights
    of_within = partial(vectors.within, np.sqrt(own) / weights[n_own:])
    within = _Products.of(
        measure, "within", moments, of_within, _pairs(weights[n_own:]), chance + _WITHIN
    )
    # The arms' courses are measured together with the pairs, and so share their budget.
    arms = _arms(shape, of_people) if size else []
    timed, usual_length = shape.time is not None, round(np.quantile(lengths, 0.8))
    n_visits = usual_length if timed and 2 <= usual_length <= _MOST_VISITS else 0
    of_contrasts = np.outer(_contrast_weights(n_visits), weights[n_own:])
    course_scales = np.sqrt(1.5 * own * chance) / of_contrasts
    course_weights = np.tile(of_contrasts.ravel(), (len(arms) + 1) * timed)

    def of_between(*ranks: Any) -> np.ndarray:
        courses = [vectors.courses(arms, n_visits, course_scales, *ranks)] if timed else []
        return np.hstack([vectors.between(spreads, *ranks), *courses])

    n_pairs, products = len(_pairs(weights)), np.append(_pairs(weights), course_weights)
    between = _Products.of(measure, "between", moments, of_between, products, _BETWEEN)
    by_arm = np.zeros((len(arms) + 1, *of_contrasts.shape))
    copula = replace(copula, arms=arms, by_arm=by_arm if timed else None, n_visits=n_visits)
    wanted_variance = wanted[:size] + 0.5

    for _ in range(_TRIALS):
        draws = Draws(seed)
        ticks, series = copula.rows(shape, copula.people(n_trial, draws), draws, MOST_READ)
        values = np.column_stack(
            [own.as_read(t) for own, t in zip(shape.domain, ticks.T, strict=True)]
        )
        error = partial(_error, values, series)
        variance, lag, trend = np.split(error(persistence, wanted), 3)
        off = between.error(error)
        if timed:
            change = (off[n_pairs:] * course_weights).reshape(by_arm.shape) * course_scales
            change[-1, 0] = 0  # everybody's straight line is the trend
            by_arm = (by_arm + change).clip(-1, 1)
        # A crossover's treatment alternates more than the copula's can. Its products with other
        # variables shrink with its variance, which keeps the regressions on it.
        alternates = wanted_variance > _ALTERNATING + 2 * noise
        reached = np.where(alternates, 1 - variance.clip(0) / wanted_variance.clip(1), 1)
        copula = replace(
            copula,
            steadiness=(copula.steadiness - _GAIN * variance).clip(0, 0.98),
            lag=(copula.lag + lag / own).clip(-0.5, 0.98) * timed,
            trend=(copula.trend + _GAIN * trend).clip(-2, 2) * timed,
            within=_moved(copula.within, within.error(error, _pairs(reached))),
            between=_moved(copula.between, off[:n_pairs]),
            by_arm=by_arm if timed else None,
        )
    return copula


def _error(
    values: np.ndarray, series: Series, statistic: Statistic, wanted: np.ndarray
) -> np.ndarray:
    """Return how far invented rows are from a measurement, which is made of them without noise."""
    return wanted - total(statistic, values, series) * statistic.bound / UNIT / len(series.lengths)


def _weights(shape: Shape, variables: Variables) -> np.ndarray:
    """Return how much of the budget of correlations each variable gets."""
    faint = [is_faint(one, NORMAL) for one in variables.each]
    derived = [one.column >= len(shape.domain) for one in variables.each]
    return np.select([faint, derived], [0.1, _GAP_WEIGHT], 1.0) if faint else np.zeros(0)


def _bound(n_entries: float, variance: float) -> float:
    """Return about the norm of a vector of moments, each with this variance."""
    return float(np.sqrt(max(n_entries, 1) * variance))


def _shrunk(noisy: np.ndarray, noise: float, products: np.ndarray) -> np.ndarray:
    """Return the posterior mean of each moment, under a fitted prior in which most are small."""
    sizes = np.geomspace(0.01, 0.6, 8)[:, None] * products
    variances = sizes**2 + noise**2
    likelihood = np.exp(-(noisy**2) / variances / 2) / np.sqrt(variances) + 1e-300
    prior = np.ones((len(sizes), 1))
    for _ in range(20):
        posterior = prior * likelihood / (prior * likelihood).sum(0)
        prior = posterior.sum(1, keepdims=True) + 0.3 * 0.6 ** np.arange(len(sizes))[:, None]
    return noisy * (posterior * sizes**2 / variances).sum(0)


def _arms(shape: Shape, of_people: Variables) -> list[int]:
    """Return the variables of the constants that have few values, as a trial's arm has."""
    return [
        j
        for j, variable in enumerate(of_people.each if shape.time is not None else ())
        if variable.column in shape.constants
        and not is_faint(variable, NORMAL)
        and len(np.unique(np.rint(variable.values(NORMAL[10:-10])))) <= _ARM_LEVELS
    ][:_MOST_ARMS]


def _contrast_weights(n_visits: int) -> np.ndarray:
    """Return the weight of each contrast. Those after the first two share the budget of one."""
    count = n_visits - 1 if n_visits else 2
    return _COURSE_WEIGHT * np.where(np.arange(count) < 2, 1, max(count - 2, 1) ** -0.5)


def _pairs(weights: np.ndarray) -> np.ndarray:
    return np.outer(weights, weights)[np.tril_indices(len(weights), -1)]


def _moved(correlations: np.ndarray, error: np.ndarray) -> np.ndarray:
    """Return correlations that make up for an error in each of their pairs."""
    change = np.zeros_like(correlations)
    change[np.tril_indices(len(change), -1)] = error
    return nearest_correlations((correlations + _GAIN * (change + change.T)).clip(-1, 1))


@dataclass(frozen=True)
class _Products:
    """A measurement of products of ranks, each of which was multiplied by one of ``weights``."""

    statistic: Statistic
    wanted: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(
        cls,
        measure: Measure,
        name: str,
        moments: Moments,
        vector: Callable[..., np.ndarray],
        weights: np.ndarray,
        variance: float,
    ) -> "_Products":
        statistic = moments.statistic(vector, len(weights), _bound(np.sum(weights**2), variance))
        return cls(statistic, _shrunk(*measure(f"{name} people", statistic), weights), weights)

    def error(self, error_of: Callable[..., np.ndarray], share: Any = 1) -> np.ndarray:
        """Return how far invented people are from a share of the measurement, without weights."""
        return error_of(self.statistic, share * self.wanted) / self.weights
