"""Rows that lie in order of person, and then of time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

_LONGEST, _WINDOW = 768, 64


@dataclass(frozen=True)
class Series:
    """How many rows each person has. Nobody has none."""

    lengths: np.ndarray

    @cached_property
    def starts(self) -> np.ndarray:
        return self.lengths.cumsum() - self.lengths

    @cached_property
    def people(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @cached_property
    def index(self) -> np.ndarray:
        """How many earlier rows each row's person has."""
        return np.arange(len(self.people)) - self.starts[self.people]

    @cached_property
    def _members(self) -> sparse.csr_array:
        n_rows = len(self.people)
        ones, ends = np.ones(n_rows, dtype=np.float32), np.append(self.starts, n_rows)
        return sparse.csr_array((ones, np.arange(n_rows), ends), (len(self.lengths), n_rows))

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Return each person's sum of each column, without the missing values."""
        return self._members @ np.where(np.isnan(values), 0, values)

    def counts(self, values: np.ndarray) -> np.ndarray:
        return self._members @ ~np.isnan(values)

    def means(self, values: np.ndarray) -> np.ndarray:
        counts = self.counts(values)
        return self.sums(values) / np.where(counts > 0, counts, np.nan)

    def firsts(self, values: np.ndarray) -> np.ndarray:
        """Return each person's first value of each column that is not missing."""
        return pd.DataFrame(values).groupby(self.people).first().to_numpy(copy=True)

    def keep(self, kept: np.ndarray) -> "Series":
        return Series(np.bincount(self.people[kept]))

    def centred(self, values: np.ndarray) -> np.ndarray:
        return values - self.means(values)[self.people]

    def before(self, values: np.ndarray) -> np.ndarray:
        """Return the values of the person's row before, and NaN for their first."""
        moved = np.roll(values, 1, axis=0)
        moved[self.starts] = np.nan
        return moved

    def steps(self) -> Iterator[np.ndarray]:
        """Yield the first rows, the second rows and so on. Those who end sooner come last."""
        order = np.argsort(-self.lengths, kind="stable")
        starts, ends = self.starts[order], -self.lengths[order]
        for step in range(self.lengths.max()):
            yield starts[: np.searchsorted(ends, -step)] + step

    def thinned(self, most_rows: int, least: int, rng: np.random.Generator) -> np.ndarray:
        """Return the positions of about so many rows: of random people, and in runs if long."""
        if self.lengths.sum() <= most_rows:
            return np.arange(self.lengths.sum())
        shortest = min(256, most_rows // max(100, 2 * least) + 1)
        longest = int(np.clip(most_rows // len(self.lengths), shortest, _LONGEST))
        order = rng.permutation(len(self.lengths))
        sizes = np.minimum(self.lengths[order], longest)
        found = []
        for person in np.sort(order[sizes.cumsum() - sizes < most_rows]):
            rows = np.arange(self.lengths[person])
            if len(rows) > longest:
                runs = np.arange(-(-len(rows) // _WINDOW))
                kept = rng.choice(runs, max(1, longest // _WINDOW), replace=False)
                rows = rows[np.isin(rows // _WINDOW, kept)]
            found.append(self.starts[person] + rows)
        return np.concatenate(found)
