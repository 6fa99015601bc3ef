"""Features in two dimensions."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.decomposition import PCA
from sklearn.preprocessing import scale

from .._base.extras import require
from .._data.targets import encode_groups
from .._probe.matrix import as_matrix
from .._probe.sample import features_of, read_groups
from ._axes import get_axes, legend

_MOST_POINTS, _MOST_NAMES = 3000, 20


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
        rows = np.random.default_rng(0).permutation(len(features))[:_MOST_POINTS]
        padded = np.pad(scale(features[rows]), ((0, 0), (0, 1)))  # one feature gives a line
        points = np.asarray(PCA(2, random_state=0).fit_transform(padded))
        self.ax_ = get_axes(ax, 2)
        self.figure_ = self.ax_[0].figure
        colormaps = require("matplotlib", "matplotlib", "plot").colormaps
        for panel, (name, (codes, values)) in zip(self.ax_, colourings.items(), strict=True):
            palette = "tab10" if len(values) <= 10 else "tab20" if len(values) <= 20 else "turbo"
            shades = np.arange(len(values)) if len(values) <= 20 else np.linspace(0, 1, len(values))
            colours = colormaps[palette](shades)
            panel.scatter(*points.T, c=colours[codes[rows]], s=8, alpha=0.7, linewidths=0)
            panel.set(title=f"by {name}", xlabel="component 1", ylabel="component 2")
            if len(values) <= _MOST_NAMES:
                keys = [panel.scatter([], [], color=colour, s=20) for colour in colours]
                legend(panel, keys, list(values), loc="center left", bbox_to_anchor=(1, 0.5))
        return self
