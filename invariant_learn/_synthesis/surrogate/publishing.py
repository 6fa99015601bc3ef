"""Choose the rows of a surrogate release, and say in words what holds of it.

How many rows of each label a person has can name them, so a release may cap or equalise them.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from ..._data.people import cumcount, pairs
from ..._data.sampling import permutation
from ..._data.tables import unused
from ..deposit import Description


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
