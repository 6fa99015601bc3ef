"""Notice when the leak is about to be measured on the training rows, or on rows of another kind."""

from dataclasses import dataclass, replace
from math import ceil, prod
from zlib import crc32

import numpy as np

from .._data.preprocessing import Preprocessor
from .._data.tables import Table, take
from .._training.rows import Rows, chunk_slices
from .._warnings import warn_privacy

_MOST_ROWS, _MOST_VALUES = 2**15, 2**24


def _spaced(n_rows: int, shape: tuple[int, ...]) -> np.ndarray:
    count = min(n_rows, _MOST_ROWS, max(256, _MOST_VALUES // prod(shape)))
    return np.random.default_rng(0).choice(n_rows, count, replace=False)


def _moments(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    axes = 0, *range(2, rows.ndim)
    return rows.mean(axes, dtype=np.float64), rows.std(axes, dtype=np.float64)


@dataclass(frozen=True)
class Fingerprints:
    """Checksums of some of the ``n_rows`` scaled training rows, and their columns' moments.

    A checksum covers every ``stride``-th value, rounded to ``step``, so that it survives a cast
    to float32 or a trip through a text file. Rows that repeat have none, since new rows would
    match them too; ``chance`` is how often a new row matches all the same.
    """

    checksums: np.ndarray
    n_rows: int
    step: float = 0.0
    stride: int = 1
    chance: float = 0.0
    mean: np.ndarray | None = None
    spread: np.ndarray | None = None

    @classmethod
    def none(cls) -> "Fingerprints":
        return cls(np.empty(0, dtype=np.uint32), 0)

    @classmethod
    def of(cls, rows: Rows) -> "Fingerprints":
        index, size = _spaced(len(rows), rows.shape), prod(rows.shape)
        first = next(rows.arrays(index))
        mean, spread = _moments(first)
        # Finer where few values vary, so that different rows still differ.
        varying = max(1, int(np.count_nonzero(spread)) * prod(rows.shape[1:]))
        step = float(spread.max() or 1) / 2 ** min(18, max(6, ceil(32 / varying)))
        self = cls(np.empty(0), len(rows), step, ceil(size / 512), 0.0, mean, spread)
        sums = np.concatenate([self._checksums(part) for part in rows.arrays(index)])
        distinct, counts = np.unique(sums, return_counts=True)
        single = distinct[counts == 1]
        # Good and Turing's estimate of how often a new row equals one that was seen once.
        chance = 2 * np.count_nonzero(counts == 2) / len(sums)
        return replace(
            self, checksums=single[: len(single) * (2 * len(single) > len(sums))], chance=chance
        )

    def _checksums(self, rows: np.ndarray) -> np.ndarray:
        values = rows.reshape(len(rows), -1)[:, :: self.stride].astype(np.float32)
        if self.step:
            values = np.round(values / np.float32(self.step)) + np.float32(0)  # no minus zero
        return np.array([crc32(row) for row in np.ascontiguousarray(values)], dtype=np.uint32)

    def cover(self, X: Table, preprocessor: Preprocessor) -> bool:
        """Say whether a third or more of the rows of X, or of the training rows, are in both."""
        index = _spaced(X.shape[0], preprocessor.shape)
        parts = (take(X, index[part]) for part in chunk_slices(len(index), preprocessor.shape))
        sums = [self._checksums(preprocessor.transform(part)) for part in parts]
        hits = np.isin(self.checksums, np.concatenate(sums)).sum() - self.chance * len(index)
        shared = hits * self.n_rows / max(1, len(self.checksums)) * X.shape[0] / len(index)
        return bool(hits > 2 and shared >= min(X.shape[0], self.n_rows) / 3)

    def warn_about(self, X: Table, preprocessor: Preprocessor) -> None:
        """Warn if a measure of the leak on these rows would not hold for others."""
        index = _spaced(X.shape[0], preprocessor.shape)
        first = take(X, index[next(chunk_slices(len(index), preprocessor.shape))])
        if self.cover(X, preprocessor):
            warn_privacy(
                "X seems to hold rows that fit saw. Their features were trained to look alike, so "
                "the result may understate the leak. Pass held-out rows."
            )
        if self._unlike(preprocessor.transform(first)):
            warn_privacy(
                "Many columns of X lie far from their range in fit, so the result may not hold "
                "for the rows that you release. If this model is a step of a Pipeline, pass X "
                "through the steps before it; otherwise check the units."
            )

    def _unlike(self, rows: np.ndarray) -> bool:
        if self.mean is None or self.spread is None or len(rows) < 20:
            return False
        varied = self.spread > 0
        mean, spread = (moment[varied] for moment in _moments(rows))
        shift, ratio = np.abs(mean - self.mean[varied]), spread / self.spread[varied]
        far = (shift > 2 * self.spread[varied]) | (ratio > 3) | ((ratio < 0.1) & (ratio > 0))
        return bool(far.sum() > varied.sum() / 4)
