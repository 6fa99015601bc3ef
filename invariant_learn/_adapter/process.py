"""Model a person's residuals as a Gaussian process: an offset, slopes, a local part and noise."""

from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from sklearn.utils.extmath import randomized_svd

from .._base.wrapper import FittedEstimator
from .._data.preprocessing import Preprocessor
from .._data.tables import take
from .._training.devices import plain_torch
from .population import blocks, features, scaled

_MAX_COLUMNS, _N_AXES = 100, 32  # a wider table is reduced to its principal axes
_N_KNOTS, _DECIMALS = 33, 3  # knots lie apart, so that rounding hardly moves a rank

SMOOTHING = 1e-6  # under the root of a squared distance, which has no gradient at zero
MIN_SHARE = 1e-6
# Hyperparameters are fitted on a log scale, to residuals whose mean absolute value is one.
_START = {"offset": 0.4, "local": 0.8, "linear": 0.1, "noise": 0.3, "caution": 0.5}
_LOG_RANGE = -8, 4
_PULL = 0.003  # the L2 penalty that pulls each column's weight towards the common one
_SOLVER = {"maxfun": 25, "ftol": 1e-4}
_BLOCK_VALUES = 2**21


@dataclass(frozen=True)
class RankSpace:
    """The space in which the process measures how alike two rows are.

    A point is a row's scaled columns followed by its scaled prediction. Distances are taken between
    the points' ranks, so that a skewed column counts no more than the others.
    """

    preprocessor: Preprocessor
    projection: np.ndarray | None
    centre: float
    spread: float
    knots: list[np.ndarray]
    ranks: list[np.ndarray]  # at the knots, from -0.5 to 0.5

    @classmethod
    def learn(cls, inner: FittedEstimator, X: Any) -> "RankSpace":
        """Return the space of a model, from a sample of its training rows."""
        table, predicted = features(inner, X), inner.predictions(X)
        preprocessor, projection = Preprocessor.fit(table), None
        if preprocessor.shape[0] > _MAX_COLUMNS:
            values = preprocessor.transform(take(table, slice(None)))
            projection = randomized_svd(values - values.mean(0), _N_AXES, random_state=0)[2].T
        centre, spread = float(predicted.mean()), float(predicted.std())
        spread = spread if spread > 1e-6 * abs(centre) else max(abs(centre), 1)  # not rounding
        space = cls(preprocessor, projection, centre, spread, [], [])
        knots, ranks = [], []
        for column in np.sort(space.read(inner, X)[0].astype(float).round(_DECIMALS), axis=0).T:
            at = np.unique(np.quantile(column, np.linspace(0, 1, _N_KNOTS), method="nearest"))
            below = np.searchsorted(column, at) + np.searchsorted(column, at, "right")
            knots.append(at)
            ranks.append(below / (2 * len(column)) - 0.5)
        return replace(space, knots=knots, ranks=ranks)

    def read(self, inner: FittedEstimator, X: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return the points of X, and the model's predictions."""
        columns, predictions = [], []
        for rows in blocks(X):
            predictions.append(inner.predictions(rows))
            for values in scaled(inner, self.preprocessor, rows):
                values = values if self.projection is None else values @ self.projection
                columns.append(values.astype(np.float32))
        predicted = np.concatenate(predictions)
        last = ((predicted - self.centre) / self.spread).astype(np.float32)
        return np.column_stack([np.concatenate(columns), last]), predicted

    def ranked(self, points: np.ndarray) -> np.ndarray:
        """Return each coordinate as its rank among the training rows."""
        each = zip(points.T, self.knots, self.ranks, strict=True)
        return np.column_stack([np.interp(*arguments) for arguments in each])


class Episodes(NamedTuple):
    """A batch of episodes. Each has some labelled rows of one person, and others to predict."""

    labelled: np.ndarray  # (episodes, rows, columns)
    residuals: np.ndarray
    present: np.ndarray  # which of those rows are not padding
    scored: np.ndarray
    truth: np.ndarray


@dataclass(frozen=True)
class GaussianProcess:
    """The variance of each part, and each column's weight in distances and slopes.

    A correction is scaled by the share of the row's variance that the labels explain, to the power
    ``caution``. Labels of one activity then move the other activities less than a Gaussian would.
    All numbers are tensors while they are learned.
    """

    offset: Any
    local: Any
    linear: Any
    noise: Any
    caution: Any
    weights: Any

    @classmethod
    @plain_torch()
    @torch.enable_grad()
    def learn(cls, episodes: Episodes) -> "GaussianProcess":
        """Fit the hyperparameters by maximising the scored rows' Laplace likelihood."""
        given = Episodes(*map(_tensor, episodes))
        mean_distance = np.square(episodes.scored - episodes.labelled[:, :1]).sum(2).mean()
        start = np.log([*_START.values(), 1 / np.sqrt(max(mean_distance, 0.1))])
        start = np.append(start, np.zeros(episodes.scored.shape[2]))
        n = len(_START)

        def process(logs: torch.Tensor) -> "GaussianProcess":
            return cls(*logs[:n].exp(), (logs[n] + logs[n + 1 :]).exp())  # type: ignore[call-arg]

        def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
            logs = _tensor(values).requires_grad_()
            correction, deviation = process(logs)._predict_episodes(given)
            value = ((given.truth - correction).abs() / deviation + deviation.log()).mean()
            value = value + _PULL * logs[n + 1 :].square().sum()
            return value.item(), torch.autograd.grad(value, logs)[0].numpy()

        solution = minimize(
            loss, start, jac=True, bounds=[_LOG_RANGE] * len(start), options=_SOLVER
        )
        *numbers, weights = (getattr(process(_tensor(solution.x)), f.name) for f in fields(cls))
        return cls(*map(float, numbers), weights.numpy())  # type: ignore[call-arg]

    def predict_episodes(self, episodes: Episodes) -> tuple[np.ndarray, np.ndarray]:
        """Return each scored row's correction, and its posterior standard deviation."""
        correction, deviation = self._predict_episodes(Episodes(*map(_tensor, episodes)))
        return correction.numpy(), deviation.numpy()

    def given(self, ranks: np.ndarray, residuals: np.ndarray) -> "ProcessPosterior":
        """Return the posterior, given one person's labelled rows."""
        anchors = ranks * self.weights
        covariance = self.covariance(_tensor(anchors), _tensor(anchors))
        whitening = self._whitened(covariance, _tensor(np.eye(len(anchors)))).numpy()
        return ProcessPosterior(self, anchors, whitening, whitening @ residuals)

    def _predict_episodes(self, episodes: Any) -> tuple[torch.Tensor, torch.Tensor]:
        weights, present = torch.as_tensor(self.weights, device="cpu"), episodes.present[..., None]
        anchors, rows = episodes.labelled * weights, episodes.scored * weights
        both = torch.cat([episodes.residuals[..., None], self.covariance(anchors, rows)], 2)
        covariance = self.covariance(anchors, anchors) * present * present.mT
        both = self._whitened(covariance, both * present)
        return self.predicted(rows, both[..., 1:], both[..., 0])

    def covariance(self, first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
        products = first @ second.mT
        squares = first.square().sum(-1)[..., None] + second.square().sum(-1)[..., None, :]
        distances = ((squares - 2 * products).clamp(min=0) + SMOOTHING).sqrt()
        return self.offset + self.local * (-distances).exp() + self.linear * products

    def _whitened(self, covariance: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        noise = self.noise * _tensor(np.eye(covariance.shape[-1]))
        factor = torch.linalg.cholesky(covariance + noise)
        return torch.linalg.solve_triangular(factor, values, upper=False)

    def predicted(
        self, rows: torch.Tensor, covariances: torch.Tensor, residuals: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the corrections and standard deviations of ``rows``.

        ``covariances``, of the labelled rows with ``rows``, and ``residuals`` are both whitened.
        """
        prior = self.offset + self.local + self.linear * rows.square().sum(-1)
        share = (covariances.square().sum(-2) / prior).clamp(MIN_SHARE, 1.0)
        mean = (covariances * residuals[..., None]).sum(-2)
        return mean * share**self.caution, (prior * (1 - share) + self.noise).sqrt()


@dataclass(frozen=True)
class ProcessPosterior:
    """A process given one person's labelled rows, whose weighted ranks are the ``anchors``."""

    process: GaussianProcess
    anchors: np.ndarray
    whitening: np.ndarray  # the inverse of the Cholesky factor of their covariance
    whitened: np.ndarray  # their residuals

    def predict(self, ranks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's correction and its posterior standard deviation."""
        process, results = self.process, []
        anchors, whitening, whitened = map(_tensor, (self.anchors, self.whitening, self.whitened))
        for rows in _tensor(ranks * process.weights).split(_BLOCK_VALUES // len(anchors)):
            covariances = whitening @ process.covariance(anchors, rows)
            results.append(torch.stack(process.predicted(rows, covariances, whitened)))
        correction, deviation = torch.cat(results, 1).numpy()
        return correction, deviation


def _tensor(values: np.ndarray) -> Any:
    return torch.from_numpy(np.asarray(values, dtype=np.float64))
