"""Read and check what `CohortSynthesizer` is given. No statistic of the rows is computed here."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

from ..._data.inputs import Columns, cleaned, read_inputs
from ..._data.kinds import Time
from ..._data.tables import Table, as_table, column_names, is_text, parse_text, take, unused
from ..._data.targets import as_columns
from ..base import label_name, people_of
from ..private.domain import Declared, as_time

PERSON = "person"
MOST_COLUMNS = 500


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


def check_size(X: Any, columns: Columns) -> None:
    """Refuse what is not a table, or is too wide."""
    owner = columns.owner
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


def read(X: Any, y: Any, groups: Any, columns: Columns) -> tuple[pd.DataFrame, np.ndarray, Any]:
    """Return the table with any y as its last column, a code for each row's person, and groups."""
    given = read_inputs(X, y, groups, columns=columns, needs=("groups",))
    labels = None if y is None else as_columns(y, "y", given.n_rows, complete=False)
    if labels is not None and columns.as_given is not None:
        labels = cleaned(labels, [])
    return joined(given.X, columns, labels, y), people_of(given), given.groups


def joined(X: Table, columns: Columns, labels: pd.DataFrame | None, y: Any) -> pd.DataFrame:
    """Return X as a frame, followed by the labels. No name depends on a value."""
    table = X.copy(deep=False) if hasattr(X, "columns") else pd.DataFrame(take(X, slice(None)))
    table.columns = columns.names or [f"x{i}" for i in range(table.shape[1])]
    for name, label in () if labels is None else labels.items():
        several = labels is not None and labels.shape[1] > 1
        name = name if isinstance(name, str) and several else label_name(y)
        table[unused(name, table.columns)] = label.array
    return table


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


def within_domain(table: pd.DataFrame, domain: Mapping[Any, Any], time: Any) -> pd.DataFrame:
    """Clip each column to its range, and make a value that its list lacks missing."""
    table = table.copy(deep=False)
    domain = {f"x{key}" if f"x{key}" in table.columns else key: own for key, own in domain.items()}
    unknown = [name for name in domain if name not in table.columns]
    if unknown and (unlimited := [name for name in table.columns if name not in domain]):
        raise ValueError(
            f"domain names {unknown[:10]}, which X does not have besides its groups, and lacks "
            f"{unlimited[:20]}. Check the spelling, or leave those entries out."
        )
    for name, given in domain.items():
        if name in unknown:
            continue
        declared, column = Declared.of(name, given), table[name]
        codes, distinct = pd.factorize(column)
        read = np.array([*map(declared.read, distinct), np.nan])[codes]
        outside = declared.outside(read)
        if outside.sum() > 0.9 * np.count_nonzero(~np.isnan(read)):
            raise ValueError(
                f"Hardly any value of {name!r} is in domain[{name!r}]. Check the spelling and "
                "the unit. A range is a tuple (low, high), and a list has all possible values."
            )
        if name == time and outside.any():  # clipping would repeat a visit
            raise ValueError(
                f"{outside.sum():,} rows have a {name!r} that is not in domain[{name!r}]. Leave "
                "them out, or widen the domain."
            )
        dropped = (codes >= 0) & (np.isnan(read) | (outside & bool(declared.values)))
        table[name] = column = column.mask(dropped) if dropped.any() else column
        if declared.values:
            continue
        column, (low, high) = parse_text(column) if is_text(column) else column, given
        if isinstance(declared.column.kind, Time):
            low, high = (_in_zone_of(column, as_time(end)) for end in given)
            column = pd.to_datetime(column) if column.dtype == object else column
        elif column.dtype.kind in "iu":
            low, high = int(np.ceil(low)), int(np.floor(high))
        table[name] = column.clip(low, high)
    return table


def _in_zone_of(column: pd.Series, time: Any) -> Any:
    zone = getattr(column.dtype, "tz", None)
    return time.tz_localize(zone) if zone is not None and time.tz is None else time
