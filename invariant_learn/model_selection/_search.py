"""The search's scikit-learn contract."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from time import perf_counter
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, MetaEstimatorMixin
from sklearn.metrics import check_scoring
from sklearn.model_selection import ParameterGrid
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted
from tqdm.auto import tqdm

from .. import metrics
from .._saving import SavedAttributes
from .._sklearn import NON_NEGATIVE, POSITIVE, fraction, one_of, validate
from ..metrics import InvarianceScorer
from ..metrics._report import LABEL, RAW
from . import _dispatch, _results
from ._checkpoint import Checkpoint
from ._members import Outcome, Pair, Problem
from ._splits import make_splits, read_inputs
from ._steps import fitting, group_columns, steps_of

_RULES = ("largest_lambda", "least_leak")


def _delegate(name: str) -> Any:
    def has_it(search: "InvariantSearchCV") -> bool:
        if search.refit is False:
            raise AttributeError(f"{name} needs a refitted model, and refit is False.")
        return hasattr(getattr(search, "best_estimator_", search.estimator), name)

    def method(self: "InvariantSearchCV", X: Any) -> Any:
        check_is_fitted(self, "best_estimator_")
        return getattr(self.best_estimator_, name)(X)

    method.__name__, method.__doc__ = name, f"Call ``{name}`` on ``best_estimator_``."
    return available_if(has_it)(method)


@dataclass(eq=False, repr=False)
class InvariantSearchCV(SavedAttributes, MetaEstimatorMixin, BaseEstimator):
    """A grid search that trains folds and candidates together, and can choose by their leak.

    Groups reach the splitter and every step that takes them, with no routing setting.

    Parameters
    ----------
    estimator : estimator or Pipeline
    param_grid : dict or list of dicts
    cv : int, splitter or iterable of splits, optional
        The default is ``LeaveOneGroupOut``. An integer means ``GroupKFold``.
    scoring : str, callable, list or dict, optional
        As in ``GridSearchCV``. The name "invariance", or an `InvarianceScorer`, scores
        invariance on rows held out from each split's training groups.
    refit : bool, str or callable, default=True
        How to choose. "largest_lambda" is the paper's rule: the largest ``lambda_`` whose
        score is not significantly below the best (one-sided paired t-test over splits, 5%).
        "least_leak" takes the most invariant candidate within ``tolerance`` of the best
        score, and adds "invariance" to the scoring. True takes the best score, which
        usually removes little. "Score" is the first metric other than invariance. A metric's
        name, a callable and False work as in ``GridSearchCV``.
    tolerance : float, default=0.01
        The score that "least_leak" may give up.
    invariance_fraction : float, default=0.3
        Share of each training group that is held out when invariance is scored.
    error_score : float or "raise", default=nan
    return_train_score : bool, default=False
    n_jobs : int, optional
        Worker processes, each with its own stacks. On a CPU, -1 is the fastest.
    memory_budget : float, default=1e9
        Bytes that one worker's stacks may take, by estimate.
    checkpoint : path, optional
        A folder that keeps each finished fit's scores. Run the search again to resume.
    verbose : int, default=1
        Show a progress bar.

    Attributes
    ----------
    cv_results_, best_index_, best_params_, best_score_, best_estimator_, n_splits_, refit_time_
        As in ``GridSearchCV``. Members of a stack share its time equally.
    invariance_baselines_ : dict
        If invariance was scored: that of the "raw input" and of the "label alone", on the
        first split's held-out rows.

    Examples
    --------
    >>> from invariant_learn import APMClassifier
    >>> from invariant_learn.datasets import load_watch
    >>> watch = load_watch()
    >>> search = InvariantSearchCV(
    ...     APMClassifier(max_epochs=3), {"lambda_": [0.1, 1]}, cv=2, verbose=0
    ... ).fit(watch.data, watch.target, groups=watch.groups)
    >>> search.cv_results_["mean_test_score"].shape
    (2,)
    """

    estimator: Any
    param_grid: Any
    _: KW_ONLY
    cv: Any = None
    scoring: Any = None
    refit: bool | str | Callable[[dict[str, Any]], int] = True
    tolerance: float = 0.01
    invariance_fraction: float = 0.3
    error_score: float | str = np.nan
    return_train_score: bool = False
    n_jobs: int | None = None
    memory_budget: float = 1e9
    checkpoint: str | PathLike[str] | None = None
    verbose: int = 1

    __metadata_request__fit: ClassVar = {"groups": True, "split_groups": True}
    _parameter_constraints: ClassVar = {
        "estimator": "no_validation",
        "param_grid": [dict, list],
        "cv": ["cv_object"],
        "scoring": [str, callable, list, tuple, dict, None],
        "refit": ["boolean", str, callable],
        "tolerance": [NON_NEGATIVE],
        "invariance_fraction": [fraction("neither")],
        "error_score": [Real, one_of("raise")],
        "return_train_score": ["boolean"],
        "n_jobs": [Integral, None],
        "memory_budget": [POSITIVE],
        "checkpoint": [str, PathLike, None],
        "verbose": ["verbose"],
    }

    def fit(
        self,
        X: Any,
        y: Any = None,
        groups: Any = None,
        split_groups: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Run the search.

        Parameters
        ----------
        X, y : array-like
        groups : array-like
            The attribute to remove. If the estimator has a ``group_column``, that is the
            attribute, and these are optional groups to split by.
        split_groups : array-like, optional
            The groups to split by, if they are not that attribute.
        sample_weight : array-like, optional
            For the steps that take it. Scores are not weighted.

        Returns
        -------
        self
        """
        validate(self)
        X, y, groups, split_groups, weight = read_inputs(
            self.estimator, X, y, groups, split_groups, sample_weight
        )
        scorers = self._scorers()
        probing = any(isinstance(scorer, InvarianceScorer) for scorer in scorers.values())
        share = self.invariance_fraction if probing else 0.0
        problem = Problem(
            estimator=self.estimator,
            candidates=list(ParameterGrid(self.param_grid)),
            X=X,
            y=y,
            groups=groups,
            sample_weight=weight,
            splits=make_splits(self.cv, X, y, groups, split_groups, share),
            scorers=scorers,
            train_score=self.return_train_score,
            raise_errors=self.error_score == "raise",
            memory_budget=self.memory_budget,
        )
        choose = self._rule(problem)
        outcomes = self._evaluate(problem)
        _results.report_failures(outcomes)
        results = _results.tabulate(problem, outcomes, self.error_score)

        metric = self._metric(scorers)
        found = {"cv_results_": results, "n_splits_": len(problem.splits)}
        found["_metrics"] = {"score": metric, "invariance": _invariance_name(scorers)}
        if probing:
            found["invariance_baselines_"] = _baselines(problem)
        if self.refit is not False or len(scorers) == 1:
            index = choose(results)
            found |= {"best_index_": index, "best_params_": problem.candidates[index]}
            found["best_score_"] = results[f"mean_test_{metric}"][index]
        if self.refit is not False:
            start, model = perf_counter(), problem.model(index)
            list(fitting(model, X, y, {"groups": groups, "sample_weight": weight}, stack=False))
            found |= {"best_estimator_": model, "refit_time_": perf_counter() - start}
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        self.__dict__.update(found)
        return self

    def _scorers(self) -> dict[str, Any]:
        named = self.scoring
        if isinstance(named, list | tuple):
            named = {name: name for name in named}
        elif not isinstance(named, Mapping):
            named = {"score": named}
        scorers = {
            name: InvarianceScorer() if how == "invariance" else check_scoring(self.estimator, how)
            for name, how in named.items()
        }
        if self.refit == "least_leak" and _invariance_name(scorers) is None:
            scorers["invariance"] = InvarianceScorer()
        return scorers

    def _metric(self, scorers: dict[str, Any]) -> str:
        if isinstance(self.refit, str) and self.refit not in _RULES:
            if self.refit not in scorers:
                raise ValueError(f"refit={self.refit!r} must be one of {[*_RULES, *scorers]}.")
            return self.refit
        others = [name for name, s in scorers.items() if not isinstance(s, InvarianceScorer)]
        if not others and (self.refit in _RULES or not scorers):
            raise ValueError("scoring needs a metric besides invariance, such as 'accuracy'.")
        return [*others, *scorers][0]

    def _rule(self, problem: Problem) -> Callable[[dict[str, Any]], int]:
        """Return the function that chooses, after checking all that can be checked early."""
        metric, n_splits = self._metric(problem.scorers), len(problem.splits)
        models = [problem.model(index) for index in range(len(problem.candidates))]
        if callable(self.refit):
            return self.refit
        if self.refit == "least_leak":
            keys = f"mean_test_{metric}", f"mean_test_{_invariance_name(problem.scorers)}"
            return lambda found: _results.least_leak(found[keys[0]], found[keys[1]], self.tolerance)
        if self.refit != "largest_lambda":
            return lambda found: _results.best(found[f"mean_test_{metric}"])
        lambdas = [[s.lambda_ for s in steps_of(m) if hasattr(s, "lambda_")] for m in models]
        if n_splits < 2 or any(len(found) != 1 for found in lambdas):
            raise ValueError(
                "refit='largest_lambda' needs at least two splits and exactly one step with a "
                "lambda_. Use refit='least_leak' or a callable."
            )
        return lambda found: _results.largest_lambda(
            np.column_stack([found[f"split{s}_test_{metric}"] for s in range(n_splits)]),
            np.ravel(lambdas),
        )

    def _evaluate(self, problem: Problem) -> dict[Pair, Outcome]:
        pairs = list(np.ndindex(len(problem.candidates), len(problem.splits)))
        kept = None if self.checkpoint is None else Checkpoint(Path(self.checkpoint), problem)
        outcomes = {pair: done for pair in pairs if kept and (done := kept.load(pair))}
        left = [pair for pair in pairs if pair not in outcomes]
        with tqdm(
            total=len(pairs), initial=len(outcomes), unit="fit", disable=not self.verbose
        ) as bar:
            for outcome in _dispatch.run(problem, left, self.n_jobs):
                if kept:
                    kept.store(outcome)
                outcomes[outcome.pair] = outcome
                bar.update()
        return outcomes

    predict = _delegate("predict")
    predict_proba = _delegate("predict_proba")
    decision_function = _delegate("decision_function")
    transform = _delegate("transform")

    def score(self, X: Any, y: Any = None) -> float:
        """Return the metric behind ``best_score_`` for ``best_estimator_`` on these rows."""
        check_is_fitted(self, "best_estimator_")
        return self._scorers()[self._metrics["score"]](self.best_estimator_, X, y)

    @property
    def classes_(self) -> np.ndarray:
        return self.best_estimator_.classes_

    @property
    def n_features_in_(self) -> int:
        return self.best_estimator_.n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        return self.best_estimator_.feature_names_in_

    def __sklearn_tags__(self) -> Tags:
        tags = deepcopy(get_tags(self.estimator))
        tags.transformer_tags = None  # it has no fit_transform, like GridSearchCV
        return tags


def _invariance_name(scorers: dict[str, Any]) -> str | None:
    return next((n for n, scorer in scorers.items() if isinstance(scorer, InvarianceScorer)), None)


def _baselines(problem: Problem) -> dict[str, float]:
    X, y, groups, _ = problem.rows(problem.splits[0].probe)
    if isinstance(X, pd.DataFrame):
        X = X.drop(columns=group_columns(problem.estimator), errors="ignore")
    sources = {RAW: X}
    if y is not None:
        sources[LABEL] = pd.get_dummies(np.ravel(y))
    options = problem.scorers[_invariance_name(problem.scorers) or ""].options
    return {name: metrics.invariance_score(s, groups, **options) for name, s in sources.items()}
