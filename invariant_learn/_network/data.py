"""From checked inputs to the rows that a net trains and validates on."""

from dataclasses import dataclass
from math import ceil

import numpy as np
import torch

from .._data.attributes import Attributes
from .._data.inputs import Columns
from .._data.preprocessing import Preprocessor
from .._data.sampling import hold_out
from .._data.tables import Table, take
from .._training.rows import Rows
from .._warnings import warn_result
from .tasks import Targets, Task

_MOSTLY = 0.6  # of a target's variance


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
