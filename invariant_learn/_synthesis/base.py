"""What `SurrogateAnonymizer` and `CohortSynthesizer` share: the way from a table to a `Release`.

Each synthesizer draws its own table and describes it. `Synthesizer._make_release` then attaches
the audit, which runs when it is first asked for. To test who took part, the audit repeats the
whole fit on subsets of the people, so a fit records its parameters in ``_fitted_with``.
"""

from collections.abc import Callable
from dataclasses import fields, replace
from numbers import Number
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.utils import Tags

from .._audit.result import ReleaseAudit
from .._audit.run import audit_release
from .._base.saving import Saved
from .._data.inputs import Columns, Inputs, has_columns, stray_columns
from .._data.people import pairs
from .._data.roles import WRONG_GROUPS, check_whole_people, is_named_like_a_time
from .._data.tables import Table, column_names
from .._data.targets import is_fractional
from .._table.find_rules import split_auto
from .._warnings import quiet, warn_privacy
from .deposit import Description
from .release import Release

_EXPECTED_REPEATS = 10  # by chance, before their absence means something
_SLIPS = 0.02  # of those
_MOSTLY = 0.9  # the share of the rows that a column of visits fills
MOST_COLUMNS = 2000
RULES = IDENTIFIERS = [str, list, tuple]  # the constraints of those two parameters


def visit_column(table: pd.DataFrame, people: np.ndarray) -> Any:
    """Return the name of a column whose values people share, but no person has twice, or None.

    Rows that are drawn one by one would repeat such a value. Of several, a time comes first.
    """
    keys = list[tuple[bool, int, Any]]()
    for name, column in table.items():
        codes = pd.factorize(column)[0]
        if np.mean(known := codes >= 0) < _MOSTLY:
            continue
        codes, owners = codes[known], people[known]
        sizes = np.bincount(owners)
        shares = np.bincount(codes) / len(codes)
        same = float(shares @ shares * len(codes) - 1) / max(len(codes) - 1, 1)  # two rows agree
        if not same > 0:
            continue
        expected = np.sum(sizes + np.expm1(sizes * np.log1p(-min(same, 1 - 1e-9))) / same)
        if (
            expected >= _EXPECTED_REPEATS
            and pd.Index(pairs(codes, owners)).duplicated().sum() <= _SLIPS * expected
        ):
            keys.append(
                (not (is_named_like_a_time(name) or column.dtype.kind == "M"), len(keys), name)
            )
    return min(keys)[2] if keys else None


class Synthesizer(Saved, BaseEstimator):
    """An estimator that learns a table of people and releases a synthetic one.

    A subclass is a dataclass of its parameters, among them ``min_people``.
    """

    _fitted_with: dict[str, Any]

    def _parameters_of_fit(self, **resolved: Any) -> dict[str, Any]:
        """Return ``_fitted_with``: the parameters, with what the fit resolved, such as its seed."""
        # A user's subclass may fix some of the fields, or add parameters of its own.
        declared = {field.name: getattr(self, field.name) for field in fields(self)}  # type: ignore[arg-type]
        return declared | self.get_params() | resolved

    def _make_release(
        self,
        table: pd.DataFrame,
        description: Description,
        *,
        real: tuple[Any, Any, Any],
        added_columns: dict[str, Any],
        remake: Callable[[Self, np.ndarray], tuple[Any, ...]],
        guarantees: tuple[str, ...] = (),
        bound: tuple[float, float] | None = None,
        released_groups: np.ndarray | None = None,
        release_options: dict[str, Any] | None = None,
        **audit_options: Any,
    ) -> Release:
        """Return a table as a `Release`, whose audit is made on demand.

        Parameters
        ----------
        table, description
            The rows to publish, and what their recipient is told.
        real : (X, y, groups)
            The real rows, as `audit_release` takes them.
        added_columns : dict
            The names of the table's columns that X lacks, under "released_y" and "pseudonyms".
        remake : callable
            Takes an unfitted copy of this estimator and positions of real rows. It fits the copy
            to those rows alone, and returns what ``remake`` of `audit_release` must.
        guarantees, bound
            What holds of the table by construction: in words, and as the best attacker's scores.
        released_groups : ndarray, optional
            The real person behind each released row, if there is one.
        release_options : dict, optional
            The arguments of ``release`` that the audit lists beside the parameters.
        **audit_options
            Passed on to `audit_release`.
        """
        X, y, groups = real
        # Both are taken here, since the estimator may be changed before the audit is asked for.
        template, parameters = clone(self), self._fitted_with
        audit_options["min_people"] = parameters["min_people"]

        def remake_from(rows: np.ndarray) -> tuple[Any, ...]:
            model = clone(template)
            vars(model).update(parameters, group_column=None, verbose=0, device="cpu")
            with quiet():  # the first fit has given the same warnings
                return remake(model, rows)

        # Only plain settings are shown. Others, such as lists of categories, may quote the data.
        settings = {
            name: str(value)
            for name, value in (parameters | (release_options or {})).items()
            if isinstance(value, str | Number) and name not in ("verbose", "device", "random_state")
        }

        def make_audit(released: pd.DataFrame, edited: bool) -> ReleaseAudit:
            options = {role: name for role, name in added_columns.items() if name in released}
            # An edit does not undo what the method shows of who took part, so that is still tested.
            options |= {
                "remake": remake_from,
                "released_groups": None if edited else released_groups,
            }
            audit = audit_release(
                X, released, y, groups, synthetic=True, **options, **audit_options
            )
            shown = settings | audit.settings
            return replace(audit, guarantees=guarantees, bound=bound, settings=shown)

        return Release(table, make_audit, description=description)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.non_deterministic = True
        return tags


def label_name(y: Any) -> str:
    """Return the name of the released column that holds y."""
    name = y.columns[0] if hasattr(y, "columns") else getattr(y, "name", None)
    return name if isinstance(name, str) and name else "label"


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


def learn_columns(estimator: Any, X: Any, groups: Any, as_given: list[Any]) -> Columns:
    """Return the columns to release: not the groups, and not a saved row number.

    Their text will be read as numbers, dates or tidy categories, but for those ``as_given``.
    """
    names = column_names(estimator.group_column)
    ids = X[names] if has_columns(X, names) else groups
    stray = stray_columns(X, ids, recoded=False)
    stray += [name] if has_columns(X, [name := getattr(groups, "name", None)]) and not names else []
    as_given = [*as_given, *split_auto(estimator.identifiers)[1]]
    ignored = [name for name in dict.fromkeys(stray) if name not in [*names, *as_given]]
    columns = Columns.learn(X, estimator.group_column, type(estimator).__name__, ignored)
    return replace(columns, as_given=as_given)


def people_of(inputs: Inputs) -> np.ndarray:
    """Return a code for each row's person. One row each is fine, and a measurement is not."""
    people, names = inputs.coded_groups(check=False)
    return inputs.coded_groups().codes if is_fractional(names) else people


def check_groups_are_people(table: Any, ids: Any, people: np.ndarray) -> None:
    """Refuse groups that are plainly finer than people, as everything is counted in groups."""
    check_whole_people(ids, "groups", table)
    if people.max() + 1 > 0.8 * len(people):
        warn_privacy(
            "Nearly every row is taken to be a different person. If people have several rows, "
            f"pass the person as groups, and not the row. {WRONG_GROUPS}"
        )


def check_enough_people(people: np.ndarray, min_people: int) -> None:
    if people.max() + 1 < min_people:
        raise ValueError(
            f"X has {len(people):,} sample(s) from {people.max() + 1} people, and whatever is "
            f"released needs min_people={min_people} behind it. Add people, or lower min_people."
        )
