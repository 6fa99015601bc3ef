"""The real rows that rules are looked for in, and the test that tells a rule from chance."""

from collections.abc import Collection
from math import comb, log

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import rel_entr

from ...._data.tables import is_text, is_time, numbers
from .forms import Linear, precision_of

_VALUES, _ROWS = 2**21, (2000, 50_000)
_SHUFFLED_ROWS = 6000
_FALSE_ALARMS = 0.02  # of finding a rule of one shape among independent columns
_CONTRAST = 5  # chance must break a rule so many times as often as the real rows do


class Evidence:
    """A bounded sample of rows in random order.

    ``values`` has a row of floats for each column, all NaN for text and for columns to skip.
    """

    def __init__(
        self,
        table: pd.DataFrame,
        people: np.ndarray,
        least: int,
        tolerance: float,
        skip: Collection[int],
    ) -> None:
        self.rng, self.least, self.tolerance = np.random.default_rng(0), least, tolerance
        rows = self.rng.permutation(len(table))[: int(np.clip(_VALUES / table.shape[1], *_ROWS))]
        self.table, self.people = table.iloc[rows], pd.factorize(people[rows])[0]
        self.dtypes = table.dtypes.to_numpy()
        self.families = np.array([_family(column) for _, column in self.table.items()])
        self.families[list(skip)] = ""
        numeric = np.flatnonzero(~np.isin(self.families, ["", "text"]))
        self.values = np.full((table.shape[1], len(rows)), np.nan)
        if len(numeric):
            self.values[numeric] = numbers(self.table.iloc[:, numeric]).T
        self.values[np.isinf(self.values)] = np.nan
        self.lows, self.highs = np.fmin.reduce(self.values, 1), np.fmax.reduce(self.values, 1)
        self.varying = np.flatnonzero(self.lows < self.highs)
        self.present = ~np.isnan(self.values)
        self.complete = np.asarray(self.present.all(1))
        counts = self.present.sum(1).clip(1)
        self.means = np.nansum(self.values, 1) / counts
        ranges = np.where(self.lows < self.highs, self.highs - self.lows, 1)[:, None]
        centred = np.nan_to_num((self.values - self.means[:, None]) / ranges)
        self.directions = centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(1e-300)
        self.steadiness = self._steadiness(counts)

    def _steadiness(self, counts: np.ndarray) -> np.ndarray:
        """Return the share of each column's variance that lies between people."""
        n_rows = len(self.people)
        members = sparse.csr_array((np.ones(n_rows), (self.people, np.arange(n_rows))))
        sizes, totals = members @ self.present.T, members @ self.directions.T
        within = 1 - (totals**2 / sizes.clip(1)).sum(0)
        return (1 - within * (counts - 1) / (counts - (sizes > 0).sum(0)).clip(1)).clip(0, 1)

    def independent_rows(self, rows: np.ndarray, steadiness: float) -> float:
        """Return what some rows are worth, when so much of them repeats within a person."""
        sizes = np.bincount(self.people[rows])
        if np.count_nonzero(sizes) < self.least:
            return 0
        return sizes.sum() / (1 + (sizes @ sizes / sizes.sum() - 1) * steadiness)

    def needed(self, n_columns: int) -> float:
        """Return the log odds against chance that a rule among so many columns must reach."""
        tried = comb(np.count_nonzero(self.families != ""), min(n_columns, 3))
        return log(max(tried, 1) / _FALSE_ALARMS)

    def holds(self, rule: Linear) -> bool:
        """Say whether the rows keep a rule, within the tolerance."""
        known = self.present[rule.columns].all(0).sum()
        return self._fails(rule, self.values[rule.columns]).sum() <= self.tolerance * known

    def supports(self, rule: Linear, shuffled: Collection[int] = ()) -> bool:
        """Say whether the rows keep a rule, which they would not with these columns shuffled.

        By default all its columns are shuffled.
        """
        rows = np.asarray(self.present[rule.columns].all(0))
        worth = self.independent_rows(rows, np.sort(self.steadiness[rule.columns])[-2:].prod())
        if not worth or not self.holds(rule):
            return False
        real = self.values[rule.columns][:, rows]
        mixed = real[:, np.arange(max(_SHUFFLED_ROWS, rows.sum())) % rows.sum()]
        for values, column in zip(mixed, rule.columns, strict=True):
            if column in (shuffled or rule.columns[1:]):
                self.rng.shuffle(values)
        seen = self._fails(rule, real).mean()
        chance = min(self._fails(rule, mixed).mean(), 1 - 1 / (worth + 1))
        surprise = worth * (rel_entr(seen, chance) + rel_entr(1 - seen, 1 - chance))
        return chance > _CONTRAST * seen and surprise > self.needed(len(rule.columns))

    def _fails(self, rule: Linear, values: np.ndarray) -> np.ndarray:
        return rule.fails(values, precision_of(self.dtypes[rule.columns]))


def _family(column: pd.Series) -> str:
    """Return a name that columns share if they can be compared."""
    if is_text(column):
        return "text"
    if not is_time(column):
        return "number"
    return "duration" if pd.api.types.infer_dtype(column).startswith("timedelta") else "time"
