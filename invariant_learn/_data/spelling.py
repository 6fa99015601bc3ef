"""One value typed in several ways: "p01", "P01" and "p01 "."""

import re
import unicodedata
from numbers import Number
from typing import Any

_WHOLE_NUMBER = re.compile(r"0*(\d+?)(?:\.0)?")
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b"))  # a byte order mark, a space of no width


def normalize_id(value: Any) -> str:
    """Return the text that all spellings of an id have in common. It looks at no other value.

    Letter case, spaces around and between words, and the type of a whole number do not count.

    >>> [normalize_id(value) for value in (" P01", "p01", 7, 7.0, "007", "1.10")]
    ['p01', 'p01', '7', '7', '7', '1.10']
    """
    text = value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
    if isinstance(value, Number) and "e+" in text.lower():
        text = str(int(value.real))  # type: ignore[attr-defined]
    text = " ".join(unicodedata.normalize("NFC", text).translate(_INVISIBLE).split()).casefold()
    return whole[1] if (whole := _WHOLE_NUMBER.fullmatch(text)) else text
