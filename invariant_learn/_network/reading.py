"""From what the user passed to checked rows, targets, groups and weights. Nothing is set."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from .._base.warnings import warn_data
from .._data import targets
from .._data.attributes import Attributes
from .._data.columns import Columns
from .data import Data, Schema
from .tasks import ReadTargets, Task


@dataclass(frozen=True)
class PartialFit:
    """What ``partial_fit`` declares about the data beyond the piece that it was given."""

    all_groups: Any
    task: Task | None = None


@dataclass(frozen=True)
class Reader:
    """How one estimator reads a fit's inputs. ``known`` is what an earlier fit learned of them."""

    owner: str
    read_targets: ReadTargets
    group_column: Any
    needs_groups: bool
    continuous: Any = False
    known: Schema | None = None
    piece: PartialFit | None = None

    def read(self, X: Any, y: Any, groups: Any, sample_weight: Any) -> Data:
        targets.warn_if_misaligned(X, y, groups, sample_weight)
        if self.known is None:
            columns, X, column = Columns.learn(X, self.group_column, self.owner)
        else:
            columns = self.known.columns
            X, column = columns.read(X)
        n_rows = X.shape[0]
        if y is None:
            raise ValueError(f"{self.owner} requires y to be passed, but the target y is None.")
        weight = targets.check_weights(sample_weight, n_rows)
        earlier = self.known or self.piece
        task, encoded = self.read_targets(y, n_rows, weight, earlier and earlier.task)
        if n_rows == 1 and self.piece is None:
            raise ValueError("X holds one sample. Pass the rows of several groups and labels.")

        if column is not None and groups is not None:
            _warn_if_ignored(groups, column)
        groups = groups if column is None else column
        attributes, codes = self._read_groups(groups, n_rows, weight)
        if groups is not None:
            targets.warn_if_group_is_a_column(X, groups)
        if self.needs_groups and np.count_nonzero(np.bincount(codes, weight)) < 2:
            problem = "The rows hold one group, so there is no difference between groups to remove."
            if self.piece is None or len(attributes.groups) < 2:
                raise ValueError(f"{problem} Pass rows of at least two groups.")
            warn_data(f"{problem} Mix the groups in each piece.")
        return Data(Schema(columns, task, attributes), X, encoded, codes, weight)

    def _read_groups(
        self, groups: Any, n_rows: int, weight: np.ndarray | None
    ) -> tuple[Attributes, np.ndarray]:
        known = self.known.attributes if self.known else Attributes.none()
        all_groups = self.piece and self.piece.all_groups
        if groups is None and self.needs_groups:
            raise ValueError(targets.MISSING_GROUPS.format(name=self.owner))
        if groups is None and all_groups is not None and not len(known.groups):
            known = Attributes([], {}, targets.declared(all_groups, "all_groups"))
        # A plain network that is fed in pieces, and was told of no groups, has no use for them.
        untold = self.piece and all_groups is None and not len(known.groups)
        if groups is None or (untold and not self.needs_groups):
            return known, np.zeros(n_rows, dtype=np.int32)
        frame = targets.as_columns(groups, "groups", n_rows)
        if len(known.groups):
            if all_groups is not None and not known.edges:
                check_declared(targets.declared(all_groups, "all_groups"), known.groups)
            return known, known.encode(frame)
        if self.piece is None or (self.known and all_groups is None):
            return Attributes.learn(frame, self.continuous, weight)
        attributes = Attributes.declare(frame, self.continuous, weight, all_groups)
        return attributes, attributes.encode(frame)


def check_declared(new: np.ndarray, old: np.ndarray) -> None:
    """Refuse classes or groups that differ from those declared at the first call."""
    if new.tolist() != old.tolist():
        raise ValueError(f"{new} is not the same as at the first call, which had {old}.")


def _warn_if_ignored(groups: Any, column: pd.DataFrame) -> None:
    codes = (targets.encode_groups(g, len(column), check=False)[0] for g in (groups, column))
    if not np.array_equal(*(pd.factorize(each)[0] for each in codes)):
        warn_data(
            f"groups differs from group_column={list(column.columns)}, and only the column is "
            "removed. If groups is meant for a splitter, call set_fit_request(groups=False)."
        )
