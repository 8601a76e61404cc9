"""An unweighted graph as neighbour lists, and the walks over it: components and triangles."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from probekit.execution.cores import cores, spans
from probekit.kernels import Ints, kernel

from .bitsets import Bits, pack, shared

# The cost of following one neighbour, in popcounts.
NEIGHBOUR_COST = 2
PIECE_NODES = 512
BLOCK_NODES = 32


class Adjacency(NamedTuple):
    """Node i's neighbours are `neighbours[starts[i]:starts[i + 1]]`, the earlier nodes first."""

    starts: Ints
    neighbours: Ints


@kernel
def _mirror(upper_starts: Ints, upper: Ints) -> tuple[Ints, Ints]:
    nodes = len(upper_starts) - 1
    starts = np.zeros(nodes + 1, np.int64)
    for at in range(len(upper)):
        starts[np.uint64(upper[at] + 1)] += 1
    starts = np.cumsum(starts) + upper_starts
    ends, neighbours = starts[:-1].astype(np.uint64), np.empty(starts[-1], np.uint32)
    for node in range(nodes):
        end = ends[node]
        for at in range(upper_starts[node], upper_starts[node + 1]):
            other = np.uint32(upper[at])
            neighbours[end], neighbours[ends[other]] = other, node
            end += np.uint64(1)
            ends[other] += np.uint64(1)
    return starts, neighbours


def adjacency_of(upper: sparse.csr_array) -> Adjacency:
    """From the edges above the diagonal."""
    return Adjacency(*_mirror(upper.indptr, upper.indices))


@kernel
def component_sizes(graph: Adjacency) -> Ints:
    starts, neighbours = graph
    nodes = len(starts) - 1
    seen, queue = np.zeros(nodes, np.bool_), np.empty(nodes, np.uint32)
    sizes, count, head, tail = np.empty(nodes, np.int64), 0, 0, 0
    for root in range(nodes):
        if seen[root]:
            continue
        seen[root], queue[tail], first, tail = True, root, tail, tail + 1
        while head < tail:
            for other in neighbours[starts[queue[head]] : starts[queue[head] + 1]]:
                if not seen[other]:
                    seen[other], queue[tail], tail = True, other, tail + 1
            head += 1
        sizes[count], count = tail - first, count + 1
    return sizes[:count]


@kernel
def _triangles_by_bits(bits: Bits, first: int, stop: int) -> Ints:
    """Twice each node's triangles, over the edges whose earlier end is in the span."""
    doubled = np.zeros(len(bits), np.int64)
    # A block of rows stays in the cache while all later rows stream past it.
    for block in range(first, stop, BLOCK_NODES):
        for b in range(block + 1, len(bits)):
            for a in range(block, min(block + BLOCK_NODES, stop, b)):
                if bits[b, a >> 6] >> np.uint64(a & 63) & np.uint64(1):
                    common = shared(bits, a, b)
                    doubled[a] += common
                    doubled[b] += common
    return doubled


@kernel
def _triangles_by_lists(graph: Adjacency) -> Ints:
    """Edges point to the end of higher degree, so each triangle is met once, and hubs are cheap."""
    starts, neighbours = graph
    nodes = len(starts) - 1
    rank = np.diff(starts) * nodes + np.arange(nodes)
    out_starts, out = np.zeros(nodes + 1, np.int64), np.empty(len(neighbours) // 2 + 1, np.uint32)
    for node in range(nodes):
        end = out_starts[node]
        for at in range(starts[node], starts[node + 1]):
            out[end] = neighbours[at]
            end += rank[neighbours[at]] > rank[node]
        out_starts[node + 1] = end
    triangles, marked_by = np.zeros(nodes, np.int64), np.full(nodes, -1, np.int32)
    for a in range(nodes):
        for at in range(out_starts[a], out_starts[a + 1]):
            marked_by[out[at]] = a
        for at in range(out_starts[a], out_starts[a + 1]):
            b, found = out[at], 0
            for onward in range(out_starts[b], out_starts[b + 1]):
                closes = marked_by[out[onward]] == a
                triangles[out[onward]] += closes
                found += closes
            triangles[a] += found
            triangles[b] += found
    return triangles


def triangles(graph: Adjacency) -> Ints:
    """The number of triangles at each node."""
    nodes, edges = len(graph.starts) - 1, len(graph.neighbours) / 2
    if NEIGHBOUR_COST * edges * edges / nodes < edges * nodes / 64 + nodes**2:
        return _triangles_by_lists(graph)
    bits = pack(graph.starts, graph.neighbours, nodes)
    with cores() as pool:
        pieces = spans(nodes, PIECE_NODES)
        parts = pool.map(lambda rows: _triangles_by_bits(bits, rows.start, rows.stop), pieces)
    doubled: Ints = np.sum(parts, axis=0)
    return doubled // 2
