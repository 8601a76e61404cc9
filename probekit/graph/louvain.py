"""Modularity, and the Louvain method (Blondel et al., 2008) that maximises it.

Compiled libraries take many times longer than the rest of a probe just to build their own copy of
a graph with ten million edges. This works on the neighbour lists that the other metrics use.
"""

import numpy as np

from probekit.kernels import Ints, kernel

from .adjacency import Adjacency

# Sweeps at one level end when one adds less than this to the modularity.
SMALLEST_GAIN = 1e-4


@kernel
def _add_links(
    node: int, graph: Adjacency, weights: Ints, labels: Ints, links: Ints, met: Ints, count: int
) -> int:
    """Adds `node`'s edges to `links`, by community, and lists new ones after the `count` in `met`.

    The input graph is unweighted, which empty `weights` stands for.
    """
    starts, neighbours = graph
    weighted = len(weights) > 0
    for at in range(np.uint64(starts[node]), np.uint64(starts[node + 1])):
        label = labels[neighbours[at]]
        met[np.uint64(count)] = label
        count += links[label] == 0
        links[label] += weights[at] if weighted else 1
    return count


@kernel
def _move_nodes(graph: Adjacency, weights: Ints, degrees: Ints, order: Ints) -> Ints:
    """From one community a node, moves each node to its best one until little is gained."""
    nodes, total = len(degrees), degrees.sum()
    labels, sizes = np.arange(nodes).astype(np.uint32), degrees.copy()
    links, met = np.zeros(nodes, np.int64), np.empty(nodes + 1, np.uint32)
    gained = np.inf
    while 2 * gained / total > SMALLEST_GAIN:
        gained = 0.0
        for node in order:
            count = _add_links(node, graph, weights, labels, links, met, 0)
            best, share = labels[node], degrees[node] / total
            sizes[best] -= degrees[node]
            best_score = staying = links[best] - sizes[best] * share
            for index in range(count):
                label = met[index]
                score = links[label] - sizes[label] * share
                if score > best_score:
                    best, best_score = label, score
                links[label] = 0
            labels[node] = best
            sizes[best] += degrees[node]
            gained += best_score - staying
    return labels


@kernel
def _merge(graph: Adjacency, weights: Ints, labels: Ints, order: Ints) -> tuple[Ints, Ints, Ints]:
    """The weighted graph of communities, without loops. `order` lists the nodes by community."""
    count = labels[order[-1]] + 1
    room = min(len(graph.neighbours), np.int64(count) * count)
    starts, end = np.zeros(count + 1, np.int64), 0
    neighbours, merged = np.empty(room, np.uint32), np.empty(room, np.int64)
    links, met, found = np.zeros(count, np.int64), np.empty(count + 1, np.uint32), 0
    for position in range(len(order)):
        label = labels[order[position]]
        found = _add_links(order[position], graph, weights, labels, links, met, found)
        if position + 1 == len(order) or labels[order[position + 1]] != label:
            for other in met[:found]:
                if other != label:
                    neighbours[end], merged[end], end = other, links[other], end + 1
                links[other] = 0
            starts[label + 1], found = end, 0
    return starts, neighbours[:end], merged[:end]


def louvain(graph: Adjacency) -> Ints:
    """A community for each node of a graph that has edges. The same graph gives the same answer."""
    random = np.random.default_rng(0)
    degrees = np.diff(graph.starts)
    weights: Ints = np.empty(0, np.int64)
    membership = np.arange(len(degrees), dtype=np.uint32)
    while True:
        moved = _move_nodes(graph, weights, degrees, random.permutation(len(degrees)))
        labels = np.unique(moved, return_inverse=True)[1].astype(np.uint32)
        if labels.max() + 1 == len(degrees):
            return membership
        membership = labels[membership]
        starts, neighbours, weights = _merge(
            graph, weights, labels, np.argsort(labels, stable=True)
        )
        graph, degrees = (
            Adjacency(starts, neighbours),
            np.bincount(labels, degrees).astype(np.int64),
        )


@kernel
def _ends_inside(graph: Adjacency, labels: Ints) -> int:
    count = 0
    for node in range(len(labels)):
        for other in graph.neighbours[graph.starts[node] : graph.starts[node + 1]]:
            count += labels[other] == labels[node]
    return count


def modularity(graph: Adjacency, labels: Ints) -> float:
    """Newman's Q: the share of edges inside communities, less what the degrees alone would give."""
    ends = len(graph.neighbours)
    shares = np.bincount(labels, np.diff(graph.starts)) / ends
    return float(_ends_inside(graph, labels.astype(np.uint32)) / ends - np.square(shares).sum())
