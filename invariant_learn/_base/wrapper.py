"""The one way into a user's model, for the estimators that are built around one."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_is_fitted

from .._data.inputs import Coded, Columns, Inputs, has_columns, read_inputs, same_groups, without
from .._data.tables import Table, as_array, as_table, column_names, to_pandas
from .._data.targets import one_target, positions_in
from .._warnings import warn_result
from . import routing
from .routing import group_columns, setting_of, steps_of, through, within
from .saving import Saved
from .sklearn_api import take_rows, validate

# --- Keep an adapter and a fair classifier from undoing each other, however deep one lies.

_ADVICE = (
    "Use one of the two. To measure adapted predictions, call metrics.group_rates(y, "
    "adapter.predict(X, groups=person), groups, people=person) on people that fit did not see."
)


def _parts(value: Any, seen: set[int]) -> Iterator[Any]:
    """Yield the estimators in a value, also those that are frozen or in a search's grid."""
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _parts(item, seen)
    elif hasattr(value, "fit") and not isinstance(value, type) and id(value) not in seen:
        seen.add(id(value))
        yield value
        yield from _parts(list(getattr(value, "__dict__", {}).values()), seen)


def _kinds(model: Any) -> set[str]:
    """Return the names of this package's classes that a model is. They lie in rooms above."""
    bases = type(model).__mro__
    return {base.__name__ for base in bases if base.__module__.startswith("invariant_learn")}


def check_nesting(wrapper: Any) -> None:
    """Refuse or warn where a wrapper would report a gap that its decisions do not have."""
    outer = _kinds(wrapper)
    inner = {kind for part in _parts(wrapper.estimator, set()) for kind in _kinds(part)}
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
        warn_result(
            "GroupAdapter moves each person's decisions, so the max_gap and gap_ of the "
            f"FairClassifier inside it do not hold for them. {_ADVICE}"
        )


def _as_rows(X: Any) -> Any:
    """Return X in a form whose rows can be taken, and otherwise as the user's model expects it."""
    X = as_array(X)
    if sparse.issparse(X):
        return X.tocsr()
    return X if hasattr(X, "shape") or isinstance(X, list) else np.asarray(X)


def _is_documents(X: Any) -> bool:
    one_a_row = isinstance(X, list) or getattr(X, "ndim", 0) == 1 or hasattr(X, "to_frame")
    return one_a_row and isinstance(next(iter(X), None), str | dict)


def _tabulated(X: Any) -> Any:
    """Return documents or dicts, which a pipeline may start from, as a column of text."""
    return np.array([str(row) for row in X], dtype=object)[:, None] if _is_documents(X) else X


@dataclass(frozen=True)
class FittedEstimator:
    """A user's fitted model, and the sorted classes that it was shown. A regressor has none."""

    model: Any
    classes: np.ndarray = field(default_factory=lambda: np.empty(0))

    def predictions(self, X: Any) -> np.ndarray:
        """Return a regressor's number for each row."""
        found, name = np.asarray(self.model.predict(X), dtype=np.float64), type(self.model).__name__
        if found.size != len(found):
            raise ValueError(f"{name} predicts {found.shape[1]} targets. Fit one model for each.")
        if not np.isfinite(found).all():
            raise ValueError(f"{name}.predict returned NaN or infinity. Check it.")
        return found.ravel()

    def probabilities(self, X: Any, classes: np.ndarray | None = None) -> np.ndarray:
        """Return a column for each of its classes, or of others that include them."""
        found = np.asarray(self.model.predict_proba(X), dtype=np.float64)
        if not np.isfinite(found).all():
            raise ValueError(f"{type(self.model).__name__}.predict_proba returned NaN. Check it.")
        own = np.asarray(getattr(self.model, "classes_", self.classes))
        own = own if set(own.tolist()) <= set(self.classes.tolist()) else self.classes  # or codes
        classes = self.classes if classes is None else classes
        probabilities = np.zeros((len(found), len(classes)))
        probabilities[:, positions_in(classes, own)] = found
        return probabilities

    def last_step(self, X: Any) -> tuple[Any, Table]:
        """Return the estimator that predicts, and the table that it gets, less any group column.

        So a wrapper uses no column that a pipeline drops, and reads text as the pipeline does.
        """
        *front, last = steps_of(self.model, fitted=True)
        X = through(front, X)
        held = [c.estimator for c in getattr(last, "calibrated_classifiers_", ())]
        if _is_documents(X) and not held:  # a vote or a threshold around a pipeline
            held = getattr(last, "estimators_", [getattr(last, "estimator_", None)])
        if held and held[0] is not None:
            return FittedEstimator(held[0], self.classes).last_step(X)
        X = without(X, group_columns(self.model)) if hasattr(X, "columns") else X
        return last, as_table(_tabulated(X))


@dataclass(frozen=True)
class FitSpec:
    """A user's estimator with all that it is fitted on. ``X`` is in the form that it takes.

    A ``frozen`` one is used as it is. ``keywords`` are the user's own, for its ``fit``.
    The ``labels`` of a ``regression`` are its target's distinct values.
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
        """Return the model of these rows."""
        if self.frozen:
            return FittedEstimator(self.estimator, self.labels.values)
        inner, (X, y, metadata) = self.unfitted(rows)
        keywords = {name: self._cut(value, rows) for name, value in self.keywords.items()}
        try:
            routing.fit(inner.model, X, y, metadata, **keywords)
        except ValueError as error:
            # XGBoost takes only the labels 0 to k - 1. The final model's must stand for them all.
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
        given["groups"] = self._its_groups()
        metadata = {name: self._cut(values, rows) for name, values in given.items()}
        arguments = self._cut(self.X, rows), values[codes], metadata
        return FittedEstimator(clone(self.estimator), classes), arguments

    def _cut(self, values: Any, rows: np.ndarray) -> Any:
        """Return these rows of whatever has a value for each row, and anything else whole."""
        shape = (len(values),) if isinstance(values, list) else getattr(values, "shape", ())
        whole = len(rows) == self.inputs.n_rows or shape[:1] != (self.inputs.n_rows,)
        return values if whole else take_rows(values, rows)

    def _its_groups(self) -> Any:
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

    _saved: ClassVar[dict[str, Any]] = {"estimator_": Any, "classes_": Any, "_columns": Columns}

    def _takes_regressor(self) -> bool:
        """Say whether ``estimator`` is a regressor, and this wrapper is made for those too."""
        return False

    def _recipe(
        self, X: Any, y: Any, groups: Any, sample_weight: Any, frozen: bool = False, **options: Any
    ) -> tuple[Columns, FitSpec]:
        """Check the parameters and the inputs of a fit. ``options`` go to `read_inputs`."""
        self._check_parameters()
        X, names = _as_rows(X), column_names(self.group_column)
        inner = [name for name in group_columns(self.estimator) if has_columns(X, [name])]
        if inner and not names and (groups is None or same_groups(to_pandas(X[inner]), groups)):
            names = inner
        columns = Columns.learn(_tabulated(X), names, type(self).__name__, ignored=inner)
        inputs = read_inputs(_tabulated(X), y, groups, sample_weight, columns=columns, **options)
        dropped = [name for name in names if name not in inner]
        frozen, regression = (
            frozen or isinstance(self.estimator, FrozenEstimator),
            self._takes_regressor(),
        )
        if frozen and set(dropped) & set(getattr(self.estimator, "feature_names_in_", ())):
            raise ValueError(
                f"group_column keeps {dropped} from the estimator, which was fitted with it. Fit "
                "it without, or pass groups= instead: its decisions then need the group."
            )
        if regression:
            labels = Coded(*np.unique(one_target(y, inputs.n_rows), return_inverse=True)[::-1])
        else:
            labels = _known_to(self.estimator, inputs.labels) if frozen else inputs.labels
            if len(np.unique(labels.codes[inputs.counted])) < 2:
                raise ValueError("y holds only one class. A classifier needs rows of at least two.")
        parts = self.estimator, frozen, without(X, dropped), inputs, labels, inputs.coded_groups()
        return columns, FitSpec(*parts, regression=regression)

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
                warn_result(
                    f"{type(self).__name__} decides from probabilities, so the threshold of "
                    f"{type(part).__name__} has no effect. To favour a class, pass sample_weight."
                )

    def _read(self, X: Any, groups: Any = None, **options: Any) -> tuple[Any, Inputs]:
        """Return later rows as the inner model takes them, and as checked inputs."""
        check_is_fitted(self)
        X, names = _as_rows(X), self._columns.group_columns
        inner = group_columns(self._inner.model) if names else []
        inputs = read_inputs(_tabulated(X), None, groups, columns=self._columns, **options)
        return without(X, [name for name in names if name not in inner]), inputs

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


def _known_to(model: Any, labels: Coded) -> Coded:
    """Return the labels as positions among a fitted model's classes, if the rows suit it."""
    classes = np.asarray(getattr(model, "classes_", labels.values))
    positions = positions_in(classes, labels.values)
    if (positions < 0).any():
        raise ValueError(
            f"y holds {labels.values[positions < 0][:5].tolist()}, and the fitted estimator's "
            f"classes are {classes[:20].tolist()}. Pass labels like those that it learned."
        )
    return Coded(positions[labels.codes], classes)
