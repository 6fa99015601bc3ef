"""Choose a text column's categories, and notice text that should have been numbers."""

from typing import Any

import numpy as np
import pandas as pd

from .._base.warnings import warn_data
from .tables import MISSING, category_names

MAX_CATEGORIES = 256
# Digits with any separators, perhaps with a currency or a unit: '1,25', '$ 1 200', '5%', a date.
_NUMBER_LIKE = r"\W{0,3}\d[\d\W]*(?:T\d[\d\W]*)?(?:[eE][-+]?\d+)?\s?[^\d\s]{0,5}"


def spelled_numbers(names: Any) -> np.ndarray:
    """Return the finite number that each text spells, or NaN."""
    values = np.asarray(pd.to_numeric(names, errors="coerce"), dtype=float)
    return np.where(np.isfinite(values), values, np.nan)


def mostly(numeric: np.ndarray, share: float) -> bool:
    """Say whether a column is numbers stored as text, given which of its distinct values are."""
    return len(numeric) > 10 and bool(numeric.mean() > share)


def categories_of(column: pd.Series) -> list[str]:
    """Return the commonest values as sorted text."""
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
