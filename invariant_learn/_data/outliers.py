"""Find the few wild values, such as -999, that would flatten the rest of a column when scaled."""

import numpy as np

_GAP = 3  # the empty stretch before a wild value, in ranges of the ordinary ones
_FLATTENED = 2  # how many times the wild values must multiply the spread to matter
_FEWEST_ROWS = 50


def fences(sample: np.ndarray, spread: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's limits for ordinary values. They are infinite if none is wild.

    ``spread`` is the standard deviation over all rows, of which the sample may lack the wild ones.
    A long tail has no gap, and a second mode has many values: neither is wild.
    """
    low, high = np.full((2, sample.shape[1]), [[-np.inf], [np.inf]])
    ordered, present = np.sort(sample, axis=0), np.count_nonzero(~np.isnan(sample), axis=0)
    middle_fifth = np.take_along_axis(ordered, np.outer([2, 3], present) // 5, 0)
    # A cheap test that nearly all ordinary columns pass. NaN, from an overflow, fails it.
    calm = spread <= 4 * np.ptp(middle_fifth, axis=0)
    for column in np.flatnonzero(~calm & (present >= _FEWEST_ROWS)):
        values = ordered[: present[column], column]
        first, last = _ordinary(values)
        ordinary = (values >= first) & (values <= last)
        below, above = (
            len(np.unique(part)) for part in (values[values < first], values[values > last])
        )
        share = 1 - ordinary.mean()
        few = max(below, above) <= 1 or share <= 0.01 or (below + above <= 4 and share <= 0.1)
        if (
            few
            and last > first
            and not spread[column] <= _FLATTENED * _rough_spread(values, ordinary)
        ):
            low[column], high[column] = first - _GAP * (last - first), last + _GAP * (last - first)
    return low, high


def _rough_spread(values: np.ndarray, ordinary: np.ndarray) -> float:
    """Return the spread of the ordinary values, with a margin if the sample showed no others."""
    return float(values[ordinary].std()) * (1 if not ordinary.all() else 10)


def _ordinary(values: np.ndarray) -> tuple[float, float]:
    """Return the ends of the stretch of sorted values that grows from their middle with no gap."""
    distinct = np.unique(values)
    low, high = np.searchsorted(distinct, values[[2 * len(values) // 5, 3 * len(values) // 5]])
    while True:
        reach = _GAP * (distinct[high] - distinct[low])
        if low == high:  # one value fills the middle: its nearest neighbour sets the scale
            reach = np.abs(np.delete(distinct, low) - distinct[low]).min(initial=np.inf)
        wider = (
            np.count_nonzero(distinct[low] - distinct > reach),
            np.count_nonzero(distinct - distinct[high] <= reach) - 1,
        )
        if wider == (low, high):
            return distinct[low], distinct[high]
        low, high = wider
