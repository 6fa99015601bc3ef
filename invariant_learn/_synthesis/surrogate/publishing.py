"""Check a surrogate release's inputs, choose its rows, and say in words what holds of it.

How many rows of each label a person has can name them, so a release may cap or equalise them.
"""

import re
from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from ..._data.people import count_people, cumcount, is_personal, pairs
from ..._data.roles import is_named_like_a_time, is_named_like_a_visit
from ..._data.sampling import permutation
from ..._data.tables import unused
from ..._data.targets import as_columns, encode_labels, is_fractional, positions_in
from ..._warnings import warn_data, warn_privacy, warn_result
from ..base import check_enough_people, visit_column
from ..cohort.timeline import forgotten_time
from ..deposit import Description

_MOST_VISITS, _MOST_ARMS, _MOST_AT_A_VISIT = 60, 8, 8
_MOST_UNITLESS = 20  # more of a person's times than this may be the seconds of a recording
_STUDY_TIME = re.compile(r"(?i)((study|visit)[ _.]?)?(day|week|month|date)")
_SHORTEST_GAP = pd.Timedelta(hours=1)
_MAX_CORRELATIONS = 2**27
_NO_LABEL = (
    "If y is a quantity, release it as a column of X, with y=pd.qcut(y, 4, labels=False, "
    "duplicates='drop') as the label, or use CohortSynthesizer, which takes any y."
)


def check_size(n_strata: int, n_columns: int) -> None:
    """Refuse a model whose correlation matrices would not fit in memory."""
    if n_strata * n_columns**2 > _MAX_CORRELATIONS:
        raise ValueError(
            f"{n_strata:,} labels or codes of {n_columns:,} columns each need more than "
            f"{_MAX_CORRELATIONS:,} correlations. Merge labels, lower n_codes or drop columns."
        )


def shared_labels(
    y: Any, people: np.ndarray, min_people: int, required: bool
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return each row's position among the labels that enough people have, or -1, and those."""
    if y is None and required:
        raise ValueError(
            "keep='label' requires y to be passed, but the target y is None. For a table with no "
            "label, use keep='signal'."
        )
    if y is not None and is_fractional(as_columns(y, "y", len(people)).to_numpy()):
        raise ValueError(f"Unknown label type: continuous. y must hold classes. {_NO_LABEL}")
    codes, classes = (np.zeros_like(people), None) if y is None else encode_labels(y, len(people))
    check_enough_people(people, min_people)
    if classes is None:
        return codes, None
    shared = count_people(codes, people) >= min_people
    if not shared.any():
        raise ValueError(
            f"No label in y is shared by min_people={min_people} people, so each would name its "
            f"people. Merge the labels. {_NO_LABEL}"
        )
    if not shared.all():
        warn_privacy(
            f"Fewer than {min_people} people have the labels {classes[~shared][:10].tolist()}, "
            "which would name them. Nothing is learned from those rows, and release leaves them "
            f"out. To keep them, merge them into another label. {_NO_LABEL}"
        )
    return np.where(shared, shared.cumsum() - 1, -1)[codes], classes[shared]


def known_labels(y: Any, n_rows: int, classes: np.ndarray | None, fate: str) -> np.ndarray:
    """Return each row's position among the classes of fit, or -1.

    ``fate`` ends the warning, and says what happens to the rows of any other label.
    """
    if classes is None:
        raise ValueError(
            "This model was fitted without y, so its rows would not match the labels. Fit it with "
            "y, or leave y out here too."
        )
    codes, given = encode_labels(y, n_rows)
    positions = positions_in(classes, given)
    if (positions < 0).all():
        raise ValueError(
            f"y holds {given[:10].tolist()}, and none of the labels that enough people had in "
            f"fit: {classes[:10].tolist()}. Spell them as in fit."
        )
    if (positions < 0).any():
        warn_data(
            f"Too few people, or none, had the labels {given[positions < 0][:10].tolist()} in "
            f"fit. Their {(positions[codes] < 0).sum():,} rows {fate}."
        )
    return positions[codes]


def _visits(sample: pd.DataFrame, people: np.ndarray, rows_each: float) -> Any:
    """Return the column of a few visits, or None, as for the many windows of a recording."""
    name = visit_column(sample, people)
    if name is not None and sample[name].nunique() <= _MOST_VISITS:
        return name
    if rows_each > _MOST_VISITS:
        return None
    sample = sample.reset_index(drop=True)
    names = [name] if name is not None else forgotten_time(sample, people, by_name=False)
    names += [name for name, column in sample.items() if _is_study_time(column, people)]
    return next((name for name in names if _are_visits(sample[name], people)), None)


def _is_study_time(column: pd.Series, people: np.ndarray) -> bool:
    """Say whether a column is named like a visit or a study day. A reaction time also falls."""
    if is_named_like_a_visit(column.name) or _STUDY_TIME.fullmatch(str(column.name)):
        return True
    timed = is_named_like_a_time(column.name) and column.dtype.kind in "iufMm"
    return timed and not (column < column.groupby(people).shift()).any()


def _are_visits(time: pd.Series, people: np.ndarray) -> bool:
    """Say whether people come a few times, well apart, with few rows each time."""
    visits = pd.DataFrame({"person": people, "time": time}).dropna().drop_duplicates()
    counts = visits.groupby("person").size()
    if not len(counts) < len(visits) >= time.count() / _MOST_AT_A_VISIT:
        return False
    if time.dtype.kind in "Mm":
        gaps = visits.sort_values("time").groupby("person")["time"].diff()
        return bool(gaps.median() >= _SHORTEST_GAP)
    return is_named_like_a_visit(time.name) or bool(counts.median() <= _MOST_UNITLESS)


def check_not_visits(
    sample: pd.DataFrame, labels: np.ndarray, people: np.ndarray, rows_each: float
) -> None:
    """Refuse a table of visits in arms. One copula would spread an effect over all the visits.

    ``rows_each`` is a person's usual number of rows in the whole table.
    """
    if (name := _visits(sample, people, rows_each)) is None:
        return
    columns = [labels, *(pd.factorize(column)[0] for _, column in sample.items())]
    if any(
        codes.max() < _MOST_ARMS and is_personal(codes.astype(float), people) for codes in columns
    ):
        raise ValueError(
            f"X is a table of visits, by {name!r}, of people in groups such as a trial's arms. "
            "Surrogate rows would show an effect where there is none, as at baseline. Use "
            f"CohortSynthesizer({name!r}), or drop {name!r} if time does not matter."
        )


def warn_of_false_findings(labels: np.ndarray, people: np.ndarray, pseudonyms: bool) -> None:
    """Warn where a recipient is likely to take rows for people."""
    concerns = [
        "The rows under a pseudonym are no more alike than any others." * pseudonyms,
        "The label is constant for a person, and the table has no people: its rows are "
        "independent, and a pseudonym gets rows of every label."
        * is_personal(labels.astype(float), people),
    ]
    if any(concerns):
        warn_result(
            f"{' '.join(filter(None, concerns))} So a test between people on this table will often "
            "find an effect that is not there. For such analyses, use CohortSynthesizer."
        )


def check_rows_per_person(value: Any, pseudonyms: Any) -> int | str:
    """Return the option of ``release``, with "auto" decided."""
    if not isinstance(pseudonyms, bool | np.bool_):
        raise ValueError(f"pseudonyms must be True or False, not {pseudonyms!r}.")
    if isinstance(value, str) and value in ("auto", "all", "equal"):
        return ("equal" if pseudonyms else "all") if value == "auto" else value
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < 1:
        raise ValueError(
            f"rows_per_person must be 'auto', 'all', 'equal' or a positive integer, not {value!r}."
        )
    return int(value)


def choose_rows(
    labels: np.ndarray, people: np.ndarray, rows_per_person: int | str
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the position, label and person of each row to release, in random order.

    The position is -1 for a row that is added to make people's counts equal.
    """
    rows = permutation(len(labels))
    if rows_per_person == "equal":
        return _equal_counts(rows, labels, people)
    if rows_per_person != "all":
        rows = rows[cumcount(people[rows]) < rows_per_person]
        rows = rows[permutation(len(rows))]  # or those with many rows would come first
    return rows, labels[rows], people[rows]


def _equal_counts(
    rows: np.ndarray, labels: np.ndarray, people: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give everybody the mean number of rows of each label, by dropping and adding rows."""
    everyone, person = np.unique(people, return_inverse=True)
    classes, label, totals = np.unique(labels, return_inverse=True, return_counts=True)
    per_person = np.maximum(1, np.rint(totals / len(everyone))).astype(int)
    occurrence = cumcount(pairs(labels, people)[rows])
    rows, occurrence = rows[kept := occurrence < per_person[label[rows]]], occurrence[kept]
    slots = np.full((len(everyone), per_person.sum()), -1)
    slots[person[rows], (per_person.cumsum() - per_person)[label[rows]] + occurrence] = rows
    owner, slot = np.divmod(permutation(slots.size), slots.shape[1])
    return slots[owner, slot], classes.repeat(per_person)[slot], everyone[owner]


def joined(features: pd.DataFrame, added: Iterable[pd.Series]) -> pd.DataFrame:
    """Return the features and further columns, whose names get underscores until they are new."""
    table = features.copy(deep=False)
    for column in added:
        table = pd.concat([table, column.rename(unused(column.name, table.columns))], axis=1)
    return table


def guarantees(
    exact: bool, predicted: bool, min_people: int, pseudonyms: bool, rows_per_person: int | str
) -> tuple[str, ...]:
    """Return what holds of a release by construction, in words for the audit."""
    claims = []
    if exact:
        claims.append(
            "Each row was drawn afresh from a model of all the people together. Given that model "
            f"and how many rows of each {'predicted ' if predicted else ''}label a person has, the "
            "person's rows are independent of who they are, for any attacker and any number of "
            "rows. The table is synthetic data. This says nothing about the model itself, which "
            "may show who took part."
        )
    if not pseudonyms:
        claims.append("The table has no column that says which rows belong together.")
    else:
        claims.append("The pseudonyms are random, and the table holds no key to them.")
    if rows_per_person == "equal":
        claims.append("Everybody has the same number of rows of each label.")
    return (
        *claims,
        "The rows are in random order.",
        f"Every label and category in the table, and the range of every column, has at least "
        f"{min_people} people behind it.",
    )


def description(
    exact: bool, n_people: int, label: Any, predicted: bool, pseudonym: Any
) -> Description:
    """Return what the recipient is told. ``label`` and ``pseudonym`` are column names, or None."""
    method = "SurrogateAnonymizer drew each row from a model of all the people together."
    supports = ["Distributions of the columns, and relations among them, over all rows."]
    columns = {}
    if not exact:
        method += " Each row stands for a real one, and keeps a part of what that one held."
    if label is not None:
        columns[label] = "the label, as a model predicted it" if predicted else "the label"
        supports.append("Training a model of the label, to be tested on real people.")
    if pseudonym is not None:
        columns[pseudonym] = "a random name; rows that share it are no more alike for that"
    lacks = (
        "Anything about people: tests between them, mixed models, and change over time. Such a "
        "test may well find an effect that is not there.",
        "P-values and intervals, since the rows are not independent measurements.",
        "A model's accuracy on new people, which this table flatters.",
        "Extreme values, rare categories, and any statement about one real person.",
    )
    return Description(method, exact, n_people, tuple(supports), lacks, columns)
