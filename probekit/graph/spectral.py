"""Spectral communities, as Kumar and Herlitz use for Pythia."""

import warnings

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from threadpoolctl import threadpool_limits

from probekit.kernels import Ints

from .model import Graph

# A component under this share of an average community is too small to spend an eigenvector on.
SMALL_SHARE = 0.25


def spectral_communities(graph: Graph, count: int, seed: int) -> Ints | None:
    """A label for each node, from the weighted edges. None if the graph is too small to split.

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
