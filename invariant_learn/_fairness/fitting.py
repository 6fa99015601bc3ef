"""Cross-fit the models, and measure the rules that can be built on them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax
from sklearn.frozen import FrozenEstimator

from .._base.sklearn_api import take_rows
from .._base.warnings import warn_result
from .._base.wrapper import Inner, Recipe
from .._base.wrapping import within
from .._data.people import pairs
from .._data.tables import Table
from .._stats.rates import Cells
from .choice import Candidates, performance
from .dependence import OWN_SPLITS, sign_in_order
from .folds import is_listed
from .frontier import Evidence, trace
from .membership import LEAST_PROBA, Membership
from .programme import Scores

MAX_RATES, MAX_SCORES = 1000, 100_000_000


def cells_of(recipe: Recipe, unit: np.ndarray, strata: np.ndarray, compared: np.ndarray) -> Cells:
    """Return the cells of the rows that have a group, or refuse before anything is trained."""
    (group, names), weight = recipe.groups, recipe.inputs.weight
    known, n_groups = group >= 0, len(names)
    if n_groups < 2:
        raise ValueError(
            f"The {known.sum():,} rows that have a group and a weight hold {n_groups} group(s), "
            "so there is no gap to measure. Pass several."
        )
    n_cells = (strata.max() + 1) * n_groups
    if n_cells * len(compared) > MAX_RATES or n_cells * known.sum() > MAX_SCORES:
        raise ValueError(
            f"{n_groups:,} groups and {len(strata):,} classes give {n_cells * len(compared):,} "
            f"rates to match, in {n_cells:,} cells of {known.sum():,} rows. The limits are "
            f"{MAX_RATES:,} rates and {MAX_SCORES:,} cells x rows. Merge groups or classes, or "
            "give groups for fewer rows."
        )
    y, weight = recipe.labels.codes[known], None if weight is None else weight[known]
    people = None if recipe.inputs.people is None else unit[known]
    cells = Cells.of(strata, compared, y, group[known], n_groups, weight, unit[known], people)
    cells.check_comparable()
    return cells


@dataclass(frozen=True)
class Probabilities:
    """P(y | x) of the rows that have a group, from the three sources that `Evidence` needs."""

    unseen: np.ndarray
    seen: np.ndarray
    final: np.ndarray

    @classmethod
    def of(
        cls, recipe: Recipe, model: Inner, partials: Iterable[Inner], fold: np.ndarray
    ) -> "Probabilities":
        """Ask ``model``, which was fitted on all folds or is frozen, and those without each."""
        (y, classes), known, n_folds = recipe.labels, recipe.groups.codes >= 0, fold.max() + 1
        unseen, seen, final = np.zeros((3, len(fold), len(classes)))

        def fill(out: np.ndarray, model: Inner, chosen: np.ndarray) -> None:
            if len(rows := np.flatnonzero(known & chosen)):
                out[rows] = model.probabilities(take_rows(recipe.X, rows), classes)

        fill(final, model, known)
        for k, partial in enumerate(partials):
            fill(unseen, partial, fold == k)
            fill(seen, partial, (fold + 1) % n_folds == k)
        frozen = recipe.frozen or any(isinstance(p, FrozenEstimator) for p in within(model.model))
        if frozen and known.sum() >= 100 and (unseen.argmax(1) == y)[known].mean() > 0.97:
            warn_result(
                "The fitted estimator is right on nearly every row. If it was trained on them, "
                "gap_ says nothing about new rows: pass other rows, or an unfitted estimator."
            )
        return cls(unseen[known], seen[known], final[known])


def tempered(probabilities: np.ndarray, power: float) -> np.ndarray:
    """Sharpen or flatten probabilities. The likeliest class stays the same."""
    return np.exp(log_softmax(power * np.log(probabilities + LEAST_PROBA), axis=1))


def dependence_of(recipe: Recipe, found: Probabilities, unit: np.ndarray, cv: Any) -> str:
    """Return a sign that rows which are taken to be independent are not, if there is one."""
    if recipe.inputs.people is not None:
        return ""
    known, outcome = recipe.groups.codes >= 0, pairs(recipe.labels.codes, recipe.groups.codes)
    in_order = sign_in_order(found.final.argmax(1), outcome[known], unit[known])
    return OWN_SPLITS if is_listed(cv) else in_order


@dataclass(frozen=True)
class Rules:
    """What turns the wrapped model's probabilities into decisions, for each candidate rule."""

    power: float
    prices: np.ndarray  # (rules, cells, classes)
    accuracy: np.ndarray


def learn_rules(
    view: Table,
    found: Probabilities,
    recipe: Recipe,
    cells: Cells,
    strata: np.ndarray,
    fold: np.ndarray,
    random: np.random.RandomState,
    dependence: str,
) -> tuple[Membership, Rules, Candidates]:
    """Learn and measure the rules. ``view`` holds the features of the rows that have a group."""
    (y, classes), (group, groups) = recipe.labels, recipe.groups
    known, n_folds, weight = group >= 0, fold.max() + 1, cells.weight
    y, fold, rows = y[known], fold[known], np.arange(known.sum())
    # The programme spends accuracy where it is cheapest, so it needs probabilities that are true.
    power = minimize_scalar(
        lambda power: -weight @ np.log(tempered(found.unseen, power)[rows, y]), bounds=(0.05, 5)
    ).x
    unseen, seen, final = (tempered(p, power) for p in (found.unseen, found.seen, found.final))
    membership = Membership.fit(view, unseen, y, group[known], weight, fold, n_folds, random)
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
    names = {"classes": classes, "groups": groups, "n_rows": len(y), "dependence": dependence}
    people = recipe.inputs.people
    names["n_people"] = 0 if people is None else len(np.unique(people[known]))
    candidates = Candidates.of(
        rates, expected, skills, strata=strata, compared=cells.compared, **names
    )
    return membership, Rules(float(power), np.array(prices), accuracies), candidates
