"""Gaps between the groups' rates of prediction."""

from typing import Any

import numpy as np

from .._inputs.targets import check_weights, encode_groups, is_fractional, warn_if_misaligned

CONSTRAINTS = ("demographic_parity", "equalized_odds")


def fairness_gap(
    y_true: Any,
    y_pred: Any,
    groups: Any,
    *,
    constraint: str = "demographic_parity",
    sample_weight: Any = None,
) -> float:
    """Return the largest difference between two groups in how often a class is predicted.

    With two classes these are fairlearn's ``demographic_parity_difference`` and
    ``equalized_odds_difference``, except that a group with no row of a true label is left
    out of that label's comparison.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n_samples,)
    groups : array-like of shape (n_samples,) or (n_samples, n_attributes)
    constraint : "demographic_parity" or "equalized_odds"
        Compare over all rows, or among the rows of each true label.
    sample_weight : array-like of shape (n_samples,), optional

    Examples
    --------
    >>> fairness_gap([0, 1, 0, 1], [1, 1, 0, 1], ["a", "a", "b", "b"])
    0.5
    """
    if constraint not in CONSTRAINTS:
        raise ValueError(f"constraint must be one of {CONSTRAINTS}, not {constraint!r}.")
    n_rows = len(y_pred)
    truth = encode_groups(y_true, n_rows, "y_true", check=False)[0]
    predicted, classes = encode_groups(y_pred, n_rows, "y_pred", check=False)
    if is_fractional(classes) or np.ndim(y_pred) > 1:
        raise ValueError("y_pred must hold one predicted class for each row, not scores.")
    warn_if_misaligned(y_true, y_pred, groups, sample_weight)
    group = encode_groups(groups, n_rows)[0]
    if not group.any():
        raise ValueError("The rows hold one group, so there is no gap to measure. Pass several.")
    return gap_of_codes(truth, predicted, group, check_weights(sample_weight, n_rows), constraint)


def gap_of_codes(
    truth: np.ndarray,
    predicted: np.ndarray,
    group: np.ndarray,
    weight: np.ndarray | None,
    constraint: str,
) -> float:
    """Return `fairness_gap` for inputs that are checked integer codes."""
    cells = (truth if constraint == "equalized_odds" else 0 * truth), group, predicted
    counts = np.zeros([codes.max() + 1 for codes in cells])
    np.add.at(counts, cells, 1 if weight is None else weight)
    totals = counts.sum(2, keepdims=True)
    rates, present = counts / np.where(totals > 0, totals, 1), totals > 0
    gaps = rates.max(1, where=present, initial=0) - rates.min(1, where=present, initial=1)
    return float(gaps.max())
