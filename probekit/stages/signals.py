"""The signals that read a probe's samples, features or graphs, once all its SAEs exist."""

import functools
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import torch

from probekit.execution.cores import cores, spans
from probekit.execution.executor import Executor
from probekit.sae.moments import Moments
from probekit.signals import Signal
from probekit.signals.features import Neighbours
from probekit.store import Entry

from .graphs import encode, feature_graph
from .probes import Row, SaeJob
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


def _measure_in_order(todo: Sequence[SignalJob], device: torch.device) -> Iterator[Row]:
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
        yield from each.job.rows(values, None if each.signal.reads == "samples" else each.job.seed)


def _measure(checkpoints: Sequence[list[SignalJob]], executor: Executor) -> None:
    def measure(span: slice) -> None:
        piece = [each for jobs in checkpoints[span] for each in jobs]
        for probe in dict.fromkeys(each.job.probe for each in piece):
            list(_measure_in_order([e for e in piece if e.job.probe == probe], executor.device))
        bar.advance(span.stop - span.start)

    with cores(executor.device) as lent, executor.progress.bar(LABEL, len(checkpoints)) as bar:
        lent.map(measure, spans(len(checkpoints), PIECE_CHECKPOINTS))


def measure_signals(resolved: ResolvedRun, jobs: Sequence[SaeJob], executor: Executor) -> list[Row]:
    planned = [list(_plan(resolved, list(own))) for _, own in groupby(jobs, lambda job: job.probe)]
    todo: dict[int, list[SignalJob]] = {}
    for each in (each for own in planned for each in own if not each.entry.done):
        todo.setdefault(each.job.step, []).append(each)
    executor.run(_measure, [todo[step] for step in sorted(todo)], LABEL)
    return [row for own in planned for row in _measure_in_order(own, executor.device)]
