"""The module that a net trains."""

from torch import Tensor, nn

from ..backbones._encoders import Encoder, StackedLinear, TableEncoder
from ..objectives import Objective

_PLAIN_PARTS = nn.ModuleList, nn.Sequential, nn.ReLU, nn.Tanh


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

    @property
    def built_in(self) -> bool:
        """Whether all of it is the library's own code, which is known to replay and stack."""
        return all(map(_is_untouched, self.modules()))

    def players(self) -> tuple[list[nn.Parameter], list[nn.Parameter]]:
        """Return the parameters of the encoder's side, frozen ones last, and of the adversary."""
        adversary = self.objective.adversary
        adversarial = [] if adversary is None else list(adversary.parameters())
        taken = set(adversarial)
        own = [parameter for parameter in self.parameters() if parameter not in taken]
        return sorted(own, key=lambda parameter: not parameter.requires_grad), adversarial


def _is_untouched(module: nn.Module) -> bool:
    kind = type(module)
    own = kind.__module__.startswith("invariant_learn.") or kind in _PLAIN_PARTS
    hooked = any(value for name, value in vars(module).items() if name.endswith("_hooks"))
    return own and not hooked and not any(callable(getattr(kind, n, None)) for n in vars(module))
