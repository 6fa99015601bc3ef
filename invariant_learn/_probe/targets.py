"""What a probe tries to recover, and on which rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from .._data.attributes import quantile_edges
from .._data.tables import is_text, numbers
from .._data.targets import encode_groups


@dataclass(frozen=True)
class Target:
    """One attribute, or a combination, on the ``rows`` where it is known.

    ``values`` are a quantity's true values, or else positions in ``groups``. ``ordered`` says
    that those groups are numbers.
    """

    name: Any
    rows: np.ndarray
    values: np.ndarray
    groups: np.ndarray | None
    ordered: bool = False

    @classmethod
    def read(cls, name: Any, frame: pd.DataFrame, continuous: bool, title: str) -> "Target":
        """Read one column, or the combinations of several. ``title`` is its name in errors."""
        rows = np.flatnonzero(frame.notna().all(axis=1))
        if not len(rows):
            raise ValueError(f"Every value of {title} is missing. Pass rows where it is known.")
        frame = frame.iloc[rows]
        if continuous:
            return cls(name, rows, numbers(frame)[:, 0], None)
        ordered = frame.shape[1] == 1 and not is_text(frame.iloc[:, 0])
        return cls(name, rows, *encode_groups(frame, len(rows), title), ordered)

    @property
    def continuous(self) -> bool:
        return self.groups is None

    @property
    def strata(self) -> np.ndarray:
        """Codes to balance folds by."""
        if not self.continuous:
            return self.values
        return np.searchsorted(quantile_edges(self.values, None, 5), self.values)

    def only(self, keep: np.ndarray) -> "Target":
        return replace(self, rows=self.rows[keep], values=self.values[keep])

    def among(self, rows: np.ndarray) -> "Target":
        """Return it on those of these sorted rows that it has, as positions in them."""
        own = self.only(np.isin(self.rows, rows))
        return replace(own, rows=np.searchsorted(rows, own.rows))
