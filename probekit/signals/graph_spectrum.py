"""The spectrum of the graph's unweighted Laplacian.

`algebraic_connectivity` is the second eigenvalue, in the largest component: in a graph with several
it would always be 0. `spectral_entropy` is the entropy of all eigenvalues' shares, in nats.
"""

import math

import numpy as np
from scipy import sparse
from scipy.linalg import eigh_tridiagonal, eigvalsh
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import lobpcg
from scipy.special import entr

from . import Signal
from .features import FeatureGraph, Neighbours

# Past this, the cubic cost of all eigenvalues would pass that of training the SAE.
EXACT_NODES = 1500
PROBES, LANCZOS_STEPS = 64, 30


def _estimated_entropy(matrix: sparse.csr_array, trace: float) -> float:
    """Σ −(λ/trace)·ln(λ/trace), by Lanczos quadrature on random signs (Ubaru et al., 2017)."""
    nodes = matrix.shape[0]
    now = np.random.default_rng(0).choice([-1.0, 1.0], (nodes, PROBES)) / math.sqrt(nodes)
    before, diagonals, sides = np.zeros_like(now), [], [np.zeros(PROBES)]
    for _ in range(LANCZOS_STEPS):
        ahead = matrix @ now - sides[-1] * before
        diagonals.append((ahead * now).sum(0))
        ahead -= diagonals[-1] * now
        sides.append(np.linalg.norm(ahead, axis=0))
        before, now = now, ahead / np.maximum(sides[-1], 1e-300)
    entropy = total = 0.0
    for diagonal, side in zip(np.transpose(diagonals), np.transpose(sides[1:-1]), strict=True):
        values, vectors = eigh_tridiagonal(diagonal, side)
        shares = values.clip(0) / trace
        entropy, total = entropy + vectors[0] ** 2 @ entr(shares), total + vectors[0] ** 2 @ shares
    # The shares are known to sum to 1, and dividing by their estimate takes out most of the noise.
    return entropy / total


def _second_eigenvalue(matrix: sparse.csr_array) -> float:
    nodes = matrix.shape[0]
    start = np.random.default_rng(0).normal(size=(nodes, 4))
    scaling = sparse.diags_array(1 / matrix.diagonal())
    values = lobpcg(
        matrix, start, M=scaling, Y=np.ones((nodes, 1)), tol=1e-4, maxiter=2000, largest=False
    )[0]
    return float(values.min())


def spectrum_of(upper: sparse.csr_array) -> dict[str, float]:
    if not upper.nnz:
        return {"algebraic_connectivity": math.nan, "spectral_entropy": math.nan}
    links = ((upper + upper.T) != 0).astype(np.float64)
    labels = connected_components(links)[1]
    matrix = sparse.csr_array(sparse.diags_array(links.sum(axis=1)) - links)
    sizes, trace = np.bincount(labels), 2.0 * upper.nnz
    entropy, connectivity = 0.0, math.nan
    for label in np.flatnonzero(sizes > 1):
        nodes = np.flatnonzero(labels == label)
        part, is_largest = matrix[nodes][:, nodes], label == sizes.argmax()
        if len(nodes) <= EXACT_NODES:
            values = eigvalsh(part.toarray(), overwrite_a=True, check_finite=False)
            entropy += entr(values.clip(0) / trace).sum()
            connectivity = values[1] if is_largest else connectivity
        else:
            entropy += _estimated_entropy(part, trace) * part.diagonal().sum() / trace
            connectivity = _second_eigenvalue(part) if is_largest else connectivity
    return {"algebraic_connectivity": float(connectivity), "spectral_entropy": float(entropy)}


def graph_spectrum(features: FeatureGraph, _: Neighbours[FeatureGraph]) -> dict[str, float]:
    return spectrum_of(features.graph.edges)


SIGNALS = [Signal("graph_spectrum", graph_spectrum, reads="graph")]
