"""The attributes to remove or to probe for: categories, quantities, and several at once.

The objectives compare groups, so `Attributes` turns whatever was passed as ``groups`` into one
group for each row. A continuous attribute is cut into quantile bins, and several attributes stand
for their combinations.
"""

from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from .._warnings import warn_data
from . import targets
from .kinds import holds_quantities, spelled_numbers
from .roles import is_named_like_a_quantity, is_named_like_an_id
from .tables import column_names, is_text, numbers

BINS = 8  # for each continuous attribute


def quantile_edges(values: np.ndarray, weight: np.ndarray | None, n_bins: int) -> np.ndarray:
    """Return the upper ends of all bins but the last, which hold about equal weight.

    A value that many rows share fills a bin, and the other bins share out the rest.
    """
    keep = slice(None) if weight is None else weight > 0
    distinct, codes = np.unique(values[keep], return_inverse=True)
    cumulative = np.bincount(codes, None if weight is None else weight[keep]).cumsum()
    ends, used = list[int](), 0.0
    for bins_left in range(n_bins, 1, -1):
        end = min(
            int(np.searchsorted(cumulative, used + (cumulative[-1] - used) / bins_left)),
            len(distinct) - 2,
        )
        if end < 0 or end in ends:
            break
        ends.append(end)
        used = cumulative[end]
    return distinct[ends]


def which_continuous(frame: pd.DataFrame, continuous: Any) -> list[bool]:
    """Say for each column whether the ``continuous`` option makes it a quantity."""
    if isinstance(continuous, bool | np.bool_):
        chosen = [bool(continuous)] * frame.shape[1]
    elif isinstance(continuous, str) and continuous == "auto":
        chosen = [_seems_continuous(column) for _, column in frame.items()]
    else:
        names = column_names(continuous)
        if unknown := [name for name in names if name not in frame.columns]:
            raise ValueError(
                f"continuous names {unknown}, but the attributes are {list(frame.columns)}. Pass "
                "'auto', True, False or some of those; an array's columns are named by position."
            )
        chosen = [name in names for name in frame.columns]
    for (name, column), is_continuous in zip(frame.items(), chosen, strict=True):
        if is_continuous and is_text(column) and not _spells_numbers(column):
            raise ValueError(
                f"The attribute {name!r} holds text or categories, so it cannot be continuous. "
                "Convert it with pd.to_numeric, or set continuous to False or to the others' names."
            )
    return chosen


def _spells_numbers(column: pd.Series) -> bool:
    """Say whether each value of a text column is a number. A categorical one holds categories."""
    categorical = isinstance(column.dtype, pd.CategoricalDtype)
    return not categorical and not np.isnan(spelled_numbers(column.dropna().unique())).any()


def _text_seems_continuous(column: pd.Series) -> bool:
    """Say whether text holds a quantity. Text is how ids are declared, so that must be plain."""
    counts = column.value_counts()
    if is_named_like_a_quantity(column.name) and len(counts) > BINS:
        return holds_quantities(column, refuse_codes=False)
    if is_named_like_an_id(column.name) or (counts == 1).mean() < 0.2:
        return False
    values = spelled_numbers(counts.index) if _spells_numbers(column) else np.empty(0)
    return targets.is_fractional(values) and targets.too_varied(values, counts.sum())


def _seems_continuous(column: pd.Series) -> bool:
    """Say whether numbers are a quantity, by their name or their variety. Refuse if in doubt."""
    if is_text(column):
        return _text_seems_continuous(column)
    values, counts = np.unique(numbers(column.dropna().to_frame()), return_counts=True)
    if is_named_like_a_quantity(column.name) and len(values) > BINS:
        return True
    if not targets.too_varied(values, int(column.count())) or is_named_like_an_id(column.name):
        return False
    if column.dtype.kind in "Mm" or (targets.is_fractional(values) and counts.min() == 1):
        return True
    if len(values) == column.count() and values[-1] - values[0] == len(values) - 1:
        return False  # row numbers, which are refused as categories, with the reason
    raise ValueError(
        f"The attribute {column.name!r} has {len(values):,} different numbers in "
        f"{column.count():,} rows, such as {values[0]:g}, which may be a quantity or ids. Set "
        "continuous=True for a quantity, or continuous=False for ids, each of several rows."
    )


@dataclass(frozen=True)
class Attributes:
    """How a fit turns its attributes into groups.

    ``edges`` maps the position of each continuous column to the edges of its bins. ``groups``
    holds the sorted values, or with several columns tuples of them. A bin's value is its number.
    """

    names: list[Any]
    edges: dict[int, np.ndarray]
    groups: np.ndarray

    @classmethod
    def none(cls) -> "Attributes":
        """Return the attributes of a fit that got no groups."""
        return cls([], {}, np.empty(0))

    @classmethod
    def learn(
        cls, frame: pd.DataFrame, continuous: Any, weight: np.ndarray | None
    ) -> tuple["Attributes", np.ndarray]:
        """Return the attributes of a whole data set, and each row's group."""
        edges = _edges(frame, which_continuous(frame, continuous), weight)
        codes, groups = targets.encode_groups(_binned(frame, edges), len(frame))
        return cls(list(frame.columns), edges, groups), codes

    @classmethod
    def declare(
        cls, frame: pd.DataFrame, continuous: Any, weight: np.ndarray | None, all_groups: Any
    ) -> "Attributes":
        """Return the attributes for ``partial_fit``, from its first rows and ``all_groups``."""
        as_declared = (
            all_groups is not None and isinstance(continuous, str) and continuous == "auto"
        )
        edges = _edges(frame, which_continuous(frame, not as_declared and continuous), weight)
        if as_declared:
            _refuse_quantities(frame)
        if all_groups is None and len(edges) < frame.shape[1]:
            raise ValueError(
                "all_groups must be passed on the first call to partial_fit: every group that "
                "will ever come."
            )
        if frame.shape[1] > 1 and all_groups is not None:
            _check_width(all_groups, frame)
        if not edges:
            return cls(list(frame.columns), edges, targets.declared(all_groups, "all_groups"))
        rows = frame[:1] if all_groups is None else all_groups
        rows = targets.as_columns(rows, "all_groups", len(rows))
        combinations = [
            combination
            for row in rows.drop_duplicates().itertuples(index=False)
            for combination in product(
                *(range(len(edges[i]) + 1) if i in edges else [v] for i, v in enumerate(row))
            )
        ]
        return cls(list(frame.columns), edges, targets.declared(combinations, "all_groups"))

    def encode(self, frame: pd.DataFrame) -> np.ndarray:
        """Return the position of each row's group among ``groups``."""
        if self.names and frame.shape[1] != len(self.names):
            raise ValueError(
                f"groups has {frame.shape[1]} columns, and the first fit had {len(self.names)}."
            )
        if self.names and set(frame.columns) == set(self.names):
            frame = frame[self.names]
        codes, groups = targets.encode_groups(_binned(frame, self.edges), len(frame), check=False)
        return targets.recode(codes, groups, self.groups, "groups")

    def each(self) -> np.ndarray:
        """Return each group's value of each attribute as a code, in shape (groups, attributes)."""
        values = pd.DataFrame(self.groups.tolist())
        return np.column_stack([pd.factorize(column)[0] for _, column in values.items()])

    def weights(self, attribute_weights: Any) -> list[float] | None:
        """Return the ``attribute_weights`` parameter as a weight for each attribute."""
        if attribute_weights is None:
            return None
        is_series = isinstance(attribute_weights, pd.Series)
        listed = attribute_weights.to_dict() if is_series else attribute_weights
        if isinstance(listed, str):
            listed = [1.0] * self.each().shape[1]
        elif isinstance(listed, dict):
            listed = [listed[n] for n in self.names] if set(listed) == set(self.names) else []
        weights = pd.Series(list(listed), dtype=object)
        weights = pd.to_numeric(weights, errors="coerce").astype(float)
        if len(weights) != self.each().shape[1] or not weights.between(0, 1e300).all():
            raise ValueError(
                f"attribute_weights must give each of {self.names} a finite weight that is not "
                f"negative; got {attribute_weights!r}."
            )
        return weights.tolist()

    def warn_if_one_decides(self) -> None:
        """Warn if the combinations of several attributes are just the values of one."""
        if len(self.names) < 2:
            return
        for name, codes in zip(self.names, self.each().T, strict=True):
            if codes.max() + 1 == len(self.groups):
                warn_data(
                    f"Several attributes stand for their combinations, and those of {self.names} "
                    f"are the same groups as {name!r} alone, so the others add nothing. The "
                    "classifiers and regressors remove each on its own with attribute_weights."
                )
                return


def _refuse_quantities(frame: pd.DataFrame) -> None:
    for name, column in frame.select_dtypes("floating").items():
        values = np.unique(numbers(column.to_frame()))
        if targets.is_fractional(values) and targets.too_varied(values, len(column)):
            raise ValueError(
                f"With all_groups, each of the {len(values):,} values of {name!r} would be a "
                f"group. If it is a quantity, set continuous={[name]}, and else continuous=False."
            )


def _check_width(all_groups: Any, frame: pd.DataFrame) -> None:
    """Refuse a flat ``all_groups`` where there are several attributes."""
    if not hasattr(all_groups, "columns") and np.ndim(next(iter(all_groups), ())) == 0:
        raise ValueError(
            f"all_groups needs a column for each of {list(frame.columns)}, and a row for each "
            "combination. In a continuous column, any number will do."
        )


def _edges(
    frame: pd.DataFrame, chosen: list[bool], weight: np.ndarray | None
) -> dict[int, np.ndarray]:
    return {
        position: quantile_edges(numbers(frame.iloc[:, [position]])[:, 0], weight, BINS)
        for position, is_continuous in enumerate(chosen)
        if is_continuous
    }


def _binned(frame: pd.DataFrame, edges: dict[int, np.ndarray]) -> pd.DataFrame:
    """Return the attributes with each continuous value replaced by the number of its bin."""
    frame = frame.copy(deep=False)
    for position, cuts in edges.items():
        frame.isetitem(position, np.searchsorted(cuts, numbers(frame.iloc[:, [position]])[:, 0]))
    return frame
