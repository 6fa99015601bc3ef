"""How like the real rows the released ones are: distributions, correlations and rules.

The figures and the pictures show no value that fewer than ``min_people`` people are behind.
"""

from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import ks_2samp

from .._data.people import clipping_bounds, count_people
from .._data.tables import MISSING, category_names, positions
from .._table.find_rules import find_rules
from .._table.identifiers import ADDRESS, Names
from .._table.rules import rule_text
from .encoding import is_quantity, quantities
from .findings import DIFFERS, MEASURED, USE, Finding, untested
from .study import CodedTable

DISTANCE, CORRELATION = "Distance between a column's distributions", "Error of a rank correlation"
MOST_PICTURED = 150
_BINS, _CATEGORIES = 16, 8

RULES = "Rows that break a rule of the real ones"
_TOLERANCE = 0.01  # the share of the real rows that may break a rule, as slips of recording do
_NARROW = 25  # among more columns, many an order nearly holds by accident
_NAMED = 5


def compare(
    real: CodedTable, released: CodedTable, min_people: int, person_names: np.ndarray
) -> tuple[list[Finding], np.ndarray, dict[str, Any]]:
    """Return the findings, each column's distance, and the pictures as plain data."""
    numeric = [i for i in range(real.table.shape[1]) if is_quantity(real.table.iloc[:, i])]
    people = np.unique(real.people, return_inverse=True)[1]  # whose numbers may follow an arm
    half = np.random.default_rng(0).permutation(people.max() + 1)[people] % 2 == 0
    tables = real.table, released.table, real.table[half], real.table[~half]
    distances = _distances(*tables[:2], numeric)
    ranks = [_correlations(quantities(table.iloc[:, numeric])) for table in tables]
    upper = np.triu_indices(len(numeric), 1)
    control = "The control compares one half of the real people with the other."
    findings = [
        _mean(
            DISTANCE,
            distances,
            _distances(*tables[2:], numeric),
            f"The largest gap between cumulative shares, or for text the share that differs, on "
            f"average over the columns. 0 is no difference. {control}",
        ),
        _mean(
            CORRELATION,
            np.abs(ranks[0] - ranks[1])[upper],
            np.abs(ranks[2] - ranks[3])[upper],
            f"On average over the pairs of numeric columns. {control}",
        ),
    ]
    shown = np.sort(np.argsort(-distances, kind="stable")[:MOST_PICTURED])
    columns, names = [], Names(person_names.tolist())
    for i in shown:
        pair = real.table.iloc[:, i], released.table.iloc[:, i]
        if pair[1].nunique() < 2:  # it was blanked, or says nothing
            bars = {"bars": None}
        elif i in numeric:
            bars = _histogram(*pair, real.people, min_people)
        else:
            bars = _categories(*pair, real.people, min_people, names)
        gaps = [float(column.isna().mean()) for column in pair]
        columns.append({"name": str(pair[0].name), "distance": distances[i], "gaps": gaps, **bars})
    kept = np.flatnonzero(np.isin(numeric, shown))
    enough = len(np.unique(real.people)) >= min_people
    pictures = {
        "columns": columns,
        "correlated": [str(real.table.columns[numeric[i]]) for i in kept] if enough else [],
        "correlations": [matrix[np.ix_(kept, kept)].round(2) for matrix in ranks[:2] if enough],
        "least": min_people,
        "n_columns": len(distances),
    }
    return findings, distances, pictures


def _mean(test: str, values: np.ndarray, control: np.ndarray, note: str) -> Finding:
    if not len(values):
        return untested(test, "It takes two numeric columns.", USE)
    return Finding(
        USE, test, MEASURED, float(values.mean()), control=float(control.mean()), note=note
    )


def _distances(first: pd.DataFrame, second: pd.DataFrame, numeric: list[int]) -> np.ndarray:
    distances = np.full(first.shape[1], np.nan)
    for i in range(first.shape[1] if len(second) else 0):
        pair = first.iloc[:, [i]], second.iloc[:, [i]]
        if i in numeric:  # missing values count as the lowest
            a, b = (np.nan_to_num(quantities(column)[:, 0], nan=-np.inf) for column in pair)
            distances[i] = ks_2samp(a, b, method="asymp").statistic
        else:
            p, q = (pd.Series(category_names(c.iloc[:, 0])).value_counts(True) for c in pair)
            distances[i] = p.sub(q, fill_value=0).abs().sum() / 2
    return distances


def _correlations(values: np.ndarray) -> np.ndarray:
    if not len(values):
        return np.full((values.shape[1],) * 2, np.nan)
    ranks = pd.DataFrame(values).rank()
    ranks = (ranks - ranks.mean()).fillna(0).to_numpy(dtype=float)
    ranks = ranks / np.linalg.norm(ranks, axis=0).clip(1e-12)
    return ranks.T @ ranks


def _histogram(
    real: pd.Series, released: pd.Series, people: np.ndarray, min_people: int
) -> dict[str, Any]:
    """Return bars between round limits that several people pass. The end bars hold the tails."""
    real_values, released_values = (
        quantities(column.to_frame())[:, 0] for column in (real, released)
    )
    limits = clipping_bounds(real_values, people, min_people)
    if limits is None or limits[0] == limits[1]:
        return {"bars": None}
    step = 10 ** np.floor(np.log10((limits[1] - limits[0]) / 4))
    low, high = np.ceil(limits[0] / step - 1e-9) * step, np.floor(limits[1] / step + 1e-9) * step
    spans = pd.Series(real_values).groupby(people).agg(["min", "max"])
    if ((spans["min"] <= high) & (spans["max"] >= low)).sum() < min_people:
        return {"bars": None}
    whole = bool((real_values[~np.isnan(real_values)] % 1 == 0).all())
    count = int(high - low + 1) if whole and 1 <= high - low < 2 * _BINS else _BINS
    edges = np.linspace(low, high, count + 1)[1:-1]
    bins = [
        np.where(np.isnan(v), -1, np.searchsorted(edges, v)) for v in (real_values, released_values)
    ]
    ends = [f"{end + 0.0:.12g}" for end in (low, high)]
    if pd.api.types.infer_dtype(real) in ("date", "datetime", "datetime64"):
        ends = [str(np.datetime64(int(end), "s"))[:10] for end in (low, high)]
    return {"bars": _bars(bins, count, people, min_people), "ends": ends}


def _categories(
    real: pd.Series, released: pd.Series, people: np.ndarray, min_people: int, participants: Names
) -> dict[str, Any]:
    """Return bars for common values that were released, and hold no name or address."""
    codes, values = pd.factorize(category_names(real))
    common = np.argsort(-np.bincount(codes), kind="stable")
    common = common[
        (count_people(codes, people)[common] >= min_people) & (values[common] != MISSING)
    ]
    names = pd.Index(values[common], dtype=object)
    names = names[names.isin(category_names(released))][:_CATEGORIES]
    names = names[~(participants.are_in(names) | names.str.contains(ADDRESS).astype(bool))]
    if not len(names):
        return {"bars": None}
    bins = [positions(column, names) for column in (real, released)]
    return {"bars": _bars(bins, len(names), people, min_people), "categories": names.tolist()}


def _bars(bins: list[np.ndarray], count: int, people: np.ndarray, min_people: int) -> np.ndarray:
    """Return the real and released share of each bin, and 0 where a few people alone are in it."""
    behind = count_people(bins[0], people, count)
    shares = np.array([np.bincount(b[b >= 0], minlength=count) / len(b) for b in bins])
    return np.where((behind > 0) & (behind < min_people), 0, shares).round(4)


def broken_rules(real: CodedTable, released: CodedTable, min_people: int) -> Finding:
    """Find rules in a sample of the real rows, and check them on a sample of the released."""
    tolerance = _TOLERANCE * (real.table.shape[1] <= _NARROW)
    rules = find_rules(real.table, real.people, min_people, tolerance)
    broken = [np.zeros(len(rows), dtype=bool) for rows in (released, real)]
    worse = {}
    for rule in rules:
        try:
            own = [rule.broken(rows.table) for rows in (released, real)]
        except (TypeError, ValueError):  # the release has text where the rule needs a number
            own = [np.ones(len(released), dtype=bool), rule.broken(real.table)]
        broken = [total | more for total, more in zip(broken, own, strict=True)]
        if own[0].mean() > 2 * own[1].mean():
            worse[rule_text(rule, real.table.columns)] = own[0].mean()
    value, control = (float(marks.mean()) for marks in broken)
    note = (
        f"{len(rules):,} orders, sums and lookups were found that {1 - tolerance:.0%} of the "
        "real rows keep. The control is the share of the real rows that break one."
    )
    if worst := sorted(worse, key=worse.__getitem__, reverse=True)[:_NAMED]:
        note += f" Broken most: {'; '.join(f'{text} ({worse[text]:.1%})' for text in worst)}."
    verdict = DIFFERS if value > 2 * control + _TOLERANCE else MEASURED
    return Finding(USE, RULES, verdict, value, control=control, note=note)
