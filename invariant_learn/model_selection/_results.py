"""Turn outcomes into ``cv_results_``, and choose a candidate from them as ``refit`` says."""

import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import rankdata, t
from sklearn.exceptions import FitFailedWarning

from .._base.routing import within
from .._warnings import warn, warn_result
from . import _race
from ._members import NEW_INVARIANCE, Outcome, Pair, SearchSpec, invariance_name


def report_failures(outcomes: dict[Pair, Outcome]) -> None:
    """Warn about failed pairs, or raise if nothing was scored."""
    errors = Counter(outcome.error for outcome in outcomes.values() if outcome.error)
    if not errors:
        return
    details = "\n".join(f"{count} failed with:\n{error}" for error, count in errors.most_common(3))
    if not any(name.startswith("test_") for o in outcomes.values() for name in o.values):
        raise ValueError(f"All the {len(outcomes)} fits failed.\n{details}")
    message = f"{errors.total()} of {len(outcomes)} fits failed and got error_score.\n{details}"
    warn(message, FitFailedWarning)


def metric_names(spec: SearchSpec, outcomes: dict[Pair, Outcome]) -> list[str]:
    """Return the scorers' names, with a callable that gave a dict replaced by its keys."""
    names = (name for outcome in outcomes.values() for name in outcome.values)
    scored = dict.fromkeys(name[5:] for name in names if name.startswith("test_"))
    keys = [name for name in scored if name not in spec.scorers]
    return [
        *dict.fromkeys(
            each for name in spec.scorers for each in ([name] if name in scored else keys or [name])
        )
    ]


def table(
    spec: SearchSpec, outcomes: dict[Pair, Outcome], name: str, error_score: Any
) -> np.ndarray:
    """Return one figure as (candidates, splits). It is NaN where a race never ran the pair."""
    figures = np.full((len(spec.candidates), len(spec.splits)), np.nan)
    for pair, outcome in outcomes.items():
        figures[pair] = outcome.values.get(name, np.nan if error_score == "raise" else error_score)
    return figures


def tabulate(
    spec: SearchSpec, outcomes: dict[Pair, Outcome], error_score: Any, raced: bool
) -> dict[str, Any]:
    """Return the results with the keys, and in the order, of ``GridSearchCV``."""
    candidates, results = spec.candidates, dict[str, Any]()
    ran, unfitted = np.zeros((2, len(candidates), len(spec.splits)), dtype=bool)
    for pair, outcome in outcomes.items():
        ran[pair], unfitted[pair] = True, not outcome.fitted

    def add(name: str) -> np.ndarray:
        figures = table(spec, outcomes, name, error_score)
        results.update({f"split{s}_{name}": column for s, column in enumerate(figures.T)})
        undefined = np.isnan(figures).all(0) & ~unfitted.any(0)
        if undefined.any() and not undefined.all():
            warn_result(
                f"{name} is undefined for every candidate on the splits "
                f"{np.flatnonzero(undefined).tolist()}, as when a group has one class. Those are "
                "left out of its means."
            )
            figures = figures[:, ~undefined]
        # A dropped candidate has no mean, so none over fewer splits is ever compared.
        means, spread = (
            np.where(ran.all(1), f(figures, axis=1), np.nan) for f in (np.mean, np.std)
        )
        results[f"mean_{name}"], results[f"std_{name}"] = means, spread
        return figures

    for name in ("fit_time", "score_time"):
        times = np.ma.masked_invalid(table(spec, outcomes, name, error_score))
        results[f"mean_{name}"] = times.mean(1).filled(np.nan)
        results[f"std_{name}"] = times.std(1).filled(np.nan)
    for name in dict.fromkeys(name for candidate in candidates for name in candidate):
        given = [candidate[name] for candidate in candidates if name in candidate]
        numeric = all(isinstance(value, int | float | np.number) for value in given)
        column = np.ma.masked_all(len(candidates), np.array(given).dtype if numeric else object)
        for position, candidate in enumerate(candidates):
            if name in candidate:
                column[position] = candidate[name]
        results[f"param_{name}"] = column
    results["params"] = candidates
    if raced:
        results |= {"dropped": ~ran.all(1), "n_splits_scored": ran.sum(1)}
    for name in metric_names(spec, outcomes):
        figures = add(f"test_{name}")
        # First by how long they lasted. Those that went in one round share their splits.
        with warnings.catch_warnings(action="ignore"):  # a candidate with no score at all
            means = np.where(ran.all(1), results[f"mean_test_{name}"], np.nanmean(figures, 1))
        standing = np.column_stack([-ran.sum(1), -np.nan_to_num(means, nan=-np.inf)])
        places = np.unique(standing, axis=0, return_inverse=True)[1].ravel()
        results[f"rank_test_{name}"] = rankdata(places, method="min").astype(np.int32)
        if spec.train_score:
            add(f"train_{name}")
    return results


def best(means: np.ndarray) -> int:
    """Return the first candidate with the highest mean."""
    if np.isnan(means).all():
        raise ValueError("Every candidate failed on some split, so none can be chosen.")
    return int(np.nanargmax(means))


def largest_lambda(scores: np.ndarray, lambdas: np.ndarray) -> int:
    """Return the largest lambda whose scores are not significantly below the best candidate's.

    ``scores`` is (candidates, splits). The test is a one-sided paired t-test at 5%, and the
    mean decides among candidates of one lambda.
    """
    scores = scores[:, ~np.isnan(scores).all(0)]
    means, n = scores.mean(1), scores.shape[1]
    loss = scores[best(means)] - scores
    allowed = t.ppf(0.95, n - 1) * loss.std(1, ddof=1) / np.sqrt(n)
    eligible = loss.mean(1) <= allowed
    return best(np.where(eligible & (lambdas == lambdas[eligible].max()), means, np.nan))


def least_leak(means: np.ndarray, invariance: np.ndarray, tolerance: float) -> int:
    """Return the most invariant candidate within ``tolerance`` of the best mean score."""
    eligible = np.where(means >= means[best(means)] - tolerance, invariance, np.nan)
    if np.isnan(eligible).all():
        raise ValueError(
            "The leak could not be measured for any of the best candidates: see the warning for "
            "the cause. To choose by the score alone, set refit=True."
        )
    return best(np.where(eligible == eligible[best(eligible)], means, np.nan))


NAMED = ("largest_lambda", "least_leak")


@dataclass(frozen=True)
class RefitRule:
    """``metrics`` are those that the choice depends on, the main one first.

    A race ``halves`` the candidates by their early scores only if nothing else in ``metrics``
    counts, since a leak shows late in training. ``invariance`` was measured before the race.
    """

    metrics: list[str]
    choose: Callable[[dict[str, Any]], int]
    verdict: _race.Verdict
    halves: bool = False
    invariance: np.ndarray | None = None
    tolerance: float = 0.0


def main_metric(refit: Any, names: list[str], invariance: str | None) -> str:
    """Return the metric behind ``best_score_``."""
    if isinstance(refit, str) and refit not in NAMED:
        if refit not in names:
            raise ValueError(
                f"refit={refit!r} must be a bool, a callable or in {[*NAMED, *names]}."
            )
        return refit
    others = [name for name in names if name not in (invariance, NEW_INVARIANCE)]
    if not others and (refit in NAMED or not names):
        raise ValueError("scoring needs a metric besides invariance, such as 'accuracy'.")
    return [*others, *names][0]


def make_rule(
    refit: Any,
    tolerance: float,
    spec: SearchSpec,
    names: list[str],
    measured: np.ndarray | None = None,
) -> RefitRule:
    """Return the rule, for scores of these names.

    ``measured`` is each candidate's invariance for new people, if that came from other splits.
    """
    invariance, n_splits = invariance_name(spec.scorers), len(spec.splits)
    metric = main_metric(refit, names, invariance)
    models = [spec.model(index) for index in range(len(spec.candidates))]  # checks the grid
    mean = f"mean_test_{metric}"
    if callable(refit):
        return RefitRule([*dict.fromkeys([metric, *names])], refit, _nobody)
    if refit == "least_leak" and measured is not None:
        return RefitRule(
            [metric],
            lambda results: least_leak(results[mean], measured, tolerance),
            _race.outdone(metric, measured, tolerance),
            True,
            measured,
            tolerance,
        )
    if refit == "least_leak":
        hidden = NEW_INVARIANCE if NEW_INVARIANCE in spec.scorers else invariance
        assert hidden is not None
        return RefitRule(
            [metric, hidden],
            lambda results: least_leak(results[mean], results[f"mean_test_{hidden}"], tolerance),
            _race.not_least_leak(metric, hidden, tolerance),
        )
    if refit != "largest_lambda":
        verdict = _race.behind_in(metric, tolerance)
        return RefitRule(
            [metric], lambda results: best(results[mean]), verdict, metric != invariance
        )
    lambdas = [[e.lambda_ for e in within(model) if hasattr(e, "lambda_")] for model in models]
    if n_splits < 2 or any(len(own) != 1 or isinstance(own[0], str) for own in lambdas):
        raise ValueError(
            "refit='largest_lambda' needs at least two splits and exactly one step with a "
            "numeric lambda_. Use refit='least_leak' or a callable."
        )
    return RefitRule(
        [metric],
        lambda results: largest_lambda(
            np.column_stack([results[f"split{s}_test_{metric}"] for s in range(n_splits)]),
            np.ravel(lambdas),
        ),
        _race.not_largest_lambda(metric),
    )


def _nobody(standings: dict[str, _race.Standings]) -> np.ndarray:
    warn_result(
        "A callable refit might choose any candidate, so the race drops only those that fail. "
        "Use a metric's name or a named rule to let it drop those that are behind."
    )
    return np.zeros(len(next(iter(standings.values())).scores), dtype=bool)


def summary(
    results: dict[str, Any], index: int, metric: str, invariance: str | None, by_leak: bool
) -> str:
    """Say what was chosen, what it hides and of whom, and what that cost."""
    settings = ", ".join(f"{name}={value!r}" for name, value in results["params"][index].items())
    means = results[f"mean_test_{metric}"]
    if not by_leak:
        return f"Chose {settings}, with a {metric} of {means[index]:.3f}, and not by the leak."
    known, new = (results.get(f"mean_test_{name}") for name in (invariance, NEW_INVARIANCE))
    if new is None:
        assert known is not None
        hides = (
            f"{known[index]:.2f} for known people. There were too few groups to measure new ones"
        )
    elif known is None:
        hides = f"{new[index]:.2f} for new people. There were too few rows to measure known ones"
    else:
        hides = f"{new[index]:.2f} for new people and {known[index]:.2f} for known ones"
    return (
        f"Chose {settings}, which gives up {np.nanmax(means) - means[index]:.3f} of the best "
        f"{metric} ({np.nanmax(means):.3f}) for an invariance of {hides}."
    )
