"""`report.html`: one file that opens from disk, with Plotly and the panels' scripts inside it."""

import base64
import hashlib
import json
import math
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2

from .answer import answer_of
from .panels import ReportData, Section, all_panels
from .panels.forecasts import forecast_lines
from .panels.verdicts import verdict_rows
from .privacy import scrubbed
from .shown_curves import curves_data

PAGE_FILE = "report.html"
ASSETS = Path(__file__).with_name("assets")
# A study's record has a hash for each of its checkpoints, which only `record.json` needs in full.
MOST_RECORDED_RUNS = 20


def _shown(value: float | None, form: str) -> str:
    return "" if value is None or math.isnan(value) else format(value, form)


def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(ASSETS),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["shown"] = _shown
    templates.globals["parts"] = templates.get_template("parts.html").module
    return templates


def _text(source: str | Path) -> str:
    return source.read_text("utf-8") if isinstance(source, Path) else source


def _recorded(record: Mapping[str, Any]) -> dict[str, str]:
    parts = {key: value for key, value in scrubbed(record).items() if not key.startswith("files")}
    if len(parts.get("runs", ())) > MOST_RECORDED_RUNS:
        whole = hashlib.sha256(json.dumps(record["runs"], sort_keys=True).encode()).hexdigest()
        parts["runs"] = {"count": len(record["runs"]), "sha256_of_runs_in_record_json": whole}
    named = {"Recipe": "recipe", "Analysis": "analysis", "Versions": "versions"}
    found = {title: parts.pop(key) for title, key in named.items() if key in parts}
    found["Hashes"] = parts
    return {title: json.dumps(part, indent=1, ensure_ascii=False) for title, part in found.items()}


def _answer(report: ReportData) -> dict[str, Any] | None:
    if report.findings is None:
        return None
    return dict(scrubbed(answer_of(report.findings, bool(report.scores))._asdict()))


def notebook_html(report: ReportData, picture: bytes | None) -> str:
    """The answer and the strongest signals, with no script."""
    template = _templates().get_template("notebook.html")
    return template.render(
        answer=_answer(report),
        rows=scrubbed(verdict_rows(report.findings)) if report.findings else [],
        forecast_lines=scrubbed(forecast_lines(report.scores)) if report.scores else [],
        picture=picture and base64.b64encode(picture).decode(),
    )


def _scripts(sections: list[Section]) -> tuple[str, str]:
    """Plotly, and ours. Braces keep each section's names from clashing with another's."""
    library = (files("plotly") / "package_data/plotly.min.js").read_text("utf-8")
    blocks = (f"{{\n{_text(section.script)}\n}}" for section in sections)
    return library, "\n".join(['"use strict";', _text(ASSETS / "charts.js"), *blocks])


def _script_source(script: str) -> str:
    """What a Content-Security-Policy calls it."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"


def page_bytes(report: ReportData, record: Mapping[str, Any]) -> bytes:
    """The same data and record give the same bytes."""
    sections = [section for panel in all_panels() if (section := panel.section(report))]
    data = curves_data(report.findings) if report.findings else {}
    for section in sections:
        data |= section.data
    templates, scripts = _templates(), _scripts(sections)

    def body(section: Section) -> str:
        template = templates.from_string(_text(section.template))
        return template.render(scrubbed(section.context), data=data)

    # No "<" is left, so no name can end the script element that holds this.
    data_json = json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    texts = [each["texts"] for each in report.graph_timelines.values() if each["kind"] == "text"]
    page = templates.get_template("page.html").render(
        answer=_answer(report),
        verdict=report.findings and report.findings.verdict,
        has_texts=any(texts),
        omits_texts=not all(texts),
        sections=[(scrubbed(each.title), body(each)) for each in sections if each.title],
        recorded=_recorded(record),
        data_json=data_json,
        scripts=scripts,
        script_sources=" ".join(map(_script_source, scripts)),
        style=_text(ASSETS / "page.css"),
    )
    return page.encode(errors="replace")
