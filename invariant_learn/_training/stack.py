"""Train several models as one, through the step of an ordinary fit."""

import copy
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from math import ceil
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from .devices import plain_torch
from .model import Model
from .net import Diverged, Net, start
from .rows import Rows, Schedule, batches

_EVERY_MODULE_HAS = frozenset(vars(nn.Module()))
_TRIAL_STEPS = 3


@dataclass(frozen=True)
class Job:
    """A new net and the rows that it is to train on."""

    net: Net
    schedule: Schedule
    valid: Rows | None

    def run(self) -> None:
        """Train alone."""
        self.net.train(self.schedule, self.valid)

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
        training = (
            net.optimizer,
            net.lr,
            net.weight_decay,
            net.averaging,
            net.cuda_graph,
            net.device,
        )
        batch = self.schedule.batch_size, self.schedule.rows.shape, self.schedule.teacher is None
        return modules, shapes, training, batch

    def bytes_needed(self) -> int:
        """Return an estimate of this job's memory as a member of a stack."""
        model, rows = self.net.module_, self.schedule.rows
        state = sum(tensor.nbytes for tensor in _tensors(model))
        units = sum(p.numel() for name, p in model.named_parameters() if name.endswith("bias"))
        activations = 4 * self.schedule.batch_size * (6 * units + 8 * self.schedule.batch_size)
        data = 12 * len(rows) + (0 if rows.X is None else rows.X.nbytes)
        return 12 * state + activations + data + 6 * 2**20  # the last is the block of batches


def _is_setting(name: str) -> bool:
    return name not in _EVERY_MODULE_HAS


def _tensors(model: Model) -> Iterator[Tensor]:
    return chain(model.parameters(), model.buffers())


class Paused(NamedTuple):
    """All that a member needs to go on, in any stack, after so many steps."""

    steps: int
    arrays: list[np.ndarray]


@plain_torch()
def train_stack(
    jobs: Sequence[Job], share: float = 1, paused: Sequence[Paused] = ()
) -> dict[int, Paused]:
    """Train jobs with the same key, and leave each result in its own net.

    A member's weights are taken out when its own schedule ends. It rides along after that,
    which keeps every shape fixed. With RMSprop, members can stop after a ``share`` of their
    steps. Their states are then returned by position, for a later call's ``paused``, in which
    all must have taken as many steps.
    """
    if not jobs[0].net.module_.built_in and not _stacks_rightly(jobs):
        for job in jobs:
            with suppress(Diverged):  # its own finish reports that, and the others go on
                job.run()
        return {}
    for job in jobs:
        start(job.net.module_, job.schedule.rows)
    net = _stacked(jobs[0].net, [job.net.module_ for job in jobs])
    done, states = paused[0].steps if paused else 0, {}
    if paused:
        for tensor, *parts in zip(_progress(net), *(own.arrays for own in paused), strict=True):
            tensor.copy_(torch.from_numpy(np.concatenate(parts)))
    if net.average_:
        net.average_.steps = done
    stream, step = batches([job.schedule for job in jobs], done), net.step_function()
    for position in sorted(range(len(jobs)), key=lambda i: jobs[i].schedule.steps):
        end, member = ceil(share * jobs[position].schedule.steps), slice(position, position + 1)
        if end > done:
            net.run_steps(step, islice(stream, end - done))
            done = end
        own = _tensors(jobs[position].net.module_)
        for tensor, stacked in zip(own, _tensors(net.module_), strict=True):
            tensor.detach().copy_(stacked.detach()[member])
        if share < 1:
            states[position] = Paused(end, [t[member].cpu().numpy().copy() for t in _progress(net)])
    return states


def _progress(net: Net) -> list[Tensor]:
    """Return every tensor that training changes. Each has a row for each member."""
    optimizers: list[Any] = [net.optimizer_, *net.adversary_optimizers_]
    moments = [view for optimizer in optimizers for view in optimizer.views(optimizer.square)]
    latest = optimizers[0].views(net.average_.spare[0]) if net.average_ else []
    return [tensor.detach() for tensor in (*_tensors(net.module_), *moments, *latest)]


def _stacked(like: Net, members: Sequence[Model]) -> Net:
    """Return a new net, with the settings of ``like``, over copies of the members."""
    model = copy.deepcopy(members[0])
    for tensor, *parts in zip(_tensors(model), *map(_tensors, members), strict=True):
        tensor.data = torch.cat([part.detach() for part in parts])
    shared = ("optimizer", "lr", "weight_decay", "averaging", "cuda_graph", "device")
    return Net(model, **{name: getattr(like, name) for name in shared}).initialize()


def _stacks_rightly(jobs: Sequence[Job]) -> bool:
    """Say whether a user's objective gives each member the same first steps, stacked or alone."""

    def trial(members: Sequence[Model], schedules: Sequence[Schedule]) -> Tensor:
        net = _stacked(jobs[0].net, members)
        net.run_steps(net.train_step, islice(batches(schedules), _TRIAL_STEPS))
        return torch.cat([p.detach().flatten(1) for p in net.module_.parameters()], 1)

    try:
        with torch.random.fork_rng(devices=[]):
            models = [copy.deepcopy(job.net.module_) for job in jobs]
            for model, job in zip(models, jobs, strict=True):
                start(model, job.schedule.rows)
            together = trial(models, [job.schedule for job in jobs])
            alone = torch.cat([trial([m], [j.schedule]) for m, j in zip(models, jobs, strict=True)])
    except Exception:  # training alone raises it again, if it is not the stack's doing
        return False
    # A weight whose gradient is rounding noise moves by a whole step, so a few may differ.
    apart = ~torch.isclose(together, alone, rtol=0, atol=jobs[0].net.lr / 100)
    return bool(apart.float().mean(1).max() < 0.002)
