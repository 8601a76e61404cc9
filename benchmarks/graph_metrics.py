"""All nine graph metrics against igraph. Each side starts from its own graph, already built."""

import math
import random

import igraph
import numpy as np

import probekit

from .timing import Comparison, timed


def by_igraph(graph):
    random.seed(0)
    degrees, sizes = graph.degree(), graph.connected_components().sizes()
    return {
        "nodes": graph.vcount(),
        "edges": graph.ecount(),
        "density": graph.density(),
        "avg_degree": np.mean(degrees),
        "max_degree": max(degrees),
        "components": len(sizes),
        "largest_component": max(sizes),
        "avg_clustering": graph.transitivity_avglocal_undirected(mode="zero"),
        "modularity": graph.community_multilevel().modularity,
    }


def scores(samples, features, rank):
    random = np.random.default_rng(0)
    shapes = (samples, rank), (rank, features)
    left, right = (random.standard_normal(shape, np.float32) for shape in shapes)
    return left @ right / math.sqrt(rank)


def dense_graph(features):
    """Busy ReLU features under the paper's rule."""
    codes = scores(1000, features, 128) + np.random.default_rng(1).normal(-0.45, 0.3, features)
    return probekit.coactivation_graph(codes > 0, rule={"kind": "cosine"})


def sparse_graph(features):
    """Rare features of low-rank samples under the default rule."""
    return probekit.coactivation_graph(scores(8000, features, 16) > 2.8)


def compare(name, graph, repeats):
    edges = graph.edges.tocoo()
    peer = igraph.Graph(len(graph.features), np.column_stack([edges.row, edges.col]))
    probekit.graph_metrics(graph)
    our_seconds, ours = timed(lambda: probekit.graph_metrics(graph), max(3, repeats))
    peer_seconds, theirs = timed(lambda: by_igraph(peer), repeats)
    quality = f"modularity {ours.pop('modularity'):.4f}, {theirs.pop('modularity'):.4f}"
    np.testing.assert_allclose(list(ours.values()), list(theirs.values()))
    work = f"Nine metrics, {name}: {ours['nodes']:,} nodes, {ours['edges']:,} edges"
    return Comparison(work, "igraph", our_seconds, peer_seconds, f"{quality}; the rest equal")


def comparisons():
    yield compare("sparse", sparse_graph(512), 21)
    yield compare("sparse", sparse_graph(8192), 5)
    yield compare("dense", dense_graph(6400), 1)
