"""What is drawn of one checkpoint's graph."""

from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse

from probekit.graph.model import Graph
from probekit.kernels import Ints
from probekit.kernels.adjacency import adjacency_of
from probekit.kernels.louvain import louvain
from probekit.measure.jobs import Job
from probekit.measure.probing import features_of

NODES, EDGES = 150, 900
PIXELS = 256


class Frame(NamedTuple):
    step: int
    total_nodes: int
    total_edges: int
    features: Ints
    degrees: Ints
    communities: Ints
    edges: list[tuple[int, int, float]]
    codes: sparse.csr_array
    """(samples, the features that are drawn)"""
    outline: dict[str, Any] | None


def _communities(graph: Graph) -> tuple[Ints, Ints]:
    """Each node's community and degree."""
    adjacency = adjacency_of(graph.edges)
    degrees = np.diff(adjacency.starts)
    if graph.communities is not None:
        return graph.communities, degrees
    return louvain(adjacency) if graph.edges.nnz else np.arange(len(degrees)), degrees


def _outline(graph: Graph, labels: Ints, degrees: Ints) -> dict[str, Any]:
    """A whole graph in brief: its degrees, and the share of pairs linked, by community."""
    nodes = len(labels)
    method = "Louvain" if graph.communities is None else "spectral"
    if not graph.edges.nnz:
        return {"method": method, "degrees": [], "shares": []}
    rank = np.argsort(np.lexsort((-degrees, labels, -np.bincount(labels)[labels])))
    size = min(PIXELS, nodes)
    pixel, edges = rank * size // nodes, graph.edges.tocoo()
    counts = np.bincount(pixel[edges.row] * size + pixel[edges.col], minlength=size**2).reshape(
        size, -1
    )
    shares = (counts + counts.T) / np.outer(np.bincount(pixel), np.bincount(pixel))
    return {"method": method, "degrees": degrees.tolist(), "shares": shares.round(3).tolist()}


def frame_of(job: Job, device: torch.device, is_only: bool) -> Frame:
    features = features_of(job, device)
    graph = features.graph
    labels, degrees = _communities(graph)
    nodes = np.sort(np.argsort(-degrees, kind="stable")[:NODES])
    among = graph.edges[nodes][:, nodes].tocoo()
    kept = np.argsort(-among.data, kind="stable")[:EDGES]
    edges = list(
        zip(*(part[kept].tolist() for part in (among.row, among.col, among.data)), strict=True)
    )
    drawn = graph.features[nodes]
    return Frame(
        job.step,
        len(degrees),
        graph.edges.nnz,
        drawn,
        degrees[nodes],
        labels[nodes],
        edges,
        features.codes[:, drawn],
        _outline(graph, labels, degrees) if is_only else None,
    )
