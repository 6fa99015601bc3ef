"""The side of the net that skorch's callbacks see, and the checks of the callbacks themselves."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from skorch import NeuralNetClassifier
from skorch import callbacks as skorch
from skorch.callbacks import EpochTimer
from skorch.dataset import Dataset
from torch import Tensor

from ..objectives import Batch
from .devices import plain_torch
from .model import Model
from .optimizers import Average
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


_BETWEEN_EPOCHS = {"on_train_begin", "on_epoch_begin", "on_epoch_end", "on_train_end"}


class CallbackHost(NeuralNetClassifier):
    """Gives callbacks the batches, data sets, predictions and history of an ordinary skorch net."""

    module_: Model
    average_: Average | None
    # Set by the estimator: a user's own rows as scaled chunks, and as features.
    read: Callable[[Any], Iterator[np.ndarray]]
    encode: Callable[[Any], np.ndarray]

    def get_default_callbacks(self) -> list[tuple[str, Any]]:
        return [("epoch_timer", EpochTimer())]

    def notify(self, method_name: str, **keywords: Any) -> None:
        """Call the callbacks, and let training go on from whatever they do to the weights."""
        if not self.callbacks:
            return super().notify(method_name, **keywords)
        parameters: list[Tensor] = list(self.module_.parameters())
        homes = [parameter.data for parameter in parameters]
        average = self.average_ if method_name in _BETWEEN_EPOCHS else None
        with average.following(parameters) if average else nullcontext():
            try:
                return super().notify(method_name, **keywords)
            finally:  # after ``parameter.data = ...`` the optimizer would train the old memory
                for parameter, home in zip(parameters, homes, strict=True):
                    if parameter.data_ptr() != home.data_ptr():
                        parameter.data = home.copy_(parameter.data)

    def forward_iter(self, X: Any, training: bool = False, device: Any = "cpu") -> Iterator[Tensor]:
        """Yield the outputs for a callback's data set, or for rows as ``fit`` takes them."""
        scaled = isinstance(X, RowsDataset)
        was_training = self.module_.training
        for rows in X.rows.arrays(np.arange(len(X))) if scaled else self.read(X):
            with torch.no_grad(), plain_torch():
                outputs = self.module_.eval()(torch.from_numpy(rows).float().to(self.device)[None])
            self.module_.train(was_training)
            yield self._outputs(outputs[0]).to(device)

    def fit_loop(self, *arguments: Any, **keywords: Any) -> None:
        raise ValueError("This net is trained by its estimator: call the estimator's fit.")

    def _targets(self, batch: Any) -> Tensor:
        """Return the first member's targets, as callbacks should see them."""
        return batch.y[0]

    def _outputs(self, outputs: Tensor) -> Tensor:
        """Return one member's outputs, as callbacks should see them."""
        return outputs

    def _dataset(self, rows: Rows) -> RowsDataset:
        return RowsDataset(rows, rows.y.cpu().numpy())

    def _record(self, losses: dict[str, float], steps: int) -> None:
        row = self.history[-1]
        row.update(losses, train_batch_count=steps)
        if not self.callbacks:
            return
        for name, sign in (("train_loss", 1), ("valid_loss", 1), ("valid_acc", -1)):
            if name in row:  # the flags that Checkpoint monitors
                earlier = (sign * past[name] for past in list(self.history)[:-1] if name in past)
                row[f"{name}_best"] = sign * row[name] < min(earlier, default=float("inf"))

    # Callbacks get skorch's usual (X, y) with no member axis. Without any, a step skips
    # this bookkeeping, which would wait for the device.
    def _begin_batch(self, batch: Batch, training: bool) -> None:
        if self.callbacks:
            self.notify(
                "on_batch_begin", batch=(batch.X[0], self._targets(batch)), training=training
            )

    def _show_gradients(self, batch: Batch) -> None:
        adversary = set(self.module_.players()[1])
        named = [(name, p) for name, p in self.module_.named_parameters() if p not in adversary]
        shown = batch.X[0], self._targets(batch)
        self.notify("on_grad_computed", named_parameters=named, batch=shown, training=True)

    def _end_batch(self, batch: Batch, loss: Tensor, logits: Tensor, training: bool) -> None:
        if self.callbacks:
            prefix = "train" if training else "valid"
            self.history.record_batch(f"{prefix}_loss", loss.item())
            self.history.record_batch(f"{prefix}_batch_size", batch.y.shape[1])
            step = {"loss": loss[0].detach(), "y_pred": self._outputs(logits[0].detach())}
            self.notify(
                "on_batch_end", batch=(batch.X[0], self._targets(batch)), training=training, **step
            )
