"""The Euclidean norm of all the weights."""

import math
from collections.abc import Iterable

import torch

from probekit.adapter import Model

from . import Context, Signal

# Float32 sums of squares stay accurate over this many values.
CHUNK = 2**18


def norm_of_tensors(weights: Iterable[torch.Tensor]) -> float:
    chunks = (chunk for weight in weights for chunk in weight.detach().flatten().split(CHUNK))
    # One read of the result, since each would wait for a GPU.
    norms = [
        torch.linalg.vector_norm(chunk, dtype=torch.promote_types(chunk.dtype, torch.float32))
        for chunk in chunks
    ]
    return math.hypot(*torch.stack([norm.to(norms[0]) for norm in norms]).tolist()) if norms else 0


def norm_of(module: torch.nn.Module) -> float:
    return norm_of_tensors(module.parameters())


def weight_norm(model: Model, _: Context) -> dict[str, float]:
    return {"weight_norm": norm_of(model.module)}


SIGNALS = [Signal("weight_norm", weight_norm)]
