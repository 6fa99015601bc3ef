"""The real rows in which rules are looked for, and the test that tells a rule from chance.

A rule is accepted if the rows keep it, and would often break it once its columns are shuffled. The
test counts a person's repeated rows as less than independent ones, and allows for the number of
rules that were tried.
"""

from collections.abc import Collection
from math import comb, log

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import rel_entr

from .._data.tables import is_text, is_time, numbers
from .rules import Linear, precision_of

_MAX_VALUES, _ROW_LIMITS = 2**21, (2000, 50_000)
_SHUFFLED_ROWS = 6000
_FALSE_ALARMS = 0.02  # of finding a rule of one shape among independent columns
_CONTRAST = 5  # chance must break a rule so many times as often as the real rows do


class Evidence:
    """A bounded sample of rows in random order.

    ``values`` has a row of floats for each column, all NaN for text and for columns to skip.
    ``directions`` has the same rows centred and of length 1, so their products are correlations.
    ``families`` says which columns can be compared, and is "" for those to skip.
    """

    def __init__(
        self,
        table: pd.DataFrame,
        people: np.ndarray,
        min_people: int,
        tolerance: float,
        skip: Collection[int],
    ) -> None:
        self.rng, self.min_people, self.tolerance = np.random.default_rng(0), min_people, tolerance
        rows = self.rng.permutation(len(table))[
            : int(np.clip(_MAX_VALUES / table.shape[1], *_ROW_LIMITS))
        ]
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
        self.icc = self._intraclass_correlations(counts)

    def _intraclass_correlations(self, counts: np.ndarray) -> np.ndarray:
        """Return the share of each column's variance that lies between people."""
        n_rows = len(self.people)
        members = sparse.csr_array((np.ones(n_rows), (self.people, np.arange(n_rows))))
        sizes, totals = members @ self.present.T, members @ self.directions.T
        within = 1 - (totals**2 / sizes.clip(1)).sum(0)
        return (1 - within * (counts - 1) / (counts - (sizes > 0).sum(0)).clip(1)).clip(0, 1)

    def effective_rows(self, rows: np.ndarray, icc: float) -> float:
        """Return the effective sample size of some rows, given their intraclass correlation."""
        sizes = np.bincount(self.people[rows])
        if np.count_nonzero(sizes) < self.min_people:
            return 0
        return sizes.sum() / (1 + (sizes @ sizes / sizes.sum() - 1) * icc)

    def log_odds_needed(self, n_columns: int) -> float:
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
        n_effective = self.effective_rows(rows, np.sort(self.icc[rule.columns])[-2:].prod())
        if not n_effective or not self.holds(rule):
            return False
        real = self.values[rule.columns][:, rows]
        permuted = real[:, np.arange(max(_SHUFFLED_ROWS, rows.sum())) % rows.sum()]
        for values, column in zip(permuted, rule.columns, strict=True):
            if column in (shuffled or rule.columns[1:]):
                self.rng.shuffle(values)
        real_rate = self._fails(rule, real).mean()
        chance_rate = min(self._fails(rule, permuted).mean(), 1 - 1 / (n_effective + 1))
        log_odds = n_effective * (
            rel_entr(real_rate, chance_rate) + rel_entr(1 - real_rate, 1 - chance_rate)
        )
        return chance_rate > _CONTRAST * real_rate and log_odds > self.log_odds_needed(
            len(rule.columns)
        )

    def _fails(self, rule: Linear, values: np.ndarray) -> np.ndarray:
        return rule.fails(values, precision_of(self.dtypes[rule.columns]))


def _family(column: pd.Series) -> str:
    """Return a name that columns share if they can be compared."""
    if is_text(column):
        return "text"
    if not is_time(column):
        return "number"
    return "duration" if pd.api.types.infer_dtype(column).startswith("timedelta") else "time"
