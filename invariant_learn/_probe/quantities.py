"""Attack a continuous attribute with regressors, on its true values."""

from typing import Any

import numpy as np
from scipy.stats import rankdata
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor

from .._stats.attackers import regressors, standardised, trained
from .guesses import Accuracy, Splits

_RESAMPLES = 400


def regress(
    X: Any, values: np.ndarray, splits: Splits, attackers: Any, seed: int, units: np.ndarray
) -> dict[str, Accuracy]:
    """Return each attacker's R2 over all splits. Rows of one unit count as one trial."""
    ranks = rankdata(values)
    parts: dict[str, list[tuple[np.ndarray, ...]]] = {}
    for train, test in splits:
        known, unknown = standardised(X, train, test)
        models = {
            n: (m, values) for n, m in regressors(attackers, known, values[train], seed).items()
        }
        if attackers is None:  # a few extreme values would hide that the order is given away
            name = [*models][-1]
            models[f"{name}, for ranks"] = clone(models[name][0]), ranks
        for name, (model, truth) in models.items():
            model, rows = trained(model, known, truth[train], unknown)
            parts.setdefault(name, []).append(
                (truth[test], np.ravel(model.predict(rows)), units[test])
            )
    joined = {
        name: list(map(np.concatenate, zip(*own, strict=True))) for name, own in parts.items()
    }
    return {
        name: r_squared(truth, guess, unit, seed) for name, (truth, guess, unit) in joined.items()
    }


def r_squared(truth: np.ndarray, guess: np.ndarray, units: np.ndarray, seed: int) -> Accuracy:
    """Return R2, with a 95% interval from resampling the units."""
    if not np.ptp(truth):
        raise ValueError("The attribute has one value in the scored rows. Pass rows that differ.")
    unit = np.unique(units, return_inverse=True)[1]
    centred = truth - truth.mean()
    terms = np.ones(len(truth)), centred, centred**2, (truth - guess) ** 2
    sums = np.column_stack([np.bincount(unit, term) for term in terms])
    rng = np.random.default_rng(seed)
    drawn = [sums[rng.integers(len(sums), size=len(sums))].sum(0) for _ in range(_RESAMPLES)]
    count, total, squares, error = np.array([sums.sum(0), *drawn]).T
    found = 1 - error / np.maximum(squares - total**2 / count, 1e-12 * squares[0])
    low, high = np.quantile(found[1:], [0.025, 0.975])
    return Accuracy(float(found[0]), float(min(low, found[0])), float(max(high, found[0])), 0.0)


def order_given_away(X: Any, codes: np.ndarray, splits: Splits) -> float:
    """Return the R2 of two quick regressors at the order of numbers that were read as groups."""
    quick = [Ridge(), KNeighborsRegressor(min(10, len(codes) // 2))]
    found = regress(X, rankdata(codes), splits, quick, 0, np.zeros(len(codes)))
    return max(accuracy.value for accuracy in found.values())
