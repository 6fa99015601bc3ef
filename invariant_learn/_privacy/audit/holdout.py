"""The tests that need people who took no part: use on new people, and membership."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.neighbors import NearestNeighbors

from ..._base.warnings import warn_privacy
from ..._data.folds import deal
from ..._data.people import even_sample, rows_of, turns
from ..._data.randomness import draw_seed
from ..._stats.attackers import predictions, quick_forest
from ..._stats.intervals import wilson
from .encoding import Encoder
from .findings import CLEAR, LEAK, MEASURED, RISK, SLIGHT, UNCLEAR, USE, Finding, untested
from .study import CodedTable, Study

ACCURACY, MEMBERSHIP = "Accuracy on real people who were held out", "Membership"
FOLDS = 3
_MOST_PEOPLE, _MOST_ROWS = 600, 12_000
_HIGH_AUC = 0.75


@dataclass(frozen=True)
class Holdout:
    """A release, the real rows that it was made from, rows of its people, and rows of others."""

    released: CodedTable
    source: CodedTable
    members: CodedTable
    outsiders: CodedTable


def on_outsiders(
    study: Study, outsiders: CodedTable | None, remake: Any, rng: np.random.Generator
) -> tuple[Finding, Finding]:
    """Return the findings of accuracy and of membership."""
    holdouts, why = [], "It takes people who had no part in the release. Pass holdout= or remake=."
    if outsiders is not None:
        real, released, outsiders = (
            rows.sample(_MOST_ROWS, rng) for rows in (study.real, study.released, outsiders)
        )
        if not study.labelled:
            released = CodedTable(released.table, np.full(len(released), -1), released.people)
        holdouts = [Holdout(released, real, real, outsiders)]
    elif remake is not None:
        try:
            holdouts = _remade(study, remake, rng)
        except ValueError as error:  # its message may quote the data, so it stays off the page
            why = "The release could not be made again from two thirds of the people."
            warn_privacy(f"{why} {error}")
    if not holdouts:
        return untested(ACCURACY, why, USE), untested(MEMBERSHIP, why)
    return _accuracy(holdouts, rng), _membership(holdouts, rng)


def _remade(study: Study, remake: Callable[..., Any], rng: np.random.Generator) -> list[Holdout]:
    """Hold out each third of the people in turn, and every fifth row of the others."""
    real = study.real
    chosen = rng.permutation(len(study.person_names))[:_MOST_PEOPLE]
    rows = rows_of(real.people, chosen, _MOST_ROWS, rng)
    place = pd.Index(chosen).get_indexer(real.people[rows])  # random already, so no ties to draw
    fold, spare = deal(place, FOLDS, np.random.default_rng(0), place), turns(place) % 5 == 1
    holdouts = []
    for k in np.unique(fold):
        source = np.sort(rows[(fold != k) & ~spare])
        members = rows[(fold != k) & spare] if spare.any() else source
        made = study.like_real(*remake(source))
        holdouts.append(Holdout(made, *map(real.take, (source, members, rows[fold == k]))))
    return holdouts


def _accuracy(holdouts: list[Holdout], rng: np.random.Generator) -> Finding:
    """Train one forest on the released rows and one on the real, and score both on outsiders."""
    if any((t.released.labels < 0).all() or (t.outsiders.labels < 0).all() for t in holdouts):
        return untested(ACCURACY, "It takes labels for the real, released and held-out rows.", USE)
    scores = []
    for holdout in holdouts:
        encode, test = Encoder.fit(holdout.source.table), holdout.outsiders
        forest = quick_forest(random_state=draw_seed(rng))
        asked = encode(test.table)
        right = [
            predictions(forest, encode(rows.table), rows.labels, asked) == test.labels
            for rows in (holdout.released, holdout.source)
        ]
        scores.append(pd.DataFrame(np.transpose(right)).groupby(test.people).mean())
    ours, raw = pd.concat(scores).to_numpy(dtype=float).T
    half = stats.t.ppf(0.975, len(ours) - 1) * stats.sem(ours) if len(ours) > 1 else 1
    low, high = np.clip([ours.mean() - half, ours.mean() + half], 0, 1)
    note = (
        f"A forest trained on released rows, on average over {len(ours)} people whom the release "
        "never saw. The control is the same forest trained on the real rows."
    )
    figures = float(ours.mean()), float(low), float(high), float(raw.mean())
    return Finding(USE, ACCURACY, MEASURED, *figures, float(ours.min()), float(raw.min()), note)


def _membership(holdouts: list[Holdout], rng: np.random.Generator) -> Finding:
    """Tell those who took part from outsiders, by how near their rows lie to the released ones."""
    inside, outside = [], []
    for holdout in holdouts:
        encode = Encoder.fit(holdout.source.table)
        search = NearestNeighbors(n_neighbors=1).fit(encode(holdout.released.table))
        away = []
        for rows in (holdout.members, holdout.outsiders):
            rows = rows.take(even_sample(rows.people, 3000, rng))
            distances = search.kneighbors(encode(rows.table))[0][:, 0]
            away.append(pd.Series(distances).groupby(rows.people).mean())
        wins = (1 + np.sign(away[1].to_numpy() - away[0].to_numpy()[:, None])) / 2
        inside.append(pd.Series(wins.mean(1), away[0].index))
        outside.append(1 - wins.mean(0))
    members, others = pd.concat(inside).groupby(level=0).mean(), np.concatenate(outside)
    value = float(members.mean())
    # So many coin tosses have the variance of an AUC with nothing to find.
    low, high = wilson(value, 3 * len(members) * len(others) / (len(members) + len(others) + 1))
    found = CLEAR if high < _HIGH_AUC else UNCLEAR
    if low > 0.5:
        found = LEAK if low > _HIGH_AUC else SLIGHT
    note = (
        "How often a person who took part lies nearer to the released table than one who did not, "
        "for an attacker who has real rows of both."
    )
    figures = value, low, high, 0.5, float(members.max()), float(others.max())
    return Finding(RISK, MEMBERSHIP, found, *figures, note)
