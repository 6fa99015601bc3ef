"""The tests that need people who took no part: use on new people, and membership."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from .._data.people import cumcount, rows_of
from .._data.sampling import draw_seed
from .._stats.attackers import predictions, quick_forest
from .._warnings import warn_privacy
from .findings import LEAK, MEASURED, SLIGHT, USE, Finding, mean_of_people, untested
from .insider import INSIDER, insider
from .membership import MEMBERSHIP, TABLES_A_ROUND, Game, membership
from .study import CodedTable, Encoder, Study

ACCURACY = "Accuracy on real people who were held out"
MOST_PEOPLE = 600
_FIRST_LOOK, _PLAIN_AUC = 6, 0.96  # more tables than these could add little to such a leak
_FOREST_ROWS, _ROWS, _VALUES = 12_000, (12_000, 60_000), 2**20


@dataclass(frozen=True)
class Holdout:
    """A release, the real rows that it was made from, and rows of other people."""

    released: CodedTable
    source: CodedTable
    outsiders: CodedTable


def most_rows(study: Study) -> int:
    return int(np.clip(_VALUES / study.real.table.shape[1], *_ROWS))


def on_outsiders(
    study: Study,
    outsiders: CodedTable | None,
    remake: Callable[..., Any] | None,
    n_remakes: int,
    time_column: Any,
    rng: np.random.Generator,
) -> tuple[Finding, list[Finding], int]:
    """Return the findings of accuracy and of membership, and how often the release was remade."""
    why = "It takes people who had no part in the release. Pass holdout= or remake=."
    results, remade = [], None
    if outsiders is not None:
        holdouts, game = _held_out(study, outsiders, rng)
        results.append((holdouts, list(membership(game, rng))))
    try:
        for holdouts, game in () if remake is None else _remade(study, remake, n_remakes, rng):
            findings = list(membership(game, rng))
            if len(game.tables) == n_remakes or findings[0].value >= _PLAIN_AUC:
                results, remade = [*results, (holdouts, findings)], game
                break
    except ValueError as error:  # its message may quote the data, so it stays off the page
        why = "The release could not be made again from two thirds of the people."
        warn_privacy(f"{why} {error}")
    if not results:
        return untested(ACCURACY, why, USE), [untested(MEMBERSHIP, why)], 0
    accuracy = _accuracy(results[0][0], rng)
    worst = max((findings for _, findings in results), key=_severity)
    by_insider = untested(INSIDER, "An insider takes six remade tables or more. Pass remake=.")
    if remade is not None and len(remade.tables) > TABLES_A_ROUND:
        by_insider = insider(remade, time_column)
    return accuracy, [*worst, by_insider], 0 if remade is None else len(remade.tables)


def _severity(findings: list[Finding]) -> tuple[bool, bool, float]:
    verdicts = [finding.verdict for finding in findings]
    return LEAK in verdicts, SLIGHT in verdicts, -findings[0].control


def _held_out(
    study: Study, outsiders: CodedTable, rng: np.random.Generator
) -> tuple[list[Holdout], Game]:
    """Return the game in which the people of this very table are told from outsiders."""
    most = most_rows(study)
    released = study.released.sample(most, rng)
    released = released.take(rng.permutation(len(released)))
    if not study.labelled:
        released = replace(released, labels=np.full(len(released), -1))
    sides = [_some_people(rows, most // 2, rng) for rows in (study.real, outsiders)]
    # More rows alone would make the people of one side look more typical.
    each = min(np.median(np.bincount(side.people)) for side in sides)
    members, others = (side.take(cumcount(side.people) < each) for side in sides)
    n_members = members.people.max() + 1
    labelled = (others.labels >= 0).any()
    known = CodedTable(
        pd.concat([members.table, others.table], ignore_index=True),
        np.append(members.labels if labelled else np.full(len(members), -1), others.labels),
        np.append(members.people, others.people + n_members),
    )
    inside = np.arange(known.people.max() + 1) < n_members
    game = Game(known, [released], inside[None], study.pseudonyms is not None)
    return [Holdout(released, study.real, outsiders)], game


def _some_people(rows: CodedTable, most: int, rng: np.random.Generator) -> CodedTable:
    """Return shuffled rows of some of the people, who are numbered from 0."""
    chosen = rng.permutation(np.unique(rows.people))[:MOST_PEOPLE]
    rows = rows.take(rows_of(rows.people, chosen, most, rng))
    return replace(rows, people=pd.factorize(rows.people)[0])


def _remade(
    study: Study, remake: Callable[..., Any], n_remakes: int, rng: np.random.Generator
) -> Iterator[tuple[list[Holdout], Game]]:
    """Leave out each third of the people in turn. The attacker gets two fifths of all rows.

    Yield the game after the first few tables, and after all.
    """
    real = study.real
    chosen = rng.permutation(len(study.person_names))[:MOST_PEOPLE]
    if len(chosen) < TABLES_A_ROUND:
        raise ValueError("It takes three people.")
    rows = rows_of(real.people, chosen, most_rows(study), rng)
    place = pd.Index(chosen).get_indexer(real.people[rows])
    spare = cumcount(place) % 5 % 2 == 1
    held = spare | (np.bincount(place)[place] == 1)  # of someone with one row, it has that one
    thirds = [rng.permutation(len(chosen)) % TABLES_A_ROUND for _ in range(n_remakes // 3)]
    inside = np.array([third != k for third in thirds for k in range(TABLES_A_ROUND)])
    known = replace(real.take(rows[held]), people=place[held])
    sources = replace(real.take(rows[~spare]), people=place[~spare])
    holdouts, tables, grouped = list[Holdout](), [], True
    for taking_part in inside:
        source = np.sort(rows[taking_part[place] & ~spare])
        made = remake(source)
        if not isinstance(made, tuple | list) or len(made) not in (2, 3):
            raise TypeError("remake must return (table, labels) or (table, labels, pseudonyms).")
        table, grouped = study.like_real(*made), grouped and len(made) == 3 and made[2] is not None
        if not len(table):
            raise ValueError("remake returned no rows.")
        tables.append(table.take(rng.permutation(len(table))[: most_rows(study)]))
        if len(holdouts) < TABLES_A_ROUND:
            outsiders = real.take(rows[~taking_part[place]])
            holdouts.append(Holdout(tables[-1], real.take(source), outsiders))
        if len(tables) in (_FIRST_LOOK, n_remakes):
            yield holdouts, Game(known, tables, inside[: len(tables)], grouped, sources)


def _accuracy(holdouts: list[Holdout], rng: np.random.Generator) -> Finding:
    """Train one forest on the released rows and one on the real, and score both on outsiders."""
    if any((t.released.labels < 0).all() or (t.outsiders.labels < 0).all() for t in holdouts):
        return untested(ACCURACY, "It takes labels for the real, released and held-out rows.", USE)
    scores = []
    for holdout in holdouts:
        released, source, test = (
            rows.sample(_FOREST_ROWS, rng)
            for rows in (holdout.released, holdout.source, holdout.outsiders)
        )
        encode, forest = Encoder.fit(source.table), quick_forest(random_state=draw_seed(rng))
        asked = encode(test.table)
        right = [
            predictions(forest, encode(rows.table), rows.labels, asked) == test.labels
            for rows in (released, source)
        ]
        scores.append(pd.DataFrame(np.transpose(right)).groupby(test.people).mean())
    on_released, on_real = pd.concat(scores).to_numpy(dtype=float).T
    note = (
        f"A forest trained on released rows, on average over {len(on_released)} people whom "
        "the release "
        "never saw. The control is the same forest trained on the real rows."
    )
    figures = (
        *mean_of_people(on_released),
        float(on_real.mean()),
        float(on_released.min()),
        float(on_real.min()),
    )
    return Finding(USE, ACCURACY, MEASURED, *figures, note)
