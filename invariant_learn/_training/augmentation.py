"""Perturb the training rows, so that a network cannot learn them, or their people, by heart.

    x' = x + input_noise * spread * N(0, I) + group_shift * N(0, 1) * offset

``spread`` is each input's standard deviation. ``offset`` is how far a random (label, group) cell's
mean lies from its label's mean, so the second term moves a row to an invented group, which differs
from the others in the way that real ones do.
"""

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

_MOST_ROWS, _MOST_VALUES = 20_000, 2**21  # from which the spreads and offsets are learned
_N_DRAWS = 65_537  # a prime, so that a row meets other draws in each epoch


@dataclass(frozen=True)
class Augmentation:
    """How the rows of one fit vary, and random numbers to perturb them with.

    The numbers are drawn once and reused in ever new pairings. That is far quicker than drawing
    them at each step, and gives a model the same rows alone, in a stack, or after a pause.
    """

    spread: Tensor  # of each input
    offsets: Tensor  # (cells, inputs)
    normal: Tensor  # a row's noise is any window of these
    windows: Tensor  # for each draw: where its window starts, its cell, and the cell's factor
    cells: Tensor
    factors: Tensor

    @classmethod
    def learn(cls, rows: Any, subset: np.ndarray | None, seed: int) -> "Augmentation":
        """Learn from the `Rows` at the positions ``subset``, or from all."""
        rng, width = np.random.default_rng([seed, 1]), prod(rows.shape)
        index = np.arange(len(rows)) if subset is None else subset
        if len(index) > (most := min(_MOST_ROWS, max(256, _MOST_VALUES // width))):
            index = np.sort(rng.choice(index, most, replace=False))
        sample = rows.take(index[None])
        X, y, groups, weight = (field[0].cpu() for field in sample[:4])
        spread, offsets = _spread_and_offsets(X.flatten(1), y, groups, weight)
        draws = (
            rng.standard_normal(_N_DRAWS + width, dtype=np.float32),
            rng.permutation(_N_DRAWS),
            rng.integers(len(offsets), size=_N_DRAWS),
            rng.standard_normal(_N_DRAWS, dtype=np.float32),
        )
        return cls(*(torch.as_tensor(a).to(rows.device) for a in (spread, offsets, *draws)))

    def perturb(self, X: Tensor, first_draw: int, input_noise: float, group_shift: float) -> None:
        """Change the (rows, inputs) X in place. Its first row gets that draw, and so on."""
        draws = torch.arange(first_draw, first_draw + len(X), device=X.device) % _N_DRAWS
        if input_noise:
            windows = self.normal.unfold(0, X.shape[1], 1)
            X.addcmul_(windows.index_select(0, self.windows[draws]), self.spread, value=input_noise)
        if group_shift:
            offsets = self.offsets.index_select(0, self.cells[draws])
            X.addcmul_(offsets, self.factors[draws, None], value=group_shift)


def _spread_and_offsets(
    X: Tensor, y: Tensor, groups: Tensor, weight: Tensor
) -> tuple[Tensor, Tensor]:
    """Return each input's standard deviation, and each cell's offset from its label's mean."""

    def means(codes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return each code's mean row and weight, and each row's position among the codes."""
        distinct, position = codes.unique(return_inverse=True)
        mass = weight.new_zeros(len(distinct)).index_add_(0, position, weight)
        sums = X.new_zeros(len(distinct), X.shape[1]).index_add_(0, position, X * weight[:, None])
        return sums / mass[:, None], mass, position

    weight = weight / weight.sum()
    spread = (weight @ (X - weight @ X).square()).sqrt()
    label_means, _, label = means(y)
    cell_means, cell_mass, cell = means(y * (int(groups.max()) + 1) + groups)
    label_of_cell = torch.zeros(len(cell_means), dtype=torch.long).scatter_(0, cell, label)
    offsets = cell_means - label_means[label_of_cell]
    # The mean of a few rows is off by chance alone. Keep the share of the variance that is not.
    free_rows, free_cells = len(X) - len(cell_means), len(cell_means) - len(label_means)
    within = weight @ (X - cell_means[cell]).square() / max(free_rows, 1)
    between = cell_mass @ offsets.square()
    kept = (1 - within * free_cells / between.clamp_min(1e-12)).clamp_min(0) * (free_rows > 0)
    return spread, offsets * kept.sqrt()
