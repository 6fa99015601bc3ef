"""The training loop: one step and one loop for every method, in a skorch net.

`Net.train` runs the epochs, `Net.run_steps` the batches of one, and `Net.train_step` is the
paper's algorithm. Every tensor has a leading axis of members, so the same step trains one model
or a stack of them (stack.py).
"""

import os
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.utils import Tags
from skorch.callbacks import EarlyStopping, PrintLog
from torch import Tensor, nn
from torch.optim import Optimizer
from tqdm.auto import tqdm

from ..objectives import Batch
from ..objectives._base import Separate
from .callbacks import CallbackHost, RowsDataset, check_patterns, has
from .devices import plain_torch, seeded
from .model import Model
from .optimizers import Average, FlatRMSprop, decay_weights, make_optimizer, set_gradients
from .rows import Rows, Schedule, batches
from .tape import GraphedStep, TapedStep


class Diverged(ValueError):
    """The weights or losses are not finite."""


class Step(NamedTuple):
    """The names of a step's losses, their values as (losses, members), and its logits."""

    names: list[str]
    losses: Tensor
    logits: Tensor


class Net(CallbackHost):
    """Trains a `Model` of one member or many."""

    diverged_ = False
    # Where a learning-rate schedule had got to in the state that this net was given.
    schedule_: dict[str, Any] | None = None

    def __init__(
        self,
        module: Model,
        *,
        averaging: bool = False,
        weight_decay: float = 0.0,
        cuda_graph: bool = False,
        progress: bool = False,
        suspects: str = "learning_rate",
        **settings: Any,
    ) -> None:
        verbose = progress or has(settings.get("callbacks"), PrintLog)
        super().__init__(module, criterion=nn.CrossEntropyLoss, verbose=verbose, **settings)
        self.averaging, self.cuda_graph = averaging, cuda_graph
        self.weight_decay = weight_decay
        self.progress, self.suspects = progress, suspects

    def initialize_optimizer(self) -> "Net":
        def make(parameters: list[nn.Parameter]) -> Optimizer:
            # torch's first optimizer imports sympy, which adds a global warning filter.
            with warnings.catch_warnings():
                return make_optimizer(self.optimizer, parameters, self.lr, self.module_.stackable)

        trained, adversary_parameters = self.module_.players()
        if self.module_.stackable:
            trained = [parameter for parameter in trained if parameter.requires_grad]
        self.optimizer_ = make(trained)
        # Not registered with skorch: a schedule or checkpoint concerns optimizer_ alone.
        self.adversary_optimizers_ = [make(adversary_parameters)] if adversary_parameters else []
        optimizer = self.optimizer_
        # Only a callback can unfreeze a weight, so without one the frozen need no average.
        weights: list[Tensor] = [p for p in trained if p.requires_grad or self.callbacks]
        weights = [optimizer.flat] if isinstance(optimizer, FlatRMSprop) else weights
        self.average_ = Average(weights) if self.averaging else None
        return self

    def train_step(self, batch: Batch) -> Step:
        """Train on one batch: first the discriminator D, then the encoder E and the head M.

        Nothing here waits for the device, and no shape depends on the data.
        """
        model = self.module_
        objective, adversary = model.objective, {}
        own_memory = bool(self.callbacks) or not isinstance(self.optimizer_, FlatRMSprop)
        features = objective.encode(model.encoder, batch)  # z = E(x)
        # D takes kappa steps on -log q_D(a | z). The features are detached, so E stays as it is.
        for optimizer in self.adversary_optimizers_:
            for _ in range(objective.kappa):
                adversary["adversary_loss"] = objective.adversary_loss(features.detach(), batch)
                set_gradients(optimizer, adversary["adversary_loss"], own_memory)
                optimizer.step()
        # E and M take one step on -log q_M(y | z) + lambda * penalty. Its gradient passes through
        # D into E, and D is not among this optimizer's parameters.
        logits = model.head(features)
        losses = objective.losses(model, features, logits, batch)
        set_gradients(self.optimizer_, losses["train_loss"], own_memory)
        if self.callbacks:
            self._show_gradients(batch)
        if self.weight_decay:
            decay_weights(self.optimizer_, self.weight_decay)
        self.optimizer_.step()
        losses |= adversary
        values = torch.stack([loss.detach() for loss in losses.values()])
        return Step(list(losses), values, logits.detach())

    def step_function(self) -> Callable[[Batch], Step]:
        """Return ``train_step``, to be recorded once and replayed where that is safe.

        A replay runs no Python, so it skips breakpoints. The environment variable
        ``INVARIANT_LEARN_EAGER=1`` switches it off. The result is the same.
        """
        if os.environ.get("INVARIANT_LEARN_EAGER") == "1":
            return self.train_step
        device = torch.device(self.device)
        flat = isinstance(self.optimizer_, FlatRMSprop)
        if self.callbacks or not flat or not self.module_.built_in:
            return self.train_step
        if device.type == "cpu":
            return TapedStep(self.train_step)
        graphed = self.cuda_graph and device.type == "cuda"
        return GraphedStep(self.train_step, device) if graphed else self.train_step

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
                total = losses + total
                if self.callbacks:
                    self._end_batch(batch, losses[names.index("train_loss")], logits, training=True)
                if self.average_:
                    self.average_.update()
        self.module_.eval()
        return dict(zip(names, total / steps, strict=True))

    @plain_torch()
    def train(self, schedule: Schedule, valid: Rows | None) -> None:
        """Run a schedule, with callbacks. Only `EarlyStopping` may end it quietly."""
        self.max_epochs, self.batch_size = schedule.epochs, schedule.batch_size
        with seeded(schedule.seed + schedule.first_epoch, torch.device(self.device)):
            check_patterns(self)
            start(self.module_, schedule.rows)
            train = self._dataset(schedule.rows)
            self.notify("on_train_begin", X=train, y=train.y)
            stream, step = batches([schedule]), self.step_function()
            datasets = {"dataset_train": train, "dataset_valid": valid and self._dataset(valid)}
            epochs: Any = range(schedule.epochs)
            epochs = tqdm(epochs, unit="epoch") if self.progress else epochs
            try:
                for _ in epochs:
                    self.notify("on_epoch_begin", **datasets)
                    means = self.run_steps(step, islice(stream, schedule.steps_per_epoch))
                    losses = self._epoch_losses(means, valid)
                    self._record(losses, schedule.steps_per_epoch)
                    if self.progress:
                        epochs.set_postfix(losses, refresh=False)
                    self.notify("on_epoch_end", **datasets)
            except KeyboardInterrupt:
                # skorch's callbacks stop training by raising what Ctrl-C raises.
                stoppers = [c for _, c in self.callbacks_ if isinstance(c, EarlyStopping)]
                if not any(stopper.misses_ >= stopper.patience for stopper in stoppers):
                    raise
            self.notify("on_train_end", X=train, y=train.y)
        self.check_finite()

    def check_finite(self) -> None:
        finite = all(parameter.isfinite().all() for parameter in self.module_.parameters())
        if self.diverged_ or not finite:
            raise self._diverged()

    def _diverged(self) -> Diverged:
        self.diverged_ = True
        return Diverged(
            "Training diverged: the weights or losses are no longer finite. Lower "
            f"{self.suspects}, or scale X (preprocess=True)."
        )

    def _epoch_losses(self, means: dict[str, Tensor], valid: Rows | None) -> dict[str, float]:
        """Return an epoch's row of the history, or raise if training has diverged."""
        losses = {name: mean.item() for name, mean in means.items()}
        if not np.isfinite(list(losses.values())).all():
            raise self._diverged()
        return losses if valid is None else losses | self._validate(valid)

    @torch.no_grad()
    def _validate(self, rows: Rows) -> dict[str, float]:
        totals = Counter[str]()
        for batch in rows.chunks():
            self._begin_batch(batch, training=False)
            logits = self.module_(batch.X)
            part = self.module_.objective.validation_loss(self.module_, logits, batch)
            totals.update({"valid_loss": part.item(), **self._scores(logits, batch)})  # type: ignore[arg-type]
            self._end_batch(batch, part / batch.weight.sum(), logits, training=False)
        return dict(totals)

    def _scores(self, logits: Tensor, batch: Batch) -> dict[str, float]:
        return {"valid_acc": (batch.weight * (logits.argmax(2) == batch.y)).sum().item()}


@dataclass(frozen=True)
class _Encoded:
    """The features of all rows in chunks. It can be gone through more than once."""

    model: Model
    rows: Rows

    def __iter__(self) -> Iterator[tuple[Tensor, Batch]]:
        return ((self.model.encoder(batch.X), batch) for batch in self.rows.chunks())


@torch.no_grad()
def start(model: Model, rows: Rows) -> None:
    """Show the objective all training rows."""
    objective, chunks = model.eval().objective, _Encoded(model, rows)
    objective.start(chunks if isinstance(objective, Separate) else iter(chunks))


class RegressionNet(Net):
    """Trains on scaled targets, and shows targets and predictions in the user's units."""

    def __init__(
        self, module: Model, *, in_units: Callable[..., np.ndarray], **settings: Any
    ) -> None:
        super().__init__(module, predict_nonlinearity=None, **settings)
        self.in_units = in_units

    def predict(self, X: Any) -> np.ndarray:
        return self.forward(X).numpy()

    def _scores(self, logits: Tensor, batch: Any) -> dict[str, float]:
        return {}

    def _outputs(self, outputs: Tensor) -> Tensor:
        return torch.from_numpy(self.in_units(outputs.cpu().double().numpy()))

    def _targets(self, batch: Any) -> Tensor:
        return self._outputs(batch.target[0])

    def _dataset(self, rows: Rows) -> RowsDataset:
        assert rows.target is not None
        return RowsDataset(rows, self._outputs(rows.target).numpy())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "regressor"
        return tags
