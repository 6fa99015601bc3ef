"""Find the columns that identify a row or a person, and the values that hold a participant's name.

An identifier is released blank. Names are compared as runs of whole words, without letter case or
punctuation, so that "Lee, Ann" is found in a note about "ann lee".
"""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from .._data.kinds import Category, Number, Time, describe
from .._data.people import count_people
from .._data.tables import category_names, is_text
from .column import Column
from .find_rules import split_auto

_ID_NAME = re.compile(r"(^|[\W_])(id|ID|Id)$|[a-z](Id|ID)$|^index$|^Unnamed: 0$")
ADDRESS = re.compile(r"[^@\s]{1,64}@[\w.-]{1,255}\.[A-Za-z]{2,24}")
_WORD = re.compile(r"[^\W_]+")
_EARLIEST_TIME = 10**8  # rising numbers beyond this are more likely seconds since 1970
_LONG_NUMBER = 4  # from so many digits, a number in a text is not a participant's by chance
_MAX_WORDS = 8  # the start of a longer text stands for it
Words = tuple[str, ...]


class Names:
    """The participants' names or numbers, to be looked for in other values."""

    def __init__(self, names: Iterable[Any] = ()) -> None:
        self.words: set[Words] = set()
        self.add(names)

    def add(self, names: Iterable[Any]) -> None:
        """Add names. Of ids made of several columns, add the whole and its most varied part."""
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


def forms_of(text: str) -> set[Words]:
    """Return the words of a text, apart and joined, without case or punctuation.

    What may be a name is also turned round, as from "Ann Lee" to "Lee, Ann" or back.
    """
    words = tuple(_WORD.findall(text.casefold()))[:_MAX_WORDS]
    orders = {words} if words else set()
    if len(words) in (2, 3) and "".join(words).isalpha():
        orders |= {words[1:] + words[:1], words[-1:] + words[:-1]}
    return orders | {("".join(order),) for order in orders}


def found_in(sought: set[Words], texts: Iterable[str]) -> set[Words]:
    """Return those runs of whole words that some text holds."""
    lengths = set(map(len, sought))
    return sought.intersection(run for text in texts for run in _runs(text, lengths))


def _runs(text: str, lengths: Collection[int]) -> Iterator[Words]:
    """Yield every run of consecutive words of a text that has one of these lengths."""
    words = tuple(_WORD.findall(text.casefold()))
    return (words[at : at + n] for n in lengths for at in range(len(words)))


def find_identifiers(
    sample: pd.DataFrame,
    people: np.ndarray,
    min_people: int,
    setting: Any,
    participants: Names,
    as_is: Collection[int],
) -> tuple[set[int], set[int]]:
    """Return the positions of the identifiers that the user lists, and of those guessed."""
    guess, names = split_auto(setting)
    columns = sample.columns.tolist()
    if unknown := [name for name in names if name not in columns]:
        raise ValueError(
            f"identifiers names {unknown}, which X does not have among its columns "
            f"{columns[:20]}. A group column is left out already."
        )
    listed = {columns.index(name) for name in names}
    return listed, {
        i
        for i, (_, values) in enumerate(sample.items() if guess else ())
        if i not in listed
        and i not in as_is
        and is_identifier(values, people, min_people, participants)
    }


def is_identifier(values: pd.Series, people: np.ndarray, min_people: int, names: Names) -> bool:
    """Guess whether a column names or numbers the rows, the sessions or the people."""
    if is_text(values):
        codes, texts = pd.factorize(category_names(values))
        codes[np.asarray(values.isna())] = -1
        n_people = count_people(codes, people, len(texts))
        # Whatever the groups say, an address is somebody's.
        if np.mean([bool(ADDRESS.fullmatch(text)) for text in texts[:100]]) > 0.5:
            return True
        return 0 < n_people.max() < min_people and np.mean(n_people[codes[codes >= 0]] == 1) > 0.5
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


def blank(values: pd.Series) -> Column:
    """Return a column that releases nothing: a missing value, or a number that nobody has."""
    if is_text(values):
        return Column(Category.of(values.iloc[:0]))
    kind = describe(values)
    if isinstance(kind, Time) or not kind.whole:
        return Column(kind)
    placeholder = _unused_number(kind.encode(values) + kind.origin, values.dtype)
    return Column(replace(kind, origin=0), (placeholder, placeholder))


def _unused_number(taken: np.ndarray, dtype: Any) -> float:
    """Return a small whole number that is not taken, if the dtype has room for one."""
    candidates = [0.0, 255.0] if dtype.kind == "u" else [0.0] if dtype.kind == "b" else [0.0, -1.0]
    return next((number for number in candidates if number not in taken), 0.0)
