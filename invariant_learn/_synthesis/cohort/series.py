"""A person's rows in the order of time: their sums, means and lags, and the rules across them.

The rules are a value that ends the rows, a running total, and a baseline. One is kept if every
real person keeps it, and chance does not explain that. The columns are floats as the schema encodes
them, in rows that are in order of person and time.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ..._data.kinds import Category
from ..._table.schema import ReleaseSchema

# Of a very long series, a fit reads at most so many rows, in runs of consecutive ones.
_LONGEST, _WINDOW = 768, 64
FALLS, RISES, ENDS, BASELINE = "never falls", "never rises", "ends", "baseline"
_TEXT = re.compile(r".+ never (falls|rises)|nothing after .+|.+ == first\(.+\)")
_BY_CHANCE = np.log(1e-4)
_MOST_LEVELS = 12  # of a column in which a value may end the rows


@dataclass(frozen=True)
class Series:
    """The layout of sorted rows: ``lengths`` has each person's number of rows, at least 1."""

    lengths: np.ndarray

    @cached_property
    def starts(self) -> np.ndarray:
        """The position of each person's first row."""
        return self.lengths.cumsum() - self.lengths

    @cached_property
    def people(self) -> np.ndarray:
        """The person of each row."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @cached_property
    def index(self) -> np.ndarray:
        """How many earlier rows each row's person has."""
        return np.arange(len(self.people)) - self.starts[self.people]

    @cached_property
    def _members(self) -> sparse.csr_array:
        n_rows = len(self.people)
        ones, ends = np.ones(n_rows, dtype=np.float32), np.append(self.starts, n_rows)
        return sparse.csr_array((ones, np.arange(n_rows), ends), (len(self.lengths), n_rows))

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Return each person's sum of each column, without the missing values."""
        return self._members @ np.where(np.isnan(values), 0, values)

    def counts(self, values: np.ndarray) -> np.ndarray:
        return self._members @ ~np.isnan(values)

    def means(self, values: np.ndarray) -> np.ndarray:
        counts = self.counts(values)
        return self.sums(values) / np.where(counts > 0, counts, np.nan)

    def firsts(self, values: np.ndarray) -> np.ndarray:
        """Return each person's first value of each column that is not missing."""
        return pd.DataFrame(values).groupby(self.people).first().to_numpy(copy=True)

    def keep(self, kept: np.ndarray) -> "Series":
        """Return the layout of the rows that a mask keeps."""
        return Series(np.bincount(self.people[kept]))

    def visits(self, times: np.ndarray | None) -> np.ndarray:
        """Number the rows' visits, over all people. Without times, each row is one."""
        is_new = (
            np.ones(len(self.people), dtype=bool) if times is None else times != self.before(times)
        )
        return is_new.cumsum() - 1

    def centred(self, values: np.ndarray) -> np.ndarray:
        """Return the values minus their person's mean."""
        return values - self.means(values)[self.people]

    def before(self, values: np.ndarray) -> np.ndarray:
        """Return the values of the person's row before, and NaN for their first."""
        moved = np.roll(values, 1, axis=0)
        moved[self.starts] = np.nan
        return moved

    def steps(self) -> Iterator[np.ndarray]:
        """Yield the positions of everybody's first row, then of their second, and so on.

        People are in order of falling length, so each step's people begin the step before.
        """
        order = np.argsort(-self.lengths, kind="stable")
        starts, ends = self.starts[order], -self.lengths[order]
        for step in range(self.lengths.max()):
            yield starts[: np.searchsorted(ends, -step)] + step

    def thinned(self, most_rows: int, min_people: int, rng: np.random.Generator) -> np.ndarray:
        """Sample about ``most_rows`` positions: random people, and runs of a long one's rows."""
        if self.lengths.sum() <= most_rows:
            return np.arange(self.lengths.sum())
        shortest = min(256, most_rows // max(100, 2 * min_people) + 1)
        longest = int(np.clip(most_rows // len(self.lengths), shortest, _LONGEST))
        order = rng.permutation(len(self.lengths))
        sizes = np.minimum(self.lengths[order], longest)
        positions = []
        for person in np.sort(order[sizes.cumsum() - sizes < most_rows]):
            rows = np.arange(self.lengths[person])
            if len(rows) > longest:
                runs = np.arange(-(-len(rows) // _WINDOW))
                kept = rng.choice(runs, max(1, longest // _WINDOW), replace=False)
                rows = rows[np.isin(rows // _WINDOW, kept)]
            positions.append(self.starts[person] + rows)
        return np.concatenate(positions)


@dataclass(frozen=True)
class SeriesRule:
    """``other`` is the value that ends the rows, or the constant column that is the baseline."""

    kind: str
    column: int
    other: float = 0.0
    label: str = ""  # the ending value, as the user knows it
    whole_visit: bool = False  # whether the rows end only after all of that visit's

    def text(self, names: list[Any]) -> str:
        name = names[self.column]
        if self.kind == ENDS:
            return f"nothing after {name} == {self.label}"
        if self.kind == BASELINE:
            return f"{names[int(self.other)]} == first({name})"
        return f"{name} {self.kind}"


def is_series_rule(rule: Any) -> bool:
    return isinstance(rule, str) and bool(_TEXT.fullmatch(rule))


def series_rules(
    schema: ReleaseSchema,
    floats: np.ndarray,
    series: Series,
    time: int | None,
    varying: list[int],
    constants: list[int],
    min_people: int,
) -> Iterator[tuple[SeriesRule, bool]]:
    """Yield each rule that the real rows keep, and whether that is more than chance."""
    columns = [i for i, column in enumerate(schema.columns) if column.limits is not None]
    is_last = series.index == series.lengths[series.people] - 1
    visits = series.visits(None if time is None else floats[:, time])
    in_last_visit = visits == visits[is_last][series.people]
    n_visits, firsts = visits[is_last] - visits[series.starts] + 1, series.firsts(floats)
    for i in (i for i in varying if i in columns):
        values, kind = floats[:, i], schema.columns[i].kind
        distinct = np.unique(values[~np.isnan(values)])
        for value in distinct if len(distinct) <= _MOST_LEVELS else ():
            if in_last_visit[values == value].all():
                ended = np.unique(series.people[values == value])
                clear = -np.log(n_visits[ended]).sum() < _BY_CHANCE and len(ended) >= min_people
                label = str(kind.decode(np.array([value])).iloc[0])
                whole_visit = not is_last[values == value].all()
                yield SeriesRule(ENDS, i, float(value), label, whole_visit), clear
        if isinstance(kind, Category) and not kind.ordered and len(distinct) > 2:
            continue
        steps = pd.Series(values).groupby(series.people).ffill().groupby(series.people).diff()
        for name, sign in (FALLS, 1), (RISES, -1):
            if not (sign * steps < 0).any():
                movers = np.unique(series.people[sign * steps > 0])
                clear = (steps.abs() > 0).sum() * np.log(0.5) < _BY_CHANCE
                yield SeriesRule(name, i), clear and len(movers) >= min_people
        for j in (
            j for j in constants if j in columns and type(schema.columns[j].kind) is type(kind)
        ):
            if isinstance(kind, Category) or schema.columns[j].scale != schema.columns[i].scale:
                continue
            both = ~np.isnan(values[series.starts] + firsts[:, j])
            baseline = firsts[both, j]
            if both.any() and np.array_equal(baseline, values[series.starts][both]):
                shares = np.unique(baseline, return_counts=True)[1] / len(baseline)
                yield (
                    SeriesRule(BASELINE, i, j),
                    len(baseline) * np.log(shares @ shares) < _BY_CHANCE,
                )


def enforce_series_rules(
    rules: list[SeriesRule], drawn: np.ndarray, series: Series, times: np.ndarray | None
) -> np.ndarray:
    """Change drawn floats in place to keep the rules, and return a mask of the rows to keep."""
    kept, baselines = np.ones(len(drawn), dtype=bool), [r for r in rules if r.kind == BASELINE]
    for rule in (rule for rule in rules if rule.kind in (FALLS, RISES)):
        # Sorting a person's values keeps their distribution, which a running maximum would not.
        rows = np.flatnonzero(~np.isnan(drawn[:, rule.column]))
        values = drawn[rows, rule.column]
        order = np.lexsort((values if rule.kind == FALLS else -values, series.people[rows]))
        drawn[rows, rule.column] = values[order]
    for rule in baselines:
        first, baseline = drawn[series.starts, rule.column], drawn[:, int(rule.other)]
        known = ~np.isnan(first + baseline[series.starts])
        drawn[series.starts[known], rule.column] = baseline[series.starts[known]]
        for name, bound in (FALLS, np.maximum), (RISES, np.minimum):
            if SeriesRule(name, rule.column) in rules:
                rows = known[series.people]
                drawn[rows, rule.column] = bound(drawn[rows, rule.column], baseline[rows])
    for rule in (rule for rule in rules if rule.kind == ENDS):
        ended = drawn[:, rule.column] == rule.other
        visits = series.visits(times if rule.whole_visit else None)
        is_final = np.bincount(visits, ended) > 0
        drawn[is_final[visits], rule.column] = rule.other
        earlier = (is_final.cumsum() - is_final)[visits]
        kept &= earlier == earlier[series.starts][series.people]
    return kept
