"""Look for real rows in the released table."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from pandas.api.typing import SeriesGroupBy
from scipy.stats import poisson
from sklearn.neighbors import NearestNeighbors

from .._data.tables import category_names, is_text
from .._stats.intervals import wilson
from .findings import CLEAR, LEAK, RISK, SLIGHT, UNCLEAR, Finding, mean_of_people, untested
from .study import Encoder, Study, codes, quantities

EXACT, NEAR = "Exact copies", "Near copies"
_EXACT_NOTE = "The share of released rows that equal a row which one real person alone has."
_NEARLY_EQUAL_NOTE = (
    "The share of released rows that equal one person's but for a few columns or digits."
)
_RESTORED_NOTE = "Some columns were first brought back to their real scale."
_FLOAT32 = 2e-7
_NEAR_NOTE = (
    "The share of released rows that lie under {:.0%} as far from one real row as from any other."
)
_MARGIN = 0.5  # even fresh rows are near a real one a little more or less often than the control
_LEVEL = 1e-3  # for equal rows that the control has none of
_COARSE = 0.1  # real rows that a stranger's row is expected to equal
_CHUNK_VALUES, _WORK = 2**21, 4 * 10**10
_MANY = 64  # categories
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
    n_queries = int(np.clip(_WORK / len(real) / width, 400, 3000))
    asked_rows = study.released.sample(n_queries, rng)
    asked = asked_rows.table.iloc[:, columns]
    own = rng.permutation(distinct)[:n_queries]
    tables = asked, real.table.iloc[own, columns]
    queries = np.vstack([encode(table) for table in tables])

    distances, neighbours = np.empty((len(queries), 0)), np.empty((len(queries), 0), dtype=int)
    for part, rows in chunks(distinct):
        search = NearestNeighbors(n_neighbors=min(3, len(part)), algorithm="brute").fit(rows)
        near, where = search.kneighbors(queries)
        distances, neighbours = np.hstack([distances, near]), np.hstack([neighbours, part[where]])
        best = np.argsort(distances, axis=1)[:, :3]
        distances, neighbours = (np.take_along_axis(a, best, 1) for a in (distances, neighbours))
    n = len(asked)
    first, second = np.vstack([distances[:n, :2], distances[n:, 1:]]).T
    alone = second > 10 * _TOUCHING
    nearest = np.append(
        neighbours[:n, 0], np.where(neighbours[n:, 0] == own, neighbours[n:, 1], neighbours[n:, 0])
    )

    # The encoding drops rare categories and clips far values, so equality goes by the true ones.
    parts = (real.table.iloc[i : i + size, columns] for i in range(0, len(real), size))
    keys = np.concatenate([_hashes(encode.true_values(part)) for part in parts])
    values = np.vstack([encode.true_values(table) for table in tables])
    source, holders = _holders(_hashes(values), keys, real.people)
    equal = holders == np.repeat([1, 2], [n, len(own)])  # a control is itself among the holders
    source = np.where(equal, source, nearest).astype(int)
    other = encode.true_values(real.table.iloc[nearest, columns])
    equal |= alone & (np.abs(values - other) <= _slack(sample, encode)).all(1)
    equal_by_chance = len(real) * _chance_of_equal_rows(sample)

    def judge(test: str, copied: np.ndarray, rows: np.ndarray, note: str) -> Finding:
        marks, people = pd.Series(copied), real.people[np.append(rows[:n], own)]
        sides = marks[:n].groupby(people[:n]), marks[n:].groupby(people[n:])
        if not np.isnan(holders[:n]).any():  # strangers would have brought some row of their own
            return _judge(test, *sides, (n, len(own)), note)
        # A person's rows are marked together, and so count as fewer. Where rows are seldom equal
        # by chance, only real ones say by how much, or a copied person would count as one row.
        together = _design_effect(sides[1])
        effects = [together * len(real) / len(distinct)]
        if equal_by_chance > _COARSE:
            effects += map(_design_effect, (sides[0], marks[:n].groupby(asked_rows.people)))
        return _judge(test, *sides, (n / max(effects), len(own) / together), note)

    def judge_equal(test: str, copied: np.ndarray, note: str) -> Finding:
        finding = judge(test, copied, source, note)
        if finding.verdict == LEAK or not finding.value > finding.control == 0:
            return finding
        if _too_fine_for_chance(sample):
            return replace(finding, verdict=LEAK)
        is_rare = poisson.sf(copied[:n].sum() - 1, n * equal_by_chance) < _LEVEL
        return replace(finding, verdict=SLIGHT) if is_rare else finding

    is_exact = np.append(
        _equal_in_full(asked_rows.table, real.table.iloc[source[:n]]), np.ones(len(own), bool)
    )
    exact = judge_equal(EXACT, equal & is_exact, _EXACT_NOTE)
    yield exact
    # A tight limit finds a few close copies, and a loose one many noisy copies.
    near_ones = [
        judge(NEAR, alone & (first < r * second), nearest, _NEAR_NOTE.format(r))
        for r in (0.5, 0.75)
    ]
    if exact.verdict != LEAK:
        near_ones.append(judge_equal(NEAR, equal, _NEARLY_EQUAL_NOTE))
    yield max(near_ones, key=lambda finding: finding.verdict == LEAK)


def copies_in_any_unit(
    study: Study, columns: list[int], moved: list[int], rng: np.random.Generator
) -> tuple[Finding, Finding]:
    """Return the findings of `copies`, and look again with the ``moved`` columns brought back.

    Another unit hides nothing from somebody who knows a column's real distribution.
    """
    exact, near = copies(study, columns, rng)
    table, restored = study.released.table.copy(deep=False), []
    for i in moved if LEAK not in (exact.verdict, near.verdict) else ():
        real, released = (rows.table.iloc[:, i] for rows in (study.real, study.released))
        if all(c.dtype.kind in "iuf" and c.nunique() > 2 for c in (real, released)):
            known = np.sort(real.dropna().to_numpy(dtype=float))
            ranks = released.rank(pct=True).to_numpy(dtype=float, na_value=np.nan)
            table.isetitem(i, np.interp(ranks * len(known) - 1, np.arange(len(known)), known))
            restored.append(i)

    def leaks(table: pd.DataFrame) -> list[Finding]:
        again = replace(study, released=replace(study.released, table=table))
        return [f for f in copies(again, sorted({*columns, *restored}), rng) if f.verdict == LEAK]

    if restored and (found := leaks(table)):
        # A stranger's column gets the real values too. In a narrow table that alone makes copies.
        for i in restored:
            table.isetitem(i, rng.permutation(table.iloc[:, i].to_numpy()))
        chance = max((finding.value for finding in leaks(table)), default=0)
        if found[0].value > chance + min(chance, _MARGIN * (1 - chance)):
            return exact, replace(found[0], test=NEAR, note=f"{found[0].note} {_RESTORED_NOTE}")
    return exact, near


def _equal_in_full(released: pd.DataFrame, real: pd.DataFrame) -> np.ndarray:
    """Say which pairs of rows are equal, to float32's digits, in each column that is not blank."""
    equal = np.ones(len(real), dtype=bool)
    for (_, ours), (_, theirs) in zip(released.items(), real.items(), strict=True):
        if ours.isna().all():
            continue
        same = category_names(ours) == category_names(theirs)
        first, second = (quantities(column.to_frame())[:, 0] for column in (ours, theirs))
        rounding = _FLOAT32 if "f" in ours.dtype.kind + theirs.dtype.kind else 0
        equal &= same | np.isclose(first, second, rtol=rounding, atol=0)
    return equal


def spelled_alike(study: Study) -> np.ndarray:
    """Mark the columns of many categories in which most released ones are real.

    Two samples of such a column share few values, even if it was copied.
    """
    alike = np.zeros(study.real.table.shape[1], dtype=bool)
    for i, (_, real) in enumerate(study.real.table.items()):
        if is_text(real):
            names = pd.Index(category_names(study.released.table.iloc[:, i]), dtype=object).unique()
            alike[i] = len(names) > _MANY and names.isin(category_names(real)).mean() > 0.5
    return alike


def _hashes(values: np.ndarray) -> np.ndarray:
    """Return a hash of each row."""
    salted = values.view(np.uint64) ^ pd.util.hash_array(np.arange(values.shape[1]))
    return pd.util.hash_array(salted.ravel()).reshape(values.shape).sum(1)


def _holders(asked: np.ndarray, real: np.ndarray, people: np.ndarray) -> np.ndarray:
    """Return the first real row with each of the asked hashes, and how many people have it."""
    rows = pd.DataFrame({"hash": real, "person": people})[pd.Index(real).isin(asked)].reset_index()
    held = rows.groupby("hash").agg({"index": "first", "person": "nunique"})
    return held.reindex(asked).to_numpy(dtype=float).T


def _slack(sample: pd.DataFrame, encode: Encoder) -> np.ndarray:
    """Return what each column's measurements may have lost in a text file or in float32."""
    slack = np.zeros(sample.shape[1])
    slack[encode.preprocessor.numeric] = _TOUCHING * encode.preprocessor.scale
    return slack * [dtype.kind == "f" for dtype in sample.dtypes]


def _too_fine_for_chance(real: pd.DataFrame) -> bool:
    """Say whether several columns are measured so finely that even one equal row is a copy."""
    values = pd.DataFrame(quantities(real))
    fine = (values.nunique() > 0.9 * len(values)) & (values % 1 > 0).any()
    return bool(fine.sum() >= 3)


def _chance_of_equal_rows(real: pd.DataFrame) -> float:
    """Return how often two rows would be equal if the columns were unrelated."""
    counts = (np.unique(codes(column), return_counts=True)[1] for _, column in real.items())
    return float(np.prod([k @ (k - 1) / (len(real) * (len(real) - 1)) for k in counts]))


def _design_effect(marks: SeriesGroupBy) -> float:
    """Return how many of the marks count as one independent mark."""
    hits, sizes = marks.sum(), marks.size()
    share = hits.sum() / sizes.sum()
    variance = ((hits - share * sizes) ** 2).sum() / sizes.sum()
    return max(1.0, variance / (share * (1 - share))) if 0 < share < 1 else 1.0


def _judge(
    test: str, released: SeriesGroupBy, real: SeriesGroupBy, sizes: tuple[float, float], note: str
) -> Finding:
    """Compare the shares of marked rows, which have these effective sample sizes."""
    shares, worst = [], []
    for marks in (released, real):
        shares.append(float(marks.sum().sum() / marks.size().sum()))
        worst.append(float(marks.mean()[marks.size() >= min(10, marks.size().max())].max()))
    threshold = wilson(shares[1], sizes[1], 0.99)[1]
    threshold += _MARGIN * threshold * (1 - threshold)
    verdict = CLEAR if wilson(1, sizes[0], 0.99)[0] > threshold else UNCLEAR
    if wilson(shares[0], sizes[0], 0.99)[0] > threshold:
        verdict = LEAK
    share = mean_of_people(released.mean().to_numpy(), released.size().to_numpy())
    figures = *share, shares[1], worst[0], worst[1]
    return Finding(RISK, test, verdict, *figures, note)
