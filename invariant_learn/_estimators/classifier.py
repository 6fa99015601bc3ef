"""The classifier that every method is a thin subclass of."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import softmax
from sklearn.base import ClassifierMixin
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted
from torch import nn

from .._inputs import targets
from .._sklearn import NON_NEGATIVE, one_of
from .base import NetworkEstimator
from .data import Data
from .docstrings import documented
from .inference import Standardize, feature_function, linear_function
from .training import Piece


@dataclass(kw_only=True, eq=False, repr=False)
class NetworkClassifier(ClassifierMixin, NetworkEstimator):
    """Adds a label head's predictions to `NetworkEstimator`."""

    class_weight: dict[Any, float] | str | None = None

    _parameter_constraints: ClassVar = NetworkEstimator._parameter_constraints | {
        "class_weight": [dict, one_of("balanced"), None]
    }

    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable label of each row. No groups are needed."""
        logits = self._logit_function()
        return self.classes_[self._map(lambda rows: logits(rows).argmax(1), X, np.intp)]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return each row's probabilities, in the order of ``classes_``."""
        logits = self._logit_function()
        return self._map(lambda rows: softmax(logits(rows), axis=1), X, np.float64)

    def to_torch(self) -> nn.Sequential:
        """Return a copy of the fitted network as a plain module on the CPU, in eval mode.

        It maps unscaled numeric rows to logits in the order of ``classes_``. Its parts are
        ``scale``, ``encoder`` and ``head``, so ``module[:-1]`` gives the features.
        """
        check_is_fitted(self)
        if self._preprocessor.categories:
            raise ValueError(
                "to_torch needs numeric input, and this model was fitted on text or categorical "
                "columns. Encode them before fit, for example with pd.get_dummies."
            )
        model = self.net_.module_
        scale = Standardize(self._preprocessor) if self._preprocessor.enabled else nn.Identity()
        parts = OrderedDict[str, nn.Module](
            scale=scale, encoder=model.encoder.plain(), head=model.head.plain()
        )
        return nn.Sequential(parts).cpu().eval()

    def _logit_function(self) -> Callable[[np.ndarray], np.ndarray]:
        check_is_fitted(self)
        features = feature_function(self.net_.module_)
        head = linear_function(self.net_.module_.head.plain())
        return lambda rows: head(features(rows))

    def _check_variety(
        self, y: np.ndarray, groups: np.ndarray, weight: np.ndarray | None, partial: bool
    ) -> None:
        if (len(self.classes_) if partial else np.count_nonzero(np.bincount(y, weight))) < 2:
            raise ValueError("y holds only one class. A classifier needs rows of at least two.")
        super()._check_variety(y, groups, weight, partial)

    def _class_weights(self, data: Data, rows: np.ndarray | None) -> np.ndarray:
        if self.class_weight is None:
            return super()._class_weights(data, rows)
        if self.class_weight == "balanced":
            y = data.y if rows is None else data.y[rows]
            mass = np.bincount(y, data.weight_of(rows), minlength=len(self.classes_))
            return 1 / np.where(mass > 0, mass, np.inf)
        weights = compute_class_weight(self.class_weight, classes=self.classes_, y=self.classes_)
        if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.max() > 0):
            raise ValueError("class_weight must hold finite weights, none negative, not all zero.")
        return weights

    def _collapse(self, features: np.ndarray) -> str | None:
        predicted = self._label_function()(features)
        one_class = "every row is predicted as one class" if np.ptp(predicted) == 0 else None
        return super()._collapse(features) or one_class


@documented
@dataclass(eq=False, repr=False)
class InvariantClassifier(NetworkClassifier):
    """The base class of every method. Subclass it and define ``make_objective``.

    Parameters
    ----------
    <lambda_>
    <class_weight>
    <common>

    Attributes
    ----------
    <attributes>
    """

    lambda_: float = 1.0

    __metadata_request__partial_fit: ClassVar = {"groups": True}
    _parameter_constraints: ClassVar = NetworkClassifier._parameter_constraints | {
        "lambda_": [NON_NEGATIVE]
    }

    def _penalty_weight(self) -> float:
        return float(self.lambda_)

    @available_if(lambda self: self.class_weight != "balanced")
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

        Scaling and categories are learned from the first piece, so make it a fair sample.
        ``class_weight="balanced"`` cannot be known from a piece: pass a dict.

        Parameters
        ----------
        X, y, groups, sample_weight
            As for ``fit``.
        classes, all_groups : array-like
            Every label and every group that will ever come. Required at the first call.

        Returns
        -------
        self
        """
        piece = Piece(
            targets.declared(classes, "classes"), targets.declared(all_groups, "all_groups")
        )
        if self.__sklearn_is_fitted__():
            for new, old in ((piece.classes, self.classes_), (piece.groups, self.groups_)):
                if len(new) and new.tolist() != old.tolist():
                    raise ValueError(
                        f"{new} is not the same as at the first call, which had {old}."
                    )
        elif classes is None or (all_groups is None and self._needs_groups()):
            raise ValueError(
                "classes and all_groups must be passed on the first call to partial_fit: every "
                "label and every group that will ever come."
            )
        with self._draft() as draft:
            job = draft._prepare(X, y, groups, sample_weight, piece)
            job.net.train(job.schedule, job.valid)
        return self
