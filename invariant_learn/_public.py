"""Give exported classes their public address."""

from typing import Any


def publish(namespace: dict[str, Any]) -> None:
    """Make the classes in a package's ``__all__`` pickle under that package's name.

    Saved models then never mention a private module, and those are free to move.
    """
    for name in namespace["__all__"]:
        if isinstance(namespace[name], type):
            namespace[name].__module__ = namespace["__name__"]
