"""Finds the logs at a path, and has each read by its format's reader."""

import os
import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path, PurePath

import pandas as pd

from probekit.errors import ProbekitError, at
from probekit.files import PathLike
from probekit.stats.table import MetricsTable

from .formats import FORMATS, results
from .formats.format import Format
from .frames import read_frame
from .log import MAX_BYTES, LogFile, NotALog, Part, ReadNotes
from .saved_settings import add_saved_settings
from .tidy import table_of

Source = PathLike | pd.DataFrame
# What trainers call their log, so that the folder's name says more.
GENERIC_NAMES = ("metrics", "trainer_state", "log", "history")
MAX_FILES = 100_000
# They stand beside logs, can be large, and are never logs themselves.
NO_LOG = re.compile(
    r"(tokenizer|vocab|merges|special_tokens|added_tokens|samples_|readme|license|requirements).*"
    r"|(.*_)?config\.json|.*\.(index\.json|safetensors|bin|pt|pth|ckpt|pkl|model|jinja)",
    re.IGNORECASE,
)


def _files_in(folder: Path) -> list[Path]:
    """In the order in which a person would count them. Links to folders are followed once."""
    found, seen = [], set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        seen.add(Path(parent).resolve())
        here = (name for name in folders if not name.startswith("."))
        folders[:] = [
            name
            for name in here
            if (path := Path(parent, name)).resolve() not in seen and not results.is_work(path)
        ]
        # A tilde starts the name of the lock that Excel keeps beside an open file.
        paths = (Path(parent, name) for name in names if not name.startswith((".", "~$")))
        found += [path for path in paths if not NO_LOG.fullmatch(path.name) and path.is_file()]
        if len(found) > MAX_FILES:
            raise ProbekitError(f"it has more than {MAX_FILES:,} files, which is the limit")
    return sorted(found, key=lambda file: re.sub(r"\d+", lambda d: d[0].zfill(20), str(file)))


def _check_size(files: list[LogFile]) -> None:
    if (size := sum(file.path.stat().st_size for file in files)) > MAX_BYTES:
        raise ProbekitError(f"it has {size:,} bytes, and the limit is {MAX_BYTES:,}")


def _format_of(file: LogFile) -> Format | None:
    if file.suffix == ".json":
        _check_size([file])
    return next((each for each in FORMATS if each.matches(file)), None)


def _read_file(file: LogFile) -> list[Part]:
    _check_size([file])
    # A file that the user names is a log, whatever it is called, so the last format takes it.
    parts = (_format_of(file) or FORMATS[-1]).read([file])
    if not parts and file.notes.unread:
        raise ProbekitError(next(iter(file.notes.unread.values())))
    return parts


def _read_files(files: list[LogFile], notes: ReadNotes) -> list[Part]:
    for each in FORMATS:
        files = each.narrow(files)
    by_format = defaultdict(list)
    for file in files:
        try:
            if not file.path.stat().st_size:
                raise NotALog("it is empty")
            if (found := _format_of(file)) is None:
                raise NotALog("it is in no format of a log")
            by_format[found].append(file)
        except NotALog as error:
            notes.unread[file.name.as_posix()] = str(error)
    _check_size([file for own in by_format.values() for file in own])
    return [part for each, own in by_format.items() for part in each.read(own)]


def _read_folder(folder: Path, step: str | None, notes: ReadNotes) -> list[Part]:
    """What probekit made of the logs in a folder is read only if the logs themselves are gone."""
    files = [LogFile(path, path.relative_to(folder), step, notes) for path in _files_in(folder)]
    written = results.written_among([file.path for file in files])
    parts = []
    if not results.is_of_a_recipe(folder):
        parts = _read_files([file for file in files if file.path not in written], notes)
    ours = [file for file in files if file.path in written and results.is_table(file)]
    if parts:
        add_saved_settings(parts, folder, notes)
        why = "probekit wrote it"
        notes.unread |= {file.name.as_posix(): why for file in ours if file.folder}
        return parts
    with suppress(StopIteration):
        ours = [next(file for file in ours if not file.folder)]
    if not (parts := _read_files(ours, notes)):
        kinds = ", ".join(each.name for each in reversed(FORMATS))
        tried = "".join(f"{name}: {why}. " for name, why in list(notes.unread.items())[:3])
        raise ProbekitError(f"it holds no log. {tried}probekit reads {kinds}")
    return parts


def read_curves(
    source: Source, step: str | None = None, notes: ReadNotes | None = None
) -> MetricsTable:
    """From a DataFrame, a file or a folder. `step` names a table's step column."""
    notes = notes or ReadNotes()
    if isinstance(source, pd.DataFrame):
        return table_of(read_frame(source, step, notes), "run", notes)
    if not isinstance(source, str | os.PathLike):
        raise ProbekitError(f"give a DataFrame or a path, not a {type(source).__name__}")
    path = Path(source).expanduser()
    with at(os.fspath(source)):
        if not path.exists():
            raise ProbekitError("no such file or folder")
        if path.is_dir():
            return table_of(_read_folder(path, step, notes), path.resolve().name, notes)
        is_generic = path.stem in GENERIC_NAMES or "tfevents" in path.name
        parts = _read_file(LogFile(path, PurePath(), step, notes))
        return table_of(parts, path.resolve().parent.name if is_generic else path.stem, notes)
