"""Model an end column as its start plus a duration, to preserve durations.

A stay of three days is a tiny difference between two dates that range over years. A model of the
two dates would lose it, so the model gets the start and the difference instead.
"""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from .._data.kinds import Time
from .column import Column
from .rules import Linear, Rule
from .screening import screen_quantity

# An end is modelled as a duration if the duration's spread is under this share of the end's own.
_CLOSE_TIMES, _CLOSE_NUMBERS = 0.7, 0.1
_LONG = 2 * 86_400  # seconds. After a longer duration, an end keeps its own weekly cycle
_MAX_NARROWING = 0.1  # the share of a start's range that may be given up to fit the durations


@dataclass(frozen=True)
class Span:
    """The positions of a start and an end column, and what may be released of their difference."""

    start: int
    end: int
    distance: Column

    def base(self, starts: np.ndarray, columns: list[Column]) -> np.ndarray:
        """Return the floats of starts on the scale on which the end is learned."""
        start, end = columns[self.start], columns[self.end]
        return (starts if end.cycle is None else start.warp(starts)) * (start.scale / end.scale)


def learn_spans(
    floats: np.ndarray,
    people: np.ndarray,
    min_people: int,
    columns: list[Column],
    rules: list[Rule],
    as_is: Collection[int],
) -> list[Span]:
    """Return the spans, each after any span that ends at its start, and adjust their columns.

    Candidates are pairs of dates, and columns that a rule puts in order. A column in ``as_is`` may
    be a start but never an end, and its limits stay as they are.
    """
    spans: list[Span] = []
    determined = {
        i for r in rules if not isinstance(r, Linear) or r.relation == "==" for i in r.columns
    }
    orders = [r.columns for r in rules if isinstance(r, Linear) and r.is_order]
    taken, anchored = set(as_is), set(as_is)
    for first, last in [
        *_date_pairs(floats, columns, as_is),
        *(p for p in orders if p[1] not in determined),
    ]:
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
        distance = screen_quantity(pd.Series(lengths.round(9)), people, min_people)[0]
        if distance.limits is None:
            continue
        spans.append(Span(first, last, distance))
        taken |= {first, last}
        if first in anchored:
            anchored.add(last)
            _widen_end(start, end, distance)
        else:
            _narrow_start(start, end, distance)
    return spans


def _date_pairs(
    floats: np.ndarray, columns: list[Column], as_is: Collection[int]
) -> list[list[int]]:
    """Pair each date with the one that it follows most closely, starting from the rows' time."""
    clocks = [str(getattr(column.kind, "clock", "")) for column in columns]
    dated = [i for i, c in enumerate(columns) if clocks[i].startswith("datetime") and c.limits]
    seconds = pd.DataFrame({i: floats[:, i] * columns[i].scale for i in dated})
    placed, pairs = [i for i in dated if i in as_is], []
    for last in seconds.drop(columns=placed).mean().sort_values().index:
        if placed:
            apart = seconds[placed].sub(seconds[last], axis=0).dropna(how="all").dropna(axis=1)
            pairs += [[int(apart.apply(_spread).idxmin()), last]] if apart.size else []
        placed.append(last)
    return pairs


def _spread(values: np.ndarray) -> float:
    return float(np.ptp(np.quantile(values, [0.05, 0.95])))


def _widen_end(start: Column, end: Column, distance: Column) -> None:
    """Widen an end's limits to fit a fixed start. A sum of two safe values is safe."""
    assert start.limits
    assert distance.limits
    starts = np.array(start.limits) * (start.scale / end.scale)
    low, high = starts + distance.limits + np.ptp(starts) * np.array([-1, 1])
    end.limits, end.levels = (float(np.floor(low)), float(np.ceil(high))), None


def _narrow_start(start: Column, end: Column, distance: Column) -> None:
    """Narrow a start's limits, so that the end's limits cut no distance short."""
    assert start.limits
    assert end.limits
    assert distance.limits
    low, high = (np.array(end.limits) - distance.limits) * (end.scale / start.scale)
    low, high = start.snap(np.array([low]), 1)[0], start.snap(np.array([high]), -1)[0]
    if start.levels is None and high - low > (1 - _MAX_NARROWING) * np.ptp(start.limits):
        start.limits, start.mirrors = (float(low), float(high)), (True, True)
