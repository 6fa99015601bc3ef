"""The rows that a probe works on."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.stats import rankdata
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.model_selection import PredefinedSplit, check_cv

from .._base.routing import feature_steps, group_step, groups_in, through
from .._data.attributes import quantile_edges, which_continuous
from .._data.inputs import read_inputs, without
from .._data.kinds import spelled_numbers
from .._data.preprocessing import floats, origins_of
from .._data.sampling import splits_of
from .._data.tables import Table, as_table, category_names, is_text, numbers, take
from .._data.targets import encode_groups, row_codes
from .attacks import Splits, dealt_folds, subsample

# --- All that a table holds, as numbers that an attacker can use.

_DENSE_VALUES = 2**21
_MOST_CATEGORIES, _MOST_CLASSES = 1024, 50
_HUGE = 1e100  # its square still fits in a float


def as_matrix(X: Any, *, keep_sparse: bool = False) -> Any:
    """Return finite floats that also say where values are missing, and what text spells out."""
    X = as_table(X)
    if keep_sparse and sparse.issparse(X) and np.prod(X.shape) > _DENSE_VALUES:
        return _sparse_matrix(X)
    X = take(X, slice(None))
    X = X if isinstance(X, pd.DataFrame) else X.reshape(len(X), -1)
    columns = enumerate(X.items() if isinstance(X, pd.DataFrame) else ())
    text = {i: _from_text(column) for i, (_, column) in columns if is_text(column)}
    numeric = [i for i in range(X.shape[1]) if i not in text]
    values = np.hstack([floats(X, numeric, origins_of(X, numeric)), *text.values()])
    missing = np.isnan(values)
    ranks = [rankdata(np.nan_to_num(values[:, i], nan=-np.inf)) for i in _flattened(values)]
    values = values.clip(-_HUGE, _HUGE)
    means = np.nansum(values, 0) / np.maximum((~missing).sum(0), 1)
    return np.column_stack([np.where(missing, means, values), missing[:, missing.any(0)], *ranks])


def label_matrix(y: pd.DataFrame) -> tuple[np.ndarray, np.ndarray | None]:
    """Return labels as an attacker's input, and as codes unless they are a regression's targets."""
    codes = row_codes(y)
    if codes.max() >= _MOST_CLASSES and not any(is_text(column) for _, column in y.items()):
        return as_matrix(y), None
    return pd.get_dummies(codes).to_numpy(dtype=float), codes


def _sparse_matrix(X: Any) -> Any:
    X = sparse.csr_array(X, dtype=np.float64, copy=True)
    if np.isinf(X.data).any():
        raise ValueError("The features contain infinity. Replace it with a finite value or NaN.")
    missing = X.copy()
    missing.data, X.data = np.isnan(X.data).astype(float), np.nan_to_num(X.data)
    missing.eliminate_zeros()
    return sparse.csr_matrix(sparse.hstack([X, missing[:, np.unique(missing.indices)]]))


def _flattened(values: np.ndarray) -> list[int]:
    """Return the columns in which scaling would let a few far values hide all the others."""
    filled = np.nan_to_num(values).clip(-_HUGE, _HUGE)
    low, high = np.quantile(filled, [0.4, 0.6], axis=0)
    found = []
    for position in np.flatnonzero(filled.std(0) > 20 * (high - low)):
        distinct = np.unique(filled[:, position])
        # The ordinary step between values, against their spread if they were evenly spaced.
        if len(distinct) > 2 and filled[:, position].std() > 3 * len(distinct) * _step(distinct):
            found.append(int(position))
    return found


def _step(distinct: np.ndarray) -> float:
    return float(np.quantile(np.diff(distinct), 0.5, method="lower"))


def _from_text(column: pd.Series) -> np.ndarray:
    """Return indicators of the repeated values and, if there are many values, their content."""
    names = pd.Series(category_names(column), dtype=object)
    counts = names.value_counts()
    repeated = counts.index[counts > 1][:_MOST_CATEGORIES]
    blocks = [pd.get_dummies(names.where(names.isin(repeated))).to_numpy(dtype=float)]
    if len(counts) <= 10 and len(repeated) == len(counts):
        return blocks[0]
    codes, values = pd.factorize(names, sort=True)
    text = pd.Series(values, dtype=object)
    number = spelled_numbers(text.str.replace(",", "."))
    content = [np.arange(len(text)), text.str.len(), number]  # first its place in the alphabet
    if np.isnan(number).mean() > 0.1:
        signed = text.str.extract(r"(-?\d+(?:[.,]\d+)?)", expand=False).str.replace(",", ".")
        runs = text.str.findall(r"[0-9]{1,18}")
        with warnings.catch_warnings(action="ignore"):  # about formats and time zones
            times = pd.to_datetime(text, errors="coerce", format="mixed", utc=True)
        content += [signed, *(runs.str[i] for i in range(6)), times.rank()]
        if len(repeated) < len(counts) / 2 and times.notna().mean() < 0.9:
            letters = HashingVectorizer(analyzer="char", ngram_range=(3, 3), n_features=128)
            blocks.append(letters.transform(text).toarray()[codes])
    parsed = np.column_stack([spelled_numbers(c) for c in content])
    return np.hstack([*blocks, parsed[codes][:, ~np.isnan(parsed).all(0)]])


# --- What a probe tries to recover, and on which rows.


@dataclass(frozen=True)
class Target:
    """One attribute, or a combination, on the ``rows`` where it is known.

    ``values`` are a quantity's true values, or else positions in ``groups``. ``ordered`` says
    that those groups are numbers.
    """

    name: Any
    rows: np.ndarray
    values: np.ndarray
    groups: np.ndarray | None
    ordered: bool = False

    @classmethod
    def read(cls, name: Any, frame: pd.DataFrame, continuous: bool, title: str) -> "Target":
        """Read one column, or the combinations of several. ``title`` is its name in errors."""
        rows = np.flatnonzero(frame.notna().all(axis=1))
        if not len(rows):
            raise ValueError(f"Every value of {title} is missing. Pass rows where it is known.")
        frame = frame.iloc[rows]
        if continuous:
            return cls(name, rows, numbers(frame)[:, 0], None)
        ordered = frame.shape[1] == 1 and not is_text(frame.iloc[:, 0])
        return cls(name, rows, *encode_groups(frame, len(rows), title), ordered)

    @property
    def continuous(self) -> bool:
        return self.groups is None

    @property
    def strata(self) -> np.ndarray:
        """Codes to balance folds by."""
        if not self.continuous:
            return self.values
        return np.searchsorted(quantile_edges(self.values, None, 5), self.values)

    def only(self, keep: np.ndarray) -> "Target":
        return replace(self, rows=self.rows[keep], values=self.values[keep])

    def among(self, rows: np.ndarray) -> "Target":
        """Return it on those of these sorted rows that it has, as positions in them."""
        own = self.only(np.isin(self.rows, rows))
        return replace(own, rows=np.searchsorted(rows, own.rows))


def features_of(transformer: Any, X: Any) -> Any:
    """Return a transformer's output, or what a pipeline gives to a last step that has none."""
    return X if transformer is None else through(feature_steps(transformer), X)


def group_column_of(X: Any, transformer: Any) -> pd.DataFrame | None:
    return None if transformer is None else groups_in(feature_steps(transformer), X)


def read_groups(X: Any, groups: Any, transformer: Any) -> Any:
    """Return the attributes to probe for, as a DataFrame. Some values may be missing."""
    options: Any = {"in_column": group_column_of(X, transformer), "complete": False}
    return read_inputs(X, None, groups, columns="The probe", needs=("groups",), **options).groups


def quantities(
    frame: pd.DataFrame, continuous: Any, transformer: Any, by_name: bool = False
) -> list[bool]:
    """Say which columns are continuous. With "auto", those that were so in the fit stay so."""
    if not (isinstance(continuous, str) and continuous == "auto"):
        return which_continuous(frame, continuous)
    fitted = list(getattr(group_step(transformer), "bin_edges_", ()))
    if not by_name and len(fitted) == frame.shape[1] == 1 and 0 in (*fitted, *frame.columns):
        fitted = list(frame.columns)  # one of the two has no name
    return [
        (name in fitted and not is_text(column)) or which_continuous(column.to_frame(), "auto")[0]
        for name, column in frame.items()
    ]


@dataclass(frozen=True)
class ProbedRows:
    """The probed ``rows`` of X, their features, and the targets, whose rows are among those.

    Several columns give the combinations of the categorical ones, and then each on its own.
    """

    n_rows: int
    rows: np.ndarray
    targets: list[Target]
    X: Table
    features: Any
    caveats: list[str]

    @classmethod
    def draw(
        cls,
        X: Any,
        groups: pd.DataFrame,
        continuous: list[bool],
        transformer: Any,
        cv: Any,
        max_rows: int | None,
        seed: int,
    ) -> "ProbedRows":
        if max_rows is not None and not (isinstance(max_rows, Integral) and int(max_rows) > 0):
            raise ValueError(f"max_rows must be a positive integer or None, not {max_rows!r}.")
        table, caveats = as_table(X), list[str]()
        targets = [
            Target.read(name, groups.iloc[:, [i]], continuous[i], "groups")
            for i, name in enumerate(groups.columns)
        ]
        if continuous.count(False) > 1:
            together = Target.read(None, groups.loc[:, ~np.array(continuous)], False, "groups")
            targets = [together] * bool(np.sum(np.bincount(together.values) > 1) > 1) + targets
        if missing := int(groups.isna().any(axis=1).sum()):
            caveats.append(f"{missing:,} rows with a missing group or attribute were left out.")
        drawn = [_subsample(target, max_rows, seed, caveats) for target in targets]
        targets = targets if isinstance(cv, list) else drawn
        rows = np.unique(np.concatenate([target.rows for target in targets]))
        part = table.iloc[rows] if isinstance(table, pd.DataFrame) else table[rows]
        features = as_matrix(features_of(transformer, part), keep_sparse=True)
        targets = [target.among(rows) for target in targets]
        return cls(len(groups), rows, targets, part, features, caveats)

    def raw(self, raw: Any, group_columns: list[Any]) -> Any:
        """Return the probed rows of the raw input (by default X), without the group column."""
        table = self.X
        if raw is not None:
            table = as_table(raw)
            if table.shape[0] != self.n_rows:
                raise ValueError(f"raw has {table.shape[0]:,} rows and X has {self.n_rows:,}.")
            table = take(table, self.rows)
        return without(table, group_columns)

    def splits(self, target: Target, cv: Any, seed: int) -> Splits:
        """Return splits of the target's own rows."""
        if cv is None:
            return dealt_folds(np.arange(len(target.rows)), target.strata, seed)
        if not isinstance(cv, list):
            # A splitter by group is given these groups, and `guess` then explains why it is wrong.
            splitter = check_cv(cv, target.strata, classifier=True)
            return splits_of(splitter, self.features[target.rows], target.strata, target.strata)
        own = np.full(self.n_rows, -1)
        own[self.rows[target.rows]] = np.arange(len(target.rows))
        given = ((own[train], own[test]) for train, test in cv)
        return [(train[train >= 0], test[test >= 0]) for train, test in given]


def reusable(cv: Any) -> Any:
    """Return splits that are given by position as a list, which every target can go through."""
    if isinstance(cv, PredefinedSplit):
        return list(cv.split())
    return list(cv) if isinstance(cv, Iterable) and not isinstance(cv, str) else cv


def _subsample(target: Target, max_rows: int | None, seed: int, caveats: list[str]) -> Target:
    if target.continuous:
        if len(target.rows) < 10:
            raise ValueError("A continuous attribute cannot be probed on under 10 rows. Pass more.")
        order = np.random.default_rng(seed).permutation(len(target.rows))
        return target.only(np.sort(order[:max_rows]))
    drawn, counts = (
        target.only(subsample(target.values, max_rows, seed)),
        np.bincount(target.values),
    )
    rare = counts[counts < 5].sum()
    if rare > 0.1 * len(target.rows):
        caveats.append(
            f"{rare:,} of {len(target.rows):,} rows are in groups of under five rows, which an "
            "attacker can hardly learn, so the leak may be far larger. Pass more rows, merge rare "
            "values, or set continuous=True if the attribute is a quantity."
        )
    return drawn
