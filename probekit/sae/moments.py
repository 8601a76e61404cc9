"""The mean and covariance of samples that may be mapped from disk."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

CHUNK_SAMPLES = 4096


@dataclass(frozen=True, eq=False)
class Moments:
    """All in float64, and each computed once."""

    x: Tensor
    """(samples, width)"""

    @cached_property
    def mean(self) -> Tensor:
        return torch.from_numpy(self.x.numpy().mean(0, dtype=np.float64))

    @cached_property
    def covariance(self) -> Tensor:
        return self.covariance_with(self)

    def covariance_with(self, other: "Moments") -> Tensor:
        """(width, the other's width). Each centred chunk's product is taken in float32."""
        total = torch.zeros(self.x.shape[1], other.x.shape[1], dtype=torch.float64)
        chunks = zip(self.x.split(CHUNK_SAMPLES), other.x.split(CHUNK_SAMPLES), strict=True)
        for own, theirs in chunks:
            total += (own - self.mean.float()).T @ (theirs - other.mean.float())
        return total / (len(self.x) - 1)
