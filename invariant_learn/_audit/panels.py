"""Both tables as numbers, with each person's rows together and in the order of time."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from .._data.kinds import parse_dates
from .._data.people import count_people, cumcount
from .._data.tables import MISSING, category_names, is_text, positions
from .study import CodedTable, Study, is_quantity, quantities

_MOST_VALUES, _MOST_COLUMNS = 2**22, 128  # of each table
_FEWEST_PEOPLE = 200  # long series are thinned rather than have fewer
_BLOCK = 64  # rows that stay together when a series is thinned
_CATEGORIES, _SHARED_BY = 8, 3  # the commonest of a column, if so many people have them
NO_PEOPLE = (
    "The release has lost its people: no column says which rows belong together, so it supports "
    "no analysis of people or of time. If one does, name it in pseudonyms=."
)


@dataclass(frozen=True)
class Panel:
    """People's series, one after another. ``people`` counts up from 0, and NaN is missing."""

    values: np.ndarray
    people: np.ndarray
    elapsed: np.ndarray  # since the person's first row
    follows: np.ndarray  # whether a row is the next after the one above it

    @cached_property
    def starts(self) -> np.ndarray:
        return np.flatnonzero(np.diff(self.people, prepend=-1))

    @property
    def n_people(self) -> int:
        return len(self.starts)

    def means(self, values: np.ndarray) -> np.ndarray:
        """Return each person's mean of each column of ``values``, which has a row for each row."""
        present = ~np.isnan(values)
        totals = np.add.reduceat(np.where(present, values, 0), self.starts)
        with np.errstate(invalid="ignore"):
            return totals / np.add.reduceat(present, self.starts, dtype=int)

    def of(self, chosen: np.ndarray) -> "Panel":
        """Return the people whom a mask marks."""
        rows = chosen[self.people]
        people = (chosen.cumsum() - 1)[self.people[rows]]
        return Panel(self.values[rows], people, self.elapsed[rows], self.follows[rows])


@dataclass(frozen=True)
class Panels:
    """The two tables in the same columns. A category is a column of 0 and 1."""

    real: Panel
    released: Panel
    varying: np.ndarray  # the columns that change within real people
    timed: bool  # whether the order is that of a time column, or else that of the rows
    searched: float  # the share of the real rows that is here


def released_people(study: Study) -> np.ndarray | None:
    """Return which released rows belong together: as published, or else as the auditor knows."""
    if study.pseudonyms is not None:
        return pd.factorize(study.pseudonyms, use_na_sentinel=False)[0]
    return None if study.owners is None else study.released.people


def read_panels(
    study: Study, time_column: Any, synthetic: bool, rng: np.random.Generator
) -> Panels | str:
    """Return a sample of the people of both tables, or the reason why there is none."""
    real_time, released_time = _time_columns(study, time_column)
    people = released_people(study)
    if people is None or (synthetic and study.pseudonyms is None):
        return NO_PEOPLE
    columns = np.flatnonzero([name != time_column for name in study.real.table.columns])
    columns = np.sort(rng.permutation(columns)[:_MOST_COLUMNS])
    max_rows = _MOST_VALUES // max(len(columns), 8)
    max_length = max(max_rows // min(len(study.person_names), _FEWEST_PEOPLE), _BLOCK)
    tables = study.real, CodedTable(study.released.table, study.released.labels, people)
    timed = released_time is not None
    parts, orders = [], []
    for table, time in zip(tables, (real_time, released_time), strict=True):
        rows, *order = _ordered(table.people, time, timed, max_rows, max_length, rng)
        part = table.take(rows)
        part = CodedTable(part.table.iloc[:, columns], part.labels, part.people)
        parts.append(part)
        orders.append(order)
    values = _numbers(parts[0], parts[1], study.labelled)
    if not values[0].shape[1]:
        return "It takes a column that both tables have, and whose real values differ."
    real, released = (Panel(v, *order) for v, order in zip(values, orders, strict=True))
    highest, lowest = (end.reduceat(real.values, real.starts) for end in (np.fmax, np.fmin))
    varying = (highest > lowest).sum(0) >= min(2, real.n_people)
    return Panels(real, released, varying, timed, len(real.values) / len(study.real))


def _time_columns(study: Study, name: Any) -> tuple[pd.Series | None, pd.Series | None]:
    if name is None:
        return None, None
    if name not in study.names:
        raise ValueError(f"time_column={name!r} is not among the columns {study.names[:20]}.")
    if name in study.withheld.columns:
        return study.withheld[name], None
    real, released = study.real.table[name], study.released.table[name]
    if getattr(released.dtype, "ordered", False) and not getattr(real.dtype, "ordered", False):
        real = real.where(real.isin(released.cat.categories)).astype(released.dtype)
    return real, released if released.notna().any() else None


def _as_floats(time: pd.Series) -> np.ndarray:
    """Return numbers, times, ordered categories or dates as text in their order, or NaN."""
    if getattr(time.dtype, "ordered", False):
        return np.where(time.isna(), np.nan, time.cat.codes)
    times = quantities(time.to_frame())[:, 0]
    if is_text(time) and np.isnan(times).all() and (parsed := parse_dates(time)):
        times = quantities(parsed[1].to_frame())[:, 0]
    if np.isnan(times).sum() > (time.isna().sum() + len(time)) / 2:
        raise ValueError(
            f"time_column={time.name!r} holds text that has no order. Convert it to numbers, "
            "dates or an ordered categorical."
        )
    return times


def _ordered(
    people: np.ndarray,
    time: pd.Series | None,
    timed: bool,
    max_rows: int,
    max_length: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Sample whole people, up to ``max_rows`` rows. Return the rows and a `Panel`'s fields."""
    counts = np.bincount(people)
    queue = rng.permutation(len(counts))
    chosen = np.zeros(len(counts), dtype=bool)
    chosen[queue] = counts[queue].clip(max=max_length).cumsum() <= max_rows
    rows = np.flatnonzero(chosen[people])
    when = rows.astype(float) if time is None else _as_floats(time.iloc[rows])
    order = np.lexsort((when, people[rows]))
    rows, when = rows[order], when[order]
    position = cumcount(people[rows])
    elapsed = when - when[np.arange(len(rows)) - position] if timed else position.astype(float)
    every = -(-counts[people[rows]] // max_length)
    kept = position // _BLOCK % every == 0
    follows = (position > 0) & np.roll(kept, 1)
    return rows[kept], pd.factorize(people[rows[kept]])[0], elapsed[kept], follows[kept]


def _numbers(real: CodedTable, released: CodedTable, labelled: bool) -> list[np.ndarray]:
    """Return both tables as floats, without columns that are constant or were blanked."""
    numeric = np.array([is_quantity(column) for _, column in real.table.items()], dtype=bool)
    blocks = [[np.empty((len(rows), 0))] for rows in (real, released)]
    if numeric.any():
        blocks = [[quantities(rows.table.iloc[:, numeric])] for rows in (real, released)]
    texts = [(real.table.iloc[:, i], released.table.iloc[:, i]) for i in np.flatnonzero(~numeric)]
    if labelled:
        texts.append((pd.Series(real.labels), pd.Series(released.labels)))
    for pair in texts:
        codes, names = pd.factorize(category_names(pair[0]))
        common = np.argsort(-np.bincount(codes), kind="stable")
        common = common[names[common] != MISSING][1:]  # the others tell the commonest
        common = common[count_people(codes, real.people)[common] >= _SHARED_BY][:_CATEGORIES]
        for block, column in zip(blocks, pair, strict=True):
            marks = positions(column, names[common])[:, None] == np.arange(len(common))
            block.append(np.where(column.isna().to_numpy()[:, None], np.nan, marks))
    real_values, released_values = map(np.hstack, blocks)
    kept = (np.fmax.reduce(real_values) > np.fmin.reduce(real_values)) & ~np.isnan(
        released_values
    ).all(0)
    return [real_values[:, kept], released_values[:, kept]]
