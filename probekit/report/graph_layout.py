"""Where a drawn graph's nodes go, and their colours."""

from collections import Counter
from typing import Any

import networkx as nx
import numpy as np

COLOURS = 7
# Nodes among fixed ones settle sooner than a whole graph.
ITERATIONS, SETTLING_ITERATIONS = 50, 15


def places_of(count: int, edges: list[tuple[int, int, float]], fixed: dict[int, Any]) -> np.ndarray:
    """Within the unit square."""
    graph: nx.Graph[int] = nx.empty_graph(count)
    graph.add_edges_from((a, b) for a, b, _ in edges)
    start = dict(enumerate(np.random.default_rng(0).random((count, 2)))) | fixed
    if len(fixed) < count:
        start = nx.spring_layout(
            graph,
            1.2 / count**0.5,
            start,
            list(fixed) or None,
            seed=0,
            scale=0.47,
            center=(0.5, 0.5),
            method="energy",
            iterations=SETTLING_ITERATIONS if fixed else ITERATIONS,
        )
    places = np.array([start[node] for node in range(count)]).reshape(count, 2)
    if not fixed and count:
        # Springs let a few chains take most of the room, so the places are evened out.
        places = 0.4 * places + 0.6 * (places.argsort(0).argsort(0) + 0.5) / count
    # What springs push out of the square is folded back, to not pile up on its edge.
    places = abs(places) % 2
    folded: np.ndarray = np.minimum(places, 2 - places)
    return folded


def colours_of(communities: list[int], inherited: dict[int, int]) -> list[int]:
    """The largest communities each get one, if possible their members' next. Others get −1."""
    given: dict[int, int] = {}
    largest = [label for label, size in Counter(communities).most_common(COLOURS) if size > 1]
    for label in largest:
        votes = Counter(c for node, c in inherited.items() if communities[node] == label)
        free = [c for c, _ in votes.most_common() if c >= 0 and c not in given.values()]
        given |= {label: free[0]} if free else {}
    for label in largest:
        if label not in given:
            given[label] = min(set(range(COLOURS)) - set(given.values()))
    return [given.get(label, -1) for label in communities]
