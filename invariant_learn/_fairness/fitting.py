"""Cross-fit a fair rule's models: find the people, assign folds, score rows, measure the rules.

Where rows plainly repeat people and ``fit`` did not get ``people``, they are inferred: an interval
that counts each of a person's rows as new evidence is far too narrow.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax
from scipy.stats import chi2
from sklearn.model_selection import PredefinedSplit, check_cv
from sklearn.utils.metadata_routing import get_routing_for_object

from .._base.sklearn_api import take_rows
from .._base.wrapper import FitSpec, FittedEstimator
from .._data.inputs import Inputs
from .._data.people import count_people, find_units, pairs
from .._data.roles import is_named_like_a_person
from .._data.sampling import assign_folds, splits_of
from .._data.tables import Table, category_names, is_text, numbers, take
from .._data.targets import is_fractional, row_codes
from .._stats.rates import Cells
from .._warnings import warn_data
from .frontier import Candidates, ScoredRows, Scores, performance, trace_rules
from .membership import MIN_PROBA, GroupModel

_MOST_COLUMNS = 500
_FEWEST_PEOPLE, _FEWEST_ROWS_EACH = 10, 3
_SAMPLE_ROWS = 20_000


def with_people(inputs: Inputs) -> Inputs:
    """Return the inputs with ``people`` filled in, if it was not given and the table shows it."""
    if inputs.people is not None or inputs.groups is None or inputs.X.ndim != 2:
        return inputs
    groups = row_codes(inputs.groups)
    inferred = _by_column(inputs, groups)
    if inferred is None and (runs := _by_runs(groups)):
        is_first = _is_first_copy(inputs.X, groups)  # copies make runs too
        inferred = runs if _by_runs(groups[is_first]) else None
    people, sign = inferred or (None, "")
    if people is not None:
        warn_data(
            f"The rows repeat people: {sign}. So folds and intervals count {people.max() + 1:,} "
            "people, and not rows. To say whose each row is, pass people= to fit; if each is "
            "another person's, people=range(len(X))."
        )
    return replace(inputs, people=people)


def _is_first_copy(X: Table, groups: np.ndarray) -> np.ndarray:
    """Mark the rows that repeat no earlier row."""
    return ~pd.Index(find_units(X, groups)).duplicated()


def _by_column(inputs: Inputs, groups: np.ndarray) -> tuple[np.ndarray, str] | None:
    """Look for a column whose values repeat, and each time with the same group."""
    X = inputs.X
    rows = np.unique(np.linspace(0, X.shape[0] - 1, _SAMPLE_ROWS, dtype=int))
    sample = pd.DataFrame(take(X[:, :_MOST_COLUMNS] if not hasattr(X, "columns") else X, rows))
    is_first = _is_first_copy(sample, groups[rows])  # copies are known anyway
    sample, rows = sample[is_first], rows[is_first]
    best, most = None, _FEWEST_PEOPLE - 1
    for position, (name, column) in enumerate(sample.items()):
        text = is_text(column)
        values = category_names(column) if text else numbers(column.to_frame())[:, 0]
        codes, distinct = pd.factorize(values, sort=not text)
        if not most < len(distinct) <= len(rows) / _FEWEST_ROWS_EACH or (codes < 0).any():
            continue
        if count_people(codes, groups[rows]).max() > 1:
            continue
        # A group that is a band of this column, as of an age, changes only a few times along it.
        changes = np.count_nonzero(np.diff(groups[rows][np.argsort(codes, kind="stable")]))
        scattered = not text and changes > 2 * (groups.max() + 1)
        if is_named_like_a_person(name) or (
            scattered and (is_fractional(distinct) or changes > 10)
        ):
            best, most = position, len(distinct)
    if best is None:
        return None
    column = X.iloc[:, best] if hasattr(X, "columns") else take(X[:, [best]], slice(None))[:, 0]
    sign = f"each value of column {sample.columns[best]!r} comes several times, in one group"
    return pd.factorize(column, use_na_sentinel=False)[0], sign


def _by_runs(groups: np.ndarray) -> tuple[np.ndarray, str] | None:
    """Look for many long runs of one group, as in a table that is sorted by person."""
    runs = np.append(0, np.cumsum(np.diff(groups) != 0))
    n_runs, shares = runs[-1] + 1, np.bincount(groups) / len(groups)
    by_chance = len(groups) * (1 - shares @ shares)
    if not max(_FEWEST_PEOPLE, 5 * len(shares)) <= n_runs <= by_chance / _FEWEST_ROWS_EACH:
        return None
    return runs, "the groups come in long runs"


def independent_units(spec: FitSpec) -> np.ndarray:
    """Number the independent units: people, or else rows with their copies. Weight 0 gives -1."""
    X, counted, unit = spec.inputs.X, spec.inputs.counted, np.full(spec.inputs.n_rows, -1)
    if spec.inputs.people is not None:
        unit[counted] = pd.factorize(spec.inputs.people[counted])[0]
        return unit
    outcome = pairs(spec.labels.codes, spec.groups.codes)[counted]
    unit[counted] = find_units(X if counted.all() else X[counted], outcome)
    return unit


def is_listed(cv: Any) -> bool:
    """Say whether the user has placed each row in a fold."""
    return isinstance(cv, Iterable | PredefinedSplit)


def _folds_from_cv(spec: FitSpec, cv: Any) -> np.ndarray:
    """Return each row's fold according to a splitter or a list of splits."""
    splitter, people = check_cv(cv), spec.inputs.people
    if people is None and get_routing_for_object(splitter).consumes("split", ["groups"]):
        raise ValueError(
            f"cv={cv!r} needs groups to split by, and those of fit are the ones to treat "
            "alike. Pass its splits, or better, people= to fit."
        )
    tests = [test for _, test in splits_of(splitter, spec.X, spec.labels.codes, people)]
    fold = np.full(spec.inputs.n_rows, -1)
    if not np.array_equal(np.sort(np.concatenate(tests)), np.arange(len(fold))):
        raise ValueError("cv must test every row exactly once, as KFold does.")
    for k, test in enumerate(tests):
        fold[test] = k
    return fold


def cross_fitting_folds(
    spec: FitSpec, unit: np.ndarray, cv: Any, random: np.random.RandomState
) -> np.ndarray:
    """Return each row's fold, numbered from 0 with no gaps. A row of weight 0 gets -1."""
    y, group, by_person = spec.labels.codes, spec.groups.codes, spec.inputs.people is not None
    counted, fold, unit = unit >= 0, np.full(len(y), -1), unit[unit >= 0]
    # A person has many labels and mostly one group, so people are stratified by group first.
    strata = (pairs(group, y) if by_person else pairs(y, group))[counted]
    if cv is None or isinstance(cv, int | np.integer):
        assigned = assign_folds(strata, int(cv or 5), random, unit)
    else:
        asked = _folds_from_cv(spec, cv)[counted]
        assigned = asked[np.unique(unit, return_index=True)[1]][unit]
        if by_person and (assigned != asked).any():
            assigned = assign_folds(strata, asked.max() + 1, random, unit)
            if is_listed(cv):
                warn_data("The splits of cv part a person's rows, so the folds were drawn anew.")
    fold[~counted] = -1
    fold[counted] = np.unique(assigned, return_inverse=True)[1]
    for k in range(fold.max() + 1):
        rest = counted & (fold != k)
        if len(np.unique(y[rest])) < 2 or not (group[rest] >= 0).any():
            raise ValueError(
                f"Without one of the folds, the {unit.max() + 1:,} "
                f"{'people' if by_person else 'distinct rows'} hold one class or no known group. "
                "Pass more of the rarer class, or another cv."
            )
    trial = unit if by_person else np.arange(len(unit))
    chosen_by_user = not (cv is None or isinstance(cv, int | np.integer))
    if chosen_by_user and any(
        _is_unbalanced(codes[counted], fold[counted], trial) for codes in (y, group)
    ):
        raise ValueError(
            "Some classes or groups lie mostly in one fold of cv, so the folds' models would be "
            "unlike the final one, and gap_ and its interval would be wrong. Use cv=5, or "
            "shuffle the rows."
        )
    return fold


def _is_unbalanced(codes: np.ndarray, fold: np.ndarray, trial: np.ndarray) -> bool:
    """Say whether leaving out some fold changes the share of a common value by a quarter."""
    kept = (codes >= 0) & ~pd.Index(pairs(trial, codes)).duplicated()
    counts = pd.crosstab(fold[kept], codes[kept]).to_numpy()
    total = counts.sum(0)
    expected = np.outer(counts.sum() - counts.sum(1), total / counts.sum())
    lacking = expected - (total - counts)
    return bool(((lacking > expected / 4) & (lacking > 3 * np.sqrt(total))).any())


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


def rate_cells(spec: FitSpec, unit: np.ndarray, strata: np.ndarray, compared: np.ndarray) -> Cells:
    """Sort the rows that have a group into cells. Refuse impossible sizes before any training."""
    (group, names), weight = spec.groups, spec.inputs.weight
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
    y, weight = spec.labels.codes[known], None if weight is None else weight[known]
    people = None if spec.inputs.people is None else unit[known]
    cells = Cells.of(strata, compared, y, group[known], n_groups, weight, unit[known], people)
    cells.check_comparable()
    return cells


@dataclass(frozen=True)
class Probabilities:
    """P(y | x) of the rows that have a group, from the three models that `ScoredRows` explains."""

    out_of_fold: np.ndarray
    in_fold: np.ndarray
    final: np.ndarray

    @classmethod
    def of(
        cls,
        spec: FitSpec,
        model: FittedEstimator,
        fold_models: Iterable[FittedEstimator],
        fold: np.ndarray,
    ) -> "Probabilities":
        """Predict with the final ``model``, and with the model that left out each fold."""
        classes, known, n_folds = spec.labels.values, spec.groups.codes >= 0, fold.max() + 1
        out_of_fold, in_fold, final = np.zeros((3, len(fold), len(classes)))

        def fill(out: np.ndarray, model: FittedEstimator, chosen: np.ndarray) -> None:
            if len(rows := np.flatnonzero(known & chosen)):
                out[rows] = model.probabilities(take_rows(spec.X, rows), classes)

        fill(final, model, known)
        for k, fold_model in enumerate(fold_models):
            fill(out_of_fold, fold_model, fold == k)
            fill(in_fold, fold_model, (fold + 1) % n_folds == k)
        return cls(out_of_fold[known], in_fold[known], final[known])


def tempered(probabilities: np.ndarray, power: float) -> np.ndarray:
    """Apply temperature scaling, which leaves the likeliest class as it is."""
    return np.exp(log_softmax(power * np.log(probabilities + MIN_PROBA), axis=1))


def dependence_of(spec: FitSpec, probabilities: Probabilities, unit: np.ndarray, cv: Any) -> str:
    """Return a sign that rows which are taken to be independent are not, if there is one."""
    if spec.inputs.people is not None:
        return ""
    known, outcome = spec.groups.codes >= 0, pairs(spec.labels.codes, spec.groups.codes)
    in_order = sign_in_order(probabilities.final.argmax(1), outcome[known], unit[known])
    return OWN_SPLITS if is_listed(cv) else in_order


@dataclass(frozen=True)
class Rules:
    """What turns the wrapped model's probabilities into decisions, for each candidate rule."""

    power: float
    prices: np.ndarray  # (rules, cells, classes)
    accuracy: np.ndarray


def learn_rules(
    features: Table,
    probabilities: Probabilities,
    spec: FitSpec,
    cells: Cells,
    strata: np.ndarray,
    fold: np.ndarray,
    random: np.random.RandomState,
    dependence: str,
) -> tuple[GroupModel, Rules, Candidates]:
    """Learn and measure the candidate rules, from the rows that have a group."""
    (y, classes), (group, groups) = spec.labels, spec.groups
    known, n_folds, weight = group >= 0, fold.max() + 1, cells.weight
    y, fold, rows = y[known], fold[known], np.arange(known.sum())
    # The programme spends accuracy where it is cheapest, so it needs calibrated probabilities.
    power = minimize_scalar(
        lambda power: -weight @ np.log(tempered(probabilities.out_of_fold, power)[rows, y]),
        bounds=(0.05, 5),
    ).x
    out_of_fold, in_fold, final = (
        tempered(p, power)
        for p in (probabilities.out_of_fold, probabilities.in_fold, probabilities.final)
    )
    membership = GroupModel.fit(
        features, out_of_fold, y, group[known], weight, fold, n_folds, random
    )
    sources = (out_of_fold, fold), (in_fold, (fold + 1) % n_folds), (final, None)
    joints = membership.joint(features, strata, *sources)
    scored = ScoredRows(cells, *map(Scores, (out_of_fold, in_fold, final), joints))

    prices, rates, measured, expected = trace_rules(scored, random), [], [], []
    for rule in prices:
        decided = scored.out_of_fold.decide(rule)
        rates.append(scored.rates(rule))
        accuracy, skill = performance(y, decided, weight)
        # The final models can collapse at prices that the folds' models survive.
        measured.append(
            (accuracy, min(skill, performance(y, scored.final.decide(rule), weight)[1]))
        )
        expected.append(weight @ out_of_fold[rows, decided])  # steadier than the measured accuracy
    accuracies, skills = np.transpose(measured)
    names = {"classes": classes, "groups": groups, "n_rows": len(y), "dependence": dependence}
    people = spec.inputs.people
    names["n_people"] = 0 if people is None else len(np.unique(people[known]))
    candidates = Candidates.of(
        rates, expected, skills, strata=strata, compared=cells.compared, **names
    )
    return membership, Rules(float(power), np.array(prices), accuracies), candidates
