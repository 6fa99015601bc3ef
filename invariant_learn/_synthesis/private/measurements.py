"""All the code of a private fit that touches the real rows. Read it beside docs/privacy.md.

The usual reader looks at whole columns, to merge spellings and refuse what is unclear. Then one
person could change how the others are read, or stop the fit. Here every refusal and every header
follows from the names and shapes of the inputs alone, and each id is read by itself.

Only `Measurements.measure` returns anything that depends on them: a sum of one bounded vector for
each person, with noise. Its other inputs are declared, or come from earlier noisy sums.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from ..._data.inputs import NO_GROUPS, Columns, has_columns
from ..._data.roles import is_site_and_number, saved_indexes
from ..._data.spelling import normalize_id
from ..._data.tables import as_array, as_table, is_blank, to_pandas
from ..._data.targets import check_aligned, row_codes
from ..._warnings import warn_data
from ..cohort.inputs import joined
from ..cohort.series import Series
from .budget import UNIT, Budget, PrivacyAccountant
from .domain import Declared, as_number
from .vectors import Statistic

_BATCH_VALUES = 2**21


def declared_columns(estimator: Any, X: Any, groups: Any) -> Columns:
    """Return the columns of X without the groups' own, and without a saved row number."""
    table, name = as_table(X), getattr(groups, "name", None)
    ignored = [table.columns[i] for i in saved_indexes(table, by_name_only=True)]
    ignored = [own for own in ignored if own not in (estimator.domain or ())]
    ignored += [name] if has_columns(X, [name]) and estimator.group_column is None else []
    return Columns.learn(X, estimator.group_column, type(estimator).__name__, ignored)


def read_privately(
    X: Any, y: Any, groups: Any, columns: Columns
) -> tuple[pd.DataFrame, np.ndarray, pd.DataFrame]:
    """Return the table with any y, a code for each row's person, and the ids.

    A row with no id is left out, since nothing bounds how many of them are one person's.
    """
    check_aligned(X, y, groups)
    features, in_column = columns.read(X)
    if in_column is None and groups is None:
        raise ValueError(NO_GROUPS.format(owner=columns.owner))
    ids = _as_frame(groups if in_column is None else in_column, "groups", features.shape[0])
    if not is_site_and_number(ids):
        raise ValueError(
            f"With epsilon, groups must be one column, and not {list(ids)}. With a visit or the "
            "time_column among them, the guarantee would hold for a visit and not for a person. "
            "If it takes several columns to name a person, join them into one."
        )
    labels = None if y is None else _as_frame(y, "y", len(ids))
    names = pd.DataFrame({name: _normalized(column) for name, column in ids.items()})
    known = (names != "").all(axis=1).to_numpy()
    table = joined(features, columns, labels, y)
    return table[known], row_codes(names[known]), names[known]


def _normalized(ids: pd.Series) -> np.ndarray:
    """Return each id as the same text however its column was parsed, and "" for a missing one."""

    def name(text: str) -> str:
        if is_blank(text):
            return ""
        number = as_number(text)
        return repr(number) if abs(number) < 2**53 else normalize_id(text)

    codes, distinct = pd.factorize(ids.astype(object).map(str, na_action="ignore"))
    return np.array([*map(name, distinct), ""], dtype=object)[codes]


def _as_frame(values: Any, name: str, n_rows: int) -> pd.DataFrame:
    values = to_pandas(as_array(values))
    frame = pd.DataFrame(values, dtype=object if isinstance(values, list | tuple) else None)
    if len(frame) != n_rows:
        raise ValueError(f"X has {n_rows:,} rows and {name} has {len(frame):,}. Pass one for each.")
    return frame


class Measurements:
    """Holds the real rows, each value read by itself, in order of person and time."""

    def __init__(
        self,
        table: pd.DataFrame,
        people: np.ndarray,
        domain: list[Declared],
        time: int | None,
        budget: Budget,
    ) -> None:
        values = np.column_stack([_read(table.iloc[:, i], own) for i, own in enumerate(domain)])
        when = np.zeros(len(values)) if time is None else values[:, time]
        rows = np.lexsort((when, people))
        rows = rows[np.isfinite(when[rows])]
        self._values = values[rows]
        self._series = Series(np.unique(people[rows], return_counts=True)[1])
        self._accountant = PrivacyAccountant(budget)

    def measure(self, name: str, statistic: Statistic) -> tuple[np.ndarray, float]:
        """Return a statistic's sum over the people with noise, and the noise's scale."""
        noisy, scale = self._accountant.noisy(name, total(statistic, self._values, self._series))
        return noisy * statistic.bound, scale * statistic.bound


def total(statistic: Statistic, values: np.ndarray, series: Series) -> np.ndarray:
    """Return the sum of people's bounded vectors. Adding a person changes it by their own."""
    summed = np.zeros(statistic.size, dtype=np.int64)
    for rows, part in _batches(series, _BATCH_VALUES // max(statistic.size, values.shape[1])):
        summed += bounded(statistic.of(values[rows], part) / statistic.bound).sum(0)
    return summed


def bounded(vectors: np.ndarray) -> np.ndarray:
    """Return each row as whole numbers with an L2 norm of at most UNIT, whatever it held."""
    vectors = np.nan_to_num(np.asarray(vectors, dtype=float)).clip(-1e100, 1e100)
    norms = np.sqrt(np.square(vectors).sum(1, keepdims=True))
    # Rounding towards 0 cannot lengthen a row, and the margin is far above a norm's own error.
    return np.trunc(vectors * ((UNIT - 1) / np.maximum(norms, 1))).astype(np.int64)


def _batches(series: Series, batch_size: int) -> Iterator[tuple[slice, Series]]:
    for first in range(0, len(series.lengths), batch_size):
        part, start = Series(series.lengths[first : first + batch_size]), series.starts[first]
        yield slice(start, start + part.lengths.sum()), part


def _read(column: pd.Series, declared: Declared) -> np.ndarray:
    """Return `Declared.read` of each value. Its warning is for the data's holder alone."""
    if declared.takes_numbers and isinstance(column.dtype, np.dtype) and column.dtype.kind in "iuf":
        read = declared.without_codes(column.to_numpy(dtype=float))
        read = np.where(np.isinf(read), -np.inf, read)
    elif column.dtype == object:  # there, values that are equal may yet be read differently
        read = np.array([declared.read(value) for value in column], dtype=float)
    else:
        codes, distinct = pd.factorize(column)
        read = np.array([*map(declared.read, distinct), np.nan], dtype=float)[codes]
    if (share := declared.outside(read).mean()) > 0.01:
        warn_data(
            f"{share:.0%} of the values of {column.name!r} are not in its domain, and are clipped "
            "or dropped. Check its spelling and its unit. This warning is not private."
        )
    return read
