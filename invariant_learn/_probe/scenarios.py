"""`invariance_score` and `invariance_report`, and the attack scenarios that they run.

A scenario is what an attacker has and wants: one row or several, groups that the model was fitted
on or new ones, other recordings, another attribute. A `Probe` runs each scenario on every source
(the features, the raw input, the label alone) and collects the attacks. The score is the
one-row scenario on the features.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import entropy
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from .._base.routing import group_columns, group_step
from .._base.sklearn_api import GroupScorer
from .._data.attributes import which_continuous
from .._data.people import count_people, pairs
from .._data.tables import column_names, to_pandas
from .._data.targets import as_columns, check_aligned, declared, positions_in, row_codes
from .._stats.attackers import standardised
from .._warnings import warn_privacy
from .attacks import Attackers, balanced_accuracy, pooled_accuracy, r_squared, run_attackers
from .report import FEATURES, LABEL, ON_UNSEEN, RAW, SINGLE_ROW, Attack, InvarianceReport
from .sample import (
    ProbedRows,
    Splits,
    Target,
    as_matrix,
    continuous_columns,
    group_column_of,
    label_matrix,
    read_groups,
    recording_folds,
    reusable_cv,
    stratified_folds,
)

_FEW_ROWS = 20  # of a group: with fewer, the attackers have little to learn from
_MANY_VALUES = 10  # groups that are this many numbers may really be a quantity
_LOWER_BOUND = (
    "These accuracies are a lower bound on the leak. A better attacker, or one with more "
    "rows, may find more."
)


def invariance_score(
    X: Any,
    groups: Any = None,
    *,
    transformer: Any = None,
    attackers: Any = None,
    cv: Any = None,
    max_rows: int | None = 10_000,
    random_state: int = 0,
    continuous: Any = "auto",
    n_jobs: int | None = None,
    device: Any = "auto",
) -> float:
    """Return how well features hide the groups: 1 - (accuracy - chance) / (1 - chance).

    The accuracy is the best balanced accuracy of fresh attackers, on standardised features,
    on rows that they did not train on. The score is clipped to [0, 1]. It is an upper
    bound on invariance: a better attacker, or one with more rows, may find more.
    For a continuous attribute it is 1 - R2 of the best regressor. For several attributes it
    is the lowest score among each of them and their combinations.

    Parameters
    ----------
    X : array-like or DataFrame
        The features, or the input of ``transformer``. Use rows that it was not fitted on.
    groups : array-like of shape (n_samples,) or (n_samples, n_attributes)
        If ``transformer`` has a ``group_column`` that X holds, that is used instead. Rows
        where it is missing are left out, with a warning.
    transformer : fitted transformer, pipeline or search, optional
        A pipeline that ends in a classifier with no ``transform`` is probed before it.
    attackers : classifier, or list or dict of classifiers, optional
        In place of the linear, MLP, nearest-neighbour and tree attackers. They are cloned.
        A continuous attribute is attacked by the regressors among them.
    cv : int, splitter or iterable of splits, optional
        The default is three folds, stratified by group.
    max_rows : int or None, default=10_000
        Larger inputs are subsampled: first rows, down to 30 of a group, and then groups.
    random_state : int, default=0
    continuous : "auto", bool, or column names, default="auto"
        Which attributes are quantities. "auto" picks those that ``transformer`` was fitted on
        as such, and numbers that are too varied to be categories.
    n_jobs : int, optional
        Worker processes, over which the splits are shared. The result is the same.
    device : str or torch.device, default="auto"
        Where the MLP trains. "auto" uses CUDA when it is there.

    Returns
    -------
    float

    Examples
    --------
    >>> import numpy as np
    >>> groups = np.arange(60) % 3
    >>> invariance_score(1e-9 * groups[:, None], groups)
    0.0
    """
    cv, groups = reusable_cv(cv), read_groups(X, groups, transformer)
    is_continuous = continuous_columns(groups, continuous, transformer)
    sample = ProbedRows.draw(X, groups, is_continuous, transformer, cv, max_rows, random_state)
    probe = Probe({FEATURES: sample.features}, Attackers(attackers, random_state, n_jobs, device))
    return probe.attack_single_rows(sample, cv)[0]


class InvarianceScorer(GroupScorer):
    """`invariance_score` as a scorer, for ``scoring={"invariance": InvarianceScorer(), ...}``.

    It gets the groups from the estimator's ``group_column``, or else through metadata routing.
    Each test fold must hold several groups, which rules out ``LeaveOneGroupOut``.

    Parameters
    ----------
    **options
        Keywords for `invariance_score`.
    """

    def __init__(self, **options: Any) -> None:
        self.options = options

    def __call__(self, estimator: Any, X: Any, y: Any = None, *, groups: Any = None) -> float:
        column = group_column_of(X, estimator)  # as in fit: routed groups are then the splitter's
        groups = groups if column is None else column
        return invariance_score(X, groups, transformer=estimator, **self.options)

    def __repr__(self) -> str:
        return f"InvarianceScorer({', '.join(f'{k}={v!r}' for k, v in self.options.items())})"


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
    continuous: Any = "auto",
    n_jobs: int | None = None,
    device: Any = "auto",
) -> InvarianceReport:
    """Print and return what attackers learn from features, beside the raw input and the label.

    Parameters
    ----------
    X, groups, transformer, attackers, cv, max_rows, random_state, n_jobs, device
        As for `invariance_score`. ``cv`` applies to the scenarios over all rows.
    y : array-like, optional
        Labels or targets. Features that keep the label give away at least what it does.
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
        not seen, so that recognising a person does not count. Missing values are left out.
    verbose : bool, default=True
        Print the report.
    continuous : "auto", bool, or names, default="auto"
        As for `invariance_score`, over the columns of ``groups`` and ``attributes`` together.

    Returns
    -------
    InvarianceReport
    """
    bag_sizes = np.atleast_1d(rows_per_group).tolist()
    if not all(isinstance(size, int) and size > 0 for size in bag_sizes):
        raise ValueError(f"rows_per_group must hold positive integers, got {bag_sizes}.")
    cv, model = reusable_cv(cv), group_step(transformer)
    groups = read_groups(X, groups, transformer)
    check_aligned(X, y, recordings)
    attributes = _read_attributes(X, attributes, len(groups))
    continuous_groups, continuous_attributes = _which_continuous(
        groups, attributes, continuous, transformer
    )
    sample = ProbedRows.draw(X, groups, continuous_groups, transformer, cv, max_rows, random_state)

    def on_probed_rows(values: Any, name: str) -> pd.DataFrame:
        return as_columns(values, name, sample.n_rows, complete=False).iloc[sample.rows]

    probe = Probe({FEATURES: sample.features}, Attackers(attackers, random_state, n_jobs, device))
    if raw is not None or transformer is not None:
        table = sample.raw(raw, group_columns(transformer))
        probe.sources[RAW] = as_matrix(table, keep_sparse=True)
    labels = None
    if y is not None:
        probe.sources[LABEL], labels = label_matrix(on_probed_rows(y, "y"))
    if labels is not None and attackers is None:  # counting is the best attack on a few classes
        counting = {"counts": DecisionTreeClassifier(), "means": DecisionTreeRegressor()}
        probe.attackers_of_source[LABEL] = Attackers(counting, random_state, device="cpu")

    score, target = probe.attack_single_rows(sample, cv, bag_sizes)
    seen_groups = getattr(model, "groups_", ()) if seen_groups is None else seen_groups
    if len(seen_groups) and target.groups is not None and not getattr(model, "bin_edges_", None):
        is_seen = positions_in(declared(seen_groups, "seen_groups"), target.groups) >= 0
        probe.attack_seen_and_unseen(target, is_seen[target.values])
    if recordings is not None:
        sessions = row_codes(on_probed_rows(recordings, "recordings"))
        probe.attack_across_recordings(target, sessions, labels)
    people = row_codes(groups.iloc[sample.rows])
    for i, name in enumerate(attributes.columns):
        column, title = attributes.iloc[:, [i]], f"attribute {name!r}"
        attribute = Target.read(name, column, continuous_attributes[i], title)
        if n_missing := sample.n_rows - len(attribute.rows):
            probe.notes.append(f"{n_missing:,} rows with a missing {name!r} were left out.")
        attribute = attribute.reindexed(sample.rows)
        probe.attack_across(f"{name}{ON_UNSEEN}", attribute, people[attribute.rows], "groups")

    counts = np.unique(target.values, return_counts=True)[1]
    notes = *probe.notes, *_sample_notes(sample, target, counts), _LOWER_BOUND
    report = InvarianceReport(
        score=score,
        attacks=tuple(probe.attacks),
        entropy=np.nan if target.continuous else float(entropy(counts)),
        n_rows=len(target.rows),
        n_groups=len(counts),
        notes=tuple(dict.fromkeys(notes)),
    )
    if verbose:
        print(report)
    return report


@dataclass
class Probe:
    """Runs scenarios, and collects their ``attacks`` and ``notes`` for the report.

    ``sources`` are the tables that attackers see, by name, with a row for each probed row.
    ``attackers_of_source`` replaces the ``attackers`` for a source where simpler ones will do.
    """

    sources: dict[str, Any]
    attackers: Attackers
    attackers_of_source: dict[str, Attackers] = field(default_factory=dict)
    attacks: list[Attack] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def seed(self) -> int:
        return self.attackers.seed

    def attack(
        self,
        scenario: str,
        target: Target,
        splits: Splits,
        bag_sizes: Sequence[int] = (),
        units: np.ndarray | None = None,
    ) -> float:
        """Run one scenario on every source, and return the invariance of the features in it.

        Each of the ``bag_sizes`` adds a scenario that pools so many rows of one group. Rows of one
        of the ``units`` count as one trial in the intervals.
        """
        units = np.arange(len(target.rows)) if units is None else units
        attacks = []
        for source, table in self.sources.items():
            attackers = self.attackers_of_source.get(source, self.attackers)
            X = table[target.rows]
            guesses = run_attackers(X, target.values, target.continuous, splits, attackers)
            for name, (rows, truth, answers, nll) in guesses.items():
                if target.continuous:
                    r2 = r_squared(truth, answers, units[rows])
                    attacks.append(Attack(scenario, source, name, *r2, nll, "R2"))
                    continue
                accuracy = balanced_accuracy(truth, answers, units[rows])
                attacks.append(Attack(scenario, source, name, *accuracy, nll))
                for size in sorted(set(bag_sizes) - {1}):
                    if pooled := pooled_accuracy(rows, truth, answers, size, self.seed):
                        title = f"{size} rows of one group"
                        attacks.append(Attack(title, source, name, *pooled, np.nan))
                    else:
                        self.notes.append(
                            f"Not measured: {size} rows. Too few groups have as many."
                        )
        self.attacks += attacks
        on_features = [a for a in attacks if (a.scenario, a.source) == (scenario, FEATURES)]
        best = max(on_features, key=lambda attack: attack.accuracy)
        if best.high < best.chance and not target.continuous:
            self.notes.append(
                f"Below chance: {scenario}. That means that the rows learned from and the rows "
                "scored differ in some other way, not that the group is hidden."
            )
        return float(np.clip(1 - (best.accuracy - best.chance) / (1 - best.chance), 0, 1))

    def attack_single_rows(
        self, sample: ProbedRows, cv: Any, bag_sizes: Sequence[int] = ()
    ) -> tuple[float, Target]:
        """Attack each target from one row. Return the lowest invariance, and the main target.

        The main target is the one that the report calls "one row". With several attributes that
        is their combination or, if they have none, the one that leaks most.
        """
        scores, caveats = [], list(sample.caveats)
        several = len(sample.targets) > 1
        for target in sample.targets:
            splits = sample.splits(target, cv, self.seed)
            if several and target.name is not None:
                scores.append(self.attack(f"{target.name}, from one row", target, splits))
            else:
                scores.append(self.attack(SINGLE_ROW, target, splits, bag_sizes))
            if _order_leaks(sample.features, target, splits, scores[-1]):
                title = f"{target.name or 'the attribute'}, as a quantity"
                ranks = replace(target, values=target.ranks, groups=None)
                scores[-1] = min(scores[-1], self.attack(title, ranks, splits))
                self.notes.append(
                    "The attribute's values are numbers, and the features give away their order "
                    f'far better than the exact value. So the score is that of "{title}".'
                )
        if min(scores) > 0.5 and sample.too_rare:
            raise ValueError(
                "Most rows are in groups of under five rows, which an attacker can hardly learn, "
                "so the leak cannot be measured. Pass more rows of each group, merge rare values, "
                "or set continuous=True if the attribute is a quantity."
            )
        n_rows, n_columns = sample.features.shape
        if self.attackers.estimators is not None and n_columns > n_rows / 2:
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
        on_worst = [a for a in self.attacks if a.scenario == f"{worst.name}, from one row"]
        self.attacks[:0] = [replace(attack, scenario=SINGLE_ROW) for attack in on_worst]
        return min(scores), worst

    def attack_seen_and_unseen(self, target: Target, is_seen: np.ndarray) -> None:
        """Attack the rows of groups that the model was fitted on, and the others, separately."""
        if is_seen.all():
            self.notes.append("All these groups were seen in fit. New ones usually leak more.")
        elif not is_seen.any():
            self.notes.append("No group here has a name that fit saw, so all count as new.")
        else:
            parts = {"groups seen in fit": is_seen, "groups not seen in fit": ~is_seen}
            for scenario, rows in parts.items():
                self.attack_across(scenario, target.select(rows), np.flatnonzero(rows), "rows")

    def attack_across_recordings(
        self, target: Target, recordings: np.ndarray, labels: np.ndarray | None
    ) -> None:
        """Train and score on different recordings, which may be numbered within each group."""
        scenario, recordings = "other recordings", recordings[target.rows]
        if target.continuous:
            return self.attack_across(scenario, target, recordings, "recordings")

        def make_folds(kept: Target, units: np.ndarray) -> Splits:
            X = standardised(self.sources[FEATURES], kept.rows, kept.rows)[0]
            kept_labels = None if labels is None else labels[kept.rows]
            return recording_folds(units, kept.values, kept_labels, X, self.seed)

        units = pairs(target.values, recordings)
        self.attack_across(scenario, target, units, "recordings", make_folds)

    def attack_across(
        self,
        scenario: str,
        target: Target,
        units: np.ndarray,
        unit_name: str,
        make_folds: Callable[[Target, np.ndarray], Splits] | None = None,
    ) -> None:
        """Train attackers on some units, such as people or recordings, and score them on others."""
        if not target.continuous:  # a value needs one unit to learn from, and one to score
            keep = count_people(target.values, units)[target.values] > 1
            target, units = target.select(keep), units[keep]
            if target.ordered and keep.mean() < 0.9 and unit_name == "groups":
                self.notes.append(
                    f"{scenario}: {np.sum(~keep):,} rows were left out, since only one "
                    "group has their value. If it is a quantity, name it in continuous."
                )
        splits: Splits = []
        if len(units) and make_folds:
            splits = make_folds(target, units)
        elif len(units):
            splits = stratified_folds(units, target.strata, self.seed)
        values = target.values
        if not target.continuous:
            splits = [(train, test[np.isin(values[test], values[train])]) for train, test in splits]
        splits = [
            (train, test) for train, test in splits if len(test) and len(set(values[train])) > 1
        ]
        if len({value for _, test in splits for value in values[test]}) < 2:
            self.notes.append(
                f"Not measured: {scenario}. It needs two values with several {unit_name} each."
            )
            return
        self.attack(scenario, target, splits, units=units)


def _order_leaks(features: Any, target: Target, splits: Splits, score: float) -> bool:
    """Say whether numbers that look hidden as groups, such as ages, leak as a quantity."""
    if not target.ordered or len(np.unique(target.values)) < _MANY_VALUES or score <= 0.3:
        return False
    neighbours = KNeighborsRegressor(min(10, len(target.values) // 2))
    regressors = Attackers([Ridge(), neighbours], device="cpu")
    guesses = run_attackers(features[target.rows], target.ranks, True, splits, regressors)
    r2 = max(r2_score(guess.truth, guess.answers) for guess in guesses.values())
    return r2 > 1 - score + 0.2  # clearly more than the leak that was found


def _sample_notes(sample: ProbedRows, target: Target, group_sizes: np.ndarray) -> list[str]:
    """Return what a reader of the report should know about the rows that were probed."""
    notes = []
    if (sample.features.max(0) - sample.features.min(0)).max() == 0:
        notes.append("The features are constant: they hide the group and all else too.")
    if len(target.rows) < sample.n_rows:
        notes.append(
            f"{len(target.rows):,} of {sample.n_rows:,} rows were probed: groups of one row "
            "are left out, and max_rows caps the others."
        )
    if np.median(group_sizes) < _FEW_ROWS and not target.continuous:
        notes.append(
            f"Most groups have under {_FEW_ROWS} rows here, which leaves the attackers weak."
        )
    return notes


def _read_attributes(X: Any, attributes: Any, n_rows: int) -> pd.DataFrame:
    """Return the report's ``attributes`` as a table with one column for each."""
    if attributes is None:
        return pd.DataFrame()
    attributes = to_pandas(attributes)
    if isinstance(attributes, pd.Series):
        attributes = {attributes.name or "attribute": attributes}
    if not hasattr(attributes, "items"):
        raise ValueError("attributes must map names to values, such as {'gender': gender}.")
    columns = {}
    for name, values in attributes.items():
        check_aligned(X, values)
        frame = as_columns(values, f"attribute {name!r}", n_rows, complete=False)
        columns[name] = (
            frame.iloc[:, 0].array if frame.shape[1] == 1 else row_codes(frame).astype(str)
        )
    return pd.DataFrame(columns)


def _which_continuous(
    groups: pd.DataFrame, attributes: pd.DataFrame, continuous: Any, transformer: Any
) -> tuple[list[bool], list[bool]]:
    """Say which columns of each table are quantities. ``continuous`` may name some of either."""
    if isinstance(continuous, bool | np.bool_) or column_names(continuous) == ["auto"]:
        in_attributes = continuous_columns(attributes, continuous, transformer, by_name=True)
        return continuous_columns(groups, continuous, transformer), in_attributes
    both = pd.concat([groups.reset_index(drop=True), attributes], axis=1)
    is_continuous = which_continuous(both, continuous)
    return is_continuous[: groups.shape[1]], is_continuous[groups.shape[1] :]
