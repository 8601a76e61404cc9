"""The signals that read a probe's samples, features or graphs, once all its SAEs exist."""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch

from probekit.execution.cores import cores, spans
from probekit.execution.executor import Executor
from probekit.sae.moments import Moments
from probekit.signals import Signal
from probekit.signals.features import Neighbours
from probekit.store import Entry

from .graphs import encode, feature_graph
from .probes import Row, SaeJob, grouped
from .resolve import ResolvedRun

PIECE_CHECKPOINTS = 8
LABEL = "Measuring signals"


class SignalJob(NamedTuple):
    signal: Signal
    job: SaeJob
    before: SaeJob | None
    beside: SaeJob | None
    """Both as in `Neighbours`."""
    entry: Entry


def _plan(resolved: ResolvedRun, jobs: Sequence[SaeJob]) -> Iterator[SignalJob]:
    """For one probe's jobs."""
    probe, store = resolved.probes[jobs[0].probe], resolved.store
    seeds, steps = probe.settings.seeds, list(dict.fromkeys(job.step for job in jobs))
    at = {(job.step, job.seed, job.is_gaussian): job for job in jobs}
    earlier = dict(zip(steps[1:], steps, strict=False))
    next_seed = dict(zip(seeds, (*seeds[1:], seeds[0]), strict=True))
    for job in jobs:
        for signal in probe.signals:
            if signal.needs == "gradients" and job.is_gaussian:
                continue
            before = beside = None
            if signal.compares:
                other = next_seed[job.seed]
                before = at.get((earlier.get(job.step, -1), other, job.is_gaussian))
                has_floor = len(seeds) > 1 and not job.is_gaussian
                beside = at[job.step, other, False] if has_floor else None
            inputs: list[object]
            if signal.reads != "samples":
                keys = [each and each.metrics.key for each in (job, before, beside)]
                inputs = [keys, job.gradients and job.gradients.entry.key]
            elif job.seed == seeds[0] and not job.is_gaussian:
                inputs = [[each and each.samples.entry.key for each in (job, before)]]
            else:
                continue
            entry = store.entry("signals", signal.version, signal.name, *inputs)
            yield SignalJob(signal, job, before, beside, entry)


def _measure_in_order(todo: Sequence[SignalJob], device: torch.device) -> Iterator[list[Row]]:
    """Of one probe. Consecutive checkpoints share their work, so each SAE encodes once."""
    if not todo:
        return
    read = feature_graph if any(each.signal.reads == "graph" for each in todo) else encode
    jobs = {
        job.metrics: job for each in todo for job in (each.job, each.before, each.beside) if job
    }
    # Two checkpoints' features, with their Gaussian twins', are in use at a time.
    held = functools.lru_cache(4 * len(todo[0].job.settings.seeds))
    features = held(lambda entry: read(jobs[entry], device))
    moments = functools.lru_cache(3)(lambda samples: Moments(samples.read().train))

    def measure(planned: SignalJob) -> dict[str, float]:
        signal, job, before, beside, _ = planned
        if signal.reads == "samples":
            return dict(signal.measure(moments(job.samples), before and moments(before.samples)))
        own, *others = (each and features(each.metrics) for each in (job, before, beside))
        return dict(signal.measure(own, Neighbours(*others)))

    for each in todo:
        values = each.entry.values(functools.partial(measure, each))
        yield each.job.rows(values, None if each.signal.reads == "samples" else each.job.seed)


def _measure(checkpoints: Sequence[list[SignalJob]], executor: Executor) -> None:
    todo = [each for jobs in checkpoints for each in jobs]
    pieces = []
    for of_probe in grouped(todo, lambda each: each.job.probe):
        steps = grouped(of_probe, lambda each: each.job.step)
        for span in spans(len(steps), PIECE_CHECKPOINTS):
            pieces.append([each for jobs in steps[span] for each in jobs])

    def measure(piece: list[SignalJob]) -> None:
        for _ in _measure_in_order(piece, executor.device):
            bar.advance()

    with cores(executor.device) as pool, executor.progress.bar(LABEL, len(todo)) as bar:
        pool.map(measure, pieces)


def measure_signals(resolved: ResolvedRun, jobs: Sequence[SaeJob], executor: Executor) -> list[Row]:
    planned = [list(_plan(resolved, own)) for own in grouped(jobs, lambda job: job.probe)]
    todo = (each for own in planned for each in own if not each.entry.done)
    executor.run(_measure, grouped(todo, lambda each: each.job.step), LABEL)
    stored = (rows for own in planned for rows in _measure_in_order(own, executor.device))
    return [row for rows in stored for row in rows]
