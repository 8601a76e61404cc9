"""The co-activation graph: through training on the page, and in a figure if there is only one."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from probekit.report.figures import BLUE, SERIES, Axes, Figure, label, new_figure, tidy
from probekit.report.privacy import scrubbed
from probekit.stats.schema import Name
from probekit.stats.table import Traces

from . import Panel, ReportData, Section, files_beside

BINS = 40
PAGE_KEYS = ("seed", "samples", "kind", "side", "frames", "texts")


def _controls(axes: Axes, probe: str, traces: Traces) -> None:
    for prefix, colour, legend in SERIES:
        if (trace := traces.get(Name(probe, f"{prefix}edges"))) is not None:
            name = legend.replace(" ", "\n") if prefix else "activations"
            floor = trace.spread[0]
            bars = axes.bar(
                name, trace.mean[0], yerr=None if np.isnan(floor) else floor, color=colour
            )
            axes.bar_label(bars, [f"{trace.mean[0]:,.0f}"], padding=2)
    axes.margins(y=0.1)
    axes.set(title="Edges beside the controls", ylabel="edges (mean and s.d. over seeds)")


def _graph_figure(outline: Mapping[str, Any], probe: str, run: str, traces: Traces) -> Figure:
    """Its edges by community, its degrees, and its controls."""
    from matplotlib.colors import PowerNorm

    figure = new_figure(13, 4.2, f"{label(run)}: probe {label(probe)}")
    blocks, histogram, controls = figure.subplots(1, 3, width_ratios=(1.3, 1, 1))
    if len(degrees := np.array(outline["degrees"])):
        extent = 0, len(degrees), len(degrees), 0
        image = blocks.imshow(
            outline["shares"], "Blues", PowerNorm(0.5, 0), extent=extent, interpolation="none"
        )
        figure.colorbar(image, label="share of pairs linked", shrink=0.85)
        blocks.set(
            title=f"Edges, by {outline['method']} community (first seed)",
            xlabel="node",
            ylabel="node",
        )
        # Whole-number bins, or some would hold one degree more than their neighbours.
        step = int(np.ptp(degrees)) // BINS + 1
        edges = np.arange(degrees.min(), degrees.max() + step + 1, step) - 0.5
        histogram.hist(degrees, edges.tolist(), color=BLUE)
    else:
        blocks.text(0.5, 0.5, "no edges", ha="center", color="grey")
    histogram.set(title="Degrees (first seed)", xlabel="degree", ylabel="nodes")
    _controls(controls, probe, traces)
    tidy(histogram)
    tidy(controls)
    return figure


def _figures(report: ReportData) -> dict[str, Figure]:
    if report.findings is None:
        return {}
    run, traces = next(iter(report.findings.metrics.runs.items()))
    # Only a probe with one checkpoint has an outline.
    return {
        f"{probe}_graph": _graph_figure(timeline["outline"], probe, run, traces)
        for probe, timeline in report.graph_timelines.items()
        if timeline["outline"]
    }


def _section(report: ReportData) -> Section | None:
    if report.findings is None or not report.graph_timelines:
        return None
    graphs = {
        probe: {key: timeline[key] for key in PAGE_KEYS} | {"site": scrubbed(timeline["site"])}
        for probe, timeline in report.graph_timelines.items()
    }
    first, *others = report.findings.metrics.runs
    title = f"The co-activation graph of {scrubbed(first)}" if others else "The co-activation graph"
    return Section(title, *files_beside(__file__), data={"graphs": graphs})


PANEL = Panel(_figures, _section)
