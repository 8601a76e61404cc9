"""The Gaussian control's samples: the activations' mean and covariance, and nothing else of them."""

from pathlib import Path

import torch

from probekit.samples import Samples, SampleWriter

VERSION = 1
CHUNK_SAMPLES = 4096


def write_gaussian_twin(samples: Samples, folder: Path) -> None:
    """As many Gaussian samples as `samples` has.

    The normal draws are the same at every checkpoint, as real inputs are, and go through the
    covariance's symmetric root, which is unique and exists at any rank.
    """
    x = samples.train
    chunks = x.split(CHUNK_SAMPLES)
    mean = sum((chunk.sum(0, dtype=torch.float64) for chunk in chunks), torch.zeros(())) / len(x)
    scatter = torch.zeros(x.shape[1], x.shape[1], dtype=torch.float64)
    for chunk in chunks:
        scatter.addmm_((centred := chunk - mean).T, centred)
    variances, axes = torch.linalg.eigh(scatter / (len(x) - 1))
    root = (axes * variances.clamp(min=0).sqrt() @ axes.T).float()
    generator = torch.Generator().manual_seed(0)
    writer = SampleWriter(folder, len(x), len(samples.held_out))
    for chunk in (*chunks, *samples.held_out.split(CHUNK_SAMPLES)):
        writer.append(torch.randn(chunk.shape, generator=generator) @ root + mean.float())
