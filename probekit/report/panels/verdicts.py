"""Each signal's verdict and effect, with its interval: a figure, and the page's table."""

from typing import Any

import numpy as np

from probekit.report.figures import (
    BLUE,
    LEGEND,
    VERMILION,
    Figure,
    label,
    name_rows,
    new_figure,
    tidy,
)
from probekit.report.shown_curves import shown_names
from probekit.report.wording import strongest
from probekit.stats.findings import Findings
from probekit.stats.schema import Name
from probekit.stats.verdict import USEFUL_EFFECT, SignalTest

from . import Panel, ReportData, Section, files_beside

MOST_EFFECTS = 40
MARKS = {
    "predictive": (VERMILION, "o"),
    "cannot_tell": ("0.45", "s"),
    "not_predictive": (BLUE, "x"),
}


def _effects_figure(signal_tests: list[SignalTest], target: Name) -> Figure:
    figure = new_figure(6, 1.6 + 0.24 * len(signal_tests), f"What leads {label(target)}?")
    axes = figure.add_subplot()
    axes.axvspan(-USEFUL_EFFECT, USEFUL_EFFECT, color="0.94", linewidth=0)
    axes.axvline(0, color="0.6", linewidth=0.6)
    for verdict, (colour, marker) in MARKS.items():
        if own := [
            (row, e.effect, e.ci_low, e.ci_high)
            for row, e in enumerate(signal_tests)
            if e.verdict == verdict
        ]:
            rows, effects, lows, highs = np.transpose(own)
            axes.hlines(rows, lows, highs, color=colour, linewidth=1.2)
            axes.plot(effects, rows, marker, color=colour, markersize=4, label=verdict)
    axes.set(xlim=(-1.03, 1.03), ylim=(len(signal_tests) - 0.4, -0.6))
    axes.set_xlabel(
        "correlation beyond the capability and the losses, with 95% interval", fontsize=10
    )
    figure.legend(loc="outside lower center", ncols=3, **LEGEND)
    tidy(axes)
    name_rows(figure, axes, (each.name for each in signal_tests))
    return figure


def _figures(report: ReportData) -> dict[str, Figure]:
    findings = report.findings
    if not (findings and findings.emergence and (tested := strongest(findings))):
        return {}
    return {"effects": _effects_figure(tested[:MOST_EFFECTS], findings.emergence.target)}


def verdict_rows(findings: Findings) -> list[dict[str, Any]]:
    judged = {each.name: each for each in findings.signal_tests}
    return [
        vars(judged[name]) | {"index": index, "name": str(name)}
        for index, name in enumerate(shown_names(findings))
        if name in judged
    ]


def _section(report: ReportData) -> Section | None:
    findings = report.findings
    if findings is None or not (rows := verdict_rows(findings)):
        return None
    if report.only_run and findings.metrics.is_one_checkpoint:
        return None
    context = {"rows": rows, "signal_count": len(findings.signal_tests)}
    return Section("Verdicts", *files_beside(__file__), context=context)


PANEL = Panel(_figures, _section)
