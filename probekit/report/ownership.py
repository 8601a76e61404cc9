"""Which files in an output folder are probekit's to replace: those that it wrote, unedited."""

import hashlib
import itertools
import json
import os
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from probekit.errors import ProbekitError
from probekit.execution.freshness import RECEIPT_FILE
from probekit.files import not_ours, write_atomically
from probekit.store import digest, file_digest

RECORD_FILE, HASHES_KEY = "record.json", "files_sha256"
LEDGER_FILE = "store/written.json"
EDITED_AFTER_NS = 10**8


def hashes_of(files: Mapping[str, bytes]) -> dict[str, str]:
    return {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}


def record_in(folder: Path) -> dict[str, Any]:
    """Empty if there is none."""
    path = folder / RECORD_FILE
    if not os.path.lexists(path):
        return {}
    with suppress(ValueError, TypeError, LookupError, IsADirectoryError, FileNotFoundError):
        record = dict(json.loads(path.read_bytes()))
        if "probekit-emergence" in record["versions"] and isinstance(record["files"], list):
            return record
    raise not_ours(path)


class Ledger:
    """The hashes of what a command wrote. It is added to first, so a kill disowns no file."""

    def __init__(self, folder: Path, name: str = LEDGER_FILE) -> None:
        self.folder, self.path, self.known = folder, folder / name, set[tuple[str, str]]()
        with suppress(OSError, ValueError, TypeError):
            checksum, pairs = json.loads(self.path.read_bytes())
            self.known = set(map(tuple, pairs)) if checksum == digest(pairs) else set()

    def owns(self, name: str) -> bool:
        path = self.folder / name
        # A record that came from someone else can't claim a file outside its folder.
        if Path(name).is_absolute() or ".." in Path(name).parts or path.is_symlink():
            return False
        return path.is_file() and (name, file_digest(path)) in self.known

    def check(self, names: Iterable[str]) -> None:
        for name in names:
            path = self.folder / name
            if os.path.lexists(path) and not self.owns(name):
                raise not_ours(path)
            if os.path.lexists(path.parent) and not path.parent.is_dir():
                raise not_ours(path.parent)

    def _save(self) -> None:
        pairs = sorted(self.known)
        write_atomically(self.path, json.dumps([digest(pairs), pairs]).encode())

    def write(self, files: Mapping[str, bytes], removing: Collection[str] = ()) -> None:
        """All of `files` in order, or none if one isn't ours. It removes only what is ours."""
        hashes = hashes_of(files)
        self.known |= hashes.items()
        self.check(files)
        self._save()
        for name in filter(self.owns, removing):
            (self.folder / name).unlink()
        for name, content in files.items():
            write_atomically(self.folder / name, content)
        gone = {*files, *removing}
        self.known = {each for each in self.known if each[0] not in gone} | hashes.items()
        self._save()


def _unedited(folder: Path, names: list[str]) -> list[str]:
    """Release 0.3.0 recorded no hashes, but wrote its files in order and then the record.

    Where their times still show that, a later one was edited. In a copy, times show nothing.
    """
    end = (folder / RECORD_FILE).stat().st_mtime_ns
    times = {n: (folder / n).stat().st_mtime_ns for n in names if (folder / n).is_file()}
    earlier = {name: time for name, time in times.items() if time <= end + EDITED_AFTER_NS}
    order = [*earlier.values(), end]
    is_original = order[0] < end and all(a <= b for a, b in itertools.pairwise(order))
    return list(earlier if is_original and 2 * len(earlier) > len(times) else times)


def ledger_of(folder: Path) -> Ledger:
    """With all that the record lists, since a folder may be passed on without its store."""
    ledger, record = Ledger(folder), record_in(folder)
    if not (record or ledger.path.exists()):
        ledger.check([RECEIPT_FILE])
    if not record:
        return ledger
    hashes = record.get(HASHES_KEY)
    if not isinstance(hashes, dict):
        hashes = {name: file_digest(folder / name) for name in _unedited(folder, record["files"])}
    if not isinstance(record.get(HASHES_KEY), dict) or RECORD_FILE not in dict(ledger.known):
        hashes = hashes | {RECORD_FILE: file_digest(folder / RECORD_FILE)}
    ledger.known |= hashes.items()
    return ledger


def check_not_read(paths: Iterable[Path], inputs: Iterable[object]) -> None:
    """Those of `inputs` that aren't paths, such as a DataFrame, can't be replaced."""
    read = {Path(p).expanduser().resolve() for p in inputs if isinstance(p, str | os.PathLike)}
    for path in paths:
        if path.resolve() in read:
            raise ProbekitError(
                f'"{path}" is this command\'s input, and its results would replace it; '
                "choose another --out"
            )
