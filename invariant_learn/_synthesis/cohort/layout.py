"""Which columns describe a person and which a row, and the way from floats to released rows."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from pandas.api.types import infer_dtype

from ..._data.inputs import Columns, read_inputs
from ..._data.tables import as_array, as_table, column_names, take, to_pandas, unused
from ..._data.targets import as_columns
from ..._table.column import Column
from ..._table.enforcing import enforce
from ..._table.schema import ReleaseSchema, TableBuilder
from ..._warnings import warn_data, warn_result
from ..base import label_name, people_of
from .timeline import Ordered, Series, TimeType
from .variables import Variables, coded

# --- What a model of a cohort is told besides the table.


@dataclass(frozen=True)
class Settings:
    """The estimator's checked parameters. Nothing here was computed from the rows.

    The columns that it names are in the table. ``seed`` must not seed any noise of a proof.
    """

    time_column: Any
    person_columns: list[Any] | None  # None if they are to be found
    rules: Any
    identifiers: Any
    min_people: int
    seed: int
    device: torch.device
    verbose: bool


_TOLERANCE = 0.01  # the share of the real rows that may break a rule, as slips of recording do
_NOTICED = 0.05  # the share of the invented rows from which losing them deserves a warning
_FEWEST_NOTICED = 400  # rows. Among fewer, that share may be chance
_STEADY = 0.95  # the share of the people for whom a column that is found constant is so


@dataclass(frozen=True)
class Layout:
    """The schema, and the positions of the time and the constants among its encoded columns."""

    schema: ReleaseSchema
    constants: list[int]
    time: int | None
    time_type: TimeType | None

    @classmethod
    def learn(
        cls,
        sample: pd.DataFrame,
        series: Series,
        times: np.ndarray,
        of: Ordered,
        participants: Iterable[Any],
        settings: Settings,
    ) -> tuple["Layout", np.ndarray]:
        """Describe some of the ordered rows, and return them encoded."""
        time = None
        if of.kind is not None:
            time = sample.columns.get_loc(settings.time_column)
            sample.isetitem(time, of.kind.kind.decode(times).array)
        schema = ReleaseSchema.learn(
            sample,
            series.people,
            settings.min_people,
            rules=settings.rules,
            identifiers=settings.identifiers,
            participants=participants,
            tolerance=_TOLERANCE,
            as_is=[] if time is None else [time],
            keeps_people=True,
        )
        if of.kind is not None and time is not None:  # its values are the timeline's to protect
            schema.columns[time] = Column(of.kind.kind, (of.times.min(), of.times.max()))
        constants = _constants(schema, sample, series, time, settings)
        spans = [s for s in schema.spans if s.start in constants or s.end not in constants]
        self = cls(replace(schema, spans=spans), constants, time, of.kind)
        return self, self.schema.encode(sample)

    @property
    def width(self) -> int:
        return len(self.schema.discrete)

    @property
    def varying(self) -> list[int]:
        return [i for i in range(self.width) if i not in self.constants and i != self.time]

    def variables(
        self, matrix: np.ndarray, people: np.ndarray, min_people: int, columns: list[int]
    ) -> Variables:
        """Describe some encoded columns, and then any further ones of a matrix.

        Gaps come first, and then columns of few values: quantities that are drawn given an
        activity fall into its cluster, and an activity drawn given them would not.
        """
        own, discrete = self.schema.columns, self.schema.discrete
        columns = sorted(
            columns, key=lambda i: i < len(own) and 1 + (not discrete[i] and own[i].levels is None)
        )
        few = [i for i, c in enumerate(own) if c.levels is not None and len(c.levels) > 2]
        unordered = [i for i, c in enumerate(own) if not getattr(c.kind, "ordered", True)]
        return Variables.learn(
            matrix,
            people,
            min_people,
            [*columns, *range(self.width, matrix.shape[1])],
            discrete=np.flatnonzero(discrete).tolist(),
            nominal=unordered + coded(matrix[:, : len(own)], sorted({*few} & {*columns})),
            flags={i: flag for flag, i in enumerate(self.schema.gapped, len(own))},
        )

    def release(self, drawn: np.ndarray, series: Series) -> tuple[pd.DataFrame, Series]:
        """Return drawn rows as a table, without any that no mending lets keep the rules."""
        columns, rules = self.schema.columns, self.schema.rules
        for i, column in enumerate(columns):
            if column.limits is not None:  # a value that too few have to be learned
                drawn[np.isnan(drawn[:, i]), i] = self.schema.limits[0, i]
        fixed = [i for i in [*self.constants, self.time] if i is not None and i < len(columns)]
        times = None if self.time is None else drawn[:, self.time].copy()
        self.schema.postprocess(drawn, fixed)
        if ruled := [i for i in fixed if any(i in rule.columns for rule in rules)]:
            # Mending is by row, so a person's first row has its way, and the others follow.
            wanted = series.firsts(drawn[:, ruled])[series.people]
            wanted[np.isnan(drawn[:, ruled])] = np.nan
            kept = np.ones(len(drawn), dtype=bool)
            if times is not None and self.time in ruled:
                start = wanted[:, ruled.index(self.time)]
                own = _if_in_order(drawn[:, self.time], times, series)
                kept = (own > start) & (series.index > 0)
                start[kept] = own[kept]
            drawn[:, ruled] = wanted
            enforce(drawn, columns, rules, fixed)
            kept &= ((drawn[:, ruled] == wanted) | np.isnan(wanted)).all(1)
            kept[series.starts], drawn[:, ruled] = True, wanted
            drawn, series = drawn[kept], series.keep(kept)
            if kept.mean() < 1 - _NOTICED and len(kept) >= _FEWEST_NOTICED:
                warn_result(
                    f"{1 - kept.mean():.0%} of the invented rows were left out, as they could not "
                    "keep the rules on a person's time or constants. Look through rules_, and "
                    "pass it as rules= without those that you do not need."
                )
        if times is not None and self.time not in ruled:
            drawn[:, self.time] = times[kept] if ruled else times
        table = TableBuilder(self.schema, len(drawn))
        table.put(slice(None), drawn)
        frame = table.frame()
        if self.time_type is not None and self.time_type.pattern is not None:
            frame[self.time] = self.time_type.as_text(frame[self.time])
        return frame, series


def _if_in_order(moved: np.ndarray, times: np.ndarray, series: Series) -> np.ndarray:
    """Return the moved times that are less than half way to their neighbours, and else the old."""
    edges = np.where(series.index > 0, (times + np.roll(times, 1)) / 2, np.nan)
    return np.where((moved <= edges) | (moved >= np.roll(edges, -1)), times, moved)


def _constants(
    schema: ReleaseSchema,
    sample: pd.DataFrame,
    series: Series,
    time: int | None,
    settings: Settings,
) -> list[int]:
    """Return the encoded columns that do not change within a person."""
    floats, names = schema.floats(sample), sample.columns.tolist()
    steady = [i for i in range(floats.shape[1]) if i != time and _is_steady(floats[:, i], series)]
    if settings.person_columns is not None:
        stated = [names.index(name) for name in settings.person_columns]
        if changing := [names[i] for i in stated if _changes(floats[:, i], series).any()]:
            warn_data(
                f"person_columns names {changing}, which change within some people. Each "
                "person's first value is taken."
            )
        steady = stated + [i for i in steady if i >= len(names)]
    return sorted(steady)


def _changes(values: np.ndarray, series: Series) -> np.ndarray:
    return np.fmin.reduceat(values, series.starts) < np.fmax.reduceat(values, series.starts)


def _is_steady(values: np.ndarray, series: Series) -> bool:
    """Say whether a column is constant, and not just mostly at one value as a rare event is."""
    changes, several = _changes(values, series), series.counts(values) > 1
    if not changes.any():
        return bool(several.any() or series.lengths.max() == 1)
    others = pd.Series(series.firsts(values[:, None])[several & ~changes, 0]).value_counts()
    unusual = others.iloc[1:].sum()
    return bool(changes.sum() <= (1 - _STEADY) * (changes.sum() + unusual))


# --- What a cohort asks of its inputs. No statistic of the rows is computed here.

PERSON = "person"
MOST_COLUMNS = 500


def learn_columns(X: Any, groups: Any, group_column: Any, owner: str) -> Columns:
    """Return the columns to invent. The one that ``groups`` was taken from is not among them."""
    name = getattr(groups, "name", None)
    taken = group_column is None and name is not None and name in getattr(X, "columns", ())
    columns = Columns.learn(X, group_column, owner, ignored=[name] * taken)
    if len(columns.shape) > 1:
        raise ValueError(
            f"X has shape {as_table(X).shape}, like windows or images, and {owner} releases "
            "tables. Turn windows into a table with invariant_learn.datasets.window_features(X)."
        )
    if columns.shape[0] > MOST_COLUMNS:
        raise ValueError(
            f"X has {columns.shape[0]:,} columns, and {owner} takes up to {MOST_COLUMNS:,}, as it "
            "learns how each depends on all others. Select columns, or reduce them with PCA."
        )
    return columns


def read(X: Any, y: Any, groups: Any, columns: Columns) -> tuple[pd.DataFrame, np.ndarray, Any]:
    """Return the table with any y as its last column, a code for each row's person, and groups."""
    given = read_inputs(X, y, groups, columns=columns, needs=("groups",))
    table = given.X
    if not isinstance(table, pd.DataFrame):
        names = columns.names or [f"x{i}" for i in range(table.shape[1])]
        table = pd.DataFrame(take(table, slice(None)), columns=names, copy=False)
    if y is not None:
        table = table.copy(deep=False)
        labels = as_columns(y, "y", len(table), complete=False)
        for name, label in labels.items():
            name = name if isinstance(name, str) and labels.shape[1] > 1 else label_name(y)
            table[unused(name, table.columns)] = label.array
    return table, people_of(given), given.groups


def check_plain_ids(X: Any, groups: Any, group_column: Any) -> None:
    """Refuse ids of mixed types, among which one person's could decide who counts as the same."""
    ids = to_pandas(groups) if group_column is None else as_table(X)[column_names(group_column)]
    for _, column in pd.DataFrame(as_array(ids), dtype=object).items():
        if len({infer_dtype([one]) for one in {type(v): v for v in column}.values()}) > 1:
            raise ValueError(
                "With epsilon, the people's ids must all have one type. Read them as text, with "
                "pd.read_csv(..., dtype={'id': str}), and spell each in one way."
            )


def named(given: Any, parameter: str, table: pd.DataFrame, has_names: bool) -> list[Any]:
    """Return the columns that a parameter names. Those of an array are named by position."""
    names = column_names(given)
    if not has_names:
        names = [f"x{name}" if f"x{name}" in table.columns else name for name in names]
    if unknown := [name for name in names if name not in table.columns]:
        raise ValueError(
            f"{parameter} names {unknown[:10]}, which X does not have besides its groups. Its "
            f"columns are {table.columns[:20].tolist()}."
        )
    return names
