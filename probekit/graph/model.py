"""A co-activation graph, and its export."""

import hashlib
import io
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from probekit.errors import ProbekitError
from probekit.files import PathLike, not_ours, write_atomically
from probekit.kernels import Ints

if TYPE_CHECKING:
    import networkx as nx

# networkx takes over a kilobyte of memory for each edge that it writes.
MAX_GRAPHML_EDGES = 3_000_000
SIGNATURE = b"<!-- probekit sha256 "


def _signed(content: bytes) -> bytes:
    return content + SIGNATURE + hashlib.sha256(content).hexdigest().encode() + b" -->\n"


@dataclass(frozen=True)
class Graph:
    """Undirected and weighted. Node i stands for SAE feature `features[i]`."""

    features: Ints
    edges: sparse.csr_array
    """(nodes, nodes) similarities, above the diagonal only."""
    communities: Ints | None = None
    """Each node's spectral community, if the probe asked for them."""

    def without_isolated(self) -> "Graph":
        linked = np.diff(self.edges.indptr) > 0
        linked[self.edges.indices] = True
        if linked.all():
            return self
        # Isolated rows are empty, so the stored entries stay where they are.
        renumbered = np.cumsum(linked, dtype=np.int32) - np.int32(1)
        starts = self.edges.indptr[np.append(linked, True)]
        arrays = self.edges.data, renumbered[self.edges.indices], starts
        return Graph(self.features[linked], sparse.csr_array(arrays, (len(starts) - 1,) * 2))

    def to_networkx(self) -> "nx.Graph[int]":
        """Nodes are feature numbers, with a `community` where known. Edges have a `weight`."""
        import networkx as nx

        graph: nx.Graph[int] = nx.Graph()
        graph.add_nodes_from(self.features.tolist())
        if self.communities is not None:
            for feature, community in zip(graph, self.communities.tolist(), strict=True):
                graph.nodes[feature]["community"] = community
        edges = self.edges.tocoo()
        columns = self.features[edges.row], self.features[edges.col], edges.data
        graph.add_weighted_edges_from(zip(*(column.tolist() for column in columns), strict=True))
        return graph

    def graphml(self) -> bytes:
        import networkx as nx

        if self.edges.nnz > MAX_GRAPHML_EDGES:
            raise ProbekitError(
                f"GraphML export takes at most {MAX_GRAPHML_EDGES:,} edges, and this graph has "
                f"{self.edges.nnz:,}; turn `graphml` off, or raise the edge threshold"
            )
        content = io.BytesIO()
        nx.write_graphml(self.to_networkx(), content)
        return content.getvalue()

    def to_graphml(self, path: PathLike) -> None:
        """It replaces only a file that it wrote, which ends in a comment with its own hash."""
        file, content = Path(path).expanduser(), self.graphml()
        if os.path.lexists(file):
            old = file.read_bytes()
            if old not in (content, _signed(old.rpartition(SIGNATURE)[0])):
                raise not_ours(file)
        write_atomically(file, _signed(content))
