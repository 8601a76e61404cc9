"""Features and their edges, followed from one checkpoint to the next."""

import math

import numpy as np

from probekit.graph.model import Graph
from probekit.kernels import Ints

from . import Signal
from .features import FeatureGraph, Features, Neighbours


def turnover(features: Features, neighbours: Neighbours[Features]) -> dict[str, float]:
    """`births` is the share of living features with no match before, `deaths` the share of those
    then living with no match now, and `drift` one less the mean cosine of the matches."""

    def compare(other: Features) -> dict[str, float]:
        matches = features.matched_with(other).similarities
        now, then = features.alive.sum(), other.alive.sum()
        return {
            "births": float(1 - len(matches) / now) if now else math.nan,
            "deaths": float(1 - len(matches) / then) if then else math.nan,
            "drift": float(1 - matches.mean()) if len(matches) else math.nan,
        }

    return neighbours.compared(compare)


def _edge_numbers(graph: Graph, names: Ints, count: int) -> Ints:
    """One number for each edge whose ends both have a name."""
    edges = graph.edges.tocoo()
    low, high = np.sort(names[graph.features[np.array([edges.row, edges.col])]], axis=0)
    numbers: Ints = (low * count + high)[low >= 0]
    return numbers


def graph_distance(
    features: FeatureGraph, neighbours: Neighbours[FeatureGraph]
) -> dict[str, float]:
    """The Jaccard distance between consecutive graphs' edges, once features are matched."""

    def compare(other: FeatureGraph) -> dict[str, float]:
        count = other.sae.features
        own = _edge_numbers(features.graph, features.matched_with(other).partners, count)
        theirs = _edge_numbers(other.graph, np.arange(count), count)
        shared = len(np.intersect1d(own, theirs, assume_unique=True))
        either = features.graph.edges.nnz + other.graph.edges.nnz - shared
        return {"graph_distance": 1 - shared / either if either else math.nan}

    return neighbours.compared(compare)


SIGNALS = [
    Signal("graph_distance", graph_distance, reads="graph", compares=True),
    Signal("turnover", turnover, reads="features", compares=True),
]
