"""Samples as a TopK SAE trains on them: centred, and of unit variance on average."""

import math
from typing import NamedTuple, Self

import torch
from torch import Tensor

from probekit.errors import ProbekitError
from probekit.execution.cores import Cores

CACHED_FLOATS = 2**18


class Scaled(NamedTuple):
    samples: Tensor
    """(samples, width), as they were captured. They may be mapped from disk."""
    mean: Tensor
    scale: float

    @classmethod
    def of(cls, x: Tensor, lent: Cores) -> Self:
        chunks = x.split(max(1, CACHED_FLOATS // x.shape[1]))
        # Summing offsets from one sample keeps float32 accurate, and exact for a constant.
        offsets = lent.map(lambda chunk: (chunk - x[0]).sum(0), chunks)
        mean = x[0] + torch.stack(offsets).sum(0) / len(x)
        squares = lent.map(lambda chunk: (chunk - mean).square_().sum(), chunks)
        scale = math.sqrt(sum(torch.stack(squares).tolist()) / x.numel())
        if scale == 0:
            raise ProbekitError(
                "the activations are the same for every sample, so there are no features to find; "
                "choose another site or pooling"
            )
        return cls(x, mean, scale)

    def rows(self, numbers: Tensor) -> Tensor:
        chosen = self.samples.index_select(0, numbers.to(self.samples.device))
        return chosen.sub_(self.mean).div_(self.scale)
