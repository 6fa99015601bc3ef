"""Choose among invented people, so that together they have the real study's moments and sums.

A plain sample has the real study's sampling error and its own, and a test on it finds effects that
are not there. No person is changed here: each place in the cohort has several candidates.

A regression of an outcome on arm, time and covariates is a function of a few sums over the rows:
each term of its design times the outcome, and times each other term. The synthesizer is not told
the analysis. So it takes the terms that analyses of such a table commonly have: each stage of
time, each constant, each constant at each stage, and each pair of constants. Where the study has an
effect that bends, or that differs between subgroups, it takes those terms too. Every sum that is
kept shows a little more of who took part, which the audit measures.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr

from .series import Series
from .variables import Variables

CONSTANT, LEVEL, TREND, SPREAD = range(4)
OF_ROWS = LEVEL, TREND, SPREAD
# How much the error of a moment counts. For a pair of summaries, that depends on their kinds.
_MEAN, _SQUARE, _TOTAL = 6.0, 4.0, 1.5
_PAIRS = np.array([[4, 4, 3, 0.6], [4, 1, 0.3, 0.5], [3, 0.3, 0.1, 0.1], [0.6, 0.5, 0.1, 0.4]])
_MOST_PAIRS, _PAIRS_A_PERSON = 1200, 6
_MOST_PAIRED = 26  # variables whose correlations within people are matched
_KNOTS, _SWEEPS = 48, 6
_MOST_VISITS = 8  # each is a stage of its own. More are grouped
_MOST_CONSTANTS, _MOST_OUTCOMES, _MOST_PAIRED_OUTCOMES = 12, 24, 12  # variables
_MOST_SUMS, _FEWEST_SUMS, _SUMS_A_PERSON = 600, 150, 6
_RIDGE = 0.02
_CLEAR = 2.0  # standard errors, from which a bend or a difference between subgroups is kept


def summarise(
    values: np.ndarray, scores: np.ndarray, slots: np.ndarray, series: Series
) -> tuple[np.ndarray, np.ndarray]:
    """Return each person's means, trends and spreads, and their sums over rows.

    The sums are those behind each variable's distribution, lag, course and correlations.
    """
    counts, ranks = series.counts(scores), 2 * ndtr(scores) - 1
    own, elapsed = series.centred(ranks), slots - slots[series.starts][series.people]
    when = series.centred(np.where(np.isnan(scores), np.nan, elapsed[:, None]))
    leverage = series.sums(when**2)
    trend = series.sums(scores * when) / np.where(leverage > 0, leverage, np.nan)
    variance = series.sums(series.centred(values) ** 2) / np.where(counts > 1, counts - 1, np.nan)
    progress = ((2 * series.index + 1) / series.lengths[series.people] - 1)[:, None]
    terms = ranks, ranks**2, own**2, own * series.before(own), own * progress, own * progress**2
    sums = [counts, *map(series.sums, terms)]
    if own.shape[1] <= _MOST_PAIRED:
        sums += [series.sums(own[:, j : j + 1] * own[:, :j]) for j in range(1, own.shape[1])]
    return np.hstack([series.means(values), trend, np.sqrt(variance)]), np.hstack(sums)


@dataclass(frozen=True)
class Moments:
    """The means of some functions of a person: of the ranks of summaries, and of plain sums."""

    knots: list[np.ndarray]  # for each summary, values and their ranks
    pairs: np.ndarray
    target: np.ndarray
    spreads: np.ndarray  # among the real people
    weights: np.ndarray

    @classmethod
    def learn(cls, summaries: np.ndarray, kinds: np.ndarray, sums: np.ndarray) -> "Moments":
        knots = [rank_knots(column) for column in summaries.T]
        varied = np.flatnonzero([each.shape[1] > 1 for each in knots])
        pairs = varied[np.array(np.triu_indices(len(varied), 1))]
        worth = _PAIRS[kinds[pairs[0]], kinds[pairs[1]]]
        most = min(_MOST_PAIRS, _PAIRS_A_PERSON * len(summaries))
        kept = np.argsort(-worth, kind="stable")[:most]
        self = cls(knots, pairs[:, kept], np.zeros(1), np.ones(1), np.ones(1))
        parts = np.array_split(np.arange(len(sums)), -(-len(sums) // 4096))
        terms = (self._terms(summaries[part], sums[part]).astype(float) for part in parts)
        target, square = np.sum([[t.sum(0), (t**2).sum(0)] for t in terms], axis=0) / len(sums)
        worths = [[_MEAN] * len(knots), [_SQUARE] * len(knots), worth[kept]]
        worths.append([_TOTAL] * sums.shape[1])
        spreads = np.sqrt((square - target**2).clip(0))
        return cls(knots, self.pairs, target, spreads, np.concatenate(worths))

    def errors(self, summaries: np.ndarray, sums: np.ndarray) -> np.ndarray:
        """Return how far each candidate's terms are from the real means, scaled by their worth."""
        errors = self._terms(summaries, sums) - self.target.astype(np.float32)
        # What only a rare real person has, no candidate can give, and it must not be chased.
        sizes = np.maximum(np.sqrt(np.mean(errors**2, 0)), self.spreads)
        errors *= np.sqrt(self.weights) / np.where(sizes > 1e-6, sizes, np.inf)
        return errors

    def _terms(self, summaries: np.ndarray, sums: np.ndarray) -> np.ndarray:
        ranks = np.empty(summaries.shape, dtype=np.float32)
        for j, knots in enumerate(self.knots):
            ranks[:, j] = np.nan_to_num(np.interp(summaries[:, j], *knots))
        products = ranks[:, self.pairs[0]] * ranks[:, self.pairs[1]]
        return np.hstack([ranks, ranks**2, products, sums], dtype=np.float32)


def choose(errors: np.ndarray, n_people: int, shared_by: int = 1) -> np.ndarray:
    """Return the sorted positions of ``n_people`` candidates whose errors add up to nearly 0.

    Each place has a run of candidates, and ``shared_by`` neighbouring places pool theirs. One
    place at a time is given to the candidate that best cancels the errors of all the others.
    """
    each = len(errors) // n_people
    halves, chosen = np.einsum("ij,ij->i", errors, errors) / 2, np.arange(n_people) * each
    total = errors[chosen].sum(0)
    for _ in range(_SWEEPS):
        for place in range(n_people):
            first = place // shared_by * shared_by
            pool = slice(first * each, (first + shared_by) * each)
            total -= errors[chosen[place]]
            costs = errors[pool] @ total + halves[pool]
            taken = chosen[first : first + shared_by]
            costs[taken[taken != chosen[place]] - pool.start] = np.inf
            chosen[place] = pool.start + costs.argmin()
            total += errors[chosen[place]]
    return np.sort(chosen)


def rank_knots(values: np.ndarray) -> np.ndarray:
    """Return some of the values, and their ranks from -1 to 1."""
    counts = pd.Series(values).value_counts().sort_index()
    if counts.empty:
        return np.zeros((2, 1))
    ranks = (2 * counts.to_numpy().cumsum() - counts.to_numpy()) / counts.sum() - 1
    at = np.unique(np.searchsorted(ranks[:-1], np.linspace(-1, 1, _KNOTS)))
    at = np.unique([*at, *np.maximum(at - 1, 0)])  # both sides of a pile
    return np.array([counts.index[at], ranks[at]])


class Cohort(NamedTuple):
    """People's rows as the schema encodes them, and the time of each."""

    encoded: np.ndarray
    times: np.ndarray
    series: Series


@dataclass(frozen=True)
class Scale:
    """Turns some variables into standard scores, and those of many values into ranks as well."""

    variables: Variables
    kept: list[int]
    centres: np.ndarray
    spreads: np.ndarray
    knots: list[np.ndarray]

    @classmethod
    def learn(cls, variables: Variables, encoded: np.ndarray, most: int) -> "Scale":
        values = pd.DataFrame(variables.split(_padded(encoded, variables)))
        kept = np.flatnonzero(values.std() > 0)[:most].tolist()
        values = values[kept]
        knots = [rank_knots(values[j].to_numpy()) for j in kept]
        return cls(variables, kept, values.mean().to_numpy(), values.std().to_numpy(), knots)

    def __call__(self, encoded: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the standard scores and the ranks. They are NaN where a value is missing."""
        values = self.variables.split(_padded(encoded, self.variables))[:, self.kept]
        ranks = [
            np.interp(column, *knots) * 3**0.5
            for column, knots in zip(values.T, self.knots, strict=True)
            if knots.shape[1] > 2
        ]
        scores = (values - self.centres) / self.spreads
        return scores.astype(np.float32), np.array(ranks, np.float32).reshape(-1, len(values)).T


def _padded(encoded: np.ndarray, variables: Variables) -> np.ndarray:
    """Add empty columns for the variables that are no column of the table, such as the gaps."""
    width = max((variable.column + 1 for variable in variables.each), default=0)
    padding = np.full((len(encoded), max(width - encoded.shape[1], 0)), np.nan)
    return np.hstack([encoded, padding])


# It stands for all products of a column on the left with one on the right.
Block = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Design:
    """Which sums are kept, and their means and spreads over the real people."""

    constants: Scale
    outcomes: Scale
    stages: np.ndarray  # the first time of each stage of time, but for the first stage
    time_range: np.ndarray
    kept: np.ndarray | None = None  # positions among all the sums
    target: np.ndarray | None = None
    spreads: np.ndarray | None = None

    @classmethod
    def learn(cls, real: Cohort, of_people: Variables, of_rows: Variables) -> "Design":
        """Of more sums than the people can match, keep those that lie furthest from none."""
        visits = np.unique(real.times)
        stages = visits[1:]
        if len(visits) > _MOST_VISITS:  # the first two visits, where most happens, and five more
            quantiles = np.quantile(real.times, [0.2, 0.4, 0.6, 0.8], method="nearest")
            stages = np.unique([*visits[1:3], *quantiles[quantiles > visits[2]]])
        self = cls(
            Scale.learn(of_people, real.encoded[real.series.starts], _MOST_CONSTANTS),
            Scale.learn(of_rows, real.encoded, _MOST_OUTCOMES),
            stages,
            visits[[0, -1]],
        )
        usual, if_clear = self._blocks(real)
        sums = self._products(usual + if_clear)
        target, spreads = sums.mean(0), sums.std(0)
        evidence = np.abs(target) / np.where(spreads > 1e-6, spreads, np.inf)
        most = int(np.clip(_SUMS_A_PERSON * len(sums), _FEWEST_SUMS, _MOST_SUMS))
        wanted = evidence * np.sqrt(len(sums)) > _CLEAR
        wanted[: sum(left.shape[1] * right.shape[1] for left, right in usual)] = True
        order = np.argsort(-evidence, kind="stable")
        kept = np.sort(order[wanted[order]][:most])
        return replace(self, kept=kept, target=target[kept], spreads=spreads[kept])

    def errors(self, candidates: Cohort) -> np.ndarray:
        """Return how far each candidate's sums are from the real mean, whitened.

        An estimate is often a small difference of large sums, which whitening gives its due.
        """
        usual, if_clear = self._blocks(candidates)
        errors = self._products(usual + if_clear) - self.target
        # What only a rare real person has, no candidate can give, and it must not be chased.
        sizes = np.maximum(np.sqrt(np.mean(errors**2, 0)), self.spreads)  # type: ignore[arg-type]
        errors /= np.where(sizes > 1e-6, sizes, np.inf)
        # About their own mean. Else an error that all candidates share would excuse every other.
        centred = errors - errors.mean(0)
        values, vectors = np.linalg.eigh(centred.T @ centred / len(errors))
        used = values > 1e-3
        return errors @ (vectors[:, used] / np.sqrt(values[used] + _RIDGE))

    def _blocks(self, cohort: Cohort) -> tuple[list[Block], list[Block]]:
        """Return the factors of each person's usual sums, and of those kept only if clear."""
        series = cohort.series
        scores, ranks = self.outcomes(cohort.encoded)
        outcomes = np.nan_to_num(np.hstack([np.ones((len(scores), 1), np.float32), scores, ranks]))
        constants = np.nan_to_num(np.hstack(self.constants(cohort.encoded[series.starts])))
        time = (cohort.times - self.time_range.mean()) / (np.ptp(self.time_range) or 1) * 3
        stage = np.searchsorted(self.stages, cohort.times, "right")
        times = [*(stage == k for k in range(len(self.stages) + 1)), time]

        # (people, outcomes, times): each outcome's sum at each stage, and its sum times the time
        by_time = np.stack(
            [series.sums(outcomes * t[:, None].astype(np.float32)) for t in times], 2
        )
        totals = by_time[:, :, :-1].sum(2)
        first, second = np.triu_indices(constants.shape[1])
        paired = scores[:, :_MOST_PAIRED_OUTCOMES]
        means, own = np.nan_to_num(series.means(paired)), np.nan_to_num(series.centred(paired))
        a, b = np.triu_indices(paired.shape[1])
        within = [series.sums(own[:, j : j + 1] * own[:, j:]) for j in range(own.shape[1])]
        trends = series.sums(own * time[:, None].astype(np.float32))
        ones = np.ones((len(constants), 1), np.float32)
        starts = series.sums(own * (stage == 0)[:, None])
        pairs = constants[:, first] * constants[:, second]
        usual = [
            (np.hstack([ones, constants]), by_time.reshape(len(ones), -1)),
            (pairs, totals),
            (ones, np.hstack([means[:, a] * means[:, b], *within])),
            (np.hstack([ones, constants, means]), trends),
        ]
        # A drug's course may differ by sex, and so may what a changing dose does within a person.
        # An effect may also bend, as that of years of experience on a wage does.
        bends = paired[:, [k.shape[1] > 2 for k in self.outcomes.knots[: paired.shape[1]]]] ** 2 - 1
        curved = [series.sums(bend[:, None] * np.c_[paired, bend]) for bend in bends.T]
        if_clear = [
            (pairs[:, first < second], np.hstack([trends, starts])),
            (constants, np.hstack([ones[:, :0], *within])[:, a < b]),
            (ones, np.hstack([ones[:, :0], *curved])),
        ]
        return usual, if_clear

    def _products(self, blocks: list[Block]) -> np.ndarray:
        """Return each person's sums: those that are ``kept``, once that is known."""
        parts, start = [], 0
        for left, right in blocks:
            size = left.shape[1] * right.shape[1]
            index = np.arange(size) if self.kept is None else self.kept - start
            i, j = np.divmod(index[(index >= 0) & (index < size)], max(right.shape[1], 1))
            parts.append((left[:, i] * right[:, j]).astype(np.float32))
            start += size
        return np.hstack(parts)
