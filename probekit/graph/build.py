"""From codes to a graph, and to the shuffled graph that shows what firing rates alone give."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import sparse

from probekit.config.settings import validated
from probekit.kernels import Ints, kernel

from . import cofiring
from .inputs import as_codes
from .model import Graph
from .rules.pairs import Numbers
from .settings import GraphSettings
from .spectral import spectral_communities

VERSION = 1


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


def build_graph(firings: Firings, settings: GraphSettings, seed: int = 0) -> Graph:
    graph = Graph(firings.features, cofiring.edges(firings.matrix, settings.rule))
    if settings.drop_isolated:
        graph = graph.without_isolated()
    if settings.communities is not None:
        graph = replace(graph, communities=spectral_communities(graph, settings.communities, seed))
    return graph


@kernel
def _random_subsets(starts: Ints, samples: int, draws: Numbers) -> Ints:
    """For each CSR row, as many distinct samples as it has, by a partial Fisher-Yates shuffle."""
    pool, chosen = np.arange(samples).astype(np.int32), np.empty(len(draws), np.int32)
    for row in range(len(starts) - 1):
        for taken in range(starts[row + 1] - starts[row]):
            pick = taken + int(draws[starts[row] + taken] * (samples - taken))
            pool[taken], pool[pick] = pool[pick], pool[taken]
            chosen[starts[row] + taken] = pool[taken]
    return chosen


def shuffled_edge_count(firings: Firings, settings: GraphSettings, seed: int) -> int:
    """The edges left when each feature fires as often, but on samples drawn at random."""
    matrix = firings.matrix
    draws = np.random.default_rng(seed).random(matrix.nnz)
    samples = _random_subsets(matrix.indptr, matrix.shape[1], draws)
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
