"""The search's scikit-learn contract."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from os import PathLike
from time import perf_counter
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, MetaEstimatorMixin
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    LeaveOneGroupOut,
    ParameterGrid,
    ParameterSampler,
    PredefinedSplit,
    check_cv,
)
from sklearn.utils import Tags, get_tags, indexable
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted
from tqdm.auto import tqdm

from .._base import routing
from .._base.routing import groups_in, setting_of, steps_of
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
from .._data.attributes import Attributes
from .._data.inputs import read_inputs
from .._data.sampling import as_seed, assign_folds, hold_out, splits_of
from .._data.tables import as_array, is_text, to_pandas
from .._data.targets import as_columns, check_aligned, encode_groups, row_codes
from . import _results, _running
from ._members import (
    Outcome,
    Pair,
    SearchSpec,
    Split,
    WithGroups,
    baselines,
    invariance_name,
    named_scorers,
    score,
)
from ._results import NAMED, RefitRule, make_rule


def search_inputs(
    estimator: Any, X: Any, y: Any, groups: Any, split_groups: Any, sample_weight: Any, people: Any
) -> list[Any]:
    """Return X, y, both kinds of groups, weights and people, in forms whose rows can be picked."""
    check_aligned(X, y, groups, split_groups, sample_weight, people)
    (X,) = indexable(to_pandas(as_array(X)))
    if (column := groups_in(steps_of(estimator), X, fitted=False)) is not None:
        groups, split_groups = column, groups if split_groups is None else split_groups
    inputs: Any = read_inputs(
        X, y, groups, sample_weight, people, columns="The search", needs=("groups",)
    )
    if y is not None:
        labels = as_columns(y, "y", inputs.n_rows)
        if labels.shape[1] == 1 and is_text(labels.iloc[:, 0]):
            y = labels.iloc[:, 0]  # in one spelling, for the scorers too
    groups = inputs.groups.squeeze(axis=1)
    return [X, *indexable(as_array(y)), groups, split_groups, inputs.weight, inputs.people]


def people_cv(cv: Any, groups: Any, people: np.ndarray) -> Any:
    """Turn a number of folds into folds of people, each with its share of every group."""
    if cv is not None and not isinstance(cv, Integral):
        return cv
    n_folds, strata = 5 if cv is None else int(cv), row_codes(pd.DataFrame(groups))
    if n_folds < 2 or not people.any():
        raise ValueError("A search by people needs two folds or more, and as many people.")
    return PredefinedSplit(assign_folds(strata, n_folds, np.random.default_rng(0), people))


def make_splits(
    cv: Any, X: Any, y: Any, groups: Any, split_groups: Any, continuous: Any, probe_share: float
) -> list[Split]:
    """Return the splits, each with ``probe_share`` of its training rows set aside."""
    attributes, codes = Attributes.learn(pd.DataFrame(groups), continuous, None)
    by, name = (groups, "groups") if split_groups is None else (split_groups, "split_groups")
    by = encode_groups(by, len(groups), name, check=False)[0]
    if cv is not None and not isinstance(cv, Integral):
        splitter = check_cv(cv)
    elif split_groups is None and attributes.edges:  # a quantity has no groups to leave out
        splitter = KFold(cv or 5, shuffle=True, random_state=0)
    elif split_groups is None and len(attributes.groups) < 3:
        raise ValueError(
            f"With {len(attributes.groups)} groups, leaving one out leaves nothing to tell apart. "
            "Pass split_groups= to split by something else, or cv=KFold(5, shuffle=True); for "
            "classes, StratifiedKFold is better."
        )
    else:
        splitter = LeaveOneGroupOut() if cv is None else GroupKFold(cv)
    splits, rows = [], np.arange(len(groups))
    for train, test in splits_of(splitter, X, y, by):
        held = hold_out(codes[train], probe_share, seed=0)
        splits.append(Split(rows[train][~held], rows[test], rows[train][held]))
    if not splits:
        raise ValueError("cv gave no splits. If it is a generator it may be used up: pass a list.")
    return splits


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
    """A search that trains folds and candidates together, and can choose by their leak.

    Groups reach the splitter and every estimator inside that takes them, with no routing setting.

    Parameters
    ----------
    estimator : estimator or Pipeline
    param_grid : dict or list of dicts
        Lists of values, or distributions with an ``rvs`` method, such as scipy's.
    strategy : "grid" or "race", default="grid"
        "grid" scores every candidate on every split. "race" scores all on three splits, drops
        those that paired differences show the ``refit`` rule will not choose, and repeats.
        In a race of many networks for the best score, only the best quarter after a fifth of
        their training go on.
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
    refit : bool, str or callable, default=True
        How to choose. "largest_lambda" takes the largest ``lambda_`` whose
        score is not significantly below the best (one-sided paired t-test over splits, 5%).
        "least_leak" takes the most invariant candidate within ``tolerance`` of the best
        score, and adds "invariance" to the scoring. True takes the best score, which
        usually removes little. "Score" is the first metric other than invariance. A metric's
        name, a callable and False work as in ``GridSearchCV``.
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
        ranks below all that lasted longer.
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
    param_grid: Any
    _: KW_ONLY
    strategy: str = "grid"
    n_iter: int | None = None
    random_state: Any = None
    cv: Any = None
    scoring: Any = None
    refit: bool | str | Callable[[dict[str, Any]], int] = True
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
        "param_grid": [dict, list],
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
        *("refit_time_", "invariance_baselines_"),
    )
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
        scorers, continuous = (
            self._scorers(),
            setting_of(self.estimator, "continuous", "auto"),
        )
        invariance = invariance_name(scorers)
        share = self.invariance_fraction if invariance else 0.0
        spec = SearchSpec(
            estimator=self.estimator,
            candidates=self._candidates(),
            X=X,
            y=y,
            groups=groups,
            sample_weight=weight,
            people=people,
            splits=make_splits(cv, X, y, groups, split_groups, continuous, share),
            scorers=scorers,
            train_score=self.return_train_score,
            raise_errors=self.error_score == "raise",
            memory_budget=self.memory_budget,
            stack_size=self.stack_size,
        )
        # A callable may return a dict, so then the name in refit can only be checked later.
        late = [self.refit] * (
            callable(self.scoring) and isinstance(self.refit, str) and self.refit not in NAMED
        )
        make_rule(self.refit, self.tolerance, spec, [*scorers, *map(str, late)])

        def rule_for(outcomes: dict[Pair, Outcome]) -> RefitRule:
            names = _results.metric_names(spec, outcomes)
            return make_rule(self.refit, self.tolerance, spec, names)

        with tqdm(total=0, unit="fit", disable=not self.verbose) as bar:
            runner = _running.Runner(spec, self.checkpoint, self.n_jobs, bar)
            if raced := self.strategy == "race":
                by_score = not callable(self.refit) and self.refit not in (*NAMED, invariance)
                runner.race(rule_for, self.error_score, by_score and [*scorers] != [invariance])
            else:
                runner.grid()
        outcomes = runner.outcomes
        _results.report_failures(outcomes)
        results = _results.tabulate(spec, outcomes, self.error_score, raced)

        rule = rule_for(outcomes)
        fitted = {"cv_results_": results, "n_splits_": len(spec.splits)}
        fitted["_metrics"] = {"score": rule.metrics[0], "invariance": invariance}
        if invariance:
            fitted["invariance_baselines_"] = baselines(spec, scorers[invariance], continuous)
        if self.refit is not False or len(_results.metric_names(spec, outcomes)) == 1:
            index = rule.choose(results)
            fitted |= {"best_index_": index, "best_params_": spec.candidates[index]}
            fitted["best_score_"] = results[f"mean_test_{rule.metrics[0]}"][index]
        if self.refit is not False:
            start, model = perf_counter(), spec.model(index)
            routing.fit(model, X, y, {"groups": groups, "sample_weight": weight, "people": people})
            fitted |= {"best_estimator_": model, "refit_time_": perf_counter() - start}
        commit(self, **fitted)
        return self

    def _scorers(self) -> dict[str, Any]:
        return named_scorers(self.estimator, self.scoring, self.refit == "least_leak")

    def _candidates(self) -> list[dict[str, Any]]:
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
        fitted = score(metric, scorer, self.best_estimator_, X, y, groups, sample_weight)
        return fitted[metric]

    @property
    def multimetric_(self) -> bool:
        metrics = [key for key in self.cv_results_ if key.startswith("mean_test_")]
        return metrics != ["mean_test_score"] or isinstance(self.scoring, Mapping)

    @property
    def scorer_(self) -> Any:
        # Made when asked for, so that a saved search holds none of scikit-learn's private objects.
        check_is_fitted(self, "cv_results_")
        scorers = self._scorers()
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
