"""Read a table under ``epsilon``. It is part of the proof: read it beside docs/privacy.md.

The usual reader looks at whole columns, to merge spellings and refuse what is unclear. Then one
person could change how the others are read, or stop the fit. Here every refusal and every header
follows from the names and shapes of the inputs alone, and each id is read by itself.
"""

from typing import Any

import numpy as np
import pandas as pd

from ..._data.inputs import NO_GROUPS, Columns, has_columns
from ..._data.roles import is_site_and_number, saved_indexes
from ..._data.spelling import normalize_id
from ..._data.tables import as_array, as_table, to_pandas
from ..._data.targets import check_aligned, row_codes
from ..cohort.inputs import joined
from .domain import as_number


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
