"""The columns that a fit saw, which later rows are checked against."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from .._base.warnings import warn_data
from .tables import Table, as_table, column_names


@cache
def _stand_in(owner: str) -> type:
    """Return an empty estimator class, so that scikit-learn's messages name the real one."""
    return type(owner, (BaseEstimator,), {})


@dataclass(frozen=True)
class Columns:
    """The shape of a row and its labels, both without the group columns. It is plain data."""

    owner: str
    shape: tuple[int, ...]
    names: list[Any] | None
    group_columns: list[Any]
    ignored: list[Any]  # those from which only an estimator inside reads its groups

    @staticmethod
    def upgraded(saved: dict[str, Any], version: int) -> dict[str, Any]:
        return saved | {"ignored": []}

    @classmethod
    def learn(cls, X: Any, group_column: Any, owner: str, ignored: Any = ()) -> "Columns":
        """Return the columns of a fit's X."""
        table, wanted = as_table(X), column_names(group_column)
        if wanted and not has_columns(table, wanted):
            table_has = list(getattr(table, "columns", ()))
            raise ValueError(
                f"group_column={group_column!r} is not in X, which has "
                f"{table_has[:20] or 'no column names'}. Pass a DataFrame with that column; in a "
                "Pipeline, keep it with set_output(transform='pandas')."
            )
        features = as_table(without(table, [*wanted, *ignored]))
        validate_data(_stand_in(owner)(), features, skip_check_array=True)
        names = list(features.columns) if hasattr(X, "columns") else None
        return cls(owner, tuple(features.shape[1:]), names, wanted, list(ignored))

    def read(self, X: Any) -> tuple[Table, pd.DataFrame | None]:
        """Return the checked features of X, and its group columns if it has them all."""
        table, wanted = as_table(X), self.group_columns
        features = as_table(without(table, [*wanted, *self.ignored]))
        fitted = _stand_in(self.owner)()
        vars(fitted).update(self.attributes())
        validate_data(fitted, features, skip_check_array=True, reset=False)
        if features.shape[1:] != self.shape:
            raise ValueError(
                f"X has rows of shape {features.shape[1:]}, but {self.owner} was fitted on rows "
                f"of shape {self.shape}."
            )
        if isinstance(X, pd.DataFrame) and self.names is not None:
            self._check_order(list(features.columns), self.names)
        return features, table[wanted] if has_columns(table, wanted) else None

    @staticmethod
    def _check_order(given: list[Any], names: list[Any]) -> None:
        """Check labels that are not strings, which scikit-learn ignores."""
        if given == names or not set(given) & set(names):
            return
        found = f"X has the column names {given[:10]}, and fit had {names[:10]}."
        if set(given) == set(names):
            raise ValueError(f"{found} Put them in the same order, as in X[{names[:10]}].")
        warn_data(f"{found} They are read by position: check their order.")

    def attributes(self) -> dict[str, Any]:
        """Return scikit-learn's ``n_features_in_`` and, where it applies, ``feature_names_in_``."""
        found: dict[str, Any] = {"n_features_in_": self.shape[0]}
        if self.names is not None and all(type(name) is str for name in self.names):
            found["feature_names_in_"] = np.array(self.names, dtype=object)
        return found

    def without_groups(self, names: Any) -> list[Any] | None:
        """Return the ``input_features`` of ``get_feature_names_out`` that are features."""
        return None if names is None else [n for n in names if n not in self.group_columns]


def has_columns(X: Any, names: list[Any]) -> bool:
    return bool(names) and set(names) <= set(getattr(X, "columns", ()))


def without(X: Any, names: list[Any]) -> Any:
    """Return a pandas or polars frame without those of the named columns that it has."""
    names = [name for name in dict.fromkeys(names) if has_columns(X, [name])]
    if not names:
        return X
    return X.drop(columns=names) if isinstance(X, pd.DataFrame) else X.drop(names)
