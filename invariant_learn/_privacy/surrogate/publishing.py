"""The table that is published: which rows it has, and what comes with it."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.base import clone

from ..._base.saving import Saved
from ..._base.warnings import quiet, warn_privacy
from ..._data import randomness
from ..._data.people import pairs, turns
from ..._data.tables import Table, take
from ..audit.result import ReleaseAudit

_WATCHED_ROWS = 200  # they are in random order, so an edit to a column shows in these


class Release(Saved):
    """What `SurrogateAnonymizer.release` returns. Publish ``table``, and not this object.

    Attributes
    ----------
    table : DataFrame
        The rows in random order with a fresh index, then the label, then any pseudonyms.
    audit : invariant_learn.metrics.ReleaseAudit
        Made when first asked for, from the real rows that ``release`` was given: leave those
        as they are until then. It is about the table as it was made, and warns of changes to it.
    """

    _saved: ClassVar = dict.fromkeys(["table", "_as_made", "_audit"], Any)

    def __init__(self, table: pd.DataFrame, make_audit: Callable[[], ReleaseAudit]) -> None:
        self.table, self._make_audit = table, make_audit
        self._as_made = table.head(_WATCHED_ROWS).copy()

    @property
    def audit(self) -> ReleaseAudit:
        made, now = self._as_made, self.table.head(_WATCHED_ROWS)
        changed = [name for name in now if name not in made or not now[name].equals(made[name])]
        if not changed:
            return self._audit
        note = (
            f"The columns {changed[:10]} were added, changed or reordered after the table was "
            "made, and this audit does not cover that. Audit the new table with audit_release."
        )
        warn_privacy(note)
        return replace(self._audit, notes=(note, *self._audit.notes))

    @cached_property
    def _audit(self) -> ReleaseAudit:
        audit = self._make_audit()
        del self._make_audit  # it holds the real rows, and who is behind each released one
        return audit

    def __getstate__(self) -> dict[str, Any]:
        _ = self._audit
        return super().__getstate__()

    def __repr__(self) -> str:
        n_rows, n_columns = self.table.shape
        return f"<Release of {n_rows:,} rows and {n_columns:,} columns: see .table and .audit>"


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
        name = column.name
        while name in table.columns:
            name = f"{name}_"
        table = pd.concat([table, column.rename(name)], axis=1)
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
    if model.keep == "label":
        model.max_epochs = 1  # its network is not asked
    part = take(X, rows), None if y is None else y[rows], people[rows]
    with quiet():  # the user has had them
        made = model.fit(*part).release(*part, rows_per_person=rows_per_person).table
    return made.iloc[:, : X.shape[1]], None if y is None else made.iloc[:, -1]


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
