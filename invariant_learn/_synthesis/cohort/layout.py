"""Tell a person's constant columns from the changing ones, and turn draws into a table."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from ..._table.column import Column
from ..._table.enforcing import enforce
from ..._table.find_rules import split_auto
from ..._table.schema import ReleaseSchema, TableBuilder
from ..._warnings import warn_data, warn_result
from .inputs import Settings
from .series import Series
from .series_rules import SeriesRule, enforce_series_rules, is_series_rule, series_rules
from .timeline import Ordered, TimeType
from .variables import Variables, nominal_codes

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
    series_rules: list[SeriesRule] = field(default_factory=list)

    _added: ClassVar[dict[str, Any]] = {"series_rules": []}

    @classmethod
    def learn(
        cls,
        sample: pd.DataFrame,
        series: Series,
        times: np.ndarray,
        ordered: Ordered,
        participants: Iterable[Any],
        settings: Settings,
    ) -> tuple["Layout", np.ndarray]:
        """Learn the layout from a sample of the sorted rows, and return that sample encoded."""
        time = None
        if ordered.kind is not None:
            time = sample.columns.get_loc(settings.time_column)
            sample.isetitem(time, ordered.kind.kind.decode(times).array)
        find, stated = split_auto(settings.rules)
        across_rows = [rule for rule in stated if is_series_rule(rule)]
        schema = ReleaseSchema.learn(
            sample,
            series.people,
            settings.min_people,
            rules=["auto"] * find + [rule for rule in stated if not is_series_rule(rule)],
            identifiers=settings.identifiers,
            participants=participants,
            tolerance=_TOLERANCE,
            as_is=[] if time is None else [time],
            keeps_people=True,
        )
        if ordered.kind is not None and time is not None:  # the timeline protects its values
            schema.columns[time] = Column(
                ordered.kind.kind, (ordered.times.min(), ordered.times.max())
            )
        constants = _constants(schema, sample, series, time, settings)
        spans = [s for s in schema.spans if s.start in constants or s.end not in constants]
        self = cls(replace(schema, spans=spans), constants, time, ordered.kind)
        rules = self._series_rules(sample, series, settings.min_people, find, across_rows)
        return replace(self, series_rules=rules), self.schema.encode(sample)

    def _series_rules(
        self, sample: pd.DataFrame, series: Series, min_people: int, find: bool, stated: list[str]
    ) -> list[SeriesRule]:
        """Return the rules across rows that are stated, and with ``find`` those that are clear."""
        names, floats = sample.columns.tolist(), self.schema.floats(sample)
        roles = [] if self.time is None else self.varying, self.constants
        kept = list(series_rules(self.schema, floats, series, self.time, *roles, min_people))
        if broken := set(stated) - {rule.text(names) for rule, _ in kept}:
            raise ValueError(
                f"The real rows do not keep the rules {sorted(broken)}. A rule across rows needs a "
                "time_column, and must hold for every person. Correct the rows, or leave it out."
            )
        return [rule for rule, clear in kept if (find and clear) or rule.text(names) in stated]

    def as_released(self, drawn: np.ndarray, series: Series) -> tuple[np.ndarray, np.ndarray]:
        """Return drawn rows with about the values that `release` gives, and which it keeps."""
        times = None if self.time is None else drawn[:, self.time].copy()
        replace(self.schema, rules=[]).postprocess(drawn)
        kept = self._enforce_series_rules(drawn, series, times)
        return self.schema.to_model_scale(drawn), kept

    def _enforce_series_rules(
        self, drawn: np.ndarray, series: Series, times: np.ndarray | None
    ) -> np.ndarray:
        if self.time is None or times is None:
            return np.ones(len(drawn), dtype=bool)
        columns = self.schema.columns
        return enforce_series_rules(self.series_rules, columns, drawn, series, self.time, times)

    @property
    def width(self) -> int:
        return len(self.schema.discrete)

    @property
    def varying(self) -> list[int]:
        return [i for i in range(self.width) if i not in self.constants and i != self.time]

    def variables(
        self, matrix: np.ndarray, people: np.ndarray, min_people: int, columns: list[int]
    ) -> Variables:
        """Return the variables of these encoded columns, then of the matrix's extra columns.

        Indicators of missing values come first, and then columns of few values. Quantities that
        are drawn given an activity fall into its cluster, which the other order would not give.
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
            nominal=unordered + nominal_codes(matrix[:, : len(own)], sorted({*few} & {*columns})),
            flags={i: flag for flag, i in enumerate(self.schema.gapped, len(own))},
        )

    def release(self, drawn: np.ndarray, series: Series) -> tuple[pd.DataFrame, Series]:
        """Return drawn rows as a table, without those that cannot be made to keep the rules."""
        columns, rules = self.schema.columns, self.schema.rules
        for i, column in enumerate(columns):
            if column.limits is not None:  # a value that too few have to be learned
                drawn[np.isnan(drawn[:, i]), i] = self.schema.limits[0, i]
        fixed = [i for i in [*self.constants, self.time] if i is not None and i < len(columns)]
        times = None if self.time is None else drawn[:, self.time].copy()
        self.schema.postprocess(drawn, fixed)
        if self.series_rules and times is not None:
            kept = self._enforce_series_rules(drawn, series, times)
            drawn, series, times = drawn[kept], series.keep(kept), times[kept]
            changed = [i for rule in self.series_rules for i in rule.changes]
            enforce(drawn, columns, rules, fixed + changed)
        if ruled := [i for i in fixed if any(i in rule.columns for rule in rules)]:
            # Rules are enforced row by row. Where that moved a constant, keep the first row's.
            wanted = series.firsts(drawn[:, ruled])[series.people]
            wanted[np.isnan(drawn[:, ruled])] = np.nan
            kept = np.ones(len(drawn), dtype=bool)
            if times is not None and self.time in ruled:
                start = wanted[:, ruled.index(self.time)]
                own = _if_in_order(drawn[:, self.time], times, series)
                kept = (own > start) & (series.index > 0)
                start[kept] = own[kept]
                kept |= times == times[series.starts][series.people]  # all of the first visit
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
    """Accept each moved time that stays less than half way to the rows before and after it."""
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
        if changing := [names[i] for i in stated if series.ranges(floats[:, i]).any()]:
            warn_data(
                f"person_columns names {changing}, which change within some people. Each "
                "person's first value is taken."
            )
        steady = stated + [i for i in steady if i >= len(names)]
    return sorted(steady)


def _is_steady(values: np.ndarray, series: Series) -> bool:
    """Say whether a column is constant, and not just mostly at one value as a rare event is."""
    changes, several = series.ranges(values) > 0, series.counts(values) > 1
    if not changes.any():
        return bool(several.any() or series.lengths.max() == 1)
    others = pd.Series(series.firsts(values[:, None])[several & ~changes, 0]).value_counts()
    unusual = others.iloc[1:].sum()
    return bool(changes.sum() <= (1 - _STEADY) * (changes.sum() + unusual))
