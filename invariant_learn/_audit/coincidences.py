"""Tell real numbers that were copied into a release from those that a fresh draw hit by chance.

A released age of 43 is no leak, and a released phone number is. The difference is how densely the
released numbers lie around the real one, compared with the step to which it was recorded.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats import poisson

_BY_CHANCE = 1e-4  # of all the searches of an audit together
_LONG = 10**6  # so many steps from zero, a number has the digits of an identifier
_MOST_OF_A_PLACE = 50_000
_ROUND = sorted([*10.0 ** np.arange(16), 60.0, 3600.0, 86_400.0])
_DIGITS = re.compile(r"\d(?:[\d ().-]{0,20}\d)?")
_COARSER = 4  # the most that a hidden grid of whole numbers is taken to be
_PHONE = 10  # digits, after the country's


def keys(values: np.ndarray) -> np.ndarray:
    """Return numbers in a form that a text file or float32 does not change."""
    with np.errstate(over="ignore"):
        return np.where(values % 1 == 0, values, values.astype(np.float32))


def numbers_in(text: str) -> list[float]:
    """Return the whole numbers in a text, the longest first, also those written with spaces."""
    candidates = []
    for run in _DIGITS.findall(text):
        parts = re.findall(r"\d+", run)
        candidates += ["".join(parts)[-_PHONE:], "".join(parts), *parts]
    return [float(digits) for digits in sorted(candidates, key=lambda d: -min(len(d), _PHONE))]


def _roundness(values: np.ndarray) -> np.ndarray:
    """Return the largest round step of which each value is a multiple, or 0."""
    steps = np.zeros(len(values))
    for step in _ROUND:
        steps[values % step == 0] = step
    return steps


def is_long(values: np.ndarray) -> np.ndarray:
    """Mark the whole numbers that have as many significant digits as an identifier."""
    steps = _roundness(values)
    return (steps > 0) & (np.abs(values) >= _LONG * steps)


@dataclass(frozen=True)
class ReleasedNumbers:
    """The sought numbers that a release has, and a sorted sample of all that it has."""

    matches: np.ndarray
    sample: np.ndarray
    thinning: int

    @classmethod
    def of(cls, places: Iterable[np.ndarray], sought: np.ndarray) -> "ReleasedNumbers":
        index, matches, samples, thinning = pd.Index(pd.unique(sought)), [], [], 1
        for place in places:
            values = pd.unique(place[np.isfinite(place)])
            matches.append(values[index.get_indexer(values) >= 0])
            every = len(values) // _MOST_OF_A_PLACE + 1
            samples.append(values[::every])
            thinning = max(thinning, every)
        return cls(np.concatenate(matches), np.unique(np.concatenate(samples)), thinning)

    def copied(self, sought: np.ndarray, per_person: bool, n_searches: int) -> np.ndarray:
        """Mark the numbers that were released, if they are more than chance explains.

        Fresh draws hit a real age as often as they hit the ages next to it. Phone numbers lie too
        far apart for that. A short number may lie on a grid that its digits do not show, such as
        pounds in kilograms, so its step is taken to be the least between two real ones.
        """
        matched, known = np.isin(sought, self.matches), ~np.isnan(sought)
        distinct = np.unique(sought[known])
        if not matched.any():
            return matched
        long, sample = is_long(distinct), self.sample
        smallest_gap = np.diff(distinct).min() if len(distinct) > 1 else np.inf
        steps = _roundness(distinct)
        hidden = np.where(steps > 0, np.minimum(smallest_gap, _COARSER * steps), smallest_gap)
        steps = np.maximum(steps, hidden * ~long)
        for decimals in range(4, 0, -1):  # a few finer numbers must not make the others look exact
            rounded = keys(distinct.round(decimals)) == distinct
            steps[rounded] = np.maximum(steps[rounded], 10.0**-decimals)
        if per_person and long.mean() > 0.5:  # people's numbers may run on, and so lie side by side
            sample = np.setdiff1d(sample, distinct)
        sample = np.concatenate([[-np.inf] * 2, sample, [np.inf] * 2])
        below, above = (np.searchsorted(sample, distinct, side) for side in ("left", "right"))
        second = np.minimum(distinct - sample[below - 2], sample[above + 1] - distinct)
        room = np.minimum(second / 2 / self.thinning, np.abs(distinct)).clip(1e-300)
        with np.errstate(over="ignore"):
            chances = np.minimum(steps / room, 1)
        hit = np.isin(distinct, self.matches)
        # The least likely are judged by themselves too, or likely ones would hide them.
        for tried in (chances < 1, chances < 1e-4):
            if poisson.sf(hit[tried].sum() - 1, chances[tried].sum()) < _BY_CHANCE / n_searches:
                return np.isin(sought, distinct[hit & tried])
        return np.zeros(len(sought), dtype=bool)
