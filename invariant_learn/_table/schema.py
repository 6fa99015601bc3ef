"""The schema of a release, which converts a table to floats for a model, and drawn floats back.

`ReleaseSchema.learn` hides identifiers and rare values (screening.py), and chooses the rules
(find_rules.py) and the spans. `TableBuilder` gives the drawn floats the types of the real columns.

A span models an end column as its start plus a duration. A stay of three days is a tiny difference
between two dates that range over years, and a model of the two dates would lose it.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from .._data.kinds import Boolean, Category, ColumnType, Number, Time
from .._data.tables import is_text, refuse_infinity
from .._warnings import warn_privacy
from .column import Column
from .enforcing import enforce
from .find_rules import choose_rules
from .rules import Linear, Rule, rule_text
from .screening import WARNINGS, WITHHELD, Names, blank, find_identifiers, screen, screen_quantity

# An end is modelled as a duration if the duration's spread is under this share of the end's own.
_CLOSE_TIMES, _CLOSE_NUMBERS = 0.7, 0.1
_LONG = 2 * 86_400  # seconds. After a longer duration, an end keeps its own weekly cycle
_MAX_NARROWING = 0.1  # the share of a start's range that may be given up to fit the durations
# The share of its rows that may lie there. Dates run evenly up to their limits, and numbers do not.
_MAX_MOVED_TIMES, _MAX_MOVED_NUMBERS = 0.15, 0.02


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
            _narrow_start(start, end, distance, starts[known])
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


def _narrow_start(start: Column, end: Column, distance: Column, starts: np.ndarray) -> None:
    """Narrow a start's limits so that the end's cut no distance short, if that moves few starts."""
    assert start.limits
    assert end.limits
    assert distance.limits
    low, high = (np.array(end.limits) - distance.limits) * (end.scale / start.scale)
    low, high = start.snap(np.array([low]), 1)[0], start.snap(np.array([high]), -1)[0]
    starts = starts.clip(*start.limits)
    most_moved = _MAX_MOVED_TIMES if isinstance(start.kind, Time) else _MAX_MOVED_NUMBERS
    if start.levels is not None or np.mean((starts < low) | (starts > high)) > most_moved:
        return
    if high - low > (1 - _MAX_NARROWING) * np.ptp(start.limits):
        start.limits, start.mirrors = (float(low), float(high)), (True, True)


@dataclass(frozen=True)
class ReleaseSchema:
    """A table is encoded as a float for each column, then a 0 or 1 for each that has gaps.

    A model learns what `encode` gives, and `postprocess` turns its draws into the floats of each
    column's kind. The two differ for times with a cycle, and for the ends of spans.
    """

    columns: list[Column]
    rules: list[Rule] = field(default_factory=list)
    spans: list[Span] = field(default_factory=list)

    _added: ClassVar[dict[str, Any]] = {"rules": [], "spans": []}

    @classmethod
    def learn(
        cls,
        sample: pd.DataFrame,
        people: np.ndarray,
        min_people: int,
        *,
        rules: Any = "auto",
        identifiers: Any = "auto",
        participants: Iterable[Any] = (),
        tolerance: float = 0.0,
        as_is: Collection[int] = (),
        keeps_people: bool = False,
    ) -> "ReleaseSchema":
        """Describe the columns, and warn of those that cannot be released as they are.

        Parameters
        ----------
        sample, people
            The real rows, and a code for each row's person.
        min_people, rules, identifiers
            The estimator's parameters.
        participants : iterable
            The people's names or ids, which no released value may contain.
        tolerance : float
            The share of the rows that may break a rule that is found.
        as_is : collection of int
            Positions of columns that are never taken for identifiers, and are encoded as they are.
        keeps_people : bool
            Whether the model invents whole people, so that a person's constants stay constant.
        """
        names = Names(participants)
        listed, guessed = find_identifiers(sample, people, min_people, identifiers, names, as_is)
        hidden = listed | guessed
        for i in sorted(listed):
            if is_text(sample.iloc[:, i]):
                names.add(sample.iloc[:, i].unique())
        screened = [
            (replace(blank(values), suppressed=WITHHELD), "id" if i in guessed else None)
            if i in hidden
            else screen(values, people, min_people, names)
            for i, (_, values) in enumerate(sample.items())
        ]
        for problem, message in WARNINGS.items():
            affected = [
                n
                for n, (_, p) in zip(sample.columns.tolist(), screened, strict=True)
                if p == problem
            ]
            if affected and not (keeps_people and problem == "personal"):
                warn_privacy(message.format(names=affected, min_people=min_people))
        columns = [column for column, _ in screened]
        for i in as_is:
            columns[i].cycle = None
        self = cls(columns)
        if any(isinstance(column.kind, Category) for column in columns):
            self._order_categories(self.floats(sample))
        chosen_rules = choose_rules(rules, sample, people, min_people, columns, tolerance, hidden)
        spans = learn_spans(self.floats(sample), people, min_people, columns, chosen_rules, as_is)
        return cls(columns, chosen_rules, spans)

    def suppressed(self, names: Sequence[Any]) -> dict[Any, str]:
        """Return, by name, what was left out of each column that lacks some real values."""
        return {n: c.suppressed for n, c in zip(names, self.columns, strict=True) if c.suppressed}

    def rule_texts(self, names: Sequence[Any]) -> list[str]:
        """Return the rules as ``rules=`` takes them."""
        return [rule_text(rule, names) for rule in self.rules]

    @property
    def gapped(self) -> list[int]:
        """The positions of the columns that have missing values."""
        return [i for i, column in enumerate(self.columns) if column.has_gaps]

    @property
    def discrete(self) -> np.ndarray:
        """For each encoded column, whether there is nothing between its values."""
        of_columns = [isinstance(c.kind, Category | Boolean) for c in self.columns]
        return np.array(of_columns + [True] * len(self.gapped))

    @property
    def about_row(self) -> np.ndarray:
        """For each encoded column, whether it describes the row and not the person."""
        of_columns = np.array([column.about_row for column in self.columns])
        return np.concatenate([of_columns, of_columns[self.gapped]])

    @property
    def limits(self) -> np.ndarray:
        """The lowest and highest value of each encoded column, NaN where none is released."""
        learned = dict(enumerate(self.columns)) | {span.end: span.distance for span in self.spans}
        limits = [c.warp(np.array(c.limits or (np.nan, np.nan), float)) for c in learned.values()]
        return np.array(limits + [np.arange(2)] * len(self.gapped), dtype=float).T

    def encode(self, part: Any) -> np.ndarray:
        """Return real rows as the floats that a model learns."""
        return self.to_model_scale(self.floats(part))

    def to_model_scale(self, values: np.ndarray) -> np.ndarray:
        """Even out cycles and replace ends by durations, in place, in rows from `floats`."""
        bases = [span.base(values[:, span.start].copy(), self.columns) for span in self.spans]
        for i, column in enumerate(self.columns):
            if column.cycle is not None:
                values[:, i] = column.warp(values[:, i])
        for span, base in zip(self.spans, bases, strict=True):
            values[:, span.end] = (values[:, span.end] - base).round(9)
        return values

    def floats(self, part: Any) -> np.ndarray:
        """Return real rows as the floats of each column's kind, and then the flags of gaps."""
        if self._are_numbers(part):
            values = np.array(part, dtype=np.float64)
            gaps = np.isnan(values[:, self.gapped])
        else:
            part = pd.DataFrame(part)
            values = np.full(part.shape, np.nan)
            for i, column in enumerate(self.columns):
                if column.limits is not None:
                    values[:, i] = column.kind.encode(part.iloc[:, i])
            gaps = part.iloc[:, self.gapped].isna().to_numpy(dtype=bool)
        refuse_infinity(values, getattr(part, "columns", range(part.shape[1])))
        return np.hstack([values, gaps]) if self.gapped else values

    def _are_numbers(self, part: Any) -> bool:
        dtypes = set(part.dtypes) if isinstance(part, pd.DataFrame) else {part.dtype}
        return all(isinstance(d, np.dtype) and d.kind in "biuf" for d in dtypes) and all(
            isinstance(c.kind, Number) and not c.kind.origin for c in self.columns
        )

    def postprocess(self, drawn: np.ndarray, fixed: Collection[int] = ()) -> np.ndarray:
        """Bring drawn rows, in place, onto values that may be released and that keep the rules.

        To keep a rule, the columns at the positions in ``fixed`` are the last to move.
        """
        ends = {span.end for span in self.spans}
        for i, column in enumerate(self.columns):
            if i not in ends:
                drawn[:, i] = column.postprocess(drawn[:, i])
        for span in self.spans:
            base = span.base(drawn[:, span.start], self.columns)
            end = replace(self.columns[span.end], mirrors=(False, False))
            drawn[:, span.end] = end.postprocess(
                base + span.distance.postprocess(drawn[:, span.end])
            )
        for flag, position in enumerate(self.gapped, len(self.columns)):
            drawn[drawn[:, flag] >= 1, position] = np.nan
        enforce(drawn, self.columns, self.rules, fixed)
        return drawn

    def _order_categories(self, encoded: np.ndarray) -> None:
        """Put unordered categories in the order in which they best follow the other columns.

        A copula knows only whether one column rises with another.
        """
        ranks = pd.DataFrame(encoded).rank()
        ranks = ((ranks - ranks.mean()) / ranks.std()).fillna(0).to_numpy(copy=True)
        for i, column in enumerate(self.columns):
            kind = column.kind
            if not isinstance(kind, Category) or kind.ordered or len(kind.names) < 3:
                continue
            ranks[:, i] = 0  # its present order means nothing
            by_category = pd.DataFrame(ranks).groupby(encoded[:, i])
            means, sizes = by_category.mean().to_numpy(), by_category.size().to_numpy()
            direction = np.linalg.svd(means * np.sqrt(sizes)[:, None], full_matrices=False)[2][0]
            order = np.argsort(means @ direction, kind="stable")
            column.kind = replace(kind, names=[kind.names[j] for j in order])
            known = ~np.isnan(encoded[:, i])
            ranks[known, i] = np.argsort(order)[encoded[known, i].astype(int)]
            ranks[known, i] = (ranks[known, i] - ranks[known, i].mean()) / ranks[known, i].std()


class TableBuilder:
    """Collects batches of drawn floats in the real dtypes, without a full copy in floats."""

    def __init__(self, schema: ReleaseSchema, n_rows: int) -> None:
        self.columns = [column.kind for column in schema.columns]
        dtypes = [_plain_dtype(kind) for kind in self.columns]
        self.block = None
        if dtypes[0] is not None and len(set(map(str, dtypes))) == 1:
            self.block = np.empty((n_rows, len(dtypes)), dtype=dtypes[0])
        else:
            self.stores = [np.empty(n_rows, dtype=dtype) for dtype in dtypes]

    def put(self, positions: np.ndarray | slice, rows: np.ndarray) -> None:
        if self.block is not None:
            self.block[positions] = rows[:, : len(self.columns)]
        else:
            for store, values in zip(self.stores, rows.T, strict=False):
                store[positions] = values

    def frame(self) -> pd.DataFrame:
        if self.block is not None:
            return pd.DataFrame(self.block, copy=False)
        typed: dict[int, Any] = {}
        for i, column in enumerate(self.columns):
            store = self.stores.pop(0)
            typed[i] = column.decode(store) if _plain_dtype(column) is None else store
        return pd.DataFrame(typed, copy=False)

    def array(self) -> np.ndarray:
        return self.frame().to_numpy() if self.block is None else self.block


def _plain_dtype(kind: ColumnType) -> np.dtype | None:
    """Return a column's dtype if numpy's own cast turns its floats into its values."""
    dtype = pd.api.types.pandas_dtype(kind.dtype)
    as_is = isinstance(dtype, np.dtype) and dtype.kind in "biuf"
    return dtype if as_is and isinstance(kind, Number) and not kind.origin else None
