"""The format number of saved models, and the checks on a saved state. See docs/saving.md."""

from collections.abc import Collection, Mapping
from dataclasses import asdict, fields
from typing import Any, ClassVar, TypeVar

FORMAT = 2
Value = TypeVar("Value")


def check_format(state: dict[str, Any]) -> None:
    """Refuse a state that a later release wrote."""
    if state["format"] > FORMAT:
        raise ValueError(
            f"This model was saved in format {state['format']}, and this release of "
            f"invariant_learn reads formats up to {FORMAT}. Upgrade invariant_learn."
        )


def check_keys(state: Mapping[str, Any], expected: Collection[str], what: str) -> None:
    """Refuse a saved dict that lacks a key, or has one that nothing would read."""
    missing, unknown = sorted(set(expected) - set(state)), sorted(set(state) - set(expected))
    if missing or unknown:
        raise ValueError(
            f"The saved {what} does not match its format: {missing} missing, {unknown} unknown. "
            "The file is damaged or was edited. Restore it, or fit the model again."
        )


def restored(kind: type[Value], state: Mapping[str, Any]) -> Value:
    """Return the dataclass whose ``asdict`` was saved."""
    check_keys(state, [field.name for field in fields(kind)], kind.__name__)  # type: ignore[arg-type]
    return kind(**state)


class SavedAttributes:
    """Pickles an object as the format number and its attributes. It goes first among the bases.

    ``_saved_values`` maps attributes to their classes, where those are private dataclasses of
    plain data. They are saved as dicts, so that a pickle names nothing private.
    """

    _saved_values: ClassVar[dict[str, type]] = {}

    def __getstate__(self) -> dict[str, Any]:
        attributes = {
            name: asdict(value) if name in self._saved_values and value is not None else value
            for name, value in vars(self).items()
        }
        return {"format": FORMAT, "attributes": attributes}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_format(state)
        check_keys(state, ["format", "attributes"], type(self).__name__)
        for name, value in state["attributes"].items():
            kind = None if value is None else self._saved_values.get(name)
            vars(self)[name] = value if kind is None else restored(kind, value)
