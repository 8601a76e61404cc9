"""The registry of panels. A panel is one subject's part of the report: figures, a section, or both.

To add one, write a file that defines a `Panel`, and name it in `PANELS`. An adapter's panel is an
entry point in the group `probekit.panels` instead. Every panel is asked about every result, and
gives nothing where it doesn't apply.
"""

import pkgutil
from collections.abc import Callable, Mapping
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from probekit.errors import blaming
from probekit.report.figures import Figure
from probekit.stats.findings import Findings
from probekit.stats.table import Traces

GROUP = "probekit.panels"
# In the order of the page. Those of the entry points follow.
PANELS = [
    "probekit.report.panels.forecasts:PANEL",
    "probekit.report.panels.timelines:PANEL",
    "probekit.report.panels.runs:PANEL",
    "probekit.report.panels.verdicts:PANEL",
    "probekit.report.panels.leadlag:PANEL",
    "probekit.report.panels.graph:PANEL",
    "probekit.report.panels.layers:PANEL",
]


class ReportData(NamedTuple):
    """All that panels draw from. `probekit report` reads it back from an output folder."""

    findings: Findings | None = None
    """None for `forecast evaluate`."""
    graph_timelines: Mapping[str, Mapping[str, Any]] = {}
    """By probe, as in `graphs/PROBE.story.json`."""
    scores: Mapping[str, Any] = {}
    """As `forecast.json`."""
    scored: pd.DataFrame | None = None
    """As `scored.csv`."""

    @property
    def only_run(self) -> Traces:
        """The curves of the one run. Empty for a study."""
        runs = list(self.findings.metrics.runs.values()) if self.findings else []
        return runs[0] if len(runs) == 1 else {}

    def without_examples(self) -> "ReportData":
        """With no excerpts of the text that the model read."""
        bare = {probe: {**each, "texts": {}} for probe, each in self.graph_timelines.items()}
        return self._replace(graph_timelines=bare)


class Section(NamedTuple):
    """A part of `report.html`. Its template and its script are each a text or a file."""

    title: str = ""
    """Without one, the section is not shown, and only adds its `data`."""
    template: str | Path = ""
    """Jinja. It sees `context`, `data`, and the macros of `assets/parts.html` as `parts`."""
    script: str | Path = ""
    """JavaScript, in a scope of its own. It sees `data`, and all of `assets/charts.js`."""
    data: Mapping[str, Any] = {}
    """JSON values to add to the page's `data`. Pass users' names through `scrubbed`."""
    context: Mapping[str, Any] = {}
    """Plain values for the template alone. The page scrubs them."""


class Panel(NamedTuple):
    figures: Callable[[ReportData], Mapping[str, Figure]] = lambda report: {}
    """By file name: each becomes `figures/NAME.png` and `.pdf`, and is in `result.figures`."""
    section: Callable[[ReportData], Section | None] = lambda report: None
    summary: Callable[[Findings], Mapping[str, Any]] = lambda findings: {}
    """Keys to add to `summary.json`."""
    lines: Callable[[Findings], list[str]] = lambda findings: []
    """Clauses to follow the capability's event, in the terminal and at the top of the page."""


def files_beside(module_file: str) -> tuple[Path, Path]:
    """The template and the script that have a panel's name: `x.html` and `x.js` for `x.py`."""
    return Path(module_file).with_suffix(".html"), Path(module_file).with_suffix(".js")


def all_panels() -> list[Panel]:
    """With those of every installed package, since a table doesn't say what measured it."""
    panels = [pkgutil.resolve_name(name) for name in PANELS]
    for each in sorted(entry_points(group=GROUP), key=lambda each: each.name):
        with blaming(f"the installed panel {each.value} can't be loaded; mend or uninstall it"):
            panels.append(each.load())
    return panels


def figures_of(report: ReportData) -> dict[str, Figure]:
    return {name: each for panel in all_panels() for name, each in panel.figures(report).items()}
