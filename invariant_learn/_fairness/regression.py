"""How a regressor's errors and predictions differ between groups."""

from typing import Any

import numpy as np
import pandas as pd

from .._base.warnings import warn_result
from .._data.people import cells
from .._data.tables import is_text
from .._data.targets import as_columns
from .._stats.means import PeopleInCells
from .grouped import check_confidence, read_grouped

_MAX_COMPARISONS = 1_000_000_000


def _quantity(values: Any, name: str, n_rows: int) -> np.ndarray:
    frame = as_columns(values, name, n_rows)
    if frame.shape[1] != 1 or is_text(frame.iloc[:, 0]):
        raise ValueError(
            f"{name} must hold one number for each row. Measure several targets one at a time, "
            "and classes with group_rates."
        )
    return frame.to_numpy(dtype=np.float64)[:, 0]


def distribution_gap(y_true: Any, y_pred: Any, groups: Any, sample_weight: Any) -> float:
    """Return the largest Kolmogorov-Smirnov distance between two groups' predictions."""
    inputs, (group, names) = read_grouped(y_true, y_pred, groups, sample_weight)
    levels, level = np.unique(_quantity(y_pred, "y_pred", inputs.n_rows), return_inverse=True)
    if len(names) * len(levels) > _MAX_COMPARISONS:
        raise ValueError(
            f"{len(names):,} groups x {len(levels):,} different predictions is more than "
            f"{_MAX_COMPARISONS:,}. Merge groups, or round the predictions."
        )
    weight = np.ones(inputs.n_rows) if inputs.weight is None else inputs.weight
    members = [rows for rows in cells(group) if weight[rows].any()]
    if len(members) < len(names):
        warn_result(f"The gap leaves out {len(names) - len(members):,} groups that have no weight.")
    least, most = np.ones(len(levels)), np.zeros(len(levels))
    for rows in members:
        below = np.bincount(level[rows], weight[rows], len(levels)).cumsum()
        least, most = np.minimum(least, below / below[-1]), np.maximum(most, below / below[-1])
    return float((most - least).max()) if len(members) > 1 else np.nan


def group_errors(
    y_true: Any,
    y_pred: Any,
    groups: Any,
    *,
    sample_weight: Any = None,
    confidence: float = 0.95,
    people: Any = None,
) -> pd.DataFrame:
    """Return a regressor's bias and mean absolute error in each group, with their intervals.

    For the gap between the predictions, call `fairness_gap` with ``constraint="distribution"``.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n_samples,)
    groups, sample_weight, confidence, people
        As in `group_rates`. Without ``people``, rows are taken to be independent.

    Returns
    -------
    DataFrame
        By group: ``bias``, the mean of ``y_pred - y_true``, and ``error``, each with a ``_low``
        and a ``_high``; and ``effective_people``, or without people ``effective_rows``. A group
        of one has intervals without end.

    Examples
    --------
    >>> group_errors([1, 2, 3, 4], [2, 4, 3, 3], ["a", "a", "b", "b"])["bias"].to_dict()
    {'a': 1.5, 'b': -0.5}
    """
    check_confidence(confidence)
    inputs, (group, names) = read_grouped(y_true, y_pred, groups, sample_weight, people)
    n_rows = inputs.n_rows
    miss = _quantity(y_pred, "y_pred", n_rows) - _quantity(y_true, "y_true", n_rows)
    person = np.arange(n_rows) if inputs.people is None else inputs.people
    weight = np.ones(n_rows) if inputs.weight is None else inputs.weight
    found = PeopleInCells.of(group, len(names), person, weight).jackknife(np.c_[miss, abs(miss)])
    (bias, error), (low, high) = found.mean.T, found.interval(confidence)
    with np.errstate(all="ignore"):  # errors spread in proportion to their size
        worst = np.fmax(error * np.exp(high[:, 1] / error - 1), high[:, 1])
    columns = {"bias": bias, "bias_low": low[:, 0], "bias_high": high[:, 0]}
    columns |= {"error": error, "error_low": low[:, 1].clip(0), "error_high": worst}
    columns["effective_rows" if people is None else "effective_people"] = found.count[:, 0]
    return pd.DataFrame(columns, pd.Index(list(names), name="group", tupleize_cols=False))
