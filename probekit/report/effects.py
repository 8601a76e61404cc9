"""The paper's metric-by-lag heatmap, and each signal's effect with its interval."""

import math

import matplotlib
import numpy as np
from matplotlib.ticker import MaxNLocator

from probekit.stats.findings import Findings
from probekit.stats.table import Name
from probekit.stats.verdict import USEFUL_EFFECT, Judgement

from .style import BLUE, VERMILION, Figure, label, tidy

MOST_LABELLED_LAGS = 24
MARKS = {
    "predictive": (VERMILION, "o"),
    "cannot_tell": ("0.45", "s"),
    "not_predictive": (BLUE, "x"),
}


def leadlag_heatmap(findings: Findings, heading: str, names: list[Name], target: Name) -> Figure:
    table = findings.leadlag.pivot(index=["probe", "metric"], columns="lag", values="mean_r")
    grid = table.loc[[tuple(name) for name in names]].to_numpy(float)
    rows, lags = grid.shape
    figure = Figure(figsize=(min(4.4 + 0.7 * lags, 20), 1.6 + 0.3 * rows), layout="constrained")
    axes = figure.add_subplot()
    colours = matplotlib.colormaps["RdBu_r"].with_extremes(bad="0.85")
    image = axes.imshow(
        grid, colours, vmin=-1, vmax=1, aspect="auto", extent=(0.5, lags + 0.5, rows - 0.5, -0.5)
    )
    for (row, column), r in np.ndenumerate(grid) if lags <= MOST_LABELLED_LAGS else ():
        text, colour = (
            "n/a" if math.isnan(r) else f"{r:+z.2f}",
            "white" if abs(r) > 0.6 else "black",
        )
        axes.text(
            column + 1,
            row,
            text,
            color=colour,
            ha="center",
            va="center",
            fontsize=9,
            in_layout=False,
        )
    axes.set_yticks(range(rows), [label(name.metric) for name in names])
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set_xlabel("lag, in checkpoints")
    axes.set_title(
        f"{heading}: change in each metric against\nthe later change in {label(target)}",
        fontsize=11,
    )
    figure.colorbar(image, label="mean correlation")
    return figure


def effects_figure(judgements: list[Judgement], target: Name) -> Figure:
    figure = Figure(figsize=(7.5, 1.7 + 0.24 * len(judgements)), layout="constrained")
    axes = figure.add_subplot()
    axes.axvspan(-USEFUL_EFFECT, USEFUL_EFFECT, color="0.94", linewidth=0)
    axes.axvline(0, color="0.6", linewidth=0.6)
    for verdict, (colour, marker) in MARKS.items():
        if own := [
            (row, e.effect, e.ci_low, e.ci_high)
            for row, e in enumerate(judgements)
            if e.verdict == verdict
        ]:
            rows, effects, lows, highs = np.transpose(own)
            axes.hlines(rows, lows, highs, color=colour, linewidth=1.2)
            axes.plot(effects, rows, marker, color=colour, markersize=4, label=verdict)
    axes.set_yticks(range(len(judgements)), [label(each.name) for each in judgements])
    axes.set(xlim=(-1.03, 1.03), ylim=(len(judgements) - 0.4, -0.6))
    axes.set_xlabel("correlation beyond the capability and the losses, with 95% interval")
    axes.set_title(f"What leads {label(target)}?", fontsize=11, loc="left")
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    tidy(axes)
    return figure
