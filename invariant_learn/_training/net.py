"""The skorch net: one step and one loop for every method."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from skorch import NeuralNetClassifier
from skorch.callbacks import EarlyStopping, EpochTimer
from torch import Tensor, nn
from torch.optim import Optimizer
from tqdm.auto import trange

from ..objectives import Batch
from .averaging import Average
from .devices import seeded
from .graph import GraphedStep
from .model import Model
from .optimizers import FlatRMSprop, make_optimizer
from .rows import Rows, Schedule, batches
from .tape import TapedStep

DIVERGED = (
    "Training diverged: the weights or losses are no longer finite. Lower learning_rate or "
    "lambda_, or scale X (preprocess=True)."
)


class Step(NamedTuple):
    """The names of a step's losses, their values as (losses, members), and its logits."""

    names: list[str]
    losses: Tensor
    logits: Tensor


class Net(NeuralNetClassifier):
    """Trains a `Model` of one member or many."""

    module_: Model
    # Set by the estimator, for callbacks that look at the features of the user's own rows.
    encode: Callable[[Any], np.ndarray]

    def __init__(
        self, module: Model, *, averaging: bool = False, cuda_graph: bool = False, **settings: Any
    ) -> None:
        super().__init__(module, criterion=nn.CrossEntropyLoss, use_caching=True, **settings)
        self.averaging, self.cuda_graph = averaging, cuda_graph

    def get_default_callbacks(self) -> list[tuple[str, Any]]:
        return [("epoch_timer", EpochTimer())]

    def initialize_optimizer(self) -> "Net":
        def make(parameters: list[nn.Parameter]) -> Optimizer:
            # torch's first optimizer imports sympy, which adds a global warning filter.
            with warnings.catch_warnings():
                return make_optimizer(self.optimizer, parameters, self.lr, self.module_.stackable)

        ours, theirs = self.module_.players()
        self.optimizer_ = make(ours)
        # Not registered with skorch: a schedule or checkpoint concerns optimizer_ alone.
        self.adversary_optimizers_ = [make(theirs)] if theirs else []
        optimizer = self.optimizer_
        weights: list[Tensor] = [optimizer.flat] if isinstance(optimizer, FlatRMSprop) else [*ours]
        self.average_ = Average(weights) if self.averaging else None
        return self

    def train_step(self, batch: Batch) -> Step:
        """Train on one batch. Nothing here waits for the device."""
        model = self.module_
        objective, adversary = model.objective, {}
        features = objective.encode(model.encoder, batch)
        for optimizer in self.adversary_optimizers_:
            for _ in range(objective.kappa):
                adversary["adversary_loss"] = objective.adversary_loss(features.detach(), batch)
                _set_gradients(optimizer, adversary["adversary_loss"])
                optimizer.step()
        logits = model.head(features)
        losses = objective.losses(model, features, logits, batch)
        _set_gradients(self.optimizer_, losses["train_loss"])
        if self.callbacks:
            ours = [(name, p) for name, p in model.named_parameters() if "adversary" not in name]
            self.notify("on_grad_computed", named_parameters=ours, batch=batch, training=True)
        self.optimizer_.step()
        losses |= adversary
        values = torch.stack([loss.detach() for loss in losses.values()])
        return Step(list(losses), values, logits.detach())

    def step_function(self) -> Callable[[Batch], Step]:
        """Return ``train_step``, to be recorded once and replayed where that is safe."""
        device = torch.device(self.device)
        if self.callbacks or not isinstance(self.optimizer_, FlatRMSprop):
            return self.train_step
        if device.type == "cpu":
            return TapedStep(self.train_step)
        return GraphedStep(self.train_step, device) if self.cuda_graph else self.train_step

    def run_steps(
        self, step: Callable[[Batch], Step], stream: Iterable[Batch]
    ) -> dict[str, Tensor]:
        """Train on each batch, and return each member's mean losses."""
        self.module_.train()
        total: Any = 0
        with self.average_.latest() if self.average_ else nullcontext(), torch.enable_grad():
            for steps, batch in enumerate(stream, 1):  # noqa: B007
                self._begin_batch(batch, training=True)
                names, losses, logits = step(batch)
                if self.average_:
                    self.average_.update()
                total = losses + total
                if self.callbacks:
                    self._end_batch(batch, losses[names.index("train_loss")], logits, training=True)
        self.module_.eval()
        return dict(zip(names, total / steps, strict=True))

    @torch.no_grad()
    def start(self, rows: Rows) -> None:
        """Show the objective all training rows."""
        model = self.module_.eval()
        model.objective.start((model.encoder(batch.X), batch) for batch in rows.chunks())

    def get_iterator(self, dataset: Schedule, training: bool = False) -> Iterator[Batch]:
        return batches([dataset])

    def train(self, schedule: Schedule, valid: Rows | None) -> None:
        """Run a schedule, with callbacks. Only `EarlyStopping` may end it quietly."""
        self.max_epochs, self.batch_size = schedule.epochs, schedule.batch_size
        with seeded(schedule.seed + schedule.first_epoch, torch.device(self.device)):
            self.start(schedule.rows)
            self.notify("on_train_begin", X=schedule.rows, y=None)
            try:
                self._run_epochs(schedule, valid)
            except KeyboardInterrupt:
                # skorch's callbacks stop training by raising what Ctrl-C raises.
                stoppers = [c for _, c in self.callbacks_ if isinstance(c, EarlyStopping)]
                if not any(stopper.misses_ >= stopper.patience for stopper in stoppers):
                    raise
            self.notify("on_train_end", X=schedule.rows, y=None)
        self.check_finite()

    def check_finite(self) -> None:
        if not all(parameter.isfinite().all() for parameter in self.module_.parameters()):
            raise ValueError(DIVERGED)

    def _run_epochs(self, schedule: Schedule, valid: Rows | None) -> None:
        stream, step = self.get_iterator(schedule, training=True), self.step_function()
        datasets = {"dataset_train": schedule.rows, "dataset_valid": valid}
        epochs = trange(schedule.epochs, unit="epoch") if self.verbose else range(schedule.epochs)
        for _ in epochs:
            self.notify("on_epoch_begin", **datasets)
            means = self.run_steps(step, islice(stream, schedule.steps_per_epoch))
            losses = {name: mean.item() for name, mean in means.items()}
            if not np.isfinite(list(losses.values())).all():
                raise ValueError(DIVERGED)
            if valid is not None:
                losses |= self._validate(valid)
            self._record(losses, schedule.steps_per_epoch)
            if not isinstance(epochs, range):
                epochs.set_postfix(losses, refresh=False)
            self.notify("on_epoch_end", **datasets)

    @torch.no_grad()
    def _validate(self, rows: Rows) -> dict[str, float]:
        loss = accuracy = 0.0
        for batch in rows.chunks():
            self._begin_batch(batch, training=False)
            logits = self.module_(batch.X)
            part = self.module_.objective.validation_loss(self.module_, logits, batch)
            loss += part.item()
            accuracy += (batch.weight * (logits.argmax(2) == batch.y)).sum().item()
            self._end_batch(batch, part / batch.weight.sum(), logits, training=False)
        return {"valid_loss": loss, "valid_acc": accuracy}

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
            self.notify("on_batch_begin", batch=(batch.X[0], batch.y[0]), training=training)

    def _end_batch(self, batch: Batch, loss: Tensor, logits: Tensor, training: bool) -> None:
        if self.callbacks:
            prefix = "train" if training else "valid"
            self.history.record_batch(f"{prefix}_loss", loss.item())
            self.history.record_batch(f"{prefix}_batch_size", batch.y.shape[1])
            step = {"loss": loss[0].detach(), "y_pred": logits[0].detach()}
            self.notify("on_batch_end", batch=(batch.X[0], batch.y[0]), training=training, **step)


def _set_gradients(optimizer: Optimizer, loss: Tensor) -> None:
    """Give the optimizer's parameters, and no others, the gradient of the members' sum."""
    parameters = [p for group in optimizer.param_groups for p in group["params"]]
    gradients = torch.autograd.grad(loss.sum(), parameters, materialize_grads=True)
    for parameter, gradient in zip(parameters, gradients, strict=True):
        parameter.grad = gradient
