"""The attacks behind a report: what a real attacker might have, and want."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import entropy
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from .._base.wrapping import group_columns, group_step
from .._data.attributes import which_continuous
from .._data.tables import column_names, to_pandas
from .._data.targets import as_columns, declared, positions_in, row_codes, warn_if_misaligned
from .guesses import Attackers
from .matrix import as_matrix, label_matrix
from .report import FEATURES, LABEL, ON_UNSEEN, RAW, InvarianceReport
from .runs import Probe
from .sample import ProbedRows, quantities, read_groups, reusable
from .targets import Target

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
