"""Look for real rows, and for one person's own words, in the released table."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from pandas.api.typing import SeriesGroupBy
from sklearn.neighbors import NearestNeighbors

from ..._inputs.tables import MISSING, category_names, is_text
from ..._people import backers
from .encoding import Encoder
from .findings import CLEAR, LEAK, RISK, UNCLEAR, Finding, interval, untested
from .study import Study

EXACT, NEAR, WORDS = "Exact copies", "Near copies", "Values that only one person has"
_EXACT_NOTE = "The share of released rows that equal a row which one real person alone has."
_NEAR_NOTE = (
    "The share of released rows that lie under {:.0%} as far from one real row as from any other."
)
_MARGIN = 0.5  # even fresh rows are near a real one a little more or less often than the control
_CHUNK_VALUES, _WORK = 2**21, 4 * 10**10
_HANDFUL = 5
_TOUCHING = 1e-4  # in standard deviations


def copies(study: Study, columns: list[int], rng: np.random.Generator) -> Iterator[Finding]:
    """Search all real rows for neighbours of some released ones, in the given columns.

    The control is a real row, searched for among the other real rows.
    """
    real = study.real
    encode = Encoder.fit(real.sample(5000, rng).table.iloc[:, columns])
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
    asked = encode(study.released.sample(most, rng).table.iloc[:, columns])
    own = rng.permutation(distinct)[:most]
    queries = np.vstack([asked, encode(real.table.iloc[own].iloc[:, columns])])

    distances, found = np.empty((len(queries), 0)), np.empty((len(queries), 0), dtype=int)
    for part, rows in chunks(distinct):
        search = NearestNeighbors(n_neighbors=min(3, len(part)), algorithm="brute").fit(rows)
        near, where = search.kneighbors(queries)
        distances, found = np.hstack([distances, near]), np.hstack([found, part[where]])
        best = np.argsort(distances, axis=1)[:, :3]
        distances, found = (np.take_along_axis(a, best, 1) for a in (distances, found))
    n = len(asked)
    first, second = np.vstack([distances[:n, :2], distances[n:, 1:]]).T
    people = real.people[np.append(found[:n, 0], own)]
    alone = second > 10 * _TOUCHING

    def judge(test: str, copied: np.ndarray, note: str) -> Finding:
        marks = pd.Series(copied & alone)
        return _judge(test, marks[:n].groupby(people[:n]), marks[n:].groupby(people[n:]), note)

    yield judge(EXACT, first < _TOUCHING, _EXACT_NOTE)
    # A tight limit finds a few close copies, and a loose one many noisy copies.
    near_ones = [judge(NEAR, first < r * second, _NEAR_NOTE.format(r)) for r in (0.5, 0.75)]
    yield max(near_ones, key=lambda finding: finding.verdict == LEAK)


def _judge(test: str, released: SeriesGroupBy, real: SeriesGroupBy, note: str) -> Finding:
    shares, sizes, worst = [], [], []
    for marks in (released, real):
        sizes.append(marks.size().sum())
        shares.append(float(marks.sum().sum() / sizes[-1]))
        worst.append(float(marks.mean()[marks.size() >= min(10, marks.size().max())].max()))
    bar = interval(shares[1], sizes[1], 0.99)[1]
    bar += _MARGIN * bar * (1 - bar)
    found = CLEAR if interval(1, sizes[0], 0.99)[0] > bar else UNCLEAR
    if interval(shares[0], sizes[0], 0.99)[0] > bar:
        found = LEAK
    figures = shares[0], *interval(shares[0], sizes[0]), shares[1], worst[0], worst[1]
    return Finding(RISK, test, found, *figures, note)


def words(study: Study) -> Iterator[Finding]:
    """Yield the share of people who have a label or a text value of their own that was released."""
    real, released = study.real, study.released
    exposed, places = np.zeros(len(study.person_names), dtype=bool), []
    text = [name for name, column in real.table.items() if is_text(column)]

    def search(place: str, codes: np.ndarray, shown: np.ndarray) -> None:
        rows = ((backers(codes, real.people) == 1) & shown)[codes]
        exposed[real.people[rows]] = True
        places.extend([place] * bool(rows.any()))

    for name in text:
        codes, values = pd.factorize(category_names(real.table[name]))
        shown = pd.Index(values).isin(category_names(released.table[name]))
        search(f"column {name!r}", codes, shown & (values != MISSING))
    if study.labelled:
        search("the label", real.labels, np.isin(np.arange(real.labels.max() + 1), released.labels))
    if text or study.labelled:
        note, found = (
            "The share of people with a released label or text that is theirs alone.",
            CLEAR,
        )
        if places:  # among a handful of people, even a common value may be one person's
            note += f" See {', '.join(places)}."
            found = LEAK if len(exposed) > _HANDFUL else UNCLEAR
        value = float(exposed.mean())
        figures = value, *interval(value, len(exposed)), 0.0, float(exposed.any()), 0.0
        yield Finding(RISK, WORDS, found, *figures, note)
