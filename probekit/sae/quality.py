"""An SAE's codes on the probe's samples, and how good an SAE it is."""

import math
from collections.abc import Callable
from typing import TypeVar

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from probekit.kernels import cores

from .model import SAE

CHUNK_CODES = 2**22
Part = TypeVar("Part")


def _by_chunk(sae: SAE, x: Tensor, work: Callable[[Tensor, Tensor], Part]) -> list[Part]:
    """`work` on each chunk of `x` and its codes, which are computed where the SAE is."""
    encoder = sae.weights.encoder
    chunks = x.split(max(64, CHUNK_CODES // len(encoder)))
    with cores(encoder.device) as lent:
        return lent.map(lambda chunk: work(chunk, sae.encode(chunk.to(encoder.device))), chunks)


def sparse_codes(sae: SAE, x: Tensor) -> sparse.csr_array:
    """(samples, features) codes, never all dense at once."""
    parts = _by_chunk(sae, x, lambda _, codes: sparse.csr_array(codes.cpu().numpy()))
    return sparse.vstack(parts, format="csr")


def unexplained_variance(sae: SAE, x: Tensor) -> float:
    """Squared error over the squared distance from the mean of `x`; missing if `x` is constant."""
    mean = torch.from_numpy(x.numpy().mean(0, dtype=np.float64))

    def squares(chunk: Tensor, codes: Tensor) -> tuple[float, float]:
        error = (sae.decode(codes).cpu() - chunk).double()
        return error.square().sum().item(), (chunk - mean).square().sum().item()

    error, variance = map(sum, zip(*_by_chunk(sae, x, squares), strict=True))
    return float(error / variance) if variance else math.nan


def quality(sae: SAE, codes: sparse.csr_array, held_out: Tensor) -> dict[str, float]:
    """`sparsity` is the paper's name for the share of codes above zero."""
    samples, features = codes.shape
    return {
        "sparsity": codes.nnz / (samples * features),
        "unexplained_variance": unexplained_variance(sae, held_out),
        "l0": codes.nnz / samples,
        "dead_share": float(np.mean(np.bincount(codes.indices, minlength=features) == 0)),
    }
