"""The Display classes: training curves, the leak over training, features, and trade-offs.

Each follows scikit-learn's pattern: a ``from_...`` method computes what to show, the instance
holds it, and ``plot`` draws it. matplotlib is imported only when something is drawn.
"""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import cycle
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.preprocessing import scale
from sklearn.utils.validation import check_is_fitted

from .._base.extras import require
from .._base.routing import group_step
from .._data.targets import encode_groups
from .._probe.report import LABEL, RAW
from .._probe.sample import as_matrix, features_of, read_groups
from ..metrics import invariance_report, invariance_score

# Users' names are text: matplotlib would read a pair of dollar signs as mathematics.
_PLAIN_TEXT = {"parse_math": False, "usetex": False}
# Each panel of the training curves: its title, and its history keys with their legend names.
_PANELS = {
    "label loss": {"label_loss": "training", "valid_loss": "validation"},
    "penalty": {"penalty": "penalty"},
    "adversary's loss": {"adversary_loss": "adversary"},
    "reconstruction loss": {"reconstruction_loss": "reconstruction"},
}
_MAX_POINTS = 3000
_MAX_LEGEND_ENTRIES = 20
_LEAK_AXIS = "leak (1 - invariance score)"


def _get_axes(ax: Any, count: int = 1, width: float = 5.5) -> list[Any]:
    """Return the given axes as a list, or a row of new ones."""
    if ax is None:
        pyplot = require("matplotlib.pyplot", "matplotlib", "plot")
        ax = pyplot.subplots(1, count, figsize=(width * count, 4), layout="constrained")[1]
    axes = list(np.ravel(ax))
    if len(axes) != count:
        raise ValueError(f"This display draws on {count} axes, and ax holds {len(axes)}.")
    return axes


def _legend(ax: Any, handles: Sequence[Any], names: Sequence[Any], **options: Any) -> None:
    """Draw a legend that shows each name as it is, a leading underscore included."""
    drawn = ax.legend(handles, ["-"] * len(handles), fontsize="small", **options)
    for text, name in zip(drawn.get_texts(), names, strict=True):
        text.set(text=str(name), **_PLAIN_TEXT)


def _add_to_legend(line: Any, name: str) -> None:
    """Add a line to its axes' legend, after those that displays have put there before."""
    ax = line.axes
    line.set_label(name)
    line.set_gid("named")
    named = [other for other in ax.get_lines() if other.get_gid() == "named"]
    _legend(ax, named, [other.get_label() for other in named])


def _reference_line(ax: Any, draw: Any, value: float, name: str, style: str) -> None:
    """Draw a grey reference line with ``draw``, unless the axes already have that one."""
    if not any(line.get_label() == name for line in ax.get_lines()):
        _add_to_legend(draw(value, color="grey", linestyle=style, linewidth=1), name)


def _history(estimator: Any) -> pd.DataFrame:
    """Return the ``history_`` of the network in a fitted estimator, indexed by epoch."""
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
        panels = {
            title: curves for title, curves in _PANELS.items() if next(iter(curves)) in self.history
        }
        self.ax_ = _get_axes(ax, len(panels), width=3.6)
        for panel, (title, curves) in zip(self.ax_, panels.items(), strict=True):
            panel.set(xlabel="epoch", title=title)
            shown = {key: name for key, name in curves.items() if key in self.history}
            for key, name in shown.items():
                (line,) = panel.plot(self.history[key])
                if len(shown) > 1:
                    _add_to_legend(line, name)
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
        (self.ax_,) = _get_axes(ax)
        self.figure_ = self.ax_.figure
        _reference_line(self.ax_, self.ax_.axhline, self.chance, "chance", ":")
        (self.line_,) = self.ax_.plot(self.epochs, self.leak, **{"marker": "."} | line_options)
        _add_to_legend(self.line_, self.name)
        self.ax_.set(xlabel="epoch", ylabel="best attacker's accuracy", ylim=(0, 1.02))
        return self


@dataclass(eq=False)
class FeatureDisplay:
    """The features' first two principal components, coloured by label and by group.

    Groups that look mixed here may still be told apart: only a probe measures the leak.

    Parameters
    ----------
    features : array-like of shape (n_samples, n_features)
    y, groups : array-like

    Attributes
    ----------
    ax_ : list of two matplotlib Axes
    figure_ : matplotlib Figure
    """

    features: Any
    y: Any
    groups: Any

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, y: Any, groups: Any = None, *, ax: Any = None
    ) -> Self:
        """Plot the features that a fitted estimator, pipeline or search gives X."""
        return cls(features_of(estimator, X), y, read_groups(X, groups, estimator)).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw at most 3,000 rows, on new axes or on two given ones."""
        features = as_matrix(self.features)
        colourings = {
            name: encode_groups(values, len(features), name, check=False)
            for name, values in (("label", self.y), ("group", self.groups))
        }
        rows = np.random.default_rng(0).permutation(len(features))[:_MAX_POINTS]
        padded = np.pad(scale(features[rows]), ((0, 0), (0, 1)))  # one feature gives a line
        points = np.asarray(PCA(2, random_state=0).fit_transform(padded))
        self.ax_ = _get_axes(ax, 2)
        self.figure_ = self.ax_[0].figure
        colormaps = require("matplotlib", "matplotlib", "plot").colormaps
        for panel, (name, (codes, values)) in zip(self.ax_, colourings.items(), strict=True):
            palette = "tab10" if len(values) <= 10 else "tab20" if len(values) <= 20 else "turbo"
            shades = np.arange(len(values)) if len(values) <= 20 else np.linspace(0, 1, len(values))
            colours = colormaps[palette](shades)
            panel.scatter(*points.T, c=colours[codes[rows]], s=8, alpha=0.7, linewidths=0)
            panel.set(title=f"by {name}", xlabel="component 1", ylabel="component 2")
            if len(values) <= _MAX_LEGEND_ENTRIES:
                keys = [panel.scatter([], [], color=colour, s=20) for colour in colours]
                _legend(panel, keys, list(values), loc="center left", bbox_to_anchor=(1, 0.5))
        return self


@dataclass(eq=False)
class TradeoffDisplay:
    """Accuracy against leak or gap, one point for each model. Up and left is better.

    Parameters
    ----------
    leak, accuracy : array-like
    labels : sequence, optional
        A text for each point.
    name : str, optional
        The curve's name in the legend. Points with a name are joined by a line.
    floor, raw : float, optional
        The leak of the label alone and of the raw data, drawn as vertical lines.
    target : float, optional
        The gap to meet, drawn as a vertical line.
    chosen : int, optional
        The index of a point to circle.
    intervals : array-like of shape (n_points, 2), optional
        The lowest and highest leak or gap of each point, drawn as bars.
    known_leak : array-like, optional
        Each point's leak for known people, if ``leak`` is that for new ones. It is drawn hollow.
    xlabel, ylabel : str

    Attributes
    ----------
    line_, ax_, figure_
        The matplotlib objects.
    """

    leak: Any
    accuracy: Any
    _: KW_ONLY
    labels: Sequence[Any] | None = None
    name: str | None = None
    floor: float | None = None
    raw: float | None = None
    target: float | None = None
    chosen: int | None = None
    intervals: Any = None
    known_leak: Any = None
    xlabel: str = _LEAK_AXIS
    ylabel: str = "accuracy"

    @classmethod
    def from_search(cls, search: Any, *, ax: Any = None) -> Self:
        """Plot the candidates of an `InvariantSearchCV` that scored invariance.

        If it measured new people, both leaks are drawn. The vertical lines are for known people.
        """
        check_is_fitted(search)
        results, baselines = search.cv_results_, getattr(search, "invariance_baselines_", {})
        if not baselines and "mean_test_new_invariance" not in results:
            raise ValueError(
                "This needs an InvariantSearchCV that scored invariance. Fit one with "
                "scoring=['accuracy', 'invariance'] or refit='least_leak'."
            )
        names, leaks = search._metrics, {source: 1 - score for source, score in baselines.items()}
        known, new = (
            results.get(f"mean_test_{n}") for n in (names["invariance"], "new_invariance")
        )
        return cls(
            1 - (known if new is None else new),
            results[f"mean_test_{names['score']}"],
            known_leak=None if new is None or known is None else 1 - known,
            labels=[
                ", ".join(f"{key.rpartition('__')[2]}={value}" for key, value in params.items())
                for params in results["params"]
            ],
            floor=leaks.get(LABEL),
            raw=leaks.get(RAW),
            chosen=getattr(search, "best_index_", None),
            ylabel=f"{names['score']} on the test splits",
        ).plot(ax)

    @classmethod
    def from_estimators(
        cls, estimators: Mapping[Any, Any], X: Any, y: Any, groups: Any = None, *, ax: Any = None
    ) -> Self:
        """Score and probe fitted classifiers or pipelines, by name, on rows they did not see."""
        first, *rest = estimators.values()
        report = invariance_report(
            X, groups, y, transformer=first, rows_per_group=(), verbose=False
        )
        scores = [report.score, *(invariance_score(X, groups, transformer=model) for model in rest)]
        floor, raw = (report.best(source=source) for source in (LABEL, RAW))
        return cls(
            1 - np.array(scores),
            [model.score(X, y) for model in estimators.values()],
            labels=list(estimators),
            floor=max(0, (floor.accuracy - floor.chance) / (1 - floor.chance)),
            raw=(raw.accuracy - raw.chance) / (1 - raw.chance),
        ).plot(ax)

    @classmethod
    def from_fair_classifier(cls, estimator: Any, *, ax: Any = None) -> Self:
        """Plot a fair classifier's accuracy against its gap, from the one fit.

        The points of a `FairThresholdClassifier` are labelled with the ``max_gap`` that gives
        them, and those of a `FairClassifier` with the weights that it tried.
        """
        check_is_fitted(estimator)
        xlabel = f"{estimator.constraint.replace('_', ' ')} gap"
        if hasattr(estimator, "tradeoff_"):
            table = estimator.tradeoff_
            return cls(
                table["gap"].to_numpy(),
                table["accuracy"].to_numpy(),
                labels=[f"{max_gap:g}" for max_gap in table.index],
                name="max_gap",
                target=estimator.max_gap,
                chosen=int(abs(table["gap"] - estimator.gap_).argmin()),
                intervals=table[["low", "high"]].to_numpy(),
                xlabel=xlabel,
                ylabel="held-out accuracy",
            ).plot(ax)
        trials = estimator.search_results_
        tried = list(zip(trials["lambda_"], trials["gap"], strict=True))
        return cls(
            trials["gap"],
            trials["accuracy"],
            labels=[f"{weight:.4g}" for weight in trials["lambda_"]],
            name="lambda_",
            raw=trials["gap"][0],
            target=estimator.max_gap,
            chosen=tried.index((estimator.lambda_, estimator.gap_)),
            xlabel=xlabel,
            ylabel="validation accuracy",
        ).plot(ax)

    def plot(self, ax: Any = None, **line_options: Any) -> Self:
        """Draw. Call it with the same axes for several curves."""
        (self.ax_,) = _get_axes(ax)
        self.figure_ = self.ax_.figure
        marks = (
            (self.floor, LABEL, ":"),
            (self.raw, "raw data", "--"),
            (self.target, "target", "-."),
        )
        for value, name, linestyle in marks:
            if value is not None:
                _reference_line(self.ax_, self.ax_.axvline, value, name, linestyle)
        points = np.column_stack([self.leak, self.accuracy])
        style = {"marker": "o", "linestyle": "none" if self.name is None else "-"} | line_options
        (self.line_,) = self.ax_.plot(*points.T, **style)
        if self.known_leak is not None:
            hollow = style | {"color": self.line_.get_color(), "fillstyle": "none"}
            _add_to_legend(self.line_, "new people")
            _add_to_legend(
                self.ax_.plot(self.known_leak, self.accuracy, **hollow)[0], "known people"
            )
            self.ax_.hlines(
                points[:, 1], self.known_leak, self.leak, color=hollow["color"], alpha=0.3
            )
        if self.intervals is not None:
            low, high = np.transpose(self.intervals)
            self.ax_.hlines(points[:, 1], low, high, color=self.line_.get_color(), alpha=0.3)
        if self.name is not None:
            _add_to_legend(self.line_, self.name)
        if self.chosen is not None:
            ring = {"marker": "o", "markersize": 14, "fillstyle": "none", "linestyle": "none"}
            _add_to_legend(self.ax_.plot(*points[self.chosen], color="black", **ring)[0], "chosen")
        labels = () if self.labels is None else self.labels
        for label, point, rise in zip(labels, points, cycle((4, -10))):  # neighbours stay apart
            place = {"xytext": (7, rise), "textcoords": "offset points", "fontsize": "x-small"}
            self.ax_.annotate(str(label), point, **place, **_PLAIN_TEXT)
        self.ax_.set_xlabel(self.xlabel, **_PLAIN_TEXT)
        self.ax_.set_ylabel(self.ylabel, **_PLAIN_TEXT)
        self.ax_.margins(y=0.1)
        return self
