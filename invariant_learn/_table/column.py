"""One column of a release: the values that it may take, and the estimate of its distribution.

A column of times may have a weekly cycle: the share of its times in each hour of the week, or for
dates in each day. `warp` stretches the busy hours and closes the empty ones, so that a smooth model
of the warped times keeps the cycle. Times count steps of ``scale`` seconds on the wall clock.

A distribution is a quantile function of a standard normal, called a curve: two rows, of normal
scores and the column's values, for ``np.interp``. It mixes point masses, such as the zeros of a
count, which are flat stretches of the curve, with a continuous part that is linear between knots.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri
from scipy.stats import chi2

from .._base.saving import plain
from .._data.kinds import NANOSECONDS, SECOND, Boolean, Category, ColumnType, Number, Time
from .._data.people import clipping_bounds, count_people, has_people
from .._data.tables import numbers

_HOUR, _DAY, _WEEK = 3600, 86_400, 604_800
_SIGNIFICANCE = 1e-3  # the p-value below which an uneven spread over the week is taken to be real
_MIN_COVERAGE = 0.8  # the share of the rows that must fall in hours or days that people share

# A draw beyond a limit comes back inside by this share of its excess. More would thin the tails.
_REFLECTED_SHARE = 0.2
EDGE = 5.0  # the curves end this many standard deviations out
_MIN_POINT_MASS = 0.01  # the share of the rows from which a value is kept exactly
_ISOLATED = 10  # a value so many median gaps from both its neighbours is kept exactly
_HEAVY_TAIL = 0.1  # of the rows
_FEW_VALUES = 32  # up to so many, each is kept exactly
_KNOT_QUANTILES = np.array([0.003, 0.01, 0.025, *np.linspace(0.05, 0.95, 19), 0.975, 0.99, 0.997])


@dataclass
class Column:
    """What may be released of one column. ``kind`` converts its values to floats and back."""

    kind: ColumnType
    limits: tuple[float, float] | None = None  # None if no value may be released
    levels: np.ndarray | None = None  # the only numbers that it takes, if they are few
    has_gaps: bool = False
    about_row: bool = False  # False if it is constant for a person, or an identifier
    decimals: int | None = None  # of numbers that are not whole, if they are rounded
    mirrors: tuple[bool, bool] = (False, False)  # reflect at the low, high limit? Else clip
    cycle: np.ndarray | None = None  # the share of its times in each hour or day of the week
    suppressed: str = ""  # what was left out of it, in words that give no value away

    _added: ClassVar = {"suppressed": ""}

    @property
    def whole(self) -> bool:
        """Whether its floats are whole numbers."""
        return not isinstance(self.kind, Number) or self.kind.whole

    @property
    def grid(self) -> float:
        """The distance between neighbouring floats that it can take, or 0."""
        return 1.0 if self.whole else 0.0 if self.decimals is None else 10.0**-self.decimals

    @property
    def scale(self) -> float:
        """The seconds in one step of a column of times, and 1 for any other column."""
        return self.kind.step / SECOND if isinstance(self.kind, Time) else 1.0

    def measured(self, values: np.ndarray) -> np.ndarray:
        """Return its floats in the units of a rule: numbers as they are, and times in seconds."""
        if not isinstance(self.kind, Time):
            return values + origin if (origin := getattr(self.kind, "origin", 0)) else values
        if getattr(pd.api.types.pandas_dtype(self.kind.clock), "tz", None) is None:
            return values * self.scale
        return numbers(self.kind.decode(values).to_frame())[:, 0]

    def warp(self, values: np.ndarray) -> np.ndarray:
        """Return its floats on the scale that a model learns, with any weekly cycle evened out."""
        return values if self.cycle is None else warp(values, self.cycle, self.scale)

    def postprocess(self, drawn: np.ndarray) -> np.ndarray:
        """Undo `warp` for drawn floats, and bring them onto values that may be released."""
        if self.limits is not None and any(self.mirrors):
            low, high = self.warp(np.array(self.limits, dtype=float))
            beyond = ((drawn < low) & self.mirrors[0]) | ((drawn > high) & self.mirrors[1])
            drawn = drawn.copy()
            ends = drawn[beyond].clip(low, high)
            drawn[beyond] = mirrored(ends + _REFLECTED_SHARE * (drawn[beyond] - ends), low, high)
        if self.cycle is not None:
            drawn = unwarp(drawn, self.cycle, self.scale)
        return self.snap(drawn)

    def snap(self, values: np.ndarray, side: int = 0) -> np.ndarray:
        """Return the nearest values that may be released, or the next above (1) or below (-1)."""
        values = values.clip(*(self.limits or (np.nan, np.nan)))
        if (levels := self.levels) is not None:
            edges = levels[:-1] + np.diff(levels) * (0.5 - 0.499 * side)
            return np.where(np.isnan(values), np.nan, levels[np.searchsorted(edges, values)])
        if not self.grid:
            return values
        return (values + 0.499 * side * self.grid).round(self.decimals or 0) + 0.0

    @staticmethod
    def upgraded(saved: dict[str, Any], version: int) -> dict[str, Any]:
        """Format 2 held the fields of every kind in one dict."""
        if version > 2:
            return saved
        name, dtype = saved["kind"], saved["dtype"]
        kind: ColumnType = (Boolean if name == "boolean" else Number)(
            dtype, saved["whole"], saved["origin"]
        )
        if name == "text":
            kind = Category(dtype, saved["values"], saved["names"], saved["ordered"])
        elif "step" in saved:
            inside = ", ".join(filter(None, [saved["unit"], saved["zone"]]))
            clock = f"{'timedelta64' if name == 'duration' else 'datetime64'}[{inside}]"
            kind = Time(
                dtype, clock, name == "date", saved["step"] * NANOSECONDS[saved["unit"]], True
            )
        kept = {key: saved[key] for key in ("limits", "levels", "has_gaps", "about_row")}
        added = {"decimals": None, "mirrors": (False, False), "cycle": None}
        return kept | added | {"kind": plain(ColumnType, kind)}


def mirrored(values: np.ndarray, low: Any, high: Any) -> np.ndarray:
    """Reflect values back between two limits. Unlike clipping, this puts no mass on a limit."""
    width = np.maximum(high - low, 1e-300)
    folded = low + np.abs((values - high) % (2 * width) - width)
    return np.where((values < low) | (values > high), folded, values)


def learn_cycle(
    values: np.ndarray, scale: float, people: np.ndarray, min_people: int
) -> np.ndarray | None:
    """Return the cycle of times, or None if they are even over the week or span too little."""
    present = ~np.isnan(values)
    seconds, people = values[present] * scale, people[present]
    shares = np.ones(1)
    for unit, size in [(_DAY, 7), (_HOUR, 24)][: 1 if scale >= _DAY else 2]:
        slots = (seconds // unit % size).astype(int)
        counts = np.bincount(slots, minlength=size)
        uneven = chi2.sf(counts.var() * size / counts.mean(), size - 1) < _SIGNIFICANCE
        shared_counts = counts * (count_people(slots, people, size) >= min_people)
        repeats = np.ptp(seconds) > 1.5 * unit * size
        kept = uneven and repeats and shared_counts.sum() > _MIN_COVERAGE * len(slots)
        weights = shared_counts if kept else np.ones(size)
        shares = np.outer(shares, weights / weights.sum()).ravel()
    return shares if np.ptp(shares) > 0 else None


def warp(values: np.ndarray, cycle: np.ndarray, scale: float) -> np.ndarray:
    """Return times on a scale where each hour or day is as long as its share of the cycle."""
    week, edges = _WEEK / scale, np.append(0, cycle.cumsum())
    weeks, rest = np.divmod(values + 0.5, week)
    return (weeks + np.interp(rest, np.linspace(0, week, len(edges)), edges)) * week


def unwarp(values: np.ndarray, cycle: np.ndarray, scale: float) -> np.ndarray:
    """Undo `warp`, and round down to whole steps."""
    week, used = _WEEK / scale, np.flatnonzero(cycle)
    weeks, rest = np.divmod(values / week, 1)
    starts = (cycle.cumsum() - cycle)[used]
    slots = (np.searchsorted(starts, rest, "right") - 1).clip(0)
    inside = ((rest - starts[slots]) / cycle[used[slots]]).clip(0, 1 - 1e-9)
    return weeks * week + np.floor((used[slots] + inside) * (week / len(cycle)))


def learn_marginal(
    values: np.ndarray, people: np.ndarray, weights: np.ndarray, min_people: int, discrete: bool
) -> np.ndarray | None:
    """Return the curve, or None if fewer than ``min_people`` people have any value."""
    order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
    values, people, weights = values[order], people[order], weights[order]
    new = np.diff(values, prepend=np.nan) != 0
    distinct, codes = values[new], new.cumsum() - 1
    mass = np.bincount(codes, weights)
    is_point_mass = count_people(codes, people, len(distinct)) >= min_people
    if not discrete and len(distinct) > _FEW_VALUES and is_point_mass.any():
        is_point_mass &= (mass >= _MIN_POINT_MASS * mass.sum()) | _stand_out(
            distinct, np.bincount(codes)
        )
    rest = ~is_point_mass[codes]
    continuous = (
        None
        if discrete
        else _continuous_part(values[rest], people[rest], weights[rest], min_people)
    )
    if continuous is None and not is_point_mass.any():
        return None
    return _mixture_curve(
        distinct[is_point_mass], mass[is_point_mass], continuous, weights[rest].sum()
    )


def normal_scores(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the mean of the standard normal over each value's share of the rows, 0 if missing."""
    present, scores = ~np.isnan(values), np.zeros(len(values))
    if present.any():
        codes = np.unique(values[present], return_inverse=True)[1]
        mass = np.bincount(codes, weights[present]) / weights[present].sum()
        density = np.exp(-(ndtri(mass.cumsum()[:-1]) ** 2) / 2) / np.sqrt(2 * np.pi)
        scores[present] = (-np.diff(density, prepend=0, append=0) / mass)[codes]
    return scores


def _stand_out(distinct: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Mark the values that are far commoner than their neighbours, or lie far from both."""
    around = np.convolve(np.pad(counts, 2, "reflect"), [0.25, 0.25, 0, 0.25, 0.25], "valid")
    gaps = np.diff(distinct, prepend=-np.inf, append=np.inf)
    return (counts >= 3 * around + 2) | (
        np.minimum(gaps[1:], gaps[:-1]) > _ISOLATED * np.median(gaps)
    )


def _continuous_part(
    ordered: np.ndarray, people: np.ndarray, weights: np.ndarray, min_people: int
) -> np.ndarray | None:
    """Return knots, the share of the rows below each, and the `_tail_depth` of the first and last.

    Several people lie between two knots.
    """
    limits = clipping_bounds(ordered, people, min_people)
    if limits is None:
        return None
    low, high = limits
    below = np.concatenate([[0], weights.cumsum() / weights.sum()])
    first, last = np.searchsorted(ordered, low), np.searchsorted(ordered, high, "right")
    depths = (
        _tail_depth(
            low - ordered[:first], weights[:first], people[:first], below[first], min_people
        ),
        _tail_depth(
            ordered[last:] - high, weights[last:], people[last:], 1 - below[last], min_people
        ),
    )
    if low == high:
        shares = below[[first, last]] if np.isfinite(depths).all() else [0.0, 1.0]
        return np.array([[low, low], shares, depths if np.isfinite(depths).all() else [np.nan] * 2])
    ends = np.searchsorted(below, _KNOT_QUANTILES)
    changes = np.flatnonzero(np.diff(people, append=-1)) + 1
    if 4 * len(changes) < len(people):  # people hardly overlap: a knot must not mark one of them
        ends = changes[np.searchsorted(changes, ends).clip(max=len(changes) - 1)]
    ends = np.searchsorted(ordered, ordered[ends - 1], "right")
    cuts = [first]
    for end in ends[(ends > first) & (ends < last)].tolist():
        if has_people(people[cuts[-1] : end], min_people):
            cuts.append(end)
    while len(cuts) > 1 and not has_people(people[cuts[-1] : last], min_people):
        cuts.pop()
    inner = np.array(cuts[1:], dtype=int)
    points = np.concatenate([[low], ordered[inner - 1] / 2 + ordered[inner] / 2, [high]])
    return np.array([points, below[[*cuts, last]], [depths[0], *[np.nan] * len(inner), depths[1]]])


def _tail_depth(
    beyond: np.ndarray, weights: np.ndarray, people: np.ndarray, share: float, min_people: int
) -> float:
    """Return how far beyond a limit its tail lies on average, or NaN if that must not be used.

    With few people who hardly overlap, most rows lie beyond the limits, and the slope between the
    knots says little of them. The mean is that of several people, of whom none counts for more
    than twice the median one.
    """
    if share < _HEAVY_TAIL or not has_people(people, min_people):
        return np.nan
    person = np.unique(people, return_inverse=True)[1]
    mass = np.bincount(person, weights)
    means = np.bincount(person, weights * beyond) / mass
    return float(np.average(np.minimum(means, 2 * np.median(means)), weights=mass))


def _mixture_curve(
    atoms: np.ndarray,
    mass: np.ndarray,
    continuous: np.ndarray | None,
    continuous_mass: float,
) -> np.ndarray:
    """Return the curve of point masses at ``atoms``, mixed with a `_continuous_part`."""
    points, before, after = atoms, np.zeros(len(atoms)), np.zeros(len(atoms))
    mass_below = np.concatenate([[0], mass.cumsum()])
    if continuous is not None:
        inner, below = continuous[0], continuous[1] * continuous_mass
        z = _probit(
            (below + mass_below[np.searchsorted(atoms, inner)]) / (continuous_mass + mass_below[-1])
        )
        inner, below = (
            _with_tails(inner, z, continuous[2][[0, -1]]),
            np.concatenate([[0], below, [continuous_mass]]),
        )
        before = np.concatenate([np.interp(atoms, inner, below), below])
        points, after = np.concatenate([atoms, inner]), before.copy()
    before += mass_below[np.searchsorted(atoms, points)]
    after += mass_below[np.searchsorted(atoms, points, "right")]
    shares, values = np.concatenate([before, after]) / after.max(), np.tile(points, 2)
    points = np.unique(shares + 1j * values)  # sorts pairs, and far quicker than along an axis
    return np.vstack([_probit(points.real), np.sort(points.imag)])


def _with_tails(points: np.ndarray, z: np.ndarray, depths: np.ndarray) -> np.ndarray:
    """Add two outer knots for a normal's tails: of these mean depths, or else of the same slope."""
    ends, middle = points[[0, -1]], np.interp(z[[0, -1]].mean(), z, points)
    slopes = np.abs(ends - middle) / max((z[-1] - z[0]) / 2, 0.5)
    inward = z[[0, -1]] * [1, -1]
    normal_depths = np.exp(-(inward**2) / 2) / np.sqrt(2 * np.pi) / ndtr(inward) + inward
    slopes = np.where(np.isnan(depths), slopes, depths / normal_depths)
    low, high = ends + slopes * (np.array([-EDGE, EDGE]) - z[[0, -1]])
    return np.concatenate([[low], points, [high]])


def _probit(shares: np.ndarray) -> np.ndarray:
    return ndtri(shares.clip(0, 1)).clip(-EDGE, EDGE)
