"""Read the two tables as scaled numbers, and work out who is known to be behind each row."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from .._data.inputs import read_inputs
from .._data.kinds import mostly, spelled_numbers
from .._data.people import count_people
from .._data.preprocessing import Preprocessor, less_origins, origins_of
from .._data.roles import check_whole_people
from .._data.tables import as_table, category_names, is_text, numbers, positions, unpacked
from .._data.targets import as_columns, encode_groups, positions_in

_CATEGORIES = 64
MOST_COLUMNS = 2000


def is_quantity(column: pd.Series) -> bool:
    """Say whether a column holds numbers or times, or many different numbers as text."""
    if not is_text(column):
        return True
    return mostly(~np.isnan(spelled_numbers(pd.unique(category_names(column.dropna())))), 0.9)


def quantities(frame: pd.DataFrame, origins: dict[int, int] | None = None) -> np.ndarray:
    """Return columns as floats, with NaN for whatever is not a finite number."""
    frame = frame.copy(deep=False)
    for i in [i for i, dtype in enumerate(frame.dtypes) if dtype.kind not in "biufMm"]:
        if is_text(unpacked(column := frame.iloc[:, i])):
            frame.isetitem(i, spelled_numbers(category_names(column)))
    values = numbers(less_origins(frame, origins or {}))
    values[np.isinf(values)] = np.nan
    return values


def codes(column: pd.Series) -> np.ndarray:
    """Return a column as floats that are equal where its values are, and NaN where missing."""
    if is_quantity(column):
        return quantities(column.to_frame())[:, 0]
    return np.where(column.isna(), np.nan, pd.factorize(category_names(column))[0])


@dataclass(frozen=True)
class Encoder:
    """Standardises numbers robustly, and one-hot encodes gaps and the commonest categories."""

    preprocessor: Preprocessor
    has_gaps: np.ndarray
    origins: dict[int, int]  # like has_gaps, by position among the numeric columns

    @classmethod
    def fit(cls, sample: pd.DataFrame) -> "Encoder":
        numeric = [i for i in range(sample.shape[1]) if is_quantity(sample.iloc[:, i])]
        origins = origins_of(sample.iloc[:, numeric], range(len(numeric)))
        values = pd.DataFrame(quantities(sample.iloc[:, numeric], origins))
        low, high = (values.quantile(q).to_numpy() for q in (0.01, 0.99))
        bulk = pd.DataFrame(values.to_numpy().clip(low, high))
        scale = bulk.std().where(high > low, values.std()).to_numpy()
        categories = {
            i: list(pd.Series(category_names(sample.iloc[:, i])).value_counts().index[:_CATEGORIES])
            for i in sorted(set(range(sample.shape[1])) - set(numeric))
        }
        moments = bulk.mean().to_numpy(), np.where(scale > 0, scale, 1)
        preprocessor = Preprocessor(sample.shape[1:], True, categories, *moments)
        return cls(preprocessor, values.isna().any().to_numpy(), origins)

    def __call__(self, part: pd.DataFrame) -> np.ndarray:
        values = quantities(part.iloc[:, self.preprocessor.numeric], self.origins)
        gaps = np.isnan(values[:, self.has_gaps])
        blocks = self.preprocessor.scaled(values), gaps, *self.preprocessor.one_hot(part)
        return np.hstack(blocks, dtype=np.float32)

    def true_values(self, part: pd.DataFrame) -> np.ndarray:
        """Return floats that are equal only where the values are: numbers unscaled, text hashed."""
        values, numeric = np.full(part.shape, np.nan), self.preprocessor.numeric
        values[:, numeric] = quantities(part.iloc[:, numeric], self.origins)
        for i in np.flatnonzero(np.isnan(values).any(0)):
            rest = np.isnan(values[:, i])
            values[rest, i] = pd.util.hash_array(category_names(part.iloc[rest, i])) >> 11
        return values + 0.0  # -0.0 has other bits than 0.0


@dataclass(frozen=True)
class CodedTable:
    """A table with a code for each row's label (all 0 without labels) and person."""

    table: pd.DataFrame
    labels: np.ndarray
    people: np.ndarray

    def __len__(self) -> int:
        return len(self.table)

    def take(self, rows: np.ndarray) -> "CodedTable":
        return CodedTable(self.table.iloc[rows], self.labels[rows], self.people[rows])

    def sample(self, most: int, rng: np.random.Generator) -> "CodedTable":
        return self.take(np.sort(rng.choice(len(self), min(most, len(self)), replace=False)))


@dataclass(frozen=True)
class Study:
    """The real and the released rows, in the columns that both have."""

    real: CodedTable
    released: CodedTable
    withheld: pd.DataFrame  # the real columns that were not released
    added: pd.DataFrame  # and the released ones that are not real
    columns: list[int]  # where the shared columns are among the real ones
    names: list[Any]  # those of all real columns
    classes: pd.Index | None  # the real labels, as text
    labelled: bool  # whether both tables have labels
    owners: str | None  # released.people are real "people", mere "pseudonyms", or not known
    pseudonyms: np.ndarray | None
    person_names: np.ndarray
    published: list[pd.DataFrame]  # the released table as it came, and columns that came beside it
    notes: list[str]

    def person_codes(self, groups: Any) -> np.ndarray:
        """Return the position of each of these people among the real ones, or -1."""
        names = encode_groups(groups, len(groups), check=False)[1]
        return positions_in(self.person_names, names)

    def like_real(self, table: Any, y: Any, groups: Any = None) -> CodedTable:
        """Return other rows that have the real table's columns."""
        table = frame_of(table, "table")
        shared = self.real.table.columns
        if set(shared) <= set(table.columns):
            table = table[shared]
        elif table.shape[1] == len(self.names):
            table = table.iloc[:, self.columns].set_axis(shared, axis=1)
        else:
            raise ValueError(f"Held-out and remade rows need the real columns, {self.names[:10]}.")
        nothing = np.zeros(len(table), dtype=int)
        people = nothing if groups is None else encode_groups(groups, len(table), check=False)[0]
        if y is None or self.classes is None:
            return CodedTable(table, nothing - 1, people)
        return CodedTable(table, self.classes.get_indexer(_texts(y, "y", len(table))), people)


def frame_of(table: Any, name: str) -> pd.DataFrame:
    table = as_table(table)
    if table.ndim > 2 or table.shape[1] > MOST_COLUMNS + 2:
        raise ValueError(
            f"{name} has shape {table.shape}, and the audit takes tables of up to "
            f"{MOST_COLUMNS:,} columns. For windows, see invariant_learn.datasets.window_features."
        )
    return pd.DataFrame(table.toarray() if sparse.issparse(table) else table, copy=False)


def split_off(table: pd.DataFrame, given: Any, argument: str) -> tuple[pd.DataFrame, Any]:
    """Return the table and the values, which ``given`` holds, or names among its columns."""
    if not isinstance(given, str):
        return table, given
    if given not in table.columns:
        raise ValueError(f"{argument}={given!r} is not among the columns {list(table)[:20]}.")
    return table.drop(columns=given), table[given]


def _texts(values: Any, name: str, n_rows: int) -> np.ndarray:
    """Return values as text, which a trip through a CSV file does not change."""
    parts = [category_names(column) for _, column in as_columns(values, name, n_rows).items()]
    return parts[0] if len(parts) == 1 else np.array(list(map(repr, zip(*parts, strict=True))))


def _positions(known: pd.Index, texts: np.ndarray) -> np.ndarray:
    return positions(pd.Series(texts, dtype=object), list(known), any_spelling=True).astype(int)


def read(
    real: Any,
    released: Any,
    y: Any,
    groups: Any,
    released_y: Any,
    owners: Any,
    pseudonyms: Any,
    synthetic: bool | None,
) -> Study:
    """Return the arguments of `audit_release` as a `Study`. ``owners`` is ``released_groups``."""
    by_name = hasattr(real, "columns") and hasattr(released, "columns")
    real, released = frame_of(real, "real"), frame_of(released, "released")
    beside = {"released_y": released_y, "pseudonyms": pseudonyms}
    published_parts = [released] + [
        as_columns(values, name, len(released)).reset_index(drop=True)
        for name, values in beside.items()
        if not isinstance(values, str | None)
    ]
    real, y = split_off(real, y, "y")
    real, groups = split_off(real, groups, "groups")
    inputs = read_inputs(real, y, groups, columns="The audit", needs=("groups",))
    assert inputs.groups is not None
    check_whole_people(inputs.groups, "groups")
    published = isinstance(owners, str)
    released, owners = split_off(released, owners, "released_groups")
    released, released_y = split_off(released, _or_same_name(released_y, y, released), "released_y")
    if pseudonyms is None and published:
        pseudonyms = owners
    released, pseudonyms = split_off(
        released, _or_same_name(pseudonyms, groups, released), "pseudonyms"
    )
    names = list(real.columns)
    if not by_name:
        if released.shape[1] < len(names):
            raise ValueError(
                f"real has {len(names)} columns and released has {released.shape[1]}. Pass both as "
                "DataFrames, so that their columns can be matched by name."
            )
        released = released.set_axis([*names, *released.columns[len(names) :]], axis=1)
    columns = [i for i, name in enumerate(names) if name in released.columns]
    if not columns:
        raise ValueError(f"released has none of the real columns, {names[:10]}. Name them alike.")
    shared = [names[i] for i in columns]
    added, withheld = released.drop(columns=shared), real.drop(columns=shared)
    real, released = (t if list(t.columns) == shared else t[shared] for t in (real, released))
    _check_types(real, released)

    people, person_names = inputs.coded_groups(check=False)
    real_ids = pd.Index(_first_of_each(_texts(groups, "groups", len(real)), people), dtype=object)
    labels, classes = np.zeros(len(real), dtype=int), None
    if y is not None:
        labels = inputs.labels.codes
        classes = pd.Index(_first_of_each(_texts(y, "y", len(real)), labels), dtype=object)
        if released_y is None:
            added, released_y = _split_off_first(
                added, lambda text: (classes.get_indexer(text) >= 0).all()
            )
    released_labels = (
        None if released_y is None else _texts(released_y, "released_y", len(released))
    )
    if owners is not None:
        owners = _positions(real_ids, _texts(owners, "released_groups", len(released)))
        if (owners < 0).any():
            raise ValueError(
                "released_groups holds people who are not in groups. It is the real person behind "
                "each released row; published names go in pseudonyms=."
            )
        if pseudonyms is None:
            added, pseudonyms = _split_off_first(added, lambda text: _is_one_to_one(text, owners))
    if pseudonyms is not None:
        pseudonyms = as_columns(pseudonyms, "pseudonyms", len(released)).iloc[:, 0].to_numpy()
    notes, kind = [], None if owners is None else "people"
    if owners is None and pseudonyms is not None:
        owners, kind = (
            _positions(real_ids, _texts(pseudonyms, "pseudonyms", len(released))),
            "people",
        )
        if (owners < 0).any() or (synthetic and counts_up(pseudonyms)):
            owners, kind = pd.factorize(pseudonyms)[0], "pseudonyms"
    # Invented people share the real ones' schedule of visits, and their constant columns repeat
    # down their rows. Either would look like a pairing of rows, so compare one row of each person.
    rows = np.arange(len(released))
    rows = _first_of_each(rows, owners) if kind == "pseudonyms" else rows
    origin = _origins(
        real, released, None if classes is None else classes[labels], released_labels, rows
    )
    if origin is not None and kind != "people":
        owners, kind = people[origin], "people"
        notes.append(
            "Each released row was taken to stand for the real row with its position or index, "
            "as the two tables follow each other. If that is wrong, pass released_groups."
        )
    if released_labels is not None:
        label_codes = (
            pd.factorize(released_labels)[0]
            if classes is None
            else _positions(classes, released_labels)
        )
        if (label_codes < 0).all():
            raise ValueError("The released labels are none of the real ones. Spell them alike.")
    else:
        label_codes = np.zeros(len(released), dtype=int) if origin is None else labels[origin]
    return Study(
        CodedTable(real, labels, people),
        CodedTable(
            released, label_codes, np.zeros(len(released), dtype=int) if owners is None else owners
        ),
        withheld,
        added,
        columns,
        names,
        classes,
        classes is not None and (released_labels is not None or origin is not None),
        kind,
        pseudonyms,
        person_names,
        published_parts,
        notes,
    )


def counts_up(pseudonyms: np.ndarray) -> bool:
    """Say whether people are numbered 0, 1, 2, ... or from 1, as real people may be too."""
    names = pd.unique(pseudonyms).tolist()
    return names in (list(range(len(names))), list(range(1, len(names) + 1)))


def _first_of_each(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    return values[np.unique(groups, return_index=True)[1]]


def _or_same_name(given: Any, real: Any, released: pd.DataFrame) -> Any:
    """Return what was given, or else the name of a released column that is named like the real."""
    name = getattr(real, "name", None)
    return name if given is None and isinstance(name, str) and name in released.columns else given


def _split_off_first(added: pd.DataFrame, fits: Any) -> tuple[pd.DataFrame, pd.Series | None]:
    """Split off the first column whose values, as text, fit."""
    for name, column in added.items():
        if fits(category_names(column)):
            return added.drop(columns=[name]), column
    return added, None


def _is_one_to_one(text: np.ndarray, owners: np.ndarray) -> bool:
    pseudonyms = pd.factorize(text)[0]
    return bool(
        count_people(pseudonyms, owners).max() == 1 == count_people(owners, pseudonyms).max()
    )


def _check_types(real: pd.DataFrame, released: pd.DataFrame) -> None:
    for name in real.columns:
        ours, theirs = real[name].iloc[:2000], released[name].iloc[:2000].dropna()
        if is_text(ours) or ours.isna().all() or theirs.empty or not is_text(theirs):
            continue
        if np.isnan(quantities(theirs.to_frame())).mean() > 0.5:
            raise ValueError(
                f"Column {name!r} holds numbers or dates in real and text in released. Convert "
                "it with pd.to_numeric or pd.to_datetime, or drop it from real."
            )


def _origins(
    real: pd.DataFrame, released: pd.DataFrame, labels: Any, released_labels: Any, rows: np.ndarray
) -> Any:
    """Return the real row that each released one stands for, if the tables show that they pair up.

    Were a shuffled table read by position, every attack on it would fail, and it would look safe.
    """
    candidates = [np.arange(len(real))] if len(real) == len(released) else []
    if real.index.is_unique and not released.index.equals(pd.RangeIndex(len(released))):
        candidates.insert(0, real.index.get_indexer(released.index))
    rows = rows[np.unique(np.linspace(0, len(rows) - 1, 2000).astype(int))]
    for origin in candidates:
        if (origin < 0).any():
            continue
        if (
            labels is not None
            and released_labels is not None
            and (np.asarray(labels)[origin] != released_labels).any()
        ):
            continue
        both = pd.concat([real.iloc[origin[rows]], released.iloc[rows]], ignore_index=True)
        ranks = pd.DataFrame({i: codes(c) for i, (_, c) in enumerate(both.items())}).rank()
        first, second = ranks[: len(rows)], ranks[len(rows) :].reset_index(drop=True)
        with np.errstate(invalid="ignore", divide="ignore"):
            agreement = first.fillna(0).corrwith(second.fillna(0))
        if agreement.max() > min(0.9, 5 / np.sqrt(len(rows))):
            return origin
    return None
