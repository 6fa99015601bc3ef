"""What differs between classification and regression: the targets, their loss, the outputs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
from sklearn.utils.class_weight import compute_class_weight

from .._data import targets
from .._data.attributes import quantile_edges
from .._training.net import Net, RegressionNet
from ..objectives._base import LabelLoss, classification_loss
from ..objectives._regression import RegressionLoss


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


_STRATA = {1: 4, 2: 3}  # bins along each direction, by the number of directions


@dataclass(frozen=True)
class Regression:
    """The outputs are scaled targets. ``flat`` says that y had one dimension, and ``names`` are
    its columns.

    The strata are quantile bins along ``directions``: the one target, or the first two principal
    components of several.
    """

    loss: str
    flat: bool
    names: list[Any]
    centre: np.ndarray
    scale: np.ndarray
    directions: np.ndarray
    edges: list[np.ndarray]
    constant: bool

    @classmethod
    def read(
        cls, loss: str, y: Any, n_rows: int, weight: np.ndarray | None, known: "Regression | None"
    ) -> tuple["Regression", Targets]:
        frame = targets.as_columns(y if known is None else known.in_order(y), "y", n_rows)
        values = targets.numeric_targets(frame, refuse_codes=loss == "squared_error")
        if known is None:
            flat = np.ndim(y if hasattr(y, "ndim") else np.asarray(y)) == 1
            task = cls._learn(loss, flat, list(frame.columns), values, weight)
        elif values.shape[1] != known.n_outputs:
            raise ValueError(
                f"y has {values.shape[1]} targets, and the first fit had {known.n_outputs}."
            )
        else:
            task = replace(known, loss=loss)
        scaled = (values - task.centre) / task.scale
        strata = np.zeros(n_rows, dtype=np.int32)
        for along, edges in zip(_project(scaled, task.directions), task.edges, strict=True):
            strata = strata * (len(edges) + 1) + np.searchsorted(edges, along).astype(np.int32)
        return task, Targets(strata, scaled)

    @classmethod
    def _learn(
        cls, loss: str, flat: bool, names: list[Any], values: np.ndarray, weight: np.ndarray | None
    ) -> "Regression":
        centre = np.average(values, 0, weight)
        scale = np.sqrt(np.average((values - centre) ** 2, 0, weight))
        varies = scale > 1e-14 * np.abs(centre)
        for i in np.flatnonzero(varies) if loss != "squared_error" else ():
            # Outliers would inflate the spread until none of them counted as one.
            quartiles = quantile_edges(values[:, i], weight, 4)
            if len(quartiles) == 3:
                centre[i], scale[i] = quartiles[1], (quartiles[2] - quartiles[0]) / 1.349
        scale = np.where(varies, scale, 1)
        scaled, directions = (values - centre) / scale, np.ones((1, 1))
        if values.shape[1] > 1:
            covariance = np.cov(scaled.clip(-4, 4).T, aweights=weight, ddof=0)
            directions = np.linalg.eigh(covariance)[1][:, :-3:-1].round(6)
            directions = directions * np.sign(directions[np.abs(directions).argmax(0), [0, 1]])
        bins = _STRATA[directions.shape[1]]
        edges = [quantile_edges(along, weight, bins) for along in _project(scaled, directions)]
        return cls(loss, flat, names, centre, scale, directions, edges, not varies.any())

    def in_order(self, y: Any) -> Any:
        """Return a table of the same targets with its columns as in fit, and any other y as is."""
        columns = list(getattr(y, "columns", ()))
        same = len(columns) == len(set(self.names)) > 1 and set(columns) == set(self.names)
        return y[self.names] if same else y

    @property
    def n_outputs(self) -> int:
        return len(self.centre)

    @property
    def n_strata(self) -> int:
        return int(np.prod([len(edges) + 1 for edges in self.edges]))

    def label_loss(self) -> LabelLoss:
        return RegressionLoss(self.loss)

    def make_net(self, model: Any, **settings: Any) -> Net:
        return RegressionNet(model, in_units=self.predict, **settings)

    def predict(self, outputs: np.ndarray) -> np.ndarray:
        predictions = outputs * self.scale + self.centre
        return predictions[:, 0] if self.flat else predictions

    def collapse(self, outputs: np.ndarray) -> str | None:
        flat = not self.constant and outputs.std(0).max() < 0.1
        return "the predictions are nearly constant" if flat else None

    def attributes(self) -> dict[str, Any]:
        return {"n_outputs_": self.n_outputs}


def _project(scaled: np.ndarray, directions: np.ndarray) -> np.ndarray:
    return (scaled @ directions).T.round(9)  # equal targets stay equal whatever the rounding
