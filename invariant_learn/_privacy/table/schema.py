"""What may be released of each column, and the way from a table to floats and back."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ..._base.warnings import warn_privacy
from ..._data.kinds import Boolean, Category, Number
from ..._data.tables import refuse_infinity
from .screening import WARNINGS, Column, screen


@dataclass(frozen=True)
class ReleaseSchema:
    """A table is encoded as a float for each column, then a 0 or 1 for each that has gaps."""

    columns: list[Column]

    @classmethod
    def learn(cls, sample: pd.DataFrame, people: np.ndarray, least: int) -> "ReleaseSchema":
        """Describe the columns, and warn of those that cannot be released as they are."""
        found = [screen(column, people, least) for _, column in sample.items()]
        for problem, message in WARNINGS.items():
            names = [
                n for n, (_, p) in zip(sample.columns.tolist(), found, strict=True) if p == problem
            ]
            if names:
                warn_privacy(message.format(names=names, least=least))
        self = cls([column for column, _ in found])
        if any(isinstance(column.kind, Category) for column in self.columns):
            self._order_categories(self.encode(sample))
        return self

    @property
    def gapped(self) -> list[int]:
        """The positions of the columns that have missing values."""
        return [i for i, column in enumerate(self.columns) if column.has_gaps]

    @property
    def discrete(self) -> np.ndarray:
        """For each encoded column, whether there is nothing between its values."""
        own = [isinstance(c.kind, Category | Boolean) for c in self.columns]
        return np.array(own + [True] * len(self.gapped))

    @property
    def about_row(self) -> np.ndarray:
        """For each encoded column, whether it may steer which draw a row gets."""
        own = np.array([column.about_row for column in self.columns])
        return np.concatenate([own, own[self.gapped]])

    @property
    def limits(self) -> np.ndarray:
        """The lowest and highest value of each encoded column, NaN where none is released."""
        own = [column.limits or (np.nan, np.nan) for column in self.columns]
        return np.array(own + [(0, 1)] * len(self.gapped), dtype=float).T

    def encode(self, part: Any) -> np.ndarray:
        """Return rows from `take` as floats."""
        if self._are_numbers(part):
            values = np.array(part, dtype=np.float64)
            gaps = np.isnan(values[:, self.gapped])
        else:
            part = pd.DataFrame(part)
            values = np.full(part.shape, np.nan)
            for i, column in enumerate(self.columns):
                if column.limits is not None:
                    values[:, i] = column.kind.encode(part.iloc[:, i])
            gaps = part.iloc[:, self.gapped].isna().to_numpy(dtype=bool)
        refuse_infinity(values, getattr(part, "columns", range(part.shape[1])))
        return np.hstack([values, gaps]) if self.gapped else values

    def _are_numbers(self, part: Any) -> bool:
        dtypes = set(part.dtypes) if isinstance(part, pd.DataFrame) else {part.dtype}
        return all(isinstance(d, np.dtype) and d.kind in "biuf" for d in dtypes) and all(
            isinstance(c.kind, Number) and not c.kind.origin for c in self.columns
        )

    def settle(self, drawn: np.ndarray) -> np.ndarray:
        """Bring drawn rows within the limits and onto the values that each column takes."""
        np.clip(drawn, *self.limits, out=drawn)
        for values, column in zip(drawn.T, self.columns, strict=False):
            if (levels := column.levels) is not None:
                nearest = levels[np.searchsorted(levels[:-1] / 2 + levels[1:] / 2, values)]
                np.copyto(values, nearest, where=~np.isnan(values))
            elif column.whole:
                np.rint(values, out=values)
        for flag, position in enumerate(self.gapped, len(self.columns)):
            drawn[drawn[:, flag] == 1, position] = np.nan
        return drawn

    def _order_categories(self, encoded: np.ndarray) -> None:
        """Put unordered categories in the order in which they best follow the other columns.

        The generator knows only whether one column rises with another.
        """
        ranks = pd.DataFrame(encoded).rank()
        ranks = ((ranks - ranks.mean()) / ranks.std()).fillna(0).to_numpy(copy=True)
        for i, column in enumerate(self.columns):
            kind = column.kind
            if not isinstance(kind, Category) or kind.ordered or len(kind.names) < 3:
                continue
            ranks[:, i] = 0
            by_category = pd.DataFrame(ranks).groupby(encoded[:, i])
            means, sizes = by_category.mean().to_numpy(), by_category.size().to_numpy()
            direction = np.linalg.svd(means * np.sqrt(sizes)[:, None], full_matrices=False)[2][0]
            order = np.argsort(means @ direction, kind="stable")
            column.kind = replace(kind, names=[kind.names[j] for j in order])
