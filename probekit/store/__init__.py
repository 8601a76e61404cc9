"""The content-keyed store: each result lives under a hash of all that it depends on.

An entry is a folder. It is built under a lock, in a scratch folder, and renamed into place, so it
is whole or absent. Resuming, changing one setting and sharing a folder all follow from that.
An entry that was damaged later counts as absent, and so is built again.
"""

import functools
import hashlib
import json
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from filelock import FileLock
from pydantic_core import to_jsonable_python

from probekit.files import remove, write_atomically
from probekit.store.integrity import matches_seal, parses, seal

if TYPE_CHECKING:
    from torch import Tensor

KEY_LENGTH = 24
SETTLED_SECONDS = 3
VALUES_FILE = "numbers.json"
# The entries of every other stage have one file.
TWO_FILE_STAGES = ("samples", "saes")
Value = TypeVar("Value")


def digest(*parts: object) -> str:
    """A SHA-256 of settings and plain values, which ignores the order of keys."""
    text = json.dumps(to_jsonable_python(parts), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()


def _hashed(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@functools.lru_cache(maxsize=100_000)
def _hashed_as_of(path: Path, *stamps: int) -> str:
    return _hashed(path)


def file_digest(path: Path) -> str:
    """Read once in a process, unless it changes. Time stamps are coarse, so not if it is new."""
    stat = path.stat()
    if time.time() - max(stat.st_mtime, stat.st_ctime) < SETTLED_SECONDS:
        return _hashed(path)
    return _hashed_as_of(
        path, stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
    )


def tensor_digest(*tensors: "Tensor") -> str:
    arrays = (tensor.numpy() for tensor in tensors)
    parts = (f"{array.dtype}{array.shape}".encode() + array.tobytes() for array in arrays)
    return hashlib.sha256(b"".join(parts)).hexdigest()


@dataclass(frozen=True, order=True)
class Entry:
    """The place of one result. Naming it touches no file."""

    path: Path

    @property
    def key(self) -> str:
        return self.path.name

    @property
    def done(self) -> bool:
        if not self.path.is_dir():
            return False
        try:
            return matches_seal(self.path)
        except FileNotFoundError:
            # Release 0.3.0 sealed no entry.
            files = list(self.path.glob("[!.]*"))
            fewest = 2 if self.path.parent.name in TWO_FILE_STAGES else 1
            return len(files) >= fewest and all(map(parses, files))

    def lock(self) -> FileLock:
        """Held across threads and processes, and dropped by the system if its holder dies."""
        return FileLock(self.path.parent / ".locks" / self.key)

    @contextmanager
    def building(self) -> Iterator[Path | None]:
        """A scratch folder that becomes the entry on success; None if another run just built it."""
        with self.lock():
            if self.done:
                yield None
                return
            scratch = self.path.with_suffix(".partial")
            for remains in scratch, self.path:
                remove(remains)
            scratch.mkdir()
            try:
                yield scratch
                seal(scratch)
                scratch.rename(self.path)
            finally:
                shutil.rmtree(scratch, ignore_errors=True)

    def ensure(self, build: Callable[[Path], None]) -> Path:
        """The entry's folder, which `build` fills first if it is absent or damaged."""
        if not self.done:
            with self.building() as scratch:
                if scratch is not None:
                    build(scratch)
        return self.path

    def values(self, compute: Callable[[], dict[str, Value]]) -> dict[str, Value]:
        """An entry that is a few named values."""

        def build(scratch: Path) -> None:
            write_atomically(scratch / VALUES_FILE, json.dumps(compute()).encode())

        stored: dict[str, Value] = json.loads((self.ensure(build) / VALUES_FILE).read_bytes())
        return stored


@dataclass(frozen=True)
class Store:
    root: Path
    is_shared: bool = False
    """Whether a cluster's tasks each open the run, so that a server's answers are worth keeping."""

    def refresh(self) -> None:
        """Makes other machines' new entries visible: NFS looks afresh at a folder when it opens."""
        for stage in self.root.iterdir():
            if stage.is_dir():
                os.scandir(stage).close()

    def entry(self, stage: str, version: int | str, *inputs: object) -> Entry:
        """Raise a stage's `version` whenever the same inputs would give other numbers."""
        return Entry(self.root / stage / digest(version, *inputs)[:KEY_LENGTH])
