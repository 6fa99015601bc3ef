"""Find the column that numbers a person's visits, in a table that was not said to have one."""

from typing import Any

import numpy as np
import pandas as pd

from .._data.people import pairs
from .._data.roles import is_named_like_a_time

_EXPECTED_REPEATS = 10  # by chance, before their absence means something
_SLIPS = 0.02  # of those


def visit_column(table: pd.DataFrame, people: np.ndarray) -> Any:
    """Return the name of a column whose values people share, but no person has twice, or None.

    Rows that are drawn one by one would repeat such a value. Of several, a time comes first.
    """
    sizes, keys = np.bincount(people), list[tuple[bool, int, Any]]()
    for name, column in table.items():
        codes = pd.factorize(column)[0]
        if (codes < 0).any():
            continue
        shares = np.bincount(codes) / len(codes)
        same = float(shares @ shares * len(codes) - 1) / max(len(codes) - 1, 1)  # two rows agree
        if not same > 0:
            continue
        expected = np.sum(sizes + np.expm1(sizes * np.log1p(-min(same, 1 - 1e-9))) / same)
        if (
            expected >= _EXPECTED_REPEATS
            and pd.Index(pairs(codes, people)).duplicated().sum() <= _SLIPS * expected
        ):
            keys.append(
                (not (is_named_like_a_time(name) or column.dtype.kind == "M"), len(keys), name)
            )
    return min(keys)[2] if keys else None
