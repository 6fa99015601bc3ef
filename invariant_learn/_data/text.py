"""Columns of text: the categories that they hold, and numbers or dates that came as text."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from .._warnings import warn_data
from .tables import MISSING, category_names

MAX_CATEGORIES = 256
# Digits with any separators, perhaps with a currency or a unit: '1,25', '$ 1 200', '5%', a date.
_NUMBER_LIKE = r"\W{0,3}\d[\d\W]*(?:T\d[\d\W]*)?(?:[eE][-+]?\d+)?\s?[^\d\s]{0,5}"


def spelled_numbers(names: Any) -> np.ndarray:
    """Return the finite number that each text spells, or NaN."""
    values = np.asarray(pd.to_numeric(names, errors="coerce"), dtype=float)
    return np.where(np.isfinite(values), values, np.nan)


def mostly(numeric: np.ndarray, share: float) -> bool:
    """Say whether a text column has over ten distinct values, of which over ``share`` are numbers.

    ``numeric`` has a flag for each distinct value.
    """
    return len(numeric) > 10 and bool(numeric.mean() > share)


def categories_of(column: pd.Series) -> list[str]:
    """Return the names of a column's commonest categories, sorted. Refuse an identifier."""
    counts = pd.Series(category_names(column), dtype=object).value_counts().sort_index()
    values = counts.drop(MISSING, errors="ignore")
    numeric = ~np.isnan(spelled_numbers(values.index))
    number_like = numeric | values.index.astype(str).str.fullmatch(_NUMBER_LIKE)
    mostly_numbers = mostly(number_like, 0.8)
    advice = "If it holds numbers or dates, convert it with pd.to_numeric or pd.to_datetime."
    if mostly_numbers and numeric.mean() <= 0.8:
        advice = (
            f"Its values, such as {values.index[number_like & ~numeric][0]!r}, look like numbers "
            "or dates: read it with decimal=',' or thousands=, strip its unit, or use "
            "pd.to_datetime."
        )
    elif mostly_numbers and not numeric.all():
        advice = (
            f"Most of its values are numbers, but {values.index[~numeric][0]!r} is not: convert "
            "it with pd.to_numeric(column, errors='coerce')."
        )
    if values.sum() >= 20 and len(values) > 0.8 * values.sum():
        raise ValueError(
            f"Text column {column.name!r} has {len(values):,} different values in "
            f"{values.sum():,} rows, nearly one a row. If it is an identifier, drop it. {advice}"
        )
    if mostly_numbers and not isinstance(column.dtype, pd.CategoricalDtype):
        warn_data(
            f"Column {column.name!r} is text, so its values are read as categories with no "
            f"order. {advice} If they are categories, say so with astype('category')."
        )
    return sorted(counts.nlargest(MAX_CATEGORIES).index)


def parse_dates(column: pd.Series) -> tuple[str, pd.Series] | None:
    """Return the pattern that most of the texts have, and their dates. The others are missing.

    Where day and month could change places, the reading with the shorter range is taken.
    """
    texts = column.dropna().astype(str)
    examples = texts.iloc[[0, -1]] if len(texts) else ()
    readings = []
    for pattern in dict.fromkeys(pattern for text in examples for pattern in _patterns(text)):
        utc = "%z" in pattern and texts.str[-5:].nunique() > 1  # the clocks changed
        readings.append((pattern, pd.to_datetime(column, format=pattern, errors="coerce", utc=utc)))

    def rank(reading: tuple[str, pd.Series]) -> tuple[int, Any]:
        dates = reading[1]
        return -dates.count(), dates.max() - dates.min()

    return min(readings, key=rank, default=None)


def _patterns(text: str) -> list[str]:
    """Return the formats that a date may have: two, if its day and month could be swapped."""
    with warnings.catch_warnings(action="ignore"):  # that the day came first
        pattern = guess_datetime_format(text)
    if pattern is None or pattern.startswith("%Y"):
        return [pattern] if pattern else []
    return [pattern, "%m".join(part.replace("%m", "%d") for part in pattern.split("%d"))]
