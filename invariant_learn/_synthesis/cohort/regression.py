"""Sequential regression: draw variables one by one, each given a context and the earlier ones.

The variables are normal scores. A value that many rows share, such as a category, is known only
to lie in an interval of that scale, so each regression is one for interval-censored data.

A small mixture density network then turns each regression's normal into a mixture of three. It
starts as that normal, and is trained only as long as it predicts held-out people better. So a small
study gets little of it or none, and nobody is learned by heart.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.special import log_ndtr
from tqdm.auto import tqdm

from ..._data.sampling import Draws
from ..._training.devices import plain_torch
from .inputs import Settings
from .variables import FAR, Scores, Variables

HELD_OUT = 0.12  # the share of the people held out for early stopping. At 0, there is none
MOST_STEPS = 3000
PATIENCE = 4
MOST_VARIABLES = 256
_BATCH, _RATE, _DECAY, _MEMORY = 256, 5e-3, 0.1, 0.98
_TRUNK, _HEADS = 96, 640  # units shared by all variables, and those that they have between them
_MOST_CHECKED = 6000
LEAST_SPREAD = 0.003
# For each component: its log weight, its shift, its log spread, and its pull to the last value.
_START = np.array([[0, 0, -4], [0.2, -0.2, 0], [-0.1, 0.05, -1.5], [0, 0, 1]])
LOG_SPREADS = -5.5, 1.5  # the bounds of a log standard deviation
_POINT = 0.02  # an interval that is narrower counts as its middle
_STEPS, _STEPS_FOR_POINTS = 8, 2  # Newton steps, with many censored values and with few
_MOST_PREDICTORS, _MOST_LINEAR_ROWS = 160, 30_000


class Batch(NamedTuple):
    """Rows to learn from. Variables are on the first axis of all but ``context`` and ``row``."""

    context: Any
    row: Any  # two inputs for each variable, of which it sees those before its own
    own: Any
    mean: Any
    log_spread: Any
    last: Any
    low: Any
    high: Any


@dataclass(frozen=True)
class Network:
    """The weights: torch's in training, and numpy's, which are quicker to call, in sampling."""

    first: Any
    first_bias: Any
    second: Any
    from_trunk: Any
    from_row: Any
    from_own: Any
    head_bias: Any
    out: Any
    out_bias: Any

    def trunk(self, context: Any) -> Any:
        hidden = _relu(context @ self.first + self.first_bias)
        return hidden + _relu(hidden @ self.second)

    def mixture(self, j: int, trunk: Any, row: Any, own: Any) -> np.ndarray:
        """Return variable j's mixture, laid out as ``_START``, given the variables before it."""
        hidden = trunk @ self.from_trunk[:, j] + row[:, : 2 * j] @ self.from_row[: 2 * j, j]
        hidden += own @ self.from_own[j] + self.head_bias[j]
        return (self.out[j].T @ _relu(hidden).T + self.out_bias[j].T).reshape(4, 3, -1)

    def loss(self, batch: Batch, earlier: torch.Tensor) -> torch.Tensor:
        """Return the mean negative log likelihood of a row."""
        n_variables, n_rows = batch.mean.shape
        weights = torch.cat([self.from_trunk, self.from_row * earlier]).flatten(1)
        hidden = torch.cat([self.trunk(batch.context), batch.row], 1) @ weights
        hidden = hidden.view(n_rows, n_variables, -1).transpose(0, 1)
        hidden = _relu(torch.baddbmm(self.head_bias, batch.own, self.from_own) + hidden)
        out = torch.baddbmm(self.out_bias.mT, self.out.mT, hidden.mT)
        weight, shift, widen, pull = out.view(n_variables, 4, 3, n_rows).unbind(1)
        base, log_spread, last, low, high = (each[:, None] for each in batch[3:])
        mean = base + log_spread.exp() * shift + pull * (last - base)
        spread = (log_spread + widen).clamp(max=2).exp() + LEAST_SPREAD
        inverse = 0.5**0.5 / spread
        away, half = ((low + high) / 2 - mean).abs() * inverse, (high - low) / 2 * inverse
        # erfc is slow where it underflows.
        mass = (away - half).clamp(-5, 5).erfc() - (away + half).clamp(max=5).erfc()
        return -((weight.softmax(1) * mass).sum(1) / 2 + 1e-7).log().sum() / n_rows


def _relu(values: Any) -> Any:
    return values.relu() if isinstance(values, torch.Tensor) else np.maximum(values, 0)


def _initial(example: Batch, rng: np.random.Generator) -> list[np.ndarray]:
    n_variables, _, n_own = example.own.shape
    n_context, width = example.context.shape[1], int(np.clip(_HEADS // n_variables, 6, 48))
    return [
        rng.normal(0, (n_context + 1) ** -0.5, (n_context, _TRUNK)),
        np.zeros(_TRUNK),
        rng.normal(0, 0.5 * _TRUNK**-0.5, (_TRUNK, _TRUNK)),
        rng.normal(0, 0.3 * _TRUNK**-0.5, (_TRUNK, n_variables, width)),
        rng.normal(0, (2 * n_variables) ** -0.5, (2 * n_variables, n_variables, width)),
        rng.normal(0, 0.5 * n_own**-0.5, (n_variables, n_own, width)),
        rng.normal(0, 0.3, (n_variables, 1, width)),
        np.zeros((n_variables, width, 12)),
        np.tile(np.ravel(_START), (n_variables, 1, 1)),
    ]


def train(
    batch: Callable[[np.ndarray], Batch],
    rows: np.ndarray,
    people: np.ndarray,
    rng: np.random.Generator,
    settings: Settings,
) -> Network | None:
    """Return the network that predicts held-out people best, or None if that is the normal."""
    place = rng.permutation(people.max() + 1)[people[rows]]
    held = np.isin(place, np.unique(place)[: int(np.ceil(HELD_OUT * len(np.unique(place))))])
    checked = rng.permutation(rows[held] if held.any() else rows)[:_MOST_CHECKED]
    rows, size = rows[~held], min(_BATCH, int((~held).sum()))
    between_checks = int(np.clip(len(rows) // size, 20, 150))

    def tensors(arrays: Any) -> list[torch.Tensor]:
        return [torch.as_tensor(a, dtype=torch.float32, device=settings.device) for a in arrays]

    bar = tqdm(desc="Training", total=MOST_STEPS, unit="step", disable=not settings.verbose)
    with plain_torch(), torch.enable_grad(), bar:
        checks = [Batch(*tensors(batch(part))) for part in np.array_split(checked, 4) if len(part)]
        average = tensors(_initial(checks[0], rng))
        weights = [each.clone().requires_grad_() for each in average]
        order = np.arange(len(checks[0].mean))
        (earlier,) = tensors([(order.repeat(2)[:, None] < order)[:, :, None]])
        optimizer = torch.optim.AdamW(weights, _RATE, (0.9, 0.99), weight_decay=_DECAY)

        def check() -> float:
            return sum(Network(*average).loss(part, earlier).item() for part in checks)

        best, best_loss, waited = None, check(), 0
        for step in range(1, MOST_STEPS + 1):
            optimizer.param_groups[0]["lr"] = _RATE * min(1, 2.05 - 2 * step / MOST_STEPS)
            optimizer.zero_grad()
            part = Batch(*tensors(batch(rng.choice(rows, size, replace=False))))
            Network(*weights).loss(part, earlier).backward()
            torch.nn.utils.clip_grad_norm_(weights, 5.0)
            optimizer.step()
            for mean, weight in zip(average, weights, strict=True):
                mean.lerp_(weight.detach(), max(1 - _MEMORY, 4 / (step + 3)))
            bar.update()
            if step % between_checks == 0:
                loss, waited = check(), waited + 1
                if loss < best_loss:
                    best, best_loss, waited = [a.cpu().numpy().copy() for a in average], loss, 0
                if waited >= PATIENCE:
                    break
    return None if best is None else Network(*best)


class Context(NamedTuple):
    """The predictors that are known before a row is drawn. The axes are rows, then variables."""

    centre: np.ndarray  # each variable's expected score. Later ones see its deviation from that
    last: np.ndarray  # its score in the person's last row, which the network may repeat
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
class SequentialRegression:
    """A normal regression for each variable, which a network may refine."""

    variables: Variables
    intercept: np.ndarray
    on_shared: np.ndarray  # the coefficients of `Context.shared`
    on_row: np.ndarray  # those of the earlier variables of the same row
    on_own: np.ndarray  # those of `Context.own`
    on_scale: np.ndarray  # those of `Context.scale`, in the log standard deviation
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
    ) -> "SequentialRegression":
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
            chosen = _best_predictors(known, deviations[seen, j])
            own = context.own[at, j, :n_own]
            X = np.hstack([context.scale[at, j, :1], own, known[:, chosen]])
            target = Scores(*(each[at, j] for each in scores))
            weights, on_scale[j] = regress(
                X, context.scale[at, j], target, copies, noise, variable.is_binary
            )
            intercept[j], on_own[j] = weights[0], weights[1 : n_own + 1]
            on_common[chosen, j] = weights[n_own + 1 :]
        coefficients: Any = intercept, on_common[:n_shared], on_common[n_shared:], on_own, on_scale
        return cls(variables, *(each.astype(np.float32) for each in coefficients))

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
        if not 0 < len(self.variables.each) <= MOST_VARIABLES:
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

        return train(batch, rows, people, rng, settings)

    def sample(self, context: Context, draws: Draws) -> np.ndarray:
        """Return a score for each variable of each row, or NaN where its gate rules it out."""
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
                spread = np.exp((log_spreads[:, j] + widen).clip(max=2)) + LEAST_SPREAD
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


def _best_predictors(predictors: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return the predictors that are not all 0: of too many, the most correlated ones."""
    sizes = np.sqrt(np.einsum("ij,ij->j", predictors, predictors))
    likeness = np.abs((target - target.mean()) @ predictors) / (sizes + 1e-9)
    order = np.argsort(-likeness, kind="stable")
    return np.sort(order[sizes[order] > 0][:_MOST_PREDICTORS])


def regress(
    X: np.ndarray, scale: np.ndarray, target: Scores, copies: int, noise: float, binary: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Fit a normal whose mean is linear in ``X``, and whose log spread is linear in ``scale``.

    Return both sets of coefficients. Both matrices begin with a column of ones, and hold each real
    row ``copies`` times. ``noise`` regularises: the fit is as if that share of every variable's
    variance were replaced by independent noise. A ``binary`` target gets a probit regression.
    """
    n_rows, wide = len(X), np.flatnonzero(target.high - target.low > _POINT)
    slopes = np.arange(X.shape[1]) > 0
    ridge = np.diag(slopes * n_rows * noise / (1 - noise))
    prior = np.diag(np.where(slopes, 0.25, 0.01) * copies)
    weights = np.linalg.solve(X.T @ X + ridge + prior, X.T @ target.mean)
    spreads = np.zeros(scale.shape[1])
    if not binary:  # whose spread cannot be told from its weights
        spreads[0] = np.log(np.std(target.mean - X @ weights) + 1e-3)
    scale_prior = np.diag(np.where(np.arange(len(spreads)) > 0, 4.0, 0.01) * copies)

    def residuals() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        mean, spread = X @ weights.astype(X.dtype), np.exp((scale @ spreads).clip(*LOG_SPREADS))
        error, variance = (target.mean - mean) / spread, np.zeros(n_rows)
        ends = ((end[wide] - mean[wide]) / spread[wide] for end in (target.low, target.high))
        error[wide], variance[wide] = truncated_moments(*ends)
        return error, variance, spread

    for _ in range(_STEPS if len(wide) > n_rows / 10 else _STEPS_FOR_POINTS):
        error, variance, spread = residuals()
        if not binary:
            curvature = (scale.T * (1.1 - variance + error**2)) @ scale
            slope = scale.T @ (error**2 + variance - 1) - scale_prior @ spreads
            spreads += np.linalg.solve(curvature + scale_prior, slope).clip(-1, 1)
            error, variance, spread = residuals()
        precision = (1.001 - variance) / spread**2
        penalty = prior + ridge * precision.mean()
        weighted = X * np.sqrt(precision).astype(X.dtype)[:, None]
        curvature = (weighted.T @ weighted).astype(float)
        curvature[np.diag_indices_from(curvature)] *= 1.00001  # more than float32 can have lost
        slope = X.T @ (error / spread).astype(X.dtype) - penalty @ weights
        weights += np.linalg.solve(curvature + penalty, slope)
    if noise and not binary:
        added = noise * (1 + weights[1:] @ weights[1:])
        spreads[0] = np.log((1 - noise) * np.exp(2 * spreads[0]) + added) / 2
    return weights, spreads


def truncated_moments(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and variance of a standard normal within intervals."""
    sign = np.where(low + high > 0, -1.0, 1.0)  # the lower tail keeps its digits
    low, high = np.minimum(sign * low, sign * high), np.maximum(sign * low, sign * high)
    upper = log_ndtr(high)
    log_mass = upper + np.log1p(-np.exp(log_ndtr(low) - upper).clip(max=1 - 1e-12))
    at_low, at_high = np.exp(-(np.array([low, high]) ** 2) / 2 - log_mass) / np.sqrt(2 * np.pi)
    mean = (at_low - at_high).clip(low, high)
    return sign * mean, (1 + low * at_low - high * at_high - mean**2).clip(0, 1)
