"""Read a column of dates that came as text."""

import warnings

import pandas as pd
from pandas.tseries.api import guess_datetime_format


def parse_dates(column: pd.Series) -> tuple[str, pd.Series] | None:
    """Return the pattern that most of the texts have, and their dates. The others are missing.

    Where day and month could change places, the reading with the shorter range is taken.
    """
    texts, found = column.dropna().astype(str), []
    examples = texts.iloc[[0, -1]] if len(texts) else ()
    for pattern in dict.fromkeys(pattern for text in examples for pattern in _patterns(text)):
        utc = "%z" in pattern and texts.str[-5:].nunique() > 1  # the clocks changed
        found.append((pattern, pd.to_datetime(column, format=pattern, errors="coerce", utc=utc)))
    return min(found, key=lambda f: (-f[1].count(), f[1].max() - f[1].min()), default=None)


def _patterns(text: str) -> list[str]:
    with warnings.catch_warnings(action="ignore"):  # that the day came first
        pattern = guess_datetime_format(text)
    if pattern is None or pattern.startswith("%Y"):
        return [pattern] if pattern else []
    return [pattern, "%m".join(part.replace("%m", "%d") for part in pattern.split("%d"))]
