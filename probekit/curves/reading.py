"""Tells what kind of log a path is, and reads it."""

import json
import os
import re
from pathlib import Path, PurePath
from typing import Any

import pandas as pd

from probekit.errors import ProbekitError, at, blaming
from probekit.files import PathLike
from probekit.stats.findings import Evidence

from .cells import Cells
from .delimited import ENCODING, read_delimited
from .frames import read_frame
from .lm_eval import read_lm_eval
from .log import MAX_BYTES, Log
from .tidy import evidence_of
from .trainer_folder import latest_state
from .trainer_state import read_trainer_state

Source = PathLike | pd.DataFrame
TABLES = (".csv", ".tsv", ".tab")
OWN_TABLE, OWN_RUNS = "metrics.csv", "runs.csv"
# What trainers call their log, so that the folder's name says more.
GENERIC_NAMES = ("metrics", "trainer_state", "log", "history")
MAX_FILES = 100_000
KINDS = (
    "a CSV or TSV table, trainer_state.json, TensorBoard events or lm-evaluation-harness results"
)


def _within_limits(files: list[Path]) -> list[Path]:
    if len(files) > MAX_FILES:
        raise ProbekitError(f"it has {len(files):,} logs, and the limit is {MAX_FILES:,}")
    if (size := sum(file.stat().st_size for file in files)) > MAX_BYTES:
        raise ProbekitError(f"it has {size:,} bytes, and the limit is {MAX_BYTES:,}")
    return sorted(files)


def _json(path: Path) -> Any:
    with blaming(f"{path.name} is not valid JSON"):
        text = path.read_text(ENCODING)
        if path.suffix.lower() == ".jsonl":
            return [json.loads(line) for line in text.splitlines() if line.strip()]
        return json.loads(text)


def _is_result(content: Any) -> bool:
    results = content.get("results") if isinstance(content, dict) else None
    return isinstance(results, dict) and all(isinstance(each, dict) for each in results.values())


def _event_files(files: list[Path], root: Path) -> Log:
    from .tensorboard import read_tensorboard

    return read_tensorboard(_within_limits(files), root)


def _results(results: dict[PurePath, Any], run: str) -> Log:
    with blaming("these are not lm-evaluation-harness results"):
        return read_lm_eval(results, run)


def _own_configs(folder: Path) -> dict[str, str]:
    """A study's configurations stand beside its `metrics.csv`."""
    with blaming(f"can't read {OWN_RUNS}"):
        cells = Cells(pd.read_csv(folder / OWN_RUNS, dtype=str, keep_default_na=False))
        return dict(zip(cells.labels("run"), cells.labels("config"), strict=True))


def _read_file(path: Path, step: str | None, run: str | None = None) -> Log:
    _within_limits([path])
    run = run or (path.resolve().parent.name if path.stem in GENERIC_NAMES else path.stem)
    if "tfevents" in path.name:
        return _event_files([path], path.parent)
    if path.suffix.lower() in (".json", ".jsonl"):
        content = _json(path)
        if _is_result(content):
            return _results({PurePath(path.name): content}, run)
        if isinstance(content, dict) and isinstance(content.get("log_history"), list):
            return read_trainer_state(content, run)
        if isinstance(content, list) and all(isinstance(row, dict) for row in content):
            return read_frame(pd.json_normalize(content, sep="/"), run, step)
        raise ProbekitError(f"this JSON is not {KINDS}")
    if path.suffix.lower() == ".parquet":
        with blaming("it is not a Parquet table"):
            frame = pd.read_parquet(path)
        return read_frame(frame, run, step)
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise ProbekitError("save this spreadsheet as CSV UTF-8")
    log = read_frame(read_delimited(path, step), run, step)
    is_output = all((path.parent / name).exists() for name in (OWN_RUNS, "record.json"))
    if path.name == OWN_TABLE and is_output:
        log.configs |= _own_configs(path.parent)
    return log


def _read_each(files: dict[str, Path], step: str | None) -> Log:
    log = Log()
    _within_limits(list(files.values()))
    for run, file in files.items():
        if file.stat().st_size == 0 and len(files) > 1:
            log.notes.append(f"{run} is empty, and is left out.")
            continue
        with at(file.name if len(files) == 1 else f"{run} ({file.name})"):
            log.extend(_read_file(file, step, run))
    return log


def _read_folder(folder: Path, step: str | None) -> Log:
    name = folder.resolve().name
    inner = sorted(path for path in folder.iterdir() if path.is_dir())
    if own := (folder / OWN_TABLE if (folder / OWN_TABLE).is_file() else latest_state(folder)):
        return _read_each({name: own}, step)
    if states := {each.name: state for each in inner if (state := latest_state(each))}:
        return _read_each(states, step)
    files = [path for path in folder.rglob("*") if path.is_file() and not path.name.startswith(".")]
    if events := [file for file in files if "tfevents" in file.name]:
        return _event_files(events, folder)
    saved = _within_limits([file for file in files if file.suffix.lower() == ".json"])
    contents = ((file.relative_to(folder), _json(file)) for file in saved)
    if results := {PurePath(file): content for file, content in contents if _is_result(content)}:
        return _results(results, name)
    tables = [file.relative_to(folder) for file in files if file.suffix.lower() in TABLES]
    tables.sort(key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file)))
    if not tables:
        raise ProbekitError(f"it holds no log; give {KINDS}")
    return _read_each({file.with_suffix("").as_posix(): folder / file for file in tables}, step)


def read_curves(source: Source, step: str | None = None) -> Evidence:
    """From a DataFrame, a file or a folder. `step` names a table's step column."""
    if isinstance(source, pd.DataFrame):
        return evidence_of(read_frame(source, "run", step))
    if not isinstance(source, str | os.PathLike):
        raise ProbekitError(f"give a DataFrame or a path, not a {type(source).__name__}")
    path = Path(source).expanduser()
    with at(os.fspath(source)):
        if not path.exists():
            raise ProbekitError("no such file or folder")
        return evidence_of(_read_folder(path, step) if path.is_dir() else _read_file(path, step))
