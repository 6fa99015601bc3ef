"""Name people, or infer an attribute, from the released values or from the table's layout."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.stats import poisson

from .._data.people import cumcount, group_indices, pairs, rows_of
from .._data.sampling import draw_seed
from .._data.tables import category_names
from .._stats.attackers import discriminant, predictions, quick_forest
from .._stats.intervals import wilson
from .findings import CLEAR, LEAK, RISK, Finding, permutation_test, permutations, untested, verdict
from .study import CodedTable, Encoder, Study, codes, is_quantity

SIZES = (1, 10, 50, None)  # None is all of a person's rows
SOURCES = ("an earlier release", "their real rows")
MOST_PEOPLE, MOST_ROWS = 60, 15_000
_LEARNING_ROWS, _ATTRIBUTE_PEOPLE = 6000, 500
UNKNOWN_OWNERS = (
    "Nothing says who is behind each released row. Pass released_groups, which is never published."
)
ORDER, COUNTS, NAMES = "Named from row order", "Named from counts alone", "Named from the pseudonym"
_MOST_ROWS, _MOST_PEOPLE = 20_000, 2000


def naming_test(size: int | None, source: str) -> str:
    rows = "all rows" if size is None else f"{size} row{'s' * (size > 1)}"
    return f"Named from {rows}, given {source}"


def naming(study: Study, rng: np.random.Generator) -> Iterator[Finding]:
    """Yield how often people are named from bags of their released rows."""
    counts = np.bincount(study.released.people)
    repeated = np.count_nonzero(counts > 1) > 1
    chosen = rng.permutation(np.flatnonzero(counts > repeated))[:MOST_PEOPLE]
    if study.owners is None or len(chosen) < 2:
        why = "It takes two people." if study.owners else UNKNOWN_OWNERS
        yield from (untested(naming_test(n, source), why) for source in SOURCES for n in SIZES)
        return
    rows = rows_of(study.released.people, chosen, MOST_ROWS, rng)
    released = study.released.take(rows)

    # Half of each person's rows play the earlier release, unless a few more would make up 50.
    totals = np.bincount(released.people)[released.people]
    later = cumcount(released.people) < np.maximum(totals // 2, 50 * (totals >= 65))
    whole = pd.concat(
        [t.iloc[rows].reset_index(drop=True) for t in (study.released.table, study.added)], axis=1
    )
    shown = CodedTable(whole, released.labels, released.people)
    if repeated:
        yield from _name(shown.take(~later), shown.take(later), True, SOURCES[0], rng)
    else:
        why = "It takes people with several rows."
        yield from (untested(naming_test(n, SOURCES[0]), why) for n in SIZES)

    if study.owners == "people":
        real = study.real.take(rows_of(study.real.people, chosen, _LEARNING_ROWS, rng))
        yield from _name(real, released, study.labelled, SOURCES[1], rng)
    else:
        yield from (untested(naming_test(n, SOURCES[1]), UNKNOWN_OWNERS) for n in SIZES)


def _name(
    known: CodedTable, target: CodedTable, labelled: bool, source: str, rng: np.random.Generator
) -> Iterator[Finding]:
    everyone, truth = np.unique(known.people, return_inverse=True)
    scores = _evidence(known, truth, target, labelled, rng)
    owners, orders = np.searchsorted(everyone, target.people), permutations(target.labels, rng)
    note = f"How often the best attacker names the right one of {len(everyone)} people."
    for size in SIZES:
        yield _test_bags(naming_test(size, source), note, scores, owners, owners, size, orders)


def attributes(study: Study, table: pd.DataFrame, rng: np.random.Generator) -> Iterator[Finding]:
    """Yield how well each column of ``table``, which goes with the real rows, can be inferred."""
    for name, column in table.items():
        test = f"Inferred from 10 rows: {name}"
        if study.owners != "people":
            yield untested(test, UNKNOWN_OWNERS)
            continue
        side = _median_split(column, study.real.people)
        side = side[side.index.isin(study.released.people)]
        counts = side.value_counts()
        if len(counts) < 2 or counts.min() < 2:
            yield untested(test, "It takes two people on each side of the attribute.")
            continue
        # The attacker learns from half of each side, and meets the others for the first time.
        side = side.iloc[rng.permutation(len(side))]
        position = cumcount(side.to_numpy())
        kept = position < min(counts.min() * 3, _ATTRIBUTE_PEOPLE)
        learners, targets = (side.index[kept & (position % 2 == half)] for half in (0, 1))
        target = study.released.take(rows_of(study.released.people, targets, _LEARNING_ROWS, rng))
        scores = []
        for source, labelled in ((study.real, study.labelled), (study.released, True)):
            known = source.take(rows_of(source.people, learners, _LEARNING_ROWS // 2, rng))
            scores.append(_evidence(known, side[known.people].to_numpy(), target, labelled, rng))
        size = int(min(10, np.median(np.unique(target.people, return_counts=True)[1])))
        question = "above the median" if is_quantity(column) else "of the commonest kind"
        yield _test_bags(
            test.replace("10 rows", f"{size} row{'s' * (size > 1)}", 1),
            f"How often the best attacker tells whether a person it never saw is {question}.",
            np.hstack(scores),
            target.people,
            side[target.people].to_numpy(),
            size,
            permutations(target.labels, rng),
            per_person=False,  # with two answers, some people are always guessed right
        )


def _median_split(column: pd.Series, people: np.ndarray) -> pd.Series:
    """Return 0 or 1 for each person who has a value."""
    values = pd.Series(codes(column))
    if not is_quantity(column):
        typical = values.groupby(people).first().mode()
        values = values.isin(typical[:1]).where(values.notna()).astype(float)
    each = values.groupby(people).mean().dropna()
    splits = each > each.median(), each >= each.median()
    return min(splits, key=lambda side: abs(side.mean() - 0.5)).astype(int)


def _evidence(
    known: CodedTable,
    truth: np.ndarray,
    target: CodedTable,
    labelled: bool,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return (rows, attackers, answers) evidence, which adds up over the rows of a bag."""
    encode = Encoder.fit(known.table)
    X, X_target = encode(known.table), encode(target.table)
    forest = quick_forest(class_weight="balanced", random_state=draw_seed(rng))
    votes = np.log(predictions(forest, X, truth, X_target, "predict_proba") + 0.01)

    # The other attacker compares means and spreads, apart from what the label explains.
    both = np.vstack([X, X_target]).astype(np.float64)
    labels = np.concatenate([known.labels, target.labels]) * labelled
    for part in group_indices(pairs(labels, np.arange(len(both)) >= len(X))):
        both[part] = (both[part] - both[part].mean(0)) / (both[part].std(0) + 0.01)
    both = np.hstack([both, np.abs(both)])
    scores = np.stack([votes, discriminant(both[: len(X)], truth, both[len(X) :])], axis=1)
    # Rows unlike any that it learned from would otherwise all get one answer, and look safe.
    return (scores - scores.mean(0)).astype(np.float32)


def _test_bags(
    test: str,
    note: str,
    scores: np.ndarray,
    people: np.ndarray,
    truth: np.ndarray,
    size: int | None,
    orders: np.ndarray,
    per_person: bool = True,
) -> Finding:
    """Cut each person's rows into bags of ``size``, and test whom each bag points to."""
    parts = [part for part in group_indices(people) if len(part) >= (size or 1)]
    if len(parts) < 2:
        return untested(test, f"Fewer than two people have {size} rows for it.")
    trials = np.array([len(part) // (size or len(part)) for part in parts])
    lengths = np.repeat([size or len(part) for part in parts], trials)
    rows = np.concatenate([p[: n * (size or len(p))] for p, n in zip(parts, trials, strict=True)])
    starts, firsts = np.append(0, lengths.cumsum()), trials.cumsum() - trials
    flat, answers = scores.reshape(len(scores), -1), truth[rows[starts[:-1]]]
    single = scores.argmax(2)

    def hits(order: np.ndarray) -> np.ndarray:
        if size == 1:
            guesses = single[order[rows]]
        else:
            ones = np.ones(len(rows), dtype=np.float32)
            bags = sparse.csr_array((ones, order[rows], starts), shape=(len(lengths), len(flat)))
            guesses = (bags @ flat).reshape(-1, *scores.shape[1:]).argmax(2)
        return np.add.reduceat(guesses == answers[:, None], firsts, dtype=float).T / trials

    return permutation_test(test, note, hits, orders, trials, per_person)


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
