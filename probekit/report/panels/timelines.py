"""Signals through training, beside the capability: for one run, or for a study's runs.

With only one checkpoint, the page has a table of its values instead.
"""

from pathlib import Path

import numpy as np

from probekit.report.figures import (
    LEGEND,
    SERIES,
    VERMILION,
    Axes,
    Figure,
    label,
    short_numbers,
    step_grid,
)
from probekit.report.shown_curves import file_stem, heading_of, shown_names, signals_by_probe
from probekit.stats.findings import Findings
from probekit.stats.schema import Name
from probekit.stats.table import Z_95, Traces

from . import Panel, ReportData, Section, files_beside

HEADROOM = 3
MOST_POINTS, MOST_RUNS = 2000, 200
EVENT_STYLES = {"threshold": ("black", "--"), "jump": (VERMILION, ":")}


def _plot_signal(axes: Axes, traces: Traces, name: Name) -> None:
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


def _with_capability(findings: Findings, names: list[Name]) -> list[Name]:
    return [findings.emergence.target, *names] if findings.emergence else names


def _run_figure(findings: Findings, heading: str, names: list[Name]) -> Figure:
    ((run, traces),) = findings.metrics.runs.items()
    shown = _with_capability(findings, names)
    steps = np.unique(np.concatenate([traces[name].thinned(MOST_POINTS).steps for name in shown]))
    figure, grid = step_grid(f"{label(run)}: {heading}", [name.metric for name in shown], steps)
    for axes, name in zip(grid, shown, strict=True):
        if name in names:
            _plot_signal(axes, traces, name)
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
        for axes in grid
        for handle, legend in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    legends = sorted(entries, key=lambda legend: " event, " in legend)
    if legends:
        handles = [entries[legend] for legend in legends]
        columns = 3 if len(grid) > 2 else 2
        figure.legend(handles, legends, loc="outside lower center", ncols=columns, **LEGEND)
    return figure


def _study_figure(findings: Findings, heading: str, names: list[Name]) -> Figure:
    """A line for each run, coloured by when it emerges."""
    from matplotlib import cm, colormaps
    from matplotlib.collections import LineCollection

    every = list(findings.metrics.runs.items())
    runs = every[:: -(-len(every) // MOST_RUNS)]
    shown = _with_capability(findings, names)
    events = np.array([findings.event_step(run) for run, _ in runs], float)
    scale = cm.ScalarMappable(cmap=colormaps["viridis"].with_extremes(bad="0.7"))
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
    count = f"{len(runs):,} of {len(every):,}" if len(runs) < len(every) else f"{len(runs):,}"
    figure, grid = step_grid(f"{count} runs: {heading}", [name.metric for name in shown], steps)
    for axes, traces in zip(grid, lines.values(), strict=True):
        segments = [np.column_stack([trace.steps, trace.mean]) for trace in traces.values()]
        own = colours[list(traces)]
        axes.add_collection(LineCollection(segments, colors=own, linewidths=0.7, alpha=0.8))
        axes.autoscale(axis="y")
    if np.isfinite(events).any():
        legend = "step of the event (grey: none)"
        figure.colorbar(scale, ax=grid, label=legend, format=short_numbers(), pad=0.02)
    return figure


def _figures(report: ReportData) -> dict[str, Figure]:
    if (findings := report.findings) is None:
        return {}
    draw = _run_figure if len(findings.metrics.runs) == 1 else _study_figure
    figures = {
        f"{file_stem(probe)}_timelines": draw(findings, heading_of(probe), names)
        for probe, names in signals_by_probe(findings).items()
    }
    emergence = findings.emergence
    if not figures and emergence and findings.metrics.has_timeline(emergence.target):
        figures["capability"] = draw(findings, "the capability", [])
    return figures


def _section(report: ReportData) -> Section | None:
    if report.findings is None or not shown_names(report.findings):
        return None
    if report.only_run and report.findings.metrics.is_one_checkpoint:
        return Section("At this checkpoint", Path(__file__).with_name("one_checkpoint.html"))
    return Section("Timelines", *files_beside(__file__))


PANEL = Panel(_figures, _section)
