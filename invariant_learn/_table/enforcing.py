"""Repair drawn rows until each keeps every rule, using only values that may be released.

The rules are applied in turn, for a few passes, each moving the rows that break it. A row that
still breaks one copies the values of another drawn row. No real row is read.
"""

import zlib
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from .._data.kinds import Category
from .column import Column, mirrored
from .rules import Linear, Lookup, Rule, calendar, precision_of

_PASSES = 12  # repairing one rule may break another
_GENTLE_PASSES = 8  # so many leave the fixed columns alone
_TRIAL_ROWS = 512


class ImpossibleRulesError(ValueError):
    """No row within the columns' limits was found that keeps these rules."""

    def __init__(self, rules: Sequence[Rule] = ()) -> None:
        super().__init__("The rules cannot all hold within the columns' limits. Drop one of them.")
        self.rules = rules


def enforce(
    drawn: np.ndarray, columns: list[Column], rules: list[Rule], fixed: Collection[int] = ()
) -> None:
    """Repair rows in place. A rule moves the ``fixed`` columns only where nothing else helps."""
    for connected in _connected_rules(rules, len(columns)):
        broken = _repair_rows(drawn.T, columns, connected, fixed)
        if len(broken):  # these take the values of a row that keeps the rules, but not its gaps
            used, donors = (
                [i for r in connected for i in r.columns],
                np.delete(drawn, broken, axis=0),
            )
            donors = donors[np.argsort(np.isnan(donors[:, used]).sum(1), kind="stable")]
            donors = donors[: len(broken)].T if donors.size else _feasible_rows(columns, connected)
            for i in set(used):
                gaps = np.isnan(drawn[broken, i])
                drawn[broken, i] = np.where(gaps, np.nan, np.resize(donors[i], len(broken)))


def check_feasible(columns: list[Column], rules: list[Rule]) -> None:
    """Raise `ImpossibleRulesError` unless the rules can hold together."""
    for connected in _connected_rules(rules, len(columns)):
        _feasible_rows(columns, connected)


def _feasible_rows(columns: list[Column], rules: list[Rule]) -> np.ndarray:
    """Return values, a row for each column, that keep the rules. Raise if none are found."""
    rng, values = np.random.default_rng(0), np.full((len(columns), _TRIAL_ROWS), np.nan)
    for i in sorted({i for rule in rules for i in rule.columns}):
        low, high = columns[i].limits or (np.nan, np.nan)
        values[i] = columns[i].snap(low + (high - low) * rng.random(_TRIAL_ROWS))
    broken = _repair_rows(values, columns, rules, ())
    if len(broken) == _TRIAL_ROWS:
        raise ImpossibleRulesError(rules)
    return np.delete(values, broken, axis=1)


def _connected_rules(rules: list[Rule], width: int) -> list[list[Rule]]:
    """Split rules into sets that share no column."""
    if not rules:
        return []
    ends = np.array([(rule.columns[0], i) for rule in rules for i in rule.columns]).T
    graph = sparse.coo_array((np.ones(ends.shape[1]), tuple(ends)), shape=(width, width))
    components = connected_components(graph, directed=False)[1]
    by_component: dict[int, list[Rule]] = {}
    for rule in rules:
        by_component.setdefault(components[rule.columns[0]], []).append(rule)
    return list(by_component.values())


def _repair_rows(
    values: np.ndarray, columns: list[Column], rules: list[Rule], fixed: Collection[int]
) -> np.ndarray:
    """Repair values, a row for each column, and return the positions that stay broken."""
    used = sorted({i for rule in rules for i in rule.columns})
    place, active = {column: i for i, column in enumerate(used)}, np.arange(values.shape[1])
    part = values[used]
    repairers = [
        _LinearRepairer(rule, own) if isinstance(rule, Linear) else _LookupRepairer(rule, own)
        for rule, own in ((rule, [columns[i] for i in rule.columns]) for rule in rules)
    ]
    for n_passes in range(_PASSES + 1):  # the last one only looks
        touched = np.zeros(len(active), dtype=bool)
        for rule, repairer in zip(rules, repairers, strict=True):
            at = [place[i] for i in rule.columns]
            broken = np.flatnonzero(repairer.fails(part[at]))
            touched[broken] = True
            if len(broken) and n_passes < _PASSES:
                free = np.array(
                    [i not in fixed or n_passes >= _GENTLE_PASSES for i in rule.columns]
                )
                where = np.ix_(np.array(at), broken)
                part[where] = repairer.repair(part[where], free | ~free.any(), n_passes, part[at])
        active, part = active[touched], part[:, touched]
        values[np.ix_(np.array(used), active)] = part
        if not len(active):
            break
    return active


class _LinearRepairer:
    """Repairs a `Linear` rule."""

    def __init__(self, rule: Linear, columns: list[Column]) -> None:
        self.rule, self.columns, self.is_equality = rule, columns, rule.relation == "=="
        self.slopes = np.array(rule.weights) * [column.scale for column in columns]
        self.lows, self.highs = np.array([c.limits or (np.nan,) * 2 for c in columns], float).T
        self.steps = np.abs(self.slopes) * [column.grid for column in columns]
        self.precision = precision_of(c.kind.dtype for c in columns) / 2 if self.is_equality else 0
        # The parts of a bounded sum that are there must stay under the bound by themselves.
        self.parts = (self.slopes > 0) & (self.lows >= 0)
        self.parts &= not self.is_equality and self.parts.sum() > 1

    def excess(self, values: np.ndarray) -> np.ndarray:
        return self.rule.excess(self._measured(values))

    def fails(self, values: np.ndarray) -> np.ndarray:
        return self.rule.fails(self._measured(values), self.precision)

    def _measured(self, values: np.ndarray) -> list[np.ndarray]:
        measured = (
            column.measured(floats) for column, floats in zip(self.columns, values, strict=True)
        )
        return [
            np.nan_to_num(v) if part else v for v, part in zip(measured, self.parts, strict=True)
        ]

    def repair(
        self, values: np.ndarray, free: np.ndarray, n_passes: int, batch: np.ndarray
    ) -> np.ndarray:
        """Return ``values``, a row for each column, moved so that they keep the rule.

        Only the ``free`` columns move. ``batch`` has all rows under repair, broken or not.
        """
        flags = (self.steps == 1) & (self.slopes == 1) & (self.lows >= 0) & (self.highs <= 1)
        if flags.all() and free.all() and self.rule.bound == 1 and self.rule.relation != "<":
            return _one_flag(values, batch, self.highs, self.is_equality, n_passes)
        is_total = self.is_equality and (self.slopes[1:] < 0).all() and self.slopes[0] > 0
        if is_total and free[0] and n_passes == 0:
            self._move(values, 0, self.excess(values))
        excess = self._required_fall(values)
        if self.rule.relation == "<" or not (self.is_equality or self.steps.min()):
            excess *= 1.1  # a little past it, as real rows do not gather on the bound
        # In proportion to the distance from the lowest value, so that zeros stay zero.
        lows, highs, slopes = self.lows[:, None], self.highs[:, None], self.slopes[:, None]
        room = np.minimum(values - lows, np.where(excess * slopes < 0, highs - values, np.inf))
        room = np.nan_to_num(room * np.abs(slopes)) * free[:, None]
        if self.rule.is_order:  # a narrow column that gave way to a wide one would get wild values
            spreads = np.nan_to_num(pd.DataFrame(batch[:, :_TRIAL_ROWS].T).std()) * np.abs(
                self.slopes
            )
            room = (room > 0) * (spreads[:, None] + 1e-12) ** 2
        for i, share in enumerate(room / room.sum(0).clip(1e-300)):
            self._move(values, i, excess * share)
        for i in np.lexsort((self.lows - self.highs, -self.steps)):  # the finest takes the rest
            if free[i] and (rest := self._required_fall(values)).any():
                self._move(values, i, rest, side=0 if self.is_equality else -np.sign(slopes[i, 0]))
        return values

    def _required_fall(self, values: np.ndarray) -> np.ndarray:
        """Return how far each sum has to fall."""
        excess = self.excess(values)
        if not self.is_equality:
            smallest_step = self.steps.min() or 1e-6 * np.nanmin(self.highs - self.lows, initial=1)
            excess = np.maximum(excess + smallest_step * (self.rule.relation == "<"), smallest_step)
        return np.where(self.fails(values), excess, 0)

    def _move(self, values: np.ndarray, i: int, fall: np.ndarray, side: int = 0) -> None:
        moved = self.columns[i].snap(values[i] - fall / self.slopes[i], side)
        np.copyto(values[i], moved, where=fall != 0)


def _one_flag(
    values: np.ndarray, batch: np.ndarray, highs: np.ndarray, needs_one: bool, n_passes: int
) -> np.ndarray:
    """Leave one flag on in each row, so that the batch keeps as many of each as were drawn."""
    rng = np.random.default_rng([zlib.crc32(batch.tobytes()), n_passes])
    if not needs_one:
        chosen = (np.nan_to_num(values) * rng.random(values.shape)).argmax(0)
    else:
        wanted = values.sum(1) + 1e-3 * np.nansum(batch, 1) + 1e-9 * highs + 1e-300
        edges = wanted.cumsum() / wanted.sum()
        spots = (rng.permutation(values.shape[1]) + rng.random()) / values.shape[1]
        chosen = np.searchsorted(edges[:-1], spots, "right")
    return np.where(np.isnan(values), np.nan, np.arange(len(values))[:, None] == chosen)


class _LookupRepairer:
    """Repairs a `Lookup`. A key that has no entry moves into the nearest one."""

    def __init__(self, rule: Lookup, columns: list[Column]) -> None:
        self.part, (self.key, value) = rule.part, columns
        lows, highs = np.array(rule.lows), np.array(rule.highs)
        if not rule.part:
            lows, highs = _floats(self.key, rule.lows, 1), _floats(self.key, rule.highs, -1)
        values = _floats(value, rule.values, 0)
        usable = np.flatnonzero((lows <= highs) & ~np.isnan(values))
        if not len(usable):
            raise ImpossibleRulesError([rule])
        usable = usable[np.argsort(lows[usable])]
        self.lows, self.highs, self.values = lows[usable], highs[usable], values[usable]

    def _nearest(self, keys: np.ndarray) -> np.ndarray:
        keys = calendar(keys * self.key.scale, self.part) if self.part else keys
        return np.searchsorted(self.highs[:-1] / 2 + self.lows[1:] / 2, keys)

    def fails(self, values: np.ndarray) -> np.ndarray:
        keys, entries = values[0], self._nearest(values[0])
        outside = ((keys < self.lows[entries]) | (keys > self.highs[entries])) & (not self.part)
        return (outside | (values[1] != self.values[entries])) & ~np.isnan(values).any(0)

    def repair(
        self, values: np.ndarray, free: np.ndarray, n_passes: int, batch: np.ndarray
    ) -> np.ndarray:
        keys, entries = values[0], self._nearest(values[0])
        if not self.part and free[0] and (not free[1] or n_passes % 3 == 2):  # another rule set it
            for value in np.intersect1d(values[1], self.values):
                own, rows = np.flatnonzero(self.values == value), values[1] == value
                entries[rows] = own[(entries[rows] + np.arange(rows.sum())) % len(own)]
        if not self.part and free[0]:
            lows, highs = self.lows[entries], self.highs[entries]
            keys = self.key.snap(mirrored(keys, lows, highs)).clip(lows, highs)
        return np.array([keys, self.values[entries]])


def _floats(column: Column, entries: list, side: int) -> np.ndarray:
    """Return a lookup's entries as a column's floats, or NaN for one that is not released."""
    if isinstance(column.kind, Category):
        positions = {name: position for position, name in enumerate(column.kind.names)}
        return np.array([positions.get(name, np.nan) for name in entries], dtype=float)
    floats = np.array(entries, dtype=float) / column.scale - getattr(column.kind, "origin", 0)
    return column.snap(floats, side)
