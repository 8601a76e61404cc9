"""`report.html`: one file that opens from disk, with Plotly and our own scripts inside it."""

import base64
import hashlib
import json
import math
from collections.abc import Mapping
from importlib.resources import files
from typing import Any, NamedTuple

import jinja2
import pandas as pd

from probekit.stats.findings import Findings

from .answer import answer_of
from .forecast_wording import forecast_lines, percent
from .page_data import findings_data, forecast_data, shown_names
from .privacy import scrubbed
from .wording import papers_line

PAGE_FILE = "report.html"
SCRIPTS = ("charts.js", "timelines.js", "verdicts.js", "graph.js", "views.js")
# A study's record has a hash for each of its checkpoints, which only `record.json` needs in full.
MOST_RECORDED_RUNS = 20


class Sources(NamedTuple):
    """All that a page is made from. The same files give the same page."""

    record: Mapping[str, Any]
    findings: Findings | None = None
    stories: Mapping[str, Mapping[str, Any]] = {}
    scores: Mapping[str, Any] | None = None
    """As `forecast.json`."""
    scored: pd.DataFrame | None = None
    with_examples: bool = True


def _templates() -> jinja2.Environment:
    loader = jinja2.PackageLoader("probekit.report", "assets")
    templates = jinja2.Environment(
        loader=loader,
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "shown": lambda value, form: (
            "" if value is None or math.isnan(value) else format(value, form)
        ),
        "percent": percent,
        "scrubbed": scrubbed,
    }
    return templates


def _verdict_rows(findings: Findings) -> list[dict[str, Any]]:
    judged = {each.name: each for each in findings.signal_tests}
    return [
        vars(judged[name]) | {"index": index, "name": scrubbed(str(name))}
        for index, name in enumerate(shown_names(findings))
        if name in judged
    ]


def _recorded(record: Mapping[str, Any]) -> dict[str, str]:
    parts = {key: value for key, value in scrubbed(record).items() if not key.startswith("files")}
    if len(parts.get("runs", ())) > MOST_RECORDED_RUNS:
        whole = hashlib.sha256(json.dumps(record["runs"], sort_keys=True).encode()).hexdigest()
        parts["runs"] = {"count": len(record["runs"]), "sha256_of_runs_in_record_json": whole}
    named = {"Recipe": "recipe", "Analysis": "analysis", "Versions": "versions"}
    found = {title: parts.pop(key) for title, key in named.items() if key in parts}
    found["Hashes"] = parts
    return {title: json.dumps(part, indent=1, ensure_ascii=False) for title, part in found.items()}


def _context(sources: Sources) -> dict[str, Any]:
    findings, scores = sources.findings, sources.scores
    return {
        "answer": findings and scrubbed(answer_of(findings, scores is not None)._asdict()),
        "verdict": findings and findings.verdict,
        "is_study": bool(findings and len(findings.metrics.runs) > 1),
        "is_one_checkpoint": bool(
            findings and len(findings.metrics.runs) == 1 and findings.metrics.is_one_checkpoint
        ),
        "rows": _verdict_rows(findings) if findings else [],
        "signal_count": len(findings.signal_tests) if findings else 0,
        "papers_line": findings and scrubbed(papers_line(findings)),
        "scores": scores,
        "forecast_lines": scrubbed(forecast_lines(scores)) if scores else [],
    }


def notebook_html(sources: Sources, picture: bytes | None) -> str:
    """The answer and the strongest signals, with no script."""
    encoded = picture and base64.b64encode(picture).decode()
    return _templates().get_template("notebook.html").render(_context(sources), picture=encoded)


def _script_source(script: str) -> str:
    """What a Content-Security-Policy calls it."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"


def page_bytes(sources: Sources) -> bytes:
    data = {}
    if sources.findings:
        data = findings_data(sources.findings, sources.stories, sources.with_examples)
    if sources.scores is not None and sources.scored is not None:
        data["forecast"] = forecast_data(sources.scores, sources.scored)
    assets = files("probekit.report") / "assets"
    library = (files("plotly") / "package_data/plotly.min.js").read_text("utf-8")
    own = "\n".join(['"use strict";', *((assets / name).read_text("utf-8") for name in SCRIPTS)])
    # No "<" is left, so no name can end the script element that holds this.
    data_json = json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    stories = data.get("stories", {}).values()
    texts = [story["texts"] for story in stories if story["kind"] == "text"]
    template = _templates().get_template("page.html")
    page = template.render(
        _context(sources),
        data=data,
        data_json=data_json,
        scripts=(library, own),
        script_sources=f"{_script_source(library)} {_script_source(own)}",
        style=(assets / "page.css").read_text("utf-8"),
        has_texts=any(texts),
        omits_texts=not all(texts),
        recorded=_recorded(sources.record),
    )
    return page.encode(errors="replace")
