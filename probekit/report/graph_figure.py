"""One graph, for a probe with a single checkpoint: its blocks, its degrees and its controls."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm

from probekit.stats.schema import Name
from probekit.stats.table import Traces

from .style import BLUE, SERIES, Figure, label, tidy

BINS = 40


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


def draw_graph(outline: Mapping[str, Any], probe: str, run: str, traces: Traces) -> Figure:
    figure = Figure(figsize=(13, 4.2), layout="constrained")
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
    figure.suptitle(f"{label(run)}: probe {label(probe)}")
    return figure
