"""What a recipe asks of a run: checked against the model, and named as entries of the store."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from probekit import gaussian, samples
from probekit.adapter import Checkpoint, Run
from probekit.errors import ProbekitError, at, suggestion
from probekit.graph import build
from probekit.hooks import check_site
from probekit.probe import Probe, Sampling
from probekit.recipe import Recipe
from probekit.sae import training
from probekit.store import Entry, Store, tensor_digest

CAPABILITIES_VERSION = 1


class Job(NamedTuple):
    """One SAE and its graph."""

    probe: Probe
    step: int
    seed: int
    captured: Entry
    samples: Entry
    """`captured`, or its Gaussian twin."""
    sae: Entry
    metrics: Entry

    @property
    def is_gaussian(self) -> bool:
        return self.samples != self.captured

    @property
    def shuffles(self) -> bool:
        return "shuffle" in self.probe.controls and not self.is_gaussian


class Visit(NamedTuple):
    """All that needs one checkpoint in memory."""

    checkpoint: Checkpoint
    capabilities: Entry
    captures: dict[Entry, Sampling]

    @property
    def missing(self) -> dict[Entry, Sampling]:
        return {entry: sampling for entry, sampling in self.captures.items() if not entry.done}


@dataclass(frozen=True)
class Plan:
    visits: list[Visit]
    jobs: dict[str, list[Job]]
    """By probe."""
    event_steps: dict[str, list[int]]
    """By rule."""
    input_hashes: dict[str, str]
    """By probe."""


def sampling_of(probe: Probe, run: Run) -> Sampling:
    return probe.sampling.model_copy(update={"drop_sinks": probe.drop_sinks and run.has_sinks})


def capability_of(recipe: Recipe, run: Run) -> str | None:
    return recipe.blocks.analysis.capability or next(iter(run.capabilities), None)


def check(recipe: Recipe, run: Run) -> None:
    """Raises for all that the model can show to be wrong with a recipe, before any long work."""
    name, level = capability_of(recipe, run), recipe.blocks.analysis.threshold.level
    if name is not None and name not in run.capabilities:
        hint = suggestion(name, run.capabilities) if run.capabilities else "this model has none"
        raise ProbekitError(f'{recipe.source}: analysis.capability: no "{name}"; {hint}')
    if name and run.capabilities[name] == "accuracy" and level is not None and not 0 < level <= 1:
        raise ProbekitError(f"{recipe.source}: analysis.threshold.level: {name} runs from 0 to 1")
    for name, probe in recipe.blocks.probes.items():
        place = f"{recipe.source}: probes.{name}"
        with at(f"{place}.site"):
            check_site(probe.site, run.sites(), run.module_paths())
        with at(f"{place}.inputs"):
            most = samples.most_samples(run.inputs(probe.inputs), sampling_of(probe, run))
        if most < probe.needed:
            raise ProbekitError(
                f"{place}.samples: with those held out it needs {probe.needed:,}, but the inputs "
                f"give {most:,}; ask for fewer, or give more data"
            )


def _jobs(probe: Probe, step: int, captured: Entry, store: Store) -> list[Job]:
    sources = [captured]
    if "gaussian" in probe.controls:
        sources.append(store.entry("gaussian", gaussian.VERSION, captured.key))
    jobs = []
    for seed in probe.seeds:
        for source in sources:
            sae = store.entry("saes", training.VERSION, source.key, probe.sae, seed)
            job = Job(probe, step, seed, captured, source, sae, metrics=sae)
            metrics = store.entry("metrics", build.VERSION, sae.key, probe.graph, job.shuffles)
            jobs.append(job._replace(metrics=metrics))
    return jobs


def make_plan(recipe: Recipe, run: Run, checkpoints: Sequence[Checkpoint], store: Store) -> Plan:
    identity, provenance = run.identity(), run.provenance()
    visits: dict[int, Visit] = {}

    def visit(checkpoint: Checkpoint) -> Visit:
        inputs = checkpoint.weights_hash, identity, provenance
        entry = store.entry("capabilities", CAPABILITIES_VERSION, *inputs)
        return visits.setdefault(checkpoint.step, Visit(checkpoint, entry, {}))

    jobs: dict[str, list[Job]] = {}
    input_hashes = {}
    for name, probe in recipe.blocks.probes.items():
        sampling, jobs[name] = sampling_of(probe, run), []
        input_hashes[name] = tensor_digest(*run.inputs(probe.inputs))
        for checkpoint in probe.checkpoints.of(checkpoints):
            inputs = checkpoint.weights_hash, identity, input_hashes[name], sampling
            captured = store.entry("samples", samples.VERSION, *inputs)
            visit(checkpoint).captures[captured] = sampling
            jobs[name] += _jobs(probe, checkpoint.step, captured, store)
    analysis = recipe.blocks.analysis
    event_steps = {
        name: [visit(each).checkpoint.step for each in rule.checkpoints.of(checkpoints)]
        for name, rule in (("threshold", analysis.threshold), ("jump", analysis.jump))
    }
    return Plan([visits[step] for step in sorted(visits)], jobs, event_steps, input_hashes)
