"""The paper's metric-by-lag heatmap, and each signal's effect with its interval."""

import math
from collections.abc import Iterable

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from probekit.stats.findings import Findings
from probekit.stats.schema import Name
from probekit.stats.verdict import USEFUL_EFFECT, SignalTest

from .layout import (
    COLOUR_BAR,
    EDGE,
    LINE,
    TICK,
    X_TICKS,
    Frame,
    blank_figure,
    colour_bar,
    place,
    widest,
)
from .style import BLUE, LEGEND, VERMILION, Figure, label, tidy

MOST_LABELLED_LAGS = 24
MARKS = {
    "predictive": (VERMILION, "o"),
    "cannot_tell": ("0.45", "s"),
    "not_predictive": (BLUE, "x"),
}


def _name_rows(axes: Axes, names: Iterable[object]) -> float:
    """Returns the inches that the names take."""
    labels = [label(name) for name in names]
    axes.set_yticks(range(len(labels)))
    return EDGE + TICK + widest(axes.set_yticklabels(labels))


def leadlag_heatmap(findings: Findings, heading: str, names: list[Name], target: Name) -> Figure:
    table = findings.leadlag.pivot(index=["probe", "metric"], columns="lag", values="mean_r")
    grid = table.loc[[tuple(name) for name in names]].to_numpy(float)
    rows, lags = grid.shape
    figure = blank_figure()
    axes = figure.add_subplot()
    colours = matplotlib.colormaps["RdBu_r"].with_extremes(bad="0.85")
    image = axes.imshow(
        grid, colours, vmin=-1, vmax=1, aspect="auto", extent=(0.5, lags + 0.5, rows - 0.5, -0.5)
    )
    if lags <= MOST_LABELLED_LAGS:
        for (row, column), r in np.ndenumerate(grid):
            text = "n/a" if math.isnan(r) else f"{r:+z.2f}"
            colour = "white" if abs(r) > 0.6 else "black"
            axes.text(column + 1, row, text, color=colour, ha="center", va="center", fontsize=9)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set_xlabel("lag, in checkpoints", fontsize=10)
    axes.tick_params(labelsize=10)
    frame = Frame(
        width=min(1.5 + 0.7 * lags, 17),
        height=max(0.7 + 0.3 * rows, 1.3),
        left=_name_rows(axes, (name.metric for name in names)),
        right=COLOUR_BAR,
        bottom=X_TICKS + LINE,
        top=EDGE,
    )
    title = f"{heading}: change in each metric against\nthe later change in {label(target)}"
    place(figure, frame, title)
    colour_bar(figure, image, "mean correlation")
    return figure


def effects_figure(signal_tests: list[SignalTest], target: Name) -> Figure:
    figure = blank_figure()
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
    figure.legend(loc="lower center", ncols=3, **LEGEND)
    tidy(axes)
    frame = Frame(
        width=5.6,
        height=0.5 + 0.24 * len(signal_tests),
        left=_name_rows(axes, (each.name for each in signal_tests)),
        right=0.15,
        bottom=X_TICKS + 2 * LINE + 2 * EDGE,
        top=EDGE,
    )
    place(figure, frame, f"What leads {label(target)}?")
    return figure
