"""Plans each probe: its samples, SAEs and graphs, as entries of the store."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import torch

from probekit.config.probe import Probe
from probekit.errors import ProbekitError
from probekit.execution.cores import cores
from probekit.execution.progress import Progress
from probekit.graph import build
from probekit.sae import training
from probekit.sae.moments import CHUNK_SAMPLES, Moments
from probekit.stats.schema import GAUSSIAN
from probekit.store import Entry, digest

from . import samples
from .capture import CheckpointPlan
from .resolve import ResolvedRun
from .samples import Samples, SampleWriter

GAUSSIAN_VERSION = 2
Job = TypeVar("Job")


def write_gaussian_twin(samples: Samples, folder: Path) -> None:
    """The Gaussian control's samples: the mean and covariance of `samples`, and nothing else.

    The normal draws are the same at every checkpoint, as real inputs are, and go through the
    covariance's symmetric root, which is unique and exists at any rank.
    """
    x, generator = samples.train, torch.Generator().manual_seed(0)
    # On one core, so that the rounding is the same wherever this runs.
    with cores():
        moments = Moments(x)
        variances, axes = torch.linalg.eigh(moments.covariance)
        root = (axes * variances.clamp(min=0).sqrt() @ axes.T).float()
        writer = SampleWriter(folder, len(x), len(samples.held_out))
        for chunk in (*x.split(CHUNK_SAMPLES), *samples.held_out.split(CHUNK_SAMPLES)):
            writer.append(
                torch.randn(chunk.shape, generator=generator) @ root + moments.mean.float()
            )


@dataclass(frozen=True)
class SampleSet:
    """Samples as they were captured, or else made from a `source` when first read."""

    entry: Entry
    source: "SampleSet | None" = None
    without: tuple[int, ...] | None = None
    """The rows of `source` to leave out. With none given, this is its Gaussian twin."""

    def read(self) -> Samples:
        self.entry.ensure(self._make)
        return samples.read_samples(self.entry)

    def _make(self, folder: Path) -> None:
        if self.source is None:
            raise ProbekitError(f"{self.entry.path} is gone; run the recipe again")
        if self.without is None:
            write_gaussian_twin(self.source.read(), folder)
        else:
            samples.write_without(self.source.read(), self.without, folder)


class Row(NamedTuple):
    """Of a run's table."""

    step: int
    probe: str
    seed: int | None
    metric: str
    value: float


class SaeJob(NamedTuple):
    """One SAE and its graph."""

    probe: str
    settings: Probe
    site: str
    step: int
    seed: int
    is_gaussian: bool
    shuffles: bool
    """Whether its graph is held against the shuffle control."""
    samples: SampleSet
    gradients: SampleSet | None
    sae: Entry
    metrics: Entry

    @property
    def place(self) -> str:
        """What errors call it."""
        return f"probe {self.probe}, step {self.step:,}"

    def rows(self, values: dict[str, float], seed: int | None) -> list[Row]:
        prefix = GAUSSIAN if self.is_gaussian else ""
        return [Row(self.step, self.probe, seed, prefix + name, x) for name, x in values.items()]


class ProbePlan(NamedTuple):
    jobs: list[SaeJob]
    """By step, then seed."""
    constant_steps: list[int]
    """Where every sample is the same, so that there are no features to find."""


def grouped(jobs: Iterable[Job], key: Callable[[Job], Any]) -> list[list[Job]]:
    """In the order of their keys."""
    return [list(group) for _, group in groupby(sorted(jobs, key=key), key)]


def by_checkpoint(jobs: Iterable[SaeJob]) -> list[list[SaeJob]]:
    """The items that an executor shares out."""
    return grouped(jobs, lambda job: job.step)


def by_probe(checkpoints: Iterable[list[SaeJob]]) -> list[list[SaeJob]]:
    """One probe's jobs are alike, so they share the cores evenly."""
    return grouped((job for jobs in checkpoints for job in jobs), lambda job: job.probe)


def plan_probe(resolved: ResolvedRun, name: str, plans: Iterable[CheckpointPlan]) -> ProbePlan:
    """A sample that is an attention sink at any checkpoint is left out at all of them."""
    probe, store = resolved.probes[name], resolved.store
    settings, site = probe.settings, probe.capture.site
    plans = [plan for plan in plans if name in plan.probes]
    captured = {plan.step: plan.captures[probe.capture] for plan in plans}
    flags = {step: samples.read_flags(entry) for step, entry in captured.items() if entry.done}
    sinks = tuple(sorted({row for each in flags.values() for row in each.sinks}))
    constant = [step for step, each in flags.items() if each.constant]
    sinks_hash = digest(sinks)

    def kept(entry: Entry) -> SampleSet:
        if not sinks:
            return SampleSet(entry)
        return SampleSet(
            store.entry("kept", samples.VERSION, entry.key, sinks_hash), SampleSet(entry), sinks
        )

    def jobs_at(plan: CheckpointPlan) -> Iterator[SaeJob]:
        own, *gradients = (kept(plan.captures[capture]) for capture in probe.captures)
        sources = [(False, own, gradients[0] if gradients else None)]
        if "gaussian" in settings.controls:
            twin = SampleSet(store.entry("gaussian", GAUSSIAN_VERSION, own.entry.key), own)
            sources.append((True, twin, None))
        for seed in settings.seeds:
            for is_gaussian, source, its_gradients in sources:
                key = source.entry.key
                if probe.pretrained:
                    sae = store.entry("saes", training.VERSION, probe.pretrained.content_hash)
                else:
                    sae = store.entry("saes", training.VERSION, key, settings.sae, seed)
                shuffles = "shuffle" in settings.controls and not is_gaussian
                inputs = sae.key, key, seed, settings.graph, shuffles
                metrics = store.entry("metrics", build.VERSION, *inputs)
                where = name, settings, site, plan.step, seed
                yield SaeJob(*where, is_gaussian, shuffles, source, its_gradients, sae, metrics)

    jobs = [job for plan in plans if plan.step not in constant for job in jobs_at(plan)]
    return ProbePlan(jobs, constant)


def plan_probes(
    resolved: ResolvedRun, plans: Sequence[CheckpointPlan], progress: Progress
) -> dict[str, ProbePlan]:
    """Each must have work to do."""
    probes = {name: plan_probe(resolved, name, plans) for name in resolved.probes}
    for name, (jobs, constant_steps) in probes.items():
        if not jobs:
            raise ProbekitError(
                f"probe {name}: the activations are the same for every sample, so there are no "
                "features to find; choose another site or pooling"
                if constant_steps
                else f"probe {name}: every checkpoint that it chose is faulty"
            )
        asked, found = jobs[0].settings.checkpoints.at_least, len(by_checkpoint(jobs))
        if asked and found < asked:
            progress.say(
                f"Probe {name} asks for {asked} checkpoints, but the run has only {found}."
            )
    return probes
