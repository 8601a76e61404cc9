"""All nine graph metrics against igraph and NetworKit. Each starts from its own graph, built."""

import math

import igraph
import networkit
import numpy as np

import probekit

from .peer_graphs import by_igraph, by_networkit
from .timing import Comparison, timed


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
    """With the faster of the two."""
    edges, nodes = graph.edges.tocoo(), len(graph.features)
    ends = edges.row.astype(np.uint64), edges.col.astype(np.uint64)
    in_igraph, in_networkit = igraph.Graph(nodes, np.column_stack(ends)), networkit.Graph(nodes)
    in_networkit.addEdges(ends)
    probekit.graph_metrics(graph)
    our_seconds, ours = timed(lambda: probekit.graph_metrics(graph), max(3, repeats))
    peers = {
        "igraph": timed(lambda: by_igraph(in_igraph), repeats),
        "NetworKit": timed(lambda: by_networkit(in_networkit), repeats),
    }
    peer = min(peers, key=lambda peer: peers[peer][0])
    peer_seconds, theirs = peers[peer]
    quality = f"modularity {ours.pop('modularity'):.4f}, {theirs.pop('modularity'):.4f}"
    np.testing.assert_allclose(list(ours.values()), list(theirs.values()))
    work = f"Nine metrics, {name}: {ours['nodes']:,} nodes, {ours['edges']:,} edges"
    return Comparison(work, peer, our_seconds, peer_seconds, f"{quality}; the rest equal")


def comparisons():
    yield compare("sparse", sparse_graph(512), 21)
    yield compare("sparse", sparse_graph(8192), 5)
    yield compare("sparse", sparse_graph(32768), 1)
    yield compare("dense", dense_graph(1500), 3)
    yield compare("dense", dense_graph(4500), 1)
