"""What ``refit`` means: the metric, the choice, and who a race may drop."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._base.warnings import warn_result
from .._base.wrapping import within
from . import _race, _results
from ._members import SearchSpec
from ._scoring import invariance_name

NAMED = ("largest_lambda", "least_leak")


@dataclass(frozen=True)
class RefitRule:
    """``metrics`` are those that the choice depends on, the main one first."""

    metrics: list[str]
    choose: Callable[[dict[str, Any]], int]
    verdict: _race.Verdict


def main_metric(refit: Any, names: list[str], invariance: str | None) -> str:
    """Return the metric behind ``best_score_``."""
    if isinstance(refit, str) and refit not in NAMED:
        if refit not in names:
            raise ValueError(
                f"refit={refit!r} must be a bool, a callable or in {[*NAMED, *names]}."
            )
        return refit
    others = [name for name in names if name != invariance]
    if not others and (refit in NAMED or not names):
        raise ValueError("scoring needs a metric besides invariance, such as 'accuracy'.")
    return [*others, *names][0]


def make_rule(refit: Any, tolerance: float, spec: SearchSpec, names: list[str]) -> RefitRule:
    """Return the rule, for scores of these names."""
    invariance, n_splits = invariance_name(spec.scorers), len(spec.splits)
    metric = main_metric(refit, names, invariance)
    models = [spec.model(index) for index in range(len(spec.candidates))]  # checks the grid
    mean = f"mean_test_{metric}"
    if callable(refit):
        return RefitRule([*dict.fromkeys([metric, *names])], refit, _nobody)
    if refit == "least_leak":
        assert invariance is not None
        return RefitRule(
            [metric, invariance],
            lambda found: _results.least_leak(
                found[mean], found[f"mean_test_{invariance}"], tolerance
            ),
            _race.not_least_leak(metric, invariance, tolerance),
        )
    if refit != "largest_lambda":
        return RefitRule(
            [metric], lambda found: _results.best(found[mean]), _race.behind_in(metric, tolerance)
        )
    lambdas = [[e.lambda_ for e in within(model) if hasattr(e, "lambda_")] for model in models]
    if n_splits < 2 or any(len(found) != 1 or isinstance(found[0], str) for found in lambdas):
        raise ValueError(
            "refit='largest_lambda' needs at least two splits and exactly one step with a "
            "numeric lambda_. Use refit='least_leak' or a callable."
        )
    return RefitRule(
        [metric],
        lambda found: _results.largest_lambda(
            np.column_stack([found[f"split{s}_test_{metric}"] for s in range(n_splits)]),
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
