"""MLflow's folders: a file for each metric, whose lines are a time, a value and a step."""

import re
from collections import defaultdict
from pathlib import Path

import pandas as pd

from probekit.curves.log import ENCODING, LogFile, Logged, Part, as_logged
from probekit.errors import blaming

from .format import Format, note_cut

LINE = re.compile(rb"\d{10,} \S+ \d+( .*)?\s*")


def _run_folder(path: Path) -> Path | None:
    """A metric's name may have slashes, and so folders, in it."""
    return next(
        (folder.parent for folder in path.absolute().parents if folder.name == "metrics"), None
    )


def _is_metric(file: LogFile) -> bool:
    if _run_folder(file.path) is None:
        return False
    with file.path.open("rb") as content:
        return LINE.fullmatch(content.readline(1000)) is not None


def _curve(file: LogFile, run: Path) -> Logged:
    name = file.path.absolute().relative_to(run / "metrics").as_posix()
    *lines, last = file.text().split("\n")
    # MLflow ends each line, and the step comes last, so a line with no end may have the wrong one.
    is_cut = len(last.split()) < 3 or (lines and len(last.split()[2]) < len(lines[-1].split()[2]))
    if last and is_cut:
        note_cut(file)
    with blaming(f"metrics/{name} is not an MLflow metric"):
        rows = [line.split()[1:3] for line in (lines if is_cut else [*lines, last]) if line]
        values, steps = pd.DataFrame(rows, dtype=object).astype(float).to_numpy().T
    return Logged(name, steps, as_logged(values))


def _read(files: list[LogFile]) -> list[Part]:
    runs = defaultdict(list)
    for file in files:
        runs[_run_folder(file.path) or Path()].append(file)
    parts = []
    for run, own in runs.items():
        depth = len(own[0].path.absolute().relative_to(run).parts)
        place = "/".join(own[0].name.parts[:-depth])
        if (
            place
            and (meta := run / "meta.yaml").is_file()
            and b"stage: deleted" in meta.read_bytes()
        ):
            own[0].notes.unread[place] = "it was deleted in MLflow"
            continue
        params = (path for path in (run / "params").rglob("*") if path.is_file())
        with blaming(f"can't read the parameters of {run.name}"):
            settings = {path.name: path.read_text(ENCODING).strip() for path in params}
        parts.append(Part([_curve(file, run) for file in own], place=place, settings=settings))
    return parts


def _without_descriptions(files: list[LogFile]) -> list[LogFile]:
    runs = {_run_folder(file.path) for file in files if _is_metric(file)}
    described = {run / name for run in runs if run for name in ("params", "tags", "meta.yaml")}
    return [
        f
        for f in files
        if not described or described.isdisjoint([f.path.absolute(), *f.path.absolute().parents])
    ]


FORMAT = Format("MLflow runs", _is_metric, _read, _without_descriptions)
