"""The kinds of warning, and how they are given."""

import inspect
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

_NOT_THE_USERS = "invariant_learn.", "contextlib"


class DataWarning(UserWarning):
    """The input may not be read as it was meant."""


class PrivacyWarning(UserWarning):
    """Something may identify a person, or a leak may be larger than it was measured."""


class ResultWarning(UserWarning):
    """A model or a figure falls short of what was asked for, or cannot be relied on."""


def warn(message: str, category: type[Warning]) -> None:
    """Issue a warning that points at the user's line, which called into this package."""
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith(_NOT_THE_USERS):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)


warn_data = partial(warn, category=DataWarning)
warn_privacy = partial(warn, category=PrivacyWarning)
warn_result = partial(warn, category=ResultWarning)


@contextmanager
def quiet() -> Iterator[None]:
    """Silence this package's warnings, and no others, in a fit that the user never sees."""
    with warnings.catch_warnings():
        for category in (DataWarning, PrivacyWarning, ResultWarning):
            warnings.simplefilter("ignore", category)
        yield
