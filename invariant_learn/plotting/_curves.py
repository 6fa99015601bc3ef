"""Curves over training."""

from dataclasses import dataclass
from typing import Any, Self

import pandas as pd
from sklearn.utils.validation import check_is_fitted

from .._base.wrapping import group_step
from ._axes import get_axes, name_line, reference

_PANELS = {
    "label loss": {"label_loss": "training", "valid_loss": "validation"},
    "penalty": {"penalty": "penalty"},
    "adversary's loss": {"adversary_loss": "adversary"},
    "reconstruction loss": {"reconstruction_loss": "reconstruction"},
}


def _history(estimator: Any) -> pd.DataFrame:
    model = group_step(estimator)
    check_is_fitted(model)
    return pd.DataFrame(list(model.history_)).set_index("epoch")


@dataclass(eq=False)
class TrainingCurveDisplay:
    """Each loss over the epochs, one panel for each.

    Parameters
    ----------
    history : DataFrame
        ``history_``, indexed by epoch.

    Attributes
    ----------
    ax_ : list of matplotlib Axes
    figure_ : matplotlib Figure
    """

    history: pd.DataFrame

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Any = None) -> Self:
        """Plot the history of a fitted estimator, pipeline or search."""
        return cls(_history(estimator)).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw, on new axes or on one given axes for each panel."""
        panels = {title: own for title, own in _PANELS.items() if next(iter(own)) in self.history}
        self.ax_ = get_axes(ax, len(panels), width=3.6)
        for panel, (title, curves) in zip(self.ax_, panels.items(), strict=True):
            panel.set(xlabel="epoch", title=title)
            shown = {key: name for key, name in curves.items() if key in self.history}
            for key, name in shown.items():
                (line,) = panel.plot(self.history[key])
                if len(shown) > 1:
                    name_line(line, name)
        self.figure_ = self.ax_[0].figure
        return self


@dataclass(eq=False)
class LeakCurveDisplay:
    """The best attacker's accuracy over training, as `LeakMonitor` recorded it.

    Parameters
    ----------
    epochs, leak : array-like
    chance : float
    name : str, default="leak"
        The curve's name in the legend.

    Attributes
    ----------
    line_, ax_, figure_
        The matplotlib objects.
    """

    epochs: Any
    leak: Any
    chance: float
    name: str = "leak"

    @classmethod
    def from_estimator(cls, estimator: Any, *, name: str | None = None, ax: Any = None) -> Self:
        """Plot the leak of an estimator that was fitted with a `LeakMonitor`."""
        history = _history(estimator)
        if "leak" not in history:
            raise ValueError(
                "history_ holds no leak. Fit with callbacks=[LeakMonitor(X_held_out, groups)], "
                "from invariant_learn.callbacks."
            )
        probed = history.dropna(subset="leak")
        name = type(group_step(estimator)).__name__ if name is None else name
        return cls(probed.index, probed["leak"], probed["leak_chance"].iloc[0], name).plot(ax)

    def plot(self, ax: Any = None, **line_options: Any) -> Self:
        """Draw. Call it with the same axes for several models."""
        (self.ax_,) = get_axes(ax)
        self.figure_ = self.ax_.figure
        reference(self.ax_, self.ax_.axhline, self.chance, "chance", ":")
        (self.line_,) = self.ax_.plot(self.epochs, self.leak, **{"marker": "."} | line_options)
        name_line(self.line_, self.name)
        self.ax_.set(xlabel="epoch", ylabel="best attacker's accuracy", ylim=(0, 1.02))
        return self
