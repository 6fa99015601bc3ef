"""Replay a training step as a CUDA graph."""

from collections.abc import Callable
from typing import Generic, TypeVar

import torch

from ..objectives import Batch

Result = TypeVar("Result")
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
