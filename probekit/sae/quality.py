"""An SAE's codes on the probe's samples, and how good an SAE it is."""

import math

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from .model import SAE

CHUNK_CODES = 2**22


def _chunks(sae: SAE, x: Tensor) -> tuple[Tensor, ...]:
    return x.split(max(64, CHUNK_CODES // len(sae.weights.encoder)))


def sparse_codes(sae: SAE, x: Tensor) -> sparse.csr_array:
    """(samples, features) codes, computed where the SAE is and never all dense at once."""
    parts = []
    for chunk in _chunks(sae, x):
        codes = sae.encode(chunk.to(sae.weights.encoder.device)).cpu().numpy()
        parts.append(sparse.csr_array(codes))
    return sparse.vstack(parts, format="csr")


def unexplained_variance(sae: SAE, x: Tensor) -> float:
    """Squared error over the squared distance from the mean of `x`; missing if `x` is constant."""
    mean = x.mean(0, dtype=torch.float64)
    error = variance = 0.0
    for chunk in _chunks(sae, x):
        rebuilt = sae.decode(sae.encode(chunk.to(sae.weights.encoder.device))).cpu()
        error += (rebuilt - chunk).double().square().sum().item()
        variance += (chunk - mean).square().sum().item()
    return error / variance if variance else math.nan


def quality(sae: SAE, codes: sparse.csr_array, held_out: Tensor) -> dict[str, float]:
    """`sparsity` is the paper's name for the share of codes above zero."""
    samples, features = codes.shape
    return {
        "sparsity": codes.nnz / (samples * features),
        "unexplained_variance": unexplained_variance(sae, held_out),
        "l0": codes.nnz / samples,
        "dead_share": float(np.mean(np.bincount(codes.indices, minlength=features) == 0)),
    }
