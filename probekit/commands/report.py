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
from probekit.report.page import PAGE_FILE
from probekit.report.panels import ReportData, figures_of
from probekit.results import TIMELINE_SUFFIX, drawn_files
from probekit.stats.findings import Findings, compute_findings
from probekit.stats.settings import Analysis
from probekit.stats.table import LeftOut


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
    notes, untested = summary.get("notes", []), summary.get("untested", {})
    metrics = replace(read_curves(folder / TABLE), faults=faults, notes=notes, untested=untested)
    return compute_findings(metrics, settings)


def _report_data(folder: Path, record: dict[str, Any]) -> ReportData:
    files = record["files"]
    timelines = {
        Path(name).name.removesuffix(TIMELINE_SUFFIX): _read(folder / name)
        for name in files
        if name.endswith(TIMELINE_SUFFIX)
    }
    findings = _findings(folder, record) if TABLE in files else None
    if "forecast.json" not in files:
        return ReportData(findings, timelines)
    scored = pd.read_csv(folder / "scored.csv", dtype={"run": str}, keep_default_na=False)
    scored["run"] = Cells(scored).labels("run")
    return ReportData(findings, timelines, _read(folder / "forecast.json"), scored)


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
        report = _report_data(folder, record)
        report = report if examples else report.without_examples()
        drawn = drawn_files(report, figures_of(report), record)
    write_results(folder, drawn, record, keeping=record["files"])
    return folder / PAGE_FILE
