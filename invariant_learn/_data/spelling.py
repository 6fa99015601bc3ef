"""One value typed in several ways: "p01", "P01" and "p01 "."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd

_WHOLE_NUMBER = re.compile(r"0*(\d+?)(?:\.0)?")
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b"))  # a byte order mark, a space of no width
_SHORT_WORDS = {"f", "m", "n", "y", "no", "ok", "up"}  # whose letter case is never meant


def _trimmed(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).translate(_INVISIBLE).split())


def normalize_text(value: Any) -> Any:
    """Return a text without its letter case and stray spaces, and any other value as it is."""
    return _trimmed(value).casefold() if isinstance(value, str) else value


def normalize_id(value: Any) -> str:
    """Return the text that all spellings of an id have in common. It looks at no other value.

    Letter case, spaces around and between words, and the type of a whole number do not count.

    >>> [normalize_id(value) for value in (" P01", "p01", 7, 7.0, "007", "1.10")]
    ['p01', 'p01', '7', '7', '7', '1.10']
    """
    text = value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
    if isinstance(value, Number) and "e+" in text.lower():
        text = str(int(value.real))  # type: ignore[attr-defined]
    text = normalize_text(text)
    return whole[1] if (whole := _WHOLE_NUMBER.fullmatch(text)) else text


def merge_spellings(
    column: pd.Series, title: str, normalize: Callable[[Any], Any] = normalize_text
) -> pd.Series:
    """Return a column of text with each value in one spelling: its commonest tidy one.

    A difference of case that may be meant, as in "Aa" and "aa", is refused, or kept if the column
    is categorical. ``title`` names the column in that message.
    """
    try:
        counts = column.value_counts(sort=False)
    except TypeError:  # lists and the like, which the caller refuses
        return column
    spellings = defaultdict(list)
    for value, count in counts[counts > 0].items():
        untidy = isinstance(value, str) and value != _trimmed(value)
        spellings[normalize(value)].append(
            (isinstance(value, str), untidy, -count, str(value), value)
        )
    categorical, replacements = isinstance(column.dtype, pd.CategoricalDtype), dict[Any, Any]()
    for ranked in spellings.values():
        if len(ranked) == 1:
            continue
        values = [entry[-1] for entry in sorted(ranked, key=lambda entry: entry[:-1])]
        if not _case_may_be_meant(values):
            replacements |= dict.fromkeys(values[1:], values[0])
        elif not categorical:
            raise ValueError(
                f"{title} holds {values[:4]}, which differ only in letter case. If they are one "
                "value, spell it in one way, as .str.lower() does. If they are different values, "
                "say so with .astype('category')."
            )
    if not replacements:
        return column
    merged = column.astype(object).map(lambda value: replacements.get(value, value))
    if categorical:
        return column.cat.remove_categories(list(replacements)).fillna(merged)
    return merged.astype(column.dtype)


def _case_may_be_meant(spellings: list[Any]) -> bool:
    """Say whether these are like genotypes or letters, or like random codes of mixed case."""
    texts = {_trimmed(text) for text in spellings if isinstance(text, str)}
    if len(texts) < 2:
        return False
    first = min(texts)
    is_short = len(first) <= 2 and first.isalpha() and first.lower() not in _SHORT_WORDS
    usual = {first.lower(), first.upper(), first.title(), first.capitalize()}
    return is_short or len(texts - usual) > 1


def match_spellings(values: Sequence[Any], known: Sequence[Any]) -> np.ndarray:
    """Return each value's position among the known ones, or -1.

    A value that is not there as it is spelled matches the known one, if there is just one, that
    differs only as `normalize_id` allows.
    """
    exact = {value: position for position, value in enumerate(known)}
    positions = np.array([exact.get(value, -1) for value in values], dtype=np.int32)
    if (positions < 0).any():
        loose: dict[str, int] = {}
        for position, name in enumerate(map(normalize_id, known)):
            loose[name] = -1 if name in loose else position
        for i in np.flatnonzero(positions < 0).tolist():
            positions[i] = loose.get(normalize_id(values[i]), -1)
    return positions
