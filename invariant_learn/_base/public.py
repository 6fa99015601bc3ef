"""Make instances of the exported classes pickle under their public address."""

import copyreg
import sys
from typing import Any


def publish(namespace: dict[str, Any]) -> None:
    """Make the classes in a package's ``__all__`` pickle as that package's ``unpickle(name)``.

    Saved models then never mention a private module, and those are free to move. The classes
    keep their true ``__module__``, which is how `inspect` and editors find their source.
    """
    # A checkpoint's hash sees what unpickle refers to, and the namespace grows with each import.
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
