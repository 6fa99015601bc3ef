"""The mathematics of each method, and the base class for your own."""

from .._base.saving import publish
from ._base import Batch, Objective, RegressionBatch, Setup

__all__ = ["Batch", "Objective", "RegressionBatch", "Setup"]
publish(globals())
