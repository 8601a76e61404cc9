"""Puts a result's files in the output folder."""

import io
import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow
import pyarrow.csv
from filelock import FileLock

from probekit.errors import ProbekitError, blaming
from probekit.files import write_atomically
from probekit.receipts import Receipt, state_of

RECORD_FILE = "record.json"
RESULT_FILES = (
    "metrics.csv",
    "aggregate.csv",
    "leadlag.csv",
    "saes.csv",
    "signals.csv",
    "runs.csv",
    "landmarks.csv",
    "scored.csv",
    "forecasts.csv",
    "forecast.json",
    "forecaster.json",
    "report.html",
    "summary.json",
    RECORD_FILE,
)
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def _record(folder: Path) -> dict[str, Any]:
    path = folder / RECORD_FILE
    with blaming(f"{path} is damaged; remove it"):
        return dict(json.loads(path.read_bytes())) if path.exists() else {}


def check_folder(folder: Path, kind: str = "recipe") -> None:
    """Refuses a folder where results would replace someone's own files, such as a training log.

    Nor may one kind of result replace another. `kind` is the key that marks its record.
    """
    if not (folder / "store").exists():
        for name in RESULT_FILES:
            if (folder / name).exists():
                raise ProbekitError(
                    f"{folder} already has a {name}, and no store to show that probekit wrote it; "
                    "choose another --out"
                )
    elif (record := _record(folder)) and kind not in record:
        raise ProbekitError(f"{folder} holds another command's results; choose another --out")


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
    options = pyarrow.csv.WriteOptions(
        quoting_style="needed" if quoted else "none", quoting_header="none"
    )
    pyarrow.csv.write_csv(pyarrow.table(columns), content, options)
    return content.getvalue()


def json_bytes(content: dict[str, Any]) -> bytes:
    return json.dumps(content, indent=2, allow_nan=False).encode() + b"\n"


def publish(
    folder: Path, files: dict[str, bytes], record: dict[str, Any], keeping: Collection[str] = ()
) -> Receipt:
    """Writes `files`, then the record. Removes the last result's files that are stale."""
    with FileLock(folder / "store" / ".results.lock"):
        stale = set(_record(folder).get("files", ())) - {*files, *keeping}
        for name, content in files.items():
            write_atomically(folder / name, content)
        for path in (*folder.glob("*.*"), *folder.glob("figures/*"), *folder.glob("graphs/*")):
            if path.relative_to(folder).as_posix() in stale:
                path.unlink()
        names = list(dict.fromkeys([*keeping, *files]))
        write_atomically(folder / RECORD_FILE, json_bytes(record | {"files": names}))
        written = [*files, RECORD_FILE]
        return Receipt(written, state_of(folder, written))
