"""How like the real table the release is: distributions, correlations, rules, people and time.

The figures and the pictures show no value that fewer than ``min_people`` people are behind.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import ks_2samp

from .._data.people import clipping_bounds, count_people
from .._data.tables import MISSING, category_names, positions
from .._table.find_rules import find_rules
from .._table.rules import rule_text
from .._table.screening import ADDRESS, Names
from .findings import DIFFERS, MEASURED, USE, Finding, untested
from .panels import Panel, Panels
from .study import CodedTable, is_quantity, quantities

DISTANCE, CORRELATION = "Distance between a column's distributions", "Error of a rank correlation"
MOST_PICTURED = 150
_BINS, _CATEGORIES = 16, 8

RULES = "Rows that break a rule of the real ones"
_TOLERANCE = 0.01  # the share of the real rows that may break a rule, as slips of recording do
_NARROW = 25  # among more columns, many an order nearly holds by accident
_NAMED = 5
STRUCTURE = "Structure of people and of time"
VARIANCE = "Error of the share of variance between people"
BETWEEN = "Error of a correlation between people"
WITHIN = "Error of a correlation within people"
LAG = "Error of the lag correlation"
COURSE = "Error of the course over time"
LOST = "The release has lost its people"

_MEANINGS = {
    VARIANCE: "Of a column's ranks, on average over the columns.",
    BETWEEN: "Rank correlations among people's means and spreads, on average over the pairs.",
    WITHIN: "Correlations of ranks about each person's own mean, on average over the pairs.",
    LAG: "The correlation of a row with the person's row before, about their own mean.",
    COURSE: "A column's mean at each stage since a person's first row, in standard deviations.",
}
_NEEDS = {
    VARIANCE: "It takes people with several rows.",
    BETWEEN: "It takes two columns that differ between people.",
    WITHIN: "It takes two columns that change within a person.",
    LAG: "It takes a column that changes within a person, and people with three rows or more.",
    COURSE: "It takes a column that changes within a person, and several times.",
}
_CONTROL = "The control compares one half of the real people with the other."
_UNTIMED = "A person's rows were taken in the table's order. Pass time_column= for another."
_FEWEST_PEOPLE = 6  # so that each half has a correlation
_STAGES, _SPLITS, _SPLIT_VALUES = 12, 5, 2**20
_TIMES_CONTROL, _TELLING_ERROR = 2, 0.05  # an error above both is reported as a difference
_LOST_SHARE, _TELLING_SHARE = 0.25, 0.02  # of the real share of variance; and of all variance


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


def structure(panels: Panels | str, rng: np.random.Generator) -> list[Finding]:
    """Return a finding for each kind of structure, beside real people against other real people."""
    if not isinstance(panels, str) and panels.real.n_people < _FEWEST_PEOPLE:
        panels = f"It takes {_FEWEST_PEOPLE} real people."
    if isinstance(panels, str):
        return [untested(STRUCTURE, panels, USE)]
    real, released = _ranked(panels.real), _ranked(panels.released)
    shares = np.arange(1, _STAGES) / _STAGES
    stages = np.unique(np.quantile(np.nan_to_num(real.elapsed), shares, method="lower"))

    def measure(panel: Panel) -> dict[str, np.ndarray]:
        with np.errstate(invalid="ignore", divide="ignore"):
            return _statistics(panel, panels.varying, stages)

    of_real, of_released, controls = measure(real), measure(released), []
    for _ in range(np.clip(_SPLIT_VALUES // real.values.size, 1, _SPLITS)):
        half = rng.permutation(real.n_people) % 2 == 0
        controls.append(_errors(measure(real.of(half)), measure(real.of(~half))))
    control = pd.DataFrame(controls).mean()
    lost, levels = _levels(of_real[VARIANCE], of_released[VARIANCE])
    findings = []
    for test, error in _errors(of_real, of_released).items():
        if np.isnan(error) or np.isnan(control[test]):
            findings.append(untested(test, _NEEDS[test], USE))
            continue
        sentences = [
            f"{LOST}." if lost and test in (VARIANCE, BETWEEN) else "",
            levels if test == VARIANCE else "",
            _MEANINGS[test],
            _UNTIMED if test in (LAG, COURSE) and not panels.timed else "",
            _CONTROL,
        ]
        note = " ".join(filter(None, sentences))
        differs = error > max(_TIMES_CONTROL * control[test], _TELLING_ERROR)
        verdict = DIFFERS if differs or (lost and test == VARIANCE) else MEASURED
        findings.append(Finding(USE, test, verdict, error, control=float(control[test]), note=note))
    return findings


def _ranked(panel: Panel) -> Panel:
    return replace(panel, values=pd.DataFrame(panel.values).rank(pct=True).to_numpy())


def _statistics(panel: Panel, varying: np.ndarray, stages: np.ndarray) -> dict[str, np.ndarray]:
    """Return the figures of each kind, which are NaN where the rows do not define them."""
    present = ~np.isnan(panel.values)
    n_values, means = present.sum(0), panel.means(panel.values)
    centred = panel.values - np.nansum(panel.values, 0) / n_values
    variance = np.nansum(centred**2, 0) / (n_values - 1)
    variance[variance < 1e-20] = np.nan
    own = panel.values - means[panel.people]
    own[np.abs(own) < 1e-12] = 0  # what rounding leaves of a constant
    # With these degrees of freedom, rows that are shuffled among people have a share of 0.
    within = np.nansum(own**2, 0) / (n_values - (~np.isnan(means)).sum(0))
    own = own[:, varying]
    summaries = pd.DataFrame(np.hstack([means, panel.means(own**2)]).round(12)).rank()
    later = np.flatnonzero(panel.follows & (np.bincount(panel.people) > 2)[panel.people])
    now, before = np.nan_to_num(own[later] + 0 * own[later - 1]), own[later - 1] + 0 * own[later]
    stage = np.where(np.isnan(panel.elapsed), -1, np.searchsorted(stages, panel.elapsed))
    course = pd.DataFrame((centred / np.sqrt(variance))[:, varying]).groupby(stage).mean()
    course = course.reindex(range(len(stages) + 1 if panel.elapsed.any() else 0))
    return {
        VARIANCE: 1 - within / variance,
        BETWEEN: _pairwise_correlations((summaries - summaries.mean()).to_numpy()),
        WITHIN: _pairwise_correlations(own),
        LAG: np.nansum(now * before, 0) / np.sqrt((now**2).sum(0) * np.nansum(before**2, 0)),
        COURSE: course.to_numpy().ravel(),
    }


def _pairwise_correlations(centred: np.ndarray) -> np.ndarray:
    """Return the correlation of each pair of columns, over the rows that have both."""
    values = np.nan_to_num(centred)
    squares = (values**2).T @ ~np.isnan(centred)
    return (values.T @ values / np.sqrt(squares * squares.T))[np.triu_indices(len(squares), 1)]


def _errors(real: dict[str, np.ndarray], other: dict[str, np.ndarray]) -> dict[str, float]:
    """Return the mean errors. What only the other table leaves undefined, it has lost."""
    errors = {}
    for test, wanted in real.items():
        values = np.nan_to_num(other[test]) if other[test].shape == wanted.shape else 0
        errors[test] = float(pd.Series(np.abs(wanted - values)).mean())
    return errors


def _levels(real: np.ndarray, released: np.ndarray) -> tuple[bool, str]:
    """Say whether little is left of the differences between people, and give the two shares."""
    if np.isnan(real).all():
        return False, ""
    in_real, in_released = (
        max(0, np.nan_to_num(v[~np.isnan(real)]).mean()) for v in (real, released)
    )
    lost = in_real > _TELLING_SHARE and in_released < _LOST_SHARE * in_real
    return (
        lost,
        f"The share is {in_real:.2f} in the real table, and {in_released:.2f} in the released one.",
    )
