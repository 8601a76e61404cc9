"""probekit's own output folders."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from probekit.curves.cells import Cells
from probekit.curves.log import LogFile, Part
from probekit.errors import blaming

from .delimited import read_delimited
from .format import Format, one_by_one

TABLE, RUNS, SUMMARY, RECORD = "metrics.csv", "runs.csv", "summary.json", "record.json"


def _record(folder: Path) -> dict[str, Any]:
    """Empty unless probekit wrote it."""
    if not (folder / RECORD).is_file():
        return {}
    with blaming(f"{folder / RECORD} is not valid JSON"):
        record = json.loads((folder / RECORD).read_bytes())
    return record if isinstance(record, dict) and {"format", "versions"} <= record.keys() else {}


def is_of_a_recipe(folder: Path) -> bool:
    return "recipe" in _record(folder)


def is_work(folder: Path) -> bool:
    """Whether it is the store of an output folder."""
    return folder.name == "store" and (
        (folder / "watched").exists() or bool(_record(folder.parent))
    )


def written_among(paths: list[Path]) -> set[Path]:
    written = {p for p in paths if p.name == "forecasts.csv" and is_work(p.parent / "store")}
    for folder in (path.parent for path in paths if path.name == RECORD):
        if record := _record(folder):
            written |= {folder / name for name in (RECORD, *record.get("files", [TABLE]))}
    return written


def is_table(file: LogFile) -> bool:
    if file.path.name != TABLE or not (record := _record(file.path.parent)):
        return False
    return TABLE in record.get("files", [TABLE])


def _read(file: LogFile) -> list[Part]:
    """What a table can't say stands beside it."""
    folder, configs = file.path.parent, {}
    file.notes.own_tables.append(file.path)
    with blaming("can't read the results beside it"):
        if (folder / RUNS).exists():
            cells = Cells(pd.read_csv(folder / RUNS, dtype=str, keep_default_na=False))
            configs = dict(zip(cells.labels("run"), cells.labels("config"), strict=True))
        if (folder / SUMMARY).exists():
            summary = json.loads((folder / SUMMARY).read_bytes())
            file.notes.standard_errors |= summary.get("standard_errors", {})
            file.notes.untested |= summary.get("untested", {})
    return [replace(part, config=configs.get(part.label, "")) for part in read_delimited(file)]


FORMAT = Format("its own output folders", is_table, one_by_one(_read, by_folder=True))
