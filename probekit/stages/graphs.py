"""From each SAE to its codes, their graph, and the metrics of both.

Only the metrics are stored, since rebuilding a graph is quicker than reading millions of edges.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import torch

from probekit.errors import ProbekitError, at, suggestion
from probekit.execution.cores import CPU, cores_for
from probekit.execution.executor import Executor
from probekit.graph.build import build_graph, firings_of, shuffled_edge_count
from probekit.graph.metrics import graph_metrics
from probekit.graph.model import Graph
from probekit.sae.model import Autoencoder
from probekit.sae.quality import quality, sparse_codes
from probekit.signals.features import FeatureGraph, Features
from probekit.stats.schema import SHUFFLE

from .probes import Row, SaeJob, by_checkpoint, by_probe
from .saes import load_sae


def encode(job: SaeJob, device: torch.device) -> Features:
    sae, stored = load_sae(job, device), job.gradients
    gradients = None if stored is None else lambda: stored.read().train
    return Features(sae, sparse_codes(sae, job.samples.read().train), gradients)


def feature_graph(job: SaeJob, device: torch.device) -> FeatureGraph:
    features, settings = encode(job, device), job.settings.graph
    graph = build_graph(firings_of(features.codes, settings), settings, job.seed)
    return FeatureGraph(features.sae, features.codes, features.gradients, graph)


def _metrics(job: SaeJob, device: torch.device) -> dict[str, float]:
    features, settings = encode(job, device), job.settings.graph
    firings = firings_of(features.codes, settings)
    metrics = graph_metrics(build_graph(firings, settings, job.seed))
    metrics |= quality(features.sae, features.codes, job.samples.read().held_out)
    if job.shuffles:
        edges = shuffled_edge_count(firings, settings, job.seed)
        share = edges / metrics["edges"] if metrics["edges"] else math.nan
        metrics |= {f"{SHUFFLE}edges": edges, f"{SHUFFLE}share": share}
    return metrics


def _stored_metrics(job: SaeJob, device: torch.device) -> dict[str, float]:
    with at(job.place):
        return job.metrics.values(lambda: _metrics(job, device))


def _measure_probe(jobs: list[SaeJob], executor: Executor) -> None:
    def measure(job: SaeJob) -> None:
        _stored_metrics(job, executor.device)
        bar.advance()

    with (
        cores_for(len(jobs), executor.device) as cores,
        executor.progress.bar(f"Graphs of {jobs[0].probe}", len(jobs)) as bar,
    ):
        cores.map(measure, jobs)


def _measure(checkpoints: Sequence[list[SaeJob]], executor: Executor) -> None:
    for jobs in by_probe(checkpoints):
        _measure_probe(jobs, executor)


def measure_graphs(jobs: Sequence[SaeJob], executor: Executor) -> list[Row]:
    todo = by_checkpoint(job for job in jobs if not job.metrics.done)
    executor.run(_measure, todo, "Measuring graphs")
    return [
        row for job in jobs for row in job.rows(_stored_metrics(job, executor.device), job.seed)
    ]


@dataclass(frozen=True)
class SaeIndex:
    """A finished recipe's SAEs, and their graphs."""

    jobs: dict[str, dict[str, list[SaeJob]]]
    """By run and probe."""
    device: torch.device

    def _job(self, probe: str, step: int | None, seed: int | None, run: str | None) -> SaeJob:
        if run is not None and run not in self.jobs:
            raise ProbekitError(f'no run "{run}"; {suggestion(run, self.jobs)}')
        probes = self.jobs[run] if run else next(iter(self.jobs.values()))
        if probe not in probes:
            raise ProbekitError(f'no probe "{probe}"; {suggestion(probe, probes)}')
        jobs = probes[probe]
        wanted = jobs[-1].step if step is None else step, jobs[0].seed if seed is None else seed
        for job in jobs:
            if (job.step, job.seed) == wanted and not job.is_gaussian:
                return job
        raise ProbekitError(f"probe {probe} has no step {wanted[0]} with seed {wanted[1]}")

    def sae(self, probe: str, step: int | None, seed: int | None, run: str | None) -> Autoencoder:
        return load_sae(self._job(probe, step, seed, run), CPU)

    def graph(self, probe: str, step: int | None, seed: int | None, run: str | None) -> Graph:
        return feature_graph(self._job(probe, step, seed, run), self.device).graph

    @property
    def exported(self) -> list[str]:
        """The probes that ask for GraphML."""
        return [
            name
            for name, jobs in next(iter(self.jobs.values())).items()
            if jobs[0].settings.graphml
        ]

    def table(self, out: Path) -> pd.DataFrame:
        rows = [
            (run, name, job.step, job.seed, job.sae.path.relative_to(out).as_posix())
            for run, probes in self.jobs.items()
            for name, jobs in probes.items()
            for job in jobs
            if not job.is_gaussian
        ]
        return pd.DataFrame(rows, columns=["run", "probe", "step", "seed", "folder"])
