"""Find the files of a downloaded data set, and name the one that cannot be read."""

from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

Folder = str | PathLike[str]


def find(folder: Folder, pattern: str, expected: str, suffixes: tuple[str, ...] = ()) -> list[Path]:
    """Return the matching files, without the hidden ones that archivers and systems add."""
    root = Path(folder).expanduser()
    files = sorted(
        path
        for path in root.glob(pattern)
        if path.is_file()
        and (not suffixes or path.suffix.lower() in suffixes)
        and not any(part.startswith((".", "__MACOSX")) for part in path.relative_to(root).parts)
    )
    if not files:
        held = sorted(p.name for p in root.iterdir())[:8] if root.is_dir() else None
        found = "is not a folder" if held is None else f"holds {held}"
        raise FileNotFoundError(
            f"Expected {expected}, but {root} {found}. Pass the folder that you unpacked."
        )
    return files


@contextmanager
def reading(path: Path, expected: str) -> Iterator[None]:
    """Turn a parser's error into one that names the file and its format."""
    try:
        yield
    except Exception as error:
        raise ValueError(
            f"Cannot read {path}: expected {expected} ({error}). Use the file as published."
        ) from error
