"""Turn outcomes into ``cv_results_``, and choose a candidate from them."""

import warnings
from collections import Counter
from typing import Any

import numpy as np
from scipy.stats import rankdata, t
from sklearn.exceptions import FitFailedWarning

from ._members import Outcome, Pair, Problem


def report_failures(outcomes: dict[Pair, Outcome]) -> None:
    """Warn about failed pairs, or raise if nothing was scored."""
    errors = Counter(outcome.error for outcome in outcomes.values() if outcome.error)
    if not errors:
        return
    details = "\n".join(f"{count} failed with:\n{error}" for error, count in errors.most_common(3))
    if not any(name.startswith("test_") for o in outcomes.values() for name in o.values):
        raise ValueError(f"All the {len(outcomes)} fits failed.\n{details}")
    message = f"{errors.total()} of {len(outcomes)} fits failed and got error_score.\n{details}"
    warnings.warn(message, FitFailedWarning, stacklevel=3)


def tabulate(problem: Problem, outcomes: dict[Pair, Outcome], error_score: Any) -> dict[str, Any]:
    """Return the results with the keys, and in the order, of ``GridSearchCV``."""
    candidates, results = problem.candidates, dict[str, Any]()

    def add(name: str, each_split: bool) -> None:
        table = np.array(
            [
                [outcomes[c, s].values.get(name, error_score) for s in range(len(problem.splits))]
                for c in range(len(candidates))
            ],
            dtype=float,
        )
        if each_split:
            results.update({f"split{s}_{name}": column for s, column in enumerate(table.T)})
        results[f"mean_{name}"], results[f"std_{name}"] = table.mean(1), table.std(1)

    add("fit_time", each_split=False)
    add("score_time", each_split=False)
    for name in dict.fromkeys(name for candidate in candidates for name in candidate):
        given = [candidate[name] for candidate in candidates if name in candidate]
        numeric = all(isinstance(value, int | float | np.number) for value in given)
        column = np.ma.masked_all(len(candidates), np.array(given).dtype if numeric else object)
        for position, candidate in enumerate(candidates):
            if name in candidate:
                column[position] = candidate[name]
        results[f"param_{name}"] = column
    results["params"] = candidates
    for name in problem.scorers:
        add(f"test_{name}", each_split=True)
        means = np.nan_to_num(results[f"mean_test_{name}"], nan=-np.inf)
        results[f"rank_test_{name}"] = rankdata(-means, method="min").astype(np.int32)
        if problem.train_score:
            add(f"train_{name}", each_split=True)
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
    means, n = scores.mean(1), scores.shape[1]
    loss = scores[best(means)] - scores
    allowed = t.ppf(0.95, n - 1) * loss.std(1, ddof=1) / np.sqrt(n)
    eligible = loss.mean(1) <= allowed
    return best(np.where(eligible & (lambdas == lambdas[eligible].max()), means, np.nan))


def least_leak(means: np.ndarray, invariance: np.ndarray, tolerance: float) -> int:
    """Return the most invariant candidate within ``tolerance`` of the best mean score."""
    eligible = np.where(means >= means[best(means)] - tolerance, invariance, np.nan)
    return best(np.where(eligible == eligible[best(eligible)], means, np.nan))
