"""The one reader of X, y, groups, weights and people, and the one rule for who the group is."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._base.warnings import warn_data, warn_privacy
from . import targets
from .columns import Columns
from .tables import Table

NO_GROUPS = (
    "{owner} got no groups, and without groups it cannot do its job. Pass groups=a, by name. "
    "In GridSearchCV, cross_validate or a Pipeline, groups reach it only after this line:\n\n"
    "    sklearn.set_config(enable_metadata_routing=True)\n\n"
    "(cross_validate then takes params={{'groups': a}}). Or name a DataFrame column with "
    "group_column=, or use InvariantSearchCV; these need no setting."
)


class Coded(NamedTuple):
    """Each row's position among some sorted values, or -1."""

    codes: np.ndarray
    values: np.ndarray


@dataclass(frozen=True)
class Inputs:
    """Checked inputs. ``y`` is as it came, and no ``weight`` means equal weights.

    ``people`` numbers whose each row is, where that is not what the groups say.
    """

    X: Table
    y: Any
    groups: pd.DataFrame | None
    weight: np.ndarray | None
    n_rows: int
    people: np.ndarray | None = None

    @cached_property
    def labels(self) -> Coded:
        return Coded(*targets.encode_labels(self.y, self.n_rows))

    @property
    def counted(self) -> np.ndarray:
        """Which rows have any weight."""
        return np.ones(self.n_rows, dtype=bool) if self.weight is None else self.weight > 0

    def coded_groups(self, check: bool = True) -> Coded:
        """Code the groups of the rows that have one and a weight. ``check`` refuses a quantity."""
        codes, values = np.full(self.n_rows, -1, dtype=np.int32), np.empty(0)
        if self.groups is not None:
            known = self.groups.notna().to_numpy().all(1) & self.counted
            if known.any():
                found = targets.encode_groups(self.groups[known], known.sum(), check=check)
                codes[known], values = found
        return Coded(codes, values)


def read_inputs(
    X: Any,
    y: Any = None,
    groups: Any = None,
    sample_weight: Any = None,
    people: Any = None,
    *,
    columns: Columns | str,
    in_column: pd.DataFrame | None = None,
    needs: tuple[str, ...] = (),
    complete: bool = True,
) -> Inputs:
    """Check the inputs of a fit, a prediction or a score. A group column wins over ``groups``.

    With an estimator's ``columns``, X becomes its checked features and gives the group column.
    A function that hands X on as it is passes its own name instead, and any group column as
    ``in_column``. ``needs`` lists which of "y" and "groups" must be there, and ``complete``
    refuses a missing group.
    """
    targets.warn_if_misaligned(X, y, groups, sample_weight, people)
    owner = columns if isinstance(columns, str) else columns.owner
    if not isinstance(columns, str):
        X, in_column = columns.read(X)
    n_rows = X.shape[0] if hasattr(X, "shape") else len(X)
    if y is None and "y" in needs:
        raise ValueError(f"{owner} requires y to be passed, but the target y is None.")
    if in_column is not None and groups is not None and not same_groups(in_column, groups):
        warn_data(
            f"groups differs from group_column={list(in_column)}, and only the column is used. If "
            "groups is meant for a splitter, call set_fit_request(groups=False). To measure other "
            "groups, leave the column out of X."
        )
    groups = groups if in_column is None else in_column
    if groups is not None:
        groups = targets.as_columns(groups, "groups", n_rows, complete=complete)
        groups = groups.set_axis(X.index) if isinstance(X, pd.DataFrame) else groups
    elif "groups" in needs:
        raise ValueError(NO_GROUPS.format(owner=owner))
    if people is not None:
        people = targets.row_codes(targets.as_columns(people, "people", n_rows))
    return Inputs(X, y, groups, targets.check_weights(sample_weight, n_rows), n_rows, people)


def same_groups(column: pd.DataFrame, groups: Any) -> bool:
    """Say whether both put the same rows together, whatever they call them."""
    frames = column, targets.as_columns(groups, "groups", len(column), complete=False)
    return np.array_equal(*(pd.factorize(targets.row_codes(frame))[0] for frame in frames))


def warn_if_index_tells(X: Any) -> None:
    if isinstance(X, pd.DataFrame) and (X.index.has_duplicates or X.index.dtype.kind not in "iu"):
        warn_privacy(
            "The index of X is not a plain row number and may say who a row is from. transform "
            "keeps it: share the result only after reset_index(drop=True), in random order."
        )
