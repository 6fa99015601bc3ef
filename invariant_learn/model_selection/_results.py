"""Turn outcomes into ``cv_results_``, and choose a candidate from them."""

import warnings
from collections import Counter
from typing import Any

import numpy as np
from scipy.stats import rankdata
from sklearn.exceptions import FitFailedWarning

from .._warnings import warn, warn_result
from ._members import Outcome, Pair, SearchSpec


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
