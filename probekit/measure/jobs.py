"""Each probe's samples, SAEs and graphs, named as entries of the store."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from probekit.config.probe import Probe
from probekit.errors import ProbekitError
from probekit.graph import build
from probekit.sae import training
from probekit.store import Entry, Store, digest

from . import gaussian, samples
from .placing import Placed
from .visits import Visit


@dataclass(frozen=True)
class SampleSet:
    """Samples as they were captured, or else made from a `source` when first read."""

    entry: Entry
    source: "SampleSet | None" = None
    without: tuple[int, ...] | None = None
    """The rows of `source` to leave out. With none given, this is its Gaussian twin."""

    def read(self) -> samples.Samples:
        self.entry.ensure(self._make)
        return samples.read_samples(self.entry)

    def _make(self, folder: Path) -> None:
        if self.source is None:
            raise ProbekitError(f"{self.entry.path} is gone; run the recipe again")
        if self.without is None:
            gaussian.write_gaussian_twin(self.source.read(), folder)
        else:
            samples.write_without(self.source.read(), self.without, folder)


class Job(NamedTuple):
    """One SAE and its graph."""

    probe: Probe
    site: str
    step: int
    seed: int
    is_gaussian: bool
    samples: SampleSet
    gradients: SampleSet | None
    sae: Entry
    metrics: Entry

    @property
    def shuffles(self) -> bool:
        return "shuffle" in self.probe.controls and not self.is_gaussian


class Work(NamedTuple):
    """One probe's jobs, by step, then seed."""

    name: str
    placed: Placed
    jobs: list[Job]
    constant_steps: list[int]
    """Where every sample is the same, so that there are no features to find."""

    @property
    def steps(self) -> list[int]:
        return list(dict.fromkeys(job.step for job in self.jobs))

    def at(self, steps: Collection[int]) -> "Work":
        return self._replace(jobs=[job for job in self.jobs if job.step in steps])

    @property
    def unmeasured(self) -> set[Entry]:
        return {job.metrics for job in self.jobs if not job.metrics.done}

    @property
    def untrained(self) -> set[Entry]:
        return {job.sae for job in self.jobs if not job.sae.done}


def plan_work(name: str, placed: Placed, visits: Sequence[Visit], store: Store) -> Work:
    """A sample that is an attention sink at any checkpoint is left out at all of them."""
    probe, site = placed.probe, placed.capture.site
    visits = [visit for visit in visits if placed.capture in visit.captures]
    captured = {v.checkpoint.step: v.captures[placed.capture] for v in visits}
    remarks = {step: samples.read_remarks(entry) for step, entry in captured.items() if entry.done}
    sinks = tuple(sorted({row for each in remarks.values() for row in each.sinks}))
    constant = [step for step, each in remarks.items() if each.constant]
    sinks_hash = digest(sinks)

    def kept(entry: Entry) -> SampleSet:
        if not sinks:
            return SampleSet(entry)
        return SampleSet(
            store.entry("kept", samples.VERSION, entry.key, sinks_hash), SampleSet(entry), sinks
        )

    jobs = []
    for visit in visits:
        if (step := visit.checkpoint.step) in constant:
            continue
        own, *gradients = (kept(visit.captures[capture]) for capture in placed.captures)
        sources = [own]
        if "gaussian" in probe.controls:
            sources.append(SampleSet(store.entry("gaussian", gaussian.VERSION, own.entry.key), own))
        for seed in probe.seeds:
            for source in sources:
                if placed.pretrained:
                    sae = store.entry("saes", training.VERSION, placed.pretrained.content_hash)
                else:
                    sae = store.entry("saes", training.VERSION, source.entry.key, probe.sae, seed)
                pulls = gradients[0] if gradients and source is own else None
                job = Job(probe, site, step, seed, source is not own, source, pulls, sae, sae)
                inputs = sae.key, source.entry.key, seed, probe.graph, job.shuffles
                jobs.append(job._replace(metrics=store.entry("metrics", build.VERSION, *inputs)))
    return Work(name, placed, jobs, constant)
