"""Signals through training, beside the capability: for one run, or for a study's runs."""

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize

from probekit.stats.aggregate import Z_95
from probekit.stats.findings import Findings
from probekit.stats.table import Name, Traces

from .style import SERIES, VERMILION, Figure, label, panels, short_numbers

HEADROOM = 3
MOST_POINTS, MOST_RUNS = 2000, 200
EVENT_STYLES = {"threshold": ("black", "--"), "jump": (VERMILION, ":")}


def _signal_panel(axes: Axes, traces: Traces, name: Name) -> None:
    for prefix, colour, legend in SERIES:
        if (other := Name(name.probe, prefix + name.metric)) not in traces:
            continue
        trace = traces[other].thinned(MOST_POINTS)
        steps, by_seed, mean = trace
        width, order = (1.0, 2) if prefix else (1.5, 3)
        seeded = by_seed.shape[1] > 1
        axes.plot(
            steps,
            mean,
            color=colour,
            linewidth=width,
            zorder=order,
            label=legend if seeded or prefix else None,
        )
        if seeded:
            reach = Z_95 * trace.spread / np.sqrt(np.isfinite(by_seed).sum(1))
            axes.fill_between(
                steps, mean - reach, mean + reach, color=colour, alpha=0.25, linewidth=0
            )
            for sign in () if prefix else (-1, 1):
                axes.plot(
                    steps,
                    mean + sign * trace.spread,
                    color="0.35",
                    linewidth=0.4,
                    label="noise floor (±1 s.d.)",
                )
    (bottom, top), own = axes.get_ylim(), traces[name].mean
    # A control with a handful of nodes has a wild density, which must not flatten the metric.
    if own.min() >= 0 < own.max() and top > HEADROOM * own.max():
        top = HEADROOM * own.max()
        axes.set_ylim(max(bottom, -0.04 * top), top)
    if top >= 10_000:
        axes.yaxis.set_major_formatter(short_numbers())


def _titles(findings: Findings, names: list[Name]) -> list[Name]:
    return [findings.question.target, *names] if findings.question else names


def run_timelines(findings: Findings, heading: str, names: list[Name]) -> Figure:
    ((run, traces),) = findings.evidence.runs.items()
    shown = _titles(findings, names)
    steps = np.unique(np.concatenate([traces[name].thinned(MOST_POINTS).steps for name in shown]))
    figure, each_axes = panels([name.metric for name in shown], steps)
    for axes, name in zip(each_axes, shown, strict=True):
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
        for axes in figure.axes
        for handle, legend in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    if legends := sorted(entries, key=lambda legend: " event, " in legend):
        handles = [entries[legend] for legend in legends]
        figure.legend(handles, legends, loc="outside lower center", ncols=3, frameon=False)
    figure.suptitle(f"{label(run)}: {heading}", fontsize=11)
    return figure


def study_timelines(findings: Findings, heading: str, names: list[Name]) -> Figure:
    """A line for each run, coloured by when it emerges."""
    every = list(findings.evidence.runs.items())
    runs = every[:: -(-len(every) // MOST_RUNS)]
    shown, rule = _titles(findings, names), findings.settings.rule
    events = np.array(
        [findings.events[run][rule].step if run in findings.events else None for run, _ in runs],
        float,
    )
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
    figure, each_axes = panels([name.metric for name in shown], steps)
    for axes, traces in zip(each_axes, lines.values(), strict=True):
        segments = [np.column_stack([trace.steps, trace.mean]) for trace in traces.values()]
        axes.add_collection(
            LineCollection(segments, colors=colours[list(traces)], linewidths=0.7, alpha=0.8)
        )
        axes.autoscale(axis="y")
    if np.isfinite(events).any():
        figure.colorbar(
            scale,
            ax=figure.axes,
            label="step of the event (grey: none)",
            aspect=40,
            shrink=0.8,
            format=short_numbers(),
        )
    count = f"{len(runs):,} of {len(every):,}" if len(runs) < len(every) else f"{len(runs):,}"
    figure.suptitle(f"{count} runs: {heading}", fontsize=11)
    return figure
