"""Columns of text: the categories that they hold, and numbers or dates that came as text."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from .spelling import merge_spellings
from .tables import MISSING, category_names, is_text, parse_text, without_missing_words

MAX_CATEGORIES = 2048
_MANY_CATEGORIES = 256  # among more, a value of a single row gets no column of its own
_FEW_VALUES = 10  # so few whole numbers in a text column are codes
_LONG_CODE = 5  # digits
# What pandas cannot read without being told how: '1,250', '$ 12', '5%', '<0.5', '12 kg', '8:30'.
_NUMBER_IN_DRESS = r"[<>~$€£]?=? ?[-+]?\d+(?:[.,' :]\d+)* ?(?:%|[$€£]|°?[a-zA-Zµ/]{1,6})?"
_DATE_IN_DRESS = r"\d{1,4}([-/. ])(?:\d{1,2}|[a-zA-Z]{3,9})\1\d{1,4}(?:[ T].*)?"


def spelled_numbers(names: Any) -> np.ndarray:
    """Return the finite number that each text spells, or NaN."""
    values = np.asarray(pd.to_numeric(names, errors="coerce"), dtype=float)
    return np.where(np.isfinite(values), values, np.nan)


def mostly(numeric: np.ndarray, share: float) -> bool:
    """Say whether a text column has over ten distinct values, of which over ``share`` are numbers.

    ``numeric`` has a flag for each distinct value.
    """
    return len(numeric) > _FEW_VALUES and bool(numeric.mean() > share)


def holds_quantities(column: pd.Series, refuse_codes: bool = True) -> bool:
    """Say whether a column of text holds numbers or ISO dates, which `parse_text` reads.

    Numbers or dates in any other form are refused: as categories they would lose their order. So
    are long whole numbers of one length, which may be either, unless ``refuse_codes`` is False.
    A categorical column always holds categories.
    """
    if isinstance(column.dtype, pd.CategoricalDtype):
        return False
    distinct = pd.Series(pd.unique(category_names(column.dropna())), dtype=object)
    texts = without_missing_words(distinct).dropna()
    if texts.empty or texts.str.fullmatch(r"0\d+").any():  # a leading zero marks codes
        return False
    advice = "If they are categories, say so with astype('category')."
    try:
        parse_text(texts)
    except ValueError:
        dressed = texts.str.fullmatch(_NUMBER_IN_DRESS) | texts.str.fullmatch(_DATE_IN_DRESS)
        unread = np.isnan(spelled_numbers(texts))
        if not mostly(dressed.to_numpy(dtype=bool) | ~unread, 0.8):
            return False
        raise ValueError(
            f"Column {column.name!r} is text that mostly looks like numbers or dates, and "
            f"{texts[unread].iloc[0]!r} cannot be read as one. Convert it with pd.to_numeric or "
            f"pd.to_datetime, or read the file with decimal= or thousands=. {advice}"
        ) from None
    if not texts.str.fullmatch(r"\d+").all():
        return True
    if len(texts) <= _FEW_VALUES:
        return len(texts) < len(distinct)  # a word for "missing" is why they are text
    if texts.str.len().nunique() > 1 or len(texts.iloc[0]) < _LONG_CODE:
        return True
    if refuse_codes:
        raise ValueError(
            f"Column {column.name!r} is text such as {texts.iloc[0]!r}, which may be numbers, "
            f"dates or codes. Convert it with pd.to_numeric or pd.to_datetime. {advice} If it is "
            "an identifier, drop it."
        )
    return False


def cleaned(table: pd.DataFrame, as_given: list[Any]) -> pd.DataFrame:
    """Return a table with its text as numbers or dates, or else in one spelling of each value."""
    table = table.copy(deep=False)
    for position, (name, column) in enumerate(table.items()):
        if name in as_given or not is_text(column):
            continue
        if holds_quantities(column, refuse_codes=False):
            table.isetitem(position, parse_text(column))
        else:
            table.isetitem(position, merge_spellings(column, f"Column {name!r}"))
    return table


def categories_of(column: pd.Series) -> list[str]:
    """Return the names of a column's categories, sorted. Refuse an identifier."""
    column = merge_spellings(column, f"Column {column.name!r}")
    counts = pd.Series(category_names(column), dtype=object).value_counts()
    values = counts.drop(MISSING, errors="ignore")
    if values.sum() >= 20 and len(values) > 0.8 * values.sum():
        raise ValueError(
            f"Text column {column.name!r} has {len(values):,} different values in "
            f"{values.sum():,} rows, nearly one a row. If it is an identifier, drop it. If it "
            "holds numbers or dates, convert it with pd.to_numeric or pd.to_datetime."
        )
    counts = counts[counts > 1] if len(counts) > _MANY_CATEGORIES else counts
    if len(counts) > MAX_CATEGORIES:
        raise ValueError(
            f"Text column {column.name!r} has {len(counts):,} values that repeat, and the limit is "
            f"{MAX_CATEGORIES:,}. If it is an identifier, drop it. Otherwise merge rare values, or "
            "encode it with scikit-learn's TargetEncoder."
        )
    return sorted(counts.index)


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
