"""Find the people in a table whose rows plainly repeat them, if ``fit`` did not get ``people``.

An interval that counts each of a person's rows as new evidence is far too narrow.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from .._data.inputs import Inputs
from .._data.people import count_people, find_units
from .._data.roles import is_named_like_a_person
from .._data.tables import category_names, is_text, numbers, take
from .._data.targets import is_fractional, row_codes
from .._warnings import warn_data

_MOST_COLUMNS = 500
_FEWEST_PEOPLE, _FEWEST_ROWS_EACH = 10, 3
_SAMPLE_ROWS = 20_000


def with_people(inputs: Inputs) -> Inputs:
    """Return the inputs with ``people`` filled in, if it was not given and the table shows it."""
    if inputs.people is not None or inputs.groups is None or inputs.X.ndim != 2:
        return inputs
    groups = row_codes(inputs.groups)
    found = _by_column(inputs, groups)
    if found is None and (runs := _by_runs(groups)):
        is_first = ~pd.Index(find_units(inputs.X, groups)).duplicated()  # copies make runs too
        found = runs if _by_runs(groups[is_first]) else None
    people, sign = found or (None, "")
    if people is not None:
        warn_data(
            f"The rows repeat people: {sign}. So folds and intervals count {people.max() + 1:,} "
            "people, and not rows. To say whose each row is, pass people= to fit; if each is "
            "another person's, people=range(len(X))."
        )
    return replace(inputs, people=people)


def _by_column(inputs: Inputs, groups: np.ndarray) -> tuple[np.ndarray, str] | None:
    """Look for a column whose values repeat, and each time with the same group."""
    X = inputs.X
    rows = np.unique(np.linspace(0, X.shape[0] - 1, _SAMPLE_ROWS, dtype=int))
    sample = pd.DataFrame(take(X[:, :_MOST_COLUMNS] if not hasattr(X, "columns") else X, rows))
    is_first = ~pd.Index(find_units(sample, groups[rows])).duplicated()  # copies are known anyway
    sample, rows = sample[is_first], rows[is_first]
    best, most = None, _FEWEST_PEOPLE - 1
    for position, (name, column) in enumerate(sample.items()):
        text = is_text(column)
        values = category_names(column) if text else numbers(column.to_frame())[:, 0]
        codes, distinct = pd.factorize(values, sort=not text)
        if not most < len(distinct) <= len(rows) / _FEWEST_ROWS_EACH or (codes < 0).any():
            continue
        if count_people(codes, groups[rows]).max() > 1:
            continue
        # A group that is a band of this column, as of an age, changes only a few times along it.
        changes = np.count_nonzero(np.diff(groups[rows][np.argsort(codes, kind="stable")]))
        scattered = not text and changes > 2 * (groups.max() + 1)
        if is_named_like_a_person(name) or (
            scattered and (is_fractional(distinct) or changes > 10)
        ):
            best, most = position, len(distinct)
    if best is None:
        return None
    column = X.iloc[:, best] if hasattr(X, "columns") else take(X[:, [best]], slice(None))[:, 0]
    sign = f"each value of column {sample.columns[best]!r} comes several times, in one group"
    return pd.factorize(column, use_na_sentinel=False)[0], sign


def _by_runs(groups: np.ndarray) -> tuple[np.ndarray, str] | None:
    """Look for many long runs of one group, as in a table that is sorted by person."""
    runs = np.append(0, np.cumsum(np.diff(groups) != 0))
    n_runs, shares = runs[-1] + 1, np.bincount(groups) / len(groups)
    by_chance = len(groups) * (1 - shares @ shares)
    if not max(_FEWEST_PEOPLE, 5 * len(shares)) <= n_runs <= by_chance / _FEWEST_ROWS_EACH:
        return None
    return runs, "the groups come in long runs"
