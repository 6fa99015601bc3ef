"""What the training step asks of a method."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn


class Batch(NamedTuple):
    """Rows for one step. Every tensor starts with the axes (members, batch).

    Attributes
    ----------
    X : Tensor
        The scaled input.
    y, groups : Tensor
        Positions in ``classes_`` and ``groups_``.
    weight : Tensor
        Sample weights, scaled so that ``(weight * values).sum(1)`` estimates a mean.
    label_weight : Tensor
        The same with ``class_weight`` applied.
    """

    X: Tensor
    y: Tensor
    groups: Tensor
    weight: Tensor
    label_weight: Tensor


class RegressionBatch(NamedTuple):
    """A regressor's `Batch`. Its ``y`` is each row's stratum: a quantile bin of the targets.

    Attributes
    ----------
    target : Tensor
        The scaled targets, as (members, batch, targets).
    """

    X: Tensor
    y: Tensor
    groups: Tensor
    weight: Tensor
    label_weight: Tensor
    target: Tensor


LabelLoss = Callable[[Tensor, Any], Tensor]


def cross_entropy(logits: Tensor, target: Tensor, weight: Tensor) -> Tensor:
    """Return each member's weighted cross-entropy."""
    # With the batch axis last, a CPU vectorises the softmax over rows: ten times as fast.
    picked = logits.mT.log_softmax(1).gather(1, target[:, None]).squeeze(1)
    return (picked * -weight).sum(1)


def classification_loss(logits: Tensor, batch: Batch) -> Tensor:
    return cross_entropy(logits, batch.y, batch.label_weight)


@dataclass(frozen=True)
class Setup:
    """What an objective needs to know to build itself.

    Attributes
    ----------
    lambda_ : float
        The weight of the penalty.
    input_shape : tuple of int
        Shape of one row of ``Batch.X``.
    n_features, n_classes, n_groups : int
        Width of the encoder's output, and the numbers of labels (a regressor's strata) and groups.
    generator : torch.Generator
        The source for initial weights.
    make_encoder : callable
        Returns another encoder of the same architecture.
    label_loss : callable
        Takes the head's outputs and the batch, and returns each member's loss on the targets.
    """

    lambda_: float
    input_shape: tuple[int, ...]
    n_features: int
    n_classes: int
    n_groups: int
    generator: torch.Generator
    make_encoder: Callable[[], nn.Module]
    label_loss: LabelLoss = classification_loss


class Objective(nn.Module):
    """A training objective. As it stands it is the plain network; override ``penalty``.

    Features have the shape (members, batch, features) and each loss the shape (members,).
    Parameters of the objective train with the encoder, except those of ``adversary``.

    Attributes
    ----------
    adversary : nn.Module or None
        If set, it is trained on ``adversary_loss`` for ``kappa`` steps before each step of
        the encoder, and the penalty never changes it.
    stackable : bool
        Declare this if every parameter and buffer has a leading member axis and no member's
        loss depends on another's. A search then trains many members at once, after checking
        on a few steps that each gets what it would get alone.
    random : bool
        Declare this if the loss draws random numbers. Members then train one at a time.
    """

    stackable: ClassVar[bool] = False
    random: ClassVar[bool] = False
    kappa: int = 1
    adversary: nn.Module | None
    lambda_: Tensor

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.adversary, self._label_loss = None, setup.label_loss
        self.register_buffer(
            "lambda_", torch.tensor([float(setup.lambda_)]).float(), persistent=False
        )

    def start(self, chunks: Iterable[tuple[Tensor, Batch]]) -> None:
        """See the features of all training rows, in chunks, before training."""

    def encode(self, encoder: nn.Module, batch: Batch) -> Tensor:
        """Return the features that this step works on."""
        return encoder(batch.X)

    def adversary_loss(self, features: Tensor, batch: Batch) -> Tensor:
        """Return the loss that the adversary minimises."""
        assert self.adversary is not None
        return cross_entropy(self.adversary(features), batch.groups, batch.weight)

    def penalty(self, features: Tensor, batch: Batch) -> Tensor:
        """Return what ``lambda_`` multiplies."""
        return torch.zeros_like(self.lambda_)

    def losses(
        self, network: Any, features: Tensor, logits: Tensor, batch: Batch
    ) -> dict[str, Tensor]:
        """Return the losses for ``history_``. The step minimises ``"train_loss"``."""
        return self._combine(self._label_loss(logits, batch), self.penalty(features, batch))

    def _combine(self, label: Tensor, penalty: Tensor) -> dict[str, Tensor]:
        total = torch.addcmul(label, self.lambda_, penalty)
        return {"train_loss": total, "label_loss": label, "penalty": penalty}

    def validation_loss(self, network: Any, logits: Tensor, batch: Batch) -> Tensor:
        """Return ``"valid_loss"``. It leaves out the penalty, whose scale moves in training."""
        return self._label_loss(logits, batch)


class Plain(Objective):
    """No penalty: what every method is at ``lambda_=0``."""

    stackable = True
