"""`FairThresholdClassifier`, which makes another classifier's decisions fair, and its export."""

from copy import copy
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import sklearn
import torch
from sklearn.base import ClassifierMixin, clone
from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import SelectorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from .._base.routing import takes_weights, within
from .._base.sklearn_api import ESTIMATOR, GROUP_COLUMN, RANDOM_STATE, commit, take_rows, validate
from .._base.wrapper import FitSpec, Wrapper
from .._data.roles import copies_of_groups
from .._data.sampling import as_seed
from .._data.tables import category_names
from .._data.targets import check_aligned, spelled_as
from .._network.export import ExportGraph, ExportInput, OnnxExport
from .._network.folds import check_not_trained_on, fit_folds
from .._network.pipeline_export import PipelineModule, pipeline_input
from .._network.plain import constant
from .._stats.rates import compared_by
from .._warnings import warn_result
from .fitting import (
    Probabilities,
    Rules,
    cross_fitting_folds,
    dependence_of,
    independent_units,
    learn_rules,
    rate_cells,
    tempered,
    with_people,
)
from .frontier import DEFAULT_LEVEL, GapTarget, Scores
from .membership import LABEL, LOG_SCALE, MIN_PROBA, GroupModel

_INFERS_GROUP = (
    "This rule infers each row's group from the other columns, and moves its scores accordingly. "
    "The weights that do so are in this file. Decide by the highest score; it is no probability."
)

_LISTED_GAPS = np.r_[5, 10:60:10, 75:200:25, 200:500:50, 500:1001:100] / 1000
_UNCHANGED: Any = "unchanged"


@dataclass(eq=False, repr=False)
class FairThresholdClassifier(GapTarget, OnnxExport, ClassifierMixin, Wrapper):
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
        been trained on other rows, of other people. A `GroupAdapter` is refused.
    constraint : str, default="demographic_parity"
        Equal rates of each predicted class over all rows, or among the rows of each true label
        ("equalized_odds"); or equal recall of ``pos_label`` ("equal_opportunity").
    max_gap : float, default=0.02
        The largest allowed difference in rate between two groups; see
        `invariant_learn.metrics.fairness_gap`. The fit aims one standard error inside it, and
        no lower than half of it. A warning says if it was not met, or cannot be confirmed.
    confidence : float, optional
        Keep a model whose true gap is within ``max_gap`` with this probability. If there is
        none, a warning says how many rows or people it would take, and the gap is made as small
        as it can. Rows count as independent unless ``fit`` gets ``people``.
    pos_label : label, optional
        The favourable label, for equal opportunity. Labels of 0 and 1 need none.
    cv : int, splitter or iterable of splits, default=5
        The folds for cross-fitting, which must test each row once. Copies of a row share a fold,
        and so do a person's rows if ``fit`` gets ``people``. A splitter by group gets those.
    prefit : bool, default=False
        Treat ``estimator`` like a ``FrozenEstimator``. Unlike that, it does not survive cloning.
    group_column : label or list of labels, optional
        Columns of X that hold the groups, in place of ``groups``. They are not used as features,
        and may be left out at prediction. The default is the estimator's own, if it has one.
    random_state : int, RandomState or None, default=None
        Seeds the folds, the model of the groups, and parts of the estimator that have no seed.
    n_jobs : int, optional
        Processes for the folds' fits, as in `GroupAdapter`.
    verbose : int, default=0
        Above 0, show the progress of the fits.

    Attributes
    ----------
    estimator_ : classifier
    gap_ : float
        The rule's gap on the rows that have a group, each scored by models that did not see it.
    gap_interval_ : (float, float)
        Bounds on the true gap, at ``confidence`` or else 95%. With ``people``, among new people.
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
    n_jobs: int | None = None
    verbose: int = 0

    __metadata_request__fit: ClassVar = {"groups": True, "people": True}
    _parameter_constraints: ClassVar = GapTarget._target_constraints | {
        "estimator": ESTIMATOR,
        "cv": ["cv_object"],
        "prefit": ["boolean"],
        "group_column": GROUP_COLUMN,
        "random_state": RANDOM_STATE,
        "n_jobs": [Integral, None],
        "verbose": ["verbose"],
    }
    _saved: ClassVar = {"groups_": Any, "_membership": GroupModel, "_rules": Rules}
    _saved |= Wrapper._saved | GapTarget._target_saved

    def fit(
        self,
        X: Any,
        y: Any,
        groups: Any = None,
        sample_weight: Any = None,
        *,
        people: Any = None,
        **params: Any,
    ) -> Self:
        """Fit the estimator and the rule.

        ``groups`` has one or several columns, which stand for their combinations. Rows whose
        group is missing train the estimator only. ``people`` says whose each row is, and must be
        given if anyone has several: folds then keep a person together, and intervals hold for new
        people. ``params`` go to the estimator's ``fit``.
        """
        options = {"needs": ("y", "groups"), "complete": False, "people": people}
        columns, spec = self._fit_spec(X, y, groups, sample_weight, self.prefit, **options)
        spec = replace(spec, inputs=with_people(spec.inputs))
        check_not_trained_on(spec)
        strata, compared = compared_by(self.constraint, spec.labels.values, self.pos_label)
        unit, random = independent_units(spec), np.random.RandomState(as_seed(self.random_state))
        cells = rate_cells(spec, unit, strata, compared)
        fold = cross_fitting_folds(spec, unit, self.cv, random)
        spec = spec if spec.frozen else self._prepared(spec, params, random)

        training_rows = [np.flatnonzero((fold >= 0) & (fold != k)) for k in range(fold.max() + 1)]
        rows = np.flatnonzero(fold >= 0)
        inner, fold_models = fit_folds(spec, rows, training_rows, self.n_jobs, self.verbose)
        probabilities = Probabilities.of(spec, inner, fold_models, fold)
        known = np.flatnonzero(spec.groups.codes >= 0)
        last, features = inner.last_step(take_rows(spec.X, known))
        if any(isinstance(part, ColumnTransformer | SelectorMixin) for part in within(last)):
            warn_result(
                f"Columns are chosen inside {type(last).__name__}, and the rule uses all that "
                "reach it, also those that its members drop. Drop from X any that must not count."
            )
        if not spec.frozen and copies_of_groups(features, take_rows(spec.inputs.groups, known)):
            raise ValueError(
                f"A column that reaches {type(last).__name__} holds the groups, which must not be "
                "a feature. Drop it, or name it with group_column=."
            )
        dependence = dependence_of(spec, probabilities, unit, self.cv)
        membership, rules, candidates = learn_rules(
            features, probabilities, spec, cells, strata, fold, random, dependence
        )
        commit(
            self,
            estimator_=inner.model,
            classes_=spec.labels.values,
            groups_=spec.groups.values,
            **columns.attributes(),
            **self._choice(candidates),
            _columns=columns,
            _units=spec.units(inner),
            _constants=spec.constants(),
            _membership=membership,
            _rules=rules,
        )
        return self

    def _prepared(self, spec: FitSpec, params: dict[str, Any], random: Any) -> FitSpec:
        """Seed the estimator's unseeded parts, and add the user's keywords for its ``fit``."""
        estimator = clone(self.estimator)
        for name, value in estimator.get_params().items() if self.random_state is not None else ():
            if name.split("__")[-1] == "random_state" and value is None:
                estimator.set_params(**{name: random.randint(2**31 - 1)})
        if params and sklearn.get_config()["enable_metadata_routing"]:
            params = dict(process_routing(self, "fit", **params).estimator.fit)
        if spec.inputs.weight is not None and not takes_weights(estimator):
            warn_result(
                f"{type(estimator).__name__} takes no sample_weight, so it is trained without. "
                "The rule and its gap do use the weights."
            )
        return replace(spec, estimator=estimator, keywords=params)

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
        """Return each class's probability, less its price under the chosen rule."""
        X, inner = self._read(X, complete=False)[0], self._inner
        label, features = tempered(inner.probabilities(X), self._rules.power), inner.last_step(X)[1]
        (cell,) = self._membership.joint(features, self._candidates.strata, (label, None))
        return Scores(label, cell).adjusted(self._rules.prices[self._rule])

    def decision_function(self, X: Any) -> np.ndarray:
        """Return each class's score under the rule or, of two classes, the second's lead."""
        scores = self._adjusted(X)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def predict(self, X: Any) -> np.ndarray:
        """Return the fair decisions."""
        decided = self._adjusted(X).argmax(1)
        return self.classes_[decided]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy of the fair decisions."""
        check_is_fitted(self)
        check_aligned(X, y, sample_weight)
        return super().score(X, spelled_as(self.classes_, y), sample_weight)

    def get_metadata_routing(self) -> MetadataRouter:
        """Ask for the groups and people, and for whatever the estimator asks for."""
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        if self.prefit or isinstance(self.estimator, FrozenEstimator):
            return router
        fit = MethodMapping().add(caller="fit", callee="fit")
        return router.add(estimator=self.estimator, method_mapping=fit)

    def _export_input(self) -> ExportInput:
        check_is_fitted(self)
        return pipeline_input(self, self._membership.preprocessor)

    def _export_graph(self) -> ExportGraph:
        names = category_names(pd.Series(np.array(self.groups_.tolist(), dtype=object).ravel()))
        metadata = {"infers_group": _INFERS_GROUP}
        return ExportGraph(FairScores(self), ["scores"], self._adjusted, metadata, frozenset(names))


class FairScores(nn.Module):
    """`FairThresholdClassifier._adjusted` as a torch module. The folds' networks are one layer."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        membership, strata = model._membership, model._candidates.strata
        self.pipeline = PipelineModule(model, membership.preprocessor, membership.kept)
        self.power = model._rules.power
        first, bias, second, last_bias = zip(*membership.networks, strict=True)
        weights, counted = np.hstack(first), np.flatnonzero(strata >= 0)
        self.first = constant(weights[: -len(strata)])
        self.bias = constant(np.hstack(bias) + LABEL * weights[-len(strata) :][counted])
        self.second = constant(np.vstack(second) / len(second))
        self.last_bias = constant(np.mean(last_bias, axis=0))
        prices = model._rules.prices[model._rule].reshape(strata.max() + 1, -1, len(strata))
        self.counted = torch.tensor(counted)
        self.prices = constant(prices[strata[counted]].reshape(-1, len(strata)))

    def forward(self, X: Tensor) -> Tensor:
        probabilities, table = self.pipeline(X)
        label = (self.power * (probabilities + MIN_PROBA).log()).softmax(1)
        inputs = torch.cat([table, 2 * label, label.clamp(min=MIN_PROBA).log() / LOG_SCALE], 1)
        hidden = ((inputs @ self.first)[:, None] + self.bias).relu()  # (rows, labels, units)
        group = (hidden @ self.second + self.last_bias).softmax(2)
        joint = label.index_select(1, self.counted)[:, :, None] * group
        return label - joint.flatten(1) @ self.prices
