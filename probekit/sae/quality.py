"""An SAE's codes on the probe's samples, and how good an SAE it is."""

import math
from collections.abc import Callable
from typing import TypeVar

import numpy as np
from scipy import sparse
from torch import Tensor

from probekit.kernels import cores
from probekit.moments import mean_of

from .model import Autoencoder

# Codes at a time: what stays in a CPU's cache, or what keeps a GPU busy.
CPU_CODES, GPU_CODES = 2**22, 2**26
Part = TypeVar("Part")


def _by_chunk(sae: Autoencoder, x: Tensor, work: Callable[[Tensor], Part]) -> list[Part]:
    """`work` on each chunk of `x`, moved to where the SAE is."""
    codes = CPU_CODES if sae.device.type == "cpu" else GPU_CODES
    chunks = x.split(max(64, codes // max(sae.features, x.shape[1])))
    with cores(sae.device) as lent:
        return lent.map(lambda chunk: work(chunk.to(sae.device)), chunks)


def sparse_codes(sae: Autoencoder, x: Tensor) -> sparse.csr_array:
    """(samples, features) codes, never all dense at once. A signed code counts by its size."""
    parts = _by_chunk(sae, x, sae.sparse_codes)
    codes: sparse.csr_array = sparse.vstack(parts, format="csr")
    np.abs(codes.data, out=codes.data)
    return codes


def unexplained_variance(sae: Autoencoder, x: Tensor) -> float:
    """Squared error over the squared distance from the mean of `x`; missing if `x` is constant."""
    mean = mean_of(x)

    def squares(chunk: Tensor) -> tuple[float, float]:
        error = (sae.reconstruct(chunk) - chunk).cpu().double()
        return error.square().sum().item(), (chunk.cpu() - mean).square().sum().item()

    error, variance = map(sum, zip(*_by_chunk(sae, x, squares), strict=True))
    return float(error / variance) if variance else math.nan


def quality(sae: Autoencoder, codes: sparse.csr_array, held_out: Tensor) -> dict[str, float]:
    """`sparsity` is the paper's name for the share of codes above zero."""
    samples, features = codes.shape
    return {
        "sparsity": codes.nnz / (samples * features),
        "unexplained_variance": unexplained_variance(sae, held_out),
        "l0": codes.nnz / samples,
        "dead_share": float(np.mean(np.bincount(codes.indices, minlength=features) == 0)),
    }
