"""samples -> SAE -> codes -> graph -> metrics and signals. Only what the store lacks is done."""

import functools
import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import NamedTuple

import torch

from probekit.errors import ProbekitError, at
from probekit.graph.build import shuffled_edge_count
from probekit.graph.metrics import graph_metrics
from probekit.jobs import Job, Work
from probekit.kernels import Cores, cores, spans
from probekit.placing import Placed
from probekit.progress import Progress
from probekit.sae import lens
from probekit.sae.model import SAE, Autoencoder
from probekit.sae.quality import quality
from probekit.sae.settings import Pretrained, Relu, SaeLens, TopK
from probekit.sae.training import train
from probekit.signals import SIGNALS, measure_of
from probekit.signals.features import Features, Neighbours
from probekit.stats.settings import GAUSSIAN, SHUFFLE
from probekit.store import Store

PIECE_CHECKPOINTS = 16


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


def _metrics(
    job: Job, placed: Placed, device: torch.device, on_step: Callable[[], None]
) -> dict[str, float]:
    def make_sae(folder: Path) -> None:
        settings, x = job.probe.sae, job.samples.read().train
        if isinstance(settings, TopK | Relu):
            train(x, settings, job.seed, device, on_step).save(folder, job.site)
        elif isinstance(settings, SaeLens):
            lens.train_into(folder, x, settings, job.seed, device, on_step)
        elif placed.pretrained:
            placed.pretrained.module.save_model(folder)

    if placed.pretrained:
        placed.pretrained.check_fits(job.site, job.samples.read().train.shape[1])
    job.sae.ensure(make_sae)
    features = features_of(job, device)
    metrics = graph_metrics(features.graph)
    metrics |= quality(features.sae, features.codes, job.samples.read().held_out)
    if job.shuffles:
        edges = shuffled_edge_count(features.firings, job.probe.graph, job.seed)
        share = edges / metrics["edges"] if metrics["edges"] else math.nan
        metrics |= {f"{SHUFFLE}edges": edges, f"{SHUFFLE}share": share}
    return metrics


def _rows(name: str, job: Job, numbers: dict[str, float], seed: int | None) -> Iterator[Row]:
    prefix = GAUSSIAN if job.is_gaussian else ""
    return (Row(job.step, name, seed, prefix + metric, value) for metric, value in numbers.items())


def _lending(pieces: int, device: torch.device) -> AbstractContextManager[Cores]:
    """A core to each piece wastes least. With too few for that, each takes all cores in turn."""
    return cores(device) if pieces >= torch.get_num_threads() else nullcontext(Cores())


def _graph_rows(
    name: str, placed: Placed, work: Work, device: torch.device, progress: Progress
) -> Iterator[Row]:
    todo, steps = work.unmeasured, placed.probe.sae.step_count(placed.probe.samples)

    def measure(job: Job) -> dict[str, float]:
        with at(f"probe {name}, step {job.step:,}"):
            metrics = job.metrics.values(lambda: _metrics(job, placed, device, bar.advance))
        bar.advance(job.metrics in todo)
        return metrics

    with (
        _lending(len(todo), device) as lent,
        progress.bar(f"Probing with {name}", steps * len(work.untrained) + len(todo)) as bar,
    ):
        results = lent.map(measure, work.jobs)
    for job, metrics in zip(work.jobs, results, strict=True):
        yield from _rows(name, job, metrics, job.seed)


def _signal_rows(
    name: str, placed: Placed, work: Work, store: Store, device: torch.device, progress: Progress
) -> Iterator[Row]:
    jobs = {(job.step, job.seed, job.is_gaussian): job for job in work.jobs}
    steps, seeds = sorted({job.step for job in work.jobs}), placed.probe.seeds
    earlier = dict(zip(steps[1:], steps, strict=False))
    next_seed = dict(zip(seeds, (*seeds[1:], seeds[0]), strict=True))

    def piece(span: slice) -> list[Row]:
        # Two checkpoints' features are in use at a time.
        held = functools.lru_cache(4 * len(seeds))(lambda key: features_of(jobs[key], device))

        def of(job: Job | None) -> Features | None:
            return job and held((job.step, job.seed, job.is_gaussian))

        def of_samples(signal: str, job: Job, before: Job | None) -> dict[str, float]:
            def measure() -> dict[str, float]:
                found: dict[str, float] = measure_of(signal)(
                    job.samples.read().train, before and before.samples.read().train
                )
                return found

            keys = job.samples.entry.key, before and before.samples.entry.key
            return store.entry("signals", SIGNALS[signal].version, signal, keys).values(measure)

        def of_features(signal: str, job: Job, *others: Job | None) -> dict[str, float]:
            keys = [each and each.metrics.key for each in (job, *others)]
            entry = store.entry(
                "signals",
                SIGNALS[signal].version,
                signal,
                keys,
                job.gradients and job.gradients.entry.key,
            )
            return entry.values(lambda: measure_of(signal)(of(job), Neighbours(*map(of, others))))

        rows: list[Row] = []
        for step in steps[span]:
            for job in (
                jobs[key]
                for seed in seeds
                for twin in (False, True)
                if (key := (step, seed, twin)) in jobs
            ):
                other = next_seed[job.seed]
                before = jobs.get((earlier.get(step, -1), other, job.is_gaussian))
                beside = (
                    jobs[step, other, job.is_gaussian]
                    if len(seeds) > 1 and not job.is_gaussian
                    else None
                )
                for signal in placed.signals:
                    others = (before, beside) if SIGNALS[signal].compares else (None, None)
                    if SIGNALS[signal].reads == "features":
                        rows += _rows(name, job, of_features(signal, job, *others), job.seed)
                    elif job.seed == seeds[0] and not job.is_gaussian:
                        rows += _rows(name, job, of_samples(signal, job, others[0]), None)
            bar.advance()
        return rows

    with cores(device) as lent, progress.bar(f"Signals of {name}", len(steps)) as bar:
        pieces = lent.map(piece, spans(len(steps), PIECE_CHECKPOINTS))
    for rows in pieces:
        yield from rows


def probe_rows(
    name: str, placed: Placed, work: Work, store: Store, device: torch.device, progress: Progress
) -> Iterator[Row]:
    if not work.jobs:
        raise ProbekitError(
            f"probe {name}: the activations are the same for every sample, so there are no "
            "features to find; choose another site or pooling"
            if work.constant_steps
            else f"probe {name}: every checkpoint that it chose is faulty"
        )
    yield from _graph_rows(name, placed, work, device, progress)
    if placed.signals:
        yield from _signal_rows(name, placed, work, store, device, progress)
