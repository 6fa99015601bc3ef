"""Count the people behind a value, and sample rows so that nobody dominates.

Here ``people`` is always an integer code for each row.
"""

import numpy as np
import pandas as pd
from scipy import sparse

from .preprocessing import chunks
from .tables import Table, take

_TIGHT = 0.05  # of a column's range: a person whose values span less has nearly one value


def group_indices(keys: np.ndarray) -> list[np.ndarray]:
    """Return the positions of the rows of each key, in order of key and of position."""
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(keys) else []


def pairs(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return one key for each combination of two codes, either of which may be -1."""
    return (first.astype(np.int64) + 1) * (int(second.max(initial=0)) + 2) + second + 1


def count_people(codes: np.ndarray, people: np.ndarray, size: int = 0) -> np.ndarray:
    """Return how many people have each code. Negative codes are ignored."""
    present, n_people = codes >= 0, int(people.max(initial=0)) + 1
    held = pd.unique(codes[present].astype(np.int64) * n_people + people[present])
    return np.bincount(held // n_people, minlength=size)


def clipping_bounds(
    values: np.ndarray, people: np.ndarray, min_people: int
) -> tuple[float, float] | None:
    """Return limits that ``min_people`` people reach or pass, or None if so many have no value.

    A limit is a value that so many people share, or else lies between two values, and between
    two people if each has nearly one value. Where too few people's
    ranges overlap, both are one point near the middle, which itself may be somebody's.
    """
    present = ~np.isnan(values)
    order = np.argsort(values[present], kind="stable")
    values, people = values[present][order], people[present][order]
    if not has_people(people, min_people):
        return None
    low, high = (
        _lower_limit(values, people, min_people),
        -_lower_limit(-values[::-1], people[::-1], min_people),
    )
    return (low, high) if low <= high else (0.6 * low + 0.4 * high,) * 2


def _first_people(people: np.ndarray, count: int) -> list[int]:
    """Return at least so many people, or all, in the order in which they first occur."""
    early = list(dict.fromkeys(people[: 16 * count].tolist()))
    return early if len(early) >= count else pd.unique(people).tolist()


def has_people(people: np.ndarray, min_people: int) -> bool:
    return (
        len(set(people[: 4 * min_people].tolist())) >= min_people
        or len(set(people.tolist())) >= min_people
    )


def _lower_limit(ordered: np.ndarray, people: np.ndarray, min_people: int) -> float:
    first = _first_people(people, 2 * min_people + 1)
    value = ordered[np.argmax(people == first[min_people - 1])]
    start, end = np.searchsorted(ordered, value), np.searchsorted(ordered, value, "right")
    if has_people(people[start:end], min_people):
        return float(value)
    own = ordered[people == first[min_people - 1]]
    top, middle = own[9 * len(own) // 10], ordered[[len(ordered) // 20, -len(ordered) // 20]]
    tight = 0 < top - value < _TIGHT * (middle[1] - middle[0])
    if tight and not has_people(people[start : np.searchsorted(ordered, top)], min_people):
        # The stretch is the home, say, of too few people. Go on to a gap.
        stop = (
            np.argmax(people == first[2 * min_people]) + 1 if len(first) > 2 * min_people else None
        )
        later = ordered[np.searchsorted(ordered, top) : stop]
        later = later if len(first) > min_people else ordered[max(start - 1, 0) : start + 1]
        if len(gaps := np.diff(later)) and gaps.any():
            at = np.argmax(gaps >= min(2 * (top - value), gaps.max()))
            return _between(later[at], later[at + 1])
    return _between(value, ordered[end if end < len(ordered) else start - 1])


def _between(first: float, second: float) -> float:
    """Return a round number near the middle.

    From the middle itself, the person with one of the values could work out the other.
    """
    step = np.ldexp(0.5, np.frexp(abs(first / 2 - second / 2))[1])  # a quarter to half the way
    return float(np.rint((first / 2 + second / 2) / step) * step)


def even_sample(people: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    """Return the sorted positions of up to ``most`` rows, thinning the largest people first."""
    if len(people) <= most:
        return np.arange(len(people))
    order = rng.permutation(len(people))
    return np.sort(order[np.argsort(cumcount(people[order]), kind="stable")[:most]])


def rows_of(
    people: np.ndarray, chosen: np.ndarray, most: int, rng: np.random.Generator
) -> np.ndarray:
    """Return an `even_sample` of the rows of the chosen people, in random order."""
    rows = np.flatnonzero(np.isin(people, chosen))
    return rng.permutation(rows[even_sample(people[rows], most, rng)])


def cumcount(keys: np.ndarray) -> np.ndarray:
    """Return how many earlier rows have each row's key."""
    return pd.Series(keys).groupby(keys).cumcount().to_numpy()


def even_weights(people: np.ndarray, min_people: int) -> np.ndarray:
    """Return row weights that sum to 1, and give nobody more than the median person.

    Nobody gets more than one part in ``min_people`` either. Wholly equal weights would let a person
    with a single row make that row common.
    """
    counts = np.bincount(people)
    ordered = np.sort(counts[counts > 0])
    cap = min(np.median(ordered), ordered[-min(min_people, len(ordered))])
    weights = np.minimum(1, cap / counts[people])
    return weights / weights.sum()


def is_personal(values: np.ndarray, people: np.ndarray) -> bool:
    """Say whether floats are constant for nearly every person, and differ among people."""
    present = ~np.isnan(values)
    values, people = values[present], pd.factorize(people[present])[0]
    sizes = np.bincount(people)
    some = np.empty(len(sizes))
    some[people] = values
    steady = (np.bincount(people, values != some[people], len(sizes)) == 0) & (sizes > 1)
    return bool(steady.sum() >= 0.9 * (sizes > 1).sum() and len(np.unique(some[steady])) > 1)


# --- Tell copies of a row from rows that agree by chance.

_FEW_VALUES = 50
_ENOUGH_FOR_A_PATTERN = 30


def find_units(X: Table, outcome: np.ndarray) -> np.ndarray:
    """Number the rows, with one number for all copies of a row.

    ``outcome`` codes each row's label and group. Equal rows of X are taken for copies, unless
    the table is so coarse that different people must coincide. That shows in equal rows with
    different outcomes, or in a few columns of few values. There, rows are copies only as far as
    the whole table repeats.
    """
    row = pd.factorize(_hashes(X))[0]
    whole = pd.factorize(pairs(row, outcome))[0]
    repeated = np.bincount(row)[row] > 1
    if not repeated.any():
        return row
    mixed = count_people(row, outcome)[row] > 1
    if mixed[repeated].mean() <= 0.5 and not _is_small_grid(X, row):
        return row
    counts = np.bincount(whole)
    times = np.gcd.reduce(counts) if len(counts) >= _ENOUGH_FOR_A_PATTERN else 1
    occurrence = cumcount(whole) // times
    return pd.factorize(pairs(occurrence, whole))[0]


def _hashes(X: Table) -> np.ndarray:
    if isinstance(X, pd.DataFrame):
        text = {name: str for name, dtype in X.dtypes.items() if dtype.kind == "O"}
        return pd.util.hash_pandas_object(X.astype(text), index=False).to_numpy()
    if sparse.issparse(X):
        X = X.sorted_indices()
        X.eliminate_zeros()
        spans = map(slice, X.indptr, X.indptr[1:])
        return np.array([hash((X.indices[s].tobytes(), X.data[s].tobytes())) for s in spans])
    parts = (X[part] for part in chunks(len(X), X.shape[1:]))
    return np.array([hash(row.tobytes()) for part in parts for row in part])


def _is_small_grid(X: Table, row: np.ndarray) -> bool:
    """Say whether the columns' values have fewer combinations than there are rows."""
    if np.prod(X.shape[1:]) > _FEW_VALUES:
        return False
    rows = take(X, np.unique(row, return_index=True)[1])
    frame = rows.astype(str) if isinstance(X, pd.DataFrame) else rows.reshape(len(rows), -1)
    values = pd.DataFrame(frame).nunique(dropna=False).to_numpy(dtype=float)
    return bool(values.max() <= _FEW_VALUES and values.prod() <= X.shape[0])
