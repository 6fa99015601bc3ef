"""The one reader of X, y, groups, weights and people.

Every estimator and function passes what the user gave it to `read_inputs`, and works with the
`Inputs` that come back. An estimator also keeps the `Columns` of its fit, against which the
rows of later calls are checked. If a group column and ``groups`` are both there, the column wins.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from .._warnings import warn_data
from . import targets
from .kinds import with_text_read
from .preprocessing import without_missing_codes
from .roles import check_whole_people, copies_of_groups, saved_indexes
from .tables import Table, as_table, column_names

NO_GROUPS = (
    "{owner} got no groups, and without groups it cannot do its job. Pass groups=a, by name. "
    "In GridSearchCV, cross_validate or a Pipeline, groups reach it only after this line:\n\n"
    "    sklearn.set_config(enable_metadata_routing=True)\n\n"
    "(cross_validate then takes params={{'groups': a}}). Or name a DataFrame column with "
    "group_column=, or use InvariantSearchCV; these need no setting."
)


@cache
def _stand_in(owner: str) -> type:
    """Return an empty estimator class, so that scikit-learn's messages name the real one."""
    return type(owner, (BaseEstimator,), {})


@dataclass(frozen=True)
class Columns:
    """The columns that a fit saw, which the rows of later calls are checked against."""

    owner: str  # the estimator's name, for messages
    shape: tuple[int, ...]  # of one row of features
    names: list[Any] | None  # of the features, or None if X was an array
    group_columns: list[Any]
    ignored: list[Any]  # other columns that are not features, such as a saved row number
    as_given: list[Any] | None = None  # if not None, all but these columns are `cleaned`

    _added: ClassVar[dict[str, Any]] = {"ignored": [], "as_given": None}

    @classmethod
    def learn(cls, X: Any, group_column: Any, owner: str, ignored: Any = ()) -> "Columns":
        """Return the columns of a fit's X."""
        table, group_columns = as_table(X), column_names(group_column)
        if group_columns and not has_columns(table, group_columns):
            available = list(getattr(table, "columns", ()))
            raise ValueError(
                f"group_column={group_column!r} is not in X, which has "
                f"{available[:20] or 'no column names'}. Pass a DataFrame with that column; in a "
                "Pipeline, keep it with set_output(transform='pandas')."
            )
        features = as_table(without(table, [*group_columns, *ignored]))
        validate_data(_stand_in(owner)(), features, skip_check_array=True)
        names = list(features.columns) if hasattr(X, "columns") else None
        return cls(owner, tuple(features.shape[1:]), names, group_columns, list(ignored))

    def read(self, X: Any) -> tuple[Table, pd.DataFrame | None]:
        """Return the checked features of X, and its group columns if it has them all."""
        table, group_columns = as_table(X), self.group_columns
        features = as_table(without(table, [*group_columns, *self.ignored]))
        stand_in = _stand_in(self.owner)()
        vars(stand_in).update(self.attributes())
        validate_data(stand_in, features, skip_check_array=True, reset=False)
        if features.shape[1:] != self.shape:
            raise ValueError(
                f"X has rows of shape {features.shape[1:]}, but {self.owner} was fitted on rows "
                f"of shape {self.shape}."
            )
        if isinstance(X, pd.DataFrame) and self.names is not None:
            self._check_order(list(features.columns), self.names)
        if self.as_given is not None:
            features = cleaned(features, self.as_given)
        return features, table[group_columns] if has_columns(table, group_columns) else None

    @staticmethod
    def _check_order(names: list[Any], fitted_names: list[Any]) -> None:
        """Check column names that are not strings, which scikit-learn ignores."""
        if names == fitted_names or not set(names) & set(fitted_names):
            return
        problem = f"X has the column names {names[:10]}, and fit had {fitted_names[:10]}."
        if set(names) == set(fitted_names):
            raise ValueError(f"{problem} Put them in the same order, as in X[{fitted_names[:10]}].")
        raise ValueError(f"{problem} Name them alike, or pass X.to_numpy() to go by position.")

    def attributes(self) -> dict[str, Any]:
        """Return scikit-learn's ``n_features_in_`` and, where it applies, ``feature_names_in_``."""
        attributes: dict[str, Any] = {"n_features_in_": self.shape[0]}
        if self.names is not None and all(type(name) is str for name in self.names):
            attributes["feature_names_in_"] = np.array(self.names, dtype=object)
        return attributes

    def without_groups(self, names: Any) -> list[Any] | None:
        """Return the ``input_features`` of ``get_feature_names_out`` that are features."""
        left_out = [*self.group_columns, *self.ignored]
        return None if names is None else [n for n in names if n not in left_out]


def cleaned(X: Table, as_given: list[Any]) -> Table:
    """Return X with its text read as what it is, and with codes such as -999 missing."""
    X = with_text_read(X, as_given) if isinstance(X, pd.DataFrame) else X
    return without_missing_codes(X, as_given)


def has_columns(X: Any, names: list[Any]) -> bool:
    """Say whether there are any names, and X has a column for each of them."""
    return bool(names) and set(names) <= set(getattr(X, "columns", ()))


def without(X: Any, names: list[Any]) -> Any:
    """Return a pandas or polars frame without those of the named columns that it has."""
    names = [name for name in dict.fromkeys(names) if has_columns(X, [name])]
    if not names:
        return X
    return X.drop(columns=names) if isinstance(X, pd.DataFrame) else X.drop(names)


class Coded(NamedTuple):
    """Labels or groups as integers: row i has ``values[codes[i]]``, or none if its code is -1."""

    codes: np.ndarray
    values: np.ndarray


@dataclass(frozen=True)
class Inputs:
    """Checked inputs. ``y`` is as it came, and a ``weight`` of None means equal weights.

    ``people`` is an integer code for each row's person, for groups that are not people.
    """

    X: Table
    y: Any
    groups: pd.DataFrame | None
    weight: np.ndarray | None
    n_rows: int
    people: np.ndarray | None = None

    @cached_property
    def labels(self) -> Coded:
        """``y`` as classes."""
        return Coded(*targets.encode_labels(self.y, self.n_rows))

    @property
    def counted(self) -> np.ndarray:
        """A mask of the rows whose weight is not zero."""
        return np.ones(self.n_rows, dtype=bool) if self.weight is None else self.weight > 0

    def coded_groups(self, check: bool = True) -> Coded:
        """Return the groups as codes. A row with a missing group or no weight gets -1.

        ``check`` refuses groups that look like a continuous quantity.
        """
        codes, values = np.full(self.n_rows, -1, dtype=np.int32), np.empty(0)
        if self.groups is not None:
            known = self.groups.notna().to_numpy().all(1) & self.counted
            if known.any():
                groups = self.groups[known]
                codes[known], values = targets.encode_groups(groups, len(groups), check=check)
        return Coded(codes, values)


def read_inputs(
    X: Any,
    y: Any = None,
    groups: Any = None,
    sample_weight: Any = None,
    people: Any = None,
    *,
    columns: Columns | str,
    in_column: pd.DataFrame | None = None,
    needs: tuple[str, ...] = (),
    complete: bool = True,
) -> Inputs:
    """Check the inputs of a fit, a prediction or a score. A group column wins over ``groups``.

    With an estimator's ``columns``, X becomes its checked features and gives the group column.
    A function that hands X on as it is passes its own name instead, and any group column as
    ``in_column``. ``needs`` lists which of "y" and "groups" must be there, and ``complete``
    refuses a missing group.
    """
    targets.check_aligned(X, y, groups, sample_weight, people)
    owner = columns if isinstance(columns, str) else columns.owner
    if not isinstance(columns, str):
        X, in_column = columns.read(X)
    n_rows = X.shape[0] if hasattr(X, "shape") else len(X)
    if y is None and "y" in needs:
        raise ValueError(f"{owner} requires y to be passed, but the target y is None.")
    if in_column is not None and groups is not None and not same_groups(in_column, groups):
        warn_data(
            f"groups differs from group_column={list(in_column)}, and only the column is used. If "
            "groups is meant for a splitter, call set_fit_request(groups=False). To measure other "
            "groups, leave the column out of X."
        )
    groups = groups if in_column is None else in_column
    if groups is not None:
        groups = targets.as_columns(groups, "groups", n_rows, complete=complete)
        groups = groups.set_axis(X.index) if isinstance(X, pd.DataFrame) else groups
    elif "groups" in needs:
        raise ValueError(NO_GROUPS.format(owner=owner))
    if people is not None:
        people = targets.as_columns(people, "people", n_rows)
        check_whole_people(people, "people")
        people = targets.row_codes(people)
    return Inputs(X, y, groups, targets.check_weights(sample_weight, n_rows), n_rows, people)


def same_groups(column: pd.DataFrame, groups: Any) -> bool:
    """Say whether both put the same rows together, whatever they call them."""
    frames = column, targets.as_columns(groups, "groups", len(column), complete=False)
    return np.array_equal(*(pd.factorize(targets.row_codes(frame))[0] for frame in frames))


def stray_columns(X: Any, groups: Any, recoded: bool = True) -> list[Any]:
    """Return the names of the columns to leave out of X: saved row numbers, and the groups.

    An array has no names to leave a column out by, so one that holds the groups is refused.
    """
    table = as_table(X)
    if groups is not None:
        targets.check_aligned(X, groups)
        groups = targets.as_columns(groups, "groups", table.shape[0], complete=False)
    positions = sorted({*saved_indexes(table), *copies_of_groups(table, groups, recoded)})
    if positions and not hasattr(X, "columns"):
        raise ValueError(
            f"Column {positions[0]} of X holds the groups, which must not be a feature. Drop it."
        )
    return [table.columns[position] for position in positions]
