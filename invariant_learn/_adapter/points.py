"""A group's rows as the adapter sees them, and the bounded sample that stands for them."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree

MAX_SAMPLE = 2000
UNLABELLED = -1
# In float32, a network or a PCA rounds a row differently in each batch, by less than this an axis.
ROUNDING = 3e-5


@dataclass(frozen=True)
class Points:
    """Points of a `Population`, the inner model's probabilities, and label codes if known.

    A regressor's points are of a `Space`. It has no probabilities, and residuals or NaN as labels.
    """

    points: np.ndarray
    proba: np.ndarray
    labels: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: np.ndarray | slice) -> "Points":
        return Points(self.points[rows], self.proba[rows], self.labels[rows])

    def __add__(self, other: "Points") -> "Points":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Points(*(np.concatenate(pair) for pair in pairs))

    @property
    def labelled(self) -> np.ndarray:
        is_code = self.labels.dtype.kind != "f"
        return self.labels != UNLABELLED if is_code else ~np.isnan(self.labels)

    def keys(self) -> np.ndarray:
        """Return a number for each row that looks random and depends on its values alone.

        It is not a hash, so that rounding in the inner model's features hardly moves it.
        """
        direction = np.sqrt(np.arange(self.points.shape[1]) + np.pi)
        # Unlike a matrix product, this adds up every row in the same order.
        parts = np.array_split(self.points, len(self) // 2**14 + 1)
        return 16 * np.concatenate([(part * direction).sum(1) for part in parts]) % 1

    def sample(self) -> "Points":
        """Return at most ``MAX_SAMPLE`` distinct rows, the labelled ones first.

        The rows with the smallest keys are kept. So neither the order of the rows nor the
        pieces in which they arrived make a difference, except that a row's last label counts.
        """
        keys, labelled = self.keys(), self.labelled
        order = np.lexsort((-np.cumsum(labelled) * labelled, keys))
        order = order[np.diff(keys[order], prepend=-1) > 0]
        return self[order[np.argsort(~labelled[order], kind="stable")][:MAX_SAMPLE]]

    def aligned(self) -> "Points":
        """Return these rows with the copies of a labelled one made equal, despite rounding."""
        labelled, points = self[self.labelled].sample().points, self.points.copy()
        near = KDTree(labelled).query_ball_point(points, ROUNDING * points.shape[1])
        for row in np.flatnonzero(near):
            points[row] = labelled[min(near[row])]
        return replace(self, points=points)
