"""The table that is published: which rows it has, and what comes with it."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from ..._base.warnings import quiet
from ..._data import randomness
from ..._data.people import pairs, turns
from ..._data.tables import Table, take, unused
from ..audit.result import ReleaseAudit
from ..audit.run import audit_release
from ..deposit import Description


def choose_rows(
    labels: np.ndarray, people: np.ndarray, rows_per_person: int | str
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the position, label and person of each row to release, in random order.

    The position is -1 for a row that is added to make people's counts equal.
    """
    rows = randomness.permutation(len(labels))
    if rows_per_person == "equal":
        return _equal(rows, labels, people)
    if rows_per_person != "all":
        rows = rows[turns(people[rows]) < rows_per_person]
        rows = rows[randomness.permutation(len(rows))]  # or those with many rows would come first
    return rows, labels[rows], people[rows]


def _equal(
    rows: np.ndarray, labels: np.ndarray, people: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    everyone, person = np.unique(people, return_inverse=True)
    kinds, label, totals = np.unique(labels, return_inverse=True, return_counts=True)
    each = np.maximum(1, np.rint(totals / len(everyone))).astype(int)
    turn = turns(pairs(labels, people)[rows])
    rows, turn = rows[kept := turn < each[label[rows]]], turn[kept]
    slots = np.full((len(everyone), each.sum()), -1)
    slots[person[rows], (each.cumsum() - each)[label[rows]] + turn] = rows
    owner, slot = np.divmod(randomness.permutation(slots.size), slots.shape[1])
    return slots[owner, slot], kinds.repeat(each)[slot], everyone[owner]


def joined(features: pd.DataFrame, added: Iterable[pd.Series]) -> pd.DataFrame:
    """Return the features and further columns, whose names get underscores until they are new."""
    table = features.copy(deep=False)
    for column in added:
        table = pd.concat([table, column.rename(unused(column.name, table.columns))], axis=1)
    return table


def remake(
    template: Any,
    settings: dict[str, Any],
    rows_per_person: int | str,
    X: Table,
    y: np.ndarray | None,
    people: np.ndarray,
    rows: np.ndarray,
) -> tuple[pd.DataFrame, pd.Series | None]:
    """Release some of the rows with a model that has seen no others, for the audit."""
    model = clone(template)  # a subclass may not have all settings as parameters
    vars(model).update(settings, group_column=None, verbose=0, device="cpu")
    model._needs_network = model.keep != "label"  # there it only predicts labels, which are given
    part = take(X, rows), None if y is None else y[rows], people[rows]
    with quiet():  # the user has had them
        made = model.fit(*part).release(*part, rows_per_person=rows_per_person).table
    return made.iloc[:, : X.shape[1]], None if y is None else made.iloc[:, -1]


def audit_edited(
    X: Table, y: Any, people: np.ndarray, named: dict[str, Any], table: pd.DataFrame, **options: Any
) -> ReleaseAudit:
    """Audit a table that the user has changed. ``named`` has the columns that were added to X's."""
    added = {argument: table[name] for argument, name in named.items() if name in table.columns}
    features = table.drop(columns=[column.name for column in added.values()])
    return audit_release(X, features, y, people, **options, **added)


def guarantees(
    exact: bool, predicted: bool, least: int, pseudonyms: bool, rows_per_person: int | str
) -> tuple[str, ...]:
    """Return what holds of a release by construction, in words for the audit."""
    found = []
    if exact:
        found.append(
            "Each row was drawn afresh from a model of all the people together. Given that model "
            f"and how many rows of each {'predicted ' if predicted else ''}label a person has, the "
            "person's rows are independent of who they are, for any attacker and any number of "
            "rows. The table is synthetic data. This says nothing about the model itself, which "
            "may show who took part."
        )
    if not pseudonyms:
        found.append("The table has no column that says which rows belong together.")
    else:
        found.append("The pseudonyms are random, and the table holds no key to them.")
    if rows_per_person == "equal":
        found.append("Everybody has the same number of rows of each label.")
    return (
        *found,
        "The rows are in random order.",
        f"Every label and category in the table, and the range of every column, has at least "
        f"{least} people behind it.",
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
