"""The mean and covariance of samples that may be mapped from disk."""

import numpy as np
import torch
from torch import Tensor

CHUNK_SAMPLES = 4096


def mean_of(x: Tensor) -> Tensor:
    return torch.from_numpy(x.numpy().mean(0, dtype=np.float64))


def covariance(x: Tensor, y: Tensor) -> Tensor:
    """(width of x, width of y), in float64. Each centred chunk's product is taken in float32."""
    means = mean_of(x).float(), mean_of(y).float()
    total = torch.zeros(x.shape[1], y.shape[1], dtype=torch.float64)
    for first, second in zip(x.split(CHUNK_SAMPLES), y.split(CHUNK_SAMPLES), strict=True):
        total += (first - means[0]).T @ (second - means[1])
    return total / (len(x) - 1)
