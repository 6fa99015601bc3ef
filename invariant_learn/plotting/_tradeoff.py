"""Accuracy against leak or gap."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import cycle
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .._probe.report import LABEL, RAW
from ..metrics import invariance_report, invariance_score
from ._axes import PLAIN, get_axes, name_line, reference

_LEAK = "leak (1 - invariance score)"


@dataclass(eq=False)
class TradeoffDisplay:
    """Accuracy against leak or gap, one point for each model. Up and left is better.

    Parameters
    ----------
    leak, accuracy : array-like
    labels : sequence, optional
        A text for each point.
    name : str, optional
        Join the points, and call the curve this in the legend.
    floor, raw : float, optional
        The leak of the label alone and of the raw data, drawn as vertical lines.
    target : float, optional
        A gap to meet, drawn likewise.
    chosen : int, optional
        The point to ring.
    intervals : array-like of shape (n_points, 2), optional
        The lowest and highest leak or gap of each point, drawn as bars.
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
    xlabel: str = _LEAK
    ylabel: str = "accuracy"

    @classmethod
    def from_search(cls, search: Any, *, ax: Any = None) -> Self:
        """Plot the candidates of an `InvariantSearchCV` that scored invariance."""
        check_is_fitted(search)
        if not hasattr(search, "invariance_baselines_"):
            raise ValueError(
                "This needs an InvariantSearchCV that scored invariance. Fit one with "
                "scoring=['accuracy', 'invariance'] or refit='least_leak'."
            )
        results, names = search.cv_results_, search._metrics
        leaks = {source: 1 - score for source, score in search.invariance_baselines_.items()}
        return cls(
            1 - results[f"mean_test_{names['invariance']}"],
            results[f"mean_test_{names['score']}"],
            labels=[
                ", ".join(f"{key.rpartition('__')[2]}={value}" for key, value in params.items())
                for params in results["params"]
            ],
            floor=leaks.get(LABEL),
            raw=leaks[RAW],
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
        (self.ax_,) = get_axes(ax)
        self.figure_ = self.ax_.figure
        marks = (
            (self.floor, LABEL, ":"),
            (self.raw, "raw data", "--"),
            (self.target, "target", "-."),
        )
        for value, name, style in marks:
            if value is not None:
                reference(self.ax_, self.ax_.axvline, value, name, style)
        points = np.column_stack([self.leak, self.accuracy])
        look = {"marker": "o", "linestyle": "none" if self.name is None else "-"} | line_options
        (self.line_,) = self.ax_.plot(*points.T, **look)
        if self.intervals is not None:
            low, high = np.transpose(self.intervals)
            self.ax_.hlines(points[:, 1], low, high, color=self.line_.get_color(), alpha=0.3)
        if self.name is not None:
            name_line(self.line_, self.name)
        if self.chosen is not None:
            ring = {"marker": "o", "markersize": 14, "fillstyle": "none", "linestyle": "none"}
            name_line(self.ax_.plot(*points[self.chosen], color="black", **ring)[0], "chosen")
        labels = () if self.labels is None else self.labels
        for label, point, rise in zip(labels, points, cycle((4, -10))):  # neighbours stay apart
            place = {"xytext": (7, rise), "textcoords": "offset points", "fontsize": "x-small"}
            self.ax_.annotate(str(label), point, **place, **PLAIN)
        self.ax_.set_xlabel(self.xlabel, **PLAIN)
        self.ax_.set_ylabel(self.ylabel, **PLAIN)
        self.ax_.margins(y=0.1)
        return self
