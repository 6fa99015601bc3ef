"""What a synthesizer asks of its table and its people."""

from typing import Any

import numpy as np

from ..._base.warnings import warn_privacy
from ..._data.inputs import Inputs
from ..._data.tables import Table
from ..._data.targets import is_fractional

MOST_COLUMNS = 2000
RULES = IDENTIFIERS = [str, list, tuple]  # the constraints of those two parameters


def check_shape(X: Table, owner: str) -> None:
    """Refuse what is not a table, or is too wide."""
    if X.ndim > 2:
        raise ValueError(
            f"X has shape {X.shape}, like windows or images, and {owner} releases "
            "tables. Turn windows into a table with invariant_learn.datasets.window_features(X), "
            "and images into features with a network."
        )
    if X.shape[1] > MOST_COLUMNS:
        raise ValueError(
            f"X has {X.shape[1]:,} columns, and {owner} takes up to {MOST_COLUMNS:,}, "
            "as it learns the correlation of every pair. Select columns, or reduce them with PCA."
        )


def people_of(inputs: Inputs) -> np.ndarray:
    """Return a code for each row's person. One row each is fine, and a measurement is not."""
    people, names = inputs.coded_groups(check=False)
    return inputs.coded_groups().codes if is_fractional(names) else people


def warn_if_not_people(columns: Any, people: np.ndarray, n_labels: int = 0) -> None:
    """Warn of groups that may be something else, as everything is counted in groups."""
    n_people = people.max() + 1
    if columns.nunique().max() < n_people:
        concern = (
            f"Each combination of {list(columns)} is taken to be a different person. If one of "
            "these is a visit or a session, leave it out of the groups."
        )
    elif n_people > 0.8 * len(people):
        concern = (
            "Nearly every row is taken to be a different person. If people have several rows, "
            "pass the person as groups, and not the row."
        )
    elif n_labels > 3 * n_people:
        concern = f"There are {n_labels} labels and {n_people} people. Are y and groups swapped?"
    else:
        return
    warn_privacy(
        f"{concern} With the wrong groups one person's own values count as shared, are released, "
        "and pass the audit."
    )


def check_enough_people(people: np.ndarray, least: int) -> None:
    if people.max() + 1 < least:
        raise ValueError(
            f"X has {len(people):,} sample(s) from {people.max() + 1} people, and whatever is "
            f"released needs min_people={least} behind it. Add people, or lower min_people."
        )
