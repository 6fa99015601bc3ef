"""Look for real rows in the released table."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from pandas.api.typing import SeriesGroupBy
from sklearn.neighbors import NearestNeighbors

from ..._data.kinds import Number
from ..._data.preprocessing import origins_of
from ..._data.tables import category_names, is_text
from ..._stats.intervals import wilson
from .encoding import Encoder, quantities
from .findings import CLEAR, LEAK, RISK, SLIGHT, UNCLEAR, Finding, untested
from .study import Study

EXACT, NEAR = "Exact copies", "Near copies"
_EXACT_NOTE = "The share of released rows that equal a row which one real person alone has."
_NEAR_NOTE = (
    "The share of released rows that lie under {:.0%} as far from one real row as from any other."
)
_MARGIN = 0.5  # even fresh rows are near a real one a little more or less often than the control
_CHUNK_VALUES, _WORK = 2**21, 4 * 10**10
_TOUCHING = 1e-4  # in standard deviations


def copies(study: Study, columns: list[int], rng: np.random.Generator) -> Iterator[Finding]:
    """Search all real rows for neighbours of some released ones, in the given columns.

    The control is a real row, searched for among the other real rows.
    """
    real = study.real
    sample = real.sample(5000, rng).table.iloc[:, columns]
    encode = Encoder.fit(sample)
    width = encode(real.table.iloc[:1, columns]).shape[1]
    size = max(100, _CHUNK_VALUES // width)

    def chunks(rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for part in np.array_split(rows, -(-len(rows) // size)):
            yield part, encode(real.table.iloc[part].iloc[:, columns])

    # A row that its own person repeats is still theirs alone, so it counts once.
    mix = rng.random(width)
    keys = np.concatenate([(rows * mix).sum(1) for _, rows in chunks(np.arange(len(real)))])
    distinct = np.flatnonzero(~pd.DataFrame({"row": keys, "person": real.people}).duplicated())
    if len(distinct) < 3:
        yield from (untested(test, "It takes three different real rows.") for test in (EXACT, NEAR))
        return
    most = int(np.clip(_WORK / len(real) / width, 400, 3000))
    asked = study.released.sample(most, rng).table.iloc[:, columns]
    own = rng.permutation(distinct)[:most]
    queries = np.vstack([encode(asked), encode(real.table.iloc[own].iloc[:, columns])])

    distances, found = np.empty((len(queries), 0)), np.empty((len(queries), 0), dtype=int)
    for part, rows in chunks(distinct):
        search = NearestNeighbors(n_neighbors=min(3, len(part)), algorithm="brute").fit(rows)
        near, where = search.kneighbors(queries)
        distances, found = np.hstack([distances, near]), np.hstack([found, part[where]])
        best = np.argsort(distances, axis=1)[:, :3]
        distances, found = (np.take_along_axis(a, best, 1) for a in (distances, found))
    n = len(asked)
    first, second = np.vstack([distances[:n, :2], distances[n:, 1:]]).T
    alone = second > 10 * _TOUCHING
    nearest = np.append(found[:n, 0], np.where(found[n:, 0] == own, found[n:, 1], found[n:, 0]))

    # The encoding drops rare categories and clips far values, so equality goes by the true ones.
    true = partial(
        _true_values,
        numeric=encode.shared.numeric,
        origins=origins_of(sample, encode.shared.numeric),
    )
    parts = (real.table.iloc[i : i + size, columns] for i in range(0, len(real), size))
    holders = pd.DataFrame({"row": np.concatenate([_keys(true(part)) for part in parts])})
    holders = holders.assign(person=real.people).drop_duplicates().reset_index().groupby("row")
    values = np.vstack([true(asked), true(real.table.iloc[own, columns])])
    held = holders["index"].agg(["first", "size"]).reindex(_keys(values))
    equal = held["size"].to_numpy() == np.repeat([1, 2], [n, len(own)])  # a control holds itself
    source = np.where(equal, held["first"], nearest).astype(int)
    # Measurements may have lost their last digits in a file or in float32.
    other, slack = true(real.table.iloc[nearest, columns]), np.zeros(len(columns))
    slack[encode.shared.numeric] = _TOUCHING * encode.shared.scale
    slack *= [dtype.kind == "f" for dtype in sample.dtypes]
    equal |= alone & (first < _TOUCHING) & (np.abs(values - other) <= slack).all(1)

    def judge(test: str, copied: np.ndarray, rows: np.ndarray, note: str) -> Finding:
        marks, people = pd.Series(copied), real.people[np.append(rows[:n], own)]
        return _judge(test, marks[:n].groupby(people[:n]), marks[n:].groupby(people[n:]), note)

    exact = judge(EXACT, equal, source, _EXACT_NOTE)
    if exact.verdict != LEAK and exact.value > exact.control == 0:
        exact = replace(exact, verdict=LEAK if _too_fine_for_chance(sample) else SLIGHT)
    yield exact
    # A tight limit finds a few close copies, and a loose one many noisy copies.
    near_ones = [
        judge(NEAR, alone & (first < r * second), nearest, _NEAR_NOTE.format(r))
        for r in (0.5, 0.75)
    ]
    yield max(near_ones, key=lambda finding: finding.verdict == LEAK)


def _true_values(part: pd.DataFrame, numeric: list[int], origins: dict[int, int]) -> np.ndarray:
    """Return floats that are equal where the values are: numbers as they are, and text hashed."""
    values = np.full(part.shape, np.nan)
    values[:, numeric] = quantities(part.iloc[:, numeric])
    for i in np.flatnonzero(np.isnan(values).any(0)):
        hashed = pd.util.hash_array(category_names(part.iloc[:, i])) >> np.uint64(11)
        values[:, i] = np.where(np.isnan(values[:, i]), hashed, values[:, i])
    for i, origin in origins.items():
        if not is_text(column := part.iloc[:, i]):
            values[:, i] = np.nan_to_num(Number(origin=origin).encode(column), nan=0.5)
    return values + 0.0  # -0.0 has other bits than 0.0


def _keys(values: np.ndarray) -> np.ndarray:
    """Return a hash of each row."""
    salts = pd.util.hash_array(np.arange(values.shape[1]))
    return pd.util.hash_array((values.view(np.uint64) ^ salts).ravel()).reshape(values.shape).sum(1)


def _too_fine_for_chance(real: pd.DataFrame) -> bool:
    """Say whether several columns are measured so finely that even one equal row is a copy."""
    values = pd.DataFrame(quantities(real))
    fine = (values.nunique() > 0.9 * len(values)) & (values % 1 > 0).any()
    return bool(fine.sum() >= 3)


def _judge(test: str, released: SeriesGroupBy, real: SeriesGroupBy, note: str) -> Finding:
    shares, sizes, worst = [], [], []
    for marks in (released, real):
        sizes.append(marks.size().sum())
        shares.append(float(marks.sum().sum() / sizes[-1]))
        worst.append(float(marks.mean()[marks.size() >= min(10, marks.size().max())].max()))
    bar = wilson(shares[1], sizes[1], 0.99)[1]
    bar += _MARGIN * bar * (1 - bar)
    found = CLEAR if wilson(1, sizes[0], 0.99)[0] > bar else UNCLEAR
    if wilson(shares[0], sizes[0], 0.99)[0] > bar:
        found = LEAK
    figures = shares[0], *wilson(shares[0], sizes[0]), shares[1], worst[0], worst[1]
    return Finding(RISK, test, found, *figures, note)
