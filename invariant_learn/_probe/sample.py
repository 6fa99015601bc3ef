"""What a probe works on: a matrix of finite numbers, the attributes to recover, rows and folds.

A model's own preprocessing may drop what it does not need. An attacker must not: a group can show
in which values are missing, in the digits inside a text, or in small differences beside one huge
value. Each of those gets columns of its own here.

A `Target` is one attribute that attackers try to recover. `ProbedRows` subsamples a large input,
computes the features of those rows, and holds a target for each attribute. The functions at the
end split a target's rows into the folds on which attackers are trained and scored.
"""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.cluster.hierarchy import leaves_list, linkage
from scipy.stats import rankdata
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.model_selection import PredefinedSplit, check_cv

from .._base.routing import feature_steps, group_step, groups_in, through
from .._data.attributes import quantile_edges, which_continuous
from .._data.inputs import read_inputs, without
from .._data.kinds import mostly, spelled_numbers
from .._data.people import cumcount
from .._data.preprocessing import floats, origins_of
from .._data.sampling import assign_folds, splits_of
from .._data.tables import Table, as_table, category_names, is_text, numbers, take
from .._data.targets import encode_groups, row_codes

_MAX_DENSE_VALUES = 2**21  # a larger sparse matrix stays sparse
_MAX_INDICATORS = 1024  # for one text column
_FEW_CATEGORIES = 10  # up to this many, a text column's indicators say all there is to say
_MAX_CLASSES = 50  # numeric labels with more values are a regression's targets
_MAX_NUMBERS_IN_TEXT = 6  # enough for a date and a time
_HUGE = 1e100  # values are clipped to this, whose square still fits in a float
N_FOLDS = 3
_MIN_ROWS_OF_A_GROUP = 30  # subsampling drops whole groups sooner than go below this
_MIN_ROWS_OF_A_QUANTITY = 10
_RARE_GROUP = 5  # an attacker can hardly learn a group with fewer rows
_MAX_CLUSTERED_RECORDINGS = 2000  # of one group: hierarchical clustering is quadratic
ONE_GROUP = (
    "The scored rows hold fewer than two groups with at least two rows each. An attacker that "
    "has one group to choose from is always right, so its accuracy says nothing. This is what "
    "a LeaveOneGroupOut test fold looks like: score held-out rows of several groups instead, "
    "as InvariantSearchCV does."
)

Splits = Iterable[tuple[np.ndarray, np.ndarray]]


def as_matrix(X: Any, *, keep_sparse: bool = False) -> Any:
    """Return the table's numbers and encoded text, indicators of missing values, and some ranks."""
    X = as_table(X)
    if keep_sparse and sparse.issparse(X) and np.prod(X.shape) > _MAX_DENSE_VALUES:
        return _sparse_matrix(X)
    X = take(X, slice(None))
    X = X if isinstance(X, pd.DataFrame) else X.reshape(len(X), -1)
    columns = enumerate(X.items() if isinstance(X, pd.DataFrame) else ())
    text = {i: _encode_text(column) for i, (_, column) in columns if is_text(column)}
    numeric = [i for i in range(X.shape[1]) if i not in text]
    values = np.hstack([floats(X, numeric, origins_of(X, numeric)), *text.values()])
    missing = np.isnan(values)
    ranks = [rankdata(np.nan_to_num(values[:, i], nan=-np.inf)) for i in _heavy_tailed(values)]
    values = values.clip(-_HUGE, _HUGE)
    means = np.nansum(values, 0) / np.maximum((~missing).sum(0), 1)
    return np.column_stack([np.where(missing, means, values), missing[:, missing.any(0)], *ranks])


def label_matrix(y: pd.DataFrame) -> tuple[np.ndarray, np.ndarray | None]:
    """Return labels as an attacker's input, and their class codes (None for a regression)."""
    codes = row_codes(y)
    if codes.max() >= _MAX_CLASSES and not any(is_text(column) for _, column in y.items()):
        return as_matrix(y), None
    return pd.get_dummies(codes).to_numpy(dtype=float), codes


def _sparse_matrix(X: Any) -> Any:
    """Return a sparse matrix with NaN set to 0, and an indicator for each column that had one."""
    X = sparse.csr_array(X, dtype=np.float64, copy=True)
    if np.isinf(X.data).any():
        raise ValueError("The features contain infinity. Replace it with a finite value or NaN.")
    missing = X.copy()
    missing.data, X.data = np.isnan(X.data).astype(float), np.nan_to_num(X.data)
    missing.eliminate_zeros()
    return sparse.csr_matrix(sparse.hstack([X, missing[:, np.unique(missing.indices)]]))


def _heavy_tailed(values: np.ndarray) -> list[int]:
    """Return the columns in which a few far values would hide the rest after standardising."""
    filled = np.nan_to_num(values).clip(-_HUGE, _HUGE)
    low, high = np.quantile(filled, [0.4, 0.6], axis=0)
    positions = []
    # First a cheap test: the standard deviation dwarfs the width of the central fifth.
    for position in np.flatnonzero(filled.std(0) > 20 * (high - low)):
        distinct = np.unique(filled[:, position])
        if len(distinct) > 2:
            typical_gap = np.quantile(np.diff(distinct), 0.5, method="lower")
            range_if_evenly_spaced = len(distinct) * typical_gap
            if filled[:, position].std() > 3 * range_if_evenly_spaced:
                positions.append(int(position))
    return positions


def _encode_text(column: pd.Series) -> np.ndarray:
    """Return an indicator for each repeated value and, if there are many values, their content.

    The content is a value's place in the alphabet, its length, and the number that it spells.
    Where many spell none, it is also the numbers and the date inside, and the letter trigrams.
    """
    names = pd.Series(category_names(column), dtype=object)
    counts = names.value_counts()
    repeated = counts.index[counts > 1][:_MAX_INDICATORS]
    blocks = [pd.get_dummies(names.where(names.isin(repeated))).to_numpy(dtype=float)]
    if len(counts) <= _FEW_CATEGORIES and len(repeated) == len(counts):
        return blocks[0]
    codes, distinct = pd.factorize(names, sort=True)
    text = pd.Series(distinct, dtype=object)
    number = spelled_numbers(text.str.replace(",", "."))
    content = [np.arange(len(text)), text.str.len(), number]
    if np.isnan(number).mean() > 0.1:
        first_number = text.str.extract(r"(-?\d+(?:[.,]\d+)?)", expand=False).str.replace(",", ".")
        digit_runs = text.str.findall(r"[0-9]{1,18}")
        with warnings.catch_warnings(action="ignore"):  # about formats and time zones
            times = pd.to_datetime(text, errors="coerce", format="mixed", utc=True)
        integers = (digit_runs.str[i] for i in range(_MAX_NUMBERS_IN_TEXT))
        content += [first_number, *integers, times.rank()]
        mostly_unique, mostly_dates = len(repeated) < len(counts) / 2, times.notna().mean() >= 0.9
        if mostly_unique and not mostly_dates:
            trigrams = HashingVectorizer(analyzer="char", ngram_range=(3, 3), n_features=128)
            blocks.append(trigrams.transform(text).toarray()[codes])
    parsed = np.column_stack([spelled_numbers(values) for values in content])
    return np.hstack([*blocks, parsed[codes][:, ~np.isnan(parsed).all(0)]])


def _sizes(texts: np.ndarray) -> np.ndarray:
    """Return the number in each text such as "67" or "68+", and NaN for a code such as "007"."""
    return spelled_numbers(
        pd.Series(texts).astype(str).str.strip("<>=+ ").replace(r"^0\d+$", "", regex=True)
    )


@dataclass(frozen=True)
class Target:
    """An attribute for attackers to recover, or a combination of several (``name`` is None).

    ``rows`` are the positions where it is known. ``values`` are a quantity's true values there,
    or else positions in ``groups``. ``ordered`` says that those groups are numbers, or spell them.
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
        codes, groups = encode_groups(frame, len(rows), title)
        column = frame.iloc[:, 0]
        ordered = not is_text(column) or (
            column.dtype != "category" and mostly(~np.isnan(_sizes(groups)), 0.8)
        )
        return cls(name, rows, codes, groups, frame.shape[1] == 1 and ordered)

    @property
    def ranks(self) -> np.ndarray:
        """The rank of each row's value, among ``ordered`` groups."""
        assert self.groups is not None
        if not is_text(pd.Series(self.groups)):
            return rankdata(self.values)
        sizes = _sizes(self.groups)
        return rankdata(np.nan_to_num(sizes, nan=np.nanmedian(sizes))[self.values])

    @property
    def continuous(self) -> bool:
        return self.groups is None

    @property
    def strata(self) -> np.ndarray:
        """Codes to balance folds by: the groups, or a quantity's quintiles."""
        if not self.continuous:
            return self.values
        return np.searchsorted(quantile_edges(self.values, None, 5), self.values)

    def select(self, keep: np.ndarray) -> "Target":
        """Return the target on some of its rows, which a mask or positions pick."""
        return replace(self, rows=self.rows[keep], values=self.values[keep])

    def reindexed(self, subset: np.ndarray) -> "Target":
        """Return the target on a sorted subset of all rows, with positions in that subset."""
        kept = self.select(np.isin(self.rows, subset))
        return replace(kept, rows=np.searchsorted(subset, kept.rows))


@dataclass(frozen=True)
class ProbedRows:
    """The rows that are probed, out of ``n_rows``: their positions, input, features and targets.

    With several attributes, the first target is the combination of the categorical ones, and each
    attribute follows on its own. ``caveats`` are what the user should be warned of.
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
        """Draw up to ``max_rows`` rows for each target. Splits given by position keep all rows."""
        if max_rows is not None and not (isinstance(max_rows, Integral) and int(max_rows) > 0):
            raise ValueError(f"max_rows must be a positive integer or None, not {max_rows!r}.")
        table, caveats = as_table(X), list[str]()
        targets = [
            Target.read(name, groups.iloc[:, [i]], continuous[i], "groups")
            for i, name in enumerate(groups.columns)
        ]
        if continuous.count(False) > 1:
            combined = Target.read(None, groups.loc[:, ~np.array(continuous)], False, "groups")
            if np.sum(np.bincount(combined.values) > 1) > 1:  # two combinations repeat
                targets.insert(0, combined)
        if n_missing := int(groups.isna().any(axis=1).sum()):
            caveats.append(f"{n_missing:,} rows with a missing group or attribute were left out.")
        subsampled = [_subsample_target(target, max_rows, seed, caveats) for target in targets]
        targets = targets if isinstance(cv, list) else subsampled
        rows = np.unique(np.concatenate([target.rows for target in targets]))
        inputs = table.iloc[rows] if isinstance(table, pd.DataFrame) else table[rows]
        features = as_matrix(features_of(transformer, inputs), keep_sparse=True)
        targets = [target.reindexed(rows) for target in targets]
        return cls(len(groups), rows, targets, inputs, features, caveats)

    @property
    def too_rare(self) -> bool:
        """Whether most rows of every attribute are in groups too small for an attacker to learn."""
        return all(
            not target.continuous
            and np.mean(np.bincount(target.values)[target.values] < _RARE_GROUP) > 0.5
            for target in self.targets
        )

    def raw(self, raw: Any, group_columns: list[Any]) -> Any:
        """Return the probed rows of the raw input (by default X), without the group columns."""
        table = self.X
        if raw is not None:
            table = as_table(raw)
            if table.shape[0] != self.n_rows:
                raise ValueError(f"raw has {table.shape[0]:,} rows and X has {self.n_rows:,}.")
            table = take(table, self.rows)
        return without(table, group_columns)

    def splits(self, target: Target, cv: Any, seed: int) -> Splits:
        """Return the splits that ``cv`` asks for, as positions among the target's rows."""
        if cv is None:
            return stratified_folds(np.arange(len(target.rows)), target.strata, seed)
        if not isinstance(cv, list):
            # A splitter by group gets these groups, and `run_attackers` says why that is wrong.
            splitter = check_cv(cv, target.strata, classifier=True)
            return splits_of(splitter, self.features[target.rows], target.strata, target.strata)
        position = np.full(self.n_rows, -1)
        position[self.rows[target.rows]] = np.arange(len(target.rows))
        splits = ((position[train], position[test]) for train, test in cv)
        return [(train[train >= 0], test[test >= 0]) for train, test in splits]


def features_of(transformer: Any, X: Any) -> Any:
    """Return a transformer's output, or what a pipeline gives to a last step that has none."""
    return X if transformer is None else through(feature_steps(transformer), X)


def group_column_of(X: Any, transformer: Any) -> pd.DataFrame | None:
    """Return the columns of X that the transformer reads its groups from, if there are any."""
    return None if transformer is None else groups_in(feature_steps(transformer), X)


def read_groups(X: Any, groups: Any, transformer: Any) -> Any:
    """Return the attributes to probe for, as a DataFrame. Some values may be missing."""
    options: Any = {"in_column": group_column_of(X, transformer), "complete": False}
    return read_inputs(X, None, groups, columns="The probe", needs=("groups",), **options).groups


def continuous_columns(
    frame: pd.DataFrame, continuous: Any, transformer: Any, by_name: bool = False
) -> list[bool]:
    """Say which columns are quantities. With "auto", those that were so in the fit stay so.

    A single column is taken for the fit's single one even if either has no name, unless they must
    match ``by_name``.
    """
    if not (isinstance(continuous, str) and continuous == "auto"):
        return which_continuous(frame, continuous)
    in_fit = list(getattr(group_step(transformer), "bin_edges_", ()))
    if not by_name and len(in_fit) == frame.shape[1] == 1 and 0 in (*in_fit, *frame.columns):
        in_fit = list(frame.columns)
    return [
        (name in in_fit and not is_text(column)) or which_continuous(column.to_frame(), "auto")[0]
        for name, column in frame.items()
    ]


def subsample(codes: np.ndarray, max_rows: int | None, seed: int) -> np.ndarray:
    """Return rows to probe: all of a small group, and an equal cap on the large ones.

    A group of one row cannot be both learned and scored, and is left out. Where the cap would
    leave too few rows to learn from, a random choice of the groups is probed.
    """
    rng, counts = np.random.default_rng(seed), np.bincount(codes)
    is_probed, cap = counts > 1, len(codes)
    if is_probed.sum() < 2:
        raise ValueError(ONE_GROUP)
    order = np.lexsort((rng.random(len(codes)), codes))
    rank_in_group = cumcount(codes[order])
    if max_rows is not None and len(codes) > max_rows:
        rows_by_cap = np.cumsum(np.bincount(rank_in_group))
        cap = max(_MIN_ROWS_OF_A_GROUP, int(np.searchsorted(rows_by_cap, max_rows, side="right")))
        groups = rng.permutation(np.flatnonzero(is_probed))
        n_groups = np.searchsorted(np.minimum(counts[groups], cap).cumsum(), max_rows, side="right")
        is_probed[groups[max(2, int(n_groups)) :]] = False
    return np.sort(order[(rank_in_group < cap) & is_probed[codes[order]]])


def _subsample_target(
    target: Target, max_rows: int | None, seed: int, caveats: list[str]
) -> Target:
    """Return the target on the rows to probe, and add a caveat if many of its groups are rare."""
    if target.continuous:
        if len(target.rows) < _MIN_ROWS_OF_A_QUANTITY:
            raise ValueError(
                f"A continuous attribute cannot be probed on under {_MIN_ROWS_OF_A_QUANTITY} "
                "rows. Pass more."
            )
        order = np.random.default_rng(seed).permutation(len(target.rows))
        return target.select(np.sort(order[:max_rows]))
    rows, counts = subsample(target.values, max_rows, seed), np.bincount(target.values)
    n_rare = counts[counts < _RARE_GROUP].sum()
    if n_rare > 0.1 * len(target.rows):
        caveats.append(
            f"{n_rare:,} of {len(target.rows):,} rows are in groups of under five rows, which an "
            "attacker can hardly learn, so the leak may be far larger. Pass more rows, merge rare "
            "values, or set continuous=True if the attribute is a quantity."
        )
    return target.select(rows)


def reusable_cv(cv: Any) -> Any:
    """Return splits that are given by position as a list, which every target can go through."""
    if isinstance(cv, PredefinedSplit):
        return list(cv.split())
    return list(cv) if isinstance(cv, Iterable) and not isinstance(cv, str) else cv


def stratified_folds(units: np.ndarray, strata: np.ndarray, seed: int) -> Splits:
    """Return folds that each have their share of every stratum, and keep a unit's rows together."""
    fold = assign_folds(strata, N_FOLDS, np.random.default_rng(seed), units)
    return list(PredefinedSplit(fold).split())


def recording_folds(
    recordings: np.ndarray, groups: np.ndarray, labels: np.ndarray | None, X: Any, seed: int
) -> Splits:
    """Assign each group's recordings to folds, so that similar ones land in different folds.

    Otherwise a group's held-out recordings show just the activities that its training ones lack,
    and the attacker does worse than chance. Similar means of one label or, where the labels do
    not separate them, with mean rows that are near each other in X.
    """
    _, first_row, recording_of_row = np.unique(recordings, return_index=True, return_inverse=True)
    rng, fold = np.random.default_rng(seed), np.zeros(len(first_row), dtype=int)
    row_weights = 1 / np.bincount(recording_of_row)[recording_of_row]
    averaging = sparse.csr_array((row_weights, (recording_of_row, np.arange(len(recordings)))))
    for group in np.unique(groups):
        members = rng.permutation(np.flatnonzero(groups[first_row] == group))
        if labels is not None:
            # A label starts at the same fold in every group, also where it has one recording.
            label = labels[first_row[members]]
            fold[members] = (label + cumcount(label)) % N_FOLDS
        if not np.ptp(fold[members]):
            if 1 < len(members) <= _MAX_CLUSTERED_RECORDINGS:
                means = averaging[members] @ X
                means = means.toarray() if sparse.issparse(means) else means
                members = members[leaves_list(linkage(means, "average"))]
            fold[members] = (group + np.arange(len(members))) % N_FOLDS
    return list(PredefinedSplit(fold[recording_of_row]).split())
