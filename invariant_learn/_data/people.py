"""Count people rather than rows.

One person may have one row or a thousand. These functions say how many people stand behind a
value, find limits that several people reach, sample and weigh rows so that nobody dominates, and
find the rows that are copies of one another. ``people`` is always an integer code for each row.
"""

import numpy as np
import pandas as pd
from scipy import sparse

from .preprocessing import chunks
from .tables import Table, take

_TIGHT = 0.05  # of a column's range: a person whose values span less has nearly one value
_FEW_VALUES = 50  # in a column so coarse that different people share its values
_ENOUGH_FOR_A_PATTERN = 30  # distinct rows, before a common factor of their counts is no chance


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
    code_and_person = pd.unique(codes[present].astype(np.int64) * n_people + people[present])
    return np.bincount(code_and_person // n_people, minlength=size)


def has_people(people: np.ndarray, min_people: int) -> bool:
    """Say whether these rows come from at least ``min_people`` people."""
    head = people[: 4 * min_people]  # usually enough, and far quicker than all rows
    return len(set(head.tolist())) >= min_people or len(set(people.tolist())) >= min_people


def clipping_bounds(
    values: np.ndarray, people: np.ndarray, min_people: int
) -> tuple[float, float] | None:
    """Return a low and a high limit, each of which at least ``min_people`` people reach or pass.

    Clipping to them hides the most extreme people. A limit must not give a person away either, so
    it is a value that ``min_people`` people share, or else lies between two observed values. If
    the two limits would cross, both are one point between them, which may happen to be somebody's
    value. The result is None if fewer than ``min_people`` people have a value.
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
    # Off centre, because the middle of evenly spaced values is often one of them.
    return (low, high) if low <= high else (0.6 * low + 0.4 * high,) * 2


def _first_people(people: np.ndarray, count: int) -> list[int]:
    """Return at least ``count`` people, or all, in the order in which they first occur."""
    early = list(dict.fromkeys(people[: 16 * count].tolist()))  # spares a pass over all rows
    return early if len(early) >= count else pd.unique(people).tolist()


def _lower_limit(ordered: np.ndarray, people: np.ndarray, min_people: int) -> float:
    """Return the lower of `clipping_bounds`, for sorted values and the person of each."""
    lowest_people = _first_people(people, 2 * min_people + 1)
    is_last_needed = people == lowest_people[min_people - 1]
    value = ordered[np.argmax(is_last_needed)]  # the first that min_people people reach
    start, end = np.searchsorted(ordered, value), np.searchsorted(ordered, value, "right")
    if has_people(people[start:end], min_people):
        return float(value)

    # If that person's values lie close together, like the coordinates of a home, a limit among
    # them would point at the person. Move it up to the next gap.
    their_values = ordered[is_last_needed]
    top = their_values[9 * len(their_values) // 10]  # their 90th percentile
    low, high = ordered[[len(ordered) // 20, -len(ordered) // 20]]  # the column's 5th and 95th
    past_top = np.searchsorted(ordered, top)
    is_tight = 0 < top - value < _TIGHT * (high - low)
    if is_tight and not has_people(people[start:past_top], min_people):
        if len(lowest_people) > 2 * min_people:
            candidates = ordered[past_top : np.argmax(people == lowest_people[2 * min_people]) + 1]
        elif len(lowest_people) > min_people:
            candidates = ordered[past_top:]
        else:  # nobody lies above, so take the gap below
            candidates = ordered[max(start - 1, 0) : start + 1]
        if len(gaps := np.diff(candidates)) and gaps.any():
            at = np.argmax(gaps >= min(2 * (top - value), gaps.max()))
            return _between(candidates[at], candidates[at + 1])
    return _between(value, ordered[end if end < len(ordered) else start - 1])


def _between(first: float, second: float) -> float:
    """Return a round number near the midpoint of two values.

    From the exact midpoint, the person with one of the values could work out the other.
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

    Nobody gets more than 1 / ``min_people`` either. People with few rows are not weighted up, or
    a person with a single row would make that row common.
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
    one_value = np.empty(len(sizes))
    one_value[people] = values
    is_constant = (np.bincount(people, values != one_value[people], len(sizes)) == 0) & (sizes > 1)
    return bool(
        is_constant.sum() >= 0.9 * (sizes > 1).sum() and len(np.unique(one_value[is_constant])) > 1
    )


def find_units(X: Table, outcome: np.ndarray) -> np.ndarray:
    """Return a code for each row, which all copies of that row share.

    Copies, as from oversampling, must stay in one fold. Equal rows of X are taken for copies,
    unless the table is so coarse that different people must coincide: equal rows then differ in
    ``outcome``, which codes the label and the group, or X has a few columns of few values. In
    such a table, rows are copies only if every row repeats, as when the table was stacked twice.
    """
    row_codes = pd.factorize(_hashes(X))[0]
    with_outcome = pd.factorize(pairs(row_codes, outcome))[0]
    repeated = np.bincount(row_codes)[row_codes] > 1
    if not repeated.any():
        return row_codes
    outcomes_differ = count_people(row_codes, outcome)[row_codes] > 1
    if outcomes_differ[repeated].mean() <= 0.5 and not _is_small_grid(X, row_codes):
        return row_codes
    counts = np.bincount(with_outcome)
    n_copies = np.gcd.reduce(counts) if len(counts) >= _ENOUGH_FOR_A_PATTERN else 1
    occurrence = cumcount(with_outcome) // n_copies
    return pd.factorize(pairs(occurrence, with_outcome))[0]


def _hashes(X: Table) -> np.ndarray:
    """Return a hash of each row."""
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


def _is_small_grid(X: Table, row_codes: np.ndarray) -> bool:
    """Say whether the columns' values have fewer combinations than there are rows."""
    if np.prod(X.shape[1:]) > _FEW_VALUES:
        return False
    rows = take(X, np.unique(row_codes, return_index=True)[1])
    frame = rows.astype(str) if isinstance(X, pd.DataFrame) else rows.reshape(len(rows), -1)
    n_values = pd.DataFrame(frame).nunique(dropna=False).to_numpy(dtype=float)
    return bool(n_values.max() <= _FEW_VALUES and n_values.prod() <= X.shape[0])
