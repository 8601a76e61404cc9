"""Writing the output folder, without ever replacing a file of the user's.

probekit may replace only what it wrote and what has not changed since. It knows those files by
their hashes, which are in `record.json` and in a manifest in the store.
"""

import hashlib
import io
import itertools
import json
import os
from collections.abc import Collection, Iterable, Mapping
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow
import pyarrow.csv
from filelock import FileLock

from probekit.errors import ProbekitError
from probekit.execution.freshness import RECEIPT_FILE, Receipt, state_of
from probekit.files import not_ours, write_atomically
from probekit.store import digest, file_digest

RECORD_FILE, HASHES_KEY = "record.json", "files_sha256"
MANIFEST_FILE = "store/written.json"
EDITED_AFTER_NS = 10**8
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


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


class Manifest:
    """The hashes of what a command wrote. It is added to first, so a kill disowns no file."""

    def __init__(self, folder: Path, name: str = MANIFEST_FILE) -> None:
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


def manifest_of(folder: Path) -> Manifest:
    """With all that the record lists, since a folder may be passed on without its store."""
    manifest, record = Manifest(folder), record_in(folder)
    if not (record or manifest.path.exists()):
        manifest.check([RECEIPT_FILE])
    if not record:
        return manifest
    hashes = record.get(HASHES_KEY)
    if not isinstance(hashes, dict):
        hashes = {name: file_digest(folder / name) for name in _unedited(folder, record["files"])}
    if not isinstance(record.get(HASHES_KEY), dict) or RECORD_FILE not in dict(manifest.known):
        hashes = hashes | {RECORD_FILE: file_digest(folder / RECORD_FILE)}
    manifest.known |= hashes.items()
    return manifest


def check_not_read(paths: Iterable[Path], inputs: Iterable[object]) -> None:
    """Those of `inputs` that aren't paths, such as a DataFrame, can't be replaced."""
    read = {Path(p).expanduser().resolve() for p in inputs if isinstance(p, str | os.PathLike)}
    for path in paths:
        if path.resolve() in read:
            raise ProbekitError(
                f'"{path}" is this command\'s input, and its results would replace it; '
                "choose another --out"
            )


def _lock(folder: Path) -> FileLock:
    return FileLock(folder / "store" / ".results.lock")


def check_folder(
    folder: Path, kind: str, patterns: Iterable[str], inputs: Iterable[object] = ()
) -> None:
    """Before any long work: refuses a folder where results would replace someone's own files.

    Nor may one kind of result replace another: `kind` is the key that marks its record.
    `patterns` are the names that may be written, and `inputs` the files that are read.
    """
    # Another run may be halfway through its writing. Where there is none, nothing is made.
    with _lock(folder) if Path(_lock(folder).lock_file).exists() else nullcontext():
        if (record := record_in(folder)) and kind not in record:
            raise ProbekitError(f"{folder} holds another command's results; choose another --out")
        names = [RECORD_FILE]
        for pattern in patterns:
            found = (path.relative_to(folder).as_posix() for path in folder.glob(pattern))
            names += sorted(found) if "*" in pattern else [pattern]
        check_not_read((folder / name for name in (*names, *record.get("files", ()))), inputs)
        manifest_of(folder).check(names)


def csv_bytes(table: pd.DataFrame) -> bytes:
    """Missing values are empty cells. A name can't become a spreadsheet formula."""
    columns, quoted = {}, False
    for name, column in table.items():
        if column.dtype.kind in "biuf":
            columns[str(name)] = pyarrow.array(column, from_pandas=True)
            continue
        codes, texts = pd.factorize(column)
        safe = [f"'{text}" if text.startswith(FORMULA_STARTS) else text for text in map(str, texts)]
        quoted |= any(mark in text for text in safe for mark in ',"\r\n')
        columns[str(name)] = pyarrow.array(safe, pyarrow.string()).take(
            pyarrow.array(codes, mask=codes < 0)
        )
    content = io.BytesIO()
    content.write(f"{','.join(columns)}\n".encode())
    options = pyarrow.csv.WriteOptions(
        include_header=False, quoting_style="needed" if quoted else "none"
    )
    pyarrow.csv.write_csv(pyarrow.table(columns), content, options)
    return content.getvalue()


def json_bytes(content: dict[str, Any]) -> bytes:
    return json.dumps(content, indent=2, allow_nan=False).encode() + b"\n"


def write_results(
    folder: Path, files: dict[str, bytes], record: dict[str, Any], keeping: Collection[str] = ()
) -> Receipt:
    """Writes `files`, then the record. Removes the last result's files that are stale."""
    with _lock(folder):
        manifest = manifest_of(folder)
        kept = {name: sha256 for name, sha256 in sorted(manifest.known) if name in keeping}
        kept |= {name: file_digest(folder / name) for name in keeping if manifest.owns(name)}
        names = list(dict.fromkeys([*keeping, *files]))
        listed = {"files": names, HASHES_KEY: kept | hashes_of(files)}
        files = files | {RECORD_FILE: json_bytes(record | listed)}
        stale = dict(manifest.known).keys() - {*files, *keeping}
        manifest.write(files, removing=stale)
        return Receipt(list(files), state_of(folder, files))
