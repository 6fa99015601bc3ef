"""Notice when the leak is about to be measured on the training rows."""

from collections import Counter
from collections.abc import Sequence
from zlib import crc32

import numpy as np

from .._inputs.preprocessing import Preprocessor
from .._inputs.tables import Table
from .._training.rows import Rows, chunk_rows
from .inference import scaled_chunks

_KEPT = 256
_MOST_VALUES = 50_000_000


def _checksums(rows: np.ndarray) -> list[int]:
    return [crc32(row) for row in np.ascontiguousarray(rows, dtype=np.float32)]


def of_training_rows(rows: Rows) -> tuple[list[int], int]:
    """Return checksums of some rows, and the number of rows in all.

    Rows that repeat are left out, since new rows would match them too.
    """
    count = min(len(rows), chunk_rows(rows.shape))
    sample = rows.take(np.linspace(0, len(rows) - 1, count).astype(int)[None]).X[0]
    single = [
        checksum for checksum, n in Counter(_checksums(sample.cpu().numpy())).items() if n == 1
    ]
    return single[:: len(single) // _KEPT + 1] if 2 * len(single) > count else [], len(rows)


def found_in(X: Table, preprocessor: Preprocessor, kept: Sequence[int], n_trained: int) -> bool:
    """Say whether about half of X was trained on, or X holds half of the training rows.

    A very large X is not searched.
    """
    if not kept or np.prod(X.shape) > _MOST_VALUES:
        return False
    missing = set(kept)
    for _, rows in scaled_chunks(X, preprocessor):
        missing.difference_update(_checksums(rows))
    hits = len(kept) - len(missing)
    return hits > 2 and hits / len(kept) * n_trained >= min(X.shape[0], n_trained) / 2
