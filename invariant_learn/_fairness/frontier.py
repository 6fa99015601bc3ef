"""Trace the most accurate rules, from no limit on the gap down to a gap of zero.

Each limit gives a linear programme. Its dual variables are prices, which a rule subtracts from each
class's probability, in proportion to how likely the row is to belong to each group.
"""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from .._stats.rates import Cells, Rates

# Accuracy charged for each unit by which a limit is broken, so that there is always a solution.
SLACK_PENALTY = 10.0

_ROUND_GAPS = (0.1, 0.075, 0.05, 0.04, 0.03, 0.02, 0.01, 0.005)
_TRIES, _MAX_RATES_RETRIED = 3, 30
_STEPS = (0.25, 0.5, 0.75, 1.0)  # rules are interpolated at these points between two solutions
_NEARBY = 60  # random rules near the last solution, for scores that tie
_DAMPING = 0.7  # of each correction to the limits
_MAX_ROWS, _MAX_ENTRIES = 8000, 200_000
_SIGNIFICANT = 2.5  # standard errors


@dataclass(frozen=True)
class Scores:
    """The probabilities from which a rule decides some rows."""

    label: np.ndarray  # (rows, classes): P(y | x)
    cell: np.ndarray  # (rows, cells): P(stratum, group | x)

    def adjusted(self, prices: np.ndarray) -> np.ndarray:
        """Return each class's probability less its price. ``prices`` is (cells, classes)."""
        return self.label - self.cell @ prices

    def decide(self, prices: np.ndarray) -> np.ndarray:
        return self.adjusted(prices).argmax(1)


@dataclass(frozen=True)
class ScoredRows:
    """Rows with their true cells, scored by three sets of models.

    ``out_of_fold`` comes from fold models that did not train on the row, so its rates hold on new
    rows. But the ``final`` models will decide, and where models are unstable or scores tie, their
    rates differ. That difference is estimated by comparing ``final`` with ``in_fold``, which comes
    from fold models that also trained on the row.
    """

    cells: Cells
    out_of_fold: Scores
    in_fold: Scores
    final: Scores

    def rates(self, prices: np.ndarray) -> Rates:
        """Estimate the rates of the final models' rule on new rows."""
        cells = self.cells
        out_of_fold, in_fold, final = (
            s.decide(prices) for s in (self.out_of_fold, self.in_fold, self.final)
        )
        held_out, before, after = (
            cells.rates(out_of_fold),
            *map(cells.rates_of_rows, (in_fold, final)),
        )
        changed, mass = cells.square * (final != in_fold), cells.sums(final, cells.weight)[1]
        squares = cells.sums(final, changed)[0] + cells.sums(in_fold, changed)[0]
        with np.errstate(invalid="ignore", divide="ignore"):
            shift, variance = after.rate - before.rate, squares / mass**2
            if cells.people is not None:
                by_person = cells.people.jackknife(cells.marks(final) - cells.marks(in_fold))
                variance = np.fmax(variance, by_person.variance.reshape(shift.shape))
            # Discount a shift as far as noise explains it, or overfitting: a model's rates on rows
            # that it has memorised say little about new rows.
            overfit = np.nanmax(abs(before.rate - held_out.rate))
            trust = np.fmax(0, 1 - (_SIGNIFICANT**2 * variance + overfit**2) / shift**2)
            rate = np.clip(held_out.rate + trust * shift, 0, 1)
            added = np.fmax(0, trust * variance / (rate * (1 - rate) + variance))
        size, people = held_out.size / (1 + held_out.size * added), held_out.people
        if people is not None:
            people = replace(people, size=people.size / (1 + people.size * added))
        return Rates(rate, size, people)


def trace_rules(scored: ScoredRows, random: np.random.RandomState) -> list[np.ndarray]:
    """Return the prices of many rules. The first are all zero, which gives the plain model."""
    cells, scores = scored.cells, scored.out_of_fold
    path = [np.zeros((scores.cell.shape[1], cells.n_classes))]
    rates = scored.rates(path[0])
    if not rates.gap > 0:
        return path
    present = rates.size[..., 0] > 0
    rows, weight = _sample(cells, random)
    sample = Scores(scores.label[rows], scores.cell[rows])
    programme = LinearProgramme(sample, weight, present, cells.compared)
    # The programme's rates rest on estimated groups, and understate a gap. So each limit is
    # moved by the error that the true groups showed at the rule before.
    reliable = rates.reliable().size[present] > 0
    offsets = reliable * (rates.rate[present] - programme.start)
    for max_gap in _levels(rates.gap):
        targets = rates.targets(max_gap)
        for _ in range(_TRIES if reliable.size <= _MAX_RATES_RETRIED else 1):
            prices, expected = programme.solve(0.97 * targets, offsets)
            error = reliable * (scored.rates(prices).rate[present] - expected - offsets)
            offsets += _DAMPING * error
            path.append(prices)
            if abs(error).max() < 0.02 * max_gap:
                break
    path.append(1.1 * path[-1])
    # A solution ties on some rows, where rounding would decide. A slightly higher price does not.
    rules = [1.0001 * (a + step * (b - a)) for a, b in pairwise(path) for step in _STEPS]
    gaps = [scored.rates(prices).reliable().gap for prices in rules[-6 * len(_STEPS) :]]
    if min(gaps) > rates.errors[present].min():
        # The programme splits a block of tied rows, which a deterministic rule cannot do. Other
        # prices nearby take whole blocks in other combinations.
        near = random.lognormal(0, 0.4, (_NEARBY, *path[0].shape))
        rules += list(near * path[-2])
    return path[:1] + rules


def _levels(first: float) -> list[float]:
    """Return the gaps to solve for, falling. None depends on ``max_gap``, which can thus change."""
    parts = [gap for gap in first * np.linspace(1, 0, 7) if gap > _ROUND_GAPS[0]]
    return [*parts, *(gap for gap in _ROUND_GAPS if gap < 2 * first), 0.0, 0.0]


def _sample(cells: Cells, random: np.random.RandomState) -> tuple[np.ndarray, np.ndarray]:
    """Return a sample of rows for the programme, and its weights. Small cells are oversampled."""
    entries = np.prod(cells.shape) * (cells.n_classes - 1) ** 2
    count = np.clip(_MAX_ENTRIES // entries, 500, _MAX_ROWS)
    if len(cells.cell) <= count:
        return np.arange(len(cells.cell)), cells.weight
    chance = cells.weight / np.sqrt(np.bincount(cells.cell, cells.weight)[cells.cell])
    chance = np.minimum(1, count * chance / chance.sum())
    rows = np.flatnonzero(random.random_sample(len(chance)) < chance)
    return rows, cells.weight[rows] / chance[rows]


class LinearProgramme:
    """Maximise the expected accuracy while each group's rate stays in a band with the others'.

    The variables are, in order: each row's share of each class but its likeliest; the centre of
    each band; each rate's place in its band; and how far each rate lies above and below it.
    """

    def __init__(
        self, scores: Scores, weight: np.ndarray, present: np.ndarray, compared: np.ndarray
    ) -> None:
        """``present`` is (strata, groups), and says which cells have a rate to limit."""
        n_rows, n_classes = scores.label.shape
        weight = weight / weight.sum()
        self.shape = present.size, n_classes
        self.cells, self.compared = np.flatnonzero(present), compared
        self.mass = np.maximum(weight @ scores.cell[:, self.cells], 1e-12)
        part = weight[:, None] * scores.cell[:, self.cells] / self.mass  # a row's part in a rate

        likeliest = scores.label.argmax(1)
        row, choice = np.nonzero(np.arange(n_classes) != likeliest[:, None])
        self.start = part.T @ (likeliest[:, None] == compared)
        part = sparse.csr_array(np.where(part > 1e-3 / n_rows, part, 0)[row].T)
        moves = [(choice == k).astype(float) - (likeliest[row] == k) for k in compared]
        self.moves = sparse.vstack([part * move for move in moves]).tocsr()
        self.moves.eliminate_zeros()

        self.stratum = self.cells // present.shape[1]
        bands = sparse.kron(sparse.eye(len(compared)), np.eye(len(present))[self.stratum])
        one = sparse.eye(bands.shape[0])
        # Scaled by the number of rows, so that the solver's tolerances are small beside a row.
        self.equalities = sparse.hstack([n_rows * self.moves, -bands, -one, -one, one]).tocsc()
        loss = n_rows * weight[row] * (scores.label.max(1)[row] - scores.label[row, choice])
        self.sizes = len(row), bands.shape[1], bands.shape[0], 2 * bands.shape[0]
        self.cost = np.r_[loss, np.repeat([0, 0, SLACK_PENALTY], self.sizes[1:])]
        self.n_rows = n_rows
        self.one_class = {}  # with two classes, the bounds of the shares already say this
        if n_classes > 2:
            entries = np.ones(len(row)), (row, np.arange(len(row)))
            shares = sparse.csc_array(entries, shape=(n_rows, len(self.cost)))
            self.one_class = {"A_ub": shares, "b_ub": np.ones(n_rows)}

    def solve(self, gaps: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the dual prices, and the rates that the solution expects.

        The limits, ``gaps``, are (strata, compared). They apply to those rates plus ``offsets``,
        which are both (present cells, compared).
        """
        lower = np.repeat([0, -np.inf, 0, 0], self.sizes)
        upper = np.repeat([1, np.inf, np.nan, np.inf], self.sizes)
        upper[np.isnan(upper)] = self.n_rows * gaps[self.stratum].T.ravel()
        solution = linprog(
            self.cost,
            A_eq=self.equalities,
            b_eq=-self.n_rows * (self.start + offsets).T.ravel(),
            bounds=np.c_[lower, upper],
            options={"presolve": False},
            **self.one_class,
        )
        if not solution.success:
            raise RuntimeError(f"The linear programme was not solved: {solution.message}")
        duals = solution.eqlin.marginals.reshape(len(self.compared), -1).T
        prices = np.zeros(self.shape)
        prices[np.ix_(self.cells, self.compared)] = -duals / self.mass[:, None]
        moved = self.moves @ solution.x[: self.sizes[0]]
        return prices, self.start + moved.reshape(len(self.compared), -1).T
