"""Signals through training, beside the capability: for one run, or for a study's runs."""

import math

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize

from probekit.stats.findings import Findings
from probekit.stats.schema import Name
from probekit.stats.table import Z_95, Traces

from .layout import COLOUR_BAR, Panels, colour_bar
from .style import LEGEND, SERIES, VERMILION, Figure, label, short_numbers

HEADROOM = 3
MOST_POINTS, MOST_RUNS = 2000, 200
EVENT_STYLES = {"threshold": ("black", "--"), "jump": (VERMILION, ":")}


def _signal_panel(axes: Axes, traces: Traces, name: Name) -> None:
    for prefix, colour, legend in SERIES:
        if (other := Name(name.probe, prefix + name.metric)) not in traces:
            continue
        trace = traces[other].thinned(MOST_POINTS)
        steps, by_seed, mean = trace
        seeded = by_seed.shape[1] > 1
        axes.plot(
            steps,
            mean,
            color=colour,
            linewidth=1.0 if prefix else 1.5,
            zorder=2 if prefix else 3,
            label=legend if seeded or prefix else None,
        )
        if seeded:
            reach = Z_95 * trace.spread / np.sqrt(np.isfinite(by_seed).sum(1))
            axes.fill_between(
                steps, mean - reach, mean + reach, color=colour, alpha=0.25, linewidth=0
            )
        if seeded and not prefix:
            for edge in mean - trace.spread, mean + trace.spread:
                axes.plot(steps, edge, color="0.35", linewidth=0.4, label="noise floor (±1 s.d.)")
    bottom, top = axes.get_ylim()
    own = traces[name].mean
    # A control with a handful of nodes has a wild density, which must not flatten the metric.
    if own.min() >= 0 < own.max() and top > HEADROOM * own.max():
        top = HEADROOM * own.max()
        axes.set_ylim(max(bottom, -0.04 * top), top)
    if top >= 10_000:
        axes.yaxis.set_major_formatter(short_numbers())


def _titles(findings: Findings, names: list[Name]) -> list[Name]:
    return [findings.emergence.target, *names] if findings.emergence else names


def run_timelines(findings: Findings, heading: str, names: list[Name]) -> Figure:
    ((run, traces),) = findings.metrics.runs.items()
    shown = _titles(findings, names)
    steps = np.unique(np.concatenate([traces[name].thinned(MOST_POINTS).steps for name in shown]))
    panels = Panels([name.metric for name in shown], steps)
    for axes, name in zip(panels.axes, shown, strict=True):
        if name in names:
            _signal_panel(axes, traces, name)
        else:
            trace = traces[name].thinned(MOST_POINTS)
            axes.plot(trace.steps, trace.mean, color="black", linewidth=1.5)
        for rule, event in findings.events.get(run, {}).items():
            if event.step is not None:
                colour, style = EVENT_STYLES[rule]
                legend = f"{rule} event, step {event.step:,}"
                axes.axvline(event.step, color=colour, linestyle=style, linewidth=1, label=legend)
    entries = {
        legend: handle
        for axes in panels.axes
        for handle, legend in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    legends = sorted(entries, key=lambda legend: " event, " in legend)
    columns = 3 if panels.columns > 2 else 2
    figure = panels.arrange(f"{label(run)}: {heading}", math.ceil(len(legends) / columns))
    if legends:
        handles = [entries[legend] for legend in legends]
        figure.legend(handles, legends, loc="lower center", ncols=columns, **LEGEND)
    return figure


def study_timelines(findings: Findings, heading: str, names: list[Name]) -> Figure:
    """A line for each run, coloured by when it emerges."""
    every = list(findings.metrics.runs.items())
    runs = every[:: -(-len(every) // MOST_RUNS)]
    shown = _titles(findings, names)
    events = np.array([findings.event_step(run) for run, _ in runs], float)
    scale = ScalarMappable(Normalize(), matplotlib.colormaps["viridis"].with_extremes(bad="0.7"))
    colours = scale.to_rgba(np.ma.masked_invalid(events))
    lines = {
        name: {
            i: traces[name].thinned(MOST_POINTS // 10)
            for i, (_, traces) in enumerate(runs)
            if name in traces
        }
        for name in shown
    }
    steps = np.unique(
        np.concatenate([trace.steps for each in lines.values() for trace in each.values()])
    )
    panels = Panels([name.metric for name in shown], steps)
    for axes, traces in zip(panels.axes, lines.values(), strict=True):
        segments = [np.column_stack([trace.steps, trace.mean]) for trace in traces.values()]
        axes.add_collection(
            LineCollection(segments, colors=colours[list(traces)], linewidths=0.7, alpha=0.8)
        )
        axes.autoscale(axis="y")
    count = f"{len(runs):,} of {len(every):,}" if len(runs) < len(every) else f"{len(runs):,}"
    if not np.isfinite(events).any():
        return panels.arrange(f"{count} runs: {heading}")
    figure = panels.arrange(f"{count} runs: {heading}", right=COLOUR_BAR)
    colour_bar(figure, scale, "step of the event (grey: none)", short_numbers())
    return figure
