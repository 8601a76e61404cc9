"""The Gaussian control's samples: the activations' mean and covariance, and nothing else."""

from pathlib import Path

import torch

from probekit.execution.cores import cores
from probekit.sae.moments import CHUNK_SAMPLES, Moments

from .samples import Samples, SampleWriter

VERSION = 2


def write_gaussian_twin(samples: Samples, folder: Path) -> None:
    """As many Gaussian samples as `samples` has.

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
