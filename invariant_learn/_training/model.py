"""The module that a net trains."""

from torch import Tensor, nn

from ..backbones._encoders import Encoder, TableEncoder
from ..backbones._stacked import StackedLinear
from ..objectives import Objective


class Model(nn.Module):
    """Encoder, head and objective together, so that a checkpoint restores all of them."""

    def __init__(self, encoder: Encoder, head: StackedLinear, objective: Objective) -> None:
        super().__init__()
        self.encoder, self.head, self.objective = encoder, head, objective

    def forward(self, X: Tensor) -> Tensor:
        return self.head(self.encoder(X))

    @property
    def stackable(self) -> bool:
        return isinstance(self.encoder, TableEncoder) and self.objective.stackable

    def players(self) -> tuple[list[nn.Parameter], list[nn.Parameter]]:
        """Return the trainable parameters of the encoder's side and of the adversary."""
        adversary = self.objective.adversary
        theirs = [] if adversary is None else list(adversary.parameters())
        taken = set(theirs)
        return [p for p in self.parameters() if p.requires_grad and p not in taken], theirs
