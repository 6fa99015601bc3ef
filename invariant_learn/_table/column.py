"""The values that one column of a release may take."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri
from scipy.stats import chi2

from .._base.saving import plain
from .._data.kinds import NANOSECONDS, SECOND, Boolean, Category, ColumnType, Number, Time
from .._data.people import clipping_bounds, count_people, has_people
from .._data.tables import numbers

# --- Keep the hours of the day and the days of the week at which times fall.
#
# A cycle is the share of the times in each hour of the week, or for dates in each day. `warp`
# stretches the busy ones and closes the empty ones, so a smooth model of the warped times has them
# right. Times are counts of a step of ``scale`` seconds, on the wall clock.

_HOUR, _DAY, _WEEK = 3600, 86_400, 604_800
_CHANCE = 1e-3  # below this, an uneven spread is taken to be real
_COVERED = 0.8  # of the rows, by hours or days that several people share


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
        uneven = chi2.sf(counts.var() * size / counts.mean(), size - 1) < _CHANCE
        backed = counts * (count_people(slots, people, size) >= min_people)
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


# --- One column's distribution, with several people behind every part of it.
#
# It is held as a curve from a standard normal to the column's values: an array of two rows, for
# ``np.interp``. A value that many share, such as a pile at zero, is a flat stretch of the curve.

EDGE = 5.0  # the curves end this many standard deviations out
_PILE = 0.01  # the share of the rows from which a value is kept exactly
_FAR = 10  # usual gaps between values
_FEW_VALUES = 32  # up to so many, each is kept exactly
_CUTS = np.array([0.003, 0.01, 0.025, *np.linspace(0.05, 0.95, 19), 0.975, 0.99, 0.997])


def learn_marginal(
    values: np.ndarray, people: np.ndarray, weights: np.ndarray, min_people: int, discrete: bool
) -> np.ndarray | None:
    """Return the curve, or None if fewer than ``min_people`` people have any value."""
    order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
    values, people, weights = values[order], people[order], weights[order]
    new = np.diff(values, prepend=np.nan) != 0
    distinct, codes = values[new], new.cumsum() - 1
    mass = np.bincount(codes, weights)
    piled = count_people(codes, people, len(distinct)) >= min_people
    if not discrete and len(distinct) > _FEW_VALUES and piled.any():
        piled &= (mass >= _PILE * mass.sum()) | _stand_out(distinct, np.bincount(codes))
    rest = ~piled[codes]
    spread = None if discrete else _spread(values[rest], people[rest], weights[rest], min_people)
    if spread is None and not piled.any():
        return None
    return _merge(distinct[piled], mass[piled], spread, weights[rest].sum())


def _stand_out(distinct: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Mark the values that are far commoner than their neighbours, or lie far from both."""
    around = np.convolve(np.pad(counts, 2, "reflect"), [0.25, 0.25, 0, 0.25, 0.25], "valid")
    gaps = np.diff(distinct, prepend=-np.inf, append=np.inf)
    return (counts >= 3 * around + 2) | (np.minimum(gaps[1:], gaps[:-1]) > _FAR * np.median(gaps))


def _spread(
    ordered: np.ndarray, people: np.ndarray, weights: np.ndarray, min_people: int
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return some values, and the share of the rows below each. Between two are several people."""
    limits = clipping_bounds(ordered, people, min_people)
    if limits is None:
        return None
    low, high = limits
    if low == high:
        return np.array([low, low]), np.array([0.0, 1.0])
    below = np.concatenate([[0], weights.cumsum() / weights.sum()])
    first, last = np.searchsorted(ordered, low), np.searchsorted(ordered, high, "right")
    ends = np.searchsorted(below, _CUTS)
    changes = np.flatnonzero(np.diff(people, append=-1)) + 1
    if 4 * len(changes) < len(people):  # each has nearly one value, and a bend there would show it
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
    return points, below[[*cuts, last]]


def _with_tails(points: np.ndarray, z: np.ndarray) -> np.ndarray:
    """Add two ends that no row gives away: they continue the slope, as a normal's tails would."""
    ends, middle = points[[0, -1]], np.interp(z[[0, -1]].mean(), z, points)
    slopes = np.abs(ends - middle) / max((z[-1] - z[0]) / 2, 0.5)
    low, high = ends + slopes * (np.array([-EDGE, EDGE]) - z[[0, -1]])
    return np.concatenate([[low], points, [high]])


def _probit(shares: np.ndarray) -> np.ndarray:
    return ndtri(shares.clip(0, 1)).clip(-EDGE, EDGE)


def _merge(
    piles: np.ndarray,
    mass: np.ndarray,
    spread: tuple[np.ndarray, np.ndarray] | None,
    spread_mass: float,
) -> np.ndarray:
    """Return the curve of a mixture of exact values and a spread."""
    points, before, after = piles, np.zeros(len(piles)), np.zeros(len(piles))
    piled = np.concatenate([[0], mass.cumsum()])
    if spread is not None:
        inner, below = spread[0], spread[1] * spread_mass
        z = _probit((below + piled[np.searchsorted(piles, inner)]) / (spread_mass + piled[-1]))
        inner, below = _with_tails(inner, z), np.concatenate([[0], below, [spread_mass]])
        before = np.concatenate([np.interp(piles, inner, below), below])
        points, after = np.concatenate([piles, inner]), before.copy()
    before += piled[np.searchsorted(piles, points)]
    after += piled[np.searchsorted(piles, points, "right")]
    shares, values = np.concatenate([before, after]) / after.max(), np.tile(points, 2)
    points = np.unique(shares + 1j * values)  # sorts pairs, and far quicker than along an axis
    return np.vstack([_probit(points.real), np.sort(points.imag)])


def normal_scores(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the mean of the standard normal over each value's share of the rows, 0 if missing."""
    present, found = ~np.isnan(values), np.zeros(len(values))
    if present.any():
        codes = np.unique(values[present], return_inverse=True)[1]
        mass = np.bincount(codes, weights[present]) / weights[present].sum()
        density = np.exp(-(ndtri(mass.cumsum()[:-1]) ** 2) / 2) / np.sqrt(2 * np.pi)
        found[present] = (-np.diff(density, prepend=0, append=0) / mass)[codes]
    return found


_FOLD = 0.2  # of its excess, a draw beyond a limit comes back inside. More would thin the tails


@dataclass
class Column:
    """What may be released of one column."""

    kind: ColumnType
    limits: tuple[float, float] | None = None  # None if no value may be released
    levels: np.ndarray | None = None  # the only numbers that it takes, if they are few
    has_gaps: bool = False
    about_row: bool = False  # False for what describes the person, or is an identifier
    decimals: int | None = None  # of numbers that are not whole, if they are rounded
    mirrors: tuple[bool, bool] = (False, False)  # at which limits no pile may form
    cycle: np.ndarray | None = None  # how its times are spread over the week, see `cycles`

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
        """What one of its floats counts in a rule: for times, so many seconds."""
        return self.kind.step / SECOND if isinstance(self.kind, Time) else 1.0

    def measured(self, values: np.ndarray) -> np.ndarray:
        """Return its floats as rules read them."""
        if not isinstance(self.kind, Time):
            return values + origin if (origin := getattr(self.kind, "origin", 0)) else values
        if getattr(pd.api.types.pandas_dtype(self.kind.clock), "tz", None) is None:
            return values * self.scale
        return numbers(self.kind.decode(values).to_frame())[:, 0]

    def warp(self, values: np.ndarray) -> np.ndarray:
        """Return its floats as a model learns them."""
        return values if self.cycle is None else warp(values, self.cycle, self.scale)

    def settle(self, drawn: np.ndarray) -> np.ndarray:
        """Undo `warp` for drawn floats, and bring them onto values that may be released."""
        if self.limits is not None and any(self.mirrors):
            low, high = self.warp(np.array(self.limits, dtype=float))
            beyond = ((drawn < low) & self.mirrors[0]) | ((drawn > high) & self.mirrors[1])
            drawn = drawn.copy()
            ends = drawn[beyond].clip(low, high)
            drawn[beyond] = mirrored(ends + _FOLD * (drawn[beyond] - ends), low, high)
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
    """Fold values back between two limits, which unlike clipping leaves no pile on them."""
    width = np.maximum(high - low, 1e-300)
    folded = low + np.abs((values - high) % (2 * width) - width)
    return np.where((values < low) | (values > high), folded, values)
