"""Decide what may be released: no identifier, no name, and no value that too few people share.

An identifier is released blank. Names are compared as runs of whole words, without letter case or
punctuation, so that "Lee, Ann" is found in a note about "ann lee".

A category or a repeated number is kept if ``min_people`` people have it. Other numbers and times
are kept within limits that so many people reach. `screen` also names what the user should be told
of the column, as a key of `WARNINGS`.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from .._data.kinds import Boolean, Category, Number, Time, describe, mostly, spelled_numbers
from .._data.people import clipping_bounds, count_people, is_personal
from .._data.tables import category_names, is_text, refuse_infinity
from .column import Column, learn_cycle
from .find_rules import split_auto

_ID_NAME = re.compile(r"(^|[\W_])(id|ID|Id)$|[a-z](Id|ID)$|^index$|^Unnamed: 0$")
ADDRESS = re.compile(r"[^@\s]{1,64}@[\w.-]{1,255}\.[A-Za-z]{2,24}")
_WORD = re.compile(r"[^\W_]+")
_EARLIEST_TIME = 10**8  # rising numbers beyond this are more likely seconds since 1970
_LONG_NUMBER = 4  # from so many digits, a number in a text is not a participant's by chance
_MAX_WORDS = 8  # the start of a longer text stands for it
Words = tuple[str, ...]
WARNINGS = {
    "id": (
        "Columns {names} look like identifiers, and are released blank: as missing, or as one "
        "number that nobody has. Drop them. If one is not an identifier, list the true ones in "
        "identifiers=, or pass []. If one holds dates or numbers as text, convert it with "
        "pd.to_datetime or pd.to_numeric."
    ),
    "named": (
        "Columns {names} hold participants' names or numbers. The values that do are not "
        "released: their rows get another value, or a missing one if there is no other."
    ),
    "personal": (
        "Columns {names} are constant for a person, so they describe the person and not the row. "
        "Each released row gets a fresh draw, which matches its person's value only by chance. "
        "Drop them unless the recipient needs their overall distribution."
    ),
    "spelled": (
        "Columns {names} are text but mostly hold numbers. Read as categories, they lose their "
        "order and their rarer values. Convert them with pd.to_numeric(column, errors='coerce')."
    ),
    "coded": (
        "Columns {names} hold whole numbers that look like codes, dates or times of day. They are "
        "released as quantities, so values will come out that mean nothing. Convert codes with "
        "astype('category'), and dates with pd.to_datetime(column, format='%Y%m%d')."
    ),
    "thin": (
        "Columns {names} are released with much of their content left out, because fewer than "
        "{min_people} people have it. Group their values more coarsely, or drop them."
    ),
}
RARE = "values that too few people have were suppressed, and replaced by commoner ones"
RARE_ROWS = "rows of a label that too few people have were left out"
EXTREME = "the most extreme values were suppressed"
WITHHELD = "all of its values were withheld"
_CODE_NAME = re.compile(
    r"(^|[\W_])(zip|post(al)?_?code|zipcode|code|icd\d*|fips|ndc)($|[\W_])", re.I
)
_DATE = re.compile(  # from the year to the month, the day, the hour, the minute or the second
    r"(1[89]|2[01])\d\d(0[1-9]|1[0-2])((0[1-9]|[12]\d|3[01])(([01]\d|2[0-3])([0-5]\d){0,2})?)?"
)
_FEW_LEVELS, _MAX_DECIMALS = 32, 8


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


def screen(
    values: pd.Series, people: np.ndarray, min_people: int, names: Names
) -> tuple[Column, str | None]:
    """Return what may be released of a column, and the key of the warning that it deserves."""
    text = is_text(values)
    column, problem = (
        _screen_text(values, people, min_people, names)
        if text
        else screen_quantity(values, people, min_people)
    )
    if column.limits is not None:
        column.has_gaps, column.about_row = values.hasnans, problem != "personal"
    column.suppressed = _suppressed(column, values.dropna())
    return column, problem


def _suppressed(column: Column, values: pd.Series) -> str:
    """Say what a column's release lacks of these real values."""
    if column.limits is None or values.empty:
        return WITHHELD * (not values.empty)
    floats = column.kind.encode(values)
    if column.levels is not None or is_text(values):
        kept = ~np.isnan(floats) if column.levels is None else np.isin(floats, column.levels)
        return RARE * (not kept.all())
    return EXTREME * bool(floats.min() < column.limits[0] or floats.max() > column.limits[1])


def _screen_text(
    values: pd.Series, people: np.ndarray, min_people: int, participants: Names
) -> tuple[Column, str | None]:
    present = np.asarray(values.notna())
    codes, names = pd.factorize(category_names(values))
    codes[~present] = -1
    n_people = count_people(codes, people, len(names))
    shared = np.flatnonzero(n_people >= min_people)
    kept = shared[~participants.are_in(names[shared])]
    limits = (0, len(kept) - 1) if len(kept) else None
    column = Column(Category.of(values[np.isin(codes, kept)]), limits)
    if not present.any():
        return column, None
    if len(kept) < len(shared):
        return column, "named"
    if is_personal(np.where(present, codes, np.nan), people):
        return column, "personal" if len(kept) else "thin"
    spelled = ~np.isnan(spelled_numbers(names[n_people > 0]))
    if len(spelled) > _FEW_LEVELS and mostly(spelled, 0.5):
        return column, "spelled"
    return column, "thin" if np.mean(n_people[codes[present]] < min_people) > 0.2 else None


def screen_quantity(
    values: pd.Series, people: np.ndarray, min_people: int
) -> tuple[Column, str | None]:
    """Screen numbers, booleans or times."""
    kind = describe(values)
    column, floats = Column(kind), kind.encode(values)
    refuse_infinity(floats[:, None], [values.name])
    codes, distinct = pd.factorize(floats, sort=True)
    shared = count_people(codes, people, len(distinct)) >= min_people
    limits, counts = clipping_bounds(floats, people, min_people), np.bincount(codes[codes >= 0])
    is_whole = type(kind) is Number and kind.whole
    few = len(distinct) <= _FEW_LEVELS or (is_whole and _are_scattered(distinct[shared]))
    if (few and counts[shared].sum() > 0.9 * counts.sum()) or (
        isinstance(kind, Boolean) and limits
    ):
        column.levels = levels = distinct[shared] if shared.any() else np.zeros(1)
        limits = float(levels[0]), float(levels[-1])
    elif limits:
        column.decimals = None if column.whole else _decimals(distinct, counts, values.dtype)
        shared_values = distinct[shared]
        column.mirrors = limits[0] not in shared_values, limits[1] not in shared_values
        if column.grid:
            per_unit = 10.0 ** (column.decimals or 0)
            low, high = (np.round(end * per_unit, 2) if per_unit > 1 else end for end in limits)
            low, high = _whole_limits(low, high, np.rint(distinct[~shared] * per_unit))
            limits = low / per_unit, high / per_unit
        if isinstance(kind, Time) and "timedelta" not in str(kind.clock):
            column.cycle = learn_cycle(floats, column.scale, people, min_people)
    column.limits = limits
    if (
        limits
        and is_whole
        and column.levels is None
        and _are_codes(values, distinct, counts, shared)
    ):
        return column, "coded"
    if is_personal(floats, people):
        return column, "personal"
    lost = len(distinct) > 0 if limits is None else limits[0] == limits[1] and len(distinct) > 1
    return column, "thin" if lost else None


def _are_scattered(distinct: np.ndarray) -> bool:
    """Say whether most whole numbers between these are unused, even away from the tails."""
    middle = distinct[len(distinct) // 4 : len(distinct) - len(distinct) // 4]
    return len(middle) > 1 and middle[-1] - middle[0] > 2 * len(middle)


def _are_codes(
    values: pd.Series, distinct: np.ndarray, counts: np.ndarray, shared: np.ndarray
) -> bool:
    """Say whether whole numbers that are not all released as they are look like codes or dates."""
    if len(distinct) < 5:
        return False
    if _CODE_NAME.search(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", str(values.name))):
        return True
    spelled = [f"{value:.0f}" for value in distinct[:: len(distinct) // 200 + 1]]
    if distinct[-1] >= 10**5:
        dated = bool(np.mean([bool(_DATE.fullmatch(text)) for text in spelled]) > 0.95)
    else:  # hours and minutes, as in 1745
        clock = distinct[0] >= 0 and distinct[-1] < 2400 and (distinct % 100 < 60).all()
        dated = clock and len(np.unique(distinct // 100)) > 2 and len(distinct) > 20
    repeats = counts[shared].sum() - counts.max() > 0.5 * (counts.sum() - counts.max())
    sparse = np.median(np.diff(distinct[shared])) > 20 if shared.sum() > 5 else False
    return bool(dated or (repeats and sparse))


def _decimals(distinct: np.ndarray, counts: np.ndarray, dtype: Any) -> int | None:
    """Return the fewest decimals that nearly all values have, or None if they are not rounded."""
    sizes = np.abs(distinct)
    error = sizes * (1.2e-7 if "32" in str(dtype) else 1e-14)
    usual = np.median(error)
    for decimals in range(_MAX_DECIMALS + 1):
        if 20 * usual > 10.0**-decimals:  # any float would pass
            break
        rounded = np.abs(distinct - distinct.round(decimals)) <= error
        if counts[rounded].sum() >= 0.99 * counts.sum() and rounded.mean() > 0.8:
            return decimals
    return None


def _whole_limits(low: float, high: float, rare: np.ndarray) -> tuple[float, float]:
    """Move the limits inwards to whole numbers, and a little further to avoid a rare value."""
    if abs(low) > 2**53 or abs(high) > 2**53:  # a float may have rounded past the dtype's end
        return float(np.nextafter(low, high)), float(np.nextafter(high, low))
    if np.ceil(low) > np.floor(high):
        near = np.rint(low) + np.array([0, 1, -1, 2, -2])
        near = near[(near >= rare.min(initial=near[0])) & (near <= rare.max(initial=near[0]))]
        return (float(near[np.isin(near, rare).argmin()]),) * 2
    steps = np.arange(min(50, (np.floor(high) - np.ceil(low)) // 4 + 1))
    lows, highs = np.ceil(low) + steps, np.floor(high) - steps
    return float(lows[np.isin(lows, rare).argmin()]), float(highs[np.isin(highs, rare).argmin()])
