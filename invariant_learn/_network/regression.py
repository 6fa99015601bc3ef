"""The regression task."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._base.warnings import warn_result
from .._data import targets
from .._data.attributes import quantile_edges
from .._training.net import Net
from .._training.regression import RegressionNet
from ..objectives._base import LabelLoss
from ..objectives._regression import RegressionLoss
from .data import Data
from .tasks import Targets

_STRATA = {1: 4, 2: 3}  # bins along each direction, by the number of directions
_MOSTLY = 0.6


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
        values = targets.numeric_targets(frame)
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
