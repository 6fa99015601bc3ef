"""What differs between classification and regression."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from sklearn.utils.class_weight import compute_class_weight

from .._data import targets
from .._training.net import Net
from ..objectives._base import LabelLoss, classification_loss


class Targets(NamedTuple):
    """Each row's stratum, within which groups are matched, and a regression's scaled targets."""

    strata: np.ndarray
    values: np.ndarray | None = None


class Task(Protocol):
    """A frozen dataclass of plain data, learned from y."""

    @property
    def n_outputs(self) -> int:
        """The width of the head."""

    @property
    def n_strata(self) -> int:
        """How many values `Targets.strata` can take."""

    def label_loss(self) -> LabelLoss:
        """Return the loss of the head's outputs."""

    def make_net(self, model: Any, **settings: Any) -> Net:
        """Return a skorch net that callbacks can score."""

    def predict(self, outputs: np.ndarray) -> np.ndarray:
        """Return the predictions for the head's outputs."""

    def collapse(self, outputs: np.ndarray) -> str | None:
        """Say how these outputs on the training rows are useless, if they are."""

    def attributes(self) -> dict[str, Any]:
        """Return the estimator's fitted attributes that describe y."""


# Takes y, the number of rows, the weights, and the task of an earlier fit to go on with.
ReadTargets = Callable[[Any, int, np.ndarray | None, Any], tuple[Task, Targets]]


@dataclass(frozen=True)
class Classification:
    """The strata are the classes, and the outputs their logits."""

    classes: np.ndarray

    @classmethod
    def read(
        cls, y: Any, n_rows: int, weight: np.ndarray | None, known: "Classification | None"
    ) -> tuple["Classification", Targets]:
        codes, classes = targets.encode_labels(y, n_rows)
        if known is None:
            return cls(classes), Targets(codes)
        return known, Targets(targets.recode(codes, classes, known.classes, "y"))

    @property
    def n_outputs(self) -> int:
        return len(self.classes)

    @property
    def n_strata(self) -> int:
        return len(self.classes)

    def label_loss(self) -> LabelLoss:
        return classification_loss

    def make_net(self, model: Any, **settings: Any) -> Net:
        return Net(model, classes=np.arange(len(self.classes)), **settings)

    def predict(self, outputs: np.ndarray) -> np.ndarray:
        return self.classes[outputs.argmax(1)]

    def collapse(self, outputs: np.ndarray) -> str | None:
        one_class = len(self.classes) > 1 and np.ptp(outputs.argmax(1)) == 0
        return "every row is predicted as one class" if one_class else None

    def attributes(self) -> dict[str, Any]:
        return {"classes_": self.classes}

    def weights(self, class_weight: Any, y: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
        """Return each class's weight in the label loss, for these training rows."""
        if class_weight == "balanced":
            mass = np.bincount(y, weight, minlength=len(self.classes))
            return 1 / np.where(mass > 0, mass, np.inf)
        weights = compute_class_weight(class_weight, classes=self.classes, y=self.classes)
        if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.max() > 0):
            raise ValueError("class_weight must hold finite weights, none negative, not all zero.")
        return weights
