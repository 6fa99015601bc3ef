"""Import an optional package, or say which extra brings it."""

from importlib import import_module
from typing import Any


def require(module: str, package: str, extra: str) -> Any:
    """Return the module, which comes with the given package and extra."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {package}. Run: pip install {package}  (it is the '{extra}' extra)."
        ) from error
