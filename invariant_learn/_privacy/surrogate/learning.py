"""The rows that a fit learns from, and the network that it holds."""

from math import ceil
from typing import Any

import numpy as np

from ..._base.warnings import quiet
from ..._data.people import cells, even_sample
from ..._network.methods import APMClassifier
from ..codes.estimator import Anonymizer
from ..table.schema import ReleaseSchema

_SAMPLE_VALUES, _ROWS_PER_LABEL = 2**21, (1000, 20_000)
_NETWORK_ROWS, _NETWORK_GROUPS, _PREDICTOR_STEPS = 20_000, 128, 500


def sample_rows(
    labels: np.ndarray, people: np.ndarray, width: int, rng: np.random.Generator
) -> np.ndarray:
    """Return the rows to learn from: a bounded number of each label but -1, evenly over people."""
    parts = [part for part in cells(labels) if labels[part[0]] >= 0]
    most = int(np.clip(_SAMPLE_VALUES / width / len(parts), *_ROWS_PER_LABEL))
    return np.sort(np.concatenate([part[even_sample(people[part], most, rng)] for part in parts]))


def network_input(schema: ReleaseSchema, encoded: np.ndarray) -> np.ndarray:
    """Return encoded rows without what describes the person."""
    return np.where(schema.about_row, encoded, 0)


def fit_network(
    keep: str,
    rows: np.ndarray,
    labels: np.ndarray,
    people: np.ndarray,
    max_epochs: int | str,
    **settings: Any,
) -> Any:
    """Return the network that predicts labels or gives invariant features, if one is needed."""
    if keep == "label" and labels.max() == 0:
        return None
    chosen = even_sample(labels, _NETWORK_ROWS, np.random.default_rng(settings["random_state"]))
    rows, labels = rows[chosen], labels[chosen]
    # Very many people share the discriminator's outputs.
    groups = np.unique(people[chosen], return_inverse=True)[1]
    groups %= min(_NETWORK_GROUPS, max(2, len(rows) // 4))
    network: Any
    if keep == "signal":
        # Noise too small to change a float32 leaves the continuous features, which stay in here.
        network = Anonymizer(keep="signal", release="noise", noise=1e-30)
    else:
        network = APMClassifier()
        if max_epochs == "auto":
            max_epochs = min(100, ceil(_PREDICTOR_STEPS / ceil(len(rows) / network.batch_size)))
    network.set_params(max_epochs=max_epochs, **settings)
    # Its warnings are about features and parameters that the user never sees.
    with quiet():
        return network.fit(rows, labels if labels.max() else None, groups=groups)
