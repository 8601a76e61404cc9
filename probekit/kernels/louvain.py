"""Modularity, and the Louvain method (Blondel et al., 2008) that maximises it.

Compiled libraries take many times longer than the rest of a probe just to build their own copy of
a graph with ten million edges. This works on the neighbour lists that the other metrics use.
"""

import numpy as np

from probekit.kernels import Ints, kernel

from .adjacency import Adjacency

# Sweeps at one level end when one adds less than this to the modularity.
SMALLEST_GAIN = 1e-4
# A table of links pays once a node has this many neighbours for each community that is left.
NEIGHBOURS_PER_COMMUNITY = 8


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
def _renumber(labels: Ints) -> int:
    """From 0, in place and in the same order. Returns how many there are."""
    numbers = np.zeros(len(labels) + 1, np.uint32)
    for label in labels:
        numbers[label + 1] = 1
    for label in range(len(labels)):
        numbers[label + 1] += numbers[label]
    for node in range(len(labels)):
        labels[node] = numbers[labels[node]]
    return int(numbers[-1])


@kernel
def _totals(labels: Ints, degrees: Ints, count: int) -> Ints:
    totals = np.zeros(count, np.int64)
    for node in range(len(labels)):
        totals[labels[node]] += degrees[node]
    return totals


@kernel
def _tell_neighbours(node: int, graph: Adjacency, table: Ints, label: int, change: int) -> None:
    starts, neighbours = graph
    for at in range(np.uint64(starts[node]), np.uint64(starts[node + 1])):
        table[label, neighbours[at]] += change


@kernel
def _move_nodes(graph: Adjacency, weights: Ints, degrees: Ints, order: Ints) -> Ints:
    """From one community a node, moves each node to its best one until little is gained.

    A dense graph soon has few communities. From then on `table` holds each one's links with each
    node, and only a node that moves has its edges read.
    """
    nodes, total = len(degrees), degrees.sum()
    labels, sizes = np.arange(nodes).astype(np.uint32), degrees.copy()
    links, met = np.zeros(nodes, np.int64), np.empty(nodes + 1, np.uint32)
    table, gained = np.zeros((0, nodes), np.int32), np.inf
    while 2 * gained / total > SMALLEST_GAIN:
        gained = 0.0
        is_dense = NEIGHBOURS_PER_COMMUNITY * np.count_nonzero(sizes) * nodes < total
        if is_dense and not len(weights) and not len(table):
            table = np.zeros((_renumber(labels), nodes), np.int32)
            sizes = _totals(labels, degrees, len(table))
            for node in range(nodes):
                _tell_neighbours(node, graph, table, labels[node], 1)
        for node in order:
            count = 0 if len(table) else _add_links(node, graph, weights, labels, links, met, 0)
            for label in range(len(table)):
                links[label], met[count] = table[label, node], label
                count += links[label] > 0
            best, share = labels[node], degrees[node] / total
            sizes[best] -= degrees[node]
            best_score = staying = links[best] - sizes[best] * share
            for index in range(count):
                other = met[index]
                score = links[other] - sizes[other] * share
                if score > best_score:
                    best, best_score = other, score
                links[other] = 0
            if len(table) and best != labels[node]:
                _tell_neighbours(node, graph, table, labels[node], -1)
                _tell_neighbours(node, graph, table, best, 1)
            labels[node] = best
            sizes[best] += degrees[node]
            gained += best_score - staying
    return labels


@kernel
def _merge(graph: Adjacency, weights: Ints, labels: Ints, count: int) -> tuple[Ints, Ints, Ints]:
    """The weighted graph of the `count` communities, without loops."""
    order, places = np.empty(len(labels), np.int64), np.zeros(count + 1, np.int64)
    for label in labels:
        places[label + 1] += 1
    places = np.cumsum(places)
    for node in range(len(labels)):
        order[places[labels[node]]] = node
        places[labels[node]] += 1
    room = min(len(graph.neighbours), count * count)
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
    membership: Ints = np.arange(len(degrees), dtype=np.uint32)
    while True:
        labels = _move_nodes(graph, weights, degrees, random.permutation(len(degrees)))
        if (count := _renumber(labels)) == len(degrees):
            return membership
        membership, degrees = labels[membership], _totals(labels, degrees, count)
        starts, neighbours, weights = _merge(graph, weights, labels, count)
        graph = Adjacency(starts, neighbours)


@kernel
def modularity(graph: Adjacency, labels: Ints) -> float:
    """Newman's Q: the share of edges inside communities, less what the degrees alone would give."""
    starts, neighbours = graph
    inside = 0
    for node in range(len(labels)):
        for other in neighbours[starts[node] : starts[node + 1]]:
            inside += labels[other] == labels[node]
    shares = _totals(labels, starts[1:] - starts[:-1], len(labels)) / len(neighbours)
    return float(inside / len(neighbours) - np.square(shares).sum())
