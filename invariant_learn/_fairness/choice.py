"""Select the best rule that meets a gap, and report what is known about its true gap."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from .._base.sklearn_api import fraction, one_of
from .._stats.intervals import Clustering
from .._stats.rates import CONSTRAINTS, Rates, index_of
from .._warnings import warn_result

DEFAULT_LEVEL = 0.95


def performance(y: np.ndarray, predicted: np.ndarray, weight: np.ndarray) -> tuple[float, float]:
    """Return the accuracy, and the skill: the balanced accuracy above chance."""
    hits, mass = np.bincount(y, weight * (predicted == y)), np.bincount(y, weight)
    recalls = hits[mass > 0] / mass[mass > 0]
    return float(hits.sum() / mass.sum()), float(recalls.mean() - 1 / len(recalls))


def is_collapsed(skill: Any, plain_skill: float) -> Any:
    """Say whether a rule has kept under a tenth of the plain model's skill, if that had any."""
    return (skill < 0.1 * plain_skill) & (plain_skill > 0)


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
        collapsed = is_collapsed(np.array(skill), skill[0])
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
                "giving up nearly all that the model knows about y. Raise max_gap."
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
