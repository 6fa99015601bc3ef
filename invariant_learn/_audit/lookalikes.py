"""Look for real people among the released ones: whole, or a stretch of their series.

A released person counts as a copy if one real person is much nearer to them than any other is.
The control asks the same of each real person, among the other real people. They may happen to lie
evenly apart, so it is never taken to be less than what strangers reach in so many dimensions.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from scipy.stats import hypergeom

from .._data.people import cumcount
from .._stats.intervals import wilson
from .findings import LEAK, RISK, SLIGHT, STANDS_OUT, Finding, untested, verdict
from .panels import Panel, Panels

NEAR_PEOPLE, STRETCHES = "Near copies of people", "Copied stretches of a series"

_WORST = "The worst-off figure is how much nearer the nearest pair is: 100% is an exact copy."
_RATIOS = 0.5, 0.25, 0.75  # the first is reported, unless another shows more
_LEVEL = 1e-3  # of each test: there are several ratios, and several ways to compare
# Neighbours come in pairs and clusters, so counts vary more than Fisher's test allows for. A leak
# stops a save, and so takes a stricter level, unless most people are copies.
_STRICT_LEVEL, _OBVIOUS = 1e-5, 0.6
_ALONE_RATIO, _ALONE_BENDS = 0.2, 12  # the least that lets one copied person make a leak
_TOUCHING, _FAR = 1e-3, 5  # in standard deviations
_MOST_PAIRS, _CHUNK_PAIRS, _FEWEST_ASKED = 10**8, 2**20, 300
_STRETCH_BENDS, _SHORTEST, _LONGEST, _STRETCH_COLUMNS = 24, 4, 48, 16


@dataclass(frozen=True)
class Points:
    """Summaries of people or stretches of their series, in the order of their ``people``."""

    values: np.ndarray
    people: np.ndarray

    def take(self, rows: np.ndarray) -> "Points":
        return Points(self.values[rows], self.people[rows])


@dataclass(frozen=True)
class Matches:
    """Each person's lowest ratio of the distances to the nearest two real people."""

    released: np.ndarray
    control: np.ndarray
    nearest: np.ndarray  # the real person behind each released one's ratio
    tied: float  # how many real people are exactly like a real one, on average and with that one
    least_chance: dict[float, float]  # that a stranger is under each of the ratios
    stands_out: bool  # whether some released person is too near for chance, even if they are alone


def lookalikes(panels: Panels | str, rng: np.random.Generator) -> list[Finding]:
    """Return the findings of a table that has a column of people."""
    if isinstance(panels, str):
        return []  # there is nobody to look at, and the search for copies of rows covers it
    if panels.real.n_people < 3:
        return [untested(NEAR_PEOPLE, "It takes three real people.")]
    scaled = _scaled(panels.real.values, panels.released.values, tail=0.01)
    real, released = replace(panels.real, values=scaled[0]), panels.released
    panels = replace(panels, real=real, released=replace(released, values=scaled[1]))
    return [_whole_people(panels, rng), *_stretches(panels, rng)]


def _whole_people(panels: Panels, rng: np.random.Generator) -> Finding:
    """Compare all that is known of people, their series alone, and their levels alone."""
    summaries = [_summaries(panel, panels.varying) for panel in (panels.real, panels.released)]
    real, released = (np.nan_to_num(values) for values in _scaled(summaries[0], summaries[1], 0))
    is_level = np.arange(real.shape[1]) < len(panels.varying)
    of_series = np.append(panels.varying, np.ones((~is_level).sum(), dtype=bool))
    # What was shifted or blurred for everybody would put each copy far from its original.
    chance = 4 * np.sqrt(1 / len(real) + 1 / len(released))
    alike = np.abs(released.mean(0) - real.mean(0)) < max(0.5, chance)
    differ = real.any(0)
    if not differ.any():
        return untested(NEAR_PEOPLE, "It takes real people who differ.")
    usable = differ & alike if (differ & alike).any() else differ
    views = {tuple(np.flatnonzero(usable & view)): None for view in (True, of_series, is_level)}
    bends = _summarised_bends(panels.real, panels.varying)
    size = max(_FEWEST_ASKED, _MOST_PAIRS // (len(views) * 2 * len(real)))
    asked, own = (np.sort(rng.permutation(len(v))[:size]) for v in (released, real))
    matches = []
    for view in filter(None, views):
        real_points, released_points = (
            Points(v[:, view], np.arange(len(v))) for v in (real, released)
        )
        step = _step(real_points.values)
        matches.append(
            _match(real_points, released_points.take(asked), real_points.take(own), bends, step)
        )
    note = (
        "The share of released people whose levels and spreads lie under {:.0%} as far from one "
        "real person's as from any other's."
    )
    coverage = _coverage(panels.searched, len(asked) / len(released), "people")
    return _judge(NEAR_PEOPLE, matches, note + coverage)


def _summaries(panel: Panel, varying: np.ndarray) -> np.ndarray:
    """Return each person's means, and the spreads and missing shares of their varying columns."""
    means, series = panel.means(panel.values), panel.values[:, varying]
    spreads = np.sqrt(panel.means((series - means[:, varying][panel.people]) ** 2))
    return np.hstack([means, spreads, panel.means(np.isnan(series).astype(float))]).round(9)


def _stretches(panels: Panels, rng: np.random.Generator) -> list[Finding]:
    """Compare stretches as they are, and less their own level, which a copy may have moved."""
    columns = np.sort(rng.permutation(np.flatnonzero(panels.varying))[:_STRETCH_COLUMNS])
    tables = panels.real, panels.released
    usual = min(np.quantile(np.bincount(panel.people), 0.75) for panel in tables)
    if not len(columns) or np.bincount(panels.real.people).max() < _SHORTEST:
        return []  # there is no series to copy
    bends = _bends(panels.real, columns)
    wanted = min(_STRETCH_BENDS / max(bends.mean(), 1 / _LONGEST), _LONGEST, usual)
    length = max(int(wanted), _SHORTEST)
    starts = [_stretch_starts(panel, length) for panel in tables]
    owners = [panel.people[rows] for panel, rows in zip(tables, starts, strict=True)]
    if len(np.unique(owners[0])) < 3 or not len(owners[1]):
        why = f"It takes three real people and a released one with {length} rows or more."
        return [untested(STRETCHES, why)]
    most = max(_FEWEST_ASKED, _MOST_PAIRS // (2 * len(owners[0])))
    # A longer series would have more chances to lie near somebody's.
    n_real, n_released = (len(np.unique(people)) for people in owners)
    each = int(np.clip(most // max(n_real, n_released), 1, np.ceil(len(owners[0]) / n_real)))
    own, asked = (_evenly_spaced(people, each, most, rng) for people in owners)
    total = np.append(0, bends.cumsum())
    bends = total[starts[0] + length] - total[starts[0] + 2]
    step, matches = _step(panels.real.values[:, columns]), []
    for level in (True, False):
        real = Points(_windows(panels.real, columns, starts[0], length, level), owners[0])
        windows = _windows(panels.released, columns, starts[1][asked], length, level)
        matches.append(_match(real, Points(windows, owners[1][asked]), real.take(own), bends, step))
    note = (
        f"The share of released people with {length} rows in a row that lie under {{:.0%}} as far "
        "from one real person's as from any other's."
    )
    coverage = _coverage(panels.searched, len(asked) / len(owners[1]), "stretches")
    return [_judge(STRETCHES, matches, note + coverage)]


def _bends(panel: Panel, columns: np.ndarray) -> np.ndarray:
    """Count the values of each row that lie off the line through the two rows before.

    This measures how much detail a series holds: straight or flat ones are equal by chance.
    """
    values = pd.DataFrame(panel.values[:, columns])
    bent = values.ffill().diff().diff().abs().to_numpy(dtype=float) > _TOUCHING
    return (bent & ~np.isnan(panel.values[:, columns])).sum(1) * (
        panel.follows & np.roll(panel.follows, 1)
    )


def _summarised_bends(panel: Panel, varying: np.ndarray) -> np.ndarray:
    """Count each person's `_bends`. Of a yes or no only a count is kept, which varies as a root."""
    low, high = (end.reduce(panel.values) for end in (np.fmin, np.fmax))
    binary = varying & ~((low < panel.values) & (panel.values < high)).any(0)
    counts = (np.bincount(panel.people, _bends(panel, i)) for i in np.argwhere(binary))
    return np.bincount(panel.people, _bends(panel, varying & ~binary)) + sum(map(np.sqrt, counts))


def _stretch_starts(panel: Panel, length: int) -> np.ndarray:
    """Return the rows at which an unbroken stretch of this length starts."""
    run = (~panel.follows).cumsum()
    return np.flatnonzero(run[: max(0, len(run) - length + 1)] == run[length - 1 :])


def _evenly_spaced(
    people: np.ndarray, each: int, most: int, rng: np.random.Generator
) -> np.ndarray:
    """Return up to ``each`` evenly spaced positions of each of up to ``most`` people."""
    counts, position = np.bincount(people), cumcount(people)
    start = (rng.random(len(counts)) * counts).astype(int)
    chosen = np.isin(people, rng.permutation(np.flatnonzero(counts))[:most])
    return np.flatnonzero(chosen & ((position + start[people]) * each % counts[people] < each))


def _windows(
    panel: Panel, columns: np.ndarray, starts: np.ndarray, length: int, level: bool
) -> np.ndarray:
    """Return the stretches as rows, with their level or without it. A missing value is 0."""
    windows = sliding_window_view(panel.values[:, columns].astype(np.float32), length, 0)[starts]
    missing = np.isnan(windows)
    windows[missing] = 0
    if not level:
        windows -= windows.sum(2, keepdims=True) / (~missing).sum(2, keepdims=True).clip(1)
        windows[missing] = 0
    return windows.reshape(len(starts), -1)


def _scaled(real: np.ndarray, released: np.ndarray, tail: float) -> list[np.ndarray]:
    """Standardise both by the real values, winsorised by the share ``tail`` at each end."""
    table = pd.DataFrame(real)
    low, high = table.quantile([tail, 1 - tail]).to_numpy()
    middle = pd.DataFrame(real.clip(low, high))
    scale = middle.std().where(high > low, table.std()).to_numpy()
    scale, centre = np.where(scale > 1e-9 * np.abs(high), scale, np.inf), middle.mean().to_numpy()
    return [((values - centre) / scale).clip(-_FAR, _FAR) for values in (real, released)]


def _step(values: np.ndarray) -> float:
    """Return how coarse the values are: the smallest gap between two, in the median column."""
    gaps = np.diff(np.sort(values, axis=0), axis=0)
    smallest = np.where(gaps > 1e-9, gaps, np.inf).min(0)
    return float(np.median(np.where(smallest < np.inf, smallest, 0)))


def _nearest(real: Points, asked: Points, own: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the nearest real point, its distance, and that of the nearest of another person.

    With ``own``, the asked points are real ones, and their own person is passed over.
    """
    points = real.values.astype(np.float32, copy=False)
    halves = (points**2).sum(1) / 2
    ends = np.searchsorted(real.people, np.arange(real.people[-1] + 2))
    neighbours, size = (
        np.empty((2, len(asked.people)), dtype=int),
        max(16, _CHUNK_PAIRS // len(points)),
    )
    for start in range(0, len(asked.people), size):
        part = asked.values[start : start + size].astype(np.float32) @ points.T
        for i, scores in enumerate(np.subtract(halves, part, out=part), start):
            if own:
                scores[ends[asked.people[i]] : ends[asked.people[i] + 1]] = np.inf
            person = real.people[first := scores.argmin()]
            scores[ends[person] : ends[person + 1]] = np.inf
            neighbours[:, i] = first, scores.argmin()
    first, second = (
        np.linalg.norm(asked.values - real.values[rows], axis=1) for rows in neighbours
    )
    return neighbours[0], first, second


def _match(real: Points, released: Points, own: Points, bends: np.ndarray, step: float) -> Matches:
    """Match released and real points. ``bends`` says how much detail each real point holds."""
    searches = _nearest(real, released, False), _nearest(real, own, True)
    # Two people who are unusual in the same way are far from all others, yet are no copies.
    seconds = searches[1][2]
    usual = np.median(seconds[seconds > _TOUCHING]) if seconds.max() > _TOUCHING else 0
    # That cap lowers chance only where people are sparse, and released ones may all lie where they
    # are dense. So no larger a share of the control is capped than of them.
    caps = usual, max(usual, np.quantile(seconds, np.mean(searches[0][2] <= usual)))
    ratios, lowest, closest = [], [], []
    for asked, cap, (nearest, first, second) in zip((released, own), caps, searches, strict=True):
        ratio = pd.Series((first + _TOUCHING) / (np.minimum(second, cap) + _TOUCHING))
        closest.append(ratio.groupby(asked.people).idxmin().to_numpy())
        ratios.append(ratio.to_numpy()[closest[-1]])
        # Coarse values, and series in which little happens, are equal by chance.
        ratio = (first + step + _TOUCHING) / (np.minimum(second, usual) + step + _TOUCHING)
        lowest.append(ratio[bends[nearest] >= _ALONE_BENDS].min(initial=1))
    # Ratios have a tail like r ** d. The control's lowest gives d, and so what chance can reach.
    power = np.log(2 * len(ratios[0]) / _LEVEL) / np.log(len(ratios[1]))
    # No tail is lighter than that of points which fill all the columns evenly.
    d = real.values.shape[1]
    reach = np.mean((np.minimum(seconds, caps[1]) / (seconds + step + _TOUCHING)) ** d)
    stands_out = lowest[0] < min(_ALONE_RATIO, lowest[1] ** power)
    return Matches(
        ratios[0],
        ratios[1],
        real.people[searches[0][0][closest[0]]],
        _mean_cluster(np.unique(own.values.round(4), axis=0, return_counts=True)[1]),
        {r: float(reach * r**d) for r in _RATIOS},
        bool(stands_out and len(ratios[0]) * reach * lowest[0] ** d < _LEVEL),
    )


def _mean_cluster(sizes: np.ndarray) -> float:
    """Return the size of the average member's cluster."""
    return float(sizes @ sizes / sizes.sum()) if sizes.any() else 1.0


def _judge(test: str, matches: list[Matches], note: str) -> Finding:
    """Report the comparison that shows most, by Fisher's exact test on counts of people."""
    findings = []
    for match in matches:
        n, others = len(match.released), len(match.control)
        for ratio in _RATIOS:
            copied = match.released < ratio
            value = float(copied.mean())
            control = max(float(np.mean(match.control < ratio)), match.least_chance[ratio])
            # Where people tie, all who have a common pattern meet the same real one, by one chance.
            together = min(_mean_cluster(np.bincount(match.nearest[copied])), match.tied)
            p_value, lowest = (
                _fisher(share, control, n / together, others / together) for share in (value, 1)
            )
            result = verdict(value, control, significant := p_value < _LEVEL, lowest < _LEVEL)
            if result == LEAK and p_value > _STRICT_LEVEL and value - control < _OBVIOUS:
                result = SLIGHT
            text = f"{note.format(ratio)} {_WORST}"
            if result != LEAK and match.stands_out and ratio == min(_RATIOS):
                result, text, significant = LEAK, f"{text} {STANDS_OUT}", True
            worst, worst_control = (
                float(1 - min(s.min(), 1)) for s in (match.released, match.control)
            )
            figures = value, *wilson(value, n), control, worst, worst_control
            finding = Finding(RISK, test, result, *figures, note=text)
            findings.append(((result == LEAK, significant * (1 + value - control)), finding))
    return max(findings, key=lambda ranked: ranked[0])[1]


def _fisher(value: float, control: float, n: float, others: float) -> float:
    """Return the one-sided p-value of a share of ``n`` people, against one of the ``others``."""
    copies, chance, n, others = (round(k) for k in (value * n, control * others, n, others))
    return float(hypergeom.sf(copies - 1, n + others, n, copies + chance))


def _coverage(real: float, released: float, what: str) -> str:
    if min(real, released) > 0.9:
        return ""
    return (
        f" At most {np.ceil(100 * released):.0f}% of the released {what} were looked for, in "
        f"{np.ceil(100 * real):.0f}% of the real rows, so a few copies may have been missed."
    )
