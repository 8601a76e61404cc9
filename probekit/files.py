"""Atomic writes: a file is whole or absent, whenever the process dies or the disk fills."""

import os
import shutil
import uuid
from pathlib import Path

from probekit.errors import ProbekitError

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


def remove(path: Path) -> None:
    """A file or a folder, if there is one."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def not_ours(path: Path) -> ProbekitError:
    return ProbekitError(
        f'"{path}" would be replaced, but probekit didn\'t write it, or it has changed since; '
        "move it away, or write somewhere else"
    )
