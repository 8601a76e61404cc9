"""The nine graph metrics. All ignore weights. One that is undefined is NaN, never zero."""

import math
from typing import Any

import networkx as nx
import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from probekit.kernels.adjacency import adjacency_of, component_sizes, triangles
from probekit.kernels.louvain import louvain, modularity

from .inputs import as_graph
from .model import Graph


def graph_metrics(graph: "Graph | nx.Graph[Any] | ArrayLike | sparse.sparray") -> dict[str, float]:
    """Measures a co-activation graph, a networkx graph or a boolean adjacency array.

    Self-loops never count. An array has a row for every feature, so only its linked rows are
    nodes; a graph keeps the nodes that it lists. `modularity` is that of the Louvain communities.
    A graph with spectral communities also gets `communities` and `spectral_modularity`.
    """
    graph = as_graph(graph)
    nodes, edges = len(graph.features), graph.edges.nnz
    adjacency = adjacency_of(graph.edges)
    degrees, sizes = np.diff(adjacency.starts), component_sizes(adjacency)
    metrics = {
        "nodes": nodes,
        "edges": edges,
        "density": 2 * edges / (nodes * (nodes - 1)) if nodes > 1 else math.nan,
        "avg_degree": 2 * edges / nodes if nodes else math.nan,
        "max_degree": int(degrees.max()) if nodes else math.nan,
        "components": len(sizes),
        "largest_component": int(sizes.max()) if nodes else math.nan,
        "avg_clustering": math.nan,
        "modularity": math.nan,
    }
    if edges:
        # As in networkx, a node with under two neighbours has a clustering of 0.
        possible = np.maximum(degrees * (degrees - 1) // 2, 1)
        metrics["avg_clustering"] = float(np.mean(triangles(adjacency) / possible))
        metrics["modularity"] = modularity(adjacency, louvain(adjacency))
    if graph.communities is not None:
        metrics["communities"] = len(np.unique(graph.communities))
        metrics["spectral_modularity"] = modularity(adjacency, graph.communities)
    return metrics
