"""The scikit-learn contract of the classifier that makes another's decisions fair."""

from copy import copy
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import sklearn
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags, check_random_state, get_tags
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.validation import check_is_fitted

from .._base.fitted import commit
from .._base.saving import Saved
from .._base.sklearn_api import fraction, one_of, take_rows, validate
from .._base.warnings import warn_result
from .._base.wrapping import group_columns, takes_weights, without
from .._data.columns import Columns
from .._data.tables import column_names
from .._data.targets import warn_if_group_is_a_column
from .._stats.rates import CONSTRAINTS, compared_by
from . import wrapped
from .choice import DEFAULT_LEVEL, Candidates
from .fitting import Probabilities, Rules, cells_of, learn_rules, tempered
from .measures import known_groups
from .membership import Membership
from .programme import Scores
from .reading import Sample

_LISTED_GAPS = np.r_[5, 10:60:10, 75:200:25, 200:500:50, 500:1001:100] / 1000
_UNCHANGED: Any = "unchanged"


@dataclass(eq=False, repr=False)
class FairThresholdClassifier(Saved, MetaEstimatorMixin, ClassifierMixin, BaseEstimator):
    """Make any classifier's decisions differ between groups by at most a stated gap.

    It learns how likely each row is to belong to each group, and moves the row's threshold
    accordingly, at the least cost in accuracy. Decisions are deterministic, depend on the row
    alone, and need no groups. The rule does infer the group from the other columns: see
    docs/fairness.md before using it where the law forbids that.

    There is no ``predict_proba``, because no one threshold on a probability gives these
    decisions. Rank rows with ``decision_function``, or ask ``estimator_``.

    Parameters
    ----------
    estimator : classifier with ``predict_proba``
        It is cloned, and fitted once on all rows and once for each fold. Parts of it whose
        ``fit`` takes ``groups`` get them. A ``FrozenEstimator`` is used as it is, and must have
        been trained on other rows.
    constraint : str, default="demographic_parity"
        Equal rates of each predicted class over all rows, or among the rows of each true label
        ("equalized_odds"); or equal recall of ``pos_label`` ("equal_opportunity").
    max_gap : float, default=0.02
        The largest allowed difference in rate between two groups; see
        `invariant_learn.metrics.fairness_gap`. The rule aims one standard error inside it, and
        no lower than half of it. A warning says if it was not met, or cannot be confirmed.
    confidence : float, optional
        Keep a rule whose true gap is within ``max_gap`` with this probability. If there is
        none, a warning says how many rows it would take, and the gap is made as small as it can.
    pos_label : label, optional
        The favourable label, for equal opportunity. Labels of 0 and 1 need none.
    cv : int, splitter or iterable of splits, default=5
        The folds for cross-fitting, which must test each row once. Copies of a row share a fold.
        To keep each person's rows together, pass ``list(GroupKFold().split(X, y, person))``.
    prefit : bool, default=False
        Treat ``estimator`` like a ``FrozenEstimator``. Unlike that, it does not survive cloning.
    group_column : label or list of labels, optional
        Columns of X that hold the groups, in place of ``groups``. They are not used as features,
        and may be left out at prediction. The default is the estimator's own, if it has one.
    random_state : int, RandomState or None, default=None
        Seeds the folds, the model of the groups, and parts of the estimator that have no seed.

    Attributes
    ----------
    estimator_ : classifier
    gap_ : float
        The rule's gap on the rows that have a group, each scored by models that did not see it.
    gap_interval_ : (float, float)
        Bounds on the true gap, at ``confidence`` or else 95%.
    rates_ : DataFrame
        Each group's rates, with intervals, before and after.
    tradeoff_ : DataFrame
        The gap, its interval and the accuracy that each ``max_gap`` would give.
    classes_, groups_ : ndarray
    n_features_in_, feature_names_in_
        As in scikit-learn, without the group columns.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.linear_model import LogisticRegression
    >>> rng = np.random.default_rng(0)
    >>> sex = rng.integers(2, size=4000)
    >>> X = rng.normal(size=(4000, 3)) + sex[:, None] * [0.5, 0, 3]
    >>> y = X[:, 0] + rng.normal(0, 0.5, 4000) > 0
    >>> model = FairThresholdClassifier(LogisticRegression(), random_state=0).fit(X, y, groups=sex)
    >>> model.gap_ <= 0.02 < model.with_max_gap(0.1).gap_ <= 0.1
    True
    """

    estimator: Any
    constraint: str = "demographic_parity"
    max_gap: float = 0.02
    _: KW_ONLY
    confidence: float | None = None
    pos_label: Any = None
    cv: Any = 5
    prefit: bool = False
    group_column: Any = None
    random_state: Any = None

    __metadata_request__fit: ClassVar = {"groups": True}
    _parameter_constraints: ClassVar = {
        "estimator": "no_validation",
        "constraint": [one_of(*CONSTRAINTS)],
        "max_gap": [fraction("both")],
        "confidence": [fraction("neither"), None],
        "pos_label": [str, int, float, np.generic, None],
        "cv": ["cv_object"],
        "prefit": ["boolean"],
        "group_column": [str, int, list, tuple, None],
        "random_state": ["random_state"],
    }
    _saved: ClassVar = {
        **dict.fromkeys(["estimator_", "classes_", "groups_", "gap_", "gap_interval_"], Any),
        **dict.fromkeys(["_dropped", "_rule", "_target"], Any),
        "_columns": Columns,
        "_membership": Membership,
        "_rules": Rules,
        "_candidates": Candidates,
    }

    def fit(
        self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None, **params: Any
    ) -> Self:
        """Fit the estimator and the rule.

        ``groups`` has one or several columns, which stand for their combinations. Rows whose
        group is missing train the estimator only. ``params`` go to the estimator's ``fit``.
        """
        self._check_parameters()
        owner, X = type(self).__name__, wrapped.as_rows(X)
        its_own, ours = group_columns(self.estimator), column_names(self.group_column)
        dropped = [name for name in ours if name not in its_own]
        hidden = dropped + [name for name in its_own if name in list(getattr(X, "columns", ()))]
        columns, table, in_table = Columns.learn(wrapped.tabulated(X), hidden, owner)
        if in_table is not None and (ours or groups is None):
            groups = in_table[ours or hidden]
        X, fitted = without(X, dropped), self._is_given_fitted()
        if fitted and set(dropped) & set(getattr(self.estimator, "feature_names_in_", ())):
            raise ValueError(
                f"group_column keeps {dropped} from the estimator, which was fitted with it. Fit "
                "it without, or pass groups= instead: its decisions then need the group."
            )
        classes = getattr(self.estimator, "classes_", None) if fitted else None
        sample = Sample.read(table, y, groups, sample_weight, classes, owner)
        strata, compared = compared_by(self.constraint, sample.classes, self.pos_label)
        cells = cells_of(sample, strata, compared)
        unseeded = self.random_state is None
        random = np.random.RandomState() if unseeded else check_random_state(self.random_state)
        fold = sample.folds(self.cv, X, random)

        if fitted:
            model, found = self.estimator, Probabilities.of_fitted(self.estimator, X, sample)
        else:
            recipe = self._recipe(X, sample, groups, params, random)
            model = recipe.fit(np.flatnonzero(fold >= 0))
            found = Probabilities.cross_fitted(recipe, model, sample, fold)
        known = np.flatnonzero(sample.group >= 0)
        wrapped.warn_if_columns_are_dropped_unseen(model, X)
        view = wrapped.view_of(model, take_rows(X, known), hidden)
        warn_if_group_is_a_column(view, known_groups(groups, len(fold))[1].iloc[known])
        membership, rules, candidates = learn_rules(
            view, found, sample, cells, strata, fold, random
        )

        commit(
            self,
            estimator_=model,
            classes_=sample.classes,
            groups_=sample.groups,
            **columns.attributes(),
            **self._choice(candidates),
            _columns=columns,
            _dropped=dropped,
            _membership=membership,
            _rules=rules,
            _candidates=candidates,
        )
        return self

    def _check_parameters(self) -> None:
        validate(self)
        if not hasattr(self.estimator, "predict_proba"):
            raise ValueError(
                f"The 'estimator' parameter of {type(self).__name__} must have predict_proba, and "
                f"{self.estimator!r} has none. Wrap a classifier in CalibratedClassifierCV."
            )

    def _is_given_fitted(self) -> bool:
        return self.prefit or isinstance(self.estimator, FrozenEstimator)

    def _recipe(
        self,
        X: Any,
        sample: Sample,
        groups: Any,
        params: dict[str, Any],
        random: np.random.RandomState,
    ) -> wrapped.Recipe:
        estimator = clone(self.estimator)
        for name, value in estimator.get_params().items() if self.random_state is not None else ():
            if name.split("__")[-1] == "random_state" and value is None:
                estimator.set_params(**{name: random.randint(2**31 - 1)})
        # To an estimator that takes groups, the rows without one are a group of their own.
        known, groups = known_groups(groups, len(sample.y))
        groups = groups.squeeze(axis=1) if known.all() else sample.group
        metadata = {"groups": groups}
        if sample.weight is not None:
            metadata["sample_weight"] = sample.weight
        if sklearn.get_config()["enable_metadata_routing"]:
            metadata, params = (
                {},
                dict(process_routing(self, "fit", **metadata, **params).estimator.fit),
            )
        elif sample.weight is not None and not takes_weights(estimator):
            warn_result(
                f"{type(estimator).__name__} takes no sample_weight, so it is trained without. "
                "The rule and its gap do use the weights."
            )
        return wrapped.Recipe(estimator, X, sample.classes[sample.y], metadata, params)

    def _choice(self, candidates: Candidates) -> dict[str, Any]:
        """Return the fitted attributes that depend on ``max_gap`` and ``confidence``."""
        target = self.max_gap, self.confidence
        rule = candidates.choose(*target)
        if shortfall := candidates.shortfall(rule, *target, rows="rows"):
            warn_result(shortfall)
        interval = candidates[rule].interval(self.confidence or DEFAULT_LEVEL)
        return {
            "gap_": candidates[rule].gap,
            "gap_interval_": interval,
            "_rule": rule,
            "_target": target,
        }

    def with_max_gap(self, max_gap: float, confidence: float | None = _UNCHANGED) -> Self:
        """Return a copy that decides as if it had been fitted with these. Nothing is trained."""
        check_is_fitted(self)
        other = copy(self).set_params(max_gap=max_gap)
        if confidence is not _UNCHANGED:
            other.confidence = confidence
        validate(other)
        vars(other).update(other._choice(self._candidates))
        return other

    @property
    def rates_(self) -> pd.DataFrame:
        check_is_fitted(self)
        return self._candidates.table(self._rule, self._target[1])

    @property
    def tradeoff_(self) -> pd.DataFrame:
        check_is_fitted(self)
        (own, confidence), candidates = self._target, self._candidates
        rules = {self._rule: own}
        for max_gap in _LISTED_GAPS.tolist():
            rules.setdefault(candidates.choose(max_gap, confidence), max_gap)
        level, accuracy = confidence or DEFAULT_LEVEL, self._rules.accuracy
        rows = {
            max_gap: (candidates[rule].gap, *candidates[rule].interval(level), accuracy[rule])
            for rule, max_gap in rules.items()
        }
        table = pd.DataFrame(rows, index=["gap", "low", "high", "accuracy"]).T
        return table.sort_index().rename_axis("max_gap")

    def _adjusted(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        X = wrapped.as_rows(X)
        self._columns.read(wrapped.tabulated(X))
        X = without(X, self._dropped)
        found = wrapped.probabilities_of(self.estimator_, X, self.classes_)
        label = tempered(found, self._rules.power)
        view = wrapped.view_of(self.estimator_, X, self._columns.group_columns)
        (cell,) = self._membership.joint(view, self._candidates.strata, (label, None))
        return Scores(label, cell).adjusted(self._rules.prices[self._rule])

    def decision_function(self, X: Any) -> np.ndarray:
        """Return each class's score after the rule; of two, how far the second one leads."""
        scores = self._adjusted(X)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def predict(self, X: Any) -> np.ndarray:
        """Return the fair decisions."""
        decided = self._adjusted(X).argmax(1)
        return self.classes_[decided]

    def get_metadata_routing(self) -> MetadataRouter:
        """Ask for the groups, and for whatever the estimator asks for."""
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        if self._is_given_fitted():
            return router
        fit = MethodMapping().add(caller="fit", callee="fit")
        return router.add(estimator=self.estimator, method_mapping=fit)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if hasattr(self.estimator, "__sklearn_tags__"):
            tags.input_tags = get_tags(self.estimator).input_tags
        return tags
