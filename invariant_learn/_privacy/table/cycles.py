"""Keep the hours of the day and the days of the week at which times fall.

A cycle is the share of the times in each hour of the week, or for dates in each day. `warp`
stretches the busy ones and closes the empty ones, so a smooth model of the warped times has them
right. Times are counts of a step of ``scale`` seconds, on the wall clock.
"""

import numpy as np
from scipy.stats import chi2

from ..._data.people import count_people

_HOUR, _DAY, _WEEK = 3600, 86_400, 604_800
_CHANCE = 1e-3  # below this, an uneven spread is taken to be real
_COVERED = 0.8  # of the rows, by hours or days that several people share


def learn(values: np.ndarray, scale: float, people: np.ndarray, least: int) -> np.ndarray | None:
    """Return the cycle of times, or None if they are even over the week or span too little."""
    present = ~np.isnan(values)
    seconds, people = values[present] * scale, people[present]
    shares = np.ones(1)
    for unit, size in [(_DAY, 7), (_HOUR, 24)][: 1 if scale >= _DAY else 2]:
        slots = (seconds // unit % size).astype(int)
        counts = np.bincount(slots, minlength=size)
        uneven = chi2.sf(counts.var() * size / counts.mean(), size - 1) < _CHANCE
        backed = counts * (count_people(slots, people, size) >= least)
        repeats = np.ptp(seconds) > 1.5 * unit * size
        kept = uneven and repeats and backed.sum() > _COVERED * len(slots)
        own = backed if kept else np.ones(size)
        shares = np.outer(shares, own / own.sum()).ravel()
    return shares if np.ptp(shares) > 0 else None


def warp(values: np.ndarray, cycle: np.ndarray, scale: float) -> np.ndarray:
    week, edges = _WEEK / scale, np.append(0, cycle.cumsum())
    weeks, rest = np.divmod(values + 0.5, week)
    return (weeks + np.interp(rest, np.linspace(0, week, len(edges)), edges)) * week


def unwarp(values: np.ndarray, cycle: np.ndarray, scale: float) -> np.ndarray:
    week, used = _WEEK / scale, np.flatnonzero(cycle)
    weeks, rest = np.divmod(values / week, 1)
    starts = (cycle.cumsum() - cycle)[used]
    slots = (np.searchsorted(starts, rest, "right") - 1).clip(0)
    inside = ((rest - starts[slots]) / cycle[used[slots]]).clip(0, 1 - 1e-9)
    return weeks * week + np.floor((used[slots] + inside) * (week / len(cycle)))
