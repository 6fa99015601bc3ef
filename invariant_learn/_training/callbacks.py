"""What skorch's callbacks need in order to work on our net, and which of them cannot."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from skorch import callbacks as skorch
from skorch.dataset import Dataset

from .rows import Rows


def _bare(callbacks: Sequence[Any] | None) -> Iterator[Any]:
    return (item[1] if isinstance(item, tuple | list) else item for item in callbacks or ())


def has(callbacks: Sequence[Any] | None, kind: type) -> bool:
    return any(isinstance(callback, kind) for callback in _bare(callbacks))


def want_validation(callbacks: Sequence[Any] | None) -> bool:
    """Say whether any callback monitors or scores the validation rows."""
    return any(
        str(getattr(callback, "monitor", "")).startswith("valid")
        or getattr(callback, "on_train", None) is False
        for callback in map(_copy, _bare(callbacks))
    )


def copied(callbacks: Sequence[Any] | None) -> list[Any]:
    """Return copies to run. They are shallow, so a list that one is to fill is still the user's."""
    return [
        (item[0], _copy(item[1])) if isinstance(item, tuple | list) else _copy(item)
        for item in callbacks or ()
    ]


def _copy(callback: Any) -> Any:
    callback = callback() if isinstance(callback, type) else copy.copy(callback)
    if isinstance(callback, skorch.InputShapeSetter):
        raise ValueError(
            "InputShapeSetter cannot be used: the backbone is already built when it runs. Make "
            "the backbone's first layer lazy, as nn.LazyLinear is."
        )
    if isinstance(callback, skorch.BatchScoring):
        callback.use_caching = True  # its rows are scaled already, and the result is the same
    loaded = getattr(callback, "checkpoint", None)
    if isinstance(callback, skorch.LoadInitState) and isinstance(loaded, skorch.TrainEndCheckpoint):
        callback.checkpoint = copy.copy(loaded).initialize()  # only a copy of it has ever run
    return callback


def check_patterns(net: Any) -> None:
    """Refuse a Freezer, Unfreezer or Initializer that would silently do nothing."""
    for _, callback in net.callbacks_:
        if isinstance(callback, skorch.ParamMapper):
            named = list(callback.named_parameters(net))
            if not any(True for _ in callback.filter_parameters(callback.patterns, named)):
                raise ValueError(
                    f"{type(callback).__name__}'s patterns {callback.patterns} match no parameter. "
                    f"The names are {[name for name, _ in named][:12]}: start a pattern with '*'."
                )


class RowsDataset(Dataset):
    """Scaled rows and their targets, as callbacks get them and a net's ``predict`` takes them."""

    def __init__(self, rows: Rows, y: np.ndarray) -> None:
        self.rows, self.y = rows, y
        self.X_indexing = self.y_indexing = None

    @property
    def X(self) -> "RowsDataset":
        return self

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, position: int) -> tuple[Any, Any]:
        return self.rows.take(np.arange(len(self))[None, [position]]).X[0, 0], self.y[position]
