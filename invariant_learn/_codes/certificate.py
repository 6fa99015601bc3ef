"""An upper bound on the accuracy of every attacker who sees one discrete code.

With few distinct codes the best attacker is a lookup table from code to group, so counting gives
its accuracy, and a binomial confidence limit turns that into a bound.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.stats.contingency import crosstab

from .._data.targets import as_columns, check_aligned, encode_groups, row_codes
from .._stats.intervals import clopper_pearson
from .._warnings import warn_data


@dataclass(frozen=True, repr=False)
class Certificate:
    """A bound on the accuracy of any attacker who sees one released row.

    It holds for rows drawn independently, as these were, from these groups. It says nothing
    about other people, or about several rows known to come from one person.

    Attributes
    ----------
    bound : float
        With the stated confidence, no attacker's plain accuracy exceeds this.
    chance : float
        The accuracy of always naming the commonest group.
    observed : float
        The accuracy on these rows of naming each code's commonest group.
    confidence : float
    n_rows, n_codes, n_groups : int
    label_observed, label_bound : float or None
        ``observed`` and ``bound`` for a release of the label alone, if ``y`` was given. Codes
        that keep the label cannot do better.
    about : str
        Whom the bound is about, which is always "these people".
    """

    about: ClassVar[str] = "these people"
    bound: float
    chance: float
    observed: float
    confidence: float
    n_rows: int
    n_codes: int
    n_groups: int
    label_observed: float | None = None
    label_bound: float | None = None

    def __repr__(self) -> str:
        label = ""
        if self.label_bound is not None:
            label = (
                f"The label alone names it {self.label_observed:.1%} of the time on these rows, "
                f"and its bound is {np.ceil(1000 * self.label_bound) / 10:.1f}%.\n"
            )
        return (
            f"With {100 * self.confidence:g}% confidence, no attacker names the group of one row "
            f"more than {np.ceil(1000 * self.bound) / 10:.1f}% of the time (chance "
            f"{self.chance:.1%}).\n{label}From {self.n_rows:,} rows, {self.n_codes:,} codes and "
            f"{self.n_groups:,} groups. Assumes independent rows not used in fit, these groups, "
            "and one row at a time.\nThe bound is about more rows of these people, and not about "
            "new people."
        )


def certify_codes(
    codes: Any, groups: Any, *, confidence: float = 0.95, y: Any = None
) -> Certificate:
    """Bound the accuracy of every attacker who sees one row's discrete code.

    The best attacker names each code's most probable group. On any sample its hits are at
    most the sum over codes of the largest group count, so the Clopper-Pearson upper limit
    of that sum bounds its accuracy.

    Parameters
    ----------
    codes : array-like of shape (n_samples,) or (n_samples, n_columns)
        Everything that is released about each row; equal rows are one code. The rows must
        be independent, and not used to fit or choose the coder.
    groups : array-like of shape (n_samples,) or (n_samples, n_attributes)
        Rows whose group is missing are left out, with a warning.
    confidence : float, default=0.95
    y : array-like of shape (n_samples,), optional
        Labels, to show what they alone give away.

    Returns
    -------
    Certificate

    Examples
    --------
    >>> round(certify_codes([0, 0, 1, 1] * 250, ["a", "b"] * 500).bound, 3)
    0.526
    """
    if not 0 < confidence < 1:
        raise ValueError(f"confidence must lie between 0 and 1, such as 0.95; got {confidence}.")
    check_aligned(codes, groups, y)
    frame = as_columns(groups, "groups", len(codes), complete=False)
    known = frame.notna().all(axis=1).to_numpy()
    if not known.all():
        warn_data(f"{np.sum(~known):,} rows with a missing group were left out.")
    n_rows = int(known.sum())
    group, distinct_groups = encode_groups(frame[known], n_rows)
    if len(distinct_groups) < 2:
        raise ValueError("The rows hold one group, which any attacker names. Pass several groups.")

    def lookup(values: Any, name: str) -> tuple[float, float, int]:
        """Return the best lookup table's accuracy, its bound, and the number of distinct rows."""
        code = row_codes(as_columns(values, name, len(codes), complete=False))[known]
        counts = crosstab(code, group, sparse=True).count
        hits = int(counts.max(1).sum())
        return hits / n_rows, clopper_pearson(hits, n_rows, 1 - confidence)[1], counts.shape[0]

    observed, bound, n_codes = lookup(codes, "codes")
    chance = float(np.bincount(group).max() / n_rows)
    of_label = () if y is None else lookup(y, "y")[:2]
    sizes = n_rows, n_codes, len(distinct_groups)
    return Certificate(bound, chance, observed, confidence, *sizes, *of_label)
