"""Joins a probe's frames into its story.

Frames are laid out from the last backwards, so the final structure decides the places, and a
feature that is matched with one in the next frame takes that one's place.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from probekit.adapter import Run
from probekit.config.selection import Selection
from probekit.execution.cores import cores_for
from probekit.measure.jobs import Job
from probekit.report.graph_layout import colours_of, places_of
from probekit.signals.features import match
from probekit.store import Store

from .examples import Examples
from .frames import frame_of

VERSION = 3
FRAMES = 16
# A graph this large takes seconds to rebuild, so it gets fewer frames.
LARGE_EDGES, LARGE_FRAMES = 1_000_000, 4


def _told(run: Run, jobs: list[Job], device: torch.device) -> dict[str, Any]:
    with cores_for(len(jobs), device) as lent:
        frames = lent.map(lambda job: frame_of(job, device, len(jobs) == 1), jobs)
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
        places = places_of(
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
                "colours": colours_of(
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
