"""`InvariantSearchCV`: its parameters, the order of its fit, and its predictions."""

import re
import sys
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Integral, Real
from os import PathLike
from time import perf_counter
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin
from sklearn.model_selection import (
    ParameterGrid,
    ParameterSampler,
)
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted
from tqdm.auto import tqdm

from .._base import routing
from .._base.routing import has_invariant_features, network_steps, setting_of
from .._base.saving import Saved
from .._base.sklearn_api import (
    COUNT,
    NON_NEGATIVE,
    POSITIVE,
    RANDOM_STATE,
    commit,
    fraction,
    one_of,
    validate,
)
from .._data.sampling import as_seed
from .._warnings import warn_result
from ..metrics import InvarianceScorer
from . import _results, _running
from ._members import (
    NEW_INVARIANCE,
    NewPeopleScorer,
    Outcome,
    Pair,
    SearchSpec,
    WithGroups,
    baselines,
    invariance_name,
    named_scorers,
    score,
)
from ._results import NAMED, RefitRule, make_rule, summary
from ._splits import FEWEST_ROWS, Grouping, Split, people_cv, search_inputs, without_stray_columns

_BY_SCORE_ALONE = "So the search chooses by the score alone, and the model may hide nothing."
DEFAULT_LAMBDAS, DEFAULT_GAMMAS = [0.3, 1.0, 3.0], [0.5, 0.9]


def default_grid(estimator: Any) -> list[dict[str, list[float]]]:
    """Return the plain network, and a grid over lambda and any gamma, by their names in a model."""
    parameters = estimator.get_params()
    names = [name for name in parameters if name == "lambda_" or name.endswith("__lambda_")]
    if len(names) != 1:
        raise ValueError(
            f"There is a default grid only for an estimator with one lambda_, and this one has "
            f"{len(names)}. Pass param_grid."
        )
    gamma = names[0].removesuffix("lambda_") + "gamma"
    gammas = {gamma: DEFAULT_GAMMAS} if gamma in parameters else {}
    return [{names[0]: [0.0]}, {names[0]: DEFAULT_LAMBDAS} | gammas]


def _leak_is_known(results: dict[str, Any], spec: SearchSpec) -> bool:
    known: Any = results.get(f"mean_test_{invariance_name(spec.scorers) or 'invariance'}")
    return not np.isnan(results.get(f"mean_test_{NEW_INVARIANCE}", known)).all()


def _delegate(name: str) -> Any:
    def has_it(search: "InvariantSearchCV") -> bool:
        if search.refit is False:
            raise AttributeError(f"{name} needs a refitted model, and refit is False.")
        return hasattr(getattr(search, "best_estimator_", search.estimator), name)

    def method(self: "InvariantSearchCV", X: Any, groups: Any = None) -> Any:
        check_is_fitted(self, "best_estimator_")
        return getattr(WithGroups.around(self.best_estimator_, groups), name)(X)

    method.__name__, method.__doc__ = (
        name,
        f"Call ``best_estimator_.{name}``, with groups if it takes them.",
    )
    return available_if(has_it)(method)


@dataclass(eq=False, repr=False)
class InvariantSearchCV(Saved, MetaEstimatorMixin, BaseEstimator):
    """A search for the model that best hides new people, among the most accurate ones.

    It trains folds and candidates together. Groups reach the splitter and every estimator inside
    that takes them, with no routing setting.

    Parameters
    ----------
    estimator : estimator or Pipeline
    param_grid : dict or list of dicts, optional
        Lists of values, or distributions with an ``rvs`` method, such as scipy's. The default is
        the plain network, and ``lambda_`` of 0.3, 1 and 3 with ``gamma`` of 0.5 and 0.9.
    strategy : "grid" or "race", default="grid"
        "grid" scores every candidate on every split. "race" scores all on three splits, drops
        those that paired differences show the ``refit`` rule will not choose, and repeats.
        Of many networks, only the most promising go on after a fifth of their training.
    n_iter : int, optional
        Draw this many candidates, as ``RandomizedSearchCV`` does. With a distribution in
        ``param_grid`` the default is 10.
    random_state : int or numpy random generator, optional
        Seeds those draws. Fix it to resume from a checkpoint.
    cv : int, splitter or iterable of splits, optional
        The default is ``LeaveOneGroupOut``. An integer means ``GroupKFold``. A continuous
        attribute has no groups, so it gets a shuffled ``KFold`` unless there are ``split_groups``.
    scoring : str, callable, list or dict, optional
        As in ``GridSearchCV``. The name "invariance", or an `InvarianceScorer`, scores
        invariance on rows held out from each split's training groups.
    refit : bool, str or callable, default="auto"
        How to choose. "least_leak" takes, among the candidates within ``tolerance`` of the best
        score, the one that best hides people whom it was not trained on. "auto" is that for an
        estimator with invariant features, and otherwise True, which takes the best score alone.
        "largest_lambda" takes the largest ``lambda_`` whose score is not significantly below the
        best (one-sided paired t-test over splits, 5%). "Score" is the first metric other than
        invariance. A metric's name, a callable and False work as in ``GridSearchCV``.
    tolerance : float, default=0.01
        The score that "least_leak" may give up. A race for the best score drops a candidate
        that trails the leader and is unlikely to end this far above it.
    invariance_fraction : float, default=0.3
        Share of each training group that is held out when invariance is scored.
    error_score : float or "raise", default=nan
    return_train_score : bool, default=False
    n_jobs : int, optional
        Worker processes, each with its own stacks. On a CPU, -1 is the fastest.
    memory_budget : float, default=1e9
        Bytes that one worker's stacks may take, by estimate.
    stack_size : int, optional
        The most fits in one task, and so the most that a kill loses on each worker. The default
        is 12 for each thread on a CPU, and at most 64, which it is on a GPU.
    checkpoint : path, optional
        A folder that keeps each finished fit's scores. Run the search again to resume.
    verbose : int, default=1
        Show a progress bar.

    Attributes
    ----------
    cv_results_, best_index_, best_params_, best_score_, best_estimator_, n_splits_, refit_time_
        As in ``GridSearchCV``. Members of a stack share its time equally. A race adds the
        columns ``dropped`` and ``n_splits_scored``; a dropped candidate's means are NaN, and it
        ranks below all that lasted longer. Choosing by the leak adds ``mean_test_invariance``, for
        known people, and ``mean_test_new_invariance``, unless there are too few groups for it.
    summary_ : str
        What was chosen, and what that cost, in a sentence. ``verbose`` prints it.
    scorer_, multimetric_
        As in ``GridSearchCV``.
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
    param_grid: Any = None
    _: KW_ONLY
    strategy: str = "grid"
    n_iter: int | None = None
    random_state: Any = None
    cv: Any = None
    scoring: Any = None
    refit: bool | str | Callable[[dict[str, Any]], int] = "auto"
    tolerance: float = 0.01
    invariance_fraction: float = 0.3
    error_score: float | str = np.nan
    return_train_score: bool = False
    n_jobs: int | None = None
    memory_budget: float = 1e9
    stack_size: int | None = None
    checkpoint: str | PathLike[str] | None = None
    verbose: int = 1

    __metadata_request__fit: ClassVar = {"groups": True, "split_groups": True, "people": True}
    __metadata_request__score: ClassVar = {"groups": True, "sample_weight": True}
    _parameter_constraints: ClassVar = {
        "estimator": "no_validation",
        "param_grid": [dict, list, None],
        "strategy": [one_of("grid", "race")],
        "n_iter": [COUNT, None],
        "random_state": RANDOM_STATE,
        "stack_size": [COUNT, None],
        "cv": ["cv_object"],
        "scoring": [str, callable, list, tuple, set, dict, None],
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

    _optional: ClassVar = (
        *("best_index_", "best_params_", "best_score_", "best_estimator_"),
        *("refit_time_", "invariance_baselines_", "summary_"),
    )
    _added: ClassVar = {"summary_": None}
    _saved: ClassVar = dict.fromkeys(["cv_results_", "n_splits_", "_metrics", *_optional], Any)

    def fit(
        self,
        X: Any,
        y: Any = None,
        groups: Any = None,
        split_groups: Any = None,
        sample_weight: Any = None,
        *,
        people: Any = None,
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
            For the estimators and scorers that take it.
        people : array-like, optional
            Whose each row is, for the estimators that take it. Unless there are other groups to
            split by, the search splits by these, by default into five folds.

        Returns
        -------
        self
        """
        validate(self)
        X, y, groups, split_groups, weight, people = search_inputs(
            self.estimator, X, y, groups, split_groups, sample_weight, people
        )
        cv = self.cv
        if people is not None and split_groups is None:
            split_groups, cv = people, people_cv(cv, groups, people)
        continuous = setting_of(self.estimator, "continuous", "auto")
        grouping = Grouping.of(groups, split_groups, continuous)
        spec = SearchSpec(
            estimator=without_stray_columns(self.estimator, X, groups),
            candidates=self._candidates(),
            X=X,
            y=y,
            groups=groups,
            sample_weight=weight,
            people=people,
            splits=grouping.splits(cv, X, y),
            scorers=self._scorers(),
            train_score=self.return_train_score,
            raise_errors=self.error_score == "raise",
            memory_budget=self.memory_budget,
            stack_size=self.stack_size,
        )
        refit = self._resolved_refit(spec, grouping)
        spec, leak_spec = self._with_leak(spec, grouping, by_leak=refit == "least_leak")
        with tqdm(total=0, unit="fit", disable=not self.verbose) as bar:
            results, rule = self._run(spec, leak_spec, refit, bar)

        if self.refit == "auto" and refit == "least_leak" and not _leak_is_known(results, spec):
            warn_result(f"The leak could not be measured. {_BY_SCORE_ALONE}")
            refit = True
            rule = make_rule(refit, self.tolerance, spec, rule.metrics[:1])
        probed = spec if invariance_name(spec.scorers) or leak_spec is None else leak_spec
        metric, invariance = rule.metrics[0], invariance_name(probed.scorers)
        fitted: dict[str, Any] = {"cv_results_": results, "n_splits_": len(spec.splits)}
        fitted["_metrics"] = {"score": metric, "invariance": invariance}
        if invariance and np.isfinite(results[f"mean_test_{invariance}"]).any():
            fitted["invariance_baselines_"] = baselines(
                probed, probed.scorers[invariance], continuous
            )
        if refit is not False or sum(name.startswith("mean_test_") for name in results) == 1:
            index = rule.choose(results)
            fitted |= {"best_index_": index, "best_params_": spec.candidates[index]}
            fitted["best_score_"] = results[f"mean_test_{metric}"][index]
            fitted["summary_"] = summary(results, index, metric, invariance, refit == "least_leak")
        if refit is not False:
            start, model = perf_counter(), spec.model(index)
            routing.fit(model, X, y, {"groups": groups, "sample_weight": weight, "people": people})
            fitted |= {"best_estimator_": model, "refit_time_": perf_counter() - start}
        commit(self, **fitted)
        if self.verbose and "summary_" in fitted:
            tqdm.write(fitted["summary_"], file=sys.stderr)
        return self

    def _resolved_refit(self, spec: SearchSpec, grouping: Grouping) -> Any:
        """Return ``refit``, with "auto" decided."""
        if not (isinstance(self.refit, str) and self.refit == "auto"):
            return self.refit
        has_score = set(spec.scorers) != {invariance_name(spec.scorers)}
        if not has_score:
            return True
        if not any(map(has_invariant_features, network_steps(spec.model(0)))):
            if any(name.endswith("__lambda_") for name in spec.candidates[0]):
                warn_result(
                    f"The leak cannot be measured inside {type(self.estimator).__name__}. "
                    f"{_BY_SCORE_ALONE} Search the network alone, or set refit=True."
                )
            return True
        measures_known = grouping.can_probe(self.invariance_fraction)
        if not (measures_known or grouping.tests_new_people(spec.splits) or grouping.leak_splits()):
            warn_result(
                f"The groups have too few rows to measure their leak, which takes {FEWEST_ROWS} "
                f"held-out rows of each. {_BY_SCORE_ALONE}"
            )
            return True
        return "least_leak"

    def _with_leak(
        self, spec: SearchSpec, grouping: Grouping, by_leak: bool
    ) -> tuple[SearchSpec, SearchSpec | None]:
        """Add what measuring the leak takes. If that is other splits, return their spec too."""
        asked = invariance_name(spec.scorers)
        options = spec.scorers[asked].options if asked else {}
        own_splits = by_leak and grouping.tests_new_people(spec.splits)
        other_splits = grouping.leak_splits() if by_leak and not own_splits else []
        added: dict[str, Any] = {}
        # New people's leak decides. That of known ones is left out if their rows are too few.
        enough_rows = grouping.can_probe(self.invariance_fraction)
        if by_leak and not asked and (enough_rows or not (own_splits or other_splits)):
            added["invariance"] = InvarianceScorer()
        if own_splits or other_splits:
            added[NEW_INVARIANCE] = NewPeopleScorer(**options)

        def scoring(scorers: dict[str, Any], splits: list[Split]) -> SearchSpec:
            if invariance_name(scorers):
                splits = grouping.with_probes(splits, self.invariance_fraction)
            return replace(spec, splits=splits, scorers=scorers)

        if other_splits:
            leak_spec = replace(scoring(added, other_splits), train_score=False)
            return scoring(spec.scorers, spec.splits), leak_spec
        return scoring(spec.scorers | added, spec.splits), None

    def _run(
        self, spec: SearchSpec, leak_spec: SearchSpec | None, refit: Any, bar: tqdm
    ) -> tuple[dict[str, Any], RefitRule]:
        """Score the candidates, and return the results and the rule to choose by."""
        # A callable may return a dict, so then the name in refit can only be checked later.
        late = [refit] * (callable(self.scoring) and isinstance(refit, str) and refit not in NAMED)
        leaks: dict[str, Any] = {}

        def rule_for(outcomes: dict[Pair, Outcome]) -> RefitRule:
            names = _results.metric_names(spec, outcomes) if outcomes else [*spec.scorers, *late]
            unmeasured = None if leak_spec is None else np.zeros(len(spec.candidates))
            measured = leaks.get(f"mean_test_{NEW_INVARIANCE}", unmeasured)
            return make_rule(refit, self.tolerance, spec, names, measured)

        rule_for({})  # refuses a bad rule or grid before any training
        if leak_spec is not None:
            runner = _running.Runner(leak_spec, self.checkpoint, self.n_jobs, bar)
            runner.grid()
            _results.report_failures(runner.outcomes)
            table = _results.tabulate(leak_spec, runner.outcomes, self.error_score, raced=False)
            leaks = {key: table[key] for key in table if re.match("(mean|std|rank)_test_", key)}
        runner, raced = (
            _running.Runner(spec, self.checkpoint, self.n_jobs, bar),
            self.strategy == "race",
        )
        if raced:
            runner.race(rule_for, self.error_score)
        else:
            runner.grid()
        _results.report_failures(runner.outcomes)
        results = _results.tabulate(spec, runner.outcomes, self.error_score, raced)
        return results | leaks, rule_for(runner.outcomes)

    def _scorers(self) -> dict[str, Any]:
        return named_scorers(self.estimator, self.scoring)

    def _candidates(self) -> list[dict[str, Any]]:
        if self.param_grid is None:
            return list(ParameterGrid(default_grid(self.estimator)))
        grids = [self.param_grid] if isinstance(self.param_grid, Mapping) else self.param_grid
        values = (value for grid in grids if isinstance(grid, Mapping) for value in grid.values())
        if self.n_iter is None and not any(hasattr(value, "rvs") for value in values):
            return list(ParameterGrid(self.param_grid))
        seed = as_seed(self.random_state)
        return list(ParameterSampler(self.param_grid, self.n_iter or 10, random_state=seed))

    predict = _delegate("predict")
    predict_proba = _delegate("predict_proba")
    predict_log_proba = _delegate("predict_log_proba")
    decision_function = _delegate("decision_function")
    transform = _delegate("transform")

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None) -> float:
        """Return the metric behind ``best_score_`` for ``best_estimator_`` on these rows."""
        check_is_fitted(self, "best_estimator_")
        metric, scorers = self._metrics["score"], self._scorers()
        scorer = scorers[metric if metric in scorers else "score"]
        scores = score(metric, scorer, self.best_estimator_, X, y, groups, sample_weight)
        return scores[metric]

    @property
    def multimetric_(self) -> bool:
        metrics = {key for key in self.cv_results_ if key.startswith("mean_test_")}
        if self.refit == "auto":  # the leaks that it adds are no metric of the user's
            metrics -= {
                f"mean_test_{name}" for name in {"invariance", NEW_INVARIANCE} - {*self._scorers()}
            }
        return metrics != {"mean_test_score"} or isinstance(self.scoring, Mapping)

    @property
    def scorer_(self) -> Any:
        # Made when asked for, so that a saved search holds none of scikit-learn's private objects.
        check_is_fitted(self, "cv_results_")
        scorers = self._scorers()
        if self.refit == "least_leak" and invariance_name(scorers) is None:
            scorers["invariance"] = InvarianceScorer()
        return (
            scorers
            if len(scorers) > 1 or isinstance(self.scoring, list | tuple | set | Mapping)
            else scorers["score"]
        )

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
