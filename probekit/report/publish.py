"""Puts a result's files in the output folder."""

import io
import json
from collections.abc import Collection, Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow
import pyarrow.csv
from filelock import FileLock

from probekit.errors import ProbekitError
from probekit.execution.freshness import Receipt, state_of
from probekit.store import file_digest

from .ownership import HASHES_KEY, RECORD_FILE, check_not_read, hashes_of, ledger_of, record_in

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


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
        ledger_of(folder).check(names)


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


def publish(
    folder: Path, files: dict[str, bytes], record: dict[str, Any], keeping: Collection[str] = ()
) -> Receipt:
    """Writes `files`, then the record. Removes the last result's files that are stale."""
    with _lock(folder):
        ledger = ledger_of(folder)
        kept = {name: sha256 for name, sha256 in sorted(ledger.known) if name in keeping}
        kept |= {name: file_digest(folder / name) for name in keeping if ledger.owns(name)}
        names = list(dict.fromkeys([*keeping, *files]))
        listed = {"files": names, HASHES_KEY: kept | hashes_of(files)}
        files = files | {RECORD_FILE: json_bytes(record | listed)}
        stale = dict(ledger.known).keys() - {*files, *keeping}
        ledger.write(files, removing=stale)
        return Receipt(list(files), state_of(folder, files))
