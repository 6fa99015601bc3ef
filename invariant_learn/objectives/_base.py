"""What the training step asks of a method, and the objectives that hold no method of their own."""

from collections.abc import Callable, Iterable, Iterator, Sequence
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
    """Return the cross-entropy with the labels, or with a teacher's probabilities."""
    if (taught := getattr(batch, "target", None)) is None:
        return cross_entropy(logits, batch.y, batch.label_weight)
    return ((logits.mT.log_softmax(1) * taught.mT).sum(1) * -batch.label_weight).sum(1)


@torch.no_grad()
def skill(label_loss: Tensor, batch: Batch, n_classes: int) -> Tensor:
    """Return the share of the labels' entropy that each member explains, and at least a tenth.

    A constant feature has no penalty, and one that has saturated there gets no gradient to
    recover by. Where the labels are noisy, a fixed weight would push the features that far. This
    one eases off as they lose the label.
    """
    mass = label_loss.new_zeros(len(label_loss), n_classes)
    mass.scatter_add_(1, batch.y, batch.label_weight)
    entropy = -torch.xlogy(mass, mass / mass.sum(1, keepdim=True).clamp_min(1e-20)).sum(1)
    return (1 - label_loss / entropy.clamp_min(1e-20)).clamp_min(0.1)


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
    fading : bool
        Whether the penalty of a classifier is weighted by its `skill`.
    """

    lambda_: float
    input_shape: tuple[int, ...]
    n_features: int
    n_classes: int
    n_groups: int
    generator: torch.Generator
    make_encoder: Callable[[], nn.Module]
    label_loss: LabelLoss = classification_loss
    fading: bool = False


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
        self._fading, self._n_classes = setup.fading, setup.n_classes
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
        # -log q_D(a | z)
        return cross_entropy(self.adversary(features), batch.groups, batch.weight)

    def penalty(self, features: Tensor, batch: Batch) -> Tensor:
        """Return what ``lambda_`` multiplies."""
        return torch.zeros_like(self.lambda_)

    def losses(
        self, network: Any, features: Tensor, logits: Tensor, batch: Batch
    ) -> dict[str, Tensor]:
        """Return the losses for ``history_``. The step minimises ``"train_loss"``."""
        label = self._label_loss(logits, batch)
        return self._combine(label, self.penalty(features, batch), self._weight(label, batch))

    def _weight(self, label: Tensor, batch: Batch) -> Tensor:
        """Return each member's weight of the penalty: lambda, or lambda times its `skill`."""
        return self.lambda_ * skill(label, batch, self._n_classes) if self._fading else self.lambda_

    def _combine(self, label: Tensor, penalty: Tensor, weight: Tensor) -> dict[str, Tensor]:
        total = torch.addcmul(label, weight, penalty)  # label loss + weight * penalty
        return {"train_loss": total, "label_loss": label, "penalty": penalty}

    def validation_loss(self, network: Any, logits: Tensor, batch: Batch) -> Tensor:
        """Return ``"valid_loss"``. It leaves out the penalty, whose scale moves in training."""
        return self._label_loss(logits, batch)


class Plain(Objective):
    """No penalty: what every method is at ``lambda_=0``."""

    stackable = True


class Separate(Objective):
    """The label loss plus lambda times the weighted sum of one penalty for each attribute.

    ``values`` holds, as (groups, attributes), each group's value of each attribute. A part sees
    those as its groups. The parts' whole losses are averaged, so that any method can be a part,
    and each part's lambda is raised to make up for that.
    """

    values: Tensor

    def __init__(
        self,
        setup: Setup,
        values: Tensor,
        weights: Sequence[float],
        make_part: Callable[..., Objective],
    ) -> None:
        super().__init__(setup)
        self.weights = list(weights)
        self.register_buffer("values", values.T[None].contiguous(), persistent=False)
        parts = [
            make_part(lambda_=setup.lambda_ * weight * len(weights), n_groups=int(own.max()) + 1)
            for weight, own in zip(weights, values.T, strict=True)
        ]
        self.parts: Any = nn.ModuleList(parts)
        adversaries = [part.adversary for part in parts if part.adversary is not None]
        self.adversary = nn.ModuleList(adversaries) if adversaries else None
        self.kappa = parts[0].kappa

    @property
    def stackable(self) -> bool:  # type: ignore[override]
        return all(part.stackable for part in self.parts)

    @property
    def random(self) -> bool:  # type: ignore[override]
        return any(part.random for part in self.parts)

    def _view(self, batch: Batch, position: int) -> Batch:
        return batch._replace(groups=self.values[:, position].gather(1, batch.groups))

    def _each(self, batch: Batch) -> Iterator[tuple[Objective, Batch]]:
        return ((part, self._view(batch, i)) for i, part in enumerate(self.parts))

    def start(self, chunks: Iterable[tuple[Tensor, Batch]]) -> None:
        for position, part in enumerate(self.parts):
            part.start((features, self._view(batch, position)) for features, batch in chunks)

    def encode(self, encoder: nn.Module, batch: Batch) -> Tensor:
        return self.parts[0].encode(encoder, self._view(batch, 0))

    def adversary_loss(self, features: Tensor, batch: Batch) -> Tensor:
        return torch.stack([p.adversary_loss(features, own) for p, own in self._each(batch)]).sum(0)

    def losses(
        self, network: Any, features: Tensor, logits: Tensor, batch: Batch
    ) -> dict[str, Tensor]:
        each = [part.losses(network, features, logits, own) for part, own in self._each(batch)]
        losses = {name: torch.stack([own[name] for own in each]).mean(0) for name in each[0]}
        if "penalty" not in losses:
            return losses
        penalties = {f"penalty_{i}": own["penalty"] for i, own in enumerate(each)}
        weighted = [
            w * penalty for w, penalty in zip(self.weights, penalties.values(), strict=True)
        ]
        return losses | {"penalty": torch.stack(weighted).sum(0)} | penalties

    def validation_loss(self, network: Any, logits: Tensor, batch: Batch) -> Tensor:
        return self.parts[0].validation_loss(network, logits, self._view(batch, 0))
