"""The meta-estimator: its parameters, its input, and who gets which rows."""

import copy
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import accuracy_score
from sklearn.utils.validation import check_is_fitted

from .._base.fitted import commit
from .._base.routing import takes_weights
from .._base.sklearn_api import ESTIMATOR, GROUP_COLUMN, RANDOM_STATE
from .._base.warnings import warn_result
from .._base.wrapper import Recipe, Wrapper
from .._base.wrapping import within
from .._data import targets
from .._data.people import cells
from .._data.preprocessing import Preprocessor
from .._data.randomness import as_seed
from .._data.tables import to_pandas
from .calibration import calibrate
from .evidence import Support
from .personal import PersonalClassifier
from .population import Population
from .training import held_out
from .view import View
from .weighting import Weighting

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
    "the inner model. It needs groups= of three or more, each with several rows and classes. "
    + _ROUTING
)


@dataclass(eq=False, repr=False)
class GroupAdapter(ClassifierMixin, Wrapper):
    """Adapt any classifier to a new person, from that person's unlabelled rows.

    ``fit`` learns how the training groups differ. It then rehearses on groups that it held
    out, to learn how far to move from the inner model for each amount and mix of rows, and
    where not to move at all. It assumes no order of rows and no proportions of classes.
    See docs/adapt.md.

    Parameters
    ----------
    estimator : classifier with ``predict_proba``
        It is cloned, and gets the groups if it takes them. Adaptation works on the columns
        that reach the last step of a pipeline, and for windows on ``estimator.transform``.
        A ``FrozenEstimator`` is used as it is, and must have been trained on other people.
    n_folds : int, default=3
        Folds of groups to rehearse on, at least 2. Each costs one more fit of ``estimator``.
    group_column : str or list of str, optional
        The DataFrame column, or columns, that hold the groups, in ``fit`` and in prediction.
        The default is the ``group_column`` of ``estimator``, unless ``fit`` gets other groups.
    random_state : int or numpy random generator, optional
        Seeds the rehearsals. ``estimator`` has its own seed, and prediction is not random.

    Attributes
    ----------
    estimator_ : classifier
        The inner model, fitted on all rows.
    validation_ : DataFrame
        Accuracy on held-out training groups with and without adaptation, for each use and
        kind of sample, and whether such a sample is adapted to.
    classes_, n_features_in_, feature_names_in_
        As in scikit-learn.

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
    }
    _saved: ClassVar = Wrapper._saved | {
        "_preprocessor": Preprocessor,
        "_population": Population,
        "_own": Weighting,
        "_later": Weighting,
        "_labelled": Weighting,
    }

    def fit(self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None) -> Self:
        """Fit the inner model, and learn how far to adapt. A failed fit changes nothing.

        Parameters
        ----------
        X : array, sparse matrix or DataFrame
            A table, or windows if ``estimator`` takes them.
        y : array-like of shape (n_samples,)
            The labels, of at most 256 classes.
        groups : array-like of shape (n_samples,) or (n_samples, n_attributes)
            Whose each row is. With fewer than three groups, this warns and never adapts.
        sample_weight : array-like of shape (n_samples,), optional
            Weights for ``estimator``. Adaptation counts every row of positive weight alike.

        Returns
        -------
        self
        """
        columns, recipe = self._recipe(to_pandas(X), y, groups, sample_weight, needs=("y",))
        self._check_limits(recipe)
        rows = np.flatnonzero(recipe.inputs.counted)
        inner, rng = recipe.fit(rows), np.random.default_rng(as_seed(self.random_state))
        rehearsed = held_out(recipe, self.n_folds, rng)
        view = View.learn(inner, recipe, rows, rng) if rehearsed else None
        rules = calibrate(rehearsed, rng) if rehearsed else {}
        if not rules:
            warn_result(_TOO_FEW.format(n=len(recipe.groups.values)))
        commit(
            self,
            estimator_=inner.model,
            classes_=inner.classes,
            **columns.attributes(),
            _columns=columns,
            _preprocessor=view and view.preprocessor,
            _population=view and view.population,
            _own=rules.get("own"),
            _later=rules.get("later"),
            _labelled=rules.get("labelled"),
        )
        return self

    def _check_limits(self, recipe: Recipe) -> None:
        if self.n_folds < 2:
            raise ValueError(
                f"The 'n_folds' parameter of GroupAdapter must be 2 or more, not {self.n_folds}."
            )
        if len(recipe.labels.values) > MAX_CLASSES:
            raise ValueError(
                f"y has {len(recipe.labels.values):,} classes, and GroupAdapter takes "
                f"{MAX_CLASSES}. Merge the rare ones."
            )
        weighted = recipe.inputs.weight is not None and not recipe.frozen
        if weighted and not takes_weights(self.estimator):
            raise ValueError(
                f"{type(self.estimator).__name__} takes no sample_weight. Leave it out."
            )
        if recipe.frozen and len(recipe.inputs.labels.values) < len(recipe.labels.values):
            raise ValueError("y lacks some of the frozen estimator's classes. Pass rows of each.")
        parts = within(self.estimator)
        if any(isinstance(p, FrozenEstimator) and hasattr(p, "classes_") for p in parts):
            warn_result(
                "Nobody can be held out of a frozen classifier. If it was trained on these people, "
                "validation_ flatters it and too little is adapted: pass other people, or the "
                "unfitted estimator."
            )

    def predict(self, X: Any, groups: Any = None) -> np.ndarray:
        """Return each row's label, adapting to each group from its rows in X.

        Without groups, every row is treated alone, as the inner model does, with a warning.
        """
        best = self._proba(X, groups, "predict").argmax(1)
        return self.classes_[best]

    def predict_proba(self, X: Any, groups: Any = None) -> np.ndarray:
        """Return the probabilities behind ``predict``, in the order of ``classes_``."""
        return self._proba(X, groups, "predict_proba")

    def score(self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None) -> float:
        """Return the accuracy of ``predict``. This refuses to give an unadapted score instead."""
        targets.warn_if_misaligned(X, y)
        best = self._proba(X, groups, "score").argmax(1)
        return float(accuracy_score(y, self.classes_[best], sample_weight=sample_weight))

    def adapt(self, X: Any, y: Any = None) -> PersonalClassifier:
        """Return a frozen predictor for the later rows of the one person whose rows these are.

        Parameters
        ----------
        X : array, sparse matrix or DataFrame
            Any number of that person's rows, of any classes.
        y : array-like of shape (n_samples,), optional
            Labels. Mark a row that has none with None, NaN or, unless it is a class, -1.

        Returns
        -------
        PersonalClassifier
            It holds data on that person. A later ``fit`` of this adapter does not change it.
        """
        check_is_fitted(self)
        if self._own is None:
            raise ValueError(
                "This GroupAdapter cannot adapt, since fit had too few groups. Fit it with "
                "groups= of three or more people."
            )
        return PersonalClassifier(copy.copy(self)).update(X, y)

    def _proba(self, X: Any, groups: Any, method: str) -> np.ndarray:
        X, inputs = self._read(to_pandas(X), groups)
        if inputs.groups is None and self._own is not None:
            if method == "score":
                raise ValueError(_NO_GROUPS.format(method=method))
            if inputs.n_rows > 1:
                warn_result(_NO_GROUPS.format(method=method))
        if inputs.groups is None or self._own is None:
            return self._inner.probabilities(X)
        rows = self._view().read(X)
        for members in cells(inputs.coded_groups(check=False).codes):
            if len(members) > 1:
                own = rows[members]
                predictor = self._own.predictor(Support(self._population, own.sample()))
                rows.proba[members] = predictor(own)
        return rows.proba

    def _view(self) -> View:
        return View(self._inner, self._preprocessor, self._population)

    @property
    def validation_(self) -> pd.DataFrame:
        check_is_fitted(self)
        rules = {"own": self._own, "later": self._later, "labelled": self._labelled}
        if self._own is None:
            raise AttributeError("There is no validation_, since fit had too few groups.")
        return pd.concat({use: rule.table() for use, rule in rules.items()}, names=["use"])
