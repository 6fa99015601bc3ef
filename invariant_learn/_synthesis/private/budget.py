"""The noise and its accounting, both OpenDP's, and what the guarantee means for an attacker."""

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

# The sensitivity of every measurement: a person adds whole numbers of at most this L2 norm.
UNIT = 2**20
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
FALSE_ALARMS = 0.01
_NOISE_LIMITS = 0.01, 1e7  # beyond them, OpenDP's conversion to epsilon overflows or gives 0
_FEATURES = threading.RLock()


@contextmanager
def _opendp() -> Iterator[SimpleNamespace]:
    """Yield OpenDP with the feature that its Gaussian needs, and leave no setting changed."""
    with _FEATURES:
        backtrace = "RUST_BACKTRACE" in os.environ
        mod = require("opendp.mod", "opendp", "privacy")
        if not backtrace:
            os.environ.pop("RUST_BACKTRACE", None)
        parts = "combinators", "domains", "measurements", "metrics"  # its prelude loads polars
        found = {part: import_module(f"opendp.{part}") for part in parts}
        added = {"contrib"} - mod.GLOBAL_FEATURES
        mod.enable_features(*added)
        try:
            yield SimpleNamespace(mod=mod, **found)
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


@dataclass(frozen=True)
class Budget:
    """The scale of each measurement's noise, in sensitivities, and what they guarantee together."""

    epsilon: float
    delta: float
    scales: dict[str, float]
    rhos: list[float]
    best_auc: float
    most_found: float  # at FALSE_ALARMS

    @staticmethod
    @lru_cache(maxsize=64)
    def of(epsilon: float, delta: float) -> "Budget":
        """Return the least noise that OpenDP accepts for this guarantee."""

        def scales(noise: float) -> list[float]:
            return [noise / share**0.5 for share in SHARES.values()]

        with _opendp() as dp:

            def holds(noise: float) -> bool:
                return _profile(dp, scales(noise)).delta(epsilon) <= delta

            min_people, most = _NOISE_LIMITS
            if not holds(most):
                raise ValueError(f"{epsilon=} and {delta=} are too small for any noise. Raise one.")
            noise = (
                min_people if holds(min_people) else dp.mod.binary_search(holds, (min_people, most))
            )
            own = scales(noise)
            rhos = [_gaussian(dp, scale).map(UNIT) for scale in own]
            profile, epsilons = _profile(dp, own), np.linspace(0, min(epsilon, 30), 65)
            deltas = np.array([profile.delta(float(each)) for each in epsilons])
        alarms = np.arange(1, 10_001) / 10_000  # the upper end of each step, so an upper sum
        auc = _most_found(alarms, epsilons, deltas).mean()
        found = _most_found(np.array([FALSE_ALARMS]), epsilons, deltas)[0]
        return Budget(
            epsilon, delta, dict(zip(SHARES, own, strict=True)), rhos, float(auc), float(found)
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
        auc, found = (np.ceil(1000 * bound) / 1000 for bound in (self.best_auc, self.most_found))
        return (
            f"Differential privacy with epsilon {self.epsilon:g} and delta {self.delta:g}, for "
            "adding or removing one person with all their rows. In telling whether somebody took "
            f"part, no attacker can pass an AUC of {auc:.3f} (0.5 is a guess), or find more than "
            f"{found:.1%} of those who did at {FALSE_ALARMS:.0%} false alarms. This covers one "
            "fit, all its samples, and whatever is made from them. Every further fit to the same "
            "people spends again. It assumes that the declared ranges, values and rules were not "
            "taken from the data, and that each person's rows were prepared without the others'."
        )


def _most_found(alarms: np.ndarray, epsilons: np.ndarray, deltas: np.ndarray) -> np.ndarray:
    """Return the highest true positive rates that all these pairs allow, by their definition."""
    odds, alarms = np.exp(epsilons), alarms[:, None]
    return np.minimum(odds * alarms + deltas, 1 - (1 - deltas - alarms) / odds).min(1).clip(max=1)


class PrivacyAccountant:
    """Adds the noise of one fit. Each measurement can be made once."""

    def __init__(self, budget: Budget) -> None:
        self._left = dict(budget.scales)

    def noisy(self, name: str, total: np.ndarray) -> tuple[np.ndarray, float]:
        """Return a sum of sensitivity UNIT with noise, and the noise's scale, both in units."""
        scale = self._left.pop(name)
        with _opendp() as dp:
            return np.array(_gaussian(dp, scale)(total.tolist()), dtype=float) / UNIT, scale


# --- What error to expect of a private fit, from the shape of the study alone.

MOSTLY_NOISE = 0.15  # the error of a distribution from which a fit warns
# Both errors go with the noise times the columns, over the people. The factors and the worst error
# are fitted to the curves of examples/benchmarks/private.py.
_DISTRIBUTIONS, _CORRELATIONS, _WORST = 1.5, 1.2, 0.65


def distribution_error(noise: float, n_people: float, n_columns: int) -> float:
    """Return the Kolmogorov-Smirnov distance that noise adds to a column, on average."""
    return float(_WORST * np.tanh(_DISTRIBUTIONS * noise * n_columns / n_people / _WORST))


def correlation_error(noise: float, n_people: float, n_columns: int) -> float:
    """Return the noise in a correlation between people. Weaker ones are lost."""
    return float(min(1, _CORRELATIONS * noise * n_columns / n_people))


def people_needed(noise: float, error: float, n_columns: int) -> int:
    """Return how many people bring both errors down to ``error``."""
    return int(np.ceil(_DISTRIBUTIONS * noise * n_columns / error))
