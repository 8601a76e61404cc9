"""The paper's heatmap of each metric's correlation with the capability, by lag."""

import math

import numpy as np

from probekit.report.figures import Figure, label, name_rows, new_figure
from probekit.report.shown_curves import file_stem, heading_of, signals_by_probe
from probekit.report.wording import papers_line
from probekit.stats.findings import Findings
from probekit.stats.schema import Name

from . import Panel, ReportData, Section, files_beside

MOST_LABELLED_LAGS = 24


def _heatmap(findings: Findings, probe: str, names: list[Name], target: Name) -> Figure:
    import matplotlib

    table = findings.leadlag.pivot(index=["probe", "metric"], columns="lag", values="mean_r")
    grid = table.loc[[tuple(name) for name in names]].to_numpy(float)
    rows, lags = grid.shape
    heading = heading_of(probe)
    title = (
        f"{heading[0].upper()}{heading[1:]}: change in each metric against\n"
        f"the later change in {label(target)}"
    )
    figure = new_figure(min(2.8 + 0.7 * lags, 18), max(1.7 + 0.3 * rows, 2.4), title)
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
    axes.locator_params("x", integer=True, min_n_ticks=1)
    axes.set_xlabel("lag, in checkpoints", fontsize=10)
    axes.tick_params(labelsize=10)
    name_rows(figure, axes, (name.metric for name in names))
    figure.colorbar(image, label="mean correlation", pad=0.02)
    return figure


def _figures(report: ReportData) -> dict[str, Figure]:
    if (findings := report.findings) is None or findings.emergence is None:
        return {}
    return {
        f"{file_stem(probe)}_leadlag": _heatmap(findings, probe, names, findings.emergence.target)
        for probe, names in signals_by_probe(findings).items()
    }


def _section(report: ReportData) -> Section | None:
    if report.findings is None or not (line := papers_line(report.findings)):
        return None
    return Section("Lead and lag", *files_beside(__file__), context={"papers_line": line})


PANEL = Panel(_figures, _section)
