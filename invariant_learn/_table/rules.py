"""The two forms of rule that a row can keep, and their text as users write it.

`Linear` covers orders and sums, and `Lookup` a column that determines another. A rule names its
columns by position, and counts times and durations in seconds. A row that lacks one of a rule's
values does not break it. Texts are parsed with regular expressions, and never evaluated.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from .._data.kinds import SECOND, Time, describe
from .._data.people import clipping_bounds, count_people
from .._data.tables import category_names, is_text, is_time, numbers

CALENDAR = ("weekday", "hour", "month")
_MIN_COVERAGE = 0.9  # the share of the rows that must have a key that several people share

_WORD = r"[^\W\d]\w*"
_NAME = rf"`(?:[^`]|``)*`|{_WORD}"
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_TERM = re.compile(rf"\s*([-+]?)\s*(?:(?:({_NUMBER})\s*\*\s*)?({_NAME})|({_NUMBER}))\s*")
_RELATION = re.compile(r"<=|>=|==|<|>|=")
_LOOKUP = re.compile(rf"\s*({_NAME})(?:\.({'|'.join(CALENDAR)}))?\s*->\s*({_NAME})\s*")
_EXAMPLES = (
    "Write rules such as 'start <= end', 'total == p + q', 'a + b + c <= 1440' or 'code -> name', "
    "with backticks round a name that is not one word."
)


@dataclass(frozen=True)
class Linear:
    """A weighted sum of columns against a bound: an order, a sum, or a block of flags."""

    columns: list[int]
    weights: list[float]
    relation: str  # "<=", "<" or "=="
    bound: float = 0.0

    @property
    def is_order(self) -> bool:
        """Whether it says that the first column is at most the second."""
        return self.weights == [1, -1] and self.relation != "==" and not self.bound

    def excess(self, values: Any) -> np.ndarray:
        """Return by how much the sum passes the bound, given a row of values for each column."""
        pairs = list(zip(self.weights, values, strict=True))
        left, right = (sum(abs(w) * v for w, v in pairs if w * side > 0) for side in (1, -1))
        return np.asarray(left - (right + self.bound))

    def fails(self, values: Any, precision: float) -> np.ndarray:
        """Say which entries break it, by more than floats of this relative precision can."""
        excess = self.excess(values)
        if self.relation == "<":
            return excess >= 0
        slack = 0 if self.is_order else precision * (np.abs(self.weights) @ np.abs(values))
        return (np.abs(excess) if self.relation == "==" else excess) > slack

    def broken(self, table: pd.DataFrame) -> np.ndarray:
        """Say which rows break it."""
        columns = table.iloc[:, self.columns]
        return self.fails(numbers(columns).T, precision_of(columns.dtypes))


@dataclass(frozen=True)
class Lookup:
    """The first column, or a ``part`` of its calendar, determines the second.

    Keys from ``lows[i]`` to ``highs[i]`` go with ``values[i]``. Several people are behind each
    entry, and a key that has none breaks nothing. A rule that was only parsed has no entries.
    """

    columns: list[int]
    part: str = ""
    lows: list[Any] = field(default_factory=list)
    highs: list[Any] = field(default_factory=list)
    values: list[Any] = field(default_factory=list)
    ranged: bool = False  # whether the entries are the bins of a quantity

    def read(self, table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's key and value."""
        keys, values = (comparable(table.iloc[:, i]) for i in self.columns)
        return calendar(keys, self.part), values

    def learned(self, table: pd.DataFrame, people: np.ndarray, min_people: int) -> "Lookup":
        """Return the rule with entries: single keys, or ranges where people seldom share one."""
        keys, values = self.read(table)
        known = pd.notna(keys) & pd.notna(values)
        rows = pd.DataFrame({"key": keys, "value": values, "person": people})[known]
        shared = are_shared(pd.factorize(rows["key"])[0], people[known], min_people)
        ranged = keys.dtype != object and not self.part and not shared
        if not ranged:
            n_people = rows.groupby(["key", "value"])["person"].nunique()
            n_people = n_people[n_people >= min_people].sort_values(ascending=False, kind="stable")
            commonest = n_people.reset_index().drop_duplicates("key")
            entries = list(zip(commonest["key"], commonest["key"], commonest["value"], strict=True))
        else:
            entries = [
                (*limits, value)
                for value, of_value in rows.groupby("value")
                if (
                    limits := clipping_bounds(
                        of_value["key"].to_numpy(), of_value["person"].to_numpy(), min_people
                    )
                )
            ]
        entries.sort(key=lambda entry: entry[0])
        lows, highs, entry_values = ([entry[i] for entry in entries] for i in range(3))
        return replace(self, lows=lows, highs=highs, values=entry_values, ranged=bool(ranged))

    def entries(self, keys: np.ndarray) -> np.ndarray:
        """Return the entry of each key, or -1."""
        if not self.lows or keys.dtype == object or isinstance(self.lows[0], str):
            return pd.Index(self.lows, dtype=object).get_indexer(keys)
        entries = np.searchsorted(self.lows, keys, "right") - 1
        return np.where(keys <= np.array(self.highs)[entries], entries, -1)

    def broken(self, table: pd.DataFrame) -> np.ndarray:
        """Say which rows break it."""
        keys, values = self.read(table)
        entries = self.entries(keys)
        wanted = np.array([*self.values, None], dtype=object)[entries]
        return (entries >= 0) & pd.notna(values) & (values != wanted)


Rule = Linear | Lookup


def are_shared(codes: np.ndarray, people: np.ndarray, min_people: int) -> bool:
    """Say whether nearly all rows that have a code have one that enough people share."""
    shared = count_people(codes, people)[codes[codes >= 0]] >= min_people
    return bool(shared.sum() >= _MIN_COVERAGE * len(shared))


def precision_of(dtypes: Any) -> float:
    """Return the relative error that a sum of columns of these dtypes may have."""
    single = any(str(dtype).lower().startswith(("float32", "float16")) for dtype in dtypes)
    return 1e-6 if single else 1e-14


def comparable(column: pd.Series) -> np.ndarray:
    """Return text as names or None, times as seconds on the wall clock, and numbers as floats."""
    if is_text(column):
        return np.where(column.isna(), np.array(None), category_names(column))
    if is_time(column) and isinstance(kind := describe(column), Time):
        return kind.encode(column) * (kind.step / SECOND)
    return numbers(column.to_frame())[:, 0]


def calendar(seconds: np.ndarray, part: str) -> np.ndarray:
    """Return a number for the weekday, hour or month of times, or with no part the times."""
    if part == "month":
        days = (np.nan_to_num(seconds) // 86_400).astype(np.int64).view("datetime64[D]")
        return np.where(np.isnan(seconds), np.nan, days.astype("datetime64[M]").astype(int) % 12)
    if part:
        return seconds // 3600 % 24 if part == "hour" else seconds // 86_400 % 7
    return seconds


def parse_rules(texts: Iterable[str], names: Sequence[Any]) -> list[Rule]:
    """Return the rules that texts state about the columns of these names."""
    positions = {str(name): position for position, name in enumerate(names)}
    rules: list[Rule] = []
    for text in texts:
        if not isinstance(text, str):
            raise ValueError(f"Each rule must be a text, not {text!r}. {_EXAMPLES}")
        if lookup := _LOOKUP.fullmatch(text):
            columns = [_position(lookup[i], positions, text) for i in (1, 3)]
            rules.append(Lookup(columns, lookup[2] or ""))
        else:
            rules += _comparisons(text, positions)
    return rules


def rule_text(rule: Rule, names: Sequence[Any]) -> str:
    """Return a rule in the form that `parse_rules` reads."""
    quoted = [_quoted(str(names[position])) for position in rule.columns]
    if isinstance(rule, Lookup):
        return f"{quoted[0]}{'.' + rule.part if rule.part else ''} -> {quoted[1]}"
    left, right = (
        [
            name if abs(weight) == 1 else f"{abs(weight):.15g} * {name}"
            for name, weight in zip(quoted, rule.weights, strict=True)
            if weight * side > 0
        ]
        for side in (1, -1)
    )
    if not left:
        flipped = rule.relation.replace("<", ">")
        return f"{' + '.join(right)} {flipped} {0 - rule.bound:.15g}"
    bound = f" {'-' if rule.bound < 0 else '+'} {abs(rule.bound):.15g}" if rule.bound else ""
    other = " + ".join(right) + bound if right else f"{rule.bound:.15g}"
    return f"{' + '.join(left)} {rule.relation} {other}"


def _comparisons(text: str, positions: dict[str, int]) -> list[Linear]:
    """Read sums with relations between them, as in 'low <= mean <= high'."""
    sides: list[dict[int | None, float]] = [{}]  # None stands for the constant
    relations, at = [], 0
    while at < len(text):
        side = sides[-1]
        if (term := _TERM.match(text, at)) and (term[1] or not side):
            column = _position(term[3], positions, text) if term[3] else None
            side[column] = side.get(column, 0) + float(term[1] + (term[2] or term[4] or "1"))
            at = term.end()
        elif side and (relation := _RELATION.match(text, at)):
            relations.append(relation[0])
            sides.append({})
            at = relation.end()
        else:
            break
    if at < len(text) or not relations or not sides[-1]:
        raise ValueError(f"The rule {text!r} cannot be read. {_EXAMPLES}")
    rules = []
    for sign, (left, right) in zip(relations, pairwise(sides), strict=True):
        total_is_right = sign[0] == "=" and len(left) > len(right) == 1 and None not in right
        if sign[0] == ">" or total_is_right:
            left, right = right, left
        net = {column: left.get(column, 0) - right.get(column, 0) for column in left | right}
        columns = [column for column, weight in net.items() if column is not None and weight]
        if not columns:
            raise ValueError(f"The rule {text!r} says nothing about any column. {_EXAMPLES}")
        sign = "==" if sign == "=" else sign.replace(">", "<")
        rules.append(Linear(columns, [net[i] for i in columns], sign, 0.0 - net.get(None, 0)))
    return rules


def _position(token: str, positions: dict[str, int], text: str) -> int:
    name = token[1:-1].replace("``", "`") if token.startswith("`") else token
    if name not in positions:
        raise ValueError(
            f"The rule {text!r} names {name!r}, which is not among the columns "
            f"{list(positions)[:20]}. {_EXAMPLES}"
        )
    return positions[name]


def _quoted(name: str) -> str:
    return name if re.fullmatch(_WORD, name) else f"`{name.replace('`', '``')}`"
