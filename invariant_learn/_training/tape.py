"""Record a training step's kernels once and replay them: a CUDA graph's idea, on the CPU.

A step of a small network spends most of its time in Python, autograd, views and allocation.
A replay calls only the kernels, into the tensors of the recorded step, with the same results.
Set the environment variable ``INVARIANT_LEARN_EAGER=1`` to run every step in Python instead.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import cache, partial
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor, UntypedStorage
from torch.utils._python_dispatch import TorchDispatchMode

from ..objectives import Batch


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

    More of the step then stays in the cache.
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


Result = TypeVar("Result")
_aten = torch.ops.aten
_CONSTANT = {_aten.ones_like, _aten.zeros_like, _aten.new_zeros, _aten.new_ones, _aten.zeros}
_COPY = {_aten.clone, _aten._to_copy}
_READS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


@cache
def _out_variant(operator: Any) -> tuple[Any, list[str]] | None:
    """Return the form of an operator that writes into given tensors, and their keywords."""
    inputs = [(a.name, str(a.type)) for a in operator._schema.arguments]
    for name in operator.overloadpacket.overloads():
        variant = getattr(operator.overloadpacket, name)
        arguments = variant._schema.arguments
        outputs = [a.name for a in arguments if a.is_out]
        if outputs and inputs == [(a.name, str(a.type)) for a in arguments if not a.is_out]:
            return variant, outputs
    return None


def _copy_result(call: Callable[[], Any], outputs: list[Tensor]) -> None:
    for output, value in zip(outputs, _tensors(call()), strict=True):
        output.copy_(value)


def _tensors(value: Any) -> list[Tensor]:
    if isinstance(value, tuple | list):
        return [tensor for item in value for tensor in _tensors(item)]
    return [value] if isinstance(value, Tensor) else []


def _alias(value: Any) -> Any:
    """Return the same memory with no autograd history, safe from later changes of shape."""
    if isinstance(value, tuple | list):
        return [_alias(item) for item in value]
    return value.detach() if isinstance(value, Tensor) else value


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Callable[[], Any]] = []
        self.uses: list[Use] = []
        self.replayable = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # True would import torch's compiler: seconds in every new process

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if func.namespace == "profiler" or torch.Tag.inplace_view in func.tags:
            return result
        args, keywords = _alias(args), {k: _alias(v) for k, v in (kwargs or {}).items()}
        inputs, outputs = _tensors([args, list(keywords.values())]), _alias(_tensors(result))
        given = set(map(address, inputs))
        outputs = [output for output in outputs if address(output) not in given]  # not views
        if _READS_VALUES.intersection(func.tags) or (func._schema.is_mutable and outputs):
            self.replayable = False
        elif outputs or func._schema.is_mutable:
            self.calls.append(_replay(func, args, keywords, outputs))
            self.uses.append(Use(inputs, outputs, torch.Tag.pointwise in func.tags))
        return result


def _replay(operator: Any, args: list[Any], kwargs: dict[str, Any], outputs: list[Any]) -> Any:
    if operator.overloadpacket in _CONSTANT:
        return partial(outputs[0].fill_, int("ones" in operator.name()))
    if operator.overloadpacket in _COPY:
        return partial(outputs[0].copy_, args[0])
    if not operator._schema.is_mutable:
        variant = _out_variant(operator)
        if variant is None or len(variant[1]) != len(outputs):
            return partial(_copy_result, partial(operator, *args, **kwargs), outputs)
        operator, kwargs = variant[0], kwargs | dict(zip(variant[1], outputs, strict=True))
    return partial(operator.op, *args, **kwargs)


class TapedStep(Generic[Result]):
    """Run a step as it is, record its second call, and replay that from then on.

    It is right only for a step that keeps no state in Python and reads no value there, which
    cannot be seen from its kernels. So it is used for the library's own code alone. Each replay
    overwrites the tensors that the call before it returned.
    """

    def __init__(self, step: Callable[[Batch], Result]) -> None:
        self.step, self.count = step, 0
        self.recorder = _Recorder()

    def __call__(self, batch: Batch) -> Result:
        self.count += 1
        if self.count == 1 or not self.recorder.replayable:
            return self.step(batch)
        if self.count == 2:
            batch = type(batch)(*(field.clone() for field in batch))
            self.inputs = _alias(batch)
            with self.recorder:
                self.result = self.step(batch)
            share_memory(self.recorder.uses, keep=_tensors(self.result))
            return self.result
        with torch.inference_mode():
            for held, field in zip(self.inputs, batch, strict=True):
                held.copy_(field)
            for call in self.recorder.calls:
                call()
        return self.result


_WARM_UP_STEPS = 3


class GraphedStep(Generic[Result]):
    """Run a few steps on a side stream, as capture requires, then capture one and replay it.

    Each replay overwrites the tensors that the call before it returned.
    """

    def __init__(self, step: Callable[[Batch], Result], device: torch.device) -> None:
        self.step, self.device, self.calls = step, device, 0
        self.stream = torch.cuda.Stream(device)

    def __call__(self, batch: Batch) -> Result:
        self.calls += 1
        with torch.cuda.device(self.device):
            if self.calls <= _WARM_UP_STEPS:
                self.stream.wait_stream(torch.cuda.current_stream())
                with torch.cuda.stream(self.stream):
                    result = self.step(batch)
                torch.cuda.current_stream().wait_stream(self.stream)
                return result
            if self.calls == _WARM_UP_STEPS + 1:
                self.batch = type(batch)(*(field.clone() for field in batch))
                self.graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(self.graph, stream=self.stream):
                    self.result = self.step(self.batch)  # recorded, not run
            for held, field in zip(self.batch, batch, strict=True):
                held.detach().copy_(field)
            self.graph.replay()
            return self.result
