"""Pickle objects so that a later release can open them, and write files whole. See docs/saving.md.

A pickle holds a format number, the parameters, and the fitted attributes that the class declares.
It names no private class or module, so those are free to move: `plain` writes dataclasses as
dicts, and `publish` makes an exported class pickle under its package's name.
"""

import copy
import copyreg
import inspect
import os
import shutil
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar, get_args, get_origin, get_type_hints

from torch import nn

FORMAT = 4


def check_keys(state: Mapping[str, Any], expected: Collection[str], what: str) -> None:
    """Refuse a saved dict that lacks a key, or has one that nothing would read."""
    missing, unknown = sorted(set(expected) - set(state)), sorted(set(state) - set(expected))
    if missing or unknown:
        raise ValueError(
            f"The saved {what} does not match its format: {missing} missing, {unknown} unknown. "
            "The file is damaged or was edited. Restore it, or fit the model again."
        )


def _dataclasses(hint: Any) -> dict[str, Any]:
    """Return, by name, the dataclasses that a type or a union of types stands for."""
    kinds = get_args(hint) or [hint]
    return {kind.__name__: kind for kind in kinds if isinstance(kind, type) and is_dataclass(kind)}


def _fields(kind: type) -> dict[str, Any]:
    """Return the type of each field of a dataclass."""
    hints = get_type_hints(kind)
    return {field.name: hints[field.name] for field in fields(kind)}


def plain(hint: Any, value: Any) -> Any:
    """Return a value of type ``hint`` with its dataclasses as dicts, also inside lists and fields.

    Where the type is a union of dataclasses, the dict also says which one it was.
    """
    if value is not None and get_origin(hint) is list:
        return [plain(get_args(hint)[0], item) for item in value]
    if value is None or not (kinds := _dataclasses(hint)):
        return value
    saved = {name: plain(own, getattr(value, name)) for name, own in _fields(type(value)).items()}
    return saved if len(kinds) == 1 else {"kind": type(value).__name__, "fields": saved}


def _with_current_keys(kind: type, saved: dict[str, Any]) -> dict[str, Any]:
    """Return the fields that an earlier format saved, as this class has them today.

    A class declares its changes: ``_renamed`` maps an earlier name to today's, or to None if
    the field is gone, and ``_added`` gives each new field the value that an earlier model gets.
    """
    renamed, added = getattr(kind, "_renamed", {}), getattr(kind, "_added", {})
    kept = {renamed.get(name, name): value for name, value in saved.items()}
    return copy.deepcopy(added) | {name: value for name, value in kept.items() if name is not None}


def restored(hint: Any, saved: Any, version: int = FORMAT) -> Any:
    """Undo `plain`, for a value that was saved in this format ``version``.

    A dataclass whose fields changed by more than `_with_current_keys` can say defines
    ``upgraded(saved, version)``, which is called first, for every earlier format.
    """
    if saved is not None and get_origin(hint) is list:
        return [restored(get_args(hint)[0], item, version) for item in saved]
    if saved is None or not (kinds := _dataclasses(hint)):
        return saved
    kind = next(iter(kinds.values()))
    if len(kinds) > 1:
        check_keys(saved, ["kind", "fields"], kind.__name__)
        check_keys({saved["kind"]: None} | kinds, kinds, kind.__name__)
        kind, saved = kinds[saved["kind"]], saved["fields"]
    if version < FORMAT:
        saved = kind.upgraded(saved, version) if hasattr(kind, "upgraded") else saved
        saved = _with_current_keys(kind, saved)
    check_keys(saved, hints := _fields(kind), kind.__name__)
    return kind(**{name: restored(own, saved[name], version) for name, own in hints.items()})


def on_cpu(value: Any) -> Any:
    """Return a parameter in a form that opens without a GPU."""
    tensors = chain(value.parameters(), value.buffers()) if isinstance(value, nn.Module) else ()
    return copy.deepcopy(value).cpu() if any(not tensor.is_cpu for tensor in tensors) else value


def _state(parameters: Any, attributes: Any, extras: Any) -> dict[str, Any]:
    return {"format": FORMAT, "parameters": parameters, "attributes": attributes, "extras": extras}


class Saved:
    """Pickles an object as its parameters and declared attributes. It goes first among the bases.

    ``_saved`` gives the type of each attribute that a fit sets. Those in ``_optional`` may be
    absent. The extras are what others have set: a subclass, or ``set_output``.
    """

    _saved: ClassVar[dict[str, Any]] = {}
    _optional: ClassVar[tuple[str, ...]] = ()
    _former_parameters: ClassVar[dict[str, Any]] = {}  # what an earlier format did without them

    @classmethod
    def _parameters(cls) -> dict[str, inspect.Parameter]:
        return dict(inspect.signature(cls).parameters) if hasattr(cls, "get_params") else {}

    def _derived(self) -> dict[str, Any]:
        """Return the attributes that follow from the declared ones, and so are not saved."""
        return vars(self)["_columns"].attributes() if "_columns" in self._saved else {}

    def __getstate__(self) -> dict[str, Any]:
        extras, attributes = dict(vars(self)), None
        parameters = {
            name: on_cpu(extras.pop(name)) for name in self._parameters() if name in extras
        }
        if all(name in extras for name in self._saved if name not in self._optional):
            attributes = {n: plain(hint, extras.pop(n, None)) for n, hint in self._saved.items()}
            for name, value in self._derived().items():
                if name not in ("classes_", "groups_") or extras.get(name) is value:
                    extras.pop(name, None)  # a subclass may have renamed those two
        return _state(parameters, attributes, extras)

    def __setstate__(self, state: dict[str, Any]) -> None:
        owner, version = type(self).__name__, state.get("format", 2)  # audits once had none
        if version > FORMAT:
            raise ValueError(
                f"This model was saved in format {version}, and this release of invariant_learn "
                f"reads formats up to {FORMAT}. Upgrade invariant_learn."
            )
        state = self._migrated(state) if version < 3 else state
        check_keys(state, ["format", "parameters", "attributes", "extras"], owner)
        defaults = {n: p.default for n, p in self._parameters().items() if p.default is not p.empty}
        defaults |= self._former_parameters if version < FORMAT else {}
        vars(self).update(defaults | state["parameters"] | state["extras"])
        if state["attributes"] is not None:
            attributes = state["attributes"]
            if version < FORMAT:
                attributes = _with_current_keys(type(self), attributes)
            check_keys(attributes, self._saved, owner)
            for name, saved in attributes.items():
                if saved is not None or name not in self._optional:
                    vars(self)[name] = restored(self._saved[name], saved, version)
            self._opened(version)
            vars(self).update(self._derived() | state["extras"])

    def _opened(self, version: int) -> None:
        """Finish opening a fitted object that was saved in this format."""

    @classmethod
    def _migrated(cls, state: dict[str, Any]) -> dict[str, Any]:
        """Return a state of format 2, which held an object's ``vars``, in that of format 3."""
        extras = dict(state.get("attributes", state))
        parameters = {name: extras.pop(name) for name in cls._parameters() if name in extras}
        declared = [*cls._saved, *getattr(cls, "_renamed", ())]
        fitted = {name: extras.pop(name) for name in declared if name in extras}
        attributes = dict.fromkeys(cls._optional) | fitted if fitted else None
        return _state(parameters, attributes, extras)


def publish(namespace: dict[str, Any]) -> None:
    """Make the classes in a package's ``__all__`` pickle as that package's ``unpickle(name)``.

    Saved models then never mention a private module, and those are free to move. The classes
    keep their true ``__module__``, which is how `inspect` and editors find their source.
    """
    # A search's checkpoint hashes what unpickle refers to. So refer to the module, and not to its
    # namespace, which grows with each import.
    package = sys.modules[namespace["__name__"]]

    def unpickle(name: str, *arguments: Any) -> Any:
        """Return a blank instance of an exported class. Saved models call this."""
        kind = getattr(package, name)
        return kind.__new__(kind, *arguments)

    def reduce(self: Any, protocol: int) -> Any:
        reduced: Any = object.__reduce_ex__(self, max(2, protocol))
        make, arguments, *state = reduced
        name = type(self).__name__
        if make is copyreg.__newobj__ and namespace.get(name) is type(self):  # type: ignore[attr-defined]
            return unpickle, (name, *arguments[1:]), *state
        return reduced

    unpickle.__module__, unpickle.__qualname__ = namespace["__name__"], "unpickle"
    namespace["unpickle"] = unpickle
    for name in namespace["__all__"]:
        if isinstance(namespace[name], type):
            namespace[name].__reduce_ex__ = reduce


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a draft's path to write to, and move the draft to ``path`` if the block succeeds.

    If it fails, an earlier file at ``path`` stays as it was, and nothing is left behind. The draft
    has the same name, for writers that go by the suffix. The new file keeps the permissions of
    the earlier one, and a link keeps pointing to it. To write several files or none, nest this.
    """
    name, path = Path(path).name, Path(path).expanduser().resolve()
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Name a file in it.")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"The folder {path.parent} does not exist. Make it first.")
    if path.exists() and not path.is_file():  # a pipe or a device, which must not be replaced
        yield path
        return
    with TemporaryDirectory(prefix=".draft-", dir=path.parent) as folder:
        draft = Path(folder, name)
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())  # or a power cut could leave the new name with no content
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
