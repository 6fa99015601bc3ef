"""Training rows, the batches that are cut from them, and the noise that each batch gets.

    x' = x + input_noise * spread * N(0, I) + group_shift * N(0, 1) * offset

``spread`` is each input's standard deviation. ``offset`` is how far a random (label, group) cell's
mean lies from its label's mean, so the second term moves a row to an invented group, which differs
from the others in the way that real ones do.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice, starmap
from math import ceil, prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..objectives import Batch, RegressionBatch

_MOST_ROWS, _MOST_VALUES = 20_000, 2**21  # from which the spreads and offsets are learned
_N_DRAWS = 65_537  # a prime, so that a row meets other draws in each epoch
_RESIDENT_BYTES = 512 * 2**20
_BLOCK_VALUES = 2**19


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
        blocks = X.flatten(1).split(max(1, _BLOCK_VALUES // 4 // len(X)), 1)  # spares memory
        parts = [_spread_and_offsets(block, y, groups, weight) for block in blocks]
        spread, offsets = (torch.cat(part, -1) for part in zip(*parts, strict=True))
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


def chunk_slices(n_rows: int, shape: tuple[int, ...]) -> Iterator[slice]:
    """Yield slices of as many rows of this shape as to push through a network at once."""
    size = int(np.clip(2**17 // prod(shape), 8, 2048))
    return (slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size))


class Rows:
    """The rows of one model.

    ``read`` returns scaled rows by position. They are read once and kept on the device if
    they fit there, and otherwise read again for each block of batches. Weights must be
    positive; None means that all are equal. ``target`` is a regression's.
    """

    def __init__(
        self,
        read: Callable[[np.ndarray], np.ndarray],
        shape: tuple[int, ...],
        y: np.ndarray,
        groups: np.ndarray,
        weight: np.ndarray | None,
        class_weight: np.ndarray,
        device: torch.device,
        target: np.ndarray | None = None,
    ) -> None:
        self.read, self.shape, self.device = read, shape, device
        self.y, self.groups = (torch.as_tensor(a).int().to(device) for a in (y, groups))
        self.weight = None if weight is None else self._put(weight / weight.mean()).clamp_min(1e-20)
        self.target = None if target is None else self._put(target)
        self.class_weight = self._put(class_weight / np.average(class_weight[y], weights=weight))
        self.X = None
        room = torch.cuda.mem_get_info(device)[0] // 2 if device.type == "cuda" else _RESIDENT_BYTES
        if 4 * len(self) * prod(shape) <= room:
            self.X = torch.empty(len(self), *shape, dtype=torch.float32, device=device)
            for part in chunk_slices(len(self), shape):
                self.X[part] = self._put(read(np.arange(part.start, part.stop)))

    def __len__(self) -> int:
        return len(self.y)

    def _put(self, values: np.ndarray) -> torch.Tensor:
        return torch.as_tensor(values).float().to(self.device)  # cast first: mps has no float64

    def take(self, positions: np.ndarray) -> Batch:
        """Return the rows at a (batches, batch) array of positions."""
        # CUDA stages the array at once. mps would read it after numpy has freed it.
        unblocked = self.device.type == "cuda"
        index = torch.from_numpy(positions.ravel()).to(self.device, non_blocking=unblocked)
        X = (
            self._put(self.read(positions.ravel()))
            if self.X is None
            else self.X.index_select(0, index)
        )
        y, groups = (a.index_select(0, index).long() for a in (self.y, self.groups))
        weight = X.new_ones(len(index)) if self.weight is None else self.weight[index]
        weight /= positions.shape[1]
        fields = X, y, groups, weight, weight * self.class_weight.index_select(0, y)
        kind: Any = Batch if self.target is None else RegressionBatch
        more = () if self.target is None else (self.target.index_select(0, index),)
        return kind(*(field.unflatten(0, positions.shape) for field in (*fields, *more)))

    def arrays(self, positions: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the scaled rows at these positions, a chunk at a time."""
        for part in chunk_slices(len(positions), self.shape):
            yield self.take(positions[None, part]).X[0].cpu().numpy()

    def chunks(self) -> Iterator[Batch]:
        """Yield every row once, in order, with weights that sum to one over all chunks."""
        for rows in chunk_slices(len(self), self.shape):
            batch = self.take(np.arange(rows.start, rows.stop)[None])
            part = batch.y.shape[1] / len(self)
            yield batch._replace(weight=batch.weight * part, label_weight=batch.label_weight * part)


@dataclass(frozen=True)
class Schedule:
    """Which rows one model sees at each step, and how they are perturbed.

    ``subset`` holds the positions of the rows to train on, if that is not all of them. A
    ``clean_share`` of each batch is not perturbed. A ``teacher`` gives the perturbed rows their
    ``target``: a regressor's, or a classifier's probabilities.
    """

    rows: Rows
    batch_size: int
    epochs: int
    seed: int
    first_epoch: int = 0
    subset: np.ndarray | None = None
    augmentation: Augmentation | None = None
    input_noise: float = 0.0
    group_shift: float = 0.0
    clean_share: float = 0.0
    teacher: Callable[[Tensor], Tensor] | None = None

    @property
    def n_rows(self) -> int:
        return len(self.rows if self.subset is None else self.subset)

    @property
    def steps_per_epoch(self) -> int:
        return ceil(self.n_rows / self.batch_size)

    @property
    def steps(self) -> int:
        return self.epochs * self.steps_per_epoch

    def positions(self) -> Iterator[np.ndarray]:
        """Yield the positions of each batch, without end.

        An epoch's last batch is filled up from its first, so that shapes never change.
        """
        for epoch in count(self.first_epoch):
            order = np.random.default_rng([self.seed, epoch]).permutation(self.n_rows)
            order = order if self.subset is None else self.subset[order]
            yield from np.resize(order, (self.steps_per_epoch, self.batch_size))

    def blocks(self, n_steps: int, skipped: int) -> Iterator[Batch]:
        """Yield the perturbed batches of ``n_steps`` steps at a time, as (steps, batch, ...)."""
        positions = islice(self.positions(), skipped, None)
        for step in count(self.first_epoch * self.steps_per_epoch + skipped, n_steps):
            block: Any = self.rows.take(np.stack(list(islice(positions, n_steps))))
            if self.augmentation is not None:
                X = block.X.view(n_steps * self.batch_size, -1)
                amounts = self.input_noise, self.group_shift
                clean = block.X[:, : int(self.clean_share * self.batch_size)].clone()
                self.augmentation.perturb(X, step * self.batch_size, *amounts)
                block.X[:, : clean.shape[1]] = clean
            if self.teacher is not None:
                block = RegressionBatch(**block._asdict() | {"target": self.teacher(block.X)})
            yield block


def batches(schedules: Sequence[Schedule], skipped: int = 0) -> Iterator[Batch]:
    """Yield batches with one member for each schedule, without end.

    Rows are gathered for many steps at once, which costs far less than step by step.
    """
    first = schedules[0]
    values = first.batch_size * prod(first.rows.shape) * min(len(schedules), 2)
    n_steps = max(1, min(_BLOCK_VALUES // values, first.steps))
    for blocks in zip(*(schedule.blocks(n_steps, skipped) for schedule in schedules), strict=True):
        fields = (torch.stack(field, 1).unbind() for field in zip(*blocks, strict=True))
        yield from starmap(type(blocks[0]), zip(*fields, strict=True))
