"""Read and check what `CohortSynthesizer` is given. No statistic of the rows is computed here."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from pandas.api.types import infer_dtype

from ..._data.inputs import Columns, read_inputs
from ..._data.tables import as_array, as_table, column_names, take, to_pandas, unused
from ..._data.targets import as_columns
from ..base import label_name, people_of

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
