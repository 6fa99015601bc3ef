"""Ask a user's splitter for its splits."""

from typing import Any

import numpy as np


def splits_of(splitter: Any, X: Any, y: Any, groups: Any) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the splits, withholding groups from a splitter that says it has no use for them.

    scikit-learn's own splitters warn when they are given groups in vain.
    """
    routing = getattr(splitter, "get_metadata_routing", None)
    wanted = routing is None or routing().consumes("split", ["groups"])
    return list(splitter.split(X, y, groups if wanted else None))
