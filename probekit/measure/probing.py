"""samples -> SAE -> codes -> graph -> metrics. Only what the store lacks is done."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import torch

from probekit.errors import ProbekitError, at, suggestion
from probekit.execution.cores import cores_for
from probekit.execution.progress import Progress
from probekit.graph.build import shuffled_edge_count
from probekit.graph.metrics import graph_metrics
from probekit.graph.model import Graph
from probekit.sae import lens
from probekit.sae.model import SAE, Autoencoder
from probekit.sae.quality import quality
from probekit.sae.settings import Pretrained, Relu, SaeLens, TopK
from probekit.sae.training import train
from probekit.signals.features import Features
from probekit.stats.schema import GAUSSIAN, SHUFFLE

from .jobs import Job, Work
from .placing import Placed


class Row(NamedTuple):
    step: int
    probe: str
    seed: int | None
    metric: str
    value: float


def load_sae(job: Job, device: torch.device) -> Autoencoder:
    settings = job.probe.sae
    if isinstance(settings, TopK | Relu):
        return SAE.load(job.sae.path).to(device)
    return lens.load_trained(
        job.sae.path, device, isinstance(settings, Pretrained) and bool(settings.centre)
    )


def features_of(job: Job, device: torch.device) -> Features:
    """Of a job whose SAE exists. Rebuilding a graph is quicker than storing millions of edges."""
    pulls = job.gradients
    gradients = None if pulls is None else lambda: pulls.read().train
    return Features(
        load_sae(job, device), job.samples.read().train, job.probe.graph, job.seed, gradients
    )


def _ensure_sae(
    job: Job, placed: Placed, device: torch.device, on_steps: Callable[[int], None]
) -> None:
    def make_sae(folder: Path) -> None:
        settings, x = job.probe.sae, job.samples.read().train
        if isinstance(settings, TopK | Relu):
            train(x, settings, job.seed, device, on_steps).save(folder, job.site)
        elif isinstance(settings, SaeLens):
            lens.train_into(folder, x, settings, job.seed, device, on_steps)
        elif placed.pretrained:
            placed.pretrained.module.save_model(folder)

    if placed.pretrained and not job.metrics.done:
        placed.pretrained.check_fits(job.site, job.samples.read().train.shape[1])
    job.sae.ensure(make_sae)


def _metrics(job: Job, device: torch.device) -> dict[str, float]:
    features = features_of(job, device)
    metrics = graph_metrics(features.graph)
    metrics |= quality(features.sae, features.codes, job.samples.read().held_out)
    if job.shuffles:
        edges = shuffled_edge_count(features.firings, job.probe.graph, job.seed)
        share = edges / metrics["edges"] if metrics["edges"] else math.nan
        metrics |= {f"{SHUFFLE}edges": edges, f"{SHUFFLE}share": share}
    return metrics


def rows_of(name: str, job: Job, numbers: dict[str, float], seed: int | None) -> Iterator[Row]:
    prefix = GAUSSIAN if job.is_gaussian else ""
    return (Row(job.step, name, seed, prefix + metric, value) for metric, value in numbers.items())


def graph_rows(work: Work, device: torch.device, progress: Progress) -> list[Row]:
    name, placed, todo = work.name, work.placed, work.unmeasured
    steps = placed.probe.sae.step_count(placed.probe.samples)

    def measure(job: Job) -> list[Row]:
        with at(f"probe {name}, step {job.step:,}"):
            _ensure_sae(job, placed, device, bar.advance)
            metrics = job.metrics.values(lambda: _metrics(job, device))
        bar.advance(job.metrics in todo)
        return list(rows_of(name, job, metrics, job.seed))

    with (
        cores_for(len(todo), device) as lent,
        progress.bar(f"Probing with {name}", steps * len(work.untrained) + len(todo)) as bar,
    ):
        return [row for rows in lent.map(measure, work.jobs) for row in rows]


@dataclass(frozen=True)
class SaeIndex:
    """A finished recipe's SAEs, and their graphs."""

    jobs: dict[str, dict[str, list[Job]]]
    """By run and probe."""
    device: torch.device

    def _job(self, probe: str, step: int | None, seed: int | None, run: str | None) -> Job:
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
        return load_sae(self._job(probe, step, seed, run), torch.device("cpu"))

    def graph(self, probe: str, step: int | None, seed: int | None, run: str | None) -> Graph:
        return features_of(self._job(probe, step, seed, run), self.device).graph

    @property
    def exported(self) -> list[str]:
        """The probes that ask for GraphML."""
        return [
            name for name, jobs in next(iter(self.jobs.values())).items() if jobs[0].probe.graphml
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
