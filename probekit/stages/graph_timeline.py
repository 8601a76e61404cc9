"""A probe's graph through training, as plain data for the page.

Frames are laid out from the last backwards, so the final structure decides the places, and a
feature that is matched with one in the next frame takes that one's place.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse

from probekit.adapter import Run
from probekit.config.selection import Selection
from probekit.execution.cores import cores_for
from probekit.graph.model import Graph
from probekit.kernels import Ints
from probekit.kernels.adjacency import adjacency_of
from probekit.kernels.louvain import louvain
from probekit.report.graph_layout import colours_of, places_of
from probekit.signals.features import match

from .graphs import feature_graph
from .probes import ProbePlan, SaeJob
from .resolve import ResolvedRun
from .top_examples import TopExamples

VERSION = 3
MOST_PROBES, FRAMES, NODES, EDGES, PIXELS = 3, 16, 150, 900, 256
# A graph this large takes seconds to rebuild, so it gets fewer frames.
LARGE_EDGES, LARGE_FRAMES = 1_000_000, 4


class GraphFrame(NamedTuple):
    """What is drawn of one checkpoint's graph."""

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
    if graph.communities is not None:
        return graph.communities, degrees
    return louvain(adjacency) if graph.edges.nnz else np.arange(len(degrees)), degrees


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


def _frame_of(job: SaeJob, device: torch.device, is_only: bool) -> GraphFrame:
    features = feature_graph(job, device)
    graph = features.graph
    labels, degrees = _communities(graph)
    nodes = np.sort(np.argsort(-degrees, kind="stable")[:NODES])
    among = graph.edges[nodes][:, nodes].tocoo()
    kept = np.argsort(-among.data, kind="stable")[:EDGES]
    edges = list(
        zip(*(part[kept].tolist() for part in (among.row, among.col, among.data)), strict=True)
    )
    drawn = graph.features[nodes]
    return GraphFrame(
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


def _timeline(run: Run, jobs: list[SaeJob], device: torch.device) -> dict[str, Any]:
    with cores_for(len(jobs), device) as pool:
        frames = pool.map(lambda job: _frame_of(job, device, len(jobs) == 1), jobs)
    examples, drawn = TopExamples(run, jobs[0]), list[dict[str, Any]]()
    identities = 0
    for frame, following in zip(frames[::-1], [None, *frames[:0:-1]], strict=True):
        comparable = following is not None and len(frame.features) and len(following.features)
        partners = (
            match(frame.codes, following.codes).partners.tolist()
            if following and comparable
            else []
        )
        matched = {node: other for node, other in enumerate(partners) if other >= 0}
        after = drawn[-1] if drawn else {}
        places = places_of(
            len(frame.features),
            frame.edges,
            {node: np.array(after["places"][other]) for node, other in matched.items()},
        )
        by_feature = frame.codes.T.tocsr()
        spans = zip(by_feature.indptr[:-1], by_feature.indptr[1:], strict=True)
        drawn.append(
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
                "colours": colours_of(
                    frame.communities.tolist(),
                    {node: after["colours"][other] for node, other in matched.items()},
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
        "frames": drawn[::-1],
        "texts": examples.texts,
        "outline": frames[0].outline,
    }


def _stored_timeline(
    resolved: ResolvedRun, jobs: Sequence[SaeJob], device: torch.device
) -> dict[str, Any]:
    own = [job for job in jobs if job.seed == jobs[0].seed and not job.is_gaussian]
    is_large = jobs[0].metrics.values(dict[str, float])["edges"] > LARGE_EDGES
    spacing = Selection(count=LARGE_FRAMES if is_large else FRAMES)
    chosen = [own[place] for place in spacing.of(range(len(own)))]
    keys = [(job.step, job.metrics.key) for job in chosen]
    entry = resolved.store.entry("stories", VERSION, keys)
    return entry.values(lambda: _timeline(resolved.run, chosen, device))


def graph_timelines(
    resolved: ResolvedRun, probes: Mapping[str, ProbePlan], device: torch.device
) -> dict[str, dict[str, Any]]:
    """By probe, for its first seed. Of a sweep, only a few probes have one."""
    names = list(probes)[:: max(1, -(-len(probes) // MOST_PROBES))]
    return {name: _stored_timeline(resolved, probes[name].jobs, device) for name in names}
