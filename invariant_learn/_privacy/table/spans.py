"""An end that follows its start closely is learned as the distance from it, which so survives."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..._data.kinds import Time
from .column import Column
from .rules.forms import Linear, Rule
from .screening import quantity

_CLOSE_TIMES, _CLOSE_NUMBERS = 0.7, 0.1  # the distance's spread, over that of the end
_LONG = 2 * 86_400  # after so many seconds, an end has hours of its own
_MOST_NARROWED = 0.1  # of a start's range, to leave room for the longest distance


@dataclass(frozen=True)
class Span:
    """The positions of two columns, and what may be released of the distance between them."""

    start: int
    end: int
    distance: Column

    def base(self, starts: np.ndarray, columns: list[Column]) -> np.ndarray:
        """Return the floats of starts on the scale on which the end is learned."""
        start, end = columns[self.start], columns[self.end]
        return (starts if end.cycle is None else start.warp(starts)) * (start.scale / end.scale)


def learn(
    floats: np.ndarray,
    people: np.ndarray,
    least: int,
    columns: list[Column],
    rules: list[Rule],
    plain: Collection[int],
) -> list[Span]:
    """Return spans in an order in which they can be added up, and adjust their columns."""
    spans: list[Span] = []
    ruled = {i for r in rules if not isinstance(r, Linear) or r.relation == "==" for i in r.columns}
    orders = [r.columns for r in rules if isinstance(r, Linear) and r.is_order]
    taken, anchored = set(plain), set(plain)
    for first, last in [*_dates(floats, columns, plain), *(p for p in orders if p[1] not in ruled)]:
        start, end, starts, ends = columns[first], columns[last], floats[:, first], floats[:, last]
        known = ~np.isnan(ends)
        if last in taken or not known.any() or np.isnan(starts[known]).any():
            continue
        lengths = ends - starts * (start.scale / end.scale)
        close = _CLOSE_TIMES if isinstance(end.kind, Time) else _CLOSE_NUMBERS
        if _spread(lengths[known]) >= close * _spread(ends[known]):
            continue
        if end.levels is not None and first not in anchored:
            continue
        if abs(np.nanmedian(lengths)) * end.scale < _LONG or len(np.unique(lengths[known])) <= 32:
            end.cycle = None
        lengths = end.warp(ends) - Span(first, last, end).base(starts, columns)
        distance = quantity(pd.Series(lengths.round(9)), people, least)[0]
        if distance.limits is None:
            continue
        spans.append(Span(first, last, distance))
        taken |= {first, last}
        if first in anchored:
            anchored.add(last)
            _open_up(start, end, distance)
        else:
            _leave_room(start, end, distance)
    return spans


def _dates(floats: np.ndarray, columns: list[Column], plain: Collection[int]) -> list[list[int]]:
    """Pair each date with the one that it follows most closely, starting from the rows' time."""
    clocks = [str(getattr(column.kind, "clock", "")) for column in columns]
    dated = [i for i, c in enumerate(columns) if clocks[i].startswith("datetime") and c.limits]
    seconds = pd.DataFrame({i: floats[:, i] * columns[i].scale for i in dated})
    placed, pairs = [i for i in dated if i in plain], []
    for last in seconds.drop(columns=placed).mean().sort_values().index:
        if placed:
            apart = seconds[placed].sub(seconds[last], axis=0).dropna(how="all").dropna(axis=1)
            pairs += [[int(apart.apply(_spread).idxmin()), last]] if apart.size else []
        placed.append(last)
    return pairs


def _spread(values: np.ndarray) -> float:
    return float(np.ptp(np.quantile(values, [0.05, 0.95])))


def _open_up(start: Column, end: Column, distance: Column) -> None:
    """Let an end follow a start that may not move. The sum of two safe values is safe."""
    assert start.limits
    assert distance.limits
    starts = np.array(start.limits) * (start.scale / end.scale)
    low, high = starts + distance.limits + np.ptp(starts) * np.array([-1, 1])
    end.limits, end.levels = (float(np.floor(low)), float(np.ceil(high))), None


def _leave_room(start: Column, end: Column, distance: Column) -> None:
    """Narrow a start's limits, so that the end's limits cut no distance short."""
    assert start.limits
    assert end.limits
    assert distance.limits
    low, high = (np.array(end.limits) - distance.limits) * (end.scale / start.scale)
    low, high = start.snap(np.array([low]), 1)[0], start.snap(np.array([high]), -1)[0]
    if start.levels is None and high - low > (1 - _MOST_NARROWED) * np.ptp(start.limits):
        start.limits, start.mirrors = (float(low), float(high)), (True, True)
