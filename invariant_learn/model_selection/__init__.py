"""A grid search that trains its folds and candidates together, and weighs their leak."""

from .._base.saving import publish
from ._search import InvariantSearchCV

__all__ = ["InvariantSearchCV"]
publish(globals())
