"""The nine graph metrics, by igraph and by NetworKit."""

import random

import numpy as np


def _metrics(degrees, sizes, clustering, modularity):
    nodes, ends = len(degrees), sum(degrees)
    return {
        "nodes": nodes,
        "edges": ends / 2,
        "density": ends / (nodes * (nodes - 1)),
        "avg_degree": ends / nodes,
        "max_degree": max(degrees),
        "components": len(sizes),
        "largest_component": max(sizes),
        "avg_clustering": clustering,
        "modularity": modularity,
    }


def by_igraph(graph):
    random.seed(0)
    return _metrics(
        graph.degree(),
        graph.connected_components().sizes(),
        graph.transitivity_avglocal_undirected(mode="zero"),
        graph.community_multilevel().modularity,
    )


def by_networkit(graph):
    """On all cores, with the turbo mode that its docs advise where memory allows."""
    import networkit as nk

    components = nk.components.ConnectedComponents(graph).run()
    clustering = nk.centrality.LocalClusteringCoefficient(graph, turbo=True).run().scores()
    communities = nk.community.PLM(graph).run().getPartition()
    return _metrics(
        nk.centrality.DegreeCentrality(graph).run().scores(),
        list(components.getComponentSizes().values()),
        np.mean(clustering),
        nk.community.Modularity().getQuality(communities, graph),
    )
