"""Recognise the columns that identify, and the values that hold a participant's name."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..._data.kinds import Number, describe
from ..._data.people import count_people
from ..._data.tables import category_names, is_text

_ID_NAME = re.compile(r"(^|[\W_])(id|ID|Id)$|[a-z](Id|ID)$|^index$|^Unnamed: 0$")
ADDRESS = re.compile(r"[^@\s]{1,64}@[\w.-]{1,255}\.[A-Za-z]{2,24}")
_WORD = re.compile(r"[^\W_]+")
_EARLIEST_TIME = 10**8  # rising numbers beyond this are more likely seconds since 1970
_LONG_NUMBER = 4  # from so many digits, a number in a text is not a participant's by chance
_MOST_WORDS = 8  # the start of a longer text stands for it

Words = tuple[str, ...]


def forms_of(text: str) -> set[Words]:
    """Return the words of a text, apart and joined, without case or punctuation.

    What may be a name is also turned round, as from "Ann Lee" to "Lee, Ann" or back.
    """
    words = tuple(_WORD.findall(text.casefold()))[:_MOST_WORDS]
    orders = {words} if words else set()
    if len(words) in (2, 3) and "".join(words).isalpha():
        orders |= {words[1:] + words[:1], words[-1:] + words[:-1]}
    return orders | {("".join(order),) for order in orders}


def _runs(text: str, lengths: Collection[int]) -> Iterator[Words]:
    words = tuple(_WORD.findall(text.casefold()))
    return (words[at : at + n] for n in lengths for at in range(len(words)))


def found_in(sought: set[Words], texts: Iterable[str]) -> set[Words]:
    """Return those runs of whole words that some text holds."""
    lengths = set(map(len, sought))
    return sought.intersection(run for text in texts for run in _runs(text, lengths))


class Names:
    """The participants' names or numbers, to be looked for in other values."""

    def __init__(self, names: Iterable[Any] = ()) -> None:
        self.words: set[Words] = set()
        self.add(names)

    def add(self, names: Iterable[Any]) -> None:
        """Add names. Of combinations, add the whole and the part that varies most."""
        names = list(names)
        if names and isinstance(names[0], tuple):
            finest = max(zip(*names, strict=True), key=lambda part: len(set(part)))
            names = [*finest, *(" ".join(map(str, name)) for name in names)]
        for name in category_names(pd.Series(names, dtype=object).dropna()):
            text = "".join(_WORD.findall(name.casefold()))
            shortest = _LONG_NUMBER if text.isdigit() else 3 if text.isalpha() else 2
            if len(text) >= shortest:
                self.words |= forms_of(name)

    def are_in(self, texts: Sequence[str]) -> np.ndarray:
        """Say which texts hold a whole name, in any case and with any punctuation."""
        lengths = set(map(len, self.words))
        return np.array([not self.words.isdisjoint(_runs(t, lengths)) for t in texts], dtype=bool)


def is_identifier(values: pd.Series, people: np.ndarray, least: int, names: Names) -> bool:
    """Guess whether a column names or numbers the rows, the sessions or the people."""
    if is_text(values):
        codes, texts = pd.factorize(category_names(values))
        codes[np.asarray(values.isna())] = -1
        behind = count_people(codes, people, len(texts))
        # Whatever the groups say, an address is somebody's.
        if np.mean([bool(ADDRESS.fullmatch(text)) for text in texts[:100]]) > 0.5:
            return True
        return 0 < behind.max() < least and np.mean(behind[codes[codes >= 0]] == 1) > 0.5
    kind = describe(values)
    if type(kind) is not Number or not kind.whole:
        return False
    codes, distinct = pd.factorize(kind.encode(values), sort=True)
    if len(distinct) < 3:
        return False
    if _are_peoples_numbers(distinct + kind.origin, names):
        return True
    if np.mean(count_people(codes, people, len(distinct)) == 1) < 0.98:
        return False
    counting = values.is_monotonic_increasing and distinct[-1] < _EARLIEST_TIME  # even if sampled
    return bool(_ID_NAME.search(str(values.name)) or counting or np.median(np.diff(distinct)) == 1)


def _are_peoples_numbers(distinct: np.ndarray, names: Names) -> bool:
    """Say whether whole numbers are the participants' own, and too scattered for a quantity."""
    scattered = distinct[-1] - distinct[0] > 4 * len(distinct) or distinct[0] >= 10**_LONG_NUMBER
    return scattered and names.are_in([f"{value:.0f}" for value in distinct[:100]]).mean() > 0.9
