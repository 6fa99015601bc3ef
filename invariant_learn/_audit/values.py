"""Look for real names, and for values that one person alone has, in all of the release.

A released age of 43 is no leak, and a released phone number is. The difference is how densely the
released numbers lie around the real one, compared with the step to which it was recorded.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import poisson

from .._data.people import count_people
from .._data.tables import MISSING, category_names, is_text, is_time, unpacked
from .._stats.intervals import wilson
from .._table.screening import ADDRESS, Names, forms_of, found_in
from .findings import CLEAR, LEAK, RISK, UNCLEAR, Finding
from .study import Study, counts_up, is_quantity, quantities

_BY_CHANCE = 1e-4  # of all the searches of an audit together
_LONG = 10**6  # so many steps from zero, a number has the digits of an identifier
_MOST_OF_A_PLACE = 50_000
_ROUND = sorted([*10.0 ** np.arange(16), 60.0, 3600.0, 86_400.0])
_DIGITS = re.compile(r"\d(?:[\d ().-]{0,20}\d)?")
_COARSER = 4  # the most that a hidden grid of whole numbers is taken to be
_PHONE = 10  # digits, after the country's
OWN_VALUES = "Values that only one person has"
_HANDFUL = 5  # among so few people, even a common value may be one person's
_DISTINCTIVE = 6  # characters: shorter text can turn up elsewhere by chance
_DATE = re.compile(r"\d{1,4}([-/.])\d{1,2}\1\d{1,4}([ T]\d.*)?")


def keys(values: np.ndarray) -> np.ndarray:
    """Return numbers in a form that a text file or float32 does not change."""
    with np.errstate(over="ignore"):
        return np.where(values % 1 == 0, values, values.astype(np.float32))


def numbers_in(text: str) -> list[float]:
    """Return the whole numbers in a text, the longest first, also those written with spaces."""
    candidates = []
    for run in _DIGITS.findall(text):
        parts = re.findall(r"\d+", run)
        candidates += ["".join(parts)[-_PHONE:], "".join(parts), *parts]
    return [float(digits) for digits in sorted(candidates, key=lambda d: -min(len(d), _PHONE))]


def _roundness(values: np.ndarray) -> np.ndarray:
    """Return the largest round step of which each value is a multiple, or 0."""
    steps = np.zeros(len(values))
    for step in _ROUND:
        steps[values % step == 0] = step
    return steps


def is_long(values: np.ndarray) -> np.ndarray:
    """Mark the whole numbers that have as many significant digits as an identifier."""
    steps = _roundness(values)
    return (steps > 0) & (np.abs(values) >= _LONG * steps)


@dataclass(frozen=True)
class ReleasedNumbers:
    """The sought numbers that a release has, and a sorted sample of all that it has."""

    matches: np.ndarray
    sample: np.ndarray
    thinning: int

    @classmethod
    def of(cls, places: Iterable[np.ndarray], sought: np.ndarray) -> "ReleasedNumbers":
        index, matches, samples, thinning = pd.Index(pd.unique(sought)), [], [], 1
        for place in places:
            values = pd.unique(place[np.isfinite(place)])
            matches.append(values[index.get_indexer(values) >= 0])
            every = len(values) // _MOST_OF_A_PLACE + 1
            samples.append(values[::every])
            thinning = max(thinning, every)
        return cls(np.concatenate(matches), np.unique(np.concatenate(samples)), thinning)

    def copied(self, sought: np.ndarray, per_person: bool, n_searches: int) -> np.ndarray:
        """Mark the numbers that were released, if they are more than chance explains.

        Fresh draws hit a real age as often as they hit the ages next to it. Phone numbers lie too
        far apart for that. A short number may lie on a grid that its digits do not show, such as
        pounds in kilograms, so its step is taken to be the least between two real ones.
        """
        matched, known = np.isin(sought, self.matches), ~np.isnan(sought)
        distinct = np.unique(sought[known])
        if not matched.any():
            return matched
        long, sample = is_long(distinct), self.sample
        smallest_gap = np.diff(distinct).min() if len(distinct) > 1 else np.inf
        steps = _roundness(distinct)
        hidden = np.where(steps > 0, np.minimum(smallest_gap, _COARSER * steps), smallest_gap)
        steps = np.maximum(steps, hidden * ~long)
        for decimals in range(4, 0, -1):  # a few finer numbers must not make the others look exact
            rounded = keys(distinct.round(decimals)) == distinct
            steps[rounded] = np.maximum(steps[rounded], 10.0**-decimals)
        if per_person and long.mean() > 0.5:  # people's numbers may run on, and so lie side by side
            sample = np.setdiff1d(sample, distinct)
        sample = np.concatenate([[-np.inf] * 2, sample, [np.inf] * 2])
        below, above = (np.searchsorted(sample, distinct, side) for side in ("left", "right"))
        second = np.minimum(distinct - sample[below - 2], sample[above + 1] - distinct)
        room = np.minimum(second / 2 / self.thinning, np.abs(distinct)).clip(1e-300)
        with np.errstate(over="ignore"):
            chances = np.minimum(steps / room, 1)
        hit = np.isin(distinct, self.matches)
        # The least likely are judged by themselves too, or likely ones would hide them.
        for tried in (chances < 1, chances < 1e-4):
            if poisson.sf(hit[tried].sum() - 1, chances[tried].sum()) < _BY_CHANCE / n_searches:
                return np.isin(sought, distinct[hit & tried])
        return np.zeros(len(sought), dtype=bool)


@dataclass(frozen=True)
class OwnValues:
    """A real column's values that are somebody's own. Each row has a code among them, or -1."""

    name: Any
    source: str
    codes: np.ndarray
    values: np.ndarray
    per_person: bool  # whether a person has a value or two, and not one for each row

    @classmethod
    def of(cls, name: Any, source: str, values: np.ndarray, people: np.ndarray) -> "OwnValues":
        codes, distinct = pd.factorize(values, sort=values.dtype != object)
        behind = count_people(codes, people, len(distinct))
        own = behind == 1
        if values.dtype == object:  # whatever the groups say, an address is somebody's
            own = (own | [bool(ADDRESS.search(text)) for text in distinct]) & (distinct != MISSING)
        codes = np.append(np.where(own, own.cumsum() - 1, -1), -1)[codes]
        return cls(name, source, codes, distinct[own], behind.sum() <= 2 * (people.max() + 1))


def own_values(study: Study, real_index: pd.Index) -> Finding:
    """Return the share of the people whose name, or a value of their own, was released."""
    people, named = study.real.people, _names(study)
    columns = [*study.real.table.items(), *study.withheld.items()]
    columns = [(name, f"column {name!r}", column) for name, column in columns]
    columns += [(None, "the real index", level) for level in _levels(real_index) if is_text(level)]
    texts, numbers = _sought(columns, people)
    table = study.released.table
    if study.classes is not None:
        texts.append(
            OwnValues.of(None, "the label", study.classes.to_numpy()[study.real.labels], people)
        )
    hits = [
        *_in_text(study, named, texts, _common_words(study, texts)),
        *_in_numbers(study, [named, *texts], numbers),
    ]
    is_distinctive = any(released.any() for _, released in hits)
    for sought in texts:  # in its own column, even a short word is a leak
        if sought.source == "the label" and study.labelled:
            shown = study.classes[np.unique(study.released.labels[study.released.labels >= 0])]  # type: ignore[index]
        elif sought.name in table.columns:
            shown = pd.unique(category_names(table[sought.name]))
        else:
            continue
        hits.append((sought, _folded(sought.values).isin(_folded(shown))))

    exposed = np.zeros(len(study.person_names), dtype=bool)
    for sought, released in hits:
        exposed[people[np.append(released, False)[sought.codes]]] = True
    note = (
        "The share of people whose name, or a value of their own, is anywhere in the release: in a "
        "column, the index or a header, or inside longer text."
    )
    verdict = CLEAR
    if sources := list(dict.fromkeys(sought.source for sought, released in hits if released.any())):
        note += f" Values were found of {', '.join(sources[:10])}."
        is_named = named.source in sources
        verdict = LEAK if len(exposed) > _HANDFUL or is_named or is_distinctive else UNCLEAR
    value = float(exposed.mean())
    figures = value, *wilson(value, len(exposed)), 0.0, float(exposed.any()), 0.0
    return Finding(RISK, OWN_VALUES, verdict, *figures, note)


def _names(study: Study) -> OwnValues:
    """Return the people's names. Of combinations, the part that varies most."""
    names = study.person_names.tolist()
    if isinstance(names[0], tuple):
        names = list(max(zip(*names, strict=True), key=lambda part: len(set(part))))
    texts = category_names(pd.Series(names, dtype=object))
    return OwnValues(None, "the people's names", study.real.people, texts, True)


def _sought(
    columns: list[tuple[Any, str, pd.Series]], people: np.ndarray
) -> tuple[list[OwnValues], list[OwnValues]]:
    """Return the text, and the numbers that describe a person or are as long as an identifier."""
    texts, numbers = [], []
    some = np.argsort(people, kind="stable")[:5000]  # to pass over measurements quickly
    for name, source, column in columns:
        if is_text(unpacked(column)) and not is_quantity(column):
            sought = OwnValues.of(name, source, category_names(column), people)
            if sought.per_person or not all(map(_DATE.fullmatch, sought.values[:20])):
                texts.append(sought)
            continue
        glance = quantities(column.iloc[some].to_frame())[:, 0]
        long = not is_time(column) and is_long(glance).any()
        held = count_people(pd.factorize(glance)[0], people[some]).sum()
        if long or held <= 2 * len(np.unique(people[some])):
            values = keys(quantities(column.to_frame())[:, 0])
            sought = OwnValues.of(name, source, values, people)
            numbers += [sought] * bool(long or sought.per_person)
    return texts, numbers


def _levels(index: pd.Index) -> list[pd.Series]:
    if isinstance(index, pd.RangeIndex):
        return []
    return [pd.Series(index.get_level_values(i)) for i in range(index.nlevels)]


def _headers(table: pd.DataFrame) -> pd.Series:
    names = [*table.columns.to_flat_index(), *table.columns.names, *table.index.names]
    return pd.Series([str(name) for name in names if name is not None], dtype=object)


def _places(study: Study) -> Iterator[tuple[Any, pd.Series]]:
    """Yield every part of the release, and its header if it is a column."""
    for table in study.published:
        yield from ((None, part) for part in [_headers(table), *_levels(table.index)])
        for name, column in table.items():
            yield name, column
            if isinstance(column.dtype, pd.CategoricalDtype):  # a file may keep the unused ones
                yield None, pd.Series(column.cat.categories)


def _texts(column: pd.Series) -> np.ndarray:
    return pd.unique(category_names(column.dropna())) if is_text(unpacked(column)) else np.empty(0)


def _common_words(study: Study, texts: list[OwnValues]) -> list[str]:
    """Return the real headers, and the real text that several people share."""
    common = [str(name) for name in study.names]
    for sought in texts:
        tables = [t for t in (study.real.table, study.withheld) if sought.name in t.columns]
        own = _texts(tables[0][sought.name]) if tables else study.classes
        common += (
            [] if own is None else pd.Index(own).difference(sought.values, sort=False).tolist()
        )
    return common


def _in_text(
    study: Study, named: OwnValues, texts: list[OwnValues], common: list[str]
) -> Iterator[tuple[OwnValues, np.ndarray]]:
    """Search all released text for whole words. Words that others use too are nobody's own."""
    forms = [[forms_of(text) for text in sought.values] for sought in (named, *texts)]
    words = {form for column in forms for own in column for form in own}
    present = found_in(words, (text for _, place in _places(study) for text in _texts(place)))
    long = {form for form in present if len("".join(form)) >= _DISTINCTIVE}
    present = {form for form in present if not "".join(form).isdigit()}  # those are numbers
    rare = present - found_in(present, common)
    counted = [(long & present) | (rare & Names(named.values).words), *[long & rare] * len(texts)]
    for sought, column, hits in zip((named, *texts), forms, counted, strict=True):
        yield sought, np.array([not hits.isdisjoint(own) for own in column], dtype=bool)


def _in_numbers(
    study: Study, texts: list[OwnValues], numbers: list[OwnValues]
) -> Iterator[tuple[OwnValues, np.ndarray]]:
    """Search for numbers in their own column, and in all the rest, where text is searched too."""
    spelled = [np.array([(numbers_in(t) or [np.nan])[0] for t in s.values]) for s in texts]
    wanted = [(sought, sought.values) for sought in numbers]
    wanted += [(s, np.where(is_long(v), v, np.nan)) for s, v in zip(texts, spelled, strict=True)]
    wanted = [(sought, own) for sought, own in wanted if not np.isnan(own).all()]
    if wanted:
        places = (_numbers(place) for _, place in _places(study))
        anywhere = ReleasedNumbers.of(places, np.concatenate([own for _, own in wanted]))
    for sought, own in wanted:
        copied = anywhere.copied(own, sought.per_person, 2 * len(wanted))
        if sought.name in study.released.table.columns:
            own_column = ReleasedNumbers.of([_numbers(study.released.table[sought.name])], own)
            copied |= own_column.copied(own, sought.per_person, 2 * len(wanted))
        yield sought, copied
    # Short names mean nothing one by one, but a further column that holds only them is a list.
    names, extra = texts[0].values, [column for _, column in study.added.items()]
    extra += [] if study.pseudonyms is None else [pd.Series(study.pseudonyms)]
    for column in [*extra, *_levels(study.published[0].index)]:
        shown = pd.Index(pd.unique(category_names(column.dropna())), dtype=object)
        if len(shown) > max(2, len(names) / 2) and shown.isin(names).all():
            numbered = counts_up(np.sort(pd.to_numeric(shown.to_numpy(), errors="coerce")))
            yield texts[0], pd.Index(names).isin(shown) & (not numbered)


def _numbers(place: pd.Series) -> np.ndarray:
    if not is_text(unpacked(place)):
        return keys(quantities(place.to_frame())[:, 0])
    texts = _texts(place)
    whole: Any = quantities(pd.DataFrame({"text": texts}, dtype=object))[:, 0] if len(texts) else []
    return keys(np.append(whole, [number for text in texts for number in numbers_in(text)]))


def _folded(values: Any) -> pd.Index:
    return pd.Index([name.strip().casefold() for name in values], dtype=object)
