"""From what the user passed to checked, coded rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import get_routing_for_object

from .._base.warnings import warn_result
from .._data.copies import find_units
from .._data.folds import deal, splits_of
from .._data.tables import Table
from .._data.targets import (
    MISSING_GROUPS,
    check_weights,
    encode_groups,
    encode_labels,
    recode,
    warn_if_misaligned,
)
from .measures import known_groups


@dataclass(frozen=True)
class Sample:
    """Every row's codes. A group of -1 is not known."""

    y: np.ndarray
    classes: np.ndarray
    group: np.ndarray
    groups: np.ndarray
    weight: np.ndarray | None
    unit: np.ndarray

    @classmethod
    def read(
        cls, X: Table, y: Any, groups: Any, sample_weight: Any, classes: Any, owner: str
    ) -> "Sample":
        """Check the rows. ``classes`` are those of a model that is already fitted, or None."""
        n_rows = X.shape[0]
        if y is None:
            raise ValueError(f"{owner} requires y to be passed, but the target y is None.")
        warn_if_misaligned(X, y, groups, sample_weight)
        codes, found = encode_labels(y, n_rows)
        if classes is not None:
            if unknown := set(found.tolist()) - set(np.asarray(classes).tolist()):
                raise ValueError(
                    f"y holds {list(unknown)[:5]}, and the fitted estimator's classes are "
                    f"{np.asarray(classes)[:20].tolist()}. Pass labels like those that it learned."
                )
            codes, found = recode(codes, found, np.asarray(classes), "y"), np.asarray(classes)
        weight = check_weights(sample_weight, n_rows)
        counted = np.ones(n_rows, dtype=bool) if weight is None else weight > 0
        if len(np.unique(codes[counted])) < 2:
            raise ValueError("y holds one class, so there is nothing to decide. Pass several.")
        if groups is None:
            advice = MISSING_GROUPS.format(name=owner)
            raise ValueError(advice.replace("would remove nothing", "cannot compare them"))
        group, names = _partly_known(groups, counted)
        unit = np.full(n_rows, -1)
        outcome = codes.astype(np.int64) * (len(names) + 1) + group + 1
        unit[counted] = find_units(X if counted.all() else X[counted], outcome[counted])
        return cls(codes, found, group, names, weight, unit)

    def folds(self, cv: Any, X: Any, random: np.random.RandomState) -> np.ndarray:
        """Return each row's fold, numbered without holes. A row of no weight is in none: -1."""
        counted, fold = self.unit >= 0, np.full(len(self.y), -1)
        unit, y = self.unit[counted], self.y[counted]
        if cv is None or isinstance(cv, int | np.integer):
            outcome = y.astype(np.int64) * (len(self.groups) + 1) + self.group[counted]
            found = deal(outcome, int(cv or 5), random, unit)
        else:
            if get_routing_for_object(check_cv(cv)).consumes("split", ["groups"]):
                raise ValueError(
                    f"cv={cv!r} needs groups to split by, and those of fit are the ones to treat "
                    "alike. Pass its splits: cv=list(splitter.split(X, y, person))."
                )
            tests = [test for _, test in splits_of(check_cv(cv), X, self.y, None)]
            if not np.array_equal(np.sort(np.concatenate(tests)), np.arange(len(fold))):
                raise ValueError("cv must test every row exactly once, as KFold does.")
            for k, test in enumerate(tests):
                fold[test] = k
            found = fold[counted][np.unique(unit, return_index=True)[1]][unit]
        fold[~counted] = -1
        fold[counted] = np.unique(found, return_inverse=True)[1]
        for k in range(fold.max() + 1):
            rest = counted & (fold != k)
            if len(np.unique(self.y[rest])) < 2 or not (self.group[rest] >= 0).any():
                raise ValueError(
                    f"Without one of the folds, the {unit.max() + 1:,} distinct rows hold one "
                    "class or no known group. Pass more rows of the rarer class, or another cv."
                )
        if any(_uneven(codes, fold) for codes in (self.y, self.group)):
            warn_result(
                "Some classes or groups lie mostly in one fold of cv, so the folds' models are "
                "unlike the final one, and gap_ and its interval cannot be believed. Use cv=5, or "
                "shuffle the rows."
            )
        return fold


def _uneven(codes: np.ndarray, fold: np.ndarray) -> bool:
    """Say whether leaving out some fold changes the share of a common value by a quarter."""
    kept = (codes >= 0) & (fold >= 0)
    counts = pd.crosstab(fold[kept], codes[kept]).to_numpy()
    total = counts.sum(0)
    expected = np.outer(counts.sum() - counts.sum(1), total / counts.sum())
    lacking = expected - (total - counts)
    return bool(((lacking > expected / 4) & (lacking > 3 * np.sqrt(total))).any())


def _partly_known(groups: Any, counted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Code the groups of the counted rows, with -1 where any column of them is missing."""
    known, frame = known_groups(groups, len(counted))
    known = known & counted
    group, names = np.full(len(counted), -1), np.empty(0)
    if known.any():
        group[known], names = encode_groups(frame[known], known.sum())
    if len(names) < 2:
        raise ValueError(
            f"The {known.sum():,} rows that have a group and a weight hold {len(names)} group(s), "
            "so there is no gap to measure. Pass several."
        )
    return group, names
