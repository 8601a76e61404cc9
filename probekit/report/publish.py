"""Puts a result's files in the output folder."""

import json
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock

from probekit.errors import ProbekitError
from probekit.files import write_atomically

RECORD_FILE = "record.json"
RESULT_FILES = (
    "metrics.csv",
    "aggregate.csv",
    "leadlag.csv",
    "saes.csv",
    "summary.json",
    RECORD_FILE,
)
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def check_folder(folder: Path) -> None:
    """Refuses a folder where results would replace someone's own files, such as a training log."""
    if not (folder / "store").exists():
        for name in RESULT_FILES:
            if (folder / name).exists():
                raise ProbekitError(
                    f"{folder} already has a {name}, and no store to show that probekit wrote it; "
                    "choose another --out"
                )


def csv_bytes(table: pd.DataFrame) -> bytes:
    """Missing values are empty cells. A run's name can't become a spreadsheet formula."""
    if "run" in table:
        names = table["run"]
        table = table.assign(run=names.mask(names.str.startswith(FORMULA_STARTS), "'" + names))
    return table.to_csv(index=False, lineterminator="\n").encode()


def json_bytes(content: dict[str, Any]) -> bytes:
    return json.dumps(content, indent=2, allow_nan=False).encode() + b"\n"


def publish(folder: Path, files: dict[str, bytes], record: dict[str, Any]) -> None:
    """Writes `files`, then the record. Removes the last run's figures and graphs that are stale."""
    with FileLock(folder / "store" / ".results.lock"):
        earlier = folder / RECORD_FILE
        stale = set(json.loads(earlier.read_bytes())["files"] if earlier.exists() else ()) - set(
            files
        )
        for name, content in files.items():
            write_atomically(folder / name, content)
        for path in (*folder.glob("figures/*"), *folder.glob("graphs/*")):
            if path.relative_to(folder).as_posix() in stale:
                path.unlink()
        write_atomically(earlier, json_bytes(record | {"files": list(files)}))
