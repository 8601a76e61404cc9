"""One graph, for a probe with a single checkpoint: its blocks, its degrees and its controls."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

from probekit.graph.adjacency import adjacency_of
from probekit.graph.louvain import louvain
from probekit.graph.model import Graph
from probekit.kernels import Ints

from .style import BLUE, SERIES, tidy

PIXELS = 256
BINS = 40


def _blocks(axes: Axes, graph: Graph, labels: Ints, degrees: Ints) -> None:
    nodes = len(labels)
    rank = np.argsort(np.lexsort((-degrees, labels, -np.bincount(labels)[labels])))
    size = min(PIXELS, nodes)
    pixel, edges = rank * size // nodes, graph.edges.tocoo()
    counts = np.bincount(pixel[edges.row] * size + pixel[edges.col], minlength=size**2).reshape(
        size, -1
    )
    share = (counts + counts.T) / np.outer(np.bincount(pixel), np.bincount(pixel))
    image = axes.imshow(
        share, "Blues", PowerNorm(0.5, 0), extent=(0, nodes, nodes, 0), interpolation="none"
    )
    axes.figure.colorbar(image, label="share of pairs linked", shrink=0.85)
    method = "Louvain" if graph.communities is None else "spectral"
    axes.set(title=f"Edges, by {method} community (first seed)", xlabel="node", ylabel="node")


def _controls(axes: Axes, rows: pd.DataFrame) -> None:
    for prefix, colour, label in SERIES:
        for mean, floor in rows.loc[
            rows["metric"] == f"{prefix}edges", ["mean", "noise_floor"]
        ].to_numpy():
            name = label.replace(" ", "\n") if prefix else "activations"
            bars = axes.bar(name, mean, yerr=None if np.isnan(floor) else floor, color=colour)
            axes.bar_label(bars, [f"{mean:,.0f}"], padding=2)
    axes.margins(y=0.1)
    axes.set(title="Edges beside the controls", ylabel="edges (mean and s.d. over seeds)")


def draw_graph(graph: Graph, probe: str, aggregate: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(13, 4.2), layout="constrained")
    blocks, histogram, controls = figure.subplots(1, 3, width_ratios=(1.3, 1, 1))
    if graph.edges.nnz:
        adjacency = adjacency_of(graph.edges)
        degrees = np.diff(adjacency.starts)
        _blocks(
            blocks,
            graph,
            louvain(adjacency) if graph.communities is None else graph.communities,
            degrees,
        )
        # Whole-number bins, or some would hold one degree more than their neighbours.
        step = int(np.ptp(degrees)) // BINS + 1
        edges = np.arange(degrees.min(), degrees.max() + step + 1, step) - 0.5
        histogram.hist(degrees, edges.tolist(), color=BLUE)
    else:
        blocks.text(0.5, 0.5, "no edges", ha="center", color="grey")
    histogram.set(title="Degrees (first seed)", xlabel="degree", ylabel="nodes")
    _controls(controls, aggregate[aggregate["probe"] == probe])
    tidy(histogram)
    tidy(controls)
    figure.suptitle(f"{aggregate['run'].iloc[0]}: probe {probe}", parse_math=False)
    return figure
