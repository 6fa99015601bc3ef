"""Write a file whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory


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
