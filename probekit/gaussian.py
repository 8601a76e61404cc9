"""The Gaussian control's samples: the activations' mean and covariance, and nothing else."""

from pathlib import Path

import numpy as np
import torch

from probekit.kernels import cores
from probekit.samples import Samples, SampleWriter

VERSION = 1
CHUNK_SAMPLES = 4096


def write_gaussian_twin(samples: Samples, folder: Path) -> None:
    """As many Gaussian samples as `samples` has.

    The normal draws are the same at every checkpoint, as real inputs are, and go through the
    covariance's symmetric root, which is unique and exists at any rank.
    """
    x, generator = samples.train, torch.Generator().manual_seed(0)
    # On one core, so that the rounding is the same wherever this runs.
    with cores():
        mean = torch.from_numpy(x.numpy().mean(0, dtype=np.float64))
        scatter = torch.zeros(x.shape[1], x.shape[1], dtype=torch.float64)
        for chunk in x.split(CHUNK_SAMPLES):
            scatter.addmm_((centred := chunk - mean).T, centred)
        variances, axes = torch.linalg.eigh(scatter / (len(x) - 1))
        root = (axes * variances.clamp(min=0).sqrt() @ axes.T).float()
        writer = SampleWriter(folder, len(x), len(samples.held_out))
        for chunk in (*x.split(CHUNK_SAMPLES), *samples.held_out.split(CHUNK_SAMPLES)):
            writer.append(torch.randn(chunk.shape, generator=generator) @ root + mean.float())
