"""Run a scenario on every source, and collect the attacks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.stats import rankdata
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
from sklearn.neighbors import KNeighborsRegressor

from .._base.warnings import warn_privacy
from .._data.people import count_people, pairs
from .._stats.attackers import standardised
from .accuracy import balanced_accuracy, pooled_accuracy, r_squared
from .guesses import Attackers, Splits, dealt_folds, guess, recording_folds
from .report import FEATURES, SINGLE_ROW, Attack
from .sample import ProbedRows
from .targets import Target

Folds = Callable[[Target, np.ndarray], Splits] | None


@dataclass
class Probe:
    """``sources`` are the tables that attackers see, with a row for each probed row."""

    sources: dict[str, Any]
    attackers: Attackers
    of_source: dict[str, Attackers] = field(default_factory=dict)  # where others will do
    attacks: list[Attack] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def seed(self) -> int:
        return self.attackers.seed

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
                order = _order_given_away(sample.features[target.rows], target.values, splits)
                if order > 1 - scores[-1] + 0.3:
                    caveats.append(
                        "The attribute's values were attacked as unrelated groups, but the "
                        f"features give away their order (R2 {order:.2f}). If it is a quantity, "
                        "set continuous=True."
                    )
        n_rows, n_columns = sample.features.shape
        if self.attackers.given is not None and n_columns > n_rows / 2:
            caveats.append(
                f"Among {n_columns:,} columns and only {n_rows:,} rows, "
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
        found = []
        for source, table in self.sources.items():
            task = table[target.rows], target.values, target.continuous
            guesses = guess(*task, splits, self.of_source.get(source, self.attackers))
            for name, (rows, truth, answers, nll) in guesses.items():
                if target.continuous:
                    single = r_squared(truth, answers, units[rows])
                    found.append(Attack(scenario, source, name, *single, nll, "R2"))
                    continue
                single = balanced_accuracy(truth, answers, units[rows])
                found.append(Attack(scenario, source, name, *single, nll))
                for n in sorted(set(sizes) - {1}):
                    if bags := pooled_accuracy(rows, truth, answers, n, self.seed):
                        found.append(Attack(f"{n} rows of one group", source, name, *bags, np.nan))
                    else:
                        self.notes.append(f"Not measured: {n} rows. Too few groups have as many.")
        self.attacks += found
        own = [a for a in found if (a.scenario, a.source) == (scenario, FEATURES)]
        best = max(own, key=lambda attack: attack.accuracy)
        if best.high < best.chance and not target.continuous:
            self.notes.append(
                f"Below chance: {scenario}. That means that the rows learned from and the rows "
                "scored differ in some other way, not that the group is hidden."
            )
        return float(np.clip(1 - (best.accuracy - best.chance) / (1 - best.chance), 0, 1))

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

        def folds(kept: Target, units: np.ndarray) -> Splits:
            X = standardised(self.sources[FEATURES], kept.rows, kept.rows)[0]
            own = None if kinds is None else kinds[kept.rows]
            return recording_folds(units, kept.values, own, X, self.seed)

        self.across("other recordings", target, pairs(target.values, units), "recordings", folds)

    def across(
        self, scenario: str, target: Target, units: np.ndarray, unit_name: str, folds: Folds = None
    ) -> None:
        """Add a scenario in which the attacker trains on some units and is scored on others."""
        if not target.continuous:  # a value needs one unit to learn from, and one to score
            keep = count_people(target.values, units)[target.values] > 1
            target, units = target.only(keep), units[keep]
            if target.ordered and len(units) < 0.9 * len(keep) and unit_name == "groups":
                self.notes.append(
                    f"{scenario}: {np.sum(~keep):,} rows were left out, since only one "
                    "group has their value. If it is a quantity, name it in continuous."
                )
        splits: Splits = []
        if len(units):
            splits = folds(target, units) if folds else dealt_folds(units, target.strata, self.seed)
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


def _order_given_away(X: Any, codes: np.ndarray, splits: Splits) -> float:
    """Return the R2 of two quick regressors at the order of numbers that were read as groups."""
    quick = [Ridge(), KNeighborsRegressor(min(10, len(codes) // 2))]
    guesses = guess(X, rankdata(codes), True, splits, Attackers(quick)).values()
    return max(r2_score(found.truth, found.answers) for found in guesses)
