"""Tells whether stored files are still as they were written: not missing, cut short or garbled."""

import functools
import json
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import xxhash
from safetensors import SafetensorError, safe_open

from probekit.files import not_ours, write_atomically

SEAL_FILE = ".checksums"
BLOCK = 2**20
# A larger file is read again only if it was touched after its folder was sealed.
ALWAYS_READ = 2**24


@functools.lru_cache(maxsize=100_000)
def _checksum_as_of(path: str, *stamps: int) -> str:
    hasher = xxhash.xxh3_64()
    with open(path, "rb") as file:  # noqa: PTH123
        while block := file.read(BLOCK):
            hasher.update(block)
    return hasher.hexdigest()


def _checksum(path: str, stat: os.stat_result) -> str:
    return _checksum_as_of(path, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)


def checksums(path: Path) -> dict[str, list[int | str]]:
    """The size and checksum of a file, or of each file in a folder."""
    files = sorted(path.glob("[!.]*")) if path.is_dir() else [path]
    stats = {file: file.stat() for file in files}
    return {file.name: [stat.st_size, _checksum(str(file), stat)] for file, stat in stats.items()}


def seal(folder: Path, names: Iterable[str] = ()) -> None:
    """Of these files, or else all. Not synced: a seal that is cut short costs only its entry."""
    paths = [folder / name for name in names] or [folder]
    sealed = {name: each for path in paths for name, each in checksums(path).items()}
    (folder / SEAL_FILE).write_text(json.dumps(sealed))


def write_sealed(folder: Path, files: Mapping[str, bytes]) -> None:
    """Replaces only files that are sealed and unchanged, or that already have this content."""
    sealed = {}
    with suppress(FileNotFoundError, ValueError, TypeError):
        sealed = dict(json.loads((folder / SEAL_FILE).read_bytes()))
    for name, content in files.items():
        path = folder / name
        if os.path.lexists(path) and not (
            path.is_file()
            and (checksums(path)[name] == sealed.get(name) or path.read_bytes() == content)
        ):
            raise not_ours(path)
    for name, content in files.items():
        write_atomically(folder / name, content)
    seal(folder, files)


def matches_seal(folder: Path) -> bool:
    """Raises FileNotFoundError if there is no seal."""
    with (folder / SEAL_FILE).open("rb") as file:
        sealed_at, content = os.fstat(file.fileno()).st_mtime_ns, file.read()
    try:
        sealed = dict(json.loads(content))
        for name, (size, checksum) in sealed.items():
            stat = (folder / name).stat()
            is_trusted = size > ALWAYS_READ and stat.st_ctime_ns <= sealed_at
            if stat.st_size != size or not (
                is_trusted or _checksum(str(folder / name), stat) == checksum
            ):
                return False
    except (FileNotFoundError, IsADirectoryError, ValueError, TypeError):
        return False
    return bool(sealed)


def parses(file: Path) -> bool:
    """All that can be known of a file with no checksum."""
    try:
        if file.suffix == ".safetensors":
            with safe_open(file, "numpy"):
                return True
        if file.suffix == ".json":
            return isinstance(json.loads(file.read_bytes()), dict)
        return file.stat().st_size > 0
    except (FileNotFoundError, IsADirectoryError, ValueError, SafetensorError):
        return False
