"""People's rows in the order of time: their sums, means and lags."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

# Of a very long series, a fit reads at most so many rows, in runs of consecutive ones.
_LONGEST, _WINDOW = 768, 64


@dataclass(frozen=True)
class Series:
    """The layout of sorted rows: ``lengths`` has each person's number of rows, at least 1."""

    lengths: np.ndarray

    @cached_property
    def starts(self) -> np.ndarray:
        """The position of each person's first row."""
        return self.lengths.cumsum() - self.lengths

    @cached_property
    def people(self) -> np.ndarray:
        """The person of each row."""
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

    def bounds(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each person's least and greatest value."""
        return np.fmin.reduceat(values, self.starts), np.fmax.reduceat(values, self.starts)

    def ranges(self, values: np.ndarray) -> np.ndarray:
        """Return each person's greatest value minus their least, and 0 if they have none."""
        least, greatest = self.bounds(values)
        return np.nan_to_num(greatest - least)

    def keep(self, kept: np.ndarray) -> "Series":
        """Return the layout of the rows that a mask keeps."""
        return Series(np.bincount(self.people[kept]))

    def visits(self, times: np.ndarray | None) -> np.ndarray:
        """Number the rows' visits, over all people. Without times, each row is one."""
        is_new = (
            np.ones(len(self.people), dtype=bool) if times is None else times != self.before(times)
        )
        return is_new.cumsum() - 1

    def centred(self, values: np.ndarray) -> np.ndarray:
        """Return the values minus their person's mean."""
        return values - self.means(values)[self.people]

    def before(self, values: np.ndarray) -> np.ndarray:
        """Return the values of the person's row before, and NaN for their first."""
        moved = np.roll(values, 1, axis=0)
        moved[self.starts] = np.nan
        return moved

    def steps(self) -> Iterator[np.ndarray]:
        """Yield the positions of everybody's first row, then of their second, and so on.

        People are in order of falling length, so each step's people begin the step before.
        """
        order = np.argsort(-self.lengths, kind="stable")
        starts, ends = self.starts[order], -self.lengths[order]
        for step in range(self.lengths.max()):
            yield starts[: np.searchsorted(ends, -step)] + step

    def thinned(self, most_rows: int, min_people: int, rng: np.random.Generator) -> np.ndarray:
        """Sample about ``most_rows`` positions: random people, and runs of a long one's rows."""
        if self.lengths.sum() <= most_rows:
            return np.arange(self.lengths.sum())
        shortest = min(256, most_rows // max(100, 2 * min_people) + 1)
        longest = int(np.clip(most_rows // len(self.lengths), shortest, _LONGEST))
        order = rng.permutation(len(self.lengths))
        sizes = np.minimum(self.lengths[order], longest)
        positions = []
        for person in np.sort(order[sizes.cumsum() - sizes < most_rows]):
            rows = np.arange(self.lengths[person])
            if len(rows) > longest:
                runs = np.arange(-(-len(rows) // _WINDOW))
                kept = rng.choice(runs, max(1, longest // _WINDOW), replace=False)
                rows = rows[np.isin(rows // _WINDOW, kept)]
            positions.append(self.starts[person] + rows)
        return np.concatenate(positions)
