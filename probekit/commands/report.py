"""`probekit report`: the figures and the page again, from an output folder's files. No torch."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from probekit.config.settings import validated
from probekit.curves.cells import Cells
from probekit.curves.formats.results import TABLE
from probekit.curves.reading import read_curves
from probekit.errors import ProbekitError, blaming
from probekit.files import PathLike
from probekit.outputs import RECORD_FILE, write_results
from probekit.report.drawing import drawn_files, figures_of
from probekit.report.page import PAGE_FILE, Sources
from probekit.stats.findings import Findings, find
from probekit.stats.settings import Analysis
from probekit.stats.table import LeftOut

STORY_SUFFIX = ".story.json"


def _read(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_bytes()))


def _findings(folder: Path, record: dict[str, Any]) -> Findings:
    summary = _read(folder / "summary.json")
    given = record.get("recipe", record)["analysis"]
    capability = next((event["capability"] for event in summary["events"]), None)
    settings = validated(
        Analysis, given | {"capability": capability, "kind": summary.get("kind")}, RECORD_FILE
    )
    faults = [LeftOut(**fault) for fault in summary.get("faults", [])]
    metrics = replace(read_curves(folder / TABLE), faults=faults, notes=summary.get("notes", []))
    return find(metrics, settings)


def _sources(folder: Path, record: dict[str, Any], with_examples: bool) -> Sources:
    files = record["files"]
    stories = {
        Path(name).name.removesuffix(STORY_SUFFIX): _read(folder / name)
        for name in files
        if name.endswith(STORY_SUFFIX)
    }
    findings = _findings(folder, record) if TABLE in files else None
    sources = Sources(record, findings, stories, with_examples=with_examples)
    if "forecast.json" not in files:
        return sources
    scored = pd.read_csv(folder / "scored.csv", dtype={"run": str}, keep_default_na=False)
    return sources._replace(
        scores=_read(folder / "forecast.json"),
        scored=scored.assign(run=Cells(scored).labels("run")),
    )


def redraw(folder: PathLike, *, examples: bool = True) -> Path:
    """Returns the page's path. With `examples` off, it has no excerpts of the model's text."""
    folder = Path(folder).expanduser()
    if not (folder / RECORD_FILE).is_file():
        raise ProbekitError(
            f'"{folder}" has no {RECORD_FILE}; '
            "name a folder that run, analyze or forecast evaluate wrote"
        )
    with blaming(f"the results in {folder} are damaged; run the command that made them again"):
        record = _read(folder / RECORD_FILE)
        sources = _sources(folder, record, examples)
        drawn = drawn_files(sources, figures_of(sources))
    write_results(folder, drawn, record, keeping=record["files"])
    return folder / PAGE_FILE
