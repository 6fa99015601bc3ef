"""The attacks behind a report: what a real attacker might have, and want."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import entropy

from .._inputs.targets import declared, encode_groups, positions_in, warn_if_misaligned
from ._probe import Accuracy, Splits, balanced_accuracy, dealt_folds, guess, pooled_accuracy
from ._report import FEATURES, LABEL, RAW, SINGLE_ROW, Attack, InvarianceReport
from ._sample import Sample, as_matrix, final_step

_LOWER_BOUND = (
    "These accuracies are a lower bound on the leak. A better attacker, or one with more "
    "rows, may find more."
)


def invariance_report(
    X: Any,
    groups: Any = None,
    y: Any = None,
    *,
    transformer: Any = None,
    raw: Any = None,
    seen_groups: Any = None,
    rows_per_group: Sequence[int] = (1, 10, 50),
    recordings: Any = None,
    attributes: Any = None,
    attackers: Any = None,
    cv: Any = None,
    max_rows: int | None = 10_000,
    random_state: int = 0,
    verbose: bool = True,
) -> InvarianceReport:
    """Print and return what attackers learn from features, beside the raw input and the label.

    Parameters
    ----------
    X, groups, transformer, attackers, cv, max_rows, random_state
        As for `invariance_score`. ``cv`` applies to the scenarios over all rows.
    y : array-like, optional
        Labels. Features that keep the label give away at least what it does.
    raw : array-like or DataFrame, optional
        The input that the features came from. With ``transformer`` it is X.
    seen_groups : array-like, optional
        The groups that the features' model was fitted on; by default its ``groups_``. If X
        holds others, seen and unseen groups are also attacked apart.
    rows_per_group : sequence of int, default=(1, 10, 50)
        Attack this many rows that are known to come from one group.
    recordings : array-like, optional
        The session of each row. Adds an attack that trains and tests on different ones.
    attributes : DataFrame, Series or dict of array-like, optional
        Other attributes, such as gender. Each is attacked on groups that the attacker has
        not seen, so that recognising a person does not count.
    verbose : bool, default=True
        Print the report.

    Returns
    -------
    InvarianceReport
    """
    rows_per_group = np.atleast_1d(rows_per_group).tolist()
    if not all(isinstance(size, int) and size > 0 for size in rows_per_group):
        raise ValueError(f"rows_per_group must hold positive integers, got {rows_per_group}.")
    sample = Sample.draw(X, groups, transformer, cv, max_rows, random_state)
    model = final_step(transformer)

    def codes_of(values: Any, name: str, check: bool = False) -> np.ndarray:
        warn_if_misaligned(X, values)
        return encode_groups(values, sample.n_rows, name, check)[0][sample.rows]

    if isinstance(attributes, pd.Series):
        attributes = {attributes.name or "attribute": attributes}
    if attributes is not None and not hasattr(attributes, "items"):
        raise ValueError("attributes must map names to values, such as {'gender': gender}.")
    named = () if attributes is None else attributes.items()
    others = {name: codes_of(values, f"attribute {name!r}", True) for name, values in named}
    sessions = None if recordings is None else codes_of(recordings, "recordings")

    probe = _Probe({FEATURES: sample.features}, attackers, random_state)
    if raw is not None or transformer is not None:
        probe.sources[RAW] = as_matrix(sample.raw(raw, getattr(model, "group_column", None)))
    if y is not None:
        probe.sources[LABEL] = pd.get_dummies(codes_of(y, "y")).to_numpy(dtype=float)

    score = probe.run(SINGLE_ROW, sample.codes, sample.splits(cv, random_state), rows_per_group)
    seen_groups = getattr(model, "groups_", ()) if seen_groups is None else seen_groups
    if len(seen_groups):
        seen = positions_in(declared(seen_groups, "seen_groups"), sample.groups) >= 0
        probe.seen_and_unseen(sample.codes, seen[sample.codes])
    if sessions is not None:
        # Sessions may be numbered within each group.
        units = np.unique(np.column_stack([sample.codes, sessions]), axis=0, return_inverse=True)[1]
        probe.across("other recordings", sample.codes, units.ravel(), "recordings")
    for name, codes in others.items():
        probe.across(f"{name}, on unseen groups", codes, sample.codes, "groups")

    if not np.ptp(sample.features, axis=0).any():
        probe.notes.append("The features are constant: they hide the group and all else too.")
    if len(sample.rows) < sample.n_rows:
        probe.notes.append(
            f"{len(sample.rows):,} of {sample.n_rows:,} rows were probed: groups of one row "
            "are left out, and max_rows caps the others."
        )
    counts = np.bincount(sample.codes)
    if np.median(counts[counts > 0]) < 20:
        probe.notes.append("Most groups have under 20 rows here, which leaves the attackers weak.")
    report = InvarianceReport(
        score=score,
        attacks=tuple(probe.attacks),
        entropy=float(entropy(counts)),
        n_rows=len(sample.rows),
        n_groups=int(np.count_nonzero(counts)),
        notes=(*dict.fromkeys(probe.notes), _LOWER_BOUND),
    )
    if verbose:
        print(report)
    return report


@dataclass
class _Probe:
    """Runs each scenario on every source, and collects the results."""

    sources: dict[str, np.ndarray]
    attackers: Any
    seed: int
    attacks: list[Attack] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def run(
        self,
        scenario: str,
        codes: np.ndarray,
        splits: Splits,
        sizes: Sequence[int] = (),
        units: np.ndarray | None = None,
    ) -> float:
        """Add a scenario's attacks, and return the invariance of the features in it."""
        scores = []
        for source, X in self.sources.items():
            for name, guesses in guess(X, codes, splits, self.attackers, self.seed).items():
                trials = guesses.rows if units is None else units[guesses.rows]
                single = balanced_accuracy(guesses.truth, guesses.evidence, trials)
                self._add(scenario, source, name, single, guesses.nll)
                if source == FEATURES:
                    scores.append(single.invariance)
                for size in sorted(set(sizes) - {1}):
                    pooled = pooled_accuracy(guesses, size, self.seed)
                    if pooled is None:
                        self.notes.append(
                            f"Not measured: {size} rows. Too few groups have as many."
                        )
                    else:
                        self._add(f"{size} rows of one group", source, name, pooled, np.nan)
        return min(scores)

    def _add(self, scenario: str, source: str, name: str, found: Accuracy, nll: float) -> None:
        figures = found.value, found.low, found.high, found.chance, nll
        self.attacks.append(Attack(scenario, source, name, *figures))

    def seen_and_unseen(self, codes: np.ndarray, seen: np.ndarray) -> None:
        if seen.all():
            self.notes.append("All these groups were seen in fit. New ones usually leak more.")
        elif not seen.any():
            self.notes.append("No group here has a name that fit saw, so all count as new.")
        else:
            for scenario, part in (("groups seen in fit", seen), ("groups not seen in fit", ~seen)):
                self.across(scenario, codes, np.arange(len(codes)), "rows", keep=part)

    def across(
        self,
        scenario: str,
        codes: np.ndarray,
        units: np.ndarray,
        unit_name: str,
        keep: np.ndarray | None = None,
    ) -> None:
        """Add a scenario in which the attacker trains on some units and is scored on others."""
        rows = np.arange(len(codes)) if keep is None else np.flatnonzero(keep)
        n_units = np.bincount(np.unique(np.column_stack([codes, units])[rows], axis=0)[:, 0])
        rows = rows[n_units[codes[rows]] > 1]
        splits = [
            (rows[train], rows[test][np.isin(codes[rows[test]], codes[rows[train]])])
            for train, test in dealt_folds(units[rows], codes[rows], self.seed)
        ]
        splits = [(train, test) for train, test in splits if len(test) and np.ptp(codes[train])]
        if len({code for _, test in splits for code in codes[test]}) < 2:
            self.notes.append(
                f"Not measured: {scenario}. It needs two values with several {unit_name} each."
            )
        else:
            self.run(scenario, codes, splits, units=units)
