"""The attacks behind a report: what a real attacker might have, and want."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import entropy, rankdata
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from .._base.routing import group_columns, group_step
from .._base.sklearn_api import GroupScorer
from .._data.attributes import which_continuous
from .._data.people import count_people, pairs
from .._data.tables import column_names, to_pandas
from .._data.targets import as_columns, declared, positions_in, row_codes, warn_if_misaligned
from .._stats.attackers import standardised
from .._warnings import warn_privacy
from .attacks import Attackers, Splits, dealt_folds, guess, recording_folds
from .report import (
    FEATURES,
    LABEL,
    ON_UNSEEN,
    RAW,
    SINGLE_ROW,
    Attack,
    InvarianceReport,
    balanced_accuracy,
    pooled_accuracy,
    r_squared,
)
from .sample import (
    ProbedRows,
    Target,
    as_matrix,
    group_column_of,
    label_matrix,
    quantities,
    read_groups,
    reusable,
)

# --- Run a scenario on every source, and collect the attacks.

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


# --- One number for invariance, and the scorer that gives it to a search.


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
    cv, groups = reusable(cv), read_groups(X, groups, transformer)
    chosen = quantities(groups, continuous, transformer)
    sample = ProbedRows.draw(X, groups, chosen, transformer, cv, max_rows, random_state)
    probe = Probe({FEATURES: sample.features}, Attackers(attackers, random_state, n_jobs, device))
    return probe.one_row(sample, cv)[0]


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
    rows_per_group = np.atleast_1d(rows_per_group).tolist()
    if not all(isinstance(size, int) and size > 0 for size in rows_per_group):
        raise ValueError(f"rows_per_group must hold positive integers, got {rows_per_group}.")
    cv, model = reusable(cv), group_step(transformer)
    groups = read_groups(X, groups, transformer)
    warn_if_misaligned(X, y, recordings)
    others = _read_attributes(X, attributes, len(groups))
    in_groups, in_others = _which_continuous(groups, others, continuous, transformer)
    sample = ProbedRows.draw(X, groups, in_groups, transformer, cv, max_rows, random_state)

    def probed(values: Any, name: str) -> pd.DataFrame:
        return as_columns(values, name, sample.n_rows, complete=False).iloc[sample.rows]

    probe = Probe({FEATURES: sample.features}, Attackers(attackers, random_state, n_jobs, device))
    if raw is not None or transformer is not None:
        table = sample.raw(raw, group_columns(transformer))
        probe.sources[RAW] = as_matrix(table, keep_sparse=True)
    kinds = None
    if y is not None:
        probe.sources[LABEL], kinds = label_matrix(probed(y, "y"))
    if kinds is not None and attackers is None:  # counting is the best attack on a few classes
        counting = {"counts": DecisionTreeClassifier(), "means": DecisionTreeRegressor()}
        probe.of_source[LABEL] = Attackers(counting, random_state)

    score, main = probe.one_row(sample, cv, rows_per_group)
    seen_groups = getattr(model, "groups_", ()) if seen_groups is None else seen_groups
    if len(seen_groups) and main.groups is not None and not getattr(model, "bin_edges_", None):
        seen = positions_in(declared(seen_groups, "seen_groups"), main.groups) >= 0
        probe.seen_and_unseen(main, seen[main.values])
    if recordings is not None:
        probe.across_recordings(main, row_codes(probed(recordings, "recordings")), kinds)
    person = row_codes(groups.iloc[sample.rows])
    for i, name in enumerate(others.columns):
        target = Target.read(name, others.iloc[:, [i]], in_others[i], f"attribute {name!r}")
        if missing := sample.n_rows - len(target.rows):
            probe.notes.append(f"{missing:,} rows with a missing {name!r} were left out.")
        target = target.among(sample.rows)
        probe.across(f"{name}{ON_UNSEEN}", target, person[target.rows], "groups")

    counts = np.unique(main.values, return_counts=True)[1]
    if (sample.features.max(0) - sample.features.min(0)).max() == 0:
        probe.notes.append("The features are constant: they hide the group and all else too.")
    if len(main.rows) < sample.n_rows:
        probe.notes.append(
            f"{len(main.rows):,} of {sample.n_rows:,} rows were probed: groups of one row "
            "are left out, and max_rows caps the others."
        )
    if np.median(counts) < 20 and not main.continuous:
        probe.notes.append("Most groups have under 20 rows here, which leaves the attackers weak.")
    report = InvarianceReport(
        score=score,
        attacks=tuple(probe.attacks),
        entropy=np.nan if main.continuous else float(entropy(counts)),
        n_rows=len(main.rows),
        n_groups=len(counts),
        notes=(*dict.fromkeys(probe.notes), _LOWER_BOUND),
    )
    if verbose:
        print(report)
    return report


def _read_attributes(X: Any, attributes: Any, n_rows: int) -> pd.DataFrame:
    if attributes is None:
        return pd.DataFrame()
    attributes = to_pandas(attributes)
    if isinstance(attributes, pd.Series):
        attributes = {attributes.name or "attribute": attributes}
    if not hasattr(attributes, "items"):
        raise ValueError("attributes must map names to values, such as {'gender': gender}.")
    columns = {}
    for name, values in attributes.items():
        warn_if_misaligned(X, values)
        frame = as_columns(values, f"attribute {name!r}", n_rows, complete=False)
        columns[name] = (
            frame.iloc[:, 0].array if frame.shape[1] == 1 else row_codes(frame).astype(str)
        )
    return pd.DataFrame(columns)


def _which_continuous(
    groups: pd.DataFrame, others: pd.DataFrame, continuous: Any, transformer: Any
) -> tuple[list[bool], list[bool]]:
    if isinstance(continuous, bool | np.bool_) or column_names(continuous) == ["auto"]:
        in_others = quantities(others, continuous, transformer, by_name=True)
        return quantities(groups, continuous, transformer), in_others
    both = pd.concat([groups.reset_index(drop=True), others], axis=1)
    chosen = which_continuous(both, continuous)
    return chosen[: groups.shape[1]], chosen[groups.shape[1] :]
