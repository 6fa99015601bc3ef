"""Keep each finished pair in a folder, so that a killed search loses none."""

import dis
import json
import os
import re
import sys
import sysconfig
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import sklearn
import torch
from joblib.hashing import NumpyHasher
from torch.utils.hooks import RemovableHandle

from .._base.saving import atomic_write
from .._base.sklearn_api import is_default_scorer
from .._version import __version__
from .._warnings import warn_result
from ._members import Outcome, Pair, SearchSpec

_INSTALLED = (
    str(Path(__file__).parents[1]) + os.sep,
    *(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib")),
)
_CACHED: Any = type(cache(len))
# What code calls to reach data that no hash of its variables can see.
_READS = re.compile(
    r"open|load(txt|mat|_\w*file)?|read(_\w+|lines?)?|scan_\w+|fetch(_\w+|all|one|many)"
    r"|from_?(file|pretrained)|genfromtxt|memmap|imread"
    r"|environ|getenv|import_module|connect|execute|urlopen|listdir|glob"
)
_DYNAMIC = {"eval", "exec", "globals", "__import__", "input"}


class Unknowable(Exception):
    """It cannot be told whether this is the same as in an earlier run."""


def digest(value: Any) -> str:
    """Return a hash that changes whenever the value, or what its code refers to, may have."""
    try:
        return _Hasher().hash(value)
    except Unknowable:
        raise
    except Exception as error:  # whatever an object raises when it cannot be pickled
        raise Unknowable(str(error).splitlines()[0][:200]) from error


def _is_installed(module: ModuleType | None) -> bool:
    """Say whether a module's content follows from its package's version."""
    if module is None or module.__name__ == "__main__":
        return False
    file = getattr(module, "__file__", None)
    if file is None:  # built in, or part of a compiled package
        top = sys.modules.get(module.__name__.partition(".")[0])
        return module.__name__ in sys.builtin_module_names or (
            top is not module and _is_installed(top)
        )
    return file.startswith(_INSTALLED) or f"{os.sep}site-packages{os.sep}" in file


def _version(name: str | None) -> str:
    return str(getattr(sys.modules.get((name or "").partition(".")[0]), "__version__", sys.version))


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _instructions(inner)


class _Hasher(NumpyHasher):
    """joblib's hash, with code, tensors and files described by their content."""

    def __init__(self) -> None:
        super().__init__(coerce_mmap=True)
        self.seen: dict[int, tuple[int, Any]] = {}

    def save(self, obj: Any) -> None:
        if isinstance(obj, type | FunctionType | ModuleType | torch.nn.Module):
            if id(obj) in self.seen:
                return super().save(("seen", self.seen[id(obj)][0]))
            self.seen[id(obj)] = len(self.seen), obj
        if isinstance(obj, str | Path) and len(name := str(obj)) < 1000 and os.path.isfile(name):
            status = os.stat(name)
            super().save((status.st_size, status.st_mtime_ns))
        return super().save(self._described(obj))

    def _described(self, obj: Any) -> Any:
        if isinstance(
            obj, torch.nn.UninitializedParameter | torch.nn.UninitializedBuffer | RemovableHandle
        ):
            return type(obj).__name__
        if isinstance(obj, torch.Tensor):
            values = obj.detach().cpu().to_dense().contiguous().flatten().view(torch.uint8).numpy()
            return str(obj.dtype), tuple(obj.shape), values, obj.requires_grad
        if isinstance(obj, torch.nn.Module):  # hooks are keyed by a counter of the process
            return type(obj), {
                k: [*v.values()] if "_hooks" in k else v for k, v in vars(obj).items()
            }
        if isinstance(obj, CodeType):
            return obj.co_code, obj.co_consts, obj.co_names, obj.co_varnames
        if isinstance(obj, FunctionType):
            return self._function(obj)
        if isinstance(obj, ModuleType):
            if _is_installed(obj):
                return obj.__name__, _version(obj.__name__)
            return {name: value for name, value in vars(obj).items() if not name.startswith("__")}
        if isinstance(obj, type):
            return self._class(obj)
        if isinstance(obj, property):
            return obj.fget, obj.fset
        if isinstance(obj, staticmethod | classmethod | _CACHED):
            return "wraps", obj.__wrapped__
        return obj

    def _class(self, kind: type) -> Any:
        if _is_installed(sys.modules.get(kind.__module__)):
            return kind.__module__, kind.__qualname__, _version(kind.__module__)
        members = {
            name: value
            for name, value in vars(kind).items()
            if isinstance(value, FunctionType) or not name.startswith(("__", "_abc_"))
        }
        return kind.__qualname__, kind.__bases__, members

    def _function(self, function: FunctionType) -> Any:
        code, cells = function.__code__, [cell.cell_contents for cell in function.__closure__ or ()]
        if _is_installed(sys.modules.get(function.__globals__.get("__name__", ""))):
            return function.__module__, function.__qualname__, _version(function.__module__), cells
        used = {}
        for step in _instructions(code):
            name, is_global = step.argval, step.opname in ("LOAD_GLOBAL", "LOAD_NAME")
            if step.opcode not in dis.hasname:
                continue
            if _READS.fullmatch(name) or (is_global and name in _DYNAMIC):
                raise Unknowable(
                    f"{function.__qualname__} uses {name}, and so may read outside data"
                )
            if is_global and name in function.__globals__:
                used[name] = function.__globals__[name]
            elif step.opname == "IMPORT_NAME":
                if not _is_installed(sys.modules.get(name)):
                    raise Unknowable(f"{function.__qualname__} imports {name} when it runs")
                used[name] = sys.modules[name]
        return code, function.__defaults__, function.__kwdefaults__, vars(function), cells, used


class Checkpoint:
    """One small JSON file for each pair, named by a hash of all that its scores depend on.

    A changed grid reuses the pairs that it shares with the old one; changed data reuses none.
    """

    def __init__(self, folder: Path, spec: SearchSpec) -> None:
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        versions = [module.__version__ for module in (np, sklearn, torch)] + [__version__]
        settings = [
            sklearn.get_config()[key] for key in ("enable_metadata_routing", "transform_output")
        ]
        data = spec.X, spec.y, spec.groups, spec.sample_weight, spec.people
        scorers = {n: None if is_default_scorer(s) else s for n, s in spec.scorers.items()}
        self.shared = digest((versions, settings, data, scorers, spec.train_score))
        self.models = [digest(spec.model(i)) for i in range(len(spec.candidates))]
        self.splits = [digest(vars(split)) for split in spec.splits]

    @classmethod
    def if_safe(cls, folder: Any, spec: SearchSpec) -> "Checkpoint | None":
        """Return the checkpoint in a folder, unless stale scores could not be told from good."""
        try:
            return None if folder is None else cls(Path(folder), spec)
        except Unknowable as reason:
            warn_result(
                "The checkpoint is not used, since a later run could not tell whether its scores "
                f"still hold: {reason}. Read such data first, and pass it in X or as a parameter."
            )
            return None

    def _path(self, pair: Pair, share: float) -> Path:
        name = digest((self.shared, self.models[pair[0]], self.splits[pair[1]], float(share)))
        return self.folder / f"{name}.json"

    def load(self, pair: Pair, share: float) -> Outcome | None:
        try:
            return Outcome(
                pair, json.loads(self._path(pair, share).read_text(encoding="utf-8")), fitted=True
            )
        except (FileNotFoundError, ValueError):  # a power cut can leave a file empty
            return None

    def store(self, outcome: Outcome, share: float) -> None:
        if outcome.error is None:  # a failure may be the machine's, so it is tried again
            with atomic_write(self._path(outcome.pair, share)) as draft:
                draft.write_text(json.dumps(outcome.values), encoding="utf-8")
