"""Find codes for a missing value, and the few wild values that would flatten a scaled column.

The ordinary values are the stretch that grows from the middle of the sorted column until it meets
a wide gap. What lies beyond is wild if it is rare, or just a few distinct values. So a long tail,
which has no gap, is not wild, and nor is a second mode, which has many values.
"""

import numpy as np

_GAP = 3  # the empty stretch before a wild value, in ranges of the ordinary ones
_FLATTENED = 2  # how many times the wild values must multiply the spread to matter
_FEWEST_ROWS = 50  # with fewer, gaps occur by chance

MISSING_CODES = np.array([-1, -9, *(sign * (10**n - 1) for n in range(2, 8) for sign in (1, -1))])


def plausible_range(sample: np.ndarray) -> np.ndarray:
    """Return the limits, as (2, columns), beyond which -999 or the like means "missing"."""
    values = np.where(np.isin(sample, MISSING_CODES), np.nan, sample)
    low, high = np.fmin.reduce(values, axis=0), np.fmax.reduce(values, axis=0)
    with np.errstate(over="ignore", invalid="ignore"):
        gap = np.where(high > low, _GAP * (high - low), np.inf)
        # Where no value is negative, -99 is a code however wide the column is.
        lowest = np.where((low >= 0) & (high > low), np.maximum(low - gap, -98), low - gap)
        return np.array([np.fmax(lowest, -np.inf), np.fmin(high + gap, np.inf)])


def is_missing_code(values: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Mark the values that are one of `MISSING_CODES`, outside their `plausible_range`."""
    marked = (values < limits[0]) | (values > limits[1])
    marked[marked] = np.isin(values[marked], MISSING_CODES)
    return marked


def fences(sample: np.ndarray, spread: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's limits for ordinary values. They are infinite if none is wild.

    ``spread`` is the standard deviation over all rows, of which the sample may lack the wild ones.
    """
    low, high = np.full((2, sample.shape[1]), [[-np.inf], [np.inf]])
    ordered, n_present = np.sort(sample, axis=0), np.count_nonzero(~np.isnan(sample), axis=0)
    middle_fifth = np.take_along_axis(ordered, np.outer([2, 3], n_present) // 5, 0)
    # A cheap test that nearly all ordinary columns pass. NaN, from an overflow, fails it.
    is_compact = spread <= 4 * np.ptp(middle_fifth, axis=0)
    for column in np.flatnonzero(~is_compact & (n_present >= _FEWEST_ROWS)):
        values = ordered[: n_present[column], column]
        first, last = _ordinary_range(values)
        is_ordinary = (values >= first) & (values <= last)
        n_below = len(np.unique(values[values < first]))
        n_above = len(np.unique(values[values > last]))
        share = 1 - is_ordinary.mean()
        are_few = (
            max(n_below, n_above) <= 1 or share <= 0.01 or (n_below + n_above <= 4 and share <= 0.1)
        )
        if len(np.unique(values[is_ordinary])) == 2 and (first % 1 or last % 1) and share > 0.01:
            continue  # a rating, and the mean that was imputed beside it
        # If the sample shows no wild value, only a far larger spread over all rows is evidence.
        ordinary_spread = values[is_ordinary].std() * (10 if is_ordinary.all() else 1)
        if are_few and last > first and not spread[column] <= _FLATTENED * ordinary_spread:
            low[column], high[column] = first - _GAP * (last - first), last + _GAP * (last - first)
    return low, high


def _ordinary_range(values: np.ndarray) -> tuple[float, float]:
    """Return the ends of the stretch of sorted values that grows from their middle with no gap."""
    distinct = np.unique(values)
    low, high = np.searchsorted(distinct, values[[2 * len(values) // 5, 3 * len(values) // 5]])
    while True:
        widest_gap = _GAP * (distinct[high] - distinct[low])
        if low == high:  # one value fills the middle: its nearest neighbour sets the scale
            widest_gap = np.abs(np.delete(distinct, low) - distinct[low]).min(initial=np.inf)
        wider = (
            np.count_nonzero(distinct[low] - distinct > widest_gap),
            np.count_nonzero(distinct - distinct[high] <= widest_gap) - 1,
        )
        if wider == (low, high):
            return distinct[low], distinct[high]
        low, high = wider
