"""The mathematics of each method, and the base class for your own."""

from .._public import publish
from ._base import Batch, Objective, Setup

__all__ = ["Batch", "Objective", "Setup"]
publish(globals())
