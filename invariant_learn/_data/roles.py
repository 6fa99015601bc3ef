"""Columns and indexes that are not measurements: a person's id, or a saved row number.

A column's name is evidence, and so is how its values follow the groups.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd

from .kinds import spelled_numbers
from .preprocessing import MISSING_CODES
from .spelling import normalize_id
from .tables import Table, category_names, is_blank, is_text, numbers, take
from .targets import is_fractional

_PERSON = "person|subject|subj|patient|participant|user|wearer|respondent|usubjid|subjid|pid"
_PERSON_NAME = re.compile(rf"({_PERSON})( ?(id|no|nr|number|code))?")
_ID_NAME = re.compile(
    rf"\b({_PERSON}|id|uid|uuid|name|surname|initials|owner|who|contact|e?mail|phone|address|mrn)\b"
)
_SITE_NAME = re.compile(
    r"\b(site|cent(re|er)|hospital|clinic|study|cohort|school|household|family)"
)
_QUANTITY_NAME = re.compile(r"\b(age|height|weight|bmi|income|salary|wage)\b")
_ALWAYS_AN_INDEX = re.compile(r"(\w+__)?(Unnamed: 0(\.\d+)*|__index_level_\d+__)")
_OFTEN_AN_INDEX = {"", "...1", "index", "level_0", "row", "row_nr", "rowid", "rownames"}
_FIRST_WITHOUT_A_HEADER = {"X", "V1", "_c0"}  # as R's read.csv, data.table and Spark name it
_VISIT_SUFFIX = r"(?i)[\W_]+(v|visit|ses|session|day|week|wave|run|trial)[\W_]?\d+$"
_FEWEST_ROWS = 20  # with fewer, a column can follow the groups by chance
WRONG_GROUPS = "With the wrong groups, one person's own values count as shared by several."


def _words(name: Any) -> str:
    """Return a column's name in lower-case words: "user id" for "userID" and for "user_id"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", str(name))
    return spaced.lower().strip()


def is_named_like_an_id(name: Any) -> bool:
    return bool(_ID_NAME.search(_words(name))) and not is_named_like_a_quantity(name)


def is_named_like_a_person(name: Any) -> bool:
    return bool(_PERSON_NAME.fullmatch(_words(name)))


def is_named_like_a_quantity(name: Any) -> bool:
    words = _words(name)
    return bool(_QUANTITY_NAME.search(words)) and not re.search("group|band|class|cat|bin", words)


def is_named_like_a_visit(name: Any) -> bool:
    return bool(
        re.fullmatch(
            r"(visit|wave|period|session|time ?point)( ?(no|nr|num|number|id))?", _words(name)
        )
    )


def is_named_like_a_time(name: Any) -> bool:
    return is_named_like_a_visit(name) or bool(
        re.search(r"\b(time|date|day|week|month|year)s?\b", _words(name))
    )


def is_site_and_number(ids: pd.DataFrame) -> bool:
    """Say whether all columns but one are named like a place, in which people may be numbered."""
    return sum(not _SITE_NAME.search(_words(name)) for name in ids.columns) <= 1


def naming_groups(texts: list[str], groups: Iterable[Any]) -> list[bool]:
    """Say which texts hold a group's id as a word, as "smith_run0" does, if several ids occur.

    Numbers and very short ids occur in any text, so they do not count.
    """

    def words(text: Any) -> str:
        return " ".join(["", *re.findall(r"\d+|[^\W\d]+", _words(text)), ""])

    spelled = [words(text) for text in texts]
    ids = {words(name) for name in groups if isinstance(name, str) and len(name) > 2}
    whole = "|".join(spelled)
    found = [name for name in ids if re.search(r"[^\W\d]", name) and name in whole]
    return [len(found) > 1 and any(name in text for name in found) for text in spelled]


def saved_indexes(X: Table, by_name_only: bool = False) -> list[int]:
    """Return the positions of the columns that hold the row numbers of a file that was saved."""
    positions = []
    for position, name in enumerate(getattr(X, "columns", ())):
        if _ALWAYS_AN_INDEX.fullmatch(str(name)):
            positions.append(position)
        elif name in _OFTEN_AN_INDEX and not by_name_only:
            column = X.iloc[:, position]
            positions += [position] * (column.dtype.kind in "iu" and column.is_unique)
        elif name in _FIRST_WITHOUT_A_HEADER and not position and not by_name_only:
            column = X.iloc[:, 0]
            counts = column.dtype.kind in "iu" and X.shape[1] > 1 and not column.hasnans
            if counts and 0 <= column.min() < 0.8 * column.max():  # years lie further from zero
                # Readings that lay so densely would have repeated.
                dense = len(column) ** 2 >= 20 * (int(column.max()) - int(column.min()))
                positions += [0] * (dense and column.is_unique)
    return positions


def copies_of_groups(X: Table, groups: pd.DataFrame | None, recoded: bool = True) -> list[int]:
    """Return the positions of the columns of X that hold a column of the groups.

    It may have gaps. With ``recoded``, so does one that pairs off with the groups as text, or as
    evenly spaced numbers, and so does a one-hot block. A measurement that is constant for a
    person, such as a height, does not.
    """
    if groups is None or X.ndim != 2 or X.shape[0] < _FEWEST_ROWS:
        return []
    count = min(5000, 2**21 // X.shape[1] + 2)
    rows = np.unique(np.linspace(0, X.shape[0] - 1, count, dtype=int))
    frame, positions = pd.DataFrame(take(X, rows)), set()
    text = [i for i, dtype in enumerate(frame.dtypes) if dtype.kind not in "biufMm"]
    text = [i for i in text if is_text(frame.iloc[:, i])]
    coded, blank = frame.copy(deep=False), np.zeros(frame.shape, dtype=bool)
    for i in text:
        codes, names = pd.factorize(category_names(frame.iloc[:, i]))
        coded.isetitem(i, pd.factorize(np.array([*map(normalize_id, names)]))[0][codes])
        blank[:, i] = frame.iloc[:, i].isna() | np.array([*map(is_blank, names)])[codes]
    values = numbers(coded)
    blank |= np.isnan(values) | np.isin(values, MISSING_CODES[MISSING_CODES <= -99])
    for _, ids in groups.iloc[rows].items():
        known = ids.notna().to_numpy()
        codes = pd.factorize(ids[known])[0]
        by_group = pd.DataFrame(np.where(blank, np.nan, values)[known]).groupby(codes)
        low, high = by_group.min().to_numpy(), by_group.max().to_numpy()
        follows = ~(low < high).any(0) & (len(low) > 1)
        varies = (values != values[0]).any(0) & ~blank.all(0)
        for i in np.flatnonzero(follows & varies).tolist():
            # A blank may be one group's own value, or else a gap.
            for used in (known, known & ~blank[:, i]) if blank[:, i].any() else (known,):
                full = used.sum() >= 0.75 * known.sum() and ids[used].nunique() == len(low)
                if _pairs_off(frame.iloc[used, i], values[used, i], ids[used], recoded and full):
                    positions.add(i)
        if recoded and 2 * len(low) <= len(codes):
            positions.update(_one_hot_blocks(low, follows & ~blank.any(0), varies))
    return sorted(positions)


def _pairs_off(column: pd.Series, values: np.ndarray, ids: pd.Series, recoded: bool) -> bool:
    """Say whether a column holds the ids or, if ``recoded``, a code for each of them."""
    _, first, codes = np.unique(pd.factorize(ids)[0], True, True)
    own = values[first]
    if not 1 < len(first) == len(np.unique(own)) or (values != own[codes]).any():
        return False
    if all(normalize_id(column.iat[row]) == normalize_id(ids.iat[row]) for row in first):
        return True
    if not recoded or 2 * len(first) > len(ids):
        return False
    if is_text(column) or len(first) == 2 or is_named_like_an_id(column.name):
        return True
    steps = np.diff(np.sort(own))
    if (steps == 1).all() or (len(first) > 3 and np.allclose(steps, steps[0], 1e-3, 0)):
        return True
    sizes = spelled_numbers(ids.iloc[first].astype(str))  # a scaler keeps the ids' proportions
    with np.errstate(all="ignore"):
        return is_fractional(own) and abs(np.corrcoef(own, sizes)[0, 1]) > 1 - 1e-10


def _one_hot_blocks(of_group: np.ndarray, follows: np.ndarray, varies: np.ndarray) -> Iterator[int]:
    """Yield the positions of adjacent columns that single out each group, or all groups but one.

    ``of_group`` has each group's value of the columns that ``follows`` marks.
    """
    flags = of_group > of_group.min(0, initial=np.inf)
    for is_flag, run in groupby(
        np.flatnonzero(varies), (follows & (flags.sum(0) == 1)).__getitem__
    ):
        block = np.fromiter(run, dtype=int)
        if is_flag and flags[:, block].any(1).sum() >= max(3, len(flags) - 1):
            yield from block.tolist()


def index_names_people(X: Any, groups: Any = ()) -> bool:
    """Say whether a frame's index may say whose a row is. ``groups`` are ids that are known."""
    if not isinstance(X, pd.DataFrame) or X.index.dtype.kind in "Mm":
        return False
    index = X.index
    if index.nlevels > 1 or index.name is not None or 2 * index.nunique() <= len(index):
        return True
    if index.dtype.kind in "iu":
        return False
    ids = {normalize_id(name) for name in groups if isinstance(name, str)}
    labels = [normalize_id(label) for label in index[:5000]]
    return index.has_duplicates or any(
        "@" in label or label in ids or not ids.isdisjoint(re.split(r"[\W_]", label))
        for label in labels
    )


def check_whole_people(ids: pd.DataFrame, name: str, X: Any = None) -> None:
    """Refuse ids that plainly stand for a person's visits or rows, where people are needed."""
    distinct = ids.drop_duplicates()
    if distinct.nunique(dropna=False).max() < len(distinct) and not is_site_and_number(ids):
        raise ValueError(
            f"Each combination of {list(ids)} would count as another person. If one of them is a "
            f"visit or a session, leave it out of {name}. If it takes all of them to name a "
            f"person, join them into one column. {WRONG_GROUPS}"
        )
    if ids.shape[1] == 1 and is_text(column := distinct.iloc[:, 0]):
        stems = column.astype(str).str.replace(_VISIT_SUFFIX, "", regex=True)
        if 1 < stems.nunique() < 0.8 * len(stems):
            raise ValueError(
                f"{name} holds values such as {column.iloc[0]!r}, which name a person and a visit. "
                f"Pass the person alone, as in {stems.iloc[0]!r}. {WRONG_GROUPS}"
            )
    for title in filter(is_named_like_a_person, getattr(X, "columns", ())):
        people = X[title].to_numpy()
        nested = len(ids.assign(_person=people).drop_duplicates()) == len(distinct)
        if nested and 2 < len(set(map(normalize_id, pd.unique(people)))) < 0.8 * len(distinct):
            raise ValueError(
                f"{name} splits the people of column {title!r} into visits or rows. Pass that "
                f"column as {name}, or rename it if it does not hold people. {WRONG_GROUPS}"
            )
