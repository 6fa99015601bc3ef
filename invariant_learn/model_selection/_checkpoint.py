"""Keep each finished pair in a folder, so that a killed search loses none."""

import json
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any
from uuid import uuid4

import torch
from joblib.hashing import NumpyHasher

from .._version import __version__
from ._members import Outcome, Pair, Problem


class _Hasher(NumpyHasher):
    """joblib's hash, extended to what it refuses or would hash by its address in memory."""

    def save(self, obj: Any) -> None:
        if isinstance(obj, torch.nn.UninitializedParameter | torch.nn.UninitializedBuffer):
            obj = "uninitialized"
        elif isinstance(obj, torch.Tensor):
            obj = obj.detach().cpu().double().numpy(), obj.requires_grad
        elif isinstance(obj, torch.nn.Module):
            settings = {k: v for k, v in vars(obj).items() if not k.startswith("_")}
            tensors = [*obj.named_parameters(recurse=False), *obj.named_buffers(recurse=False)]
            obj = type(obj), settings, tensors, [*obj.named_children()]
        elif isinstance(obj, CodeType):
            obj = obj.co_code, obj.co_consts, obj.co_names
        elif isinstance(obj, FunctionType) and (
            obj.__module__ == "__main__" or "<" in obj.__qualname__
        ):
            obj = (
                obj.__code__,
                obj.__defaults__,
                [cell.cell_contents for cell in obj.__closure__ or ()],
            )
        super().save(obj)


def _digest(value: Any) -> str:
    return _Hasher(coerce_mmap=True).hash(value)


class Checkpoint:
    """One small JSON file for each pair, named by a hash of all that its scores depend on.

    A changed grid reuses the pairs that it shares with the old one; changed data reuses none.
    """

    def __init__(self, folder: Path, problem: Problem) -> None:
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        data = problem.X, problem.y, problem.groups, problem.sample_weight
        self.shared = _digest((__version__, data, problem.scorers, problem.train_score))
        self.models = [_digest(problem.model(i)) for i in range(len(problem.candidates))]
        self.splits = [_digest(vars(split)) for split in problem.splits]

    def _path(self, pair: Pair) -> Path:
        name = _digest((self.shared, self.models[pair[0]], self.splits[pair[1]]))
        return self.folder / f"{name}.json"

    def load(self, pair: Pair) -> Outcome | None:
        try:
            return Outcome(pair, json.loads(self._path(pair).read_text(encoding="utf-8")))
        except (FileNotFoundError, ValueError):  # a power cut can leave a file empty
            return None

    def store(self, outcome: Outcome) -> None:
        if outcome.error is None:  # a failure may be the machine's, so it is tried again
            draft = self.folder / f"{uuid4().hex}.tmp"
            draft.write_text(json.dumps(outcome.values), encoding="utf-8")
            draft.replace(self._path(outcome.pair))
