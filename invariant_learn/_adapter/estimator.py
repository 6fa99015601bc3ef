"""`GroupAdapter`: its parameters, its fit, and the predictions that it adapts to each group."""

import copy
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, ClassVar, Self, cast

import numpy as np
import pandas as pd
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import ClassifierTags, RegressorTags, Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from .._base.routing import regresses, takes_weights
from .._base.sklearn_api import ESTIMATOR, GROUP_COLUMN, RANDOM_STATE, commit
from .._base.wrapper import FitSpec, Wrapper
from .._data import targets
from .._data.people import group_indices
from .._data.preprocessing import Preprocessor
from .._data.sampling import as_seed
from .._data.tables import to_pandas
from .._network.folds import check_not_trained_on, fit_folds
from .._warnings import warn_result
from .calibration import Weighting, calibrate
from .episodes import USES, Fold, held_out_groups, split_groups
from .evidence import Support
from .personal import PersonalClassifier, PersonalRegressor
from .population import Population, Projector
from .residuals import ResidualModel

MAX_CLASSES = 256
_ROUTING = (
    "In GridSearchCV, cross_validate or a Pipeline, call sklearn.set_config("
    "enable_metadata_routing=True) and leave scoring=None, since a scorer such as 'accuracy' "
    "passes no groups. With group_column= or InvariantSearchCV, any scorer works."
)
_NO_GROUPS = (
    "GroupAdapter.{method} got no groups, so it cannot adapt. Pass groups=, even if all rows are "
    f"one group's. {_ROUTING} For the unadapted result, call estimator_.{{method}}."
)
_TOO_FEW = (
    "GroupAdapter.fit got {n} groups, so this model will never adapt, and its scores are those of "
    "the inner model. It needs groups= of three or more, each with several rows and any classes. "
    + _ROUTING
)


@dataclass(eq=False, repr=False)
class GroupAdapter(Wrapper):
    """Adapt any classifier or regressor to a new person, from that person's own rows.

    ``fit`` learns how the training groups differ. It then simulates adapting to held-out groups,
    to learn how far to move from the inner model for each number of rows and mix of classes, and
    where not to move at all. It assumes no order of rows and no proportions of classes.
    A classifier gains from unlabelled rows. A regressor needs a few labels, and gets
    intervals with or without them. See docs/adapt.md.

    Parameters
    ----------
    estimator : classifier with ``predict_proba``, or regressor
        It is cloned, and gets the groups if it takes them. Adaptation works on the columns
        that reach the last step of a pipeline, and for windows on ``estimator.transform``.
        A ``FrozenEstimator`` is used as it is, and must have been trained on other people.
    n_folds : int, default=3
        Folds of held-out groups, at least 2. Each costs one more fit of ``estimator``.
    group_column : str or list of str, optional
        The DataFrame column, or columns, that hold the groups, in ``fit`` and in prediction.
        The default is the ``group_column`` of ``estimator``, unless ``fit`` gets other groups.
    random_state : int or numpy random generator, optional
        Seeds the folds and the simulation. ``estimator`` has its own seed. Prediction has none.
    n_jobs : int, optional
        Processes for the folds' fits, as in scikit-learn. Within one process, this package's
        networks train their folds together, as one batched model.
    verbose : int, default=0
        Above 0, show the progress of the fits.

    Attributes
    ----------
    estimator_ : estimator
        The inner model, fitted on all rows.
    validation_ : DataFrame
        Accuracy, or mean absolute error, on held-out training groups with and without
        adaptation, for each use and kind of sample, and whether such a sample is adapted to.
    classes_, n_features_in_, feature_names_in_
        As in scikit-learn. A regressor has no ``classes_``.

    Examples
    --------
    >>> from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
    >>> from invariant_learn import GroupAdapter
    >>> from invariant_learn.datasets import load_watch
    >>> watch = load_watch()
    >>> X, y, user = watch.data, watch.target, watch.groups
    >>> new = user == user[0]
    >>> model = GroupAdapter(LinearDiscriminantAnalysis(), random_state=0)
    >>> model = model.fit(X[~new], y[~new], groups=user[~new])
    >>> model.score(X[new], y[new], groups=user[new]) > model.estimator_.score(X[new], y[new])
    True
    >>> personal = model.adapt(X[new][::2])
    >>> personal.predict(X[new][1:2]).shape
    (1,)
    """

    estimator: Any
    n_folds: int = field(default=3, kw_only=True)
    group_column: Any = field(default=None, kw_only=True)
    random_state: Any = field(default=None, kw_only=True)
    n_jobs: int | None = field(default=None, kw_only=True)
    verbose: int = field(default=0, kw_only=True)

    # Requested by default, so that switching routing on is all that a user has to do.
    __metadata_request__fit: ClassVar = {"groups": True}
    __metadata_request__predict: ClassVar = {"groups": True}
    __metadata_request__predict_proba: ClassVar = {"groups": True}
    __metadata_request__score: ClassVar = {"groups": True}
    _parameter_constraints: ClassVar = {
        "estimator": ESTIMATOR,
        "n_folds": [Integral],
        "group_column": GROUP_COLUMN,
        "random_state": RANDOM_STATE,
        "n_jobs": [Integral, None],
        "verbose": ["verbose"],
    }
    _saved: ClassVar = Wrapper._saved | {
        "_preprocessor": Preprocessor,
        "_population": Population,
        "_own": Weighting,
        "_later": Weighting,
        "_labelled": Weighting,
        "_residuals": ResidualModel,
    }
    _optional: ClassVar = ("classes_", "_residuals")
    _residuals = cast(ResidualModel | None, None)  # not a parameter; a classifier does not save it

    def fit(self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None) -> Self:
        """Fit the inner model, and learn how far to adapt. A failed fit changes nothing.

        Parameters
        ----------
        X : array, sparse matrix or DataFrame
            A table, or windows if ``estimator`` takes them.
        y : array-like of shape (n_samples,)
            The labels, of at most 256 classes, or one numeric target.
        groups : array-like of shape (n_samples,) or (n_samples, n_attributes)
            Whose each row is. With fewer than three groups, this warns and never adapts.
        sample_weight : array-like of shape (n_samples,), optional
            Weights for ``estimator``. Adaptation counts every row of positive weight alike.

        Returns
        -------
        self
        """
        columns, spec = self._fit_spec(to_pandas(X), y, groups, sample_weight, needs=("y",))
        self._check_limits(spec)
        rows = np.flatnonzero(spec.inputs.counted)
        rng = np.random.default_rng(as_seed(self.random_state))
        splits = split_groups(spec, self.n_folds, rng)
        training_rows = [train for _, train in splits]
        inner, models = fit_folds(spec, rows, training_rows, self.n_jobs, self.verbose)
        folds = [Fold(*split, model) for split, model in zip(splits, models, strict=True)]
        learned: dict[str, Any] = {} if spec.regression else {"classes_": inner.classes}
        if spec.regression and folds:
            learned["_residuals"] = ResidualModel.learn(inner, spec, folds, rng)
        elif held_out := held_out_groups(spec, folds, rng):
            projector = Projector.learn(inner, spec, rows, rng)
            learned |= {
                "_preprocessor": projector.preprocessor,
                "_population": projector.population,
            }
            learned |= {f"_{use}": weighting for use, weighting in calibrate(held_out, rng).items()}
        else:
            warn_result(_TOO_FEW.format(n=len(spec.groups.values)))
        private = dict.fromkeys(name for name in self._saved if name.startswith("_"))
        learned |= {"estimator_": inner.model, "_columns": columns, "_units": spec.units(inner)}
        learned["_constants"] = spec.constants()
        commit(self, **private | learned | columns.attributes())
        return self

    def _check_limits(self, spec: FitSpec) -> None:
        if self.n_folds < 2:
            raise ValueError(
                f"The 'n_folds' parameter of GroupAdapter must be 2 or more, not {self.n_folds}."
            )
        if not spec.regression and len(spec.labels.values) > MAX_CLASSES:
            raise ValueError(
                f"y has {len(spec.labels.values):,} classes, and GroupAdapter takes "
                f"{MAX_CLASSES}. Merge the rare ones."
            )
        weighted = spec.inputs.weight is not None and not spec.frozen
        if weighted and not takes_weights(self.estimator):
            raise ValueError(
                f"{type(self.estimator).__name__} takes no sample_weight. Leave it out."
            )
        classified = spec.frozen and not spec.regression
        if classified and len(spec.inputs.labels.values) < len(spec.labels.values):
            raise ValueError("y lacks some of the frozen estimator's classes. Pass rows of each.")
        check_not_trained_on(spec)

    def predict(self, X: Any, groups: Any = None) -> np.ndarray:
        """Return each row's label, adapting to each group from its rows in X.

        Several rows need their groups. For unadapted labels, call ``estimator_.predict``.
        A regressor adapts only to labels, so it needs no groups and gives the inner predictions.
        """
        if self._regresses():
            X = self._read(to_pandas(X), groups, complete=False)[0]
            if self._residuals is None:
                return self._inner.predictions(X)
            return self._residuals.predict(self._inner, X, None)[0]
        best = self._proba(X, groups, "predict").argmax(1)
        return self.classes_[best]

    @available_if(lambda self: self._regresses())
    def predict_interval(self, X: Any, confidence: float = 0.9) -> np.ndarray:
        """Return each row's prediction interval, of shape (n_samples, 2), without adapting.

        The intervals cover the target with this ``confidence`` on average over new people like
        those in ``fit``, with each person weighted equally. X may hold rows of any number of
        people.
        """
        X = self._read(to_pandas(X), complete=False)[0]
        self._check_adapts("give an interval")
        assert self._residuals is not None
        return self._residuals.interval(self._inner, X, None, confidence)

    @available_if(lambda self: not self._regresses())
    def predict_proba(self, X: Any, groups: Any = None) -> np.ndarray:
        """Return the probabilities behind ``predict``, in the order of ``classes_``."""
        return self._proba(X, groups, "predict_proba")

    def score(self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None) -> float:
        """Return the accuracy of ``predict``, and never an unadapted one, or a regressor's R2."""
        targets.check_aligned(X, y)
        if self._regresses():
            predicted = self.predict(X, groups)
            y = targets.one_target(y, len(predicted))
            return float(r2_score(y, predicted, sample_weight=sample_weight))
        best = self._proba(X, groups, "score").argmax(1)
        y = targets.spelled_as(self.classes_, y)
        return float(accuracy_score(y, self.classes_[best], sample_weight=sample_weight))

    def adapt(self, X: Any, y: Any = None) -> PersonalClassifier | PersonalRegressor:
        """Return a frozen predictor for the later rows of the one person whose rows these are.

        Parameters
        ----------
        X : array, sparse matrix or DataFrame
            Any number of that person's rows, of any classes.
        y : array-like of shape (n_samples,), optional
            Labels. Mark a row that has none with None or NaN. A classifier also takes -1,
            unless that is a class.

        Returns
        -------
        PersonalClassifier or PersonalRegressor
            It holds data on that person. A later ``fit`` of this adapter does not change it.
        """
        self._check_adapts("adapt")
        personal = PersonalRegressor if self._regresses() else PersonalClassifier
        return personal(copy.copy(self)).update(X, y)

    def _check_adapts(self, action: str) -> None:
        check_is_fitted(self)
        if self._own is None and self._residuals is None:
            raise ValueError(
                f"This GroupAdapter cannot {action}, since fit had too few groups. Fit it with "
                "groups= of three or more people."
            )

    def _takes_regressor(self) -> bool:
        return regresses(self.estimator)

    def _regresses(self) -> bool:
        """Say whether it was fitted as a regressor or, before a fit, whether it would be."""
        if "estimator_" in vars(self):
            return "classes_" not in vars(self)
        return self._takes_regressor()

    def _proba(self, X: Any, groups: Any, method: str) -> np.ndarray:
        X, inputs = self._read(to_pandas(X), groups)
        # A single row has nothing to adapt to, so it needs no group.
        if (
            inputs.groups is None
            and self._own is not None
            and (inputs.n_rows > 1 or method == "score")
        ):
            raise ValueError(_NO_GROUPS.format(method=method))
        if inputs.groups is None or self._own is None:
            return self._inner.probabilities(X)
        rows = self._projector().read(X)
        for members in group_indices(inputs.coded_groups(check=False).codes):
            if len(members) > 1:
                own = rows[members]
                predictor = self._own.predictor(Support(self._population, own.sample()))
                rows.proba[members] = predictor(own)
        return rows.proba

    def _projector(self) -> Projector:
        return Projector(self._inner, self._preprocessor, self._population)

    @property
    def validation_(self) -> pd.DataFrame:
        check_is_fitted(self)
        if self._residuals is not None:
            return self._residuals.table()
        if self._own is None:
            raise AttributeError("There is no validation_, since fit had too few groups.")
        return pd.concat({use: getattr(self, f"_{use}").table() for use in USES}, names=["use"])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        if not self._regresses():
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
            return tags
        tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        if hasattr(self.estimator, "__sklearn_tags__"):
            own = get_tags(self.estimator)
            tags.target_tags.positive_only = own.target_tags.positive_only
            tags.regressor_tags = copy.copy(own.regressor_tags) or tags.regressor_tags
        return tags
