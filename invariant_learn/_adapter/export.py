"""The personal predictors as torch modules, which are traced for their ONNX files.

Each module repeats a numpy computation, which its docstring names. Tests keep the two equal.
"""

import numpy as np
import torch
from torch import Tensor, nn

from .._network.pipeline_export import PipelineModule
from .._network.plain import constant
from .evidence import (
    DISTANCE_RANGE,
    LINK_DISTANCE,
    MIN_PROBA,
    N_NEIGHBOURS,
    PRIOR_LINKS,
    PRIOR_VOTES,
    SHARE,
    SHARE_SCALE,
    TAIL,
    Posterior,
    Support,
)
from .population import ROUNDING
from .process import ProcessPosterior, RankSpace
from .residuals import ResidualModel

PERSONAL_DATA = (
    "This ONNX file is personal data. It can hold the rows that it was adapted to, as linear "
    "projections with their labels: enough to recognise the person, and much of what they did. "
    "Keep it on their own device, and share it only as you would share their recordings."
)


class Adapted(nn.Module):
    """The adapted probabilities: the weighted `Posterior.evidence`, with constant beliefs."""

    def __init__(self, pipeline: PipelineModule, posterior: Posterior, weights: np.ndarray) -> None:
        super().__init__()
        self.pipeline, self.projection = pipeline, constant(posterior.support.population.projection)
        self.neighbours, self.densities = Neighbours(posterior.support), Densities(posterior)
        n_rows, self.n_classes = posterior.beliefs.shape
        messages = posterior.messages.reshape(n_rows, -1, self.n_classes)
        local = np.arange(SHARE, SHARE + 1 + messages.shape[1])
        self.share_weight, self.vote_weight, *of_means = weights[local].tolist()
        self.model_weights = constant(np.delete(weights, local))[:, None, None]
        # All messages but the beliefs enter linearly, so one weighted sum stands for them.
        self.beliefs = constant(posterior.beliefs)
        self.message = constant(of_means @ messages[:, 1:])

    def forward(self, X: Tensor) -> Tensor:
        probabilities, table = self.pipeline(X)
        points = table @ self.projection
        nearest, links, own = self.neighbours(points)
        beliefs, message = (
            nn.functional.embedding(nearest, v) for v in (self.beliefs, self.message)
        )
        densities, counts = self.densities(points, (own[:, :, None] * beliefs).sum(1))

        # Clamped, since ONNX's optimiser would drop the addition of so small a number.
        models = torch.cat([probabilities.clamp(min=MIN_PROBA).log().T[None], densities])
        models = -TAIL * ((models.amax(1, keepdim=True) - models) / TAIL).log1p()
        share = SHARE_SCALE * counts / (counts.sum(1, keepdim=True) + 1)
        votes = ((links[:, :, None] * beliefs).sum(1) + PRIOR_VOTES).log()
        means = (links[:, :, None] * message).sum(1) / (links.sum(1, keepdim=True) + PRIOR_LINKS)
        local = self.share_weight * share + self.vote_weight * votes + means
        return ((self.model_weights * models).sum(0).T + local).softmax(1)


class Unadapted(nn.Module):
    """The inner model's probabilities, for a sample to which the adapter does not adapt."""

    def __init__(self, pipeline: PipelineModule) -> None:
        super().__init__()
        self.pipeline = pipeline

    def forward(self, X: Tensor) -> Tensor:
        return self.pipeline(X)[0]


class Neighbours(nn.Module):
    """`Support.find` and `neighbour_graph`: a row's nearest rows in the person's sample.

    Another runtime rounds differently, so a row is recognised by its distance and not by its key.
    """

    def __init__(self, support: Support) -> None:
        super().__init__()
        # Centred, so that the expansion of a squared distance keeps its digits.
        self.centre = constant(support.rows.points.mean(0))
        self.points = constant(support.rows.points) - self.centre
        self.metric = constant(support.population.metric)
        self.unlabelled = constant(~support.labelled)
        self.n_candidates = min(N_NEIGHBOURS + 1, len(support.rows))
        self.tolerance = (ROUNDING * support.rows.points.shape[1]) ** 2
        self.index = torch.arange(self.n_candidates)
        positions = self.points @ self.metric
        self.to_sample, self.norms = -2 * self.metric @ self.metric.T, positions.square().sum(1)

    def forward(self, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the nearest rows, the links to them, and a flag on one that is the row itself."""
        points = points - self.centre
        ranking = points @ self.to_sample @ self.points.T + self.norms
        nearest = ranking.topk(self.n_candidates, largest=False).indices
        steps = nn.functional.embedding(nearest, self.points) - points[:, None]
        gap, closest = steps.square().sum(2).min(1, keepdim=True)
        own = ((self.index == closest) & (gap < self.tolerance)) * self.unlabelled[nearest]
        linked = (own == 0) & ((1 - own).cumsum(1) <= N_NEIGHBOURS)
        apart = torch.where(linked, (steps @ self.metric).square().sum(2), DISTANCE_RANGE[1])
        apart = apart.clamp(*DISTANCE_RANGE)
        links = (apart.amin(1, keepdim=True) / apart) ** 2 / (1 + (apart / LINK_DISTANCE) ** 6)
        return nearest, links, own


class Densities(nn.Module):
    """`Population.pooled` and `separate`, for each row alone and then for each set of totals.

    Arrays are shaped (totals, classes, rows, dimensions).
    """

    def __init__(self, posterior: Posterior) -> None:
        super().__init__()
        population = posterior.support.population
        counts, sums, _ = zip(posterior.totals, *posterior.known_totals, strict=True)
        self.counts, self.sums = (constant([0 * part[0], *part]) for part in (counts, sums))
        self.left_out = constant(np.arange(len(self.counts)) == 1)[:, None, None, None]
        self.means, self.axes = constant(population.means[:, None]), constant(population.class_axes)
        self.offset = constant(population.offset_variance)
        self.shift = constant(population.shift_variance)
        self.prior = constant(population.class_variance[:, None])
        self.log_scale = constant(population.class_log_scale[:, None])

    def forward(self, points: Tensor, own: Tensor) -> tuple[Tensor, Tensor]:
        """Return log-densities, (kinds, classes, rows), and class counts without the row itself."""
        centred, own = points - self.means, self.left_out * own.T[:, :, None]
        counts, sums = (self.counts - own).clamp(min=0), self.sums - own * centred

        shrinkage = 1 / (1 + counts * self.shift)
        variance = 1 / (1 / self.offset + (counts * shrinkage).sum(1, keepdim=True))
        offset = variance * (sums * shrinkage).sum(1, keepdim=True)
        error = centred - shrinkage * (offset + self.shift * sums)
        pooled = _log_density(error, 1 + shrinkage * (self.shift + variance * shrinkage))

        variance = self.prior / (1 + counts * self.prior)
        error = centred @ self.axes - variance * (sums @ self.axes)
        separate = _log_density(error, 1 + variance) + self.log_scale
        return torch.stack([pooled, separate], 1).flatten(0, 1), counts[1, :, :, 0].T


def _log_density(error: Tensor, variance: Tensor) -> Tensor:
    return -0.5 * (error.square() / variance + variance.log()).sum(3)


class Corrected(nn.Module):
    """`ResidualModel.predict`. Without a posterior, it gives the inner model's predictions."""

    def __init__(
        self, pipeline: PipelineModule, residuals: ResidualModel, posterior: ProcessPosterior | None
    ) -> None:
        super().__init__()
        self.pipeline, self.scale = pipeline, residuals.scale
        self.process = None if posterior is None else posterior.process
        if posterior is not None:
            self.ranks, self.weights = Ranks(residuals.space), constant(posterior.process.weights)
            self.anchors, self.whitening, self.whitened = map(
                constant, (posterior.anchors, posterior.whitening, posterior.whitened)
            )

    def forward(self, X: Tensor) -> Tensor:
        predicted, table = self.pipeline(X)
        predicted = predicted.flatten()
        if self.process is None:
            return predicted
        rows = self.ranks(table, predicted) * self.weights
        covariances = self.whitening @ self.process.covariance(self.anchors, rows)
        return predicted + self.scale * self.process.predicted(rows, covariances, self.whitened)[0]


class Ranks(nn.Module):
    """`RankSpace.read` and `ranked`. ONNX cannot interpolate, so each rank is a sum of ramps."""

    def __init__(self, space: RankSpace) -> None:
        super().__init__()
        self.centre, self.spread = space.centre, space.spread
        self.projection = None if space.projection is None else constant(space.projection)
        size = max(2, *map(len, space.knots))
        knots, ranks = (
            np.array([np.pad(own, (0, size - len(own)), "edge") for own in each])
            for each in (space.knots, space.ranks)
        )
        self.starts, self.widths = constant(knots[:, :-1]), constant(np.diff(knots).clip(1e-6))
        self.lowest, self.rises = constant(ranks[:, 0]), constant(np.diff(ranks))

    def forward(self, table: Tensor, predicted: Tensor) -> Tensor:
        columns = table if self.projection is None else table @ self.projection
        last = ((predicted - self.centre) / self.spread).float()
        points = torch.cat([columns, last[:, None]], 1)[:, :, None]
        ramps = ((points - self.starts) / self.widths).clamp(0, 1)
        return self.lowest + (ramps * self.rises).sum(2)
