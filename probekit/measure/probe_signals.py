"""The signals that read a probe's samples or its SAEs' features, once all its SAEs exist."""

import functools
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby

import torch

from probekit.execution.cores import cores, spans
from probekit.execution.progress import Bar, Progress
from probekit.sae.moments import Moments
from probekit.signals import SIGNALS, measure_of
from probekit.signals.features import Features, Neighbours
from probekit.store import Store

from .jobs import Job, Work
from .probing import Row, features_of, rows_of

PIECE_CHECKPOINTS = 8


class _Reader:
    """Goes through checkpoints in order, so that each SAE's features are computed once."""

    def __init__(self, work: Work, store: Store, device: torch.device) -> None:
        self.work, self.store, self.seeds = work, store, work.placed.probe.seeds
        self.jobs = {(job.step, job.seed, job.is_gaussian): job for job in work.jobs}
        self.earlier = dict(zip(work.steps[1:], work.steps, strict=False))
        self.next_seed = dict(zip(self.seeds, (*self.seeds[1:], self.seeds[0]), strict=True))
        # Two checkpoints' features, with their Gaussian twins', are in use at a time.
        jobs = self.jobs
        self.held = functools.lru_cache(4 * len(self.seeds))(
            lambda key: features_of(jobs[key], device)
        )
        self.moments = functools.lru_cache(3)(lambda samples: Moments(samples.read().train))

    def _features(self, job: Job | None) -> Features | None:
        return job and self.held((job.step, job.seed, job.is_gaussian))

    def _neighbours(self, job: Job) -> tuple[Job | None, Job | None]:
        """As in `Neighbours`."""
        other = self.next_seed[job.seed]
        before = self.jobs.get((self.earlier.get(job.step, -1), other, job.is_gaussian))
        has_floor = len(self.seeds) > 1 and not job.is_gaussian
        return before, self.jobs[job.step, other, False] if has_floor else None

    def _of_samples(self, signal: str, job: Job, before: Job | None) -> dict[str, float]:
        keys = job.samples.entry.key, before and before.samples.entry.key
        entry = self.store.entry("signals", SIGNALS[signal].version, signal, keys)
        return entry.values(
            lambda: measure_of(signal)(
                self.moments(job.samples), before and self.moments(before.samples)
            )
        )

    def _of_features(self, signal: str, job: Job, *others: Job | None) -> dict[str, float]:
        keys = [each and each.metrics.key for each in (job, *others)]
        gradients = job.gradients and job.gradients.entry.key
        entry = self.store.entry("signals", SIGNALS[signal].version, signal, keys, gradients)
        return entry.values(
            lambda: measure_of(signal)(
                self._features(job), Neighbours(*map(self._features, others))
            )
        )

    def _rows(self, job: Job) -> Iterator[Row]:
        name = self.work.name
        for signal in self.work.placed.signals:
            others = self._neighbours(job) if SIGNALS[signal].compares else (None, None)
            if SIGNALS[signal].reads == "features":
                yield from rows_of(name, job, self._of_features(signal, job, *others), job.seed)
            elif job.seed == self.seeds[0] and not job.is_gaussian:
                yield from rows_of(name, job, self._of_samples(signal, job, others[0]), None)

    def read(self, steps: Sequence[int], bar: Bar) -> list[Row]:
        rows: list[Row] = []
        for _, jobs in groupby(self.work.at(steps).jobs, lambda job: job.step):
            rows += (row for job in jobs for row in self._rows(job))
            bar.advance()
        return rows


def signal_rows(
    work: Work,
    store: Store,
    device: torch.device,
    progress: Progress,
    only: Collection[int] | None = None,
) -> list[Row]:
    """At the steps in `only`, or else at all."""
    steps = [step for step in work.steps if only is None or step in only]
    if not work.placed.signals:
        return []
    with cores(device) as lent, progress.bar(f"Signals of {work.name}", len(steps)) as bar:
        pieces = lent.map(
            lambda span: _Reader(work, store, device).read(steps[span], bar),
            spans(len(steps), PIECE_CHECKPOINTS),
        )
    return [row for rows in pieces for row in rows]
