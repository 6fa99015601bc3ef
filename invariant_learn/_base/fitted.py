"""The one moment at which a fit changes its estimator."""

from typing import Any


def commit(estimator: Any, /, **fitted: Any) -> None:
    """Replace the results of the last fit by these, once nothing can fail any more.

    Public results of the last fit that are not given again are removed. Private ones are not,
    so give each of them every time.
    """
    parameters = estimator.get_params(deep=False)
    for name in [n for n in vars(estimator) if n.endswith("_") and n not in parameters]:
        del vars(estimator)[name]
    vars(estimator).update(fitted)
