"""A probe's graph through training, as plain data for the page: what to draw, where, and examples.

Frames are laid out from the last backwards, so the final structure decides the places, and a
feature that is matched with one in the next frame takes that one's place.
"""

import base64
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
import torch
from scipy import sparse

from probekit.adapter import Run
from probekit.graph.adjacency import adjacency_of
from probekit.graph.louvain import louvain
from probekit.graph.model import Graph
from probekit.jobs import Job
from probekit.kernels import Ints, cores_for
from probekit.probing import features_of
from probekit.report.privacy import scrubbed_pieces
from probekit.samples import origins
from probekit.selection import Selection
from probekit.signals.features import match
from probekit.store import Store

VERSION = 3
FRAMES, NODES, EDGES = 16, 150, 900
# A graph this large takes seconds to rebuild, so it gets fewer frames.
LARGE_EDGES, LARGE_FRAMES = 1_000_000, 4
COLOURS = 7
TEXTS, CELLS = 5, 300
TOKENS_BEFORE, TOKENS_AFTER = 12, 4
PIXELS = 256
# Nodes among fixed ones settle sooner than a whole graph.
ITERATIONS, SETTLING_ITERATIONS = 50, 15


class Frame(NamedTuple):
    step: int
    total_nodes: int
    total_edges: int
    features: Ints
    degrees: Ints
    communities: Ints
    edges: list[tuple[int, int, float]]
    codes: sparse.csr_array
    """(samples, the features that are drawn)"""
    outline: dict[str, Any] | None


def _communities(graph: Graph) -> tuple[Ints, Ints]:
    """Each node's community and degree."""
    adjacency = adjacency_of(graph.edges)
    degrees = np.diff(adjacency.starts)
    if graph.communities is not None or not graph.edges.nnz:
        return (
            np.arange(len(degrees)) if graph.communities is None else graph.communities
        ), degrees
    return louvain(adjacency), degrees


def _frame(job: Job, device: torch.device, is_only: bool) -> Frame:
    features = features_of(job, device)
    graph = features.graph
    labels, degrees = _communities(graph)
    nodes = np.sort(np.argsort(-degrees, kind="stable")[:NODES])
    among = graph.edges[nodes][:, nodes].tocoo()
    kept = np.argsort(-among.data, kind="stable")[:EDGES]
    edges = list(
        zip(*(part[kept].tolist() for part in (among.row, among.col, among.data)), strict=True)
    )
    drawn = graph.features[nodes]
    return Frame(
        job.step,
        len(degrees),
        graph.edges.nnz,
        drawn,
        degrees[nodes],
        labels[nodes],
        edges,
        features.codes[:, drawn],
        _outline(graph, labels, degrees) if is_only else None,
    )


def _places(frame: Frame, fixed: dict[int, Any]) -> np.ndarray:
    """Within the unit square."""
    count = len(frame.features)
    graph: nx.Graph[int] = nx.empty_graph(count)
    graph.add_edges_from((a, b) for a, b, _ in frame.edges)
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


def _colours(frame: Frame, inherited: dict[int, int]) -> list[int]:
    """The largest communities each get one, if possible their members' next. Others get −1."""
    given: dict[int, int] = {}
    largest = [
        label
        for label, size in Counter(frame.communities.tolist()).most_common(COLOURS)
        if size > 1
    ]
    for label in largest:
        votes = Counter(c for node, c in inherited.items() if frame.communities[node] == label)
        free = [c for c, _ in votes.most_common() if c >= 0 and c not in given.values()]
        given |= {label: free[0]} if free else {}
    for label in largest:
        if label not in given:
            given[label] = min(set(range(COLOURS)) - set(given.values()))
    return [given.get(label, -1) for label in frame.communities.tolist()]


class Examples:
    """Each feature's strongest samples: cells of a grid, pieces of text, or inputs' numbers."""

    def __init__(self, run: Run, job: Job) -> None:
        self.run, self.inputs = run, run.inputs(job.probe.inputs)
        self.origins = origins(
            self.inputs, job.probe, run.positions(job.site), job.samples.without or ()
        )
        self.cells = run.cells(self.inputs)
        self.kind = (
            "grid"
            if self.cells is not None
            else "text"
            if run.has_sinks and run.tokenizer
            else "input"
        )
        self.texts: dict[str, list[str]] = {}

    def _text(self, row: int) -> list[str]:
        sequence, position = self.origins[row].tolist()
        tokens = self.inputs.tokens[sequence].tolist()
        start = max(0, position - TOKENS_BEFORE)
        # Decoding each longer piece keeps the spaces that tokens have only beside others.
        ends = start, position, position + 1, position + 1 + TOKENS_AFTER
        whole = self.run.tokenizer.decode(tokens)
        cuts = [0, *(len(self.run.tokenizer.decode(tokens[:end])) for end in ends), len(whole)]
        # Secrets are hidden before the cut, which might leave too little of one to be known.
        return scrubbed_pieces([whole[a:b] for a, b in pairwise(cuts)])[1:-1]

    def of(self, rows: Ints, codes: np.ndarray) -> Any:
        top = np.argsort(-codes, kind="stable")[: CELLS if self.kind == "grid" else TEXTS]
        rows, codes = rows[top], codes[top]
        if self.cells is not None:
            strengths = np.ceil(255 * codes / codes.max(initial=1e-30))
            packed = np.column_stack([self.cells.numpy()[self.origins[rows, 0]], strengths])
            return base64.b64encode(
                packed.astype(np.uint8 if self.cells.max() < 256 else "<u2").tobytes()
            ).decode()
        if self.kind == "text":
            self.texts |= {
                str(row): self._text(row) for row in rows.tolist() if str(row) not in self.texts
            }
        named = rows if self.kind == "text" else self.origins[rows, 0]
        return [
            [row, float(f"{code:.3g}")] for row, code in zip(named.tolist(), codes, strict=True)
        ]


def _outline(graph: Graph, labels: Ints, degrees: Ints) -> dict[str, Any]:
    """A whole graph in brief: its degrees, and the share of pairs linked, by community."""
    nodes = len(labels)
    method = "Louvain" if graph.communities is None else "spectral"
    if not graph.edges.nnz:
        return {"method": method, "degrees": [], "shares": []}
    rank = np.argsort(np.lexsort((-degrees, labels, -np.bincount(labels)[labels])))
    size = min(PIXELS, nodes)
    pixel, edges = rank * size // nodes, graph.edges.tocoo()
    counts = np.bincount(pixel[edges.row] * size + pixel[edges.col], minlength=size**2).reshape(
        size, -1
    )
    shares = (counts + counts.T) / np.outer(np.bincount(pixel), np.bincount(pixel))
    return {"method": method, "degrees": degrees.tolist(), "shares": shares.round(3).tolist()}


def _told(run: Run, jobs: list[Job], device: torch.device) -> dict[str, Any]:
    with cores_for(len(jobs), device) as lent:
        frames = lent.map(lambda job: _frame(job, device, len(jobs) == 1), jobs)
    examples, told = Examples(run, jobs[0]), list[dict[str, Any]]()
    identities = 0
    for frame, following in zip(frames[::-1], [None, *frames[:0:-1]], strict=True):
        comparable = following is not None and len(frame.features) and len(following.features)
        partners = (
            match(frame.codes, following.codes).partners.tolist()
            if following and comparable
            else []
        )
        matched = {node: other for node, other in enumerate(partners) if other >= 0}
        after = told[-1] if told else {}
        places = _places(
            frame, {node: np.array(after["places"][other]) for node, other in matched.items()}
        )
        by_feature = frame.codes.T.tocsr()
        spans = zip(by_feature.indptr[:-1], by_feature.indptr[1:], strict=True)
        told.append(
            {
                "step": frame.step,
                "total_nodes": frame.total_nodes,
                "total_edges": frame.total_edges,
                "features": frame.features.tolist(),
                "identities": [
                    after["identities"][matched[n]] if n in matched else identities + n
                    for n in range(len(places))
                ],
                "degrees": frame.degrees.tolist(),
                "firings": np.diff(by_feature.indptr).tolist(),
                "places": places.round(3).tolist(),
                "colours": _colours(
                    frame, {node: after["colours"][other] for node, other in matched.items()}
                ),
                "edges": [[a, b, round(weight, 2)] for a, b, weight in frame.edges],
                "examples": [
                    examples.of(by_feature.indices[a:b], by_feature.data[a:b]) for a, b in spans
                ],
            }
        )
        identities += len(places)
    return {
        "site": jobs[0].site,
        "seed": jobs[0].seed,
        "samples": frames[0].codes.shape[0],
        "kind": examples.kind,
        "side": None if examples.cells is None else int(examples.cells.max()) + 1,
        "frames": told[::-1],
        "texts": examples.texts,
        "outline": frames[0].outline,
    }


def story_of(run: Run, jobs: Sequence[Job], store: Store, device: torch.device) -> dict[str, Any]:
    """For the first seed of one probe's finished jobs."""
    own = {job.step: job for job in jobs if job.seed == jobs[0].seed and not job.is_gaussian}
    is_large = jobs[0].metrics.values(dict[str, float])["edges"] > LARGE_EDGES
    ordered = list(own.values())
    chosen = [
        ordered[i]
        for i in Selection(count=LARGE_FRAMES if is_large else FRAMES).of(range(len(own)))
    ]
    entry = store.entry("stories", VERSION, [(job.step, job.metrics.key) for job in chosen])
    return entry.values(lambda: _told(run, chosen, device))
