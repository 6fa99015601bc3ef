"""Notice when the leak is about to be measured on the training rows."""

from collections.abc import Sequence
from zlib import crc32

import numpy as np

from .._inputs.preprocessing import Preprocessor
from .._inputs.tables import Table
from .._training.rows import Rows, chunk_rows
from .inference import scaled_chunks

_KEPT = 16
_MOST_VALUES = 50_000_000


def _checksums(rows: np.ndarray) -> list[int]:
    return [crc32(row) for row in np.ascontiguousarray(rows, dtype=np.float32)]


def of_training_rows(rows: Rows) -> list[int]:
    """Return checksums of a few rows, or none if rows repeat so often that new ones would match."""
    count = min(len(rows), max(_KEPT, chunk_rows(rows.shape)))
    sample = rows.take(np.linspace(0, len(rows) - 1, count).astype(int)[None]).X[0]
    checksums = _checksums(sample.cpu().numpy())
    return (
        checksums[:: max(1, count // _KEPT)][:_KEPT] if len(set(checksums)) > 0.95 * count else []
    )


def found_in(X: Table, preprocessor: Preprocessor, kept: Sequence[int]) -> bool:
    """Say whether X holds at least half of the kept rows. A very large X is not searched."""
    if not kept or np.prod(X.shape) > _MOST_VALUES:
        return False
    missing = set(kept)
    for _, rows in scaled_chunks(X, preprocessor):
        missing.difference_update(_checksums(rows))
    return len(missing) <= len(kept) / 2
