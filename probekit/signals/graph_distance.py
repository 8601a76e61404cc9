"""The Jaccard distance between the edges of consecutive graphs, once features are matched."""

import math

import numpy as np

from probekit.graph.model import Graph
from probekit.kernels import Ints

from .features import Features, Neighbours


def _edge_numbers(graph: Graph, names: Ints, count: int) -> Ints:
    """One number for each edge whose ends both have a name."""
    edges = graph.edges.tocoo()
    low, high = np.sort(names[graph.features[np.array([edges.row, edges.col])]], axis=0)
    numbers: Ints = (low * count + high)[low >= 0]
    return numbers


def measure(features: Features, neighbours: Neighbours) -> dict[str, float]:
    def compare(other: Features) -> dict[str, float]:
        count = other.sae.features
        own = _edge_numbers(features.graph, features.matched_with(other).partners, count)
        theirs = _edge_numbers(other.graph, np.arange(count), count)
        shared = len(np.intersect1d(own, theirs, assume_unique=True))
        either = features.graph.edges.nnz + other.graph.edges.nnz - shared
        return {"graph_distance": 1 - shared / either if either else math.nan}

    return neighbours.compared(compare)
