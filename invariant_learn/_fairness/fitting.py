"""Cross-fit the models, and measure the rules that can be built on them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax
from scipy.stats import chi2
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import PredefinedSplit, check_cv
from sklearn.utils.metadata_routing import get_routing_for_object

from .._base.routing import within
from .._base.sklearn_api import take_rows
from .._base.wrapper import FitSpec, FittedEstimator
from .._data.people import find_units, pairs
from .._data.sampling import assign_folds, splits_of
from .._data.tables import Table
from .._stats.rates import Cells
from .._warnings import warn_data, warn_result
from .choice import Candidates, performance
from .frontier import Evidence, Scores, trace
from .membership import LEAST_PROBA, Membership

# --- The folds over which a fair rule's models are cross-fitted.


def units_of(recipe: FitSpec) -> np.ndarray:
    """Number what is independent: people, or else rows with their copies. No weight gives -1."""
    X, counted, unit = recipe.inputs.X, recipe.inputs.counted, np.full(recipe.inputs.n_rows, -1)
    if recipe.inputs.people is not None:
        unit[counted] = pd.factorize(recipe.inputs.people[counted])[0]
        return unit
    outcome = pairs(recipe.labels.codes, recipe.groups.codes)[counted]
    unit[counted] = find_units(X if counted.all() else X[counted], outcome)
    return unit


def is_listed(cv: Any) -> bool:
    """Say whether the user has placed each row in a fold."""
    return isinstance(cv, Iterable | PredefinedSplit)


def _asked(recipe: FitSpec, cv: Any) -> np.ndarray:
    """Return each row's fold according to a splitter or a list of splits."""
    splitter, people = check_cv(cv), recipe.inputs.people
    if people is None and get_routing_for_object(splitter).consumes("split", ["groups"]):
        raise ValueError(
            f"cv={cv!r} needs groups to split by, and those of fit are the ones to treat "
            "alike. Pass its splits, or better, people= to fit."
        )
    tests = [test for _, test in splits_of(splitter, recipe.X, recipe.labels.codes, people)]
    fold = np.full(recipe.inputs.n_rows, -1)
    if not np.array_equal(np.sort(np.concatenate(tests)), np.arange(len(fold))):
        raise ValueError("cv must test every row exactly once, as KFold does.")
    for k, test in enumerate(tests):
        fold[test] = k
    return fold


def folds_of(
    recipe: FitSpec, unit: np.ndarray, cv: Any, random: np.random.RandomState
) -> np.ndarray:
    """Return each row's fold, numbered without holes. A row of no weight is in none: -1."""
    y, group, by_person = recipe.labels.codes, recipe.groups.codes, recipe.inputs.people is not None
    counted, fold, unit = unit >= 0, np.full(len(y), -1), unit[unit >= 0]
    # A person has many labels and mostly one group, so people are shared out by group first.
    strata = (pairs(group, y) if by_person else pairs(y, group))[counted]
    if cv is None or isinstance(cv, int | np.integer):
        found = assign_folds(strata, int(cv or 5), random, unit)
    else:
        asked = _asked(recipe, cv)[counted]
        found = asked[np.unique(unit, return_index=True)[1]][unit]
        if by_person and (found != asked).any():
            found = assign_folds(strata, asked.max() + 1, random, unit)
            if is_listed(cv):
                warn_data("The splits of cv part a person's rows, so people were dealt anew.")
    fold[~counted] = -1
    fold[counted] = np.unique(found, return_inverse=True)[1]
    for k in range(fold.max() + 1):
        rest = counted & (fold != k)
        if len(np.unique(y[rest])) < 2 or not (group[rest] >= 0).any():
            raise ValueError(
                f"Without one of the folds, the {unit.max() + 1:,} "
                f"{'people' if by_person else 'distinct rows'} hold one class or no known group. "
                "Pass more of the rarer class, or another cv."
            )
    trial = unit if by_person else np.arange(len(unit))
    if any(_uneven(codes[counted], fold[counted], trial) for codes in (y, group)):
        warn_result(
            "Some classes or groups lie mostly in one fold of cv, so the folds' models are "
            "unlike the final one, and gap_ and its interval cannot be believed. Use cv=5, or "
            "shuffle the rows."
        )
    return fold


def _uneven(codes: np.ndarray, fold: np.ndarray, trial: np.ndarray) -> bool:
    """Say whether leaving out some fold changes the share of a common value by a quarter."""
    kept = (codes >= 0) & ~pd.Index(pairs(trial, codes)).duplicated()
    counts = pd.crosstab(fold[kept], codes[kept]).to_numpy()
    total = counts.sum(0)
    expected = np.outer(counts.sum() - counts.sum(1), total / counts.sum())
    lacking = expected - (total - counts)
    return bool(((lacking > expected / 4) & (lacking > 3 * np.sqrt(total))).any())


# --- Notice repeated measures that were passed without ``people``.

_BLOCK = 25
_RISK, _LEAST_RATIO = 1e-4, 1.3

OWN_SPLITS = "cv is a list of splits, as if to keep people together"


def sign_in_order(decided: np.ndarray, outcome: np.ndarray, unit: np.ndarray) -> str:
    """Return a clause if neighbouring rows are decided more alike than independent ones are.

    ``outcome`` codes each row's label and group, by which a table may well be sorted. Of the
    copies that share a ``unit``, the first is used.
    """
    rows = np.sort(np.unique(unit, return_index=True)[1])
    common = pd.Series(decided[rows] == np.bincount(decided).argmax(), dtype=float)
    rest = (common - common.groupby(outcome[rows]).transform("mean")).to_numpy()
    blocks = rest[: len(rest) // _BLOCK * _BLOCK].reshape(-1, _BLOCK)
    if not blocks.any():
        return ""
    ratio = (blocks.sum(1) ** 2).sum() / (blocks**2).sum()
    alike = ratio > max(_LEAST_RATIO, chi2.isf(_RISK, len(blocks)) / len(blocks))
    return "Neighbouring rows are alike, as one person's are" if alike else ""


MAX_RATES, MAX_SCORES = 1000, 100_000_000


def cells_of(recipe: FitSpec, unit: np.ndarray, strata: np.ndarray, compared: np.ndarray) -> Cells:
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
        cls,
        recipe: FitSpec,
        model: FittedEstimator,
        partials: Iterable[FittedEstimator],
        fold: np.ndarray,
    ) -> "Probabilities":
        """Ask ``model``, which was fitted on all folds or is frozen, and those without each."""
        (y, classes), known, n_folds = recipe.labels, recipe.groups.codes >= 0, fold.max() + 1
        unseen, seen, final = np.zeros((3, len(fold), len(classes)))

        def fill(out: np.ndarray, model: FittedEstimator, chosen: np.ndarray) -> None:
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


def dependence_of(recipe: FitSpec, found: Probabilities, unit: np.ndarray, cv: Any) -> str:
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
    recipe: FitSpec,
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
