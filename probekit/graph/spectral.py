"""Spectral communities, as Kumar and Herlitz use for Pythia."""

import warnings

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

from probekit.kernels import Ints

from .model import Graph


def spectral_communities(graph: Graph, count: int, seed: int) -> Ints | None:
    """A label for each node, from the weighted edges. None if the graph is too small to split."""
    from sklearn.cluster import spectral_clustering

    if len(graph.features) <= count or graph.edges.nnz == 0:
        return None
    affinity = sparse.csr_matrix(graph.edges + graph.edges.T, dtype=np.float64)
    with warnings.catch_warnings(), threadpool_limits(1):
        # Separate components are normal here, and the `components` metric reports them.
        warnings.filterwarnings("ignore", "Graph is not fully connected")
        return np.asarray(spectral_clustering(affinity, n_clusters=count, random_state=seed))
