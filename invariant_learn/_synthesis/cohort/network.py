"""A small mixture density network that refines each variable's normal regression.

It turns the normal into a mixture of three. It starts as that normal, and is trained only as long
as it predicts held-out people better. So a small study gets little of it or none, and nobody is
learned by heart.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from tqdm.auto import tqdm

from ..._training.devices import plain_torch
from .inputs import Settings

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
