"""A group's rows as the adapter sees them, and the bounded sample that stands for them."""

from dataclasses import dataclass

import numpy as np

MAX_SAMPLE = 2000
UNLABELLED = -1


@dataclass(frozen=True)
class Points:
    """Points of a `Population`, the inner model's probabilities, and label codes if known."""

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
        pieces in which they arrived make a difference.
        """
        keys = self.keys()
        order = np.lexsort((-self.labels, keys))
        order = order[np.diff(keys[order], prepend=-1) > 0]
        order = order[np.argsort(self.labels[order] == UNLABELLED, kind="stable")]
        return self[order[:MAX_SAMPLE]]
