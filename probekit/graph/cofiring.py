"""Counts how often pairs of features fire together, a block of features at a time.

Sparse firings go through a sparse product, and dense ones through popcounts. Neither holds a whole
feature-by-feature matrix.
"""

import numpy as np
from scipy import sparse

from probekit.execution.cores import cores, spans
from probekit.kernels.bitsets import compress, later_counts, pack

from .settings import EdgeRule, Pairs

DENSE_BLOCK_PAIRS = 2**17
SPARSE_BLOCK_PAIRS = 2**21
# Measured costs, in popcounts: one term of a sparse product, and putting one pair to a rule.
SPARSE_TERM_COST, RULE_COST = 12, 16


def edges(firings: sparse.csr_array, rule: EdgeRule) -> sparse.csr_array:
    """The upper triangle of edge weights, from (features, samples) firings of ones."""
    features, samples = firings.shape
    if features < 2:
        return sparse.csr_array(np.zeros((features, features), np.float32))
    counts = np.diff(firings.indptr).astype(np.float64)
    firing = int(np.count_nonzero(counts))
    tested, counts = max(1, firing * (firing - 1) // 2), np.maximum(counts, 1)

    def dense_block(rows: slice) -> sparse.csr_array:
        together = later_counts(bits, rows.start, rows.stop)
        pairs = Pairs(together, counts[rows, None], counts[rows.start :], samples, tested)
        arrays = compress(rule.weights(pairs), rows.start)
        return sparse.csr_array(arrays, shape=(len(together), features))

    def sparse_block(rows: slice) -> sparse.csr_array:
        block = sparse.triu(firings[rows] @ by_sample, k=rows.start + 1, format="coo")
        together = block.data.astype(np.float64)
        pairs = Pairs(together, counts[rows][block.row], counts[block.col], samples, tested)
        weights = rule.weights(pairs).astype(np.float32)
        kept = weights > 0
        return sparse.csr_array((weights[kept], (block.row[kept], block.col[kept])), block.shape)

    terms = np.square(np.bincount(firings.indices), dtype=np.float64).sum()
    if SPARSE_TERM_COST * terms < features**2 / 2 * (samples / 64 + RULE_COST):
        by_sample = firings.T.tocsr()
        block, size = sparse_block, max(1, SPARSE_BLOCK_PAIRS // features)
    else:
        bits = pack(firings.indptr, firings.indices, samples)
        block, size = dense_block, max(1, DENSE_BLOCK_PAIRS // features)
    with cores() as pool:
        return sparse.vstack(pool.map(block, spans(features, size)), format="csr")
