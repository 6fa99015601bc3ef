"""The values that one column of a release may take, and how drawn floats are brought onto them.

A column of times may have a weekly cycle: the share of its times in each hour of the week, or for
dates in each day. `warp` stretches the busy hours and closes the empty ones, so that a smooth model
of the warped times keeps the cycle. Times count steps of ``scale`` seconds on the wall clock.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy.stats import chi2

from .._base.saving import plain
from .._data.kinds import NANOSECONDS, SECOND, Boolean, Category, ColumnType, Number, Time
from .._data.people import count_people
from .._data.tables import numbers

_HOUR, _DAY, _WEEK = 3600, 86_400, 604_800
_SIGNIFICANCE = 1e-3  # the p-value below which an uneven spread over the week is taken to be real
_MIN_COVERAGE = 0.8  # the share of the rows that must fall in hours or days that people share

# A draw beyond a limit comes back inside by this share of its excess. More would thin the tails.
_REFLECTED_SHARE = 0.2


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
