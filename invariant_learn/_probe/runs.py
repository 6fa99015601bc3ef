"""Run a scenario on every source, and collect the attacks."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .._base.warnings import warn_privacy
from .._stats.attackers import standardised
from .guesses import (
    Accuracy,
    Splits,
    balanced_accuracy,
    dealt_folds,
    guess,
    pooled_accuracy,
    recording_folds,
)
from .quantities import order_given_away, regress
from .report import FEATURES, SINGLE_ROW, Attack
from .sample import ProbedRows
from .targets import Target


@dataclass
class Probe:
    """``sources`` are the tables that attackers see, with a row for each probed row."""

    sources: dict[str, Any]
    attackers: Any
    seed: int
    attacks: list[Attack] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def one_row(
        self, sample: ProbedRows, cv: Any, sizes: Sequence[int] = ()
    ) -> tuple[float, Target]:
        """Attack each target. Return the lowest invariance, and the target of "one row".

        That is the combination of several attributes or, if they have none, the most exposed.
        """
        scores, caveats = [], list(sample.caveats)
        several = len(sample.targets) > 1
        for target in sample.targets:
            alone = several and target.name is not None
            scenario = f"{target.name}, from one row" if alone else SINGLE_ROW
            splits = sample.splits(target, cv, self.seed)
            scores.append(self.run(scenario, target, splits, () if alone else sizes))
            if target.ordered and len(np.unique(target.values)) >= 10 and scores[-1] > 0.5:
                order = order_given_away(sample.features[target.rows], target.values, splits)
                if order > 1 - scores[-1] + 0.3:
                    caveats.append(
                        "The attribute's values were attacked as unrelated groups, but the "
                        f"features give away their order (R2 {order:.2f}). If it is a quantity, "
                        "set continuous=True."
                    )
        if self.attackers is not None and sample.features.shape[1] > sample.features.shape[0] / 2:
            caveats.append(
                f"Among {sample.features.shape[1]:,} columns and only {len(sample.rows):,} rows, "
                "your attackers may miss one column that leaks. The built-in ones look for that."
            )
        for caveat in dict.fromkeys(caveats):
            self.notes.append(caveat)
            warn_privacy(caveat)
        if not several or sample.targets[0].name is None:
            return min(scores), sample.targets[0]
        worst = sample.targets[int(np.argmin(scores))]
        own = [a for a in self.attacks if a.scenario == f"{worst.name}, from one row"]
        self.attacks[:0] = [replace(attack, scenario=SINGLE_ROW) for attack in own]
        return min(scores), worst

    def run(
        self,
        scenario: str,
        target: Target,
        splits: Splits,
        sizes: Sequence[int] = (),
        units: np.ndarray | None = None,
    ) -> float:
        """Add a scenario's attacks, and return the invariance of the features in it."""
        units = np.arange(len(target.rows)) if units is None else units
        first = len(self.attacks)
        for source, table in self.sources.items():
            inputs = table[target.rows], target.values, splits, self.attackers, self.seed
            if target.continuous:
                for name, found in regress(*inputs, units).items():
                    self._add(scenario, source, name, found, measure="R2")
                continue
            for name, guesses in guess(*inputs).items():
                single = balanced_accuracy(guesses.truth, guesses.evidence, units[guesses.rows])
                self._add(scenario, source, name, single, guesses.nll)
                for size in sorted(set(sizes) - {1}):
                    if pooled := pooled_accuracy(guesses, size, self.seed):
                        self._add(f"{size} rows of one group", source, name, pooled)
                    else:
                        self.notes.append(
                            f"Not measured: {size} rows. Too few groups have as many."
                        )
        own = [a for a in self.attacks[first:] if (a.scenario, a.source) == (scenario, FEATURES)]
        best = max(own, key=lambda attack: attack.accuracy)
        if best.high < best.chance and not target.continuous:
            self.notes.append(
                f"Below chance: {scenario}. That means that the rows learned from and the rows "
                "scored differ in some other way, not that the group is hidden."
            )
        return Accuracy(best.accuracy, best.low, best.high, best.chance).invariance

    def _add(
        self,
        scenario: str,
        source: str,
        name: str,
        found: Accuracy,
        nll: float = np.nan,
        **more: Any,
    ) -> None:
        figures = found.value, found.low, found.high, found.chance, nll
        self.attacks.append(Attack(scenario, source, name, *figures, **more))

    def seen_and_unseen(self, target: Target, seen: np.ndarray) -> None:
        if seen.all():
            self.notes.append("All these groups were seen in fit. New ones usually leak more.")
        elif not seen.any():
            self.notes.append("No group here has a name that fit saw, so all count as new.")
        else:
            for scenario, part in (("groups seen in fit", seen), ("groups not seen in fit", ~seen)):
                self.across(scenario, target.only(part), np.flatnonzero(part), "rows")

    def across_recordings(
        self, target: Target, sessions: np.ndarray, kinds: np.ndarray | None
    ) -> None:
        """Train and score on different recordings, which may be numbered within each group."""
        units = sessions[target.rows]
        if target.continuous:
            return self.across("other recordings", target, units, "recordings")
        units = np.unique(np.column_stack([target.values, units]), axis=0, return_inverse=True)[1]
        target, units = _with_several(target, units.ravel())
        splits: Splits = []
        if len(units):
            X = standardised(self.sources[FEATURES], target.rows, target.rows)[0]
            kinds = None if kinds is None else kinds[target.rows]
            splits = recording_folds(units, target.values, kinds, X, self.seed)
        return self._run_if_possible("other recordings", target, units, "recordings", splits)

    def across(self, scenario: str, target: Target, units: np.ndarray, unit_name: str) -> None:
        """Add a scenario in which the attacker trains on some units and is scored on others."""
        if not target.continuous:
            n_rows = len(units)
            target, units = _with_several(target, units)
            if target.ordered and len(units) < 0.9 * n_rows and unit_name == "groups":
                self.notes.append(
                    f"{scenario}: {n_rows - len(units):,} rows were left out, since only one "
                    "group has their value. If it is a quantity, name it in continuous."
                )
        splits = dealt_folds(units, target.strata, self.seed) if len(units) else []
        self._run_if_possible(scenario, target, units, unit_name, splits)

    def _run_if_possible(
        self, scenario: str, target: Target, units: np.ndarray, unit_name: str, splits: Splits
    ) -> None:
        values = target.values
        if not target.continuous:
            splits = [(train, test[np.isin(values[test], values[train])]) for train, test in splits]
        splits = [(a, b) for a, b in splits if len(b) and len(np.unique(values[a])) > 1]
        if len({value for _, test in splits for value in values[test]}) < 2:
            self.notes.append(
                f"Not measured: {scenario}. It needs two values with several {unit_name} each."
            )
            return
        self.run(scenario, target, splits, units=units)


def _with_several(target: Target, units: np.ndarray) -> tuple[Target, np.ndarray]:
    """Keep the values that several units have: one to learn from, and one to score."""
    n_units = np.bincount(np.unique(np.column_stack([target.values, units]), axis=0)[:, 0])
    keep = n_units[target.values] > 1
    return target.only(keep), units[keep]
