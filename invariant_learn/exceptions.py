"""The warnings, all subclasses of ``UserWarning``, for use in warning filters."""

from ._warnings import DataWarning, PrivacyWarning, ResultWarning

__all__ = ["DataWarning", "PrivacyWarning", "ResultWarning"]
