"""The private model of a cohort. All of it comes from what was declared, and from noisy sums."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri
from tqdm.auto import tqdm

from ..._data.sampling import Draws
from ..._table.enforcing import check_feasible
from ..._table.find_rules import can_hold, check_kinds, split_auto
from ..._table.rules import Lookup, Rule, parse_rules
from ..._table.schema import ReleaseSchema
from ..._warnings import warn_result
from ..cohort.inputs import Settings
from ..cohort.layout import Layout
from ..cohort.series import Series
from ..cohort.variables import Variables
from . import distributions, vectors
from .budget import MOSTLY_NOISE, SHARES, UNIT, Budget, distribution_error, people_needed
from .distributions import Copula, Histogram, nearest_correlations
from .domain import Declared
from .measurements import Measurements, total
from .vectors import MOST_READ, Moments, Ranks, Shape, Statistic

# --- Choose each measurement, and fit the copula to its noisy result. No real row is seen here.

# From a measurement's name and statistic to its noisy mean over people, and the noise's scale.
Measure = Callable[[str, Statistic], tuple[np.ndarray, float]]

_NORMAL = ndtri((np.arange(500) + 0.5) / 500)
_TRIAL_VALUES, _TRIAL_PEOPLE, _TRIALS = 600_000, (500, 5000), 6
_ALIKE = 0.25  # about how often two rows of one person lie in one bin
# The variance of a person's moment, besides chance. Too little would clip the telling people.
_PERSISTENCE, _WITHIN, _BETWEEN = 0.2, 0.25, 0.45
_GAIN = 1.3  # moments move less than the copula does
_USUAL, _SPARE = 0.85, 0.05  # of a histogram's usual square norm, and what each column adds
_GAP_WEIGHT = 0.6  # whether a value is missing matters less than the value


def fit_shape(
    measure: Measure, domain: list[Declared], constants: list[int] | None, time: int | None
) -> Shape:
    """Find which columns are whole or on the day, hour or minute, and if need be constant."""
    steps = [(i, step) for i, own in enumerate(domain) for step in own.coarser]
    unknown = [i for i in range(len(domain)) if i != time and constants is None]
    found, noise = measure("form", vectors.form(steps, unknown))
    shares, domain = found + 0.5, list(domain)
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
    found = distributions.unknown_histograms(shape)
    for turn in 1, 2, 3:
        bins = {i: own.bins() for i, own in found.items()}
        expected = {i: own.expected(bins[i]) * (turn > 1) for i, own in found.items()}
        # People differ from what is expected by less than they could, so less noise hides them.
        lengths = found[len(shape.domain)]
        alike = _ALIKE + (1 - _ALIKE) * lengths.shares @ (1 / (lengths.firsts + 1))
        squares = [
            (1 - own[:-1] @ own[:-1]) * (alike if i in shape.varying else 1)
            for i, own in expected.items()
        ]
        less = np.concatenate(list(expected.values()))
        bound = np.sqrt(_USUAL * sum(squares) + _SPARE * len(bins))
        noisy, noise = measure(
            f"distributions {turn}", vectors.histograms(shape, bins, less, bound)
        )
        parts = np.split(noisy + less, np.cumsum([len(own) for own in expected.values()]))
        found = {i: found[i].updated(bins[i], p, noise) for i, p in zip(bins, parts, strict=False)}
    return found


def fit_copula(measure: Measure, shape: Shape, found: dict[int, Histogram], seed: int) -> Copula:
    """Adjust a copula until its own people give the noisy moments.

    So clipping, ties, gaps and short series, which all weaken a moment, are made up for.
    """
    of_people, of_rows = (
        distributions.variables_of(shape, columns, found)
        for columns in (shape.personal, shape.varying)
    )
    moments = Moments(shape, Ranks.of(of_people, _NORMAL), Ranks.of(of_rows, _NORMAL))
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
    within = _Pairs.of(measure, "within", moments, of_within, weights[n_own:], chance + _WITHIN)
    of_between = partial(vectors.between, spreads)
    between = _Pairs.of(measure, "between", moments, of_between, weights, _BETWEEN)

    for _ in range(_TRIALS):
        draws = Draws(seed)
        ticks, series = copula.rows(shape, copula.people(n_trial, draws), draws, MOST_READ)
        values = np.column_stack(
            [own.as_read(t) for own, t in zip(shape.domain, ticks.T, strict=True)]
        )
        error = partial(_error, values, series)
        variance, lag, trend = np.split(error(persistence, wanted), 3)
        timed = shape.time is not None
        copula = replace(
            copula,
            steadiness=(copula.steadiness - _GAIN * variance).clip(0, 0.98),
            lag=(copula.lag + lag / own).clip(-0.5, 0.98) * timed,
            trend=(copula.trend + _GAIN * trend).clip(-2, 2) * timed,
            within=within.moved(copula.within, error),
            between=between.moved(copula.between, error),
        )
    return copula


def _error(
    values: np.ndarray, series: Series, statistic: Statistic, wanted: np.ndarray
) -> np.ndarray:
    """Return how far invented rows are from a measurement, which is made of them without noise."""
    return wanted - total(statistic, values, series) * statistic.bound / UNIT / len(series.lengths)


def _weights(shape: Shape, variables: Variables) -> np.ndarray:
    """Return how much of the budget of correlations each variable gets."""
    faint = [distributions.is_faint(one, _NORMAL) for one in variables.each]
    derived = [one.column >= len(shape.domain) for one in variables.each]
    return np.select([faint, derived], [0.1, _GAP_WEIGHT], 1.0) if faint else np.zeros(0)


def _bound(n_entries: float, variance: float) -> float:
    """Return about the norm of a vector of moments, each with this variance."""
    return float(np.sqrt(max(n_entries, 1) * variance))


def _shrunk(noisy: np.ndarray, noise: float, products: np.ndarray) -> np.ndarray:
    """Return the mean of each moment given its noisy value, if most are small and a few large."""
    sizes = np.geomspace(0.01, 0.6, 8)[:, None] * products
    variances = sizes**2 + noise**2
    likelihood = np.exp(-(noisy**2) / variances / 2) / np.sqrt(variances) + 1e-300
    prior = np.ones((len(sizes), 1))
    for _ in range(20):
        posterior = prior * likelihood / (prior * likelihood).sum(0)
        prior = posterior.sum(1, keepdims=True) + 0.3 * 0.6 ** np.arange(len(sizes))[:, None]
    return noisy * (posterior * sizes**2 / variances).sum(0)


@dataclass(frozen=True)
class _Pairs:
    """A measurement of the products of pairs of variables, each with the product of two weights."""

    statistic: Statistic
    wanted: np.ndarray
    products: np.ndarray

    @classmethod
    def of(
        cls,
        measure: Measure,
        name: str,
        moments: Moments,
        vector: Callable[..., np.ndarray],
        weights: np.ndarray,
        variance: float,
    ) -> "_Pairs":
        products = np.outer(weights, weights)[np.tril_indices(len(weights), -1)]
        statistic = moments.statistic(vector, len(products), _bound(np.sum(products**2), variance))
        return cls(statistic, _shrunk(*measure(f"{name} people", statistic), products), products)

    def moved(self, correlations: np.ndarray, error: Callable[..., np.ndarray]) -> np.ndarray:
        change = np.zeros_like(correlations)
        change[np.tril_indices(len(change), -1)] = (
            error(self.statistic, self.wanted) / self.products
        )
        return nearest_correlations((correlations + _GAIN * (change + change.T)).clip(-1, 1))


_BATCH_VALUES = 2**22


@dataclass(frozen=True)
class PrivateModel:
    budget: Budget
    shape: Shape
    copula: Copula
    rules: list[Rule]
    n_people: int  # with noise
    names: list[Any]

    @classmethod
    def learn(
        cls,
        table: pd.DataFrame,
        people: np.ndarray,
        domain: list[Declared],
        budget: Budget,
        settings: Settings,
    ) -> "PrivateModel":
        names = table.columns.tolist()
        time = None if settings.time_column is None else names.index(settings.time_column)
        domain = [own.as_time() if i == time else own for i, own in enumerate(domain)]
        stated = settings.person_columns
        constants = None if stated is None else sorted({names.index(name) for name in stated})
        rules = _declared_rules(settings, domain, names)  # any refusal comes before any spending
        real = Measurements(table, people, domain, time, budget)
        (count,), count_noise = real.measure("people", vectors.COUNT)
        n_people = max(count, count_noise, 1)

        def measure(name: str, statistic: Statistic) -> tuple[np.ndarray, float]:
            noisy, noise = real.measure(name, statistic)
            bar.update()
            return noisy / n_people, noise / n_people

        with tqdm(desc="Measuring", total=len(SHARES) - 1, disable=not settings.verbose) as bar:
            shape = fit_shape(measure, domain, constants, time)
            if not can_hold([own.column for own in shape.domain], rules):
                shape = Shape(domain, shape.constants, time)  # without the coarser steps
            found = fit_histograms(measure, shape)
            copula = fit_copula(measure, shape, found, settings.seed)
        gapped = [i for i, own in found.items() if own.gaps]
        final = [own.with_gaps() if i in gapped else own for i, own in enumerate(shape.domain)]
        _warn_if_noise(budget, n_people, len(names))
        shape = Shape(final, shape.constants, time)
        return cls(budget, shape, copula, rules, max(round(count), 1), names)

    def sample(self, n_people: int, draws: Draws, verbose: bool) -> tuple[pd.DataFrame, np.ndarray]:
        """Return rows, and the person of each."""
        shape, people = self.shape, self.copula.people(n_people, draws)
        schema = ReleaseSchema([own.column for own in shape.domain], self.rules)
        layout = Layout(schema, shape.constants, shape.time, None)
        batch = self.copula.lengths(shape, people).cumsum() * len(shape.sizes) // _BATCH_VALUES
        tables, lengths = [], []
        for part in tqdm(np.unique(batch), desc="Inventing", disable=not verbose):
            ticks, series = self.copula.rows(shape, people[batch == part], draws)
            floats = [own.floats(t) for own, t in zip(shape.domain, ticks.T, strict=True)]
            drawn = np.column_stack([*floats, np.isnan(ticks[:, schema.gapped])])
            table, series = layout.release(drawn, series)
            tables.append(table)
            lengths.append(series.lengths)
        return pd.concat(tables, ignore_index=True), Series(np.concatenate(lengths)).people

    def attributes(self) -> dict[str, Any]:
        """Return the estimator's public results."""
        return {
            "n_people_": self.n_people,
            "person_columns_": [self.names[i] for i in self.shape.constants],
            "rules_": ReleaseSchema([], self.rules).rule_texts(self.names),
            "budget_": self.budget.spent(),
            "guarantee_": self.budget.guarantee(),
            "bound_": (self.budget.best_auc, self.budget.most_found),
        }


def _declared_rules(settings: Settings, domain: list[Declared], names: list[Any]) -> list[Rule]:
    """Return the stated rules. None is looked for, as that would read the rows."""
    if listed := split_auto(settings.identifiers)[1]:
        raise ValueError(f"With epsilon, drop the identifiers {listed} from X.")
    rules, columns = parse_rules(split_auto(settings.rules)[1], names), [d.column for d in domain]
    if any(isinstance(rule, Lookup) for rule in rules):
        raise ValueError(
            "With epsilon, a rule such as 'code -> name' would take its table from the data. Drop "
            "the second column from X, and add it to the sample with Series.map."
        )
    check_kinds(rules, columns, names)
    check_feasible(columns, rules)
    return rules


def _warn_if_noise(budget: Budget, n_people: float, n_columns: int) -> None:
    error = distribution_error(budget.noise, n_people, n_columns)
    if error > MOSTLY_NOISE:
        needed = people_needed(budget.noise, 0.05, n_columns)
        warn_result(
            f"At epsilon={budget.epsilon:g}, this model is mostly noise: expect a column's "
            f"cumulative shares to be off by {error:.2f}. An error of 0.05 takes about {needed:,} "
            "people, or else fewer columns or a larger epsilon. Another fit spends again, so ask "
            "forecast() first."
        )
