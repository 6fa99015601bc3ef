"""Measure how predictions differ between groups: gaps, rates, errors and a scorer."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_regressor

from .._base.routing import groups_in, setting_of, steps_of
from .._base.sklearn_api import GroupScorer
from .._data.inputs import Coded, Inputs, read_inputs
from .._data.people import group_indices
from .._data.tables import is_text
from .._data.targets import as_columns, encode_groups, is_fractional, positions_in
from .._stats.intervals import PeopleInCells
from .._stats.rates import CONSTRAINTS, Cells, Rates, compared_by, index_of
from .._warnings import warn_result

_MAX_COMPARISONS = 1_000_000_000

_MAX_COUNTS = 50_000_000
_DISTRIBUTION = "distribution"


def fairness_gap(
    y_true: Any,
    y_pred: Any,
    groups: Any,
    *,
    constraint: str = "demographic_parity",
    pos_label: Any = None,
    sample_weight: Any = None,
) -> float:
    """Return the largest difference between two groups in how often a class is predicted.

    With two classes these are fairlearn's ``demographic_parity_difference``,
    ``equalized_odds_difference`` and ``equal_opportunity_difference``, except that a group with
    no row of a true label, or no weight, is left out of that comparison with a warning. If no
    two groups can be compared, the gap is NaN.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n_samples,)
    groups : array-like of shape (n_samples,) or (n_samples, n_attributes)
    constraint : "demographic_parity", "equalized_odds", "equal_opportunity" or "distribution"
        Compare over all rows, among the rows of each true label, or in the recall of one label.
        "distribution" is for a regressor: the largest parity gap at any threshold on ``y_pred``,
        which is the Kolmogorov-Smirnov distance. ``y_true`` then plays no part.
    pos_label : label, optional
        The label for equal opportunity. Labels of 0 and 1 need none.
    sample_weight : array-like of shape (n_samples,), optional

    Examples
    --------
    >>> fairness_gap([0, 1, 0, 1], [1, 1, 0, 1], ["a", "a", "b", "b"])
    0.5
    """
    if constraint == _DISTRIBUTION:
        return distribution_gap(y_true, y_pred, groups, sample_weight)
    rates, index = _measure(y_true, y_pred, groups, constraint, pos_label, sample_weight)
    if np.isnan(rates.gap):
        warn_result(
            "No two groups have rows, with weight, that this constraint can compare, so the gap "
            "is NaN. Pass rows of each group and label."
        )
    elif not rates.size.all():
        empty = index[rates.size.swapaxes(1, 2).ravel() == 0].droplevel("predicted").unique()
        warn_result(
            f"The gap leaves out {len(empty):,} (true label, group) pairs that have no rows or no "
            f"weight, such as {empty.tolist()[0]}. With them it could be larger."
        )
    return rates.gap


def group_rates(
    y_true: Any,
    y_pred: Any,
    groups: Any,
    *,
    constraint: str = "demographic_parity",
    pos_label: Any = None,
    sample_weight: Any = None,
    confidence: float = 0.95,
    people: Any = None,
) -> pd.DataFrame:
    """Return the rates that `fairness_gap` compares, each with its interval.

    Weights count by their effective size. Without ``people``, rows are taken to be independent,
    and the intervals are Wilson's.

    Parameters
    ----------
    y_true, y_pred, groups, constraint, pos_label, sample_weight
        As in `fairness_gap`.
    confidence : float, default=0.95
    people : array-like of shape (n_samples,), optional
        Whose each row is. The rates stay the same, and their intervals then hold for new people.

    Returns
    -------
    DataFrame
        ``rate``, ``low``, ``high`` and ``effective_rows``, by true label, prediction and group.
        With ``people``, also ``effective_people``.

    Examples
    --------
    >>> group_rates([0, 1, 0, 1], [1, 1, 0, 1], ["a", "a", "b", "b"])["rate"].tolist()
    [1.0, 0.5]
    """
    check_confidence(confidence)
    rates, index = _measure(y_true, y_pred, groups, constraint, pos_label, sample_weight, people)
    return rates.table(index, confidence)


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
        of one has infinite intervals.

    Examples
    --------
    >>> group_errors([1, 2, 3, 4], [2, 4, 3, 3], ["a", "a", "b", "b"])["bias"].to_dict()
    {'a': 1.5, 'b': -0.5}
    """
    check_confidence(confidence)
    inputs, (group, names) = read_grouped(y_true, y_pred, groups, sample_weight, people)
    n_rows = inputs.n_rows
    residuals = _quantity(y_pred, "y_pred", n_rows) - _quantity(y_true, "y_true", n_rows)
    person = np.arange(n_rows) if inputs.people is None else inputs.people
    weight = np.ones(n_rows) if inputs.weight is None else inputs.weight
    jackknife = PeopleInCells.of(group, len(names), person, weight).jackknife(
        np.c_[residuals, abs(residuals)]
    )
    (bias, error), (low, high) = jackknife.mean.T, jackknife.interval(confidence)
    with np.errstate(all="ignore"):  # errors spread in proportion to their size
        worst = np.fmax(error * np.exp(high[:, 1] / error - 1), high[:, 1])
    columns = {"bias": bias, "bias_low": low[:, 0], "bias_high": high[:, 0]}
    columns |= {"error": error, "error_low": low[:, 1].clip(0), "error_high": worst}
    columns["effective_rows" if people is None else "effective_people"] = jackknife.count[:, 0]
    return pd.DataFrame(columns, pd.Index(list(names), name="group", tupleize_cols=False))


class FairnessScorer(GroupScorer):
    """Minus `fairness_gap`, for ``scoring={"fairness": FairnessScorer(), ...}``: more is better.

    It gets the groups from the estimator's ``group_column``, or else through metadata routing,
    which also brings the weights. Rows whose group is missing are left out.

    Parameters
    ----------
    constraint : str, optional
    pos_label : label, optional
        As in `fairness_gap`. The defaults are the estimator's own, or else that function's;
        for a regressor, "distribution".

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> X, y = [[0], [1], [1], [1]], [0, 1, 1, 1]
    >>> FairnessScorer()(DecisionTreeClassifier().fit(X, y), X, y, groups=["a", "a", "b", "b"])
    -0.5
    """

    def __init__(self, constraint: str | None = None, *, pos_label: Any = None) -> None:
        known = *CONSTRAINTS, _DISTRIBUTION
        if constraint is not None and constraint not in known:
            raise ValueError(f"constraint must be one of {known}, not {constraint!r}.")
        self.constraint, self.pos_label = constraint, pos_label

    def __call__(
        self, estimator: Any, X: Any, y: Any, *, groups: Any = None, sample_weight: Any = None
    ) -> float:
        column = groups_in(steps_of(estimator, fitted=True), X)
        given = X, y, groups if column is None else column, sample_weight
        inputs = read_inputs(*given, columns="FairnessScorer", needs=("groups",), complete=False)
        (codes, names), weight = inputs.coded_groups(), inputs.weight
        known, label = codes >= 0, self.pos_label
        regresses = hasattr(estimator, "__sklearn_tags__") and is_regressor(estimator)
        usual = _DISTRIBUTION if regresses else CONSTRAINTS[0]
        return -fairness_gap(
            np.asarray(y)[known],
            np.asarray(estimator.predict(X))[known],
            names[codes[known]],
            constraint=self.constraint or setting_of(estimator, "constraint", usual),
            pos_label=setting_of(estimator, "pos_label") if label is None else label,
            sample_weight=None if weight is None else weight[known],
        )

    def __repr__(self) -> str:
        return f"FairnessScorer({self.constraint!r}, pos_label={self.pos_label!r})"


def _measure(
    y_true: Any,
    y_pred: Any,
    groups: Any,
    constraint: str,
    pos_label: Any,
    sample_weight: Any,
    people: Any = None,
) -> tuple[Rates, pd.MultiIndex]:
    n_rows = len(y_pred)
    truth, labels = encode_groups(y_true, n_rows, "y_true", check=False)
    predicted, predicted_labels = encode_groups(y_pred, n_rows, "y_pred", check=False)
    if is_fractional(predicted_labels) or np.ndim(y_pred) > 1:
        raise ValueError(
            "y_pred must hold one predicted class for each row, not scores. For a regressor, "
            f"call group_errors, or fairness_gap with constraint={_DISTRIBUTION!r}."
        )
    inputs, (group, names) = read_grouped(y_true, y_pred, groups, sample_weight, people)
    if constraint != "equal_opportunity":
        pos_label = None
    if constraint == "demographic_parity":  # y_true plays no part
        truth, labels = predicted, predicted_labels

    distinct = dict.fromkeys([*labels.tolist(), *predicted_labels.tolist()])
    if (
        constraint == "equal_opportunity"
        and len(distinct) == len(labels) + len(predicted_labels) > 2
    ):
        raise ValueError(
            f"y_true holds {labels[:5].tolist()} and y_pred {predicted_labels[:5].tolist()}, which "
            "have no label in common. Pass both in the same form."
        )
    if len(distinct) == 1:  # the rows may lack the label that matters
        distinct |= dict.fromkeys([0, 1] if pos_label is None and set(distinct) < {0, 1} else [])
        distinct |= dict.fromkeys([] if pos_label is None else [pos_label])
    classes = encode_groups(pd.Series(list(distinct), dtype=object), len(distinct), check=False)[1]
    strata, compared = compared_by(constraint, classes, pos_label)
    if (strata.max() + 1) * len(names) * len(classes) > _MAX_COUNTS:
        raise ValueError(
            f"{len(classes):,} labels and {len(names):,} groups give more than {_MAX_COUNTS:,} "
            "rates. If y_true is a quantity, bin it; otherwise merge groups."
        )
    if constraint == "equalized_odds":  # a class that is only ever predicted has no true rows
        true = positions_in(labels, classes) >= 0
        strata = np.where(true, true.cumsum() - 1, -1)
    truth, predicted = (
        positions_in(classes, labels)[truth],
        positions_in(classes, predicted_labels)[predicted],
    )
    cells = Cells.of(strata, compared, truth, group, len(names), inputs.weight, None, inputs.people)
    if cells.people is not None and len(cells.people.cell) * len(compared) > _MAX_COUNTS:
        raise ValueError(
            f"{len(classes):,} labels give these people more than {_MAX_COUNTS:,} rates of their "
            "own. Merge labels, or pass some of the people."
        )
    return cells.rates(predicted), index_of(strata, compared, classes, names)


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
    members = [rows for rows in group_indices(group) if weight[rows].any()]
    if len(members) < len(names):
        warn_result(f"The gap leaves out {len(names) - len(members):,} groups that have no weight.")
    lowest, highest = np.ones(len(levels)), np.zeros(len(levels))
    for rows in members:
        below = np.bincount(level[rows], weight[rows], len(levels)).cumsum()
        lowest, highest = (
            np.minimum(lowest, below / below[-1]),
            np.maximum(highest, below / below[-1]),
        )
    return float((highest - lowest).max()) if len(members) > 1 else np.nan


def _quantity(values: Any, name: str, n_rows: int) -> np.ndarray:
    frame = as_columns(values, name, n_rows)
    if frame.shape[1] != 1 or is_text(frame.iloc[:, 0]):
        raise ValueError(
            f"{name} must hold one number for each row. Measure several targets one at a time, "
            "and classes with group_rates."
        )
    return frame.to_numpy(dtype=np.float64)[:, 0]


def read_grouped(
    y_true: Any, y_pred: Any, groups: Any, sample_weight: Any, people: Any = None
) -> tuple[Inputs, Coded]:
    """Return the inputs, and the groups of all rows, also of those that have no weight."""
    inputs = read_inputs(y_pred, y_true, groups, sample_weight, people, columns="The measure")
    group = Coded(*encode_groups(groups, inputs.n_rows))
    if not group.codes.any():
        raise ValueError("The rows hold one group, so there is no gap to measure. Pass several.")
    return inputs, group


def check_confidence(confidence: float) -> None:
    if not 0 < confidence < 1:
        raise ValueError(f"confidence must lie between 0 and 1, not {confidence!r}.")
