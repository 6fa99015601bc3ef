"""The privacy budget: how much noise each measurement gets, and what that guarantees and costs.

OpenDP draws the noise and does the accounting. This file splits the budget among the measurements,
bounds the best attacker of membership, and forecasts the error that the noise will cause.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from ..._base.extras import require
from ..._stats.intervals import rounded_up

# The sensitivity of every measurement: a person adds whole numbers of at most this L2 norm.
UNIT = 2**20
# The share of the budget, as the rho of zero-concentrated privacy, that each measurement gets.
SHARES = {
    "people": 0.02,
    "form": 0.04,
    "distributions 1": 0.08,
    "distributions 2": 0.12,
    "distributions 3": 0.20,
    "persistence": 0.06,
    "within people": 0.06,
    "between people": 0.42,
}
FALSE_ALARMS = 0.01  # the false positive rate at which the best true positive rate is stated
_NOISE_LIMITS = 0.01, 1e7  # beyond them, OpenDP's conversion to epsilon overflows or gives 0
_OPENDP_LOCK = threading.RLock()

MOSTLY_NOISE = 0.15  # the error of a distribution from which a fit warns
# Both errors go with the noise times the columns, over the people. The factors and the worst error
# are fitted to the curves of examples/benchmarks/private.py.
_DISTRIBUTIONS, _CORRELATIONS, _WORST = 1.5, 1.2, 0.65


@dataclass(frozen=True)
class Budget:
    """The scale of each measurement's noise, in sensitivities, and what they guarantee together."""

    epsilon: float
    delta: float
    scales: dict[str, float]
    rhos: list[float]
    best_auc: float
    most_found: float  # the best true positive rate at FALSE_ALARMS

    @staticmethod
    @lru_cache(maxsize=64)
    def of(epsilon: float, delta: float) -> "Budget":
        """Return the least noise that OpenDP accepts for this guarantee."""

        def scales(noise: float) -> list[float]:
            return [noise / share**0.5 for share in SHARES.values()]

        with _opendp() as dp:

            def holds(noise: float) -> bool:
                return _profile(dp, scales(noise)).delta(epsilon) <= delta

            lowest, highest = _NOISE_LIMITS
            if not holds(highest):
                raise ValueError(f"{epsilon=} and {delta=} are too small for any noise. Raise one.")
            noise = lowest if holds(lowest) else dp.mod.binary_search(holds, (lowest, highest))
            chosen = scales(noise)
            rhos = [_gaussian(dp, scale).map(UNIT) for scale in chosen]
            profile, epsilons = _profile(dp, chosen), np.linspace(0, min(epsilon, 30), 65)
            deltas = np.array([profile.delta(float(each)) for each in epsilons])
        false_positive_rates = (
            np.arange(1, 10_001) / 10_000
        )  # the upper end of each step, so an upper sum
        auc = _best_true_positive_rates(false_positive_rates, epsilons, deltas).mean()
        true_positive_rate = _best_true_positive_rates(np.array([FALSE_ALARMS]), epsilons, deltas)[
            0
        ]
        return Budget(
            epsilon,
            delta,
            dict(zip(SHARES, chosen, strict=True)),
            rhos,
            float(auc),
            float(true_positive_rate),
        )

    @property
    def noise(self) -> float:
        """The scale of one measurement that would take the whole budget."""
        return sum(scale**-2 for scale in self.scales.values()) ** -0.5

    def spent(self) -> pd.DataFrame:
        """Return what went to each measurement."""
        rhos, names = np.array(self.rhos), pd.Index(list(self.scales), name="measurement")
        noise = list(self.scales.values())
        return pd.DataFrame({"share": rhos / rhos.sum(), "rho": rhos, "noise": noise}, names)

    def guarantee(self) -> str:
        """Return the guarantee in words. Its bounds are rounded up."""
        auc, rate = rounded_up(self.best_auc), rounded_up(self.most_found)
        return (
            f"Differential privacy with epsilon {self.epsilon:g} and delta {self.delta:g}, for "
            "adding or removing one person with all their rows. In telling whether somebody took "
            f"part, no attacker can pass an AUC of {auc:.3f} (0.5 is a guess), or find more than "
            f"{rate:.1%} of those who did at {FALSE_ALARMS:.0%} false alarms. This covers one "
            "fit, all its samples, and whatever is made from them. Every further fit to the same "
            "people spends again. It assumes that the declared ranges, values and rules were not "
            "taken from the data, and that each person's rows were prepared without the others'."
        )


class PrivacyAccountant:
    """Adds the noise of one fit. Each measurement can be made once."""

    def __init__(self, budget: Budget) -> None:
        self._unspent = dict(budget.scales)

    def noisy(self, name: str, total: np.ndarray) -> tuple[np.ndarray, float]:
        """Return a sum of sensitivity UNIT with noise, and the noise's scale, both in units."""
        scale = self._unspent.pop(name)
        with _opendp() as dp:
            return np.array(_gaussian(dp, scale)(total.tolist()), dtype=float) / UNIT, scale


@contextmanager
def _opendp() -> Iterator[SimpleNamespace]:
    """Yield OpenDP with the feature that its Gaussian needs, and leave no setting changed."""
    with _OPENDP_LOCK:
        had_backtrace = "RUST_BACKTRACE" in os.environ
        mod = require("opendp.mod", "opendp", "privacy")
        if not had_backtrace:
            os.environ.pop("RUST_BACKTRACE", None)
        parts = "combinators", "domains", "measurements", "metrics"  # its prelude loads polars
        modules = {part: import_module(f"opendp.{part}") for part in parts}
        added = {"contrib"} - mod.GLOBAL_FEATURES
        mod.enable_features(*added)
        try:
            yield SimpleNamespace(mod=mod, **modules)
        finally:
            mod.disable_features(*added)


def _gaussian(dp: SimpleNamespace, scale: float) -> Any:
    """Return the discrete Gaussian mechanism, which has no floating-point leak."""
    vectors = dp.domains.vector_domain(dp.domains.atom_domain(T="i64"))
    return dp.measurements.make_gaussian(vectors, dp.metrics.l2_distance(T="i64"), scale * UNIT)


def _profile(dp: SimpleNamespace, scales: list[float]) -> Any:
    """Return the epsilon at each delta of measurements with these scales, all together."""
    together = dp.combinators.make_composition([_gaussian(dp, scale) for scale in scales])
    return dp.combinators.make_zCDP_to_approxDP(together).map(UNIT)


def _best_true_positive_rates(
    rates: np.ndarray, epsilons: np.ndarray, deltas: np.ndarray
) -> np.ndarray:
    """Return the highest true positive rates that every (epsilon, delta) pair allows."""
    odds, rates = np.exp(epsilons), rates[:, None]
    return np.minimum(odds * rates + deltas, 1 - (1 - deltas - rates) / odds).min(1).clip(max=1)


def distribution_error(noise: float, n_people: float, n_columns: int) -> float:
    """Return the Kolmogorov-Smirnov distance that noise adds to a column, on average."""
    return float(_WORST * np.tanh(_DISTRIBUTIONS * noise * n_columns / n_people / _WORST))


def correlation_error(noise: float, n_people: float, n_columns: int) -> float:
    """Return the noise in a correlation between people. Weaker ones are lost."""
    return float(min(1, _CORRELATIONS * noise * n_columns / n_people))


def people_needed(noise: float, error: float, n_columns: int) -> int:
    """Return how many people bring both errors down to ``error``."""
    return int(np.ceil(_DISTRIBUTIONS * noise * n_columns / error))
