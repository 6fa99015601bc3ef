"""All the code of a private fit that touches the real rows. Read it beside docs/privacy.md.

Only `Measurements.measure` returns anything that depends on them: a sum of one bounded vector for
each person, with noise. Its other inputs are declared, or come from earlier noisy sums.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from ..._warnings import warn_data
from ..cohort.series import Series
from .budget import UNIT, Budget, PrivacyAccountant
from .domain import Declared
from .vectors import Statistic

_BATCH_VALUES = 2**21


class Measurements:
    """Holds the real rows, each value read by itself, in order of person and time."""

    def __init__(
        self,
        table: pd.DataFrame,
        people: np.ndarray,
        domain: list[Declared],
        time: int | None,
        budget: Budget,
    ) -> None:
        values = np.column_stack([_read(table.iloc[:, i], own) for i, own in enumerate(domain)])
        when = np.zeros(len(values)) if time is None else values[:, time]
        rows = np.lexsort((when, people))
        rows = rows[np.isfinite(when[rows])]
        self._values = values[rows]
        self._series = Series(np.unique(people[rows], return_counts=True)[1])
        self._accountant = PrivacyAccountant(budget)

    def measure(self, name: str, statistic: Statistic) -> tuple[np.ndarray, float]:
        """Return a statistic's sum over the people with noise, and the noise's scale."""
        noisy, scale = self._accountant.noisy(name, total(statistic, self._values, self._series))
        return noisy * statistic.bound, scale * statistic.bound


def total(statistic: Statistic, values: np.ndarray, series: Series) -> np.ndarray:
    """Return the sum of people's bounded vectors. Adding a person changes it by their own."""
    summed = np.zeros(statistic.size, dtype=np.int64)
    for rows, part in _batches(series, _BATCH_VALUES // max(statistic.size, values.shape[1])):
        summed += bounded(statistic.of(values[rows], part) / statistic.bound).sum(0)
    return summed


def bounded(vectors: np.ndarray) -> np.ndarray:
    """Return each row as whole numbers with an L2 norm of at most UNIT, whatever it held."""
    vectors = np.nan_to_num(np.asarray(vectors, dtype=float)).clip(-1e100, 1e100)
    norms = np.sqrt(np.square(vectors).sum(1, keepdims=True))
    # Rounding towards 0 cannot lengthen a row, and the margin is far above a norm's own error.
    return np.trunc(vectors * ((UNIT - 1) / np.maximum(norms, 1))).astype(np.int64)


def _batches(series: Series, batch_size: int) -> Iterator[tuple[slice, Series]]:
    for first in range(0, len(series.lengths), batch_size):
        part, start = Series(series.lengths[first : first + batch_size]), series.starts[first]
        yield slice(start, start + part.lengths.sum()), part


def _read(column: pd.Series, declared: Declared) -> np.ndarray:
    """Return `Declared.read` of each value. Its warning is for the data's holder alone."""
    if declared.takes_numbers and isinstance(column.dtype, np.dtype) and column.dtype.kind in "iuf":
        read = column.to_numpy(dtype=float)
        read = np.where(np.isinf(read), -np.inf, read)
    elif column.dtype == object:  # there, values that are equal may yet be read differently
        read = np.array([declared.read(value) for value in column], dtype=float)
    else:
        codes, distinct = pd.factorize(column)
        read = np.array([*map(declared.read, distinct), np.nan], dtype=float)[codes]
    if (share := declared.outside(read).mean()) > 0.01:
        warn_data(
            f"{share:.0%} of the values of {column.name!r} are not in its domain, and are clipped "
            "or dropped. Check its spelling and its unit. This warning is not private."
        )
    return read
