"""An SAE's codes on the probe's samples, and how good an SAE it is."""

import math
from array import array
from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np
from scipy import sparse
from torch import Tensor

from probekit.execution.cores import cores, spans
from probekit.sae.moments import Moments

from .model import Autoencoder

# Codes at a time: what stays in a CPU's cache, or what keeps a GPU busy.
CPU_CODES, GPU_CODES = 2**22, 2**26
MOST_PIECES = 32
Part = TypeVar("Part")


def _by_piece(sae: Autoencoder, x: Tensor, work: Callable[[Iterator[Tensor]], Part]) -> list[Part]:
    """`work` on each piece of `x`. A piece comes in chunks, moved to where the SAE is."""
    codes = CPU_CODES if sae.device.type == "cpu" else GPU_CODES
    chunks = x.split(max(64, codes // max(sae.features, x.shape[1])))
    pieces = spans(len(chunks), -(-len(chunks) // MOST_PIECES))
    with cores(sae.device) as pool:
        return pool.map(lambda own: work(chunk.to(sae.device) for chunk in chunks[own]), pieces)


def sparse_codes(sae: Autoencoder, x: Tensor) -> sparse.csr_array:
    """(samples, features) codes, never all dense at once. A signed code counts by its size."""

    def of_piece(chunks: Iterator[Tensor]) -> sparse.csr_array:
        # Small arrays kept from each chunk would pin the freed dense ones between them in the
        # heap, until they took as much memory as all the codes, dense.
        values, features, counts = array("f"), array("i"), array("i")
        for chunk in chunks:
            part = sae.sparse_codes(chunk)
            values.frombytes(np.abs(part.data, dtype=np.float32).tobytes())
            features.frombytes(part.indices.astype(np.int32).tobytes())
            counts.frombytes(np.diff(part.indptr).astype(np.int32).tobytes())
        index = sparse.get_index_dtype(maxval=len(values))
        starts = np.cumsum(np.insert(counts, 0, 0), dtype=index)
        arrays = np.asarray(values), np.asarray(features), starts
        return sparse.csr_array(arrays, shape=(len(counts), sae.features))

    codes: sparse.csr_array = sparse.vstack(_by_piece(sae, x, of_piece), format="csr")
    return codes


def unexplained_variance(sae: Autoencoder, x: Tensor) -> float:
    """Squared error over the squared distance from the mean of `x`; missing if `x` is constant."""
    mean = Moments(x).mean

    def squares(chunks: Iterator[Tensor]) -> tuple[float, float]:
        error = variance = 0.0
        for chunk in chunks:
            error += (sae.reconstruct(chunk) - chunk).cpu().double().square().sum().item()
            variance += (chunk.cpu() - mean).square().sum().item()
        return error, variance

    error, variance = map(sum, zip(*_by_piece(sae, x, squares), strict=True))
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
