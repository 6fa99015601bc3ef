"""Draw variables one after another, each given a context and those before it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..._data.randomness import Draws
from . import network
from .network import Batch, Network
from .regression import LOG_SPREADS, regress
from .settings import Settings
from .variables import FAR, Scores, Variables

_MOST_PREDICTORS, _MOST_LINEAR_ROWS = 160, 30_000


class Context(NamedTuple):
    """What is known of each row beforehand. The rows are on the first axis, variables next."""

    centre: np.ndarray  # what is expected of each variable. Others see its deviation from that
    last: np.ndarray  # the value that it may repeat
    shared: np.ndarray  # predictors of every variable
    own: np.ndarray  # each variable's own, of which the first ``n_linear`` are for the regression
    scale: np.ndarray  # each variable's predictors of its spread, after a column of ones
    other: np.ndarray  # for the network alone
    n_linear: int = 0

    @classmethod
    def empty(cls, n_rows: int, n_variables: int) -> "Context":
        zeros = np.zeros((n_rows, n_variables), dtype=np.float32)
        none, own = zeros[:, :0], zeros[:, :, None]
        return cls(zeros, zeros, none, own[:, :, :0], own + 1, none)

    def wide(self, rows: np.ndarray | slice) -> np.ndarray:
        """Return all that the network's trunk reads."""
        own = self.own[rows]
        return np.hstack([self.shared[rows], self.other[rows], own.reshape(len(own), -1)])


@dataclass(frozen=True)
class Chain:
    """A normal regression for each variable, which a network may refine."""

    variables: Variables
    intercept: np.ndarray
    on_shared: np.ndarray
    on_row: np.ndarray
    on_own: np.ndarray
    on_scale: np.ndarray
    refined: Network | None = None

    @classmethod
    def learn(
        cls,
        variables: Variables,
        scores: Scores,
        context: Context,
        rows: np.ndarray,
        copies: int,
        noise: float = 0.0,
    ) -> "Chain":
        """Fit the regressions to some rows, which are in random order. See `regress`."""
        rows, size = rows[:_MOST_LINEAR_ROWS], len(variables.each)
        n_shared, n_own = context.shared.shape[1], context.n_linear
        deviations = np.nan_to_num(scores.mean[rows] - context.centre[rows])
        common = np.hstack([context.shared[rows], deviations])
        intercept, on_scale = np.zeros(size), np.zeros((size, context.scale.shape[2]))
        on_common, on_own = np.zeros((common.shape[1], size)), np.zeros((size, n_own))
        for j, variable in enumerate(variables.each):
            seen = np.flatnonzero(~np.isnan(scores.mean[rows, j]))
            if not len(seen):
                continue
            at, known = rows[seen], common[seen, : n_shared + j]
            chosen = _most_telling(known, deviations[seen, j])
            own = context.own[at, j, :n_own]
            X = np.hstack([context.scale[at, j, :1], own, known[:, chosen]])
            target = Scores(*(each[at, j] for each in scores))
            weights, on_scale[j] = regress(
                X, context.scale[at, j], target, copies, noise, variable.is_binary
            )
            intercept[j], on_own[j] = weights[0], weights[1 : n_own + 1]
            on_common[chosen, j] = weights[n_own + 1 :]
        found: Any = intercept, on_common[:n_shared], on_common[n_shared:], on_own, on_scale
        return cls(variables, *(each.astype(np.float32) for each in found))

    def refinement(
        self,
        scores: Scores,
        context: Context,
        rows: np.ndarray,
        people: np.ndarray,
        rng: np.random.Generator,
        settings: Settings,
    ) -> Network | None:
        """Train a network on what the regressions miss."""
        if not 0 < len(self.variables.each) <= network.MOST_VARIABLES:
            return None
        deviations = np.nan_to_num(scores.mean - context.centre)
        row = np.stack([np.nan_to_num(scores.mean), deviations], 2).reshape(len(deviations), -1)
        mean, log_spread = self._normals(context)
        mean += deviations @ self.on_row
        # A variable without a value gets the whole line, and so adds nothing to the loss.
        ends = np.nan_to_num(scores.low, nan=-FAR), np.nan_to_num(scores.high, nan=FAR)

        def batch(at: np.ndarray) -> Batch:
            own = _own_inputs(context.own[at], mean[at], log_spread[at]).transpose(1, 0, 2)
            rest = (each[at].T.copy() for each in (mean, log_spread, context.last, *ends))
            return Batch(context.wide(at), row[at], own, *rest)

        return network.train(batch, rows, people, rng, settings)

    def sample(self, context: Context, draws: Draws) -> np.ndarray:
        """Return a score for each variable of each row, and NaN where its gate is shut."""
        means, log_spreads = self._normals(context)
        n_rows, size = means.shape
        scores = np.empty((n_rows, size), dtype=np.float32, order="F")
        row = np.zeros((n_rows, 2 * size), dtype=np.float32, order="F")
        deviations, noise = row[:, 1::2], draws.normal(size, n_rows)
        if self.refined is not None:
            trunk, picks = (
                self.refined.trunk(context.wide(slice(None))),
                draws.uniform(size, n_rows),
            )
        for j, variable in enumerate(self.variables.each):
            mean = means[:, j] + deviations[:, :j] @ self.on_row[:j, j]
            spread = np.exp(log_spreads[:, j])
            if self.refined is not None:
                own = _own_inputs(context.own[:, j], mean, log_spreads[:, j])
                mixture = self.refined.mixture(j, trunk, row, own)
                edges = np.exp(mixture[0] - mixture[0].max(0)).cumsum(0)
                component = (edges[:-1] < picks[j] * edges[-1]).sum(0)
                _, shift, widen, pull = mixture[:, component, np.arange(n_rows)]
                mean = mean + spread * shift + pull * (context.last[:, j] - mean)
                spread = np.exp((log_spreads[:, j] + widen).clip(max=2)) + network.LEAST_SPREAD
            score = variable.snap(mean + spread * noise[j])
            row[:, 2 * j], deviations[:, j] = score, score - context.centre[:, j]
            scores[:, j] = score
            if variable.gate is not None:
                shut = ~(scores[:, variable.gate] <= 0)
                scores[shut, j], row[shut, 2 * j : 2 * j + 2] = np.nan, 0
        return scores

    def _normals(self, context: Context) -> tuple[np.ndarray, np.ndarray]:
        """Return each variable's mean, without the part of the others, and its log spread."""
        own = np.einsum("ijk,jk->ij", context.own[:, :, : context.n_linear], self.on_own)
        log_spread = np.einsum("ijk,jk->ij", context.scale, self.on_scale).clip(*LOG_SPREADS)
        return self.intercept + context.shared @ self.on_shared + own, log_spread


def _own_inputs(own: np.ndarray, mean: np.ndarray, log_spread: np.ndarray) -> np.ndarray:
    return np.concatenate([own, mean[..., None].clip(-5, 5), log_spread[..., None]], -1)


def _most_telling(predictors: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return the predictors that are not all 0. Of too many, those most like the target."""
    sizes = np.sqrt(np.einsum("ij,ij->j", predictors, predictors))
    likeness = np.abs((target - target.mean()) @ predictors) / (sizes + 1e-9)
    order = np.argsort(-likeness, kind="stable")
    return np.sort(order[sizes[order] > 0][:_MOST_PREDICTORS])
