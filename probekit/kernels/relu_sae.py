"""The ReLU SAE's forward and backward passes on the CPU.

Of its five matrix products, three have the codes or their gradient as one side, and skip the
entries that didn't fire. Features go through in tiles that stay in the cache.
"""

import math

import numpy as np

from probekit.kernels import Floats, kernel

from .adamw import AdamTerms, SaeState, adamw_row
from .masked import BLOCK, CACHE_LINE_FLOATS, PANEL, Masks, masked_dots, multiply

TILE_FEATURES = 512
# Below this share of codes, the fourth product is quicker one entry at a time.
SPARSE_SHARE = 0.15


@kernel
def _fire(codes: Floats, samples: int, bias: Floats) -> tuple[Masks, Masks, float]:
    """Applies bias and ReLU in place. Returns masks for `codes` and its transpose, and its sum."""
    by_feature = np.empty((-(-samples // BLOCK), len(codes)), np.uint64)
    by_sample = np.zeros((-(-len(codes) // BLOCK), samples), np.uint64)
    total = 0.0
    for feature in range(len(codes)):
        shift, row_total = bias[feature], np.float32(0)
        for n in range(samples):
            value = codes[feature, n] + shift
            value = np.float32(0) if value < 0 else value
            codes[feature, n] = value
            row_total += value
        total += float(row_total)
        group, bit = np.uint64(feature // BLOCK), np.uint64(1) << np.uint64(feature % BLOCK)
        for block in range(len(by_feature)):
            mask = np.uint64(0)
            for i in range(min(BLOCK, samples - block * BLOCK)):
                sample = np.uint64(block * BLOCK + i)
                fires = codes[feature, sample] != 0
                mask |= np.uint64(fires) << np.uint64(i)
                by_sample[group, sample] |= bit if fires else np.uint64(0)
            by_feature[block, feature] = mask
    return by_feature, by_sample, total


@kernel
def _through_relu(grad: Floats, codes: Floats, penalty: np.float32, bias_grad: Floats) -> None:
    """Adds the L1 term to `grad` in place, and sums each row where its codes are set."""
    for row in range(len(grad)):
        total = np.float32(0)
        for n in range(grad.shape[1]):
            value = grad[row, n] + penalty
            grad[row, n] = value
            total += value if codes[row, n] > 0 else np.float32(0)
        bias_grad[row] = total


@kernel
def _adamw_rows(state: Floats, first: int, grads: Floats, terms: AdamTerms) -> None:
    for row in range(len(grads)):
        adamw_row(state, first + row, grads, row, terms)


@kernel
def _squares(grads: Floats, width: int) -> float:
    total = 0.0
    for row in range(len(grads)):
        part = np.float32(0)
        for i in range(width):
            part += grads[row, i] * grads[row, i]
        total += float(part)
    return total


class Tile:
    """A span of features, with buffers that every step reuses."""

    def __init__(self, state: SaeState, rows: slice, batch_size: int) -> None:
        self.state, self.rows = state, rows
        size, self.width = rows.stop - rows.start, state.encoder.shape[2]
        self.padded = math.ceil(self.width / PANEL) * PANEL
        # Rows are padded, or a column's entries would compete for one set of the cache.
        self.codes = np.empty((size, batch_size + CACHE_LINE_FLOATS), np.float32)
        self.encoder_grad, self.decoder_grad = np.empty((2, size, self.padded), np.float32)

    def forward(self, x: Floats) -> tuple[Floats, float]:
        """This tile's part of the reconstruction, and the sum of its codes."""
        np.matmul(self.state.encoder[0, self.rows], x.T, out=self.codes[:, : len(x)])
        bias = self.state.encoder_bias[0, 0, self.rows]
        self.masks, by_sample, total = _fire(self.codes, len(x), bias)
        part = np.empty((len(x), self.padded), np.float32)
        multiply(self.codes.T, by_sample, self.state.decoder[0, self.rows], part)
        return part[:, : self.width], total

    def backward(self, x: Floats, grad: Floats, penalty: np.float32, bias_grad: Floats) -> float:
        """Fills in this tile's gradients. Returns the squared norm of the two matrices'."""
        decoder = self.state.decoder[0, self.rows]
        few_fire = np.bitwise_count(self.masks).sum() < SPARSE_SHARE * len(decoder) * len(x)
        codes_grad = masked_dots(decoder, grad, self.masks) if few_fire else decoder @ grad.T
        _through_relu(codes_grad, self.codes, penalty, bias_grad[self.rows])
        multiply(codes_grad, self.masks, x, self.encoder_grad)
        multiply(self.codes, self.masks, grad, self.decoder_grad)
        return _squares(self.encoder_grad, self.width) + _squares(self.decoder_grad, self.width)

    def move(self, terms: AdamTerms) -> None:
        _adamw_rows(self.state.encoder, self.rows.start, self.encoder_grad, terms)
        _adamw_rows(self.state.decoder, self.rows.start, self.decoder_grad, terms)
