"""One measurement of an audit, and the rules that turn it into a verdict."""

from collections.abc import Callable
from dataclasses import dataclass
from math import nan

import numpy as np

from .._data.people import group_indices
from .._stats.intervals import wilson

USE, RISK = "use", "risk"
LEAK, SLIGHT, CLEAR, UNCLEAR = "leak", "slight", "none found", "too few to tell"
MEASURED, DIFFERS, NOT_TESTED = "measured", "differs", "not tested"
STANDS_OUT = "The mean is low, but somebody stands out."

_PERMUTATIONS = 100
_Z, _Z_OF_ONE = 4, 6  # standard deviations: an audit makes many tests, of many people
_EFFECT, _EFFECT_ON_ONE = 0.1, 0.3  # of the way from the control to always being right


@dataclass(frozen=True)
class Finding:
    """One measurement of a `ReleaseAudit`. A figure that was not measured is NaN.

    Attributes
    ----------
    section : "use" or "risk"
    test : str
    verdict : str
        Of a risk: "leak", "slight" (real, but near its control), "none found", "too few to tell"
        or "not tested", and of the insider's "measured". Of a use: "measured", "differs" (far more
        than real people do from each other) or "not tested".
    value, low, high : float
        The figure, from 0 to 1, of these people, and its 95% interval for new people like them.
    control : float
        The same figure with nothing to find, or for a use that of real rows.
    worst, worst_control : float
        The figure of the worst-off person, and of the worst-off person in the control.
    note : str
        What the figure means, or why there is none.
    """

    section: str
    test: str
    verdict: str
    value: float = nan
    low: float = nan
    high: float = nan
    control: float = nan
    worst: float = nan
    worst_control: float = nan
    note: str = ""


def untested(test: str, why: str, section: str = RISK) -> Finding:
    return Finding(section, test, NOT_TESTED, note=why)


def interval(share: float, influence: np.ndarray) -> tuple[float, float]:
    """Return the 95% interval of a share for new people, from each person's influence on it.

    This is Wilson's interval at the effective sample size of a cluster-robust variance. Half a
    person is added to that variance, so that the interval has a width where all people agree.
    """
    n = len(influence)
    if n < 2:
        return 0.0, 1.0
    variance = np.square(influence).sum() * n / (n - 1) + 0.5 / n**2
    middle = (n * share + 0.5) / (n + 1)
    return wilson(share, middle * (1 - middle) / variance)


def mean_of_people(
    rates: np.ndarray, weights: np.ndarray | None = None
) -> tuple[float, float, float]:
    """Return the mean of a rate for each person, and its `interval`."""
    weights = np.full(len(rates), 1 / len(rates)) if weights is None else weights / weights.sum()
    value = float(np.clip(rates @ weights, 0, 1))
    return value, *interval(value, (rates - value) * weights)


def verdict(value: float, control: float, significant: bool, has_power: bool) -> str:
    """Return the verdict of a test. ``has_power`` says that it could have been significant."""
    if significant:
        return LEAK if value - control > _EFFECT * (1 - control) else SLIGHT
    return CLEAR if has_power else UNCLEAR


def permutations(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the rows in their own order, then in orders that move each only within its label."""
    orders = np.tile(np.arange(len(labels), dtype=np.int32), (_PERMUTATIONS + 1, 1))
    for part in group_indices(labels):
        orders[1:, part] = rng.permuted(orders[1:, part], axis=1)
    return orders


def permutation_test(
    test: str,
    note: str,
    hits: Callable[[np.ndarray], np.ndarray],
    orders: np.ndarray,
    trials: np.ndarray,
    per_person: bool = True,
) -> Finding:
    """Compare the best attacker with the best one after the rows are permuted among people.

    ``hits`` takes an order of the rows and returns each attacker's rate for each person, who
    has ``trials`` independent tries. The control also takes the best attacker, so trying more
    of them raises no false alarm. ``per_person`` lets one exposed person make a leak.
    """
    rates = np.array([hits(order) for order in orders])
    means = rates.mean(2).max(1)
    value, control = float(means[0]), float(means[1:].mean())
    n_effective = len(trials) ** 2 / (1 / trials).sum()
    threshold = max(means[1:].max(), control + _Z * max(means[1:].std(), 1 / n_effective))
    _, low, high = mean_of_people(rates[0, rates[0].mean(1).argmax()].astype(float))
    result = verdict(value, control, value > threshold, threshold < 1)

    control_rates = rates[1:].mean(0)
    standard_error = np.sqrt(rates[1:].var(0) + 1 / trials**2)
    exposed = rates[0] - control_rates > np.maximum(_Z_OF_ONE * standard_error, _EFFECT_ON_ONE)
    if per_person and result != LEAK and exposed.any():
        result, note = LEAK, f"{note} {STANDS_OUT}"
    worst = rates.max((1, 2))
    worst_off = float(worst[0]), float(worst[1:].mean())
    figures = value, min(low, value), max(high, value), control, *worst_off
    return Finding(RISK, test, result, *figures, note)
