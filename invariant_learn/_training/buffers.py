"""Let a recorded step's temporaries share memory, so that more of it stays in the cache."""

from collections import defaultdict
from typing import NamedTuple

from torch import Tensor, UntypedStorage


class Use(NamedTuple):
    """The tensors that one kernel was given, and the new ones that it fills."""

    inputs: list[Tensor]
    outputs: list[Tensor]
    pointwise: bool


def address(tensor: Tensor) -> int:
    """Return what a tensor has in common with all its views."""
    return tensor.untyped_storage().data_ptr()


def _overwritable(use: Use, output: Tensor) -> list[int]:
    """Return the inputs' addresses that a pointwise kernel could write this output over."""

    def layout(t: Tensor) -> tuple[object, ...]:
        return t.dtype, t.shape, t.stride(), t.storage_offset(), t.untyped_storage().nbytes()

    unlike = {address(t) for t in use.inputs if layout(t) != layout(output)}
    return [address(t) for t in use.inputs if use.pointwise and address(t) not in unlike]


def share_memory(uses: list[Use], keep: list[Tensor]) -> None:
    """Point each output at the memory of a temporary that no later kernel reads.

    Tensors that existed before the step, and those in ``keep``, stay where they are.
    """
    last_use = {address(t): i for i, use in enumerate(uses) for t in use.inputs + use.outputs}
    kept = set(map(address, keep))
    free: dict[int, list[UntypedStorage]] = defaultdict(list)
    homes: dict[int, UntypedStorage] = {}
    for position, use in enumerate(uses):
        ending = [
            a
            for a in dict.fromkeys(map(address, use.inputs))
            if a in homes and last_use[a] == position
        ]
        for output in use.outputs:
            own, storage = address(output), output.untyped_storage()
            if own in kept:
                continue
            source = next((a for a in _overwritable(use, output) if a in ending), None)
            if source is not None:
                ending.remove(source)
                homes[own] = homes[source]
            else:
                homes[own] = free[storage.nbytes()].pop() if free[storage.nbytes()] else storage
        for done in ending:
            free[homes[done].nbytes()].append(homes[done])
    for tensor, own in [(t, address(t)) for use in uses for t in use.inputs + use.outputs]:
        if own in homes:
            tensor.set_(homes[own], tensor.storage_offset(), tensor.shape, tensor.stride())
