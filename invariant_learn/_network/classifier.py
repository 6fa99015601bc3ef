"""The classifier that every method is a thin subclass of."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import softmax
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from .._base.sklearn_api import POSITIVE, one_of
from .._data import targets
from .._data.tables import as_array
from .._training.devices import plain_torch
from .._training.stack import Job
from .base import FORMER_RECIPE, PENALTY_CONSTRAINTS, NetworkEstimator
from .data import Classification, Data
from .export import Exportable
from .fit import (
    PartialFit,
    check_declared,
    checked,
    read_data,
)
from .tuning import Memo, prepare_tuned


def check_classes(data: Data, declared: bool = False) -> None:
    """Refuse one class: among the rows, or among those declared for all pieces."""
    present = np.count_nonzero(np.bincount(data.targets.strata, data.weight))
    if (data.schema.task.n_outputs if declared else present) < 2:
        raise ValueError("y holds only one class. A classifier needs rows of at least two.")


@dataclass(kw_only=True, eq=False, repr=False)
class NetworkClassifier(ClassifierMixin, Exportable, NetworkEstimator):
    """The predictions of a network that was fitted on classes."""

    class_weight: dict[Any, float] | str | None = None

    _parameter_constraints: ClassVar = NetworkEstimator._parameter_constraints | {
        "class_weight": [dict, one_of("balanced"), None]
    }

    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable label of each row. No groups are needed."""
        check_is_fitted(self)
        logits = self._network.output_function()
        return self.classes_[self._network.map(lambda rows: logits(rows).argmax(1), X, np.intp)]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return each row's probabilities, in the order of ``classes_``."""
        check_is_fitted(self)
        logits = self._network.output_function()
        return self._network.map(lambda rows: softmax(logits(rows), axis=1), X, np.float64)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy on these rows."""
        check_is_fitted(self)
        targets.check_aligned(X, y, sample_weight)
        if self.classes_.dtype != object or isinstance(self.classes_[0], str):
            return super().score(X, targets.spelled_as(self.classes_, y), as_array(sample_weight))
        # Labels such as pd.cut's intervals, which scikit-learn's metrics do not take.
        hits = self.predict(X) == np.asarray(y, dtype=object).ravel()
        return float(np.average(hits, weights=as_array(sample_weight)))


@dataclass(eq=False, repr=False)
class InvariantClassifier(NetworkClassifier):
    """The base class of every method. Subclass it and define ``make_objective``.

    Its parameters and attributes are those of `APMClassifier`, less APM's own: ``gamma``,
    ``conditional``, ``distance``, ``perception``, ``kappa`` and ``discriminator_layer_sizes``.
    """

    lambda_: float = 1.0
    _: KW_ONLY
    continuous: Any = "auto"
    attribute_weights: Any = None
    bottleneck: str = "saturating"
    input_noise: float | str = "auto"
    group_shift: float | str = "auto"
    weight_decay: float = 0.0
    early_stopping: bool = False
    n_iter_no_change: int = 10
    temperature: float | str = "auto"

    __metadata_request__partial_fit: ClassVar = {"groups": True}
    _parameter_constraints: ClassVar = (
        NetworkClassifier._parameter_constraints
        | PENALTY_CONSTRAINTS
        | {"temperature": [POSITIVE, one_of("auto")]}
    )
    _former_parameters: ClassVar = FORMER_RECIPE | {"temperature": 1.0}

    def _fit_steps(
        self,
        X: Any,
        y: Any,
        groups: Any,
        sample_weight: Any,
        memo: Memo | None = None,
        piece: PartialFit | None = None,
    ) -> Iterator[Job]:
        arguments = X, y, groups, sample_weight
        data, earlier = read_data(self, arguments, Classification.read, self.lambda_ != 0, piece)
        check_classes(data, declared=piece is not None)
        network, job, calibrated = prepare_tuned(self, data, earlier, memo, piece)
        yield job
        network.net.check_finite()
        # One epoch on one piece is too little to judge a collapse by.
        self._commit(checked(calibrated(network), job, collapse=piece is None))

    @available_if(lambda self: self.class_weight != "balanced")
    @plain_torch()
    def partial_fit(
        self,
        X: Any,
        y: Any,
        groups: Any = None,
        sample_weight: Any = None,
        classes: Any = None,
        all_groups: Any = None,
    ) -> Self:
        """Train for one epoch on a piece of the data.

        Scaling, categories and bins are learned from the first piece, so make it a fair sample.
        ``class_weight="balanced"`` cannot be known from a piece: pass a dict.

        Parameters
        ----------
        X, y, groups, sample_weight
            As for ``fit``.
        classes, all_groups : array-like
            Every label and every group that will ever come. Required at the first call, except
            ``all_groups`` for continuous attributes.

        Returns
        -------
        self
        """
        declared = targets.declared(classes, "classes")
        if classes is None and not self.__sklearn_is_fitted__():
            raise ValueError(
                "classes and all_groups must be passed on the first call to partial_fit: every "
                "label and every group that will ever come."
            )
        if classes is not None and self.__sklearn_is_fitted__():
            check_declared(declared, self.classes_)
        piece = PartialFit(all_groups, Classification(declared))
        for job in self._fit_steps(X, y, groups, sample_weight, piece=piece):
            job.run()
        return self
