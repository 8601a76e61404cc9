"""Atomic writes: a file is whole or absent, whenever the process dies or the disk fills."""

import os
import uuid
from pathlib import Path

PathLike = str | os.PathLike[str]


def write_atomically(path: Path, content: bytes) -> None:
    """Writes beside `path`, then renames, so that an older `path` survives any failure."""
    path = path.expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
