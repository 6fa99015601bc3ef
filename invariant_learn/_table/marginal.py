"""Estimate one column's distribution, with several people behind every part of it.

The result is a quantile function of a standard normal, called a curve: an array of two rows, normal
scores and the column's values, for ``np.interp``. It mixes point masses, such as the zeros of a
count, which are flat stretches of the curve, with a continuous part that is linear between knots.
"""

import numpy as np
from scipy.special import ndtr, ndtri

from .._data.people import clipping_bounds, count_people, has_people

EDGE = 5.0  # the curves end this many standard deviations out
_MIN_POINT_MASS = 0.01  # the share of the rows from which a value is kept exactly
_ISOLATED = 10  # a value so many median gaps from both its neighbours is kept exactly
_HEAVY_TAIL = 0.1  # of the rows
_FEW_VALUES = 32  # up to so many, each is kept exactly
_KNOT_QUANTILES = np.array([0.003, 0.01, 0.025, *np.linspace(0.05, 0.95, 19), 0.975, 0.99, 0.997])


def learn_marginal(
    values: np.ndarray, people: np.ndarray, weights: np.ndarray, min_people: int, discrete: bool
) -> np.ndarray | None:
    """Return the curve, or None if fewer than ``min_people`` people have any value."""
    order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
    values, people, weights = values[order], people[order], weights[order]
    new = np.diff(values, prepend=np.nan) != 0
    distinct, codes = values[new], new.cumsum() - 1
    mass = np.bincount(codes, weights)
    is_point_mass = count_people(codes, people, len(distinct)) >= min_people
    if not discrete and len(distinct) > _FEW_VALUES and is_point_mass.any():
        is_point_mass &= (mass >= _MIN_POINT_MASS * mass.sum()) | _stand_out(
            distinct, np.bincount(codes)
        )
    rest = ~is_point_mass[codes]
    continuous = (
        None
        if discrete
        else _continuous_part(values[rest], people[rest], weights[rest], min_people)
    )
    if continuous is None and not is_point_mass.any():
        return None
    return _mixture_curve(
        distinct[is_point_mass], mass[is_point_mass], continuous, weights[rest].sum()
    )


def normal_scores(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the mean of the standard normal over each value's share of the rows, 0 if missing."""
    present, scores = ~np.isnan(values), np.zeros(len(values))
    if present.any():
        codes = np.unique(values[present], return_inverse=True)[1]
        mass = np.bincount(codes, weights[present]) / weights[present].sum()
        density = np.exp(-(ndtri(mass.cumsum()[:-1]) ** 2) / 2) / np.sqrt(2 * np.pi)
        scores[present] = (-np.diff(density, prepend=0, append=0) / mass)[codes]
    return scores


def _stand_out(distinct: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Mark the values that are far commoner than their neighbours, or lie far from both."""
    around = np.convolve(np.pad(counts, 2, "reflect"), [0.25, 0.25, 0, 0.25, 0.25], "valid")
    gaps = np.diff(distinct, prepend=-np.inf, append=np.inf)
    return (counts >= 3 * around + 2) | (
        np.minimum(gaps[1:], gaps[:-1]) > _ISOLATED * np.median(gaps)
    )


def _continuous_part(
    ordered: np.ndarray, people: np.ndarray, weights: np.ndarray, min_people: int
) -> np.ndarray | None:
    """Return knots, the share of the rows below each, and the `_tail_depth` of the first and last.

    Several people lie between two knots.
    """
    limits = clipping_bounds(ordered, people, min_people)
    if limits is None:
        return None
    low, high = limits
    below = np.concatenate([[0], weights.cumsum() / weights.sum()])
    first, last = np.searchsorted(ordered, low), np.searchsorted(ordered, high, "right")
    depths = (
        _tail_depth(
            low - ordered[:first], weights[:first], people[:first], below[first], min_people
        ),
        _tail_depth(
            ordered[last:] - high, weights[last:], people[last:], 1 - below[last], min_people
        ),
    )
    if low == high:
        shares = below[[first, last]] if np.isfinite(depths).all() else [0.0, 1.0]
        return np.array([[low, low], shares, depths if np.isfinite(depths).all() else [np.nan] * 2])
    ends = np.searchsorted(below, _KNOT_QUANTILES)
    changes = np.flatnonzero(np.diff(people, append=-1)) + 1
    if 4 * len(changes) < len(people):  # people hardly overlap: a knot must not mark one of them
        ends = changes[np.searchsorted(changes, ends).clip(max=len(changes) - 1)]
    ends = np.searchsorted(ordered, ordered[ends - 1], "right")
    cuts = [first]
    for end in ends[(ends > first) & (ends < last)].tolist():
        if has_people(people[cuts[-1] : end], min_people):
            cuts.append(end)
    while len(cuts) > 1 and not has_people(people[cuts[-1] : last], min_people):
        cuts.pop()
    inner = np.array(cuts[1:], dtype=int)
    points = np.concatenate([[low], ordered[inner - 1] / 2 + ordered[inner] / 2, [high]])
    return np.array([points, below[[*cuts, last]], [depths[0], *[np.nan] * len(inner), depths[1]]])


def _tail_depth(
    beyond: np.ndarray, weights: np.ndarray, people: np.ndarray, share: float, min_people: int
) -> float:
    """Return how far beyond a limit its tail lies on average, or NaN if that must not be used.

    With few people who hardly overlap, most rows lie beyond the limits, and the slope between the
    knots says little of them. The mean is that of several people, of whom none counts for more
    than twice the median one.
    """
    if share < _HEAVY_TAIL or not has_people(people, min_people):
        return np.nan
    person = np.unique(people, return_inverse=True)[1]
    mass = np.bincount(person, weights)
    means = np.bincount(person, weights * beyond) / mass
    return float(np.average(np.minimum(means, 2 * np.median(means)), weights=mass))


def _mixture_curve(
    atoms: np.ndarray,
    mass: np.ndarray,
    continuous: np.ndarray | None,
    continuous_mass: float,
) -> np.ndarray:
    """Return the curve of point masses at ``atoms``, mixed with a `_continuous_part`."""
    points, before, after = atoms, np.zeros(len(atoms)), np.zeros(len(atoms))
    mass_below = np.concatenate([[0], mass.cumsum()])
    if continuous is not None:
        inner, below = continuous[0], continuous[1] * continuous_mass
        z = _probit(
            (below + mass_below[np.searchsorted(atoms, inner)]) / (continuous_mass + mass_below[-1])
        )
        inner, below = (
            _with_tails(inner, z, continuous[2][[0, -1]]),
            np.concatenate([[0], below, [continuous_mass]]),
        )
        before = np.concatenate([np.interp(atoms, inner, below), below])
        points, after = np.concatenate([atoms, inner]), before.copy()
    before += mass_below[np.searchsorted(atoms, points)]
    after += mass_below[np.searchsorted(atoms, points, "right")]
    shares, values = np.concatenate([before, after]) / after.max(), np.tile(points, 2)
    points = np.unique(shares + 1j * values)  # sorts pairs, and far quicker than along an axis
    return np.vstack([_probit(points.real), np.sort(points.imag)])


def _with_tails(points: np.ndarray, z: np.ndarray, depths: np.ndarray) -> np.ndarray:
    """Add two outer knots for a normal's tails: of these mean depths, or else of the same slope."""
    ends, middle = points[[0, -1]], np.interp(z[[0, -1]].mean(), z, points)
    slopes = np.abs(ends - middle) / max((z[-1] - z[0]) / 2, 0.5)
    inward = z[[0, -1]] * [1, -1]
    normal_depths = np.exp(-(inward**2) / 2) / np.sqrt(2 * np.pi) / ndtr(inward) + inward
    slopes = np.where(np.isnan(depths), slopes, depths / normal_depths)
    low, high = ends + slopes * (np.array([-EDGE, EDGE]) - z[[0, -1]])
    return np.concatenate([[low], points, [high]])


def _probit(shares: np.ndarray) -> np.ndarray:
    return ndtri(shares.clip(0, 1)).clip(-EDGE, EDGE)
