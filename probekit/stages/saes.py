"""Trains an SAE on each checkpoint's samples, for each seed."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import torch

from probekit.errors import at
from probekit.execution.cores import cores_for
from probekit.execution.executor import Executor
from probekit.sae import lens
from probekit.sae.model import SAE, Autoencoder
from probekit.sae.settings import Pretrained, Relu, SaeLens, TopK
from probekit.sae.training import train

from .probes import SaeJob, by_checkpoint, by_probe
from .resolve import ResolvedRun


def load_sae(job: SaeJob, device: torch.device) -> Autoencoder:
    settings = job.settings.sae
    if isinstance(settings, TopK | Relu):
        return SAE.load(job.sae.path).to(device)
    return lens.load_trained(
        job.sae.path, device, isinstance(settings, Pretrained) and bool(settings.centre)
    )


def _train_into(
    job: SaeJob, device: torch.device, on_steps: Callable[[int], None], folder: Path
) -> None:
    with at(job.place):
        settings, x = job.settings.sae, job.samples.read().train
        if isinstance(settings, TopK | Relu):
            train(x, settings, job.seed, device, on_steps).save(folder, job.site)
        elif isinstance(settings, SaeLens):
            lens.train_into(folder, x, settings, job.seed, device, on_steps)


def _train_probe(jobs: list[SaeJob], executor: Executor) -> None:
    settings, device = jobs[0].settings, executor.device
    steps = len(jobs) * settings.sae.step_count(settings.samples)
    with (
        cores_for(len(jobs), device) as cores,
        executor.progress.bar(f"SAEs of {jobs[0].probe}", steps) as bar,
    ):
        cores.map(lambda job: job.sae.ensure(partial(_train_into, job, device, bar.advance)), jobs)


def _train(checkpoints: Sequence[list[SaeJob]], executor: Executor) -> None:
    for jobs in by_probe(checkpoints):
        _train_probe(jobs, executor)


def train_saes(resolved: ResolvedRun, jobs: Sequence[SaeJob], executor: Executor) -> None:
    """A pretrained SAE is only checked against the samples, and copied into the store."""
    for first, *_ in by_probe([list(jobs)]):
        if pretrained := resolved.probes[first.probe].pretrained:
            if not first.metrics.done:
                with at(first.place):
                    pretrained.check_fits(first.site, first.samples.read().train.shape[1])
            first.sae.ensure(pretrained.module.save_model)
    executor.run(_train, by_checkpoint(job for job in jobs if not job.sae.done), "Training SAEs")
