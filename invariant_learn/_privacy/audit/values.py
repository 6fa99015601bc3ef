"""Look for one person's own label, text or number in the released table."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import binom

from ..._data.people import count_people
from ..._data.tables import MISSING, category_names, is_text
from ..._stats.intervals import wilson
from .encoding import quantities
from .findings import CLEAR, LEAK, RISK, UNCLEAR, Finding
from .study import Study

OWN_VALUES = "Values that only one person has"
_HANDFUL = 5
_DISTINCTIVE = 6  # characters: shorter text can turn up in another column by chance
_BY_CHANCE = 1e-4


def own_values(study: Study, personal: list[Any]) -> Iterator[Finding]:
    """Yield the share of people with a value of their own that was released.

    It is looked for in labels, in text, and in the numbers of the ``personal`` columns.
    """
    real, released = study.real, study.released
    exposed, places, searched = np.zeros(len(study.person_names), dtype=bool), [], False
    shown = [*released.table.items(), *study.added.items()]
    words = [word for _, column in shown if is_text(column) for word in _folded(column.unique())]
    words = [word for word in words if len(word) >= _DISTINCTIVE and any(map(str.isalpha, word))]

    def mark(place: str, codes: np.ndarray, found: np.ndarray) -> None:
        rows = (codes >= 0) & ((count_people(codes, real.people) == 1) & found)[codes]
        exposed[real.people[rows]] = True
        places.extend([place] * bool(rows.any()))

    for name, column in [*real.table.items(), *study.withheld.items()]:
        twin = released.table.get(name)
        if is_text(column):
            codes, values = pd.factorize(category_names(column))
            folded = _folded(values)
            found = folded.isin(words) | (twin is not None and folded.isin(_folded(twin.unique())))
            mark(f"column {name!r}", codes, found & (values != MISSING))
        elif name in personal and twin is not None:
            codes, values = pd.factorize(quantities(column.to_frame())[:, 0], sort=True)
            mark(f"column {name!r}", codes, _kept(values, quantities(twin.to_frame())[:, 0]))
        else:
            continue
        searched = True
    if study.labelled:
        mark("the label", real.labels, np.isin(np.arange(real.labels.max() + 1), released.labels))
    if searched or study.labelled:
        note = "The share of people with a released label, text or personal number of their own."
        verdict = CLEAR
        if places:  # among a handful of people, even a common value may be one person's
            note += f" See {', '.join(places)}."
            verdict = LEAK if len(exposed) > _HANDFUL else UNCLEAR
        value = float(exposed.mean())
        figures = value, *wilson(value, len(exposed)), 0.0, float(exposed.any()), 0.0
        yield Finding(RISK, OWN_VALUES, verdict, *figures, note)


def _folded(values: Any) -> pd.Index:
    names = category_names(pd.Series(values))
    return pd.Index([name.strip().casefold() for name in names], dtype=object)


def _kept(real: np.ndarray, released: np.ndarray) -> np.ndarray:
    """Mark the sorted real numbers that were released, unless the numbers next to them were too.

    Fresh draws hit a real age by chance, as often as they hit any other. Phone numbers, birth
    dates and salaries lie too far apart for that.
    """
    scale = 1 if (real % 1 == 0).all() or abs(real).max() > 1e12 else 1000
    ticks, shown = np.rint(real * scale), np.unique(np.rint(released * scale))
    step = np.gcd.reduce(np.diff(ticks).clip(max=2**62).astype(np.int64))
    found, beside = np.isin(ticks, shown), np.add.outer(ticks, step * np.array([-2, -1, 1, 2]))
    chance = (np.isin(beside, shown).sum() + 0.5) / (beside.size + 1)
    return found & (chance < 0.2) & (binom.sf(found.sum() - 1, len(found), chance) < _BY_CHANCE)
