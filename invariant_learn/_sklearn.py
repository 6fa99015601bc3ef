"""Every use of scikit-learn's private API, so that an upgrade has one place to break."""

from numbers import Integral, Real
from typing import Any

from sklearn.utils import _safe_indexing as take_rows
from sklearn.utils._param_validation import Interval, StrOptions

__all__ = ["COUNT", "NON_NEGATIVE", "POSITIVE", "fraction", "one_of", "take_rows", "validate"]

COUNT = Interval(Integral, 1, None, closed="left")
NON_NEGATIVE = Interval(Real, 0, None, closed="left")
POSITIVE = Interval(Real, 0, None, closed="neither")


def fraction(closed: str) -> Interval:
    """Return the constraint for a number between 0 and 1."""
    return Interval(Real, 0, 1, closed=closed)


def one_of(*options: str) -> StrOptions:
    """Return the constraint for a choice among strings."""
    return StrOptions(set(options))


def validate(estimator: Any) -> None:
    """Check an estimator's parameters against its ``_parameter_constraints``."""
    estimator._validate_params()
