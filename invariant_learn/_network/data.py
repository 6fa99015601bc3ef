"""From checked inputs to training rows, with the targets of a classification or a regression."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import ceil
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from sklearn.utils.class_weight import compute_class_weight

from .._data import targets
from .._data.attributes import Attributes, quantile_edges
from .._data.inputs import Columns
from .._data.preprocessing import Preprocessor
from .._data.sampling import hold_out
from .._data.tables import Table, take
from .._training.net import Net, RegressionNet
from .._training.rows import Rows
from .._warnings import warn_result
from ..objectives._base import LabelLoss, classification_loss
from ..objectives._regression import RegressionLoss

_MOSTLY = 0.6  # of a target's variance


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


@dataclass(frozen=True)
class Schema:
    """What a fit learned about the form of X, y and the groups."""

    columns: Columns
    task: Task
    attributes: Attributes


@dataclass(frozen=True)
class Data:
    """X as it came, with targets and groups encoded. No weights means equal weights."""

    schema: Schema
    X: Table
    targets: Targets
    groups: np.ndarray
    weight: np.ndarray | None
    people: np.ndarray | None
    unused: list[int]  # positions of columns that are no features, such as the groups

    def split(self, fraction: float, seed: int) -> tuple[np.ndarray | None, np.ndarray | None]:
        """Return the training rows (None for all) and the validation rows (None for none).

        Rows of weight zero are in neither. The strata are the (label, group) cells.
        """
        all_count = self.weight is None or self.weight.all()
        if all_count and not fraction:
            return None, None
        y = self.targets.strata
        rows = np.arange(len(y)) if self.weight is None else np.flatnonzero(self.weight)
        if not fraction:
            return rows, None
        cell = y[rows].astype(np.int64) * (self.groups.max() + 1) + self.groups[rows]
        held = hold_out(cell, fraction, seed)
        return rows[~held], rows[held] if held.any() else None

    def weight_of(self, index: np.ndarray | None) -> np.ndarray | None:
        return self.weight if index is None or self.weight is None else self.weight[index]

    def rows(
        self,
        index: np.ndarray | None,
        preprocessor: Preprocessor,
        class_weight: np.ndarray,
        device: torch.device,
        one_batch: int = 0,
    ) -> Rows:
        """Return the rows at ``index``. Up to ``one_batch`` rows are put in a canonical form."""

        def read(positions: np.ndarray) -> np.ndarray:
            positions = positions if index is None else index[positions]
            return preprocessor.transform(take(self.X, positions))

        y, target, groups = (
            column if index is None or column is None else column[index]
            for column in (*self.targets, self.groups)
        )
        assert y is not None
        assert groups is not None
        weight, shape = self.weight_of(index), preprocessor.shape
        if len(y) > one_batch:
            return Rows(read, shape, y, groups, weight, class_weight, device, target)
        # Equal rows are merged and sorted, so that a full-batch fit depends neither on the
        # order of the rows nor on whether one is repeated or weighted.
        X = read(np.arange(len(y))).astype(np.float32)
        whole = np.column_stack([y, groups, X.reshape(len(y), -1), y if target is None else target])
        _, first, merged = np.unique(whole, axis=0, return_index=True, return_inverse=True)
        weight = np.bincount(merged.ravel(), weight).astype(np.float64)
        kept = y[first], groups[first], weight, class_weight, device
        return Rows(X[first].__getitem__, shape, *kept, None if target is None else target[first])


def auto_epochs(n_rows: int, batch_size: int, saturating: bool) -> int:
    """Return the epochs for ``max_epochs="auto"``.

    That is so many steps up to 20,000 rows, and grows with the square root of the rows after
    that. A small table gets fewer, since it would be learned by heart.
    """
    steps, steps_per_epoch = 1500 if saturating else 3000, ceil(n_rows / batch_size)
    most_epochs = max(150, ceil(400 / steps_per_epoch)) if saturating else 750
    return min(most_epochs, ceil(steps * max(1, (n_rows / 20_000) ** 0.5) / steps_per_epoch))


def share_between_groups(data: Data) -> np.ndarray:
    """Return the share of each target's variance that the groups explain, beyond chance."""
    values, groups = data.targets.values, data.groups
    assert values is not None
    weight = np.ones(len(groups)) if data.weight is None else data.weight
    mass, centred = np.bincount(groups, weight), values - np.average(values, 0, weight)
    sums = np.array([np.bincount(groups, weight * column) for column in centred.T])
    between = (sums[:, mass > 0] ** 2 / mass[mass > 0]).sum(1)
    within = 1 - between / np.maximum(weight @ centred**2, 1e-300)
    n_rows, n_groups = np.count_nonzero(weight), np.count_nonzero(mass)
    return 1 - within * (n_rows - 1) / max(1, n_rows - n_groups)


def warn_if_groups_explain_the_target(data: Data) -> None:
    share = share_between_groups(data)
    if share.max() > _MOSTLY:
        which = "y" if len(share) == 1 else f"target {share.argmax()} of y"
        warn_result(
            f"{share.max():.0%} of the variance of {which} lies between the groups, so hiding "
            "them and predicting it conflict: either the predictions name the group, or they are "
            "nearly constant. Check both score and invariance_score, or predict the change from "
            "each group's own baseline."
        )
