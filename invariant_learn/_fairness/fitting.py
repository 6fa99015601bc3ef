"""Cross-fit the models, and measure the rules that can be built on them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from .._base.sklearn_api import take_rows
from .._base.warnings import warn_result
from .._data.tables import Table
from .._stats.rates import Cells
from .choice import Candidates, performance
from .frontier import Evidence, trace
from .membership import Membership
from .programme import Scores
from .reading import Sample
from .wrapped import Recipe, probabilities_of

MAX_RATES, MAX_SCORES = 1000, 100_000_000


def cells_of(sample: Sample, strata: np.ndarray, compared: np.ndarray) -> Cells:
    """Return the cells of the rows that have a group, or refuse before anything is trained."""
    known, n_groups = sample.group >= 0, len(sample.groups)
    n_cells = (strata.max() + 1) * n_groups
    if n_cells * len(compared) > MAX_RATES or n_cells * known.sum() > MAX_SCORES:
        raise ValueError(
            f"{n_groups:,} groups and {len(strata):,} classes give {n_cells * len(compared):,} "
            f"rates to match, in {n_cells:,} cells of {known.sum():,} rows. The limits are "
            f"{MAX_RATES:,} rates and {MAX_SCORES:,} cells x rows. Merge groups or classes, or "
            "give groups for fewer rows."
        )
    y, weight = sample.y[known], None if sample.weight is None else sample.weight[known]
    cells = Cells.of(strata, compared, y, sample.group[known], n_groups, weight, sample.unit[known])
    cells.check_comparable()
    return cells


@dataclass(frozen=True)
class Probabilities:
    """P(y | x) of the rows that have a group, from the three sources that `Evidence` needs."""

    unseen: np.ndarray
    seen: np.ndarray
    final: np.ndarray

    @classmethod
    def cross_fitted(
        cls, recipe: Recipe, model: Any, sample: Sample, fold: np.ndarray
    ) -> "Probabilities":
        """Fit a model without each fold. ``model`` was fitted on them all."""
        known, n_folds = sample.group >= 0, fold.max() + 1
        unseen, seen, final = np.zeros((3, len(fold), len(sample.classes)))

        def fill(out: np.ndarray, model: Any, chosen: np.ndarray) -> None:
            if len(rows := np.flatnonzero(known & chosen)):
                out[rows] = probabilities_of(model, take_rows(recipe.X, rows), sample.classes)

        fill(final, model, known)
        for k in range(n_folds):
            partial = recipe.fit(np.flatnonzero((fold >= 0) & (fold != k)))
            fill(unseen, partial, fold == k)
            fill(seen, partial, (fold + 1) % n_folds == k)
        return cls(unseen[known], seen[known], final[known])

    @classmethod
    def of_fitted(cls, model: Any, X: Any, sample: Sample) -> "Probabilities":
        """Ask a model that is taken to have been fitted on other rows."""
        rows = np.flatnonzero(sample.group >= 0)
        found = probabilities_of(model, take_rows(X, rows), sample.classes)
        if len(rows) >= 100 and (found.argmax(1) == sample.y[rows]).mean() > 0.97:
            warn_result(
                "The fitted estimator is right on nearly every row. If it was trained on them, "
                "gap_ says nothing about new rows: pass other rows, or an unfitted estimator."
            )
        return cls(found, found, found)


def tempered(probabilities: np.ndarray, power: float) -> np.ndarray:
    """Sharpen or flatten probabilities. The likeliest class stays the same."""
    return np.exp(log_softmax(power * np.log(probabilities + 1e-4), axis=1))


@dataclass(frozen=True)
class Rules:
    """What turns the wrapped model's probabilities into decisions, for each candidate rule."""

    power: float
    prices: np.ndarray  # (rules, cells, classes)
    accuracy: np.ndarray


def learn_rules(
    view: Table,
    found: Probabilities,
    sample: Sample,
    cells: Cells,
    strata: np.ndarray,
    fold: np.ndarray,
    random: np.random.RandomState,
) -> tuple[Membership, Rules, Candidates]:
    """Learn and measure the rules. ``view`` holds the features of the rows that have a group."""
    known, n_folds, weight = sample.group >= 0, fold.max() + 1, cells.weight
    y, fold, rows = sample.y[known], fold[known], np.arange(known.sum())
    # The programme spends accuracy where it is cheapest, so it needs probabilities that are true.
    power = minimize_scalar(
        lambda power: -weight @ np.log(tempered(found.unseen, power)[rows, y]), bounds=(0.05, 5)
    ).x
    unseen, seen, final = (tempered(p, power) for p in (found.unseen, found.seen, found.final))
    membership = Membership.fit(view, unseen, y, sample.group[known], weight, fold, n_folds, random)
    sources = (unseen, fold), (seen, (fold + 1) % n_folds), (final, None)
    joints = membership.joint(view, strata, *sources)
    evidence = Evidence(cells, *map(Scores, (unseen, seen, final), joints))

    prices, rates, measured, expected = trace(evidence, random), [], [], []
    for rule in prices:
        decided = evidence.unseen.decide(rule)
        rates.append(evidence.rates(rule))
        accuracy, skill = performance(y, decided, weight)
        # The final models can collapse at prices that the folds' models survive.
        measured.append(
            (accuracy, min(skill, performance(y, evidence.final.decide(rule), weight)[1]))
        )
        expected.append(weight @ unseen[rows, decided])  # steadier than the measured accuracy
    accuracies, skills = np.transpose(measured)
    names = {"classes": sample.classes, "groups": sample.groups, "n_rows": len(y)}
    candidates = Candidates.of(
        rates, expected, skills, strata=strata, compared=cells.compared, **names
    )
    return membership, Rules(float(power), np.array(prices), accuracies), candidates
