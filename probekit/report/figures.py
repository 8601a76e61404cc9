"""The paper's two figures, for each probe: timelines with bands, and the metric-by-lag heatmap."""

import io
import math

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from probekit.stats.findings import Findings
from probekit.stats.leadlag import signal_rows
from probekit.stats.settings import GAUSSIAN, MODEL_PROBE, SHUFFLE

# Okabe and Ito's colours, which stay apart with colour blindness.
BLUE, ORANGE, GREEN, VERMILION = "#0072B2", "#E69F00", "#009E73", "#D55E00"
PANEL_COLUMNS = 4
HEADROOM = 3
EVENT_STYLES = {"threshold": ("black", "--"), "jump": (VERMILION, ":")}
SERIES = (
    ("", BLUE, "mean over seeds, 95% interval"),
    (GAUSSIAN, ORANGE, "Gaussian control"),
    (SHUFFLE, GREEN, "shuffle control"),
)


def tidy(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=9)


def _short_numbers() -> EngFormatter:
    return EngFormatter(sep="")


def _metric_panel(axes: Axes, rows: pd.DataFrame, metric: str) -> None:
    own = rows[rows["metric"] == metric]
    if own["mean"].isna().all():
        axes.text(0.5, 0.5, "undefined", ha="center", color="grey", transform=axes.transAxes)
        return
    for sign in (-1, 1) if own["noise_floor"].notna().any() else ():
        edge = own["mean"] + sign * own["noise_floor"]
        axes.plot(own["step"], edge, color="0.35", linewidth=0.4, label="noise floor (±1 s.d.)")
    for prefix, colour, label in SERIES:
        series = rows[rows["metric"] == prefix + metric]
        steps, mean = series["step"], series["mean"]
        if mean.notna().any():
            band = mean - series["ci95"], mean + series["ci95"]
            axes.fill_between(steps, *band, color=colour, alpha=0.25, linewidth=0)
            width, order = (1.0, 2) if prefix else (1.5, 3)
            axes.plot(steps, mean, color=colour, linewidth=width, zorder=order, label=label)
    bottom, top = axes.get_ylim()
    # A control with a handful of nodes has a wild density, which must not flatten the metric.
    if own["mean"].min() >= 0 < own["mean"].max():
        top = min(top, HEADROOM * own["mean"].max())
        axes.set_ylim(max(bottom, -0.04 * top), top)
    if top >= 10_000:
        axes.yaxis.set_major_formatter(_short_numbers())


def _timelines(findings: Findings, probe: str) -> Figure:
    table = findings.aggregate
    rows = table[table["probe"] == probe]
    ranges = signal_rows(rows).groupby("metric", sort=False)["mean"].agg(["min", "max"])
    constant = ranges["min"][ranges["min"] == ranges["max"]]
    metrics = list(ranges.index.drop(constant.index))
    titles = [findings.capability, *metrics] if findings.capability else metrics
    height = math.ceil(len(titles) / PANEL_COLUMNS)
    figure = Figure(figsize=(12, 2.2 * height + 0.8), layout="constrained")
    for index, title in enumerate(titles):
        axes = figure.add_subplot(
            height, PANEL_COLUMNS, index + 1, sharex=next(iter(figure.axes), None)
        )
        if index == 0 and findings.capability:
            scores = table[(table["probe"] == MODEL_PROBE) & (table["metric"] == title)]
            axes.plot(scores["step"], scores["mean"], color="black", linewidth=1.5)
        else:
            _metric_panel(axes, rows, title)
        for rule, event in findings.events.items():
            if event.step is not None:
                colour, style = EVENT_STYLES[rule]
                label = f"{rule} event, step {event.step:,}"
                axes.axvline(event.step, color=colour, linestyle=style, linewidth=1, label=label)
        axes.set_title(title, fontsize=11, loc="left", parse_math=False)
        axes.xaxis.set_major_formatter(_short_numbers())
        axes.set_xlabel("training step" if index >= len(titles) - PANEL_COLUMNS else "")
        tidy(axes)
    entries = {
        label: handle
        for axes in figure.axes
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    labels = sorted(entries, key=lambda label: " event, " in label)
    handles = [entries[label] for label in labels]
    figure.legend(handles, labels, loc="outside lower center", ncols=3, frameon=False)
    heading = f"{table['run'].iloc[0]}: probe {probe}"
    if len(constant):
        values = ", ".join(f"{metric} = {value:.4g}" for metric, value in constant.items())
        heading += f"\nconstant, so not drawn: {values}"
    figure.suptitle(heading, fontsize=11, parse_math=False)
    return figure


def _heatmap(findings: Findings, probe: str) -> Figure:
    rows = findings.leadlag[findings.leadlag["probe"] == probe]
    grid = rows.pivot(index="metric", columns="lag", values="mean_r").loc[rows["metric"].unique()]
    size = min(3.4 + 0.7 * len(grid.columns), 20), 1.4 + 0.33 * len(grid)
    figure = Figure(figsize=size, layout="constrained")
    axes = figure.add_subplot()
    colours = matplotlib.colormaps["RdBu_r"].with_extremes(bad="0.85")
    extent = 0.5, len(grid.columns) + 0.5, len(grid) - 0.5, -0.5
    image = axes.imshow(
        grid.to_numpy(float), colours, vmin=-1, vmax=1, aspect="auto", extent=extent
    )
    if len(grid.columns) <= 24:
        for (row, column), r in np.ndenumerate(grid.to_numpy(float)):
            text, colour = (
                "n/a" if math.isnan(r) else f"{r:+z.2f}",
                "white" if abs(r) > 0.6 else "black",
            )
            axes.text(column + 1, row, text, color=colour, ha="center", va="center", fontsize=9)
    axes.set_yticks(range(len(grid)), grid.index)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    steps = findings.aggregate.loc[findings.aggregate["probe"] == probe, "step"].unique()
    gaps = np.unique(np.diff(steps))
    axes.set_xlabel(f"lag, in checkpoints{f' of {gaps[0]:,} steps' if len(gaps) == 1 else ''}")
    title = (
        f"Probe {probe}: change in each metric against\nthe later change in {findings.capability}"
    )
    axes.set_title(title, fontsize=11, parse_math=False)
    figure.colorbar(image, label="mean correlation over seeds")
    return figure


def draw_figures(findings: Findings) -> dict[str, Figure]:
    """By file name, for each probe that has more than one checkpoint."""
    figures = {}
    for probe, rows in signal_rows(findings.aggregate).groupby("probe", sort=False):
        if rows["step"].nunique() > 1:
            figures[f"{probe}_timelines"] = _timelines(findings, str(probe))
            if findings.capability:
                figures[f"{probe}_leadlag"] = _heatmap(findings, str(probe))
    return figures


def figure_files(figures: dict[str, Figure]) -> dict[str, bytes]:
    """Each figure as PNG and as PDF, with TrueType fonts, which publishers ask for."""
    files = {}
    with matplotlib.rc_context({"pdf.fonttype": 42}):
        for name, figure in figures.items():
            for form in ("png", "pdf"):
                content = io.BytesIO()
                figure.savefig(content, format=form, dpi=150)
                files[f"figures/{name}.{form}"] = content.getvalue()
                # The layout is the slow part, and one pass has settled it.
                figure.set_layout_engine("none")
    return files
