"""Fit and query a user's estimator, for `GroupAdapter` and `FairThresholdClassifier`.

`Wrapper`, their base class, reads the inputs into a `FitSpec`. That fits the user's estimator on
any subset of the rows, and returns it as a `FittedEstimator`.
"""

import copy
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_is_fitted

from .._data.inputs import (
    Coded,
    Columns,
    Inputs,
    has_columns,
    read_inputs,
    same_groups,
    stray_columns,
    without,
)
from .._data.preprocessing import Preprocessor, chunks, missing_codes
from .._data.tables import Table, as_array, as_table, column_names, numbers, take, to_pandas
from .._data.targets import one_target, positions_in
from .._warnings import quiet
from . import routing
from .routing import group_columns, nested_estimators, setting_of, steps_of, through, within
from .saving import Saved
from .sklearn_api import take_rows, validate

_READ_AS_SIZES = tuple(
    f"sklearn.{module}"
    for module in (
        *("pipeline", "preprocessing._data", "decomposition", "linear_model", "svm", "neighbors"),
        *("neural_network", "discriminant_analysis", "naive_bayes"),
    )
)
_SCALERS = "sklearn.preprocessing._data", "sklearn.impute", "sklearn.decomposition"
_ADVICE = (
    "Use one of the two. To measure adapted predictions, call metrics.group_rates(y, "
    "adapter.predict(X, groups=person), groups, people=person) on people that fit did not see."
)


@dataclass(frozen=True)
class FittedEstimator:
    """A user's fitted model, and the sorted classes of its training rows. A regressor has none."""

    model: Any
    classes: np.ndarray = field(default_factory=lambda: np.empty(0))

    def predictions(self, X: Any) -> np.ndarray:
        """Return a regressor's number for each row."""
        predicted, name = (
            np.asarray(self.model.predict(X), dtype=np.float64),
            type(self.model).__name__,
        )
        if predicted.size != len(predicted):
            raise ValueError(
                f"{name} predicts {predicted.shape[1]} targets. Fit one model for each."
            )
        if not np.isfinite(predicted).all():
            raise ValueError(f"{name}.predict returned NaN or infinity. Check it.")
        return predicted.ravel()

    def probabilities(self, X: Any, classes: np.ndarray | None = None) -> np.ndarray:
        """Return the probabilities, with a column for each of ``classes`` (default: its own)."""
        predicted = np.asarray(self.model.predict_proba(X), dtype=np.float64)
        if not np.isfinite(predicted).all():
            raise ValueError(f"{type(self.model).__name__}.predict_proba returned NaN. Check it.")
        model_classes = np.asarray(getattr(self.model, "classes_", self.classes))
        if not set(model_classes.tolist()) <= set(self.classes.tolist()):  # it was fitted on codes
            model_classes = self.classes
        classes = self.classes if classes is None else classes
        probabilities = np.zeros((len(predicted), len(classes)))
        if np.abs(predicted.sum(1) - 1).max() > 1e-12 and predicted.sum(1).all():
            predicted = predicted / predicted.sum(1, keepdims=True)  # as float32 leaves them
        probabilities[:, positions_in(classes, model_classes)] = predicted
        return probabilities

    def last_step(self, X: Any) -> tuple[Any, Table]:
        """Return the estimator that predicts, and the table that it gets, less any group column.

        So a wrapper uses no column that a pipeline drops, and reads text as the pipeline does.
        """
        *front, last = steps_of(self.model, fitted=True)
        X = through(front, X)
        members = [c.estimator for c in getattr(last, "calibrated_classifiers_", ())]
        if _is_documents(X) and not members:  # a vote or a threshold around a pipeline
            members = getattr(last, "estimators_", [getattr(last, "estimator_", None)])
        if members and members[0] is not None:
            return FittedEstimator(members[0], self.classes).last_step(X)
        X = without(X, group_columns(self.model)) if hasattr(X, "columns") else X
        return last, as_table(_documents_as_column(X))


@dataclass(frozen=True)
class FitSpec:
    """A user's estimator and the data to fit it on. ``X`` is in the form that the user passed.

    A ``frozen`` estimator is already fitted, and is used as it is. ``keywords`` are the user's
    extra arguments for its ``fit``. In a ``regression``, ``labels`` codes the target's distinct
    values.
    """

    estimator: Any
    frozen: bool
    X: Any
    inputs: Inputs
    labels: Coded
    groups: Coded
    keywords: dict[str, Any] = field(default_factory=dict)
    regression: bool = False

    def fit(self, rows: np.ndarray) -> FittedEstimator:
        """Fit a clone of the estimator on these rows."""
        if self.frozen:
            return FittedEstimator(self.estimator, self.labels.values)
        inner, (X, y, metadata) = self.unfitted(rows)
        keywords = {name: self._take(value, rows) for name, value in self.keywords.items()}
        try:
            routing.fit(inner.model, X, y, metadata, **keywords)
        except ValueError as error:
            # XGBoost takes only the labels 0 to k - 1, so retry with codes. The final model
            # must then have a code for every class.
            final = len(rows) == self.inputs.counted.sum()
            lacking = final and len(inner.classes) < len(self.labels.values)
            if "Invalid classes" not in str(error) or lacking or self.regression:
                raise
            inner = FittedEstimator(clone(self.estimator), inner.classes)
            routing.fit(inner.model, X, positions_in(inner.classes, y), metadata, **keywords)
        return inner

    def unfitted(
        self, rows: np.ndarray
    ) -> tuple[FittedEstimator, tuple[Any, np.ndarray, dict[str, Any]]]:
        """Return a new model for these rows, and the X, y and metadata to fit it on."""
        codes, values = self.labels.codes[rows], self.labels.values
        classes = np.empty(0) if self.regression else values[np.unique(codes)]
        given = {"sample_weight": self.inputs.weight, "people": self.inputs.people}
        given["groups"] = self._inner_groups()
        metadata = {name: self._take(values, rows) for name, values in given.items()}
        arguments = self._take(self.X, rows), values[codes], metadata
        return FittedEstimator(clone(self.estimator), classes), arguments

    def units(self, inner: FittedEstimator) -> Preprocessor | None:
        """Return the sizes of the columns, if a pipeline rescales them before the wrapper reads.

        Other steps may drop a column, or be there to convert it, so their input is not judged.
        """
        *front, _ = steps_of(inner.model, fitted=True)
        rescales = front and all(type(step).__module__.startswith(_SCALERS) for step in front)
        if not rescales or sparse.issparse(self.X):
            return None
        with quiet():
            return Preprocessor.fit(as_table(self.X), np.flatnonzero(self.inputs.counted))

    def constants(self) -> dict[int, float]:
        """Return, by position, the one value of each numeric column that does not vary.

        A frozen model may have seen it vary, and a user's own step may compute with it.
        """
        X = self.inputs.X
        as_given = self.frozen or routing.runs_users_code(self.estimator)
        if as_given or sparse.issparse(X) or X.ndim != 2:
            return {}
        frame = pd.DataFrame(X, copy=False)
        numeric = np.flatnonzero([dtype.kind in "biuf" for dtype in frame.dtypes])
        low = high = np.full(len(numeric), np.nan)
        for part in chunks(len(frame), frame.shape[1:]):
            values = np.vstack([numbers(frame.iloc[part, numeric]), low, high])
            low, high = np.fmin.reduce(values), np.fmax.reduce(values)
        return dict(zip(numeric[low == high].tolist(), low[low == high].tolist(), strict=True))

    def _take(self, values: Any, rows: np.ndarray) -> Any:
        """Return these rows of a per-row argument, and any other argument as it is."""
        shape = (len(values),) if isinstance(values, list) else getattr(values, "shape", ())
        whole = len(rows) == self.inputs.n_rows or shape[:1] != (self.inputs.n_rows,)
        return values if whole else take_rows(values, rows)

    def _inner_groups(self) -> Any:
        """Return the groups, or their codes if some are missing or a splitter needs one column."""
        frame, splits = self.inputs.groups, setting_of(self.estimator, "cv") is not None
        if frame is None or (group_columns(self.estimator) and not splits):
            return None
        coded = frame.isna().any(axis=None) or (splits and frame.shape[1] > 1)
        return self.groups.codes if coded else frame.squeeze(axis=1)


class Wrapper(Saved, MetaEstimatorMixin, BaseEstimator):
    """An estimator around a user's ``estimator``, which needs only scikit-learn's protocol.

    Its groups are its own ``group_column``, or else ``groups``, or else the inner one's column.
    """

    estimator: Any
    group_column: Any
    _columns: Columns
    _units: Preprocessor | None
    _constants: dict[int, float]

    _saved: ClassVar[dict[str, Any]] = {
        "estimator_": Any,
        "classes_": Any,
        "_columns": Columns,
        "_units": Preprocessor,
        "_constants": Any,
    }
    _added: ClassVar[dict[str, Any]] = {"_units": None, "_constants": {}}

    def _takes_regressor(self) -> bool:
        """Say whether ``estimator`` is a regressor, and this wrapper is made for those too."""
        return False

    def _fit_spec(
        self, X: Any, y: Any, groups: Any, sample_weight: Any, frozen: bool = False, **options: Any
    ) -> tuple[Columns, FitSpec]:
        """Check the parameters and the inputs of a fit. ``options`` go to `read_inputs`."""
        self._check_parameters()
        X, names = _as_rows(X), column_names(self.group_column)
        inner = [name for name in group_columns(self.estimator) if has_columns(X, [name])]
        if inner and not names and (groups is None or same_groups(to_pandas(X[inner]), groups)):
            names = inner
        frozen = frozen or isinstance(self.estimator, FrozenEstimator)
        stray = [] if frozen or y is None else self._stray_columns(X, groups, names, inner)
        columns = Columns.learn(_documents_as_column(X), names, type(self).__name__, inner + stray)
        inputs = read_inputs(
            _documents_as_column(X), y, groups, sample_weight, columns=columns, **options
        )
        _refuse_missing_codes(self.estimator, inputs.X)
        dropped = [name for name in names + stray if name not in inner]
        regression = self._takes_regressor()
        if frozen and set(dropped) & set(getattr(self.estimator, "feature_names_in_", ())):
            raise ValueError(
                f"group_column keeps {dropped} from the estimator, which was fitted with it. Fit "
                "it without, or pass groups= instead: its decisions then need the group."
            )
        if regression:
            labels = Coded(*np.unique(one_target(y, inputs.n_rows), return_inverse=True)[::-1])
        else:
            labels = _in_classes_of(self.estimator, inputs.labels) if frozen else inputs.labels
            if len(np.unique(labels.codes[inputs.counted])) < 2:
                raise ValueError("y holds only one class. A classifier needs rows of at least two.")
        parts = self.estimator, frozen, without(X, dropped), inputs, labels, inputs.coded_groups()
        return columns, FitSpec(*parts, regression=regression)

    def _stray_columns(self, X: Any, groups: Any, names: list[Any], inner: list[Any]) -> list[Any]:
        """Return the columns to keep from the estimator, unless it chooses its columns itself."""
        if _is_documents(X) or routing.chooses_columns(self.estimator):
            return []
        groups = X[names] if has_columns(X, names) else groups
        return [name for name in stray_columns(X, groups) if name not in names + inner]

    def _check_parameters(self) -> None:
        validate(self)
        check_nesting(self)
        parts = within(self.estimator)
        # A stack's default last model is not there to be asked until it is fitted.
        stacked = any(getattr(part, "final_estimator", "") is None for part in parts)
        if not (stacked or self._takes_regressor() or hasattr(self.estimator, "predict_proba")):
            raise ValueError(
                f"The 'estimator' parameter of {type(self).__name__} must have predict_proba, and "
                f"{self.estimator!r} has none. Wrap it in CalibratedClassifierCV, or give a "
                "VotingClassifier voting='soft'."
            )
        for part in (part for part in parts if hasattr(part, "response_method")):
            if getattr(part, "threshold", None) not in ("auto", 0.5):
                raise ValueError(
                    f"{type(self).__name__} decides from probabilities, so it would ignore the "
                    f"threshold of {type(part).__name__}. Pass the model inside that instead, and "
                    "favour a class with sample_weight."
                )

    def _read(self, X: Any, groups: Any = None, **options: Any) -> tuple[Any, Inputs]:
        """Return rows to predict, both as the inner model takes them and as validated inputs."""
        check_is_fitted(self)
        X, names = _as_rows(X), [*self._columns.group_columns, *self._columns.ignored]
        inner = group_columns(self._inner.model) if names else []
        inputs = read_inputs(
            _documents_as_column(X), None, groups, columns=self._columns, **options
        )
        _refuse_missing_codes(self.estimator, inputs.X)
        X = without(X, [name for name in names if name not in inner])
        X = _with_constants(X, inputs.X, self._constants)
        if self._units is not None and not sparse.issparse(X):  # it refuses another unit
            self._units.transform(take(as_table(X), next(chunks(inputs.n_rows, self._units.shape))))
        return X, inputs

    @property
    def _inner(self) -> FittedEstimator:
        return FittedEstimator(vars(self)["estimator_"], vars(self).get("classes_", np.empty(0)))

    @classmethod
    def _migrated(cls, state: dict[str, Any]) -> dict[str, Any]:
        state = super()._migrated(state)
        state["extras"].pop("_dropped", None)  # it follows from the columns
        return state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if hasattr(self.estimator, "__sklearn_tags__"):
            tags.input_tags = copy.copy(get_tags(self.estimator).input_tags)
        return tags


def _with_constants(X: Any, features: Table, constants: dict[int, float]) -> Any:
    """Return X with the ``constants``, which are by position in its features, as in fit."""
    if not constants or sparse.issparse(features):
        return X
    part = pd.DataFrame(features, copy=False).iloc[:, list(constants)]
    given = numbers(part)
    as_in_fit = np.where(np.isnan(given), np.nan, list(constants.values()))
    if np.array_equal(given, as_in_fit, equal_nan=True):
        return X
    if hasattr(X, "columns"):
        X = to_pandas(X).copy(deep=False)
        X[part.columns] = as_in_fit
    else:
        X = np.array(X, dtype=np.result_type(np.asarray(X), np.float32))
        X[:, part.columns] = as_in_fit
    return X


def _refuse_missing_codes(estimator: Any, X: Table) -> None:
    """Refuse a code such as -999 where every part of a model would take it for a measurement.

    Trees can split it off, and an imputer or a user's own step may be there to deal with it.
    """
    if not all(type(part).__module__.startswith(_READ_AS_SIZES) for part in within(estimator)):
        return
    for position, mask in missing_codes(X).items():
        column = pd.DataFrame(take(X, np.flatnonzero(mask))).iloc[:, position]
        if len(codes := column[column.abs() >= 99]):
            raise ValueError(
                f"Column {column.name!r} holds {codes.iloc[0]:g}, far from its other values, like "
                "a code for a missing one. Make it NaN, and put a SimpleImputer in the pipeline."
            )


def check_nesting(wrapper: Any) -> None:
    """Keep an adapter and a fair classifier from undoing each other, at any depth of nesting."""
    outer = _package_classes(wrapper)
    inner = {
        kind
        for part in nested_estimators(wrapper.estimator, set())
        for kind in _package_classes(part)
    }
    if "FairThresholdClassifier" in outer and "GroupAdapter" in inner:
        raise ValueError(
            "FairThresholdClassifier cannot hold a GroupAdapter. The rule decides from one row "
            "alone, so nothing would be adapted, and its gap would not be that of adapted "
            f"predictions. {_ADVICE}"
        )
    if "GroupAdapter" in outer and "FairThresholdClassifier" in inner:
        raise ValueError(
            "GroupAdapter cannot hold a FairThresholdClassifier. Adapting moves each person's "
            f"decisions, so the rule's gap would no longer hold. {_ADVICE}"
        )
    if "GroupAdapter" in outer and "FairClassifier" in inner:
        raise ValueError(
            "GroupAdapter cannot hold a FairClassifier. Adapting moves each person's decisions, "
            f"so its max_gap and gap_ would no longer hold. {_ADVICE}"
        )


def _package_classes(model: Any) -> set[str]:
    """Return the names of a model's classes from this package, which cannot be imported here."""
    bases = type(model).__mro__
    return {base.__name__ for base in bases if base.__module__.startswith("invariant_learn")}


def _as_rows(X: Any) -> Any:
    """Return X in a form whose rows can be taken, and otherwise as the user's model expects it."""
    X = as_array(X)
    if sparse.issparse(X):
        return X.tocsr()
    return X if hasattr(X, "shape") or isinstance(X, list) else np.asarray(X)


def _is_documents(X: Any) -> bool:
    one_a_row = isinstance(X, list) or getattr(X, "ndim", 0) == 1 or hasattr(X, "to_frame")
    return one_a_row and isinstance(next(iter(X), None), str | dict)


def _documents_as_column(X: Any) -> Any:
    """Return documents or dicts, which a pipeline may start from, as a column of text."""
    return np.array([str(row) for row in X], dtype=object)[:, None] if _is_documents(X) else X


def _in_classes_of(model: Any, labels: Coded) -> Coded:
    """Return the labels as positions among a fitted model's classes, if the rows suit it."""
    classes = np.asarray(getattr(model, "classes_", labels.values))
    positions = positions_in(classes, labels.values)
    if (positions < 0).any():
        raise ValueError(
            f"y holds {labels.values[positions < 0][:5].tolist()}, and the fitted estimator's "
            f"classes are {classes[:20].tolist()}. Pass labels like those that it learned."
        )
    return Coded(positions[labels.codes], classes)
