"""Train several models as one, through the step of an ordinary fit."""

import copy
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

import torch
from torch import Tensor

from .model import Model
from .net import Net
from .rows import Rows, Schedule, batches


@dataclass(frozen=True)
class Job:
    """A new net and the rows that it is to train on."""

    net: Net
    schedule: Schedule
    valid: Rows | None

    def stack_key(self) -> Hashable | None:
        """Return what jobs must share to train together, or None if this one trains alone."""
        net, model = self.net, self.net.module_
        if not model.stackable or model.objective.random:
            return None
        if net.callbacks or callable(net.optimizer) or net.history:
            return None
        # Settings that are not tensors, such as kappa, are shared by the whole stack.
        modules = tuple(
            (type(module), *((k, repr(v)) for k, v in vars(module).items() if _is_setting(k)))
            for module in model.modules()
        )
        shapes = tuple(tensor.shape for tensor in _tensors(model))
        training = net.optimizer, net.lr, net.averaging, net.cuda_graph, net.device
        return modules, shapes, training, self.schedule.batch_size, self.schedule.rows.shape

    def bytes_needed(self) -> int:
        """Return an estimate of this job's memory as a member of a stack."""
        model, rows = self.net.module_, self.schedule.rows
        state = sum(tensor.nbytes for tensor in _tensors(model))
        units = sum(p.numel() for name, p in model.named_parameters() if name.endswith("bias"))
        activations = 4 * self.schedule.batch_size * (6 * units + 8 * self.schedule.batch_size)
        data = 12 * len(rows) + (0 if rows.X is None else rows.X.nbytes)
        return 12 * state + activations + data + 6 * 2**20  # the last is the block of batches


def _is_setting(name: str) -> bool:
    return name != "training" and not name.startswith("_")


def _tensors(model: Model) -> Iterator[Tensor]:
    return chain(model.parameters(), model.buffers())


def train_stack(jobs: Sequence[Job]) -> None:
    """Train jobs with the same key, and leave each result in its own net.

    A member's weights are taken out when its own schedule ends. It rides along after that,
    which keeps every shape fixed.
    """
    for job in jobs:
        job.net.start(job.schedule.rows)
    first = jobs[0].net
    model = copy.deepcopy(first.module_)
    members = [list(_tensors(job.net.module_)) for job in jobs]
    for tensor, *parts in zip(_tensors(model), *members, strict=True):
        tensor.data = torch.cat([part.detach() for part in parts])
    shared = ("optimizer", "lr", "averaging", "cuda_graph", "device")
    net = Net(model, **{name: getattr(first, name) for name in shared}).initialize()

    stream, step, done = batches([job.schedule for job in jobs]), net.step_function(), 0
    for position in sorted(range(len(jobs)), key=lambda i: jobs[i].schedule.steps):
        end = jobs[position].schedule.steps
        if end > done:
            net.run_steps(step, islice(stream, end - done))
            done = end
        for own, stacked in zip(members[position], _tensors(model), strict=True):
            own.detach().copy_(stacked.detach()[position : position + 1])
