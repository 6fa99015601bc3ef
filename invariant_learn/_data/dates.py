"""Read a column of dates that came as text."""

import warnings

import pandas as pd
from pandas.tseries.api import guess_datetime_format


def parse_dates(column: pd.Series) -> tuple[str, pd.Series] | None:
    """Return the pattern that all the texts have and their dates, if there is one.

    Where day and month could change places, the reading with the shorter range is taken.
    """
    texts, found = column.dropna().astype(str), []
    for pattern in _patterns(texts.iloc[0]) if len(texts) else ():
        utc = "%z" in pattern and texts.str[-5:].nunique() > 1  # the clocks changed
        dates = pd.to_datetime(column, format=pattern, errors="coerce", utc=utc)
        if dates.count() == len(texts):
            found.append((pattern, dates))
    return min(found, key=lambda each: each[1].max() - each[1].min(), default=None)


def _patterns(text: str) -> list[str]:
    with warnings.catch_warnings(action="ignore"):  # that the day came first
        pattern = guess_datetime_format(text)
    if pattern is None or pattern.startswith("%Y"):
        return [pattern] if pattern else []
    return [pattern, "%m".join(part.replace("%m", "%d") for part in pattern.split("%d"))]
