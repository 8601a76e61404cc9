"""The work behind the store's entries. Each function does only what is not there yet."""

import functools
import math
from collections.abc import Callable
from pathlib import Path

import torch

from probekit.adapter import Run
from probekit.errors import ProbekitError
from probekit.gaussian import write_gaussian_twin
from probekit.graph.build import build_graph, firings_of, shuffled_edge_count
from probekit.graph.metrics import graph_metrics
from probekit.graph.model import Graph
from probekit.plan import Job, Visit
from probekit.sae.model import SAE
from probekit.sae.quality import quality, sparse_codes
from probekit.sae.training import train
from probekit.samples import capture_samples, read_samples
from probekit.stats.settings import SHUFFLE


def visit_checkpoint(run: Run, visit: Visit, on_rows: Callable[[int], None]) -> dict[str, float]:
    """Captures every probe's samples and returns the capabilities. Loads the model at most once."""
    load = functools.cache(lambda: run.load(visit.checkpoint))
    missing = visit.missing
    for name in {sampling.inputs for sampling in missing.values()}:
        requests = {entry: each for entry, each in missing.items() if each.inputs == name}
        capture_samples(load(), run.inputs(name), requests, on_rows)

    def measure() -> dict[str, float]:
        scores = load().capabilities()
        if not all(map(math.isfinite, scores.values())):
            raise ProbekitError("the model's outputs hold NaN or infinite values")
        return scores

    return visit.capabilities.numbers(measure)


def probe_metrics(job: Job, device: torch.device, on_step: Callable[[], None]) -> dict[str, float]:
    """samples -> SAE -> codes -> graph -> metrics."""

    def train_and_save(folder: Path) -> None:
        x = read_samples(job.samples).train
        train(x, job.probe.sae, job.seed, device, on_step).save(folder, job.probe.site)

    def measure() -> dict[str, float]:
        if job.is_gaussian:
            job.samples.ensure(lambda to: write_gaussian_twin(read_samples(job.captured), to))
        sae = SAE.load(job.sae.ensure(train_and_save)).to(device)
        samples, settings = read_samples(job.samples), job.probe.graph
        codes = sparse_codes(sae, samples.train)
        firings = firings_of(codes, settings)
        metrics = graph_metrics(build_graph(firings, settings, job.seed))
        metrics |= quality(sae, codes, samples.held_out)
        if job.shuffles:
            edges = shuffled_edge_count(firings, settings, job.seed)
            share = edges / metrics["edges"] if metrics["edges"] else math.nan
            metrics |= {f"{SHUFFLE}edges": edges, f"{SHUFFLE}share": share}
        return metrics

    return job.metrics.numbers(measure)


def graph_of(job: Job, device: torch.device) -> Graph:
    """Rebuilds a finished job's graph, which is quicker than storing millions of edges."""
    codes = sparse_codes(SAE.load(job.sae.path).to(device), read_samples(job.samples).train)
    return build_graph(firings_of(codes, job.probe.graph), job.probe.graph, job.seed)
