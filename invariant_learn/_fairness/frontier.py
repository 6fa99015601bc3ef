"""Trace the most accurate rules at each gap, and select the best that meets the target.

Each limit gives a linear programme. Its dual variables are prices, which a rule subtracts from each
class's probability, in proportion to how likely the row is to belong to each group.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import linprog
from sklearn.utils.validation import check_is_fitted

from .._base.sklearn_api import fraction, one_of
from .._stats.intervals import Clustering
from .._stats.rates import CONSTRAINTS, Cells, Rates, index_of
from .._warnings import warn_result

# Accuracy charged for each unit by which a limit is broken, so that there is always a solution.
SLACK_PENALTY = 10.0

_ROUND_GAPS = (0.1, 0.075, 0.05, 0.04, 0.03, 0.02, 0.01, 0.005)
_TRIES, _MAX_RATES_RETRIED = 3, 30
_STEPS = (0.25, 0.5, 0.75, 1.0)  # rules are interpolated at these points between two solutions
_NEARBY = 60  # random rules near the last solution, for scores that tie
_DAMPING = 0.7  # of each correction to the limits
_MAX_ROWS, _MAX_ENTRIES = 8000, 200_000
_SIGNIFICANT = 2.5  # standard errors
DEFAULT_LEVEL = 0.95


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


def performance(y: np.ndarray, predicted: np.ndarray, weight: np.ndarray) -> tuple[float, float]:
    """Return the accuracy, and the skill: the balanced accuracy above chance."""
    hits, mass = np.bincount(y, weight * (predicted == y)), np.bincount(y, weight)
    recalls = hits[mass > 0] / mass[mass > 0]
    return float(hits.sum() / mass.sum()), float(recalls.mean() - 1 / len(recalls))


def is_collapsed(skill: Any, plain_skill: float) -> Any:
    """Say whether a rule has kept under a tenth of the plain model's skill, if that had any."""
    return (skill < 0.1 * plain_skill) & (plain_skill > 0)


def _chases_noise(rates: Sequence[Rates], skill: np.ndarray) -> np.ndarray:
    """Mark the rules that give up a third of the skill for a gap that may be smaller by chance.

    Among few people, some rule that says yes to nearly everybody always measures well. It is set
    against the fairest rule that keeps nine tenths of the plain model's skill.
    """
    gaps = np.array([own.reliable().gap for own in rates])
    fairest = gaps[skill >= 0.9 * skill[0]].min(initial=np.inf)
    within_noise = fairest - gaps < rates[0].spread_errors.max()
    return within_noise & (skill < 2 / 3 * skill[0]) & (skill[0] > 0)


@dataclass(frozen=True)
class Candidates:
    """Rules and their rates, as plain data. The first is the plain model."""

    rate: np.ndarray  # (rules, strata, groups, compared classes), as is size
    size: np.ndarray
    merit: np.ndarray  # of the rules that meet a target, the one with the most is kept
    collapsed: np.ndarray
    strata: np.ndarray
    compared: np.ndarray
    classes: np.ndarray
    groups: np.ndarray
    n_rows: int  # how many rows with a group the fit was given
    n_people: int  # and from how many people, or 0 if it was not told
    people: list[Clustering]  # then one for each rule
    dependence: str  # or else a sign that rows are not independent, if there is any

    _added: ClassVar[dict[str, Any]] = {"n_people": 0, "people": [], "dependence": ""}

    @classmethod
    def of(cls, rates: Sequence[Rates], merit: Any, skill: Any, **names: Any) -> "Candidates":
        rate, size = np.array([r.rate for r in rates]), np.array([r.size for r in rates])
        collapsed = is_collapsed(np.array(skill), skill[0]) | _chases_noise(rates, np.array(skill))
        people = [r.people for r in rates if r.people is not None]
        return cls(rate, size, np.array(merit), collapsed, people=people, **names)

    def __getitem__(self, rule: int) -> Rates:
        return Rates(self.rate[rule], self.size[rule], self.people[rule] if self.people else None)

    def choose(self, max_gap: float, confidence: float | None) -> int:
        """Return the best rule that meets the target, or else the best of those nearest to it."""
        order = np.argsort(-self.merit, kind="stable")
        usable: list[int] = order[~self.collapsed[order]].tolist()
        for rule in usable:
            if confidence is not None and self[rule].interval(confidence)[1] <= max_gap:
                return rule
        spreads = np.array([self[rule].reliable().spreads.ravel() for rule in usable])
        targets, gaps = self[0].targets(max_gap).ravel(), np.fmax.reduce(spreads, 1)
        met = ~(spreads > targets).any(1)
        if confidence is not None or not met.any():
            # Take the smallest gap, but spend no accuracy on differences that are only noise.
            met = gaps <= gaps.min() + (max_gap - targets.min()) / 2
            met &= gaps <= max_gap if gaps.min() <= max_gap else True
        return usable[met.argmax()]

    def table(self, rule: int, confidence: float | None) -> pd.DataFrame:
        """Return each group's rates under the plain model and under a rule."""
        index = index_of(self.strata, self.compared, self.classes, self.groups)
        before, after = (self[r].table(index, confidence or DEFAULT_LEVEL) for r in (0, rule))
        columns = dict(after.filter(like="effective_").items())
        for when, table in (("before", before), ("after", after)):
            columns[when] = table["rate"]
            columns |= {f"{when}_{end}": table[end] for end in ("low", "high")}
        return pd.DataFrame(columns)

    def shortfall(self, rule: int, max_gap: float, confidence: float | None, rows: str) -> str:
        """Return a warning if a rule misses the target or cannot confirm it, and otherwise ''.

        ``rows`` is what the message calls the measured rows, such as "validation rows".
        """
        rates, sentences, unit = self[rule], [], "people" if self.people else "rows"
        low, high = rates.interval(confidence or DEFAULT_LEVEL)
        if not rates.reliable().gap <= max_gap:
            met = [
                self[r].reliable().gap <= max_gap for r in np.flatnonzero(self.collapsed).tolist()
            ]
            sentences.append(
                f"max_gap={max_gap} could not be met without collapse: it was reached only by "
                "giving up much of what the model knows about y. Raise max_gap."
                if any(met)
                else f"max_gap={max_gap} was not met: nothing that was tried came that close. "
                f"Raise max_gap, or pass more {unit}, or columns that tell more about the groups."
            )
        noisy = rates.errors.max() > max_gap or not rates.size.all()
        noisy |= not sentences and rates.gap > max_gap  # in a group too small to tune to
        if confidence is not None and high > max_gap:
            sentences.append(
                f"max_gap={max_gap} cannot be promised with confidence={confidence}. "
                f"{self._noisiest(rates, rows)}. {self._needed(rates, max_gap, confidence)}"
            )
        elif noisy and high > max_gap:
            sentences.append(
                f"{self._noisiest(rates, rows)}, too few to confirm max_gap={max_gap}. Pass more "
                f"{unit}, or merge small groups."
            )
            sentences += [self._needed(rates, max_gap, DEFAULT_LEVEL)] if self.people else []
        if confidence is not None and self.dependence:
            sentences.append(
                f"{self.dependence}. But confidence={confidence} and the interval count every row "
                "as independent, and do not hold if a person has several. Pass people= to fit; if "
                "each row is another person's, people=range(len(X))."
            )
        measured = f"gap_ is {rates.gap:.3f}, and the true gap may be {low:.3f} to {high:.3f}."
        return " ".join([*sentences, measured]) if sentences else ""

    def _noisiest(self, rates: Rates, rows: str) -> str:
        where = np.unravel_index(rates.errors.argmax(), rates.size.shape)
        name = f"group {self.groups.tolist()[where[1]]!r}"
        if self.strata.any():
            name += f" with label {self.classes[self.strata == where[0]].tolist()[0]!r}"
        if rates.people is not None:
            count, size = rates.people.count[where], rates.people.size[where]
            return f"In effect {name} has {count:,.0f} people, worth {size:,.0f} independent {rows}"
        return f"Allowing for copies and weights, {name} has {rates.size[where]:,.0f} {rows}"

    def _needed(self, rates: Rates, max_gap: float, confidence: float) -> str:
        """Say how much data would shrink the interval of equal rates to 0.8 times ``max_gap``."""
        unit, given = ("people", self.n_people) if self.people else ("rows", self.n_rows)
        if not rates.size.all() or not max_gap:
            return f"No number of {unit} like these would do: merge groups, or raise max_gap."
        equal = np.broadcast_to(rates.rate.mean(1, keepdims=True), rates.rate.shape)
        times = 1.1
        while replace(rates, rate=equal).times(times).interval(confidence)[1] > 0.8 * max_gap:
            times *= 1.05
        needed = float(f"{times * given:.2g}")
        return f"It would take about {needed:,.0f} {unit} like these {given:,}."


class GapTarget:
    """What both fair classifiers share: ``max_gap``, ``confidence``, and the report of the gap."""

    max_gap: float
    confidence: float | None

    _target_saved: ClassVar[dict[str, Any]] = {"_candidates": Candidates} | dict.fromkeys(
        ["gap_", "gap_interval_", "_rule", "_target"], Any
    )
    _target_constraints: ClassVar[dict[str, list[Any]]] = {
        "constraint": [one_of(*CONSTRAINTS)],
        "max_gap": [fraction("both")],
        "confidence": [fraction("neither"), None],
        "pos_label": [str, int, float, np.generic, None],
    }

    def _choice(self, candidates: Candidates, rows: str = "rows") -> dict[str, Any]:
        """Return the fitted attributes of the best candidate. ``rows`` names those measured."""
        target = self.max_gap, self.confidence
        rule = candidates.choose(*target)
        if shortfall := candidates.shortfall(rule, *target, rows):
            warn_result(shortfall)
        interval = candidates[rule].interval(self.confidence or DEFAULT_LEVEL)
        measured = {"gap_": candidates[rule].gap, "gap_interval_": interval}
        return measured | {"_candidates": candidates, "_rule": rule, "_target": target}

    @property
    def rates_(self) -> pd.DataFrame:
        check_is_fitted(self)
        fitted = vars(self)
        if fitted["_candidates"] is None:
            raise AttributeError("This model was saved before rates_ existed. Fit it again.")
        return fitted["_candidates"].table(fitted["_rule"], fitted["_target"][1])
