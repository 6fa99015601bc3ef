"""What a table gives away without its values: its order, its counts and its person column."""

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from scipy.stats import poisson

from .._data.tables import category_names
from .._stats.intervals import wilson
from .findings import CLEAR, LEAK, RISK, Finding, permutation_test, permutations, untested, verdict
from .linking import UNKNOWN_OWNERS
from .study import Study

ORDER, COUNTS, NAMES = "Named from row order", "Named from counts alone", "Named from the pseudonym"
_MOST_ROWS, _MOST_PEOPLE = 20_000, 2000


def order(study: Study, rng: np.random.Generator) -> Finding:
    """Guess each row's person from the real table's order or index, or from the row before."""
    if study.owners != "people":
        return untested(ORDER, UNKNOWN_OWNERS)
    real, released = study.real, study.released
    rows = np.sort(rng.permutation(len(released))[:_MOST_ROWS])
    guesses = [real.people[rows * len(real) // len(released)]]
    if study.pseudonyms is None:  # with them, rows are meant to be grouped
        guesses.append(released.people[rows - 1])
    if real.table.index.is_unique:
        origin = real.table.index.get_indexer(released.table.index[rows])
        guesses.append(np.where(origin < 0, -1, real.people[origin]))
    everyone, people, trials = np.unique(released.people[rows], False, True, True)
    if len(everyone) < 2:
        return untested(ORDER, "It takes two people.")

    def hits(order: np.ndarray) -> np.ndarray:
        right = np.array(guesses)[:, order] == everyone[people]
        return np.array([np.bincount(people, row) for row in right]) / trials

    note = "How often a row's position or index, or the row before it, gives its person away."
    return permutation_test(ORDER, note, hits, permutations(released.labels[rows], rng), trials)


def counts(study: Study, rng: np.random.Generator) -> Finding:
    """Match the number of rows of each label that a pseudonym has to those of the real people."""
    if study.owners != "people":
        return untested(COUNTS, UNKNOWN_OWNERS)
    chosen = np.sort(rng.permutation(np.unique(study.released.people))[:_MOST_PEOPLE])
    if len(chosen) < 2:
        return untested(COUNTS, "It takes two people.")
    tables = []
    for rows in (study.released, study.real):
        kept = np.isin(rows.people, chosen) & (rows.labels >= 0)
        table = np.zeros((len(chosen), study.real.labels.max() + 1))
        cell = np.searchsorted(chosen, rows.people[kept]), rows.labels[kept] * study.labelled
        np.add.at(table, cell, 1)
        tables.append(table)
    shares = [table / table.sum(1, keepdims=True).clip(1) for table in tables]
    rates = max(_matches(*tables), _matches(*shares), key=np.mean)
    note = "How often the number of rows of each label under a pseudonym gives its person away."
    if study.pseudonyms is not None:
        # Equal counts are no luck, however few the people are.
        exact = rates.min() == 1 and np.array_equal(tables[0], tables[1])
        return _against_chance(COUNTS, note, rates, LEAK if exact else None)
    note = (
        "With no person column, only the totals can be counted, and they are the same for "
        f"everybody. Whoever could group the rows by person would name {rates.mean():.0%}."
    )
    rates = _matches(np.tile(tables[0].sum(0), (len(chosen), 1)), tables[1])
    return _against_chance(COUNTS, note, np.full(len(chosen), rates.mean()), CLEAR)


def names(study: Study, pseudonyms: np.ndarray) -> Finding:
    """Check whether the pseudonyms are the real names, or sort as they do."""
    if study.owners != "people":
        return untested(NAMES, UNKNOWN_OWNERS)
    people, first = np.unique(study.released.people, return_index=True)
    shown, real = (pd.Series(v) for v in (pseudonyms[first], study.person_names[people]))
    same = category_names(shown) == category_names(real)
    note = "How many people's pseudonym is their real name, or has its place in the sorted names."
    if same.all():
        return _against_chance(NAMES, note, same, LEAK)
    in_order = pd.factorize(shown, sort=True)[0] == np.arange(len(people))
    return _against_chance(NAMES, note, max(same, in_order, key=np.mean))


def _matches(released: np.ndarray, real: np.ndarray) -> np.ndarray:
    """Return each person's chance of being the nearest to their own counts, with ties shared."""
    distances = cdist(released, real, "cityblock")
    nearest = distances <= distances.min(1, keepdims=True) + 1e-9
    return nearest.diagonal() / nearest.sum(1)


def _against_chance(test: str, note: str, rates: np.ndarray, result: str | None = None) -> Finding:
    n, value = len(rates), float(rates.mean())
    enough = poisson.isf(0.0002, 1) + 1  # guessing gets one person right, on average
    result = result or verdict(value, 1 / n, value * n >= enough - 1e-9, enough <= n)
    figures = value, *wilson(value, n), 1 / n, float(rates.max()), 1 / n
    return Finding(RISK, test, result, *figures, note)
