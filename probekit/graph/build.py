"""From codes to a graph, and to the shuffled graph that shows what firing rates alone give."""

import warnings
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from threadpoolctl import threadpool_limits

from probekit.config.settings import validated
from probekit.kernels import Ints
from probekit.kernels.hypergeometric import random_subsets

from . import cofiring
from .inputs import as_codes
from .model import Graph
from .settings import GraphSettings

VERSION = 1
# A component under this share of an average community is too small to spend an eigenvector on.
SMALL_SHARE = 0.25


class Firings(NamedTuple):
    features: Ints
    """The features that the graph may use."""
    matrix: sparse.csr_array
    """(those features, samples), with a 1 where one fires."""


def _most_varying(codes: sparse.csr_array, count: int) -> Ints:
    """Of (features, samples) codes, in feature order."""
    wide, samples = codes.astype(np.float64), codes.shape[1]
    variance = wide.power(2).sum(axis=1) / samples - (wide.sum(axis=1) / samples) ** 2
    # Rounding can leave a constant feature a variance, so constancy is tested exactly.
    varying = np.flatnonzero(codes.max(axis=1).toarray() != codes.min(axis=1).toarray())
    return np.sort(varying[np.argsort(-variance[varying], kind="stable")[:count]])


def firings_of(codes: sparse.csr_array, settings: GraphSettings) -> Firings:
    """Where (samples, features) codes count as firing."""
    by_feature = codes.T.tocsr()
    features: Ints = np.arange(by_feature.shape[0])
    if settings.most_varying is not None:
        features = _most_varying(by_feature, settings.most_varying)
        by_feature = by_feature[features]
    by_feature.data = (by_feature.data > settings.active_above).astype(np.int32)
    by_feature.eliminate_zeros()
    return Firings(features, by_feature)


def spectral_communities(graph: Graph, count: int, seed: int) -> Ints | None:
    """A label for each node, as Kumar and Herlitz give for Pythia. None if the graph is too small.

    Every separate component takes up one of the `count` communities, so a few stray pairs would
    leave none for the rest. Small components are therefore labelled apart, beyond the count.
    """
    from sklearn.cluster import spectral_clustering

    if len(graph.features) <= count or graph.edges.nnz == 0:
        return None
    affinity = sparse.csr_matrix(graph.edges + graph.edges.T, dtype=np.float64)
    labels = connected_components(affinity)[1]
    large = np.bincount(labels) >= max(2, SMALL_SHARE * len(labels) / count)
    nodes = np.flatnonzero(large[labels])
    if large.sum() < count < len(nodes):
        labels += count
        with warnings.catch_warnings(), threadpool_limits(1):
            warnings.filterwarnings("ignore", "Graph is not fully connected")
            inside = affinity[nodes][:, nodes]
            labels[nodes] = spectral_clustering(inside, n_clusters=count, random_state=seed)
    return np.unique(labels, return_inverse=True)[1]


def build_graph(firings: Firings, settings: GraphSettings, seed: int = 0) -> Graph:
    graph = Graph(firings.features, cofiring.edges(firings.matrix, settings.rule))
    if settings.drop_isolated:
        graph = graph.without_isolated()
    if settings.communities is not None:
        graph = replace(graph, communities=spectral_communities(graph, settings.communities, seed))
    return graph


def shuffled_edge_count(firings: Firings, settings: GraphSettings, seed: int) -> int:
    """The edges left when each feature fires as often, but on samples drawn at random."""
    matrix = firings.matrix
    draws = np.random.default_rng(seed).random(matrix.nnz)
    samples = random_subsets(matrix.indptr, matrix.shape[1], draws)
    shuffled = sparse.csr_array((matrix.data, samples, matrix.indptr), matrix.shape)
    return cofiring.edges(shuffled, settings.rule).nnz


def coactivation_graph(
    codes: torch.Tensor | ArrayLike | sparse.sparray, **settings: object
) -> Graph:
    """The graph of (samples, features) codes, dense or sparse, under the chance-corrected rule.

    Keywords are those of a probe's `graph` block, such as `rule={"kind": "cosine"}`.
    """
    chosen = validated(GraphSettings, settings, "coactivation_graph")
    return build_graph(firings_of(as_codes(codes), chosen), chosen)
