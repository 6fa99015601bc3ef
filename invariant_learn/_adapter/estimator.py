"""The meta-estimator: its parameters, its input, and who gets which rows."""

import copy
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_is_fitted

from .._base.fitted import commit
from .._base.saving import Saved
from .._base.sklearn_api import validate
from .._base.warnings import warn_result
from .._base.wrapping import group_columns, without
from .._data import targets
from .._data.columns import Columns
from .._data.preprocessing import Preprocessor
from .._data.tables import Table, as_table, column_names
from .calibration import calibrate
from .evidence import Support
from .personal import PersonalClassifier
from .population import Population
from .training import Training
from .view import View, probabilities
from .weighting import Weighting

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
class GroupAdapter(Saved, ClassifierMixin, MetaEstimatorMixin, BaseEstimator):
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
        "estimator": [BaseEstimator],
        "n_folds": [Integral],
        "group_column": [str, Integral, list, tuple, None],
        "random_state": ["random_state", np.random.Generator],
    }
    _saved: ClassVar = {
        "estimator_": Any,
        "classes_": np.ndarray,
        "_dropped": Any,
        "_columns": Columns,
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
        self._check_parameters()
        targets.warn_if_misaligned(X, y, groups)
        table, inner_columns = as_table(X), group_columns(self.estimator)
        kept = [name for name in inner_columns if name in getattr(table, "columns", ())]
        names = column_names(self.group_column) or (kept if _agree(table, kept, groups) else [])
        columns, _, in_column = Columns.learn(X, names, "GroupAdapter")
        dropped = [name for name in names if name not in kept]
        groups = groups if in_column is None else in_column
        training = Training.read(self.estimator, without(table, dropped), y, groups, sample_weight)

        estimator = training.fit()
        rng = np.random.default_rng(_seed(self.random_state))
        held_out = training.held_out(self.n_folds, rng)
        view = training.view(estimator, rng) if held_out else None
        rules = calibrate(held_out, rng) if held_out else {}
        if not rules:
            warn_result(_TOO_FEW.format(n=0 if groups is None else len(training.names)))
        commit(
            self,
            estimator_=estimator,
            classes_=training.classes,
            **columns.attributes(),
            _columns=columns,
            _dropped=dropped,
            _preprocessor=view and view.preprocessor,
            _population=view and view.population,
            _own=rules.get("own"),
            _later=rules.get("later"),
            _labelled=rules.get("labelled"),
        )
        return self

    def _check_parameters(self) -> None:
        validate(self)
        if self.n_folds < 2:
            raise ValueError(
                f"The 'n_folds' parameter of GroupAdapter must be 2 or more, not {self.n_folds}."
            )
        if not hasattr(self.estimator, "predict_proba"):
            raise ValueError(
                f"GroupAdapter needs a classifier with predict_proba, and {self.estimator!r} has "
                "none. Wrap it in CalibratedClassifierCV."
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
        targets.warn_if_misaligned(X, groups)
        table, in_column = self._read(X)
        groups, n_rows = in_column if groups is None else groups, table.shape[0]
        if groups is None and self._own is not None:
            if method == "score":
                raise ValueError(_NO_GROUPS.format(method=method))
            if n_rows > 1:
                warn_result(_NO_GROUPS.format(method=method))
        if groups is None or self._own is None:
            return probabilities(self.estimator_, table, self.classes_)
        codes, _ = targets.encode_groups(groups, n_rows, check=False)
        rows = self._view().read(table)
        for members in np.split(np.argsort(codes), np.cumsum(np.bincount(codes))[:-1]):
            if len(members) > 1:
                own = rows[members]
                predictor = self._own.predictor(Support(self._population, own.sample()))
                rows.proba[members] = predictor(own)
        return rows.proba

    def _read(self, X: Any) -> tuple[Table, pd.DataFrame | None]:
        """Return the inner model's input, and the group columns if X has them."""
        check_is_fitted(self)
        _, in_column = self._columns.read(X)
        return without(as_table(X), self._dropped), in_column

    def _view(self) -> View:
        return View(self.estimator_, self.classes_, self._preprocessor, self._population)

    @property
    def validation_(self) -> pd.DataFrame:
        check_is_fitted(self)
        rules = {"own": self._own, "later": self._later, "labelled": self._labelled}
        if self._own is None:
            raise AttributeError("There is no validation_, since fit had too few groups.")
        return pd.concat({use: rule.table() for use, rule in rules.items()}, names=["use"])

    def __sklearn_tags__(self) -> Tags:
        tags, theirs = super().__sklearn_tags__(), get_tags(self.estimator)
        tags.input_tags = copy.copy(theirs.input_tags)
        return tags


def _agree(table: Table, names: list[Any], groups: Any) -> bool:
    """Say whether the inner model's group columns also stand for the groups to adapt to."""
    if groups is None or not names:
        return True
    first, second = (
        pd.factorize(targets.encode_groups(values, len(table))[0])[0]
        for values in (table[names], groups)
    )
    return np.array_equal(first, second)


def _seed(random_state: Any) -> Any:
    legacy = isinstance(random_state, np.random.RandomState)
    return random_state.randint(2**31) if legacy else random_state
