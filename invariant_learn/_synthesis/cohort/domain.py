"""Keep a declared ``domain`` without ``epsilon``: bring the real values into it before the fit."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ..._data.kinds import Time
from ..._data.tables import is_text, parse_text
from ..private.domain import Declared, as_time


def within_domain(table: pd.DataFrame, domain: Mapping[Any, Any]) -> pd.DataFrame:
    """Clip each column to its range, and make a value that its list lacks missing."""
    table = table.copy(deep=False)
    for name, given in domain.items():
        name = name if name in table.columns else f"x{name}"
        if name not in table.columns:
            continue
        declared, column = Declared.of(name, given), table[name]
        if declared.values:
            codes, distinct = pd.factorize(column)
            outside = np.array([declared.read(value) < 0 for value in distinct] + [False])[codes]
            table[name] = column.mask(outside) if outside.any() else column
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
