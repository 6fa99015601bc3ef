"""Count how often each group gets each prediction, and bound the gaps between those rates.

Groups are compared within a stratum: all rows for demographic parity, or the rows of one true label
for equalized odds and equal opportunity. A cell is the rows of one group in one stratum.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from .._data.people import pairs
from .intervals import Clustering, PeopleInCells, wilson

CONSTRAINTS = ("demographic_parity", "equalized_odds", "equal_opportunity")
_MAX_PAIRED_GROUPS = 200
# Among more groups, the allowance for so many pairs also covers errors that go together.
_MAX_CORRELATED_GROUPS = 20
_MIN_RELIABLE_ROWS, _MIN_RELIABLE_PEOPLE = 30, 4
_ONE_SIGMA = math.erf(0.5**0.5)  # the confidence of one standard error on either side


def position_of(pos_label: Any, classes: np.ndarray) -> int:
    """Return where the favourable label stands among the classes: by default, last."""
    names = classes.tolist()
    if pos_label is not None and pos_label not in names:
        raise ValueError(f"pos_label={pos_label!r} is not one of the labels, {names[:20]}.")
    return len(names) - 1 if pos_label is None else names.index(pos_label)


def compared_by(
    constraint: str, classes: np.ndarray, pos_label: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Return each true label's stratum (-1 for none), and the classes whose rates are compared.

    Groups are compared within a stratum. Of two classes one will do, as their rates add up to 1.
    """
    if constraint not in CONSTRAINTS:
        raise ValueError(f"constraint must be one of {CONSTRAINTS}, not {constraint!r}.")
    labels, positive = np.arange(len(classes)), position_of(pos_label, classes)
    names = classes[:20].tolist()
    if constraint != "equal_opportunity":
        strata = labels if constraint == "equalized_odds" else 0 * labels
        return strata, labels if len(labels) > 2 else np.array([positive])
    if pos_label is None and names not in ([0, 1], [-1, 1]):
        raise ValueError(f"Equal opportunity needs the favourable label of {names}: set pos_label.")
    return np.where(labels == positive, 0, -1), np.array([positive])


@dataclass(frozen=True)
class Rates:
    """How often each class is predicted, as arrays of shape (strata, groups, compared classes).

    ``size`` is the number of independent, equally weighted rows that would measure a rate as
    well. Where it is 0 the rate is NaN. With ``people``, errors and intervals go by those.
    """

    rate: np.ndarray
    size: np.ndarray
    people: Clustering | None = None

    @property
    def effective_rows(self) -> np.ndarray:
        return self.size if self.people is None else self.people.size

    def bounds(self, confidence: float) -> tuple[np.ndarray, np.ndarray]:
        """Return each rate's own interval."""
        if self.people is None:
            return wilson(self.rate, self.size, confidence)
        return self.people.bounds(self.rate, confidence)

    def times(self, factor: float) -> "Rates":
        """Return the same rates, as measured on so many times the data."""
        return Rates(self.rate, factor * self.size, self.people and self.people.times(factor))

    @property
    def spreads(self) -> np.ndarray:
        """For each stratum and class, the largest difference between two groups, or NaN."""
        spreads = np.fmax.reduce(self.rate, 1) - np.fmin.reduce(self.rate, 1)
        return np.where((self.size > 0).sum(1) > 1, spreads, np.nan)

    @property
    def gap(self) -> float:
        """The largest spread, or NaN if no two groups can be compared."""
        return float(np.fmax.reduce(self.spreads, axis=None))

    def reliable(self) -> "Rates":
        """Leave out the rates of so few rows that tuning a rule to them would fit noise."""
        enough = self.size.min(2, keepdims=True) >= _MIN_RELIABLE_ROWS
        if self.people is not None:
            enough &= self.people.count[..., :1] > _MIN_RELIABLE_PEOPLE - 0.5
        reliable = replace(self, rate=np.where(enough, self.rate, np.nan), size=self.size * enough)
        return self if np.isnan(reliable.gap) else reliable

    @property
    def errors(self) -> np.ndarray:
        """Each rate's standard error, as half its Wilson interval so that it is never 0."""
        low, high = wilson(self.rate, self.effective_rows, _ONE_SIGMA)
        return (high - low) / 2

    @property
    def spread_errors(self) -> np.ndarray:
        """The standard error of the difference between the two noisiest reliable groups."""
        errors = np.where(self.reliable().size > 0, self.errors, 0)
        return np.linalg.norm(np.sort(errors, axis=1)[:, -2:], axis=1)

    def targets(self, max_gap: float) -> np.ndarray:
        """Return the spreads to aim at: a standard error inside ``max_gap``, or half of it.

        A rule tuned to measure exactly ``max_gap`` exceeds it on new rows half of the time.
        """
        return max_gap - np.minimum(self.spread_errors, max_gap / 2)

    def interval(self, confidence: float) -> tuple[float, float]:
        """Bound the true gap of a rule that was chosen on these rows.

        Every difference gets Newcombe's interval, and all of them hold at once (Bonferroni).
        That covers the maximum, and a rule that was tuned until each difference looked small.
        The risk is halved again for the choice among neighbouring rules, whose errors are
        nearly but not quite the same.
        """
        n_strata, n_groups, n_classes = self.rate.shape
        if np.isnan(self.gap):
            return 0.0, 1.0
        tails = n_strata * n_classes * n_groups * (n_groups - 1)
        low, high = self.bounds(1 - (1 - confidence) / tails)
        if n_groups > _MAX_PAIRED_GROUPS:  # wider, but with no table of all pairs
            lower, upper = (low.max(1) - high.min(1)).max(), (high.max(1) - low.min(1)).max()
        else:
            rate = np.nan_to_num(self.rate)
            up, down, (a, b) = high - rate, rate - low, np.nonzero(~np.eye(n_groups, dtype=bool))
            known = None if self.people is None else self.people.correlation
            shared = 0 if known is None else 2 * known[:, a, b] * up[:, a] * down[:, b]
            margin = np.sqrt(np.maximum(up[:, a] ** 2 + down[:, b] ** 2 - shared, 0))
            lower = (rate[:, b] - rate[:, a] - margin).max()
            upper = (rate[:, a] - rate[:, b] + margin).max()
        return max(float(lower), 0.0), min(float(upper), 1.0) if self.size.all() else 1.0

    def table(self, index: pd.MultiIndex, confidence: float) -> pd.DataFrame:
        """Return a row for each rate, with its own interval."""
        low, high = self.bounds(confidence)
        columns = {"rate": self.rate, "low": low, "high": high}
        columns["effective_rows"] = self.effective_rows
        if self.people is not None:
            columns["effective_people"] = self.people.count
        return pd.DataFrame({k: v.swapaxes(1, 2).ravel() for k, v in columns.items()}, index)


def index_of(
    strata: np.ndarray, compared: np.ndarray, classes: np.ndarray, groups: np.ndarray
) -> pd.MultiIndex:
    """Return the names of the rows of `Rates.table`."""
    true = classes[strata >= 0] if strata.any() else ["any"]
    levels = [true, classes[compared], groups]
    return pd.MultiIndex.from_product(
        [pd.Index(list(level), tupleize_cols=False) for level in levels],
        names=["true", "predicted", "group"],
    )


@dataclass(frozen=True)
class Cells:
    """Rows sorted into (stratum, group) cells, ready to count any predictions for them."""

    shape: tuple[int, int]
    compared: np.ndarray
    n_classes: int
    cell: np.ndarray  # one past the last cell for a row that is in no stratum
    weight: np.ndarray
    square: np.ndarray  # a row's part of the squared weight of it and its copies together
    people: PeopleInCells | None

    @classmethod
    def of(
        cls,
        strata: np.ndarray,
        compared: np.ndarray,
        y: np.ndarray,
        group: np.ndarray,
        n_groups: int,
        weight: np.ndarray | None = None,
        unit: np.ndarray | None = None,
        people: np.ndarray | None = None,
    ) -> "Cells":
        """Sort coded rows. Without ``people``, those with the same ``unit`` are copies."""
        shape = int(strata.max()) + 1, n_groups
        n_cells = shape[0] * n_groups
        cell = np.where(strata[y] < 0, n_cells, strata[y] * n_groups + group)
        together = weight = np.ones(len(y)) if weight is None else weight / (weight.max() or 1)
        if unit is not None and people is None:
            copies = pd.factorize(pairs(unit, cell))[0]
            together = np.bincount(copies, weight)[copies]
        gathered = None if people is None else PeopleInCells.of(cell, n_cells, people, weight)
        return cls(shape, compared, len(strata), cell, weight, weight * together, gathered)

    def is_comparable(self) -> bool:
        return not np.isnan(self.rates_of_rows(np.zeros_like(self.cell)).gap)

    def check_comparable(self) -> None:
        if not self.is_comparable():
            raise ValueError(
                "No label that this constraint looks at occurs in two groups, so there is no gap "
                "to measure. Check y and groups, or set constraint='demographic_parity'."
            )

    def sums(self, predicted: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Add up values over each cell's rows of each compared class, and over all its rows."""
        length = (self.shape[0] * self.shape[1] + 1) * self.n_classes
        sums = np.bincount(self.cell * self.n_classes + predicted, values, length)
        sums = sums[: -self.n_classes].reshape(*self.shape, -1)
        return sums[..., self.compared], sums.sum(2, keepdims=True)

    def marks(self, predicted: np.ndarray) -> sparse.csr_array:
        """Return, as (rows, compared classes), 1 where a row is given the class."""
        entries = np.ones(len(predicted)), predicted, np.arange(len(predicted) + 1)
        return sparse.csr_array(entries, shape=(len(predicted), self.n_classes))[:, self.compared]

    def rates(self, predicted: np.ndarray) -> Rates:
        """Count coded predictions."""
        rates = self.rates_of_rows(predicted)
        if self.people is None:
            return rates
        marks, n_groups = self.marks(predicted), self.shape[1]
        people = Clustering.of(self.people.jackknife(marks), rates.rate, rates.size)
        if n_groups <= _MAX_CORRELATED_GROUPS:
            people = replace(people, correlation=self.people.correlations(marks, n_groups))
        return replace(rates, people=people)

    def rates_of_rows(self, predicted: np.ndarray) -> Rates:
        """Count coded predictions, as if rows were independent."""
        hits, mass = self.sums(predicted, self.weight)
        hit_squares, squares = self.sums(predicted, self.square)
        with np.errstate(invalid="ignore", divide="ignore"):
            rate = hits / mass
            # Kish's effective size, or less where the heavy rows are those of the rarer decision.
            variance = (hit_squares * (1 - rate) ** 2 + (squares - hit_squares) * rate**2) / mass**2
            direct = np.where(hits * (mass - hits) > 0, rate * (1 - rate) / variance, np.nan)
            size = np.fmin(mass**2 / squares, direct)
        return Rates(rate, np.nan_to_num(size))
